//! One kernel launch, with every choice made.

use std::fmt;

use oxgemm_core::kernel::{
    Access, CopyParams, EmulationParams, EpilogueConfig, EpilogueParams, Family, Guard, InputConfig, InputCopies,
    InputScales, Matrix, Multistage, PackedTile, Params, QuantizeTile, RoutingConfig, ScaleStages, Sm90Tiles,
    SmemLayout, Variant, WeightParams,
};
use oxgemm_core::problem::{Operation, Problem, Role, Routing, Triangular};
use oxgemm_core::ptx::KernelKey;
use oxgemm_core::weights::TILE_COLS;

use super::candidate::{Candidate, MOST_BLOCKS};
use super::lists::Lists;
use super::packed::Packed;
use super::quantize::QuantizeTiling;
use super::repack::has_order;
use super::scaling::{self, Scaling};
use super::schedule::Schedule;
use super::sm90::{MapSpec, Sm90Launch};
use super::tensor::Tensor;
use super::{Planner, access, no_kernel, routing, smem, weights};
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
    Triangular(Triangular),
    Emulation(EmulationParams),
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
            Some(input) => {
                let is_a = (role == Role::A) != is_swapped;
                let along_k = routing::needs_k_major(problem)[usize::from(!is_a)];
                let (access, tensor) =
                    access::of_input(variant.family, role, input, along_k, widest).ok_or_else(|| no_kernel(problem))?;
                let is_gathered = is_a && problem.routing.gather.is_some();
                Ok((if is_gathered { access.min(Access::Vector) } else { access }, tensor))
            }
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
        let Schedule { scheduler, routing, triangle, grid, turns, steps } =
            Schedule::new(planner, problem, &candidate, own_tile);
        let [_, m, n] = candidate.product_extent(problem.extent());
        let tiled = || smem::layout(&planner.props, candidate, problem, grid[0], steps);
        let configured =
            |inputs| weights::config(problem, &candidate, Scaling::config(Scaling::of(problem), &candidate, inputs));
        let mut scale_stages = ScaleStages::default();
        let (smem, family_params, inputs) = match (variant.family, packed, variant.multistage()) {
            (Family::Sm90, ..) => {
                let inputs = configured(InputConfig::sm90(is_swapped, [!a.column_major, b.column_major]));
                let launch = Sm90Launch::new(candidate, [m, n], inputs).routed(problem, turns);
                let smem;
                (smem, scale_stages) = launch.smem(&planner.props, grid[0], steps);
                (
                    smem,
                    FamilyParams::Sm90(launch.tiles_in(&smem), launch.maps(accesses.map(|(_, tensor)| tensor))),
                    inputs,
                )
            }
            (_, Some(Packed { shared_bytes, packing, .. }), _) => (
                SmemLayout { shared_bytes, ..SmemLayout::default() },
                FamilyParams::Packed(packing),
                InputConfig::default(),
            ),
            (family, _, Some(it)) => {
                let copies = copies(problem, it, [&a.transposed(), &b]);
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
                    let in_whole_tiles = problem.depth().is_some_and(|k| k.is_multiple_of(TILE_COLS.into()));
                    (tiled(), FamilyParams::None, configured(InputConfig::weight_dots(in_pairs, in_whole_tiles)))
                }
                None => {
                    let own =
                        problem.triangular().map_or(FamilyParams::None, |(kind, _)| FamilyParams::Triangular(kind));
                    (tiled(), own, configured(InputConfig::default()))
                }
            },
        };
        let (scalars, rng) = (problem.epilogue_scalars().map(Into::into), problem.post_ops.rng.unwrap_or_default());
        let epilogue = EpilogueParams { scalars, c, addend, bias, rng, triangle };
        let input_scalars = problem.input_scalars().map(Into::into);
        let decoded_rows = problem.a.filter(|_| problem.operation == Operation::Decode).map(|weights| weights.rows.len);
        let k = problem.depth().or(decoded_rows).unwrap_or(0);
        let params = Params {
            m,
            n,
            k,
            scheduler,
            cluster,
            smem,
            a,
            b,
            input_scalars,
            epilogue,
            routing,
            guard: Guard::default(),
        };
        let epilogue = EpilogueConfig::of(problem, c.access);
        let (inputs, types) =
            (inputs.with_cluster_k(cluster[2]), if problem.weights.is_some() { problem } else { product }.types());
        let key = KernelKey {
            types,
            arch: planner.props.arch(),
            inputs,
            epilogue,
            // That kernel always gathers.
            routing: RoutingConfig::of(if variant.family == Family::Gather {
                &Routing::NONE
            } else {
                &problem.routing
            }),
        };
        let scales = scaling::params(product, scale_stages, lists).map(Box::new);
        let weights = problem.weights.map(|weights| WeightParams::new(weights, problem.depth().unwrap_or(n)).into());
        Ok(Self { problem: *problem, variant, key, grid, family_params, params, scales, weights, writes_c: false })
    }

    /// The same product, which runs only if the `guard` says so.
    pub(super) fn guarded(mut self, guard: Guard) -> Self {
        (self.params.guard, self.key.epilogue) = (guard, self.key.epilogue.guarded());
        self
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

/// How a multistage kernel of that `geometry` copies Aᵀ and B of a `problem`.
fn copies(problem: &Problem<'_>, geometry: &Multistage, [a, b]: [&Matrix; 2]) -> InputCopies {
    let (of_a, of_b) = (CopyParams::new(geometry, 0, a), CopyParams::new(geometry, 1, b));
    let gap = (problem.c.cols.len as i64 - i64::from(geometry.tile[1] / 2)).wrapping_mul(geometry.size.into());
    InputCopies([
        if problem.routing.gather.is_some() { of_a.gathered(geometry, a) } else { of_a },
        if routing::has_halves(problem) { of_b.with_gap(geometry, gap.wrapping_mul(b.col_stride)) } else { of_b },
    ])
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Params { cluster, scheduler, a, b, epilogue, .. } = &self.params;
        write!(f, "GPU kernel {}, {} blocks", self.variant.name, u64::from(self.grid[0]) * u64::from(self.grid[1]))?;
        if self.key.epilogue.is_guarded() {
            f.write_str(if self.params.guard.runs_if { ", if the guard holds" } else { ", if the guard fails" })?;
        }
        if let FamilyParams::Emulation(own) = &self.family_params {
            let input = ["A", "B"][usize::from(own.is_b)];
            return write!(f, ", for {}", if self.variant.family == Family::Join { "C" } else { input });
        }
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
                Access::Chunks => "in chunks",
                Access::Tma => "by TMA",
            };
            write!(f, ", {role} {how}")
        })
    }
}
