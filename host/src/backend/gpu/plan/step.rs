//! One kernel launch, with every choice made.

use std::fmt;

use oxgemm_core::kernel::{
    Access, CopyParams, EpilogueConfig, EpilogueParams, Family, InputConfig, InputCopies, InputScales, PackedTile,
    Params, QuantizeTile, ScaleStages, Scheduler, Sm90Tiles, SmemLayout, Variant, WeightParams,
};
use oxgemm_core::problem::{Operation, Problem, Role};
use oxgemm_core::ptx::KernelKey;

use super::candidate::{Candidate, MOST_BLOCKS};
use super::lists::Lists;
use super::packed::Packed;
use super::quantize::QuantizeTiling;
use super::repack::has_order;
use super::scaling::{self, Scaling};
use super::sm90::{MapSpec, Sm90Launch};
use super::tensor::Tensor;
use super::{Planner, access, no_kernel, smem, weights};
use crate::error::Error;

/// What a family's kernel takes before its [`Params`].
#[derive(Clone, Debug)]
pub enum FamilyParams {
    None,
    Sm90(Sm90Tiles, [Option<MapSpec>; 5]),
    Packed(PackedTile),
    Copies(InputCopies),
    /// A further copy, which the same launch makes.
    SecondCopy(Box<Params>),
    Quantize(QuantizeTile),
}

/// A kernel, and all that it is launched with.
#[derive(Clone, Debug)]
pub struct Step<'a> {
    pub problem: Problem<'a>,
    pub variant: &'static Variant,
    pub key: KernelKey,
    /// The blocks along x and y.
    pub grid: [u32; 2],
    pub family_params: FamilyParams,
    pub params: Params,
    /// What a product of 8-bit inputs takes after those, and what a kernel that reads weights does.
    pub scales: Option<Box<InputScales>>,
    pub weights: Option<Box<WeightParams>>,
    /// Whether its output is the call's C, and not scratch.
    pub writes_c: bool,
}

