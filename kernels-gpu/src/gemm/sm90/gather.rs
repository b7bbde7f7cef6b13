//! The producer of an input whose rows a list names. TMA takes too long over single lines, so a whole warp copies
//! chunks, and swizzles them as TMA would.

use core::array::from_fn;

use oxgemm_core::kernel::{CHUNK, Sm90, WARP, WorkTile, half_line_offset};

use super::Block;
use super::pipeline::PipelineState;
use super::producer::{corner_in_c, outlive_partner};
use crate::arch::memory::shared::{self, Extent};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{from_lane, keep_rolled, lane, opaque, opaque_each_time, sync_warp};
use crate::tile::entry_address;
use crate::tile::routing::gathered_row;

/// The lanes that share a line, and the lines in a pass.
const LINE_LANES: u32 = Sm90::LINE_BYTES / CHUNK;
const PASS_LINES: u32 = WARP / LINE_LANES;
/// The passes over as many rows as a warp has lanes.
const PASSES: usize = (WARP / PASS_LINES) as usize;
/// The most rows of a tile whose numbers a lane holds.
const MOST_HELD: usize = 8;

/// Keeps the pipeline full with the rows of C's A, of which a tile has at most `most_rows`, a constant.
///
/// # Safety
/// One whole warp of each block must call this in place of that input's producer, once the barriers are published. The
/// rows must be whole, aligned chunks.
#[inline(always)]
pub unsafe fn run(block: &Block<'_>, most_rows: u32) {
    let (params, input, lane) = (block.params, block.input_of_rows(), lane());
    let (size, pieces) = (block.input.size(), block.depth * block.input.size() / Sm90::LINE_BYTES);
    let (stride, height) =
        if input == 0 { (params.a.row_stride, block.tile[0]) } else { (params.b.col_stride, block.cols()) };
    let (pitch, row_bytes) = (stride as u32 * size, params.k as u32 * size);
    // A swizzle spans two passes.
    let places = [0, PASS_LINES].map(|line| half_line_offset(line + lane / LINE_LANES, lane % LINE_LANES * 8, 64));
    let (mut stage, mut tile) = (PipelineState::at(&params.smem, 0), Some(block.first_tile()));
    wait_for_previous_kernel();
    while let Some(index) = tile {
        let WorkTile { corner, input_entry, k_steps } = block.work_tile(index);
        let first = if input == 0 { corner.row } else { corner.col } as u32;
        let lines = block.row_end(index).saturating_sub(first).min(height);
        let rows: [u32; MOST_HELD] = from_fn(|i| match i as u32 * WARP {
            line if line < most_rows => gathered_row(&params.routing.gather, first + line + lane),
            _ => 0,
        });
        let entry =
            if input == 0 { entry_address(&params.a, input_entry) } else { entry_address(&params.b, input_entry) };
        let (c_corner, mut step, last) = (corner_in_c(block, corner), k_steps.start as u32, k_steps.end as u32 - 1);
        tile = block.tile_after(index);
        while step <= last {
            let own = step * block.depth * size + lane % LINE_LANES * CHUNK;
            let (to, from) = (if input == 0 { stage.a() } else { stage.b() }, entry + u64::from(own));
            stage.wait_until_empty();
            let (mut held, mut before) = (rows, 0);
            while before < opaque(lines) {
                keep_rolled();
                let own_rows: [u32; PASSES] =
                    from_fn(|pass| from_lane(held[0], pass as u32 * PASS_LINES + lane / LINE_LANES));
                // Lines that it skips are for results that are never stored.
                for pass in 0..PASSES {
                    if before + pass as u32 * PASS_LINES >= opaque_each_time(lines) {
                        continue;
                    }
                    let to = to + places[pass % 2] + (before + pass as u32 / 2 * Sm90::COL_STEP) * Sm90::LINE_BYTES;
                    let from = from + u64::from(own_rows[pass]) * u64::from(pitch);
                    for piece in 0..pieces {
                        let (ahead, to) = (piece * Sm90::LINE_BYTES, to + piece * (stage.b_bytes() / pieces));
                        shared::start_copy(
                            to,
                            from + u64::from(ahead),
                            CHUNK,
                            Extent::OrZeros(own + ahead < row_bytes),
                        );
                    }
                }
                (held, before) = (from_fn(|i| held[(i + 1).min(MOST_HELD - 1)]), before + WARP);
            }
            stage.full().expect_copies();
            sync_warp();
            if lane == 0 && input == 0 && step == last {
                stage.write_tile_info(index, c_corner);
            }
            if input == 1 && tile.is_none() && step + Sm90::OVERLAP > last {
                launch_dependents();
            }
            stage.full().arrive(lane == 0);
            (stage, step) = (stage.next(), step + 1);
        }
    }
    outlive_partner(block, stage);
    shared::wait_for_copies();
}
