//! What a launch of the sm90 kernel loads, and how.

use oxgemm_core::kernel::{
    GroupTile, InputConfig, MMA_ROWS, REDUCE_BYTES, SYSTEM_BYTES, ScaleStages, Sm90, Sm90Tiles, SmemLayout, TileLoad,
    panel,
};
use oxgemm_core::problem::Problem;
use oxgemm_core::weights::TILE_ROWS;

use super::candidate::Candidate;
use super::routing::has_halves;
use super::smem::launches_dependents_early;
use super::tensor::Tensor;
use crate::backend::gpu::props::DeviceProps;

/// What a tensor map describes, and the box that it copies: the elements of a line, and the lines.
pub type MapSpec = (Tensor, [u32; 2]);

/// A candidate on a product, whose inputs each lie along k or not.
#[derive(Clone, Copy, Debug)]
pub struct Sm90Launch {
    candidate: Candidate,
    is_k_major: [bool; 2],
    pub tiles: Sm90Tiles,
    /// The bytes in a tile of any weights.
    weight_bytes: u32,
    /// For the scales of 8-bit inputs, from offset zero.
    scale_stages: ScaleStages,
    /// The input, if any, whose tiles are two halves.
    halved: Option<usize>,
}

impl Sm90Launch {
    /// For a product of that `shape`, whose kernel takes its `inputs` so.
    pub fn new(candidate: Candidate, shape: [u64; 2], inputs: InputConfig) -> Self {
        let is_k_major = [0, 1].map(|input| inputs.is_k_major(input));
        let (Candidate { variant, cluster, .. }, tile) = (candidate, candidate.tile());
        let loads = [0, 1].map(|input| {
            // A pair splits a k-major box between them, and each half starts on a whole swizzle.
            let unit = match is_k_major[input] {
                true => Sm90::COL_STEP * cluster[1 - input],
                false => Sm90::panel(variant.types.a, variant.tile[input]),
            };
            // TMA takes no longer matrices than this counts.
            let (all, stride) = (shape[input] as u32, tile[input]);
            let edge_start = all.saturating_sub(1) / stride * stride;
            let [len, edge_len] = [all.min(stride), all - edge_start].map(|len| len.next_multiple_of(unit));
            TileLoad { len, edge_len, edge_start }
        });
        let [rows, cols, _] = variant.tile;
        let scales = [rows, if inputs.has_column_scales() { cols } else { cols / Sm90::part_cols(cols) }];
        let scale_stages = variant.types.a.is_quantized().then(|| ScaleStages::new(scales, inputs.scales_each_step()));
        let tiles = Sm90Tiles { cols: tile[1], loads, ..Sm90Tiles::default() };
        Self {
            candidate,
            is_k_major,
            tiles,
            weight_bytes: inputs.tile_shape().bytes(),
            scale_stages: scale_stages.unwrap_or_default(),
            halved: None,
        }
    }

    /// The same with the lists and the gate of a `problem`, whose blocks each take up to so many `turns`.
    pub fn routed(mut self, problem: &Problem<'_>, turns: u32) -> Self {
        let [of_rows, of_cols] = if self.candidate.is_swapped { [1, 0] } else { [0, 1] };
        if problem.groups().is_some() {
            // Any tile can be a group's last.
            let load = &mut self.tiles.loads[of_rows];
            (load.edge_len, load.edge_start, self.tiles.turns) = (load.len, u32::MAX, turns);
        }
        if has_halves(problem) {
            let (load, len) = (&mut self.tiles.loads[of_cols], self.candidate.tile()[of_cols]);
            (load.len, load.edge_len, self.halved) = (len, len, Some(of_cols));
        }
        self
    }

    /// The bytes of a block's list of its tiles, and of the one that ends it.
    fn list_bytes(&self) -> u32 {
        if self.tiles.turns > 0 { (self.tiles.turns + 1) * size_of::<GroupTile>() as u32 } else { 0 }
    }

    /// The tiles for a launch with that `smem`, which ends with any list of them.
    pub fn tiles_in(&self, smem: &SmemLayout) -> Sm90Tiles {
        Sm90Tiles { group_tiles: smem.shared_bytes - self.list_bytes(), ..self.tiles }
    }

