//! The two threads that keep the pipeline full, one with A and one with B: `INPUT` 0 and 1.
//!
//! A lone thread takes some five clocks an instruction, and a small tile's step lasts under 200. So each has its own
//! warp, and each way of copying its own short loop.

use oxgemm_core::kernel::{Coord, EntryAxes, Matrix, Sm90, Sm90Params, WorkTile};
use oxgemm_core::weights::{TILE_COLS, TILE_ROWS};

use super::pipeline::{Corner, PipelineState};
use super::{Block, is_k_major, weights};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::opaque;
use crate::tile::entry_address;
use crate::tile::weights::first_row;

/// What a producer needs to know of a tile.
#[derive(Clone, Copy, Default)]
pub struct ProducerTile {
    index: u64,
    corner: Corner,
    /// The coordinates of the input's entry, or the first band of its weights.
    plane: [u32; 2],
    /// The first value of k, and that of the last step.
    first: u32,
    last: u32,
}

/// The input, with k down its rows.
fn input<const INPUT: usize>(block: &Block<'_>) -> Matrix {
    if INPUT == 0 { block.params.a.transposed() } else { block.params.b }
}

/// What the consumers are told of the tile at `corner`.
///
/// # Safety
/// Its entry must exist.
pub unsafe fn corner_in_c(block: &Block<'_>, corner: Coord) -> Corner {
    Corner {
        entry: entry_address(&block.params.epilogue.c, corner.entry),
        row: corner.row as u32,
        col: corner.col as u32,
    }
}

impl ProducerTile {
    /// # Safety
    /// Tile number `index` must exist.
    pub unsafe fn new<const INPUT: usize>(block: &Block<'_>, index: u64) -> Self {
        let (WorkTile { corner, input_entry, k_steps }, matrix) = (block.work_tile(index), input::<INPUT>(block));
        let place = Corner { entry: 0, row: corner.row as u32, col: corner.col as u32 };
        let corner = if INPUT == 0 { corner_in_c(block, corner) } else { place };
        let plane = match block.weights.filter(|_| INPUT == 0) {
            Some(weights) => [(first_row(weights, &matrix, input_entry) / u64::from(TILE_ROWS)) as u32, 0],
            None => EntryAxes::coordinates(entry_address(&matrix, input_entry).wrapping_sub(matrix.mapped)),
        };
        Self {
            index,
            corner,
            plane,
            first: k_steps.start as u32 * block.depth,
            last: (k_steps.end as u32 - 1) * block.depth,
        }
    }

