//! 8-bit, 16-bit and TF32 GEMM on Hopper's tensor cores, for inputs that TMA can read.
//!
//! Blocks are persistent. Two threads fill a pipeline of shared-memory stages by TMA, and each warpgroup
//! multiplies 64 rows of the tile. TMA pads ragged edges with zeros, and rounds `f32` to TF32. `wgmma`
//! reads 16-bit inputs in either orientation, and TF32 ones along k alone: any other A goes through registers.
//! 8-bit inputs must lie along k, and two more warps load their scales. Weights take A's place, and are decoded
//! from a stage into registers.
//!
//! With its inputs [swapped](oxgemm_core::kernel::InputConfig::is_swapped), a tile is as narrow as the launch says,
//! and is transposed on its way to C. Only the stores know of that.
//!
//! A product may be routed, unless it is of TF32. Its [`groups`] change the tiles that a block takes, a warp can
//! [`gather`] in place of TMA, and the stores gate and scatter.
//!
//! A cluster is either a pair of blocks on neighbouring tiles, each loading half of the input that they share, or some
//! blocks that share one tile's values of k. Wherever k is split a block takes just one tile, so it has one number of
//! steps.

mod async_store;
mod consumer;
mod fragment;
mod gather;
mod groups;
mod main_loop;
mod pipeline;
mod producer;
mod routed_store;
mod scales;
mod staging;
mod tf32;
mod weights;
mod wide;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{
    Coord, GroupTile, InputScales, MMA_ROWS, Params, RoutingConfig, ScaleStages, Sm90, Sm90Params, Sm90Tiles,
    TensorMap, WARP, WeightParams, WorkTile, holds_pieces,
};
use oxgemm_core::weights::TILE_COLS;

use self::pipeline::PipelineState;
use self::producer::ProducerTile;
use self::scales::ScaleStage;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::cluster::{claim_registers, cluster_idx_x, elect_one, publish_barriers, release_registers};
use crate::arch::outlined::{epilogue_config, input_config, routing_config};
use crate::arch::pdl::launch_dependents;
use crate::arch::thread::{block_idx_x, grid_dim_x, opaque_each_time, warp_idx};
use crate::arch::tma::Map;
use crate::epilogue::cluster_reduce::{ClusterReduce, k_rank};
use crate::tile::guard::is_ruled_out;

/// Whether the lines of an `input`, 0 or 1, of that `element` type run along k.
fn is_k_major(element: ElementType, input: usize) -> bool {
    element.is_quantized() || input_config().is_k_major(input)
}

/// What a block knows of itself. After inlining, `tile`, `input` and `depth` are constants.
#[derive(Clone, Copy)]
struct Block<'a> {
    params: &'a Params,
    tiles: &'a Sm90Tiles,
    /// The largest tile.
    tile: [u32; 2],
    /// The inputs' type, and the values of k in a step.
    input: ElementType,
    depth: u32,
    /// The address of the tensor maps.
    maps: u64,
    /// Any that are A.
    weights: Option<&'a WeightParams>,
}

