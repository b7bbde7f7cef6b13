//! oxgemm on the CPU, and the naive [`reference`](mod@reference) that both devices are tested against.
//!
//! The design and the names are BLIS's. `gemm`, `routed`, `triangular`, `geam`, `quantize` and `weights` plan and loop, `epilogue` writes C, `kernels` do
//! the arithmetic over `simd`'s vectors, and `runtime` supplies threads and memory.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise. Depend on `oxgemm` instead.

// Nearly every line works through pointers, so each function states its conditions once, and passes them on.
#![allow(unsafe_op_in_unsafe_fn)]

mod entries;
mod epilogue;
mod geam;
mod gemm;
mod grid;
mod kernels;
mod matrix;
mod product;
mod quantize;
pub mod reference;
mod routed;
mod runtime;
mod simd;
mod triangular;
mod weights;

use std::fmt;

use oxgemm_core::problem::Problem;

pub use crate::gemm::{StridedBatch, multiply_small};
pub use crate::kernels::Library;
pub use crate::matrix::Matrix;
pub use crate::product::Product;
pub use crate::routed::listed_rows;
pub use crate::runtime::fork::generation as fork_generation;
pub use crate::runtime::pool::Pool;
pub use crate::runtime::threads::Threads;
pub use crate::runtime::workspace::{OutOfMemory, Reservation};
pub use crate::simd::{InstructionSet, Vectors};
pub use crate::triangular::DiagonalBlock;
pub use crate::weights::interleave::{Survey, interleave};
pub use crate::weights::layout::PanelLayout;
pub use crate::weights::rows::listed;
pub use crate::weights::tiles::pack_bands;

/// How a problem is run. It prints as a description.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'p, 'a> {
    problem: &'p Problem<'a>,
    library: Library,
    threads: Threads<'p>,
    work: Work,
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Gemm(gemm::Plan),
    Interleaved(gemm::interleaved::Plan),
    Decoded(gemm::decoded::Plan),
    Routed(routed::Plan),
    Triangular(triangular::Plan),
    Geam(geam::Plan),
    Quantize(quantize::Plan),
    Rows(weights::rows::Plan),
}

impl<'p, 'a> Plan<'p, 'a> {
    /// Plans `problem`, which must be normalised.
    pub fn new(problem: &'p Problem<'a>, library: Library, threads: Threads<'p>) -> Self {
        let work = match problem.factors() {
            Some(_) if problem.is_routed() => Work::Routed(routed::Plan::new(problem, library, threads)),
            Some(inputs @ [a, _]) => match gemm::interleaved::Plan::new(problem, inputs, library, threads) {
                Some(plan) => Work::Interleaved(plan),
                None if a.element.is_quantized() || problem.weights.is_some() => {
                    Work::Decoded(gemm::decoded::Plan::new(problem, library, threads))
                }
                None => Work::Gemm(gemm::Plan::new(problem, inputs, library, threads)),
            },
            None if problem.triangular().is_some() => {
                Work::Triangular(triangular::Plan::new(problem, library, threads))
            }
            None if problem.weights.is_some() => Work::Rows(weights::rows::Plan::new(problem, threads)),
            None if problem.c.element.is_quantized() => Work::Quantize(quantize::Plan::new(problem, threads)),
            None => Work::Geam(geam::Plan::new(problem, threads)),
        };
        Self { problem, library, threads, work }
    }

    /// The threads that take part.
    pub fn workers(&self) -> usize {
        match self.work {
            Work::Gemm(plan) => plan.workers,
            Work::Interleaved(plan) => plan.workers,
            Work::Decoded(plan) => plan.workers,
            Work::Routed(plan) => plan.workers,
            Work::Triangular(plan) => plan.workers,
            Work::Geam(plan) => plan.workers,
            Work::Quantize(plan) => plan.workers,
            Work::Rows(plan) => plan.workers,
        }
    }

    /// Computes the problem, or fails before it writes anything.
    ///
    /// # Safety
    /// Its shapes and batches must agree. Every element of every operand, and every stored scalar, must be valid host
    /// memory whose provenance is exposed. C's elements must be distinct, and nothing else may use them meanwhile. Any
    /// lists of rows must have been checked.
    pub unsafe fn run(&self) -> Result<(), OutOfMemory> {
        let _reservation = Reservation::new_if(match self.work {
            Work::Gemm(plan) => plan.needs_heap,
            Work::Interleaved(_) | Work::Decoded(_) | Work::Routed(_) => true,
            Work::Rows(plan) => plan.needs_heap,
            Work::Triangular(plan) => plan.needs_heap,
            Work::Geam(plan) => plan.needs_heap,
            Work::Quantize(_) => false,
        })?;
        if let Work::Routed(plan) = &self.work {
            return plan.run(self.problem, self.library, self.threads);
        }
        self.run_plain();
        Ok(())
    }

    /// # Safety
    /// As for [`Plan::run`]. It must not be routed, and this thread must hold any reservation that it needs.
    #[inline(always)]
    unsafe fn run_plain(&self) {
        match (&self.work, self.problem.factors()) {
            (Work::Gemm(plan), Some(inputs)) => plan.run(self.problem, inputs, self.library, self.threads),
            (Work::Triangular(plan), _) => plan.run(self.problem, self.library, self.threads),
            (Work::Geam(plan), _) => plan.run(self.problem, self.library, self.threads),
            (Work::Interleaved(plan), Some(inputs)) => plan.run(self.problem, inputs, self.library, self.threads),
            (Work::Decoded(plan), Some(inputs)) => plan.run(self.problem, inputs, self.library, self.threads),
            (Work::Quantize(plan), _) => plan.run(self.problem, self.library, self.threads),
            (Work::Rows(plan), _) => plan.run(self.problem, self.library, self.threads),
            (Work::Gemm(_) | Work::Interleaved(_) | Work::Decoded(_), None) | (Work::Routed(_), _) => {
                unreachable!("a plan keeps its problem")
            }
        }
    }
}

impl fmt::Display for Plan<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plan: &dyn fmt::Display = match &self.work {
            Work::Gemm(plan) => plan,
            Work::Interleaved(plan) => plan,
            Work::Decoded(plan) => plan,
            Work::Routed(plan) => plan,
            Work::Triangular(plan) => plan,
            Work::Geam(plan) => plan,
            Work::Quantize(plan) => plan,
            Work::Rows(plan) => plan,
        };
        write!(f, "{}, {plan}", self.library.set())
    }
}

/// `problem`, with any stored seed read into its counters.
///
/// # Safety
/// That seed must be readable host memory whose provenance is exposed.
pub unsafe fn with_seed_read<'a>(problem: &Problem<'a>) -> Problem<'a> {
    let mut problem = *problem;
    problem.post_ops.rng = problem.post_ops.rng.map(|rng| epilogue::seeded(rng));
    problem
}
