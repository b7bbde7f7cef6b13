//! GEAM: the epilogue alone, run on blocks of C that the threads share.

use std::fmt;
use std::ops::Range;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Operand, Problem, ScalarArg};

use crate::entries::has_uniform_entries;
use crate::epilogue::axpby::THIN;
use crate::epilogue::{self, axpby};
use crate::grid::Grid;
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::{Matrix, chunks, even_chunk, scalar_of};
use crate::runtime::caches::Caches;
use crate::runtime::threads::Threads;

/// Up to this many elements, an entry takes less time than setting out on it.
const TINY: usize = 63;

/// How a GEAM is partitioned.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    grid: Grid,
    non_temporal: bool,
    /// Whether each row of some tiny entries is taken as one matrix, with a row for each entry.
    joins_entries: bool,
    pub workers: usize,
    pub needs_heap: bool,
}

/// The terms of `problem`, of which the addend may be one. No call has three.
fn terms<'p, 'a>(problem: &'p Problem<'a>) -> [(ScalarArg, &'p Operand<'a>); 2] {
    let second = (problem.beta, problem.b.as_ref().unwrap_or(problem.addend()));
    problem.a.as_ref().map_or([second, (ScalarArg::ZERO, &problem.c)], |a| [(problem.alpha, a), second])
}

/// A block of whole rows of that `shape`, or whole columns if it has few rows, with about so many `elements`.
fn line_block([rows, cols]: [usize; 2], elements: usize) -> [usize; 2] {
    let width = even_chunk(cols, if rows <= THIN { elements / rows } else { elements }, 16).min(cols);
    [(elements / width).clamp(rows.min(THIN), rows), width]
}

impl Plan {
    pub fn new(problem: &Problem<'_>, threads: Threads<'_>) -> Self {
        let shape = problem.c.shape().map(|len| len as usize);
        let terms = terms(problem).map(|term| Matrix::new(term.1));
        let bytes =
            problem.c.elements() as f64 * f64::from(problem.c.element.size()) * problem.operands().count() as f64;
        let (scalar, is_thin) = (problem.c.element.scalar(), shape[0].min(shape[1]) <= THIN);
        let transposes = terms.iter().any(Matrix::is_column_major) && !is_thin;
        let block = if transposes { axpby::block(shape, scalar, true) } else { line_block(shape, 1 << 16) };
        let entries = problem.c.batch.entries();
        let is_tiny = shape[0].saturating_mul(shape[1]) <= TINY && entries > shape[0] as u64;
        let joins_entries = is_tiny && has_uniform_entries(problem);
        let workers = threads
            .count_for(bytes / 12.0 + if joins_entries { problem.c.elements() as f64 } else { entries as f64 * 100.0 });
        // Such a C would leave the caches anyway.
        let non_temporal = problem.epilogue_scalars().beta == ScalarArg::ZERO && bytes >= Caches::get().l3 as f64;
        let needs_heap = joins_entries || axpby::needs_heap(shape, scalar);
        Self { grid: Grid { shape, block }, non_temporal, joins_entries, workers, needs_heap }
    }

    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) {
        let ([x, y], scalar) = (terms(problem), problem.c.element.scalar());
        if self.joins_entries {
            let work = |entries| self.run_joined(problem, library, entries);
            return threads.parallel_for(self.workers, problem.c.batch.entries(), &work);
        }
        threads.parallel_for(self.workers, problem.c.batch.entries() * self.grid.len(), &|tasks| {
            for block in self.grid.blocks(tasks) {
                let at_block = |operand| Matrix::entry(operand, block.entry).skip(block.origin[0], block.origin[1]);
                let scalars = Axpby { alpha: x.0, beta: y.0 }.map(|arg| scalar_of(arg, scalar, block.entry));
                let (terms, c) = ([at_block(x.1), at_block(y.1)], at_block(&problem.c));
                let args = AxpbyArgs { terms, scalars, c, shape: block.shape, non_temporal: self.non_temporal };
                epilogue::apply(library, problem, block, args);
            }
        });
    }

    /// Computes some `entries`, a row of many at a time.
    ///
    /// # Safety
    /// As for [`Plan::run`]. They must be evenly spaced, and share their scalars.
    unsafe fn run_joined(&self, problem: &Problem<'_>, library: Library, entries: Range<u64>) {
        let ([x, y], [rows, cols], scalar) = (terms(problem), self.grid.shape, problem.c.element.scalar());
        let scalars = Axpby { alpha: x.0, beta: y.0 }.map(|arg| scalar_of(arg, scalar, 0));
        let most = Caches::get().l1 / 4 / (rows * cols * scalar.size() as usize);
        for (done, count) in chunks((entries.end - entries.start) as usize, most.max(1)) {
            for row in 0..rows {
                let [x, y, c] = [x.1, y.1, &problem.c].map(|operand| {
                    let stride = operand.batch.axes[0].stride.wrapping_mul(operand.element.size().into());
                    Matrix {
                        row_stride: stride as isize,
                        ..Matrix::entry(operand, entries.start + done as u64).skip(row, 0)
                    }
                });
                axpby::run(library, AxpbyArgs::new([x, y], scalars, c, [count, cols]));
            }
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{} blocks", self.grid.block[0], self.grid.block[1])
    }
}