impl Block<'_> {
    fn map(&self, index: usize) -> Map {
        Map(self.maps + (index * size_of::<TensorMap>()) as u64)
    }

    /// Whether A is weights.
    fn has_weights(&self) -> bool {
        self.weights.is_some()
    }

    /// The groups of warps that each take one tile of weights in a step, or else 1.
    fn k_groups(&self) -> u32 {
        if self.has_weights() { self.depth / TILE_COLS } else { 1 }
    }

    /// The warps of each.
    fn group_warps(&self) -> u32 {
        self.tile[0] / MMA_ROWS
    }

    /// Whether a multiplying `warp` is of the first, which stores the sums of all.
    fn stores(&self, warp: u32) -> bool {
        self.k_groups() == 1 || warp < self.group_warps()
    }

    /// The columns of this launch's tiles.
    fn cols(&self) -> u32 {
        match self.has_weights() {
            true => self.tile[1] - input_config().trim(),
            false if input_config().is_swapped() => self.tiles.cols,
            false => self.tile[1],
        }
    }

    /// The blocks that share each other's loads: this one, and its partner if it has one.
    fn partners(&self) -> u32 {
        self.params.cluster[0] * self.params.cluster[1]
    }

    /// This block's number among the partners.
    fn pair_rank(&self) -> u32 {
        block_idx_x() & (self.partners() - 1)
    }

    /// Whether the kernel takes routed products at all.
    fn may_be_routed(&self) -> bool {
        self.input != ElementType::F32
    }

    fn routing(&self) -> RoutingConfig {
        if self.may_be_routed() { routing_config() } else { RoutingConfig::default() }
    }

    fn is_gated(&self) -> bool {
        self.may_be_routed() && epilogue_config().is_gated()
    }

    /// Whether TMA cannot store C, since a tile's rows or columns are not simply C's.
    fn has_routed_c(&self) -> bool {
        self.routing().moves_rows_of_c() || self.is_gated()
    }

    /// The input, 0 or 1, that has a line for each row of C.
    fn input_of_rows(&self) -> u32 {
        input_config().is_swapped().into()
    }

    /// Whether a list names the lines of that `input`.
    fn gathers(&self, input: u32) -> bool {
        self.routing().gathers() && input == self.input_of_rows()
    }

    /// Whether its lines in a tile are two [halves](oxgemm_core::kernel::EpilogueConfig::has_halves).
    fn has_halves(&self, input: u32) -> bool {
        self.may_be_routed() && epilogue_config().has_halves() && input != self.input_of_rows()
    }

    /// The cluster's number in the grid, where only pairs count as clusters unless they share k.
    fn cluster_idx(&self) -> u32 {
        if input_config().shares_k() { cluster_idx_x() } else { block_idx_x() >> self.partners().trailing_zeros() }
    }

    /// How many there are, if they do not.
    fn clusters(&self) -> u32 {
        // A consumer has no register to keep it in.
        opaque_each_time(grid_dim_x()) >> self.partners().trailing_zeros()
    }

    /// The number of the cluster's first tile.
    fn first_tile(&self) -> u64 {
        if self.routing().has_groups() { 0 } else { self.cluster_idx().into() }
    }

    /// The number of the cluster's tile after number `index`, if there is one.
    fn tile_after(&self, index: u64) -> Option<u64> {
        if self.routing().has_groups() {
            return (!input_config().shares_k() && self.group_tile(index + 1).end > 0).then_some(index + 1);
        }
        let next = index + u64::from(self.clusters());
        (!input_config().shares_k() && next < self.params.scheduler.tiles()).then_some(next)
    }

    /// The entry of C, or the group, that tile number `index` is in.
    fn entry(&self, index: u64) -> u64 {
        if self.routing().has_groups() {
            self.group_tile(index).group.into()
        } else {
            self.params.scheduler.entry(index)
        }
    }

    /// The kernel's m and n. Code that chooses between the fields themselves moves them to the stack.
    fn extents(&self) -> [u32; 2] {
        [self.params.m as u32, self.params.n as u32]
    }

    /// The row past the last that it may touch, in C's orientation.
    fn row_end(&self, index: u64) -> u32 {
        let [m, n] = self.extents();
        match self.routing().has_groups() {
            true => self.group_tile(index).end,
            false if input_config().is_swapped() => n,
            false => m,
        }
    }

    /// This block's part of the cluster's tile. It can lie past C's edge, and the block then works for its partner.
    fn work_tile(&self, index: u64) -> WorkTile {
        let work @ WorkTile { corner: Coord { entry, row, col }, .. } = if self.routing().has_groups() {
            let GroupTile { group, corner: [row, col], .. } = self.group_tile(index);
            let [entry, row, col] =
                if input_config().is_swapped() { [group, col, row] } else { [group, row, col] }.map(u64::from);
            WorkTile {
                corner: Coord { entry, row, col },
                input_entry: entry,
                k_steps: self.params.scheduler.k_steps(0, k_rank()),
            }
        } else {
            self.params.scheduler.work_tile(index, k_rank())
        };
        let shift = |axis: usize, len: u32| u64::from((self.params.cluster[axis] - 1) * self.pair_rank() * len);
        WorkTile {
            corner: Coord { entry, row: row + shift(0, self.tile[0]), col: col + shift(1, self.cols()) },
            ..work
        }
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant, and `maps` the address of its tensor maps.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const M: u32, const N: u32, const K: u32, const PART: u32>(
    maps: u64,
    Sm90Params { tiles, .. }: &Sm90Params,
    params: &Params,
    scales: Option<&InputScales>,
    weights: Option<&WeightParams>,
) {
    let geometry = const { Sm90::new(T::ELEMENT_TYPE, [M, N, K]) };
    let block = Block { params, tiles, tile: [M, N], input: T::ELEMENT_TYPE, depth: K, maps, weights };

    if T::ELEMENT_TYPE.is_quantized() && holds_pieces([M, N]) && epilogue_config().is_guarded() && is_ruled_out(params)
    {
        return;
    }
    let gathering_warps = geometry.gathering_warps;
    let helps_gather = gathering_warps > 1 && block.routing().gathers();
    // Each lane of a warp that gathers arrives when its copies have landed, and the first once more.
    let producers = if block.routing().gathers() { 1 + gathering_warps * (WARP + 1) } else { Sm90::PRODUCER_WARPS };

    let warp = warp_idx();
    // A warp sets up its barriers one after another, so they all take some.
    if warp < geometry.consumer_warps && elect_one() {
        let mut index = warp;
        while index < params.smem.stages {
            PipelineState::at(&params.smem, index).init(producers, geometry.consumer_warps * block.partners());
            index += geometry.consumer_warps;
        }
    }
    if warp < block.group_warps() && input_config().shares_k() {
        ClusterReduce::new(params, warp, block.cols()).init();
    }
    if warp == geometry.consumer_warps && elect_one() {
        for input in 0..2 {
            block.map(input).prefetch_map();
            if input_config().is_k_major(input) && tiles.loads[input].edge_len != tiles.loads[input].len {
                block.map(Sm90Params::EDGE_MAPS + input).prefetch_map();
            }
        }
        if epilogue_config().stores_async() && !epilogue_config().peels_rows() && !block.has_routed_c() {
            block.map(Sm90Params::C_MAP).prefetch_map();
        }
    }
    let scale_stages = scales.map_or(ScaleStages::default(), |scales| scales.stages);
    if scales.is_some() && warp == geometry.consumer_warps + Sm90::PRODUCER_WARPS {
        ScaleStage::first(&block, scale_stages).init_all();
    }
    // Otherwise a producer does, near the end.
    if params.smem.launches_dependents_early {
        launch_dependents();
    }
    if block.routing().has_groups() {
        block.list_group_tiles(warp, geometry.threads / WARP);
        if block.group_tile(0).end == 0 {
            return;
        }
    }
    // Meanwhile the producers find their first tile.
    let index = block.first_tile();
    let input = warp.wrapping_sub(geometry.consumer_warps);
    let first = match input {
        0 => ProducerTile::new::<0>(&block, index),
        1 => ProducerTile::new::<1>(&block, index),
        _ => ProducerTile::default(),
    };
    publish_barriers();

    if warp < geometry.consumer_warps {
        if geometry.borrows_registers {
            if M == 128 { claim_registers::<232>() } else { claim_registers::<152>() }
        }
        consumer::run::<T, N, PART>(&block, warp, scale_stages);
    } else {
        if geometry.borrows_registers {
            if M == 128 { release_registers::<40>() } else { release_registers::<56>() }
        }
        #[allow(clippy::collapsible_match, reason = "the whole warp takes an arm before it elects")]
        match (input, scales) {
            _ if block.gathers(input) || (helps_gather && input >= Sm90::PRODUCER_WARPS) => {
                gather::run(&block, input.saturating_sub(1) % gathering_warps, gathering_warps);
            }
            (0, _) => {
                if elect_one() {
                    producer::run::<0>(&block, first);
                }
            }
            (1, _) => {
                if elect_one() {
                    producer::run::<1>(&block, first);
                }
            }
            (2, Some(scales)) => scales::load::<0>(&block, scales),
            (3, Some(scales)) => scales::load::<1>(&block, scales),
            _ => {}
        }
    }
}
