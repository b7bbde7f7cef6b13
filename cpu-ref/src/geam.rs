//! Sums. A term that is not contiguous rows of sums is made so, a block at a time, and then all are blended into C.

use std::fmt;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Operand, Problem, ScalarArg};
use oxgemm_core::{ElementType, c64};

use crate::ending::finish;
use crate::grid::Grid;
use crate::kernels::{Library, Mixture};
use crate::matrix::{Matrix, even_piece, pieces, scalar_of};
use crate::runtime::caches::Caches;
use crate::runtime::threads::Threads;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// How a sum is shared out.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    grid: Grid,
    streams: bool,
    pub workers: usize,
    pub needs_heap: bool,
}

/// The terms of `problem`, of which the addend may be one. No call has three.
fn terms<'p, 'a>(problem: &'p Problem<'a>) -> [(ScalarArg, &'p Operand<'a>); 2] {
    let second = (problem.beta, problem.b.as_ref().unwrap_or(problem.addend()));
    problem.a.as_ref().map_or([second, (ScalarArg::ZERO, &problem.c)], |a| [(problem.alpha, a), second])
}

/// The bytes between staged rows of so many `cols`. The shortest follow on without a gap, as thin transposes need.
fn pitch(cols: usize, scalar: ElementType) -> usize {
    let bytes = cols * scalar.size() as usize;
    if cols < THIN { bytes } else { padded(bytes) }
}

/// Whether a sum of that shape might stage more than the stack holds: both of its terms, in either orientation.
pub fn needs_heap([rows, cols]: [usize; 2], scalar: ElementType) -> bool {
    let bytes = |rows: usize, cols: usize| rows * padded(cols * scalar.size() as usize) + 2 * CACHE_LINE;
    rows.max(cols) > Workspace::STACK_BYTES || 2 * bytes(rows, cols).max(bytes(cols, rows)) > Workspace::STACK_BYTES
}

/// The part of a sum of that `shape` that is staged at a time.
fn block([rows, cols]: [usize; 2], scalar: ElementType, transposes: bool) -> [usize; 2] {
    if rows * cols <= SMALL {
        return [rows, cols];
    }
    let (Caches { first, second, .. }, size) = (Caches::get(), scalar.size() as usize);
    // Memory is only fast in long runs, and a transpose needs those both ways.
    let bytes = if transposes && rows.min(cols) > THIN { (second / 2).min(256 << 10) } else { first / 2 };
    let (elements, unit) = (bytes / size, CACHE_LINE / size);
    let widest = if transposes { (2 * elements.isqrt()).max(elements / rows) } else { elements };
    let width = even_piece(cols, widest, unit).min(cols);
    [even_piece(rows, bytes / pitch(width, scalar), if transposes { unit } else { 1 }).min(rows), width]
}

/// Whole rows of a sum of that `shape`, or whole columns if it has few rows, that come to about so many `elements`.
fn lines([rows, cols]: [usize; 2], elements: usize) -> [usize; 2] {
    let width = even_piece(cols, if rows <= THIN { elements / rows } else { elements }, 16).min(cols);
    [(elements / width).clamp(rows.min(THIN), rows), width]
}

fn transposes(terms: &[Matrix; 2]) -> bool {
    terms
        .iter()
        .any(|term| !term.has_contiguous_rows() && term.row_stride.unsigned_abs() < term.col_stride.unsigned_abs())
}