impl<'a> Step<'a> {
    /// Spreads `candidate` over `problem`. It is an error if that cannot run it.
    pub(super) fn new(
        planner: &Planner,
        problem: &Problem<'a>,
        candidate: Candidate,
        lists: &Lists<'_>,
    ) -> Result<Self, Error> {
        let (Candidate { variant, cluster, is_swapped, .. }, widest) =
            (candidate, planner.overrides.widest_access.unwrap_or(Access::Tma));
        let is_packed = matches!(variant.family, Family::Tiny | Family::Packed);
        let packed =
            is_packed.then(|| Packed::new(problem, variant, planner).ok_or_else(|| no_kernel(problem))).transpose()?;
        let product = &if is_swapped { problem.transposed() } else { *problem };
        let input = |role: Role| match product.get(role) {
            Some(_) if variant.family == Family::Sm90 && variant.has_weights() && role == Role::A => {
                Ok((Access::Tma, Some(weights::tensor(problem).ok_or_else(|| no_kernel(problem))?)))
            }
            Some(input) => access::of_input(variant.family, role, input, widest).ok_or_else(|| no_kernel(problem)),
            None => Ok((Access::Scalar, None)),
        };
        let mut accesses = [input(Role::A)?, input(Role::B)?, access::of_output(&candidate, problem, widest)];
        for ((access, _), (_, is_wide)) in accesses.iter_mut().zip(packed.iter().flat_map(Packed::units)) {
            *access = if is_wide { Access::Vector } else { Access::Scalar };
        }
        let quantizing = QuantizeTiling::of(problem);
        if let (Some((tiling, _)), Some(x)) = (&quantizing, &problem.a) {
            [accesses[0].0, accesses[2].0] = [x, &problem.c].map(|operand| access::of_quantizing(operand, tiling));
        }
        // An operand that is absent is never read, so C can fill its place.
        let matrix = |role: Role, (access, tensor): &(Access, Option<Tensor>)| {
            let operand =
                if matches!(role, Role::A | Role::B) { product } else { problem }.get(role).unwrap_or(&problem.c);
            access::matrix(operand, *access, tensor.as_ref(), lists.address_of(operand))
        };
        let (a, b, c) = (matrix(Role::A, &accesses[0]), matrix(Role::B, &accesses[1]), matrix(Role::C, &accesses[2]));
        let [addend, bias] = [Role::Addend, Role::Bias]
            .map(|role| problem.get(role).map_or(c, |_| matrix(role, &(Access::Scalar, None))));

        let own_tile = packed.map(|it| it.packing.tile()).or(quantizing.map(|(it, _)| [1, it.tile[0], it.tile[1]]));
        let (scheduler, grid, steps) = schedule(planner, product, &candidate, own_tile);
        let tiled = || smem::layout(&planner.props, candidate, problem, grid[0], steps);
        let configured =
            |inputs| weights::config(problem, &candidate, Scaling::config(Scaling::of(problem), &candidate, inputs));
        let mut scale_stages = ScaleStages::default();
        let (smem, family_params, inputs) = match (variant.family, packed, variant.multistage()) {
            (Family::Sm90, ..) => {
                let inputs = configured(InputConfig::sm90(is_swapped, [!a.column_major, b.column_major]));
                let launch = Sm90Launch::new(candidate, product.c.shape(), inputs);
                let smem;
                (smem, scale_stages) = launch.smem(&planner.props, grid[0], steps);
                (smem, FamilyParams::Sm90(launch.tiles, launch.maps(accesses.map(|(_, tensor)| tensor))), inputs)
            }
            (_, Some(Packed { shared_bytes, packing, .. }), _) => (
                SmemLayout { shared_bytes, ..SmemLayout::default() },
                FamilyParams::Packed(packing),
                InputConfig::default(),
            ),
            (family, _, Some(it)) => {
                let copies = InputCopies([CopyParams::new(it, 0, &a.transposed()), CopyParams::new(it, 1, &b)]);
                let has_chunks = [a, b]
                    .map(|input| family == Family::Fma || variant.has_weights() || input.access == Access::Vector);
                let mut factors = problem.a.iter().chain(&problem.b);
                let copies_halves = factors.any(|input| input.entry_zeros() < input.element.size().ilog2());
                (tiled(), FamilyParams::Copies(copies), configured(InputConfig::multistage(has_chunks, copies_halves)))
            }
            _ => match quantizing.map(|(tiling, scales)| tiling.params(scales, lists.address_of(&scales.operand))) {
                Some(tile) => {
                    let has_chunks = [a, c].map(|matrix| matrix.access == Access::Vector);
                    (tiled(), FamilyParams::Quantize(tile), tile.inputs(has_chunks))
                }
                None if variant.family == Family::Gemv && variant.has_weights() => {
                    let in_pairs =
                        problem.a.iter().all(access::has_pairs) && !has_order(problem) && widest > Access::Scalar;
                    (tiled(), FamilyParams::None, configured(InputConfig::multistage([in_pairs, true], false)))
                }
                None => (tiled(), FamilyParams::None, configured(InputConfig::default())),
            },
        };
        let (scalars, rng) = (problem.epilogue_scalars().map(Into::into), problem.post_ops.rng.unwrap_or_default());
        let epilogue = EpilogueParams { scalars, c, addend, bias, rng };
        let ([m, n], input_scalars) = (product.c.shape(), problem.input_scalars().map(Into::into));
        let decoded_rows = problem.a.filter(|_| problem.operation == Operation::Decode).map(|weights| weights.rows.len);
        let k = problem.depth().or(decoded_rows).unwrap_or(0);
        let params = Params { m, n, k, scheduler, cluster, smem, a, b, input_scalars, epilogue };
        let epilogue = EpilogueConfig::of(problem, c.access);
        let (inputs, types) =
            (inputs.with_cluster_k(cluster[2]), if problem.weights.is_some() { problem } else { product }.types());
        let key = KernelKey { types, arch: planner.props.arch(), inputs, epilogue };
        let scales = scaling::params(product, scale_stages, lists).map(Box::new);
        let weights = problem.weights.map(|weights| WeightParams::new(weights, problem.depth().unwrap_or(n)).into());
        Ok(Self { problem: *problem, variant, key, grid, family_params, params, scales, weights, writes_c: false })
    }

    /// Has this launch make the `second` copy too, if it can.
    pub(super) fn join(&mut self, second: &Self) -> bool {
        let blocks = self.grid[0] + second.grid[0];
        let joins = self.variant.family == Family::Realign && second.variant == self.variant && blocks <= MOST_BLOCKS;
        if joins {
            (self.family_params, self.grid[0]) = (FamilyParams::SecondCopy(second.params.into()), blocks);
        }
        joins
    }
}

