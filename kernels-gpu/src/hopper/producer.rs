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
    /// Starts this block's share of the copies for the values of k from `k`.
    ///
    /// # Safety
    /// The tile at shared address `to` must be empty in every sharer.
    unsafe fn load(&self, to: u32, k: u32, full: Barrier) {
        let copy_len = Hopper::copy_len(self.len, self.k_contiguous, self.sharers);
        let mut at = (self.sharers - 1) * self.rank * copy_len;
        while at < self.len {
            let (to, across) = (to + at * Hopper::DEPTH * 2, self.first + at);
            let corner = if self.k_contiguous { [k, across, self.entry] } else { [across, k, self.entry] };
            if self.sharers == 1 {
                self.map.load(to, corner, full);
            } else {
                self.map.load_for_pair(to, corner, full);
            }
            at += self.sharers * copy_len;
        }
    }
}

/// # Safety
/// One thread of each block must call this, once the barriers are published.
pub unsafe fn run(block: &Block<'_>) {
    let params = block.params;
    let mut stage = Stage::at(block.geometry, 0);
    for index in block.tiles() {
        let tile = block.locate(index);
        let strip = |axis: usize, matrix: &Matrix, k_contiguous: bool, first: u64| {
            let offset = matrix.entries.offset(tile.entry, |listed| {
                wait_for_previous_kernel();
                global::load(listed)
            });
            Strip {
                map: block.maps[axis],
                k_contiguous,
                first: first as u32,
                len: block.tile[axis],
                entry: matrix.entry_axis.coordinate(offset),
                sharers: params.cluster[1 - axis],
                rank: block.rank(),
            }
        };
        let a = strip(0, &params.a, !params.a.column_major, tile.row);
        let b = strip(1, &params.b, params.b.column_major, tile.col);
        // As late as can be. Consumers need no wait of their own, since they touch nothing before a stage is full.
        wait_for_previous_kernel();
        for step in 0..block.steps() {
            stage.wait_until_empty();
            stage.full().expect_bytes(block.geometry.stage_bytes);
            a.load(stage.a(), step * Hopper::DEPTH, stage.full());
            b.load(stage.b(), step * Hopper::DEPTH, stage.full());
            stage = stage.next();
        }
    }
    // A block must outlive its partner's arrivals at its barriers.
    for _ in 0..block.geometry.stages * block.paired {
        stage.wait_until_empty();
        stage = stage.next();
    }
}
