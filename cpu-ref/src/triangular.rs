//! Solving with a triangular A, or multiplying by one. Blocks off its diagonal are plain products. Those on it take a panel
//! of C's columns at a time, which stays in L1.

use std::convert::Infallible;
use std::fmt;

use oxgemm_core::c64;
use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Problem, Triangle, Triangular};

use crate::epilogue::axpby;
use crate::gemm::small;
use crate::kernels::{AxpbyArgs, Library, SubstituteArgs};
use crate::matrix::{Matrix, chunks, scalar_of};
use crate::product::{Product, SUM, UNSCALED};
use crate::runtime::threads::Threads;
use crate::runtime::workspace::Workspace;

/// One matrix C, and an A of at most [`DiagonalBlock::MOST_ROWS`] that is applied to it. Alpha is not zero.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct DiagonalBlock {
    pub kind: Triangular,
    pub a: Matrix,
    pub c: Matrix,
    pub shape: [usize; 2],
    pub alpha: c64,
}

impl DiagonalBlock {
    /// Those of a panel that fits in L1.
    pub const MOST_ROWS: u64 = 128;

    /// Computes it on this thread, with no memory but the stack.
    ///
    /// # Safety
    /// The elements of C, and those of A that count, must be valid to use, and C's distinct.
    pub unsafe fn run(&self, library: Library) {
        const PITCH: usize = SubstituteArgs::ROW_BYTES;
        let &Self { kind, c, shape: [rows, cols], alpha, .. } = self;
        let (scaled, size) = (Axpby { alpha, beta: c64::ZERO }, c.element.size() as usize);
        let [on_loading, on_storing] = if kind.solves { [scaled, UNSCALED] } else { [UNSCALED, scaled] };
        // A panel stays where it is, unless its rows would share few of the cache's sets.
        let may_stay = alpha == c64::ONE && c.has_contiguous_rows() && c.row_stride % 512 != 0;
        Workspace::Panels.with_buffer(rows * PITCH, |buffer| {
            let panel = Matrix::rows_at(buffer, c.element, PITCH);
            for (col, cols) in chunks(cols, PITCH / size) {
                let c = c.skip(0, col);
                if cols * size < PITCH {
                    buffer.write_bytes(0, rows * PITCH);
                } else if may_stay {
                    self.apply(library, c, cols);
                    continue;
                }
                axpby::run(library, AxpbyArgs::new([c, c], on_loading, panel, [rows, cols]));
                self.apply(library, panel, cols);
                axpby::run(library, AxpbyArgs::new([panel, c], on_storing, c, [rows, cols]));
            }
        });
    }

    /// Applies A to so many `cols` of a `panel`, a tile's rows at a time.
    ///
    /// # Safety
    /// As for [`DiagonalBlock::run`], and the panel as [`SubstituteArgs`] has it.
    unsafe fn apply(&self, library: Library, panel: Matrix, cols: usize) {
        let (&Self { kind, a, shape: [all, _], .. }, kernels) = (self, library.of(panel.element));
        let upside_down = |matrix: Matrix| Matrix { row_stride: -matrix.row_stride, ..matrix.skip(all - 1, 0) };
        let (a, x) = match kind.triangle {
            Triangle::Lower => (a, panel),
            Triangle::Upper => (upside_down(upside_down(a).transposed()).transposed(), upside_down(panel)),
        };
        let ([height, _], cols) = (kernels.tile(), cols.next_multiple_of(kernels.lanes));
        let scalars = if kind.solves { Axpby { alpha: -c64::ONE, ..SUM } } else { SUM };
        for (done, rows) in chunks(all, height) {
            let row = if kind.solves { done } else { all - done - rows };
            let with_diagonal =
                || (kernels.substitute)(&SubstituteArgs { kind, a: a.skip(row, row), x: x.skip(row, 0), rows });
            if !kind.solves {
                with_diagonal();
            }
            if row > 0 {
                small::run(
                    library,
                    &Product { a: a.skip(row, 0), b: x, c: x.skip(row, 0), lens: [rows, cols, row], scalars },
                );
            }
            if kind.solves {
                with_diagonal();
            }
        }
    }
}

/// How many threads a triangular problem takes. Each block is planned when its turn comes.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub workers: usize,
    pub needs_heap: bool,
}

impl Plan {
    pub fn new(problem: &Problem<'_>, library: Library, threads: Threads<'_>) -> Self {
        let cycles = problem.work() as f64 / library.multiply_adds(problem.c.element) + problem.c.elements() as f64;
        Self { workers: threads.count_for(cycles), needs_heap: problem.c.rows.len > DiagonalBlock::MOST_ROWS }
    }

    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) {
        let Some((kind, a)) = problem.triangular().filter(|_| !self.needs_heap) else {
            let Ok(()) = problem.try_for_blocks::<Infallible>(DiagonalBlock::MOST_ROWS, &mut |block| {
                crate::Plan::new(block, library, threads).run_plain();
                Ok(())
            });
            return;
        };
        let (c, [rows, cols]) = (&problem.c, problem.c.shape().map(|len| len as usize));
        let (width, alpha) =
            (SubstituteArgs::ROW_BYTES / c.element.size() as usize, scalar_of(problem.alpha, c.element, 0));
        let panels = cols.div_ceil(width) as u64;
        threads.parallel_for(self.workers, c.batch.entries() * panels, &|tasks| {
            for (entry, col) in tasks.map(|task| (task / panels, (task % panels) as usize * width)) {
                let (a, c) = (Matrix::entry(a, entry), Matrix::entry(c, entry).skip(0, col));
                DiagonalBlock { kind, a, c, shape: [rows, width.min(cols - col)], alpha }.run(library);
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.needs_heap {
            "panels on the diagonal, and products in between"
        } else {
            "panels of columns"
        })
    }
}
