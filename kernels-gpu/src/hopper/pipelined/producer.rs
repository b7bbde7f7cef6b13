//! The one thread that keeps the ring full.

use oxgemm_core::geometry::Hopper;
use oxgemm_core::params::Matrix;

use super::Block;
use super::ring::Stage;
use crate::device::cluster::{Barrier, wait_for_previous_kernel};
use crate::device::memory::global;
use crate::device::tma::Map;

/// The rows of A, or the columns of B, that one tile needs.
struct Strip {
    map: Map,
    k_contiguous: bool,
    first: u32,
    len: u32,
    entry: u32,
    /// The blocks that need this same strip, and split the loading of it.
    sharers: u32,
    rank: u32,
}

impl Strip {
    /// Calls `copy` with the offset in the stage, and the corner, of each box that this block loads in a step.
    fn for_each_box(&self, step: u32, copy: impl Fn(u32, [u32; 3])) {
        let (k, box_len) = (step * Hopper::DEPTH, Hopper::copy_len(self.len, self.k_contiguous, self.sharers));
        let mut at = (self.sharers - 1) * self.rank * box_len;
        while at < self.len {
            let across = self.first + at;
            copy(at * Hopper::LINE_BYTES, if self.k_contiguous { [k, across, self.entry] } else { [across, k, self.entry] });
            at += self.sharers * box_len;
        }
    }

    /// Starts this block's share of a step's copies.
    ///
    /// # Safety
    /// The tile at shared address `to` must be empty in every sharer.
    unsafe fn load(&self, step: u32, to: u32, full: Barrier) {
        self.for_each_box(step, |offset, corner| {
            if self.sharers == 1 {
                self.map.load(to + offset, corner, full);
            } else {
                self.map.load_for_pair(to + offset, corner, full);
            }
        });
    }

    /// # Safety
    /// The map must be encoded.
    unsafe fn warm(&self, step: u32) {
        self.for_each_box(step, |_, corner| self.map.warm(corner));
    }
}

/// # Safety
/// One thread of each block must call this, once the barriers are published.
pub unsafe fn run(block: &Block<'_>) {
    let params = block.params;
    let mut stage = Stage::at(&params.ring, 0);
    let mut warm_steps = params.ring.warm;
    for index in block.tiles() {
        let tile = block.locate(index);
        let (entry, steps) = block.slice(tile);
        let strip = |axis: usize, matrix: &Matrix, k_contiguous: bool, first: u64, len: u32| {
            let offset = matrix.entries.offset(entry, |listed| {
                wait_for_previous_kernel();
                global::load(listed)
            });
            let (entry, sharers) = (matrix.entry_axis.coordinate(offset), params.cluster[1 - axis]);
            Strip { map: block.maps[axis], k_contiguous, first: first as u32, len, entry, sharers, rank: block.pair_rank() }
        };
        let a = strip(0, &params.a, !params.a.column_major, tile.row, params.ring.a_rows);
        let b = strip(1, &params.b, params.b.column_major, tile.col, block.tile[1]);
        for step in steps.start..steps.end.min(steps.start + warm_steps) {
            a.warm(step);
            b.warm(step);
        }
        warm_steps = 0;
        // As late as can be. Consumers need no wait of their own, since they touch nothing before a stage is full.
        wait_for_previous_kernel();
        for step in steps {
            stage.wait_until_empty();
            stage.full().expect_bytes(params.ring.stage_bytes);
            a.load(step, stage.a(), stage.full());
            b.load(step, stage.b(), stage.full());
            stage = stage.next();
        }
    }
    // A block must outlive its partner's arrivals at its barriers.
    for _ in 0..params.ring.stages * (block.partners() - 1) {
        stage.wait_until_empty();
        stage = stage.next();
    }
}
