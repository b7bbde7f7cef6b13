//! Adds up the accumulators of the blocks of a cluster that share a tile's values of k.
//!
//! Each block finishes some of the tile's columns. A warp sends its accumulators, as they lie in its registers, to the
//! staging area of the peer warp that finishes them, and waits for its own. No fence is needed, as it would be if the
//! peers read each other's memory.

use core::mem::zeroed;
use core::ops::Range;

use oxgemm_core::kernel::{MMA_COLS, MOST_CLUSTER_K, Params, SmemLayout, accumulator_bytes, finished_cols};

use super::warp::StagingArea;
use crate::arch::cluster::{Barrier, cluster_rank, elect_one};
use crate::arch::memory::{shared, shared_base};
use crate::arch::outlined::input_config;
use crate::arch::thread::{lane, opaque_each_time, sync_warp};
use crate::arch::wgmma::Accumulator;

/// This block's number among those that share its tile's values of k.
pub fn k_rank() -> u32 {
    if input_config().shares_k() { cluster_rank() } else { 0 }
}

/// A warp's part in that.
#[derive(Clone, Copy)]
pub struct ClusterReduce {
    /// Where this lane's accumulators arrive, block after block.
    address: u32,
    received: Barrier,
    blocks: u32,
    /// The columns of the warp's strip, and those that a block finishes.
    cols: u32,
    share: u32,
}

impl ClusterReduce {
    /// That of a `warp` whose strip has so many `cols`.
    pub fn new(Params { smem, cluster, .. }: &Params, warp: u32, cols: u32) -> Self {
        // Neighbouring lanes send to neighbouring addresses, which is several times quicker than the order of C.
        let address = StagingArea::of(smem, warp).address + lane() * 16;
        let received = Barrier(shared_base() + smem.reduce_barriers + warp * SmemLayout::REDUCE_BARRIER_BYTES);
        Self { address, received, blocks: cluster[2], cols, share: opaque_each_time(smem.finished_cols) }
    }

    /// The columns that this block finishes. The last blocks may have none.
    pub fn own_cols(self) -> Range<u32> {
        let first = (k_rank() * self.share).min(self.cols);
        first..(first + self.share).min(self.cols)
    }

    /// # Safety
    /// Each whole warp must call this, before the barriers are published.
    pub unsafe fn init(self) {
        if elect_one() {
            self.received.init(1);
        }
        // `ptxas` may have the warp as a whole do that.
        sync_warp();
        if elect_one() {
            let own = self.own_cols();
            self.received.expect_bytes((self.blocks - 1) * accumulator_bytes(own.end - own.start));
        }
    }

    /// Replaces the first columns of `acc` by the totals of this block's [own](ClusterReduce::own_cols), if the strip
    /// `has_rows`.
    ///
    /// # Safety
    /// The whole warp must call this together, once, with `acc` finished and the peers' staging areas free. So must each
    /// peer.
    pub unsafe fn run<const N: u32>(self, acc: &mut Accumulator<N>, has_rows: bool) {
        let (rank, cols, mut block, mut within) = (k_rank(), if has_rows { self.cols } else { 0 }, 0, 0);
        for group in 0..N / MMA_COLS {
            if group * MMA_COLS < cols {
                let (first, to) = (4 * group as usize, self.address + accumulator_bytes(rank * self.share + within));
                let own = [acc.0[first], acc.0[first + 1], acc.0[first + 2], acc.0[first + 3]];
                self.received.send(block, block == rank, to, own);
            }
            within += MMA_COLS;
            (block, within) = if within == self.share { (block + 1, 0) } else { (block, within) };
        }
        if has_rows {
            self.received.wait(0);
        }

        let own = self.own_cols();
        *acc = zeroed();
        for group in 0..finished_cols(N, 2) / MMA_COLS {
            let col = group * MMA_COLS;
            // With no branch, `ptxas` starts more of the widest tile's loads than it has registers for.
            if N == 256 && col == 32 && opaque_each_time(self.share) <= col {
                break;
            }
            for block in 0..MOST_CLUSTER_K {
                // The larger a cluster, the fewer columns each block has. That is known at compile time.
                if col < finished_cols(N, block + 1) {
                    let from = self.address + accumulator_bytes(block * self.share + col);
                    let part: [f32; 4] =
                        shared::load_if(block < self.blocks && own.start + col < own.end.min(cols), from);
                    (0..4).for_each(|i| acc.0[4 * group as usize + i] += part[i]);
                }
            }
        }
        sync_warp();
    }
}
