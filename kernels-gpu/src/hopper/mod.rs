//! 16-bit GEMM on Hopper's tensor cores.
//!
//! Blocks are persistent. One thread feeds a ring of shared-memory stages through the copy engine, and each of the other
//! warpgroups multiplies 64 rows of the tile. Blocks may work in pairs on neighbouring tiles, each loading half of the
//! input that they share. The copy engine pads ragged edges with zeros, and `wgmma` reads either orientation, so no
//! layout needs a copy.

mod consumer;
mod outbox;
mod producer;
mod ring;

use oxgemm_core::geometry::Hopper;
use oxgemm_core::params::{Params, TensorMap};
use oxgemm_core::schedule::Tile;

use self::ring::Stage;
use crate::device::arithmetic::DeviceElement;
use crate::device::cluster::{admit_next_kernel, claim_registers, elect_one, publish_barriers, release_registers};
use crate::device::thread::{block_idx_x, grid_dim_x, thread_idx_x, warp_idx};
use crate::device::tma::Map;
use crate::device::wgmma::{Accumulator, Wgmma};

/// What a block knows of itself. After inlining, `geometry` and `tile` are constants.
#[derive(Clone, Copy)]
struct Block<'a> {
    params: &'a Params,
    geometry: Hopper,
    tile: [u32; 2],
    /// The tensor maps of A, B and C.
    maps: [Map; 3],
    /// 1 if the block is one of a pair, otherwise 0.
    paired: u32,
}

impl Block<'_> {
    /// The blocks in the cluster.
    fn cluster_len(&self) -> u32 {
        1 + self.paired
    }

    /// This block's number in its cluster.
    fn rank(&self) -> u32 {
        block_idx_x() & self.paired
    }

    /// The numbers of the cluster's tiles.
    fn tiles(&self) -> impl Iterator<Item = u64> + use<> {
        self.params.schedule.share(block_idx_x() >> self.paired, grid_dim_x() >> self.paired)
    }

    /// This block's part of the cluster's tile. It can lie past C's edge, and the block then works for its partner.
    fn locate(&self, index: u64) -> Tile {
        let Tile { entry, row, col } = self.params.schedule.locate(index);
        let shift = |axis: usize| u64::from((self.params.cluster[axis] - 1) * self.rank() * self.tile[axis]);
        Tile { entry, row: row + shift(0), col: col + shift(1) }
    }

    /// The stages that a tile takes.
    fn steps(&self) -> u32 {
        (self.params.k as u32).div_ceil(Hopper::DEPTH)
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant, and `maps` the address of its tensor maps.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const M: u32, const N: u32, const K: u32>(maps: u64, params: &Params)
where
    Accumulator<N>: Wgmma,
{
    let geometry = const { Hopper::new([M, N, K]) };
    let maps = [0, 1, 2].map(|i| Map(maps + i * size_of::<TensorMap>() as u64));
    let block = Block { params, geometry, tile: [M, N], maps, paired: params.cluster[0] * params.cluster[1] - 1 };

    let warp = warp_idx();
    if thread_idx_x() < geometry.stages {
        Stage::at(geometry, thread_idx_x()).init(geometry.consumer_warps * block.cluster_len());
    }
    if warp == geometry.consumer_warps && elect_one() {
        maps[0].prefetch();
        maps[1].prefetch();
    }
    publish_barriers();
    admit_next_kernel();

    // An even share of the registers is too few for the widest tiles.
    let rebalance = N > 128;
    if warp < geometry.consumer_warps {
        if rebalance {
            claim_registers::<232>();
        }
        consumer::run::<T, N>(&block, warp);
    } else {
        if rebalance {
            release_registers::<40>();
        }
        if warp == geometry.consumer_warps && elect_one() {
            producer::run(&block);
        }
    }
}
