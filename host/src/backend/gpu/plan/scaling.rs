//! Where a tensor-core kernel applies the scales of 8-bit inputs.

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{Family, InputConfig, InputScales, ScaleMatrix, ScaleStages, Sm90};
use oxgemm_core::problem::{Blocks, Problem};

use super::candidate::Candidate;
use super::lists::Lists;
use super::routing;

/// The most products of `i8` whose sum cannot leave an `i32`.
const MOST_TERMS: u64 = i32::MAX as u64 / (128 * 128);

/// What a plan needs to know of a product's scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scaling {
    are_integers: bool,
    are_half_bytes: bool,
    depth: u64,
    /// The blocks along k of A and of B, and those of A's rows and of B's columns.
    along_k: [Blocks; 2],
    across: [Blocks; 2],
    has_halves: bool,
}

impl Scaling {
    /// That of `problem`, if it is a product of 8-bit inputs.
    pub fn of(problem: &Problem<'_>) -> Option<Self> {
        let [Some(a), Some(b)] = &problem.scales else { return None };
        let (along_k, mut across) = ([a.blocks[1], b.blocks[0]], [a.blocks[0], b.blocks[1]]);
        let has_halves = routing::has_halves(problem);
        // Where a tile can start within a block, each row or column counts as having its own scale.
        let starts_within =
            [problem.routing.moves_rows_of_a(), has_halves && across[1].starting_at(problem.c.cols.len) != across[1]];
        for (blocks, _) in across.iter_mut().zip(starts_within).filter(|(blocks, it)| *it && **blocks != Blocks::WHOLE)
        {
            *blocks = Blocks::SINGLES;
        }
        let (are_integers, depth) = (problem.types().a == ElementType::I8, problem.depth()?);
        let are_half_bytes = problem.types().a == ElementType::HalfByte;
        Some(Self { are_integers, are_half_bytes, depth, along_k, across, has_halves })
    }

    /// Whether tensor cores that take steps of that `depth` can take it: no scale changes within one.
    pub fn suits_steps(&self, depth: u32) -> bool {
        self.along_k.iter().all(|blocks| blocks.holds_tiles(depth.into()))
    }

    /// The fewest values of k between two changes of a scale, at a guess.
    pub fn run_len(&self) -> u64 {
        self.along_k[0].len.min(self.along_k[1].len)
    }

    /// `inputs`, with how a `candidate` applies any `scaling`.
    pub fn config(scaling: Option<Self>, candidate: &Candidate, inputs: InputConfig) -> InputConfig {
        let Some(Self { are_integers, are_half_bytes, depth, along_k, across, has_halves }) = scaling else {
            return inputs;
        };
        let Candidate { variant, cluster, split_k, is_swapped, trim } = *candidate;
        let terms = candidate.steps(depth).div_ceil((split_k * cluster[2]).into()) * u64::from(variant.tile[2]);
        let each_step = along_k != [Blocks::WHOLE; 2] || (are_integers && terms > MOST_TERMS);
        let cols = across[usize::from(!is_swapped)];
        let part = Sm90::part_cols(variant.tile[1]);
        let spans_halves = has_halves && !is_swapped && part == variant.tile[1];
        let is_uniform = cols == Blocks::WHOLE || (trim == 0 && !spans_halves && cols.holds_tiles(part.into()));
        // Other kernels ask less, and each answer would be compiled apart.
        inputs.with_half_bytes(are_half_bytes).scaled(
            are_integers,
            each_step && variant.family != Family::Decode,
            !is_uniform && variant.family == Family::Sm90,
        )
    }
}

/// The kernel's parameter for the scales of a `product`, if it has any, with these `stages` for them.
pub fn params(product: &Problem<'_>, stages: ScaleStages, lists: &Lists<'_>) -> Option<InputScales> {
    let [Some(a), Some(b)] = product.scales else { return None };
    let matrices = [a.transposed(), b].map(|scales| ScaleMatrix::new(&scales, lists.address_of(&scales.operand)));
    Some(InputScales { matrices, stages })
}