/// The scheduler, the grid, and the most steps along k that a block takes over all of its tiles. Some kernels
/// have their `own_tile` of entries, rows and columns for each launch.
fn schedule(
    planner: &Planner,
    problem: &Problem<'_>,
    candidate: &Candidate,
    own_tile: Option<[u32; 3]>,
) -> (Scheduler, [u32; 2], u32) {
    let Candidate { variant, cluster: [.., cluster_k], split_k, .. } = *candidate;
    let wave = (planner.props.multiprocessors * variant.resident_blocks / candidate.cluster_len()).max(1);
    // A wave of products reads the least when it is about square. A GEAM's tiles share nothing, and go row by row.
    let [rows, cols] = candidate.footprint();
    let band = problem.depth().map_or(1, |_| (wave * cols / rows).isqrt().max(1));
    let [entries, rows, cols] = own_tile.unwrap_or([1, rows, cols]);
    let groups = problem.c.batch.entries().div_ceil(entries.into());
    let steps = candidate.steps(problem.depth().unwrap_or(split_k.into()));
    let scheduler = Scheduler::new(groups, problem.c.shape(), [rows, cols], band, steps, [split_k, cluster_k]);

    let (most_allowed, has_layers) =
        (planner.overrides.most_clusters.map_or(MOST_BLOCKS, u32::from), variant.multistage().is_some());
    let most_clusters = match variant.family {
        _ if !candidate.loops_over_tiles() && !has_layers => MOST_BLOCKS,
        Family::Sm90 => wave.min(most_allowed),
        _ => most_allowed,
    };
    let turns = scheduler.tiles().div_ceil(most_clusters.into());
    let layers = if has_layers { turns } else { 1 };
    let clusters = scheduler.tiles().div_ceil(layers).min(most_clusters.into());
    let block_steps = turns / layers * steps.div_ceil((split_k * cluster_k).into());
    (scheduler, [clusters as u32 * candidate.cluster_len(), layers as u32], block_steps.min(u32::MAX.into()) as u32)
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Params { cluster, scheduler, a, b, epilogue, .. } = &self.params;
        write!(f, "GPU kernel {}, {} blocks", self.variant.name, u64::from(self.grid[0]) * u64::from(self.grid[1]))?;
        let mut shared = ["B", "A"];
        if let (FamilyParams::Sm90(tiles, _), true) = (&self.family_params, self.key.inputs.is_swapped()) {
            write!(f, " on swapped inputs, {} rows of C each", tiles.cols)?;
            shared.reverse();
        }
        match (cluster, &self.family_params) {
            (_, FamilyParams::SecondCopy(_)) => f.write_str(" that copy the other input too")?,
            (_, FamilyParams::Packed(packed)) => {
                let [entries, rows, cols] = packed.tile();
                write!(f, " that each take {entries} of {rows}×{cols}")?;
            }
            (_, FamilyParams::Quantize(QuantizeTile { shape: [rows, cols], pass, .. })) => {
                let part = ["", ", for the scales", ", for the values"][*pass as usize];
                write!(f, " that each take {rows}×{cols}{part}")?;
            }
            ([1, 1, 1], _) => {}
            ([_, 1, 1], _) => write!(f, " in pairs that share {}", shared[0])?,
            ([1, _, 1], _) => write!(f, " in pairs that share {}", shared[1])?,
            ([.., cluster_k], _) => write!(f, " in clusters of {cluster_k} that share k")?,
        }
        if scheduler.split_k() > 1 {
            write!(f, ", k in {} parts", scheduler.split_k())?;
        }
        if self.variant.rounds_to_tf32() {
            f.write_str(", inputs rounded to TF32")?;
        }
        if self.key.inputs.scales_each_step() {
            f.write_str(", scaled at each step")?;
        }
        let operands = [(Role::A, a), (Role::B, b), (Role::C, &epilogue.c)].into_iter();
        operands.filter(|(role, _)| self.problem.get(*role).is_some()).try_for_each(|(role, matrix)| {
            let how = match matrix.access {
                Access::Scalar => "scalar",
                Access::Pairs => "in pairs",
                Access::Vector => "vectorised",
                Access::Realigned => "realigned",
                Access::Peeled => "in peeled rows",
                Access::Tma => "by TMA",
            };
            write!(f, ", {role} {how}")
        })
    }
}
