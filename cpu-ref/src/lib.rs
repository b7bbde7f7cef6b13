//! oxgemm on the CPU, and the naive [`reference`](mod@reference) that judges both devices.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise. Depend on `oxgemm` instead.

mod geam;
mod gemm;
mod microkernel;
mod plane;
pub mod reference;

use oxgemm_core::problem::{Problem, Source};
use oxgemm_core::schedule::Tile;
use oxgemm_core::with_types;
use rayon::prelude::*;

pub use crate::microkernel::InstructionSet;

/// The multiply-adds, or elements of a sum, that are worth waking another thread for.
const GRAIN: u64 = 1 << 17;

/// How a problem is run. No choice here changes the order of a sum, except the instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The rows and columns of C in one task.
    pub tile: [u32; 2],
    /// Whether tasks go to rayon's current pool.
    pub parallel: bool,
    /// The microkernel of a product.
    pub instruction_set: InstructionSet,
}

impl Plan {
    /// Plans `problem`, whose C is not empty. `may_use_threads` permits rayon's current pool.
    pub fn new(problem: &Problem<'_>, may_use_threads: bool) -> Self {
        let tile = match problem.source {
            Source::Product { .. } => gemm::TILE,
            Source::Sum(_) => geam::tile(problem),
        };
        Self { tile, parallel: may_use_threads && problem.work() >= 2 * GRAIN, instruction_set: InstructionSet::best() }
    }

    /// Calls `work` for every tile of C, with a `Workspace` that one thread reuses.
    fn for_each_tile<Workspace: Default>(&self, problem: &Problem<'_>, work: impl Fn(&mut Workspace, Tile) + Sync) {
        let ([rows, cols], [height, width]) = (problem.c.shape(), self.tile.map(u64::from));
        let (down, across) = (rows.div_ceil(height), cols.div_ceil(width));
        let tiles = problem.c.batch.entries() * down * across;
        let run = |workspace: &mut Workspace, index: usize| {
            let (line, column) = (index as u64 / across, index as u64 % across);
            work(workspace, Tile { entry: line / down, row: line % down * height, col: column * width });
        };
        if self.parallel && tiles > 1 {
            let tiles_in_grain = GRAIN.div_ceil(problem.work() / tiles) as usize;
            (0..tiles as usize).into_par_iter().with_min_len(tiles_in_grain).for_each_init(Workspace::default, run);
        } else {
            let mut workspace = Workspace::default();
            (0..tiles as usize).for_each(|index| run(&mut workspace, index));
        }
    }
}

/// Computes `problem`.
///
/// # Safety
/// The shapes and batches must agree, and none be empty. Every element of every operand, and every stored weight, must be
/// valid host memory whose provenance is exposed. C's elements must be distinct, and nothing else may use them meanwhile. The plan's
/// instruction set must be [available](InstructionSet::is_available).
pub unsafe fn run(problem: &Problem<'_>, plan: &Plan) {
    let (input, output) = (problem.input_type(), problem.c.element);
    // SAFETY: the types are the operands' own, and the caller vouches for the rest.
    unsafe {
        match &problem.source {
            Source::Product { a, b, .. } => with_types!(input, output, gemm::run(problem, [a, b], plan)),
            Source::Sum(_) => with_types!(input, output, geam::run(problem, plan)),
        }
    }
}