    /// Copies the tile's steps to the pipeline. `MULTICAST` blocks need the same strip of the input, and take turns
    /// with its boxes.
    ///
    /// # Safety
    /// As for [`run`].
    unsafe fn copy<const INPUT: usize, const K_CONTIGUOUS: bool, const MULTICAST: u32>(
        self,
        block: &Block<'_>,
        stage: &mut PipelineState<'_>,
        is_first: bool,
        is_last: bool,
    ) {
        let (smem, load) = (&block.params.smem, &block.tiles.loads[INPUT]);
        // A block past C's edge loads the last tile again, which is quicker than padding.
        let start = if INPUT == 0 { self.corner.row } else { self.corner.col }.min(load.edge_start);
        let len = if start == load.edge_start { load.edge_len } else { load.len };
        let map = block.map(if K_CONTIGUOUS && len != load.len { Sm90Params::EDGE_MAPS + INPUT } else { INPUT });
        let (has_halves, half) = (block.has_halves(INPUT as u32), block.tile[INPUT] / 2);
        let box_len = match K_CONTIGUOUS {
            true if has_halves => half,
            true => len / MULTICAST,
            false => Sm90::panel(block.input, block.tile[INPUT]),
        };
        let (own, b_bytes) = ((MULTICAST - 1) * block.pair_rank() * box_len, stage.b_bytes());
        // The line of the input for one of the tile.
        let lines = if INPUT == 0 { block.params.m } else { block.params.n } as u32;
        let across = |line: u32| match has_halves {
            true => start / 2 + line + if line < half { 0 } else { lines / 2 - half },
            false => start + line,
        };
        let (is_weights, is_x) = (block.has_weights() && INPUT == 0, block.has_weights() && INPUT == 1);
        // The boxes along k, where a step is longer than a line.
        let pieces = block.k_groups() * if is_x { 2 } else { 1 };
        let bytes = pieces * if is_weights { weights::stage_bytes(len) } else { len * Sm90::LINE_BYTES };
        // Calls `copy` with each of this block's boxes: its offset in the input's part of a stage, and its coordinates.
        let for_each_box = |k: u32, copy: &dyn Fn(u32, [u32; 4])| {
            if block.has_weights() {
                return (0..pieces).for_each(|piece| {
                    let (k, line_len) =
                        (k + piece * block.depth / pieces, weights::stage_bytes(TILE_ROWS) / Sm90::WEIGHT_WORD_BYTES);
                    match is_weights {
                        true => (0..2).map(|second| second * half).filter(|&line| line == 0 || has_halves).for_each(
                            |line| {
                                let offset = piece * weights::stage_bytes(block.tile[0]) + weights::stage_bytes(line);
                                copy(offset, [k / TILE_COLS * line_len, self.plane[0] + across(line) / TILE_ROWS, 0, 0])
                            },
                        ),
                        false => copy(
                            piece * (b_bytes / pieces) + own * Sm90::LINE_BYTES,
                            [k, across(own), self.plane[0], self.plane[1]],
                        ),
                    }
                });
            }
            for turn in 0..if K_CONTIGUOUS { 2 / MULTICAST } else { block.tile[INPUT].div_ceil(MULTICAST * box_len) } {
                let line = turn * MULTICAST * box_len;
                let exists = if K_CONTIGUOUS { turn == 0 || has_halves } else { own + line < len };
                if exists {
                    let at = if K_CONTIGUOUS {
                        [k, across(own + line), self.plane[0], self.plane[1]]
                    } else {
                        [across(own + line), k, self.plane[0], self.plane[1]]
                    };
                    copy((own + line) * Sm90::LINE_BYTES, at);
                }
            }
        };

        // Later writes still land in the cache, so this need not wait for the previous kernel.
        for step in 0..if is_first && !is_weights { smem.prefetch_steps } else { 0 } {
            for_each_box((self.first + step * block.depth).min(self.last), &|_, at| map.prefetch(at));
        }
        // No step starts at a k of 1.
        let launch_at = self.last.saturating_sub((Sm90::OVERLAP - 1) * block.depth).max(self.first);
        let launch_at = opaque(if is_last { launch_at } else { 1 });
        // As late as can be. Consumers need no wait of their own, since they touch nothing before a stage is full.
        // No kernel writes weights, so they fill the stages meanwhile.
        if !is_weights {
            wait_for_previous_kernel();
        }
        let mut k = self.first;
        loop {
            let (to, full) = (if INPUT == 0 { stage.a() } else { stage.b() }, stage.full());
            stage.wait_until_empty();
            if INPUT == 0 && k == self.last {
                stage.write_tile_info(self.index, self.corner);
            }
            if INPUT == 1 && k == launch_at {
                launch_dependents();
            }
            full.expect_bytes(bytes);
            for_each_box(k, &|offset, at| {
                if MULTICAST == 1 { map.load(to + offset, at, full) } else { map.load_multicast(to + offset, at, full) }
            });
            (*stage, k) = (stage.next(), k + block.depth);
            if k > self.last {
                break;
            }
        }
    }
}

/// # Safety
/// One thread of each block must call this for each input, with the block's first tile, once the barriers are
/// published.
pub unsafe fn run<const INPUT: usize>(block: &Block<'_>, mut tile: ProducerTile) {
    let params = block.params;
    let (mut stage, mut is_first) = (PipelineState::at(&params.smem, 0), 1);
    loop {
        let (first, last) = (opaque(is_first) == 1, block.tile_after(tile.index).is_none());
        let multicast = if block.has_weights() && INPUT == 0 { 1 } else { params.cluster[1 - INPUT] };
        match (block.has_weights() || is_k_major(block.input, INPUT), multicast) {
            (true, 1) => tile.copy::<INPUT, true, 1>(block, &mut stage, first, last),
            (true, _) => tile.copy::<INPUT, true, 2>(block, &mut stage, first, last),
            (false, 1) => tile.copy::<INPUT, false, 1>(block, &mut stage, first, last),
            (false, _) => tile.copy::<INPUT, false, 2>(block, &mut stage, first, last),
        }
        let Some(index) = block.tile_after(tile.index) else { break };
        (tile, is_first) = (ProducerTile::new::<INPUT>(block, index), 0);
    }
    outlive_partner(block, stage);
}

/// Waits for any partner's arrivals at this block's barriers, which must outlive them.
///
/// # Safety
/// A producer must call this at its end, with the next `stage` that it would fill.
pub unsafe fn outlive_partner(block: &Block<'_>, mut stage: PipelineState<'_>) {
    for _ in 0..block.params.smem.stages * (block.partners() - 1) {
        stage.wait_until_empty();
        stage = stage.next();
    }
}
