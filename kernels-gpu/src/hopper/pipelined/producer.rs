//! The two threads that keep the ring full, one with A and one with B.
//!
//! A single thread takes some 350 clocks to start a stage's copies, which is longer than a small tile takes to multiply
//! it.

use oxgemm_core::geometry::Hopper;

use super::Block;
use super::ring::{Corner, Stage};
use crate::device::stream::wait_for_previous_kernel;
use crate::tile::entry_offset;

/// Loads A if `INPUT` is 0, and B if it is 1.
///
/// # Safety
/// One thread of each block must call this for each input, once the barriers are published.
pub unsafe fn run<const INPUT: usize>(block: &Block<'_>) {
    let (params, map) = (block.params, block.maps[INPUT]);
    let (matrix, len) =
        if INPUT == 0 { (params.a.transposed(), params.ring.a_rows) } else { (params.b, block.tile[1]) };
    // Blocks that need the same strip of the input take turns with its boxes.
    let (k_contiguous, sharers) = (matrix.column_major, params.cluster[1 - INPUT]);
    let box_len = Hopper::copy_len(len, k_contiguous, sharers);
    let first_box = (sharers - 1) * block.pair_rank() * box_len;

    let mut stage = Stage::at(&params.ring, 0);
    for index in block.tiles() {
        let tile = block.locate(index);
        let (entry, steps) = block.slice(tile);
        let plane = matrix.entry_axis.coordinate(entry_offset(&matrix, entry));
        let c_entry = if INPUT == 0 { entry_offset(&params.epilogue.c, tile.entry) } else { 0 };
        let (corner, last) = (Corner { entry: c_entry, row: tile.row as u32, col: tile.col as u32 }, steps.end - 1);
        // Calls `copy` with each box of a step: the line of the stage that it starts at, and its coordinates.
        let for_each_box = |step: u32, copy: &dyn Fn(u32, [u32; 3])| {
            let (k, mut line) = (step * Hopper::DEPTH, first_box);
            while line < len {
                let across = if INPUT == 0 { corner.row } else { corner.col } + line;
                copy(line, if k_contiguous { [k, across, plane] } else { [across, k, plane] });
                line += sharers * box_len;
            }
        };
        // Later writes still land in the cache, so this need not wait for the previous kernel.
        for step in steps.start..if params.ring.warms_cache { steps.end } else { steps.start } {
            for_each_box(step, &|_, at| map.warm(at));
        }
        // As late as can be. Consumers need no wait of their own, since they touch nothing before a stage is full.
        wait_for_previous_kernel();
        for step in steps {
            let (to, full) = (if INPUT == 0 { stage.a() } else { stage.b() }, stage.full());
            stage.wait_until_empty();
            if INPUT == 0 && step == last {
                stage.post(corner);
            }
            full.expect_bytes(len * Hopper::LINE_BYTES);
            for_each_box(step, &|line, at| {
                if sharers == 1 {
                    map.load(to + line * Hopper::LINE_BYTES, at, full);
                } else {
                    map.load_for_pair(to + line * Hopper::LINE_BYTES, at, full);
                }
            });
            stage = stage.next();
        }
    }
    // A block must outlive its partner's arrivals at its barriers.
    for _ in 0..params.ring.stages * (block.partners() - 1) {
        stage.wait_until_empty();
        stage = stage.next();
    }
}
