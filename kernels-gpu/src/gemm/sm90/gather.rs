//! The producer of an input whose rows a list names. TMA takes too long over single lines, so whole warps copy
//! chunks, and swizzle them as TMA would.
//!
//! At most three warps must start a tile's copies within a step. They take turns with *runs* of 32 lines, which have no
//! branch and no predicate, and the next in turn takes what is left.

use core::array::from_fn;

use oxgemm_core::kernel::{CHUNK, Sm90, WARP, WorkTile, half_line_offset};

use super::Block;
use super::pipeline::PipelineState;
use super::producer::{corner_in_c, outlive_partner};
use crate::arch::memory::row_address;
use crate::arch::memory::shared::{self, Extent};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{from_neighbour, keep_rolled, lane, opaque, sync_warp};
use crate::tile::entry_address;
use crate::tile::routing::gathered_row;

/// The lanes that share a line, which is also the passes over a run. Each holds the number of the row for one pass.
const LINE_LANES: u32 = Sm90::LINE_BYTES / CHUNK;
const PASS_LINES: u32 = WARP / LINE_LANES;
const MOST_RUNS: usize = 8;

/// A lane's copies in one step.
struct StepCopies {
    /// The shared addresses of its chunks in the first two passes, which make up a swizzle.
    to: [u32; 2],
    /// The address of its chunk in the first row, and the bytes from there to the row's end.
    from: u64,
    left: i32,
    pitch: u32,
    /// The lines that a row has in a step, and the bytes from one to the next in a stage.
    pieces: u32,
    piece_bytes: u32,
}

impl StepCopies {
    /// Starts a constant number of `PASSES`, from an even one on. The lanes hold their `rows`, and so many lines of the
    /// tile lie `before` the first.
    ///
    /// # Safety
    /// The whole warp must call this together, with the stage empty and those lines in it.
    unsafe fn start<const PASSES: usize>(&self, rows: u32, first_pass: u32, before: u32) {
        let rows: [u32; PASSES] = from_fn(|pass| from_neighbour(rows, first_pass + pass as u32, LINE_LANES));
        let addresses: [u64; PASSES] = from_fn(|pass| row_address(self.from, rows[pass], self.pitch));
        for pass in 0..PASSES {
            let to = self.to[pass % 2] + (before + pass as u32 / 2 * Sm90::COL_STEP) * Sm90::LINE_BYTES;
            for piece in 0..self.pieces {
                let ahead = piece * Sm90::LINE_BYTES;
                let extent = Extent::OrZeros((ahead as i32) < self.left);
                shared::start_copy(to + piece * self.piece_bytes, addresses[pass] + u64::from(ahead), CHUNK, extent);
            }
        }
    }
}

/// Keeps the pipeline full with the rows of C's A, as the warp with that `rank` of a constant number of `warps`. Lines
/// past the last row are skipped, since their results are never stored.
///
/// # Safety
/// Each whole warp must call this in place of that input's producer, once the barriers are published. The
/// rows must be whole, aligned chunks.
#[inline(always)]
pub unsafe fn run(block: &Block<'_>, rank: u32, warps: u32) {
    let (params, is_a, lane) = (block.params, block.input_of_rows() == 0, lane());
    let (size, pieces) = (block.input.size(), block.depth * block.input.size() / Sm90::LINE_BYTES);
    let (stride, height) =
        if is_a { (params.a.row_stride, block.tile[0]) } else { (params.b.col_stride, block.cols()) };
    let has_turn = |turn: u32| {
        let [down, across] = block.tile.map(|len| turn * warps * WARP < len);
        if is_a && !block.has_weights() { down } else { across }
    };
    let (own_line, own_chunk) = (lane / LINE_LANES, lane % LINE_LANES);
    let places =
        [0, PASS_LINES].map(|line| half_line_offset(line + own_line, own_chunk * CHUNK / 2, Sm90::LINE_BYTES / 2));
    let (mut stage, mut tile) = (PipelineState::at(&params.smem, 0), Some(block.first_tile()));
    wait_for_previous_kernel();
    while let Some(index) = tile {
        let WorkTile { corner, input_entry, k_steps } = block.work_tile(index);
        let first = if is_a { corner.row } else { corner.col } as u32;
        let lines = block.row_end(index).saturating_sub(first).min(height).next_multiple_of(Sm90::COL_STEP);
        let rows_of =
            |run: u32| gathered_row(&params.routing.gather, first + run * WARP + own_chunk * PASS_LINES + own_line);
        let (runs, last_rows) = (lines / WARP, rows_of(lines / WARP));
        let run_in = |turn: u32| turn * warps + rank;
        let rows: [u32; MOST_RUNS] =
            from_fn(|turn| if has_turn(turn as u32) { rows_of(run_in(turn as u32)) } else { 0 });
        let entry = if is_a { entry_address(&params.a, input_entry) } else { entry_address(&params.b, input_entry) };
        let (c_corner, mut step, last) = (corner_in_c(block, corner), k_steps.start as u32, k_steps.end as u32 - 1);
        tile = block.tile_after(index);
        while step <= last {
            let (own, tile_address) =
                (step * block.depth * size + own_chunk * CHUNK, if is_a { stage.a() } else { stage.b() });
            let copies = StepCopies {
                to: places.map(|place| tile_address + place),
                from: entry + u64::from(own),
                left: (params.k as u32 * size).wrapping_sub(own) as i32,
                pitch: stride as u32 * size,
                pieces,
                piece_bytes: stage.b_bytes() / pieces,
            };
            stage.wait_until_empty();
            unroll!(TURN in [0 1 2 3 4 5 6 7] {
                if has_turn(TURN) && run_in(TURN) < opaque(runs) {
                    copies.start::<{ LINE_LANES as usize }>(rows[TURN as usize], 0, run_in(TURN) * WARP);
                }
            });
            let mut before = if runs % warps == rank { runs * WARP } else { lines };
            while before < opaque(lines) {
                keep_rolled();
                copies.start::<2>(last_rows, before % WARP / PASS_LINES, before);
                before += Sm90::COL_STEP;
            }
            stage.full().arrive_after_copies();
            sync_warp();
            if step == last && is_a && rank + lane == 0 {
                stage.write_tile_info(index, c_corner);
            }
            if !is_a && tile.is_none() && step + Sm90::OVERLAP > last {
                launch_dependents();
            }
            stage.full().arrive(lane == 0);
            (stage, step) = (stage.next(), step + 1);
        }
    }
    outlive_partner(block, stage);
    shared::wait_for_copies();
}