impl Plan {
    pub fn new(problem: &Problem<'_>, threads: Threads<'_>) -> Self {
        let (shape, terms) =
            (problem.c.shape().map(|len| len as usize), terms(problem).map(|term| Matrix::new(term.1)));
        let bytes =
            problem.c.elements() as f64 * f64::from(problem.c.element.size()) * problem.operands().count() as f64;
        let (scalar, is_thin) = (problem.c.element.scalar(), shape[0].min(shape[1]) <= THIN);
        let block = if transposes(&terms) && !is_thin { block(shape, scalar, true) } else { lines(shape, 1 << 16) };
        let workers = threads.worth(bytes / 12.0 + problem.c.batch.entries() as f64 * 100.0);
        // Such a C would leave the caches anyway.
        let streams = problem.epilogue_scalars().beta == ScalarArg::ZERO && bytes >= Caches::get().last as f64;
        Self { grid: Grid { shape, block }, streams, workers, needs_heap: needs_heap(shape, scalar) }
    }

    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) {
        let ([x, y], scalar) = (terms(problem), problem.c.element.scalar());
        threads.share(self.workers, problem.c.batch.entries() * self.grid.len(), &|tasks| {
            for block in self.grid.blocks(tasks) {
                let own = |operand| Matrix::entry(operand, block.plane).skip(block.corner[0], block.corner[1]);
                let scalars = Axpby { alpha: x.0, beta: y.0 }.map(|weight| scalar_of(weight, scalar, block.plane));
                let terms = [own(x.1), own(y.1)];
                let sum = Mixture { terms, scalars, c: own(&problem.c), shape: block.shape, streams: self.streams };
                finish(library, problem, block, sum);
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{} blocks", self.grid.block[0], self.grid.block[1])
    }
}

/// The elements that are never worth cutting up.
const SMALL: usize = 1024;

/// Up to this many rows or columns, each is a stream that the processor prefetches.
const THIN: usize = 8;

/// Computes `sum` on this thread.
///
/// # Safety
/// As for [`Mixture`], but either weight may be zero, and the terms have any strides, and any type with C's sums.
pub unsafe fn add(library: Library, mut sum: Mixture) {
    if !sum.c.has_contiguous_rows()
        && sum.c.row_stride.unsigned_abs() < sum.c.col_stride.unsigned_abs()
        && sum.shape[0] > 1
    {
        (sum.terms, sum.c, sum.shape) =
            (sum.terms.map(|term| term.transposed()), sum.c.transposed(), [sum.shape[1], sum.shape[0]]);
    }
    if !sum.scalars.uses_x() {
        (sum.terms[0], sum.scalars) = (sum.terms[1], Axpby { alpha: sum.scalars.beta, beta: c64::ZERO });
    }
    let Mixture { terms, scalars, c, shape: [rows, cols], streams } = sum;
    let is_staged = [scalars.uses_x() && !terms[0].is_rows_of_sums(), scalars.uses_y() && !terms[1].is_rows_of_sums()];
    let blend = library.of(c.element).blend;
    if is_staged == [false; 2] {
        return blend(&sum);
    }

    let (scalar, is_copy) = (c.element.scalar(), scalars == Axpby { alpha: c64::ONE, beta: c64::ZERO });
    if is_copy && terms[0].element == c.element && terms[0].has_contiguous_rows() && c.has_contiguous_rows() {
        // These are 16-bit elements, which need not be widened.
        return (0..rows).for_each(|row| terms[0].at(row, 0).copy_to(c.at(row, 0), cols * c.element.size() as usize));
    }
    let is_plain = is_copy && !terms[0].conjugate && c.is_rows_of_sums() && !terms[0].has_contiguous_rows();
    if is_plain && (rows.min(cols) <= THIN || rows * cols <= SMALL) {
        library.stage(terms[0], c, sum.shape);
        return;
    }
    let [height, width] = block(sum.shape, scalar, transposes(&terms));
    let pitch = pitch(width, scalar);
    // The line after the last row takes what a copy writes past its end.
    let bytes = (height * pitch).next_multiple_of(CACHE_LINE) + CACHE_LINE;
    Workspace::Terms.lend(bytes * (usize::from(is_staged[0]) + usize::from(is_staged[1])), |room| {
        for (row, rows) in pieces(rows, height) {
            for (col, cols) in pieces(cols, width) {
                let (mut terms, c, shape) =
                    ([terms[0].skip(row, col), terms[1].skip(row, col)], c.skip(row, col), [rows, cols]);
                for i in (0..2).filter(|&i| is_staged[i]) {
                    terms[i] = library.stage(
                        terms[i],
                        Matrix::rows_at(room.add(if is_staged[0] { i * bytes } else { 0 }), scalar, pitch),
                        shape,
                    );
                }
                blend(&Mixture { terms, scalars, c, shape, streams });
            }
        }
    });
}