    /// The shared memory for `blocks` that each take up to `steps`, and the stages for any scales, which follow the rest.
    pub fn smem(&self, props: &DeviceProps, blocks: u32, steps: u32) -> (SmemLayout, ScaleStages) {
        let (Candidate { variant, cluster, split_k, .. }, [a, b]) = (self.candidate, self.tiles.loads);
        // With room for one of its blocks, the reduce kernel is ready when the partial accumulators are.
        let spare = if split_k > 1 { REDUCE_BYTES + SYSTEM_BYTES } else { self.list_bytes() };
        let (cols, geometry) = (self.tiles.cols, Sm90::new(variant.types.a, variant.tile));
        // `wgmma` reads on past a short A, but past a short B it could leave the block's memory.
        let mut lines = [a.len, b.len.max(cols)];
        if variant.has_weights() {
            let bytes = geometry.k_groups * variant.tile[0] / TILE_ROWS * self.weight_bytes;
            lines =
                [bytes.div_ceil(Sm90::LINE_BYTES).next_multiple_of(Sm90::COL_STEP), 2 * geometry.k_groups * lines[1]];
        }
        let layout = |for_scales: u32| geometry.smem(cols, lines, steps, cluster[2], spare + for_scales);
        let mut smem = layout(self.scale_stages.end);
        // Scales come from memory too, so a long pipeline is no use unless theirs is as long.
        if self.scale_stages.end > self.scale_stages.stage_bytes {
            smem = layout(self.scale_stages.end.max((smem.stages + 1) * self.scale_stages.stage_bytes));
        }
        let scale_stages = self.scale_stages.within(smem.shared_bytes, geometry.shared_bytes - spare, 2 * smem.stages);
        smem.shared_bytes = scale_stages.end + self.list_bytes();
        // Prefetching delays the first loads, so it pays only if there is room to start beside a kernel like this one.
        let is_small = steps <= Sm90::OVERLAP && 2 * smem.shared_bytes < props.shared_bytes;
        let prefetches = is_small || blocks <= props.multiprocessors * variant.resident_blocks / 2;
        let prefetch_steps = if prefetches { steps.min(Sm90::OVERLAP) } else { 0 };
        let launches_dependents_early = launches_dependents_early(props, blocks, steps);
        (SmemLayout { prefetch_steps, launches_dependents_early, ..smem }, scale_stages)
    }

    /// The maps of [`Sm90Params`](oxgemm_core::kernel::Sm90Params) that are used, given the tensors of A, B and C.
    pub fn maps(&self, tensors: [Option<Tensor>; 3]) -> [Option<MapSpec>; 5] {
        let Candidate { variant, cluster, is_swapped, .. } = self.candidate;
        let ([_, n, _], k, loads) = (variant.tile, Sm90::LINE_BYTES / variant.types.a.size(), self.tiles.loads);
        let input = |input: usize, len: u32| {
            let boxes = |usual: u32| if self.halved == Some(input) { 2 } else { usual };
            if variant.has_weights() && input == 0 {
                return Some((tensors[0]?, [self.weight_bytes / Sm90::WEIGHT_WORD_BYTES, len / TILE_ROWS / boxes(1)]));
            }
            let across = [Sm90::panel(variant.types.a, variant.tile[input]), k];
            Some((tensors[input]?, if self.is_k_major[input] { [k, len / boxes(cluster[1 - input])] } else { across }))
        };
        let edge =
            |i: usize| input(i, loads[i].edge_len).filter(|_| self.is_k_major[i] && loads[i].edge_len != loads[i].len);
        let line = |c: Tensor| match (c.size, is_swapped) {
            (2, _) => panel(n),
            (_, false) => Sm90::WIDE_PANEL,
            (_, true) => MMA_ROWS,
        };
        let c = tensors[2].map(|tensor| (tensor, [line(tensor), if is_swapped { Sm90::COL_STEP } else { MMA_ROWS }]));
        [input(0, loads[0].len), input(1, loads[1].len), c, edge(0), edge(1)]
    }
}
