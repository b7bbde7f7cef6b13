//! `c = alpha·x + beta·y` for any layouts. A term that the kernel cannot read is packed first, a block at a time.

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::{ElementType, c64};

use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::{Matrix, chunks, even_chunk};
use crate::product::UNSCALED;
use crate::runtime::caches::Caches;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// Up to this many elements, blocking never pays.
const SMALL: usize = 1024;

/// Up to this many rows or columns, each is a stream that the processor prefetches.
pub const THIN: usize = 8;

/// Computes `args` on this thread.
///
/// # Safety
/// As for [`AxpbyArgs`], but either scalar may be zero. The terms may have any strides, and any type with the same
/// accumulator as C's.
pub unsafe fn run(library: Library, mut args: AxpbyArgs) {
    if args.c.is_column_major() && args.shape[0] > 1 {
        let AxpbyArgs { terms, c, shape: [rows, cols], .. } = args;
        (args.terms, args.c, args.shape) = (terms.map(|term| term.transposed()), c.transposed(), [cols, rows]);
    }
    if !args.scalars.uses_x() {
        (args.terms[0], args.scalars) = (args.terms[1], Axpby { alpha: args.scalars.beta, beta: c64::ZERO });
    }
    let AxpbyArgs { terms, scalars, c, shape: [rows, cols], non_temporal } = args;
    let is_packed =
        [scalars.uses_x() && !terms[0].has_accumulator_rows(), scalars.uses_y() && !terms[1].has_accumulator_rows()];
    let kernel = library.of(c.element).axpby;
    if is_packed == [false; 2] {
        return kernel(&args);
    }

    let (scalar, is_copy) = (c.element.scalar(), scalars == UNSCALED);
    if is_copy && terms[0].element == c.element && terms[0].has_contiguous_rows() && c.has_contiguous_rows() {
        // A copy within one narrow type need not widen.
        return (0..rows).for_each(|row| terms[0].at(row, 0).copy_to(c.at(row, 0), cols * c.element.size() as usize));
    }
    let is_pure_pack = is_copy && !terms[0].conjugate && c.has_accumulator_rows() && !terms[0].has_contiguous_rows();
    // Without a buffer in between, a transpose needs C in the caches, and its rows in different sets.
    let suits_caches = !non_temporal && c.row_stride % 512 != 0;
    if is_pure_pack && (rows.min(cols) <= THIN || rows * cols <= SMALL || suits_caches) {
        library.pack(terms[0], c, args.shape);
        return;
    }
    let [height, width] = block(args.shape, scalar, terms.iter().any(Matrix::is_column_major));
    let pitch = pitch(width, scalar);
    // The cache line after the last row takes what packing writes past its end.
    let bytes = (height * pitch).next_multiple_of(CACHE_LINE) + CACHE_LINE;
    Workspace::Terms.with_buffer(bytes * (usize::from(is_packed[0]) + usize::from(is_packed[1])), |buffer| {
        for (row, rows) in chunks(rows, height) {
            for (col, cols) in chunks(cols, width) {
                let (mut terms, shape) = ([terms[0].skip(row, col), terms[1].skip(row, col)], [rows, cols]);
                for i in (0..2).filter(|&i| is_packed[i]) {
                    let to = buffer.add(if is_packed[0] { i * bytes } else { 0 });
                    terms[i] = library.pack(terms[i], Matrix::rows_at(to, scalar, pitch), shape);
                }
                kernel(&AxpbyArgs { terms, scalars, c: c.skip(row, col), shape, non_temporal });
            }
        }
    });
}

/// The bytes between packed rows of so many `cols`. The shortest have no gap, which thin transposes need.
fn pitch(cols: usize, scalar: ElementType) -> usize {
    let bytes = cols * scalar.size() as usize;
    if cols < THIN { bytes } else { padded(bytes) }
}

/// Whether terms of that shape might need more than the stack holds, if both are packed, in either orientation.
pub fn needs_heap([rows, cols]: [usize; 2], scalar: ElementType) -> bool {
    let bytes = |rows: usize, cols: usize| rows * padded(cols * scalar.size() as usize) + 2 * CACHE_LINE;
    rows.max(cols) > Workspace::STACK_BYTES || 2 * bytes(rows, cols).max(bytes(cols, rows)) > Workspace::STACK_BYTES
}

/// The block of terms of that `shape` that is packed at a time.
pub fn block([rows, cols]: [usize; 2], scalar: ElementType, transposes: bool) -> [usize; 2] {
    if rows * cols <= SMALL {
        return [rows, cols];
    }
    let (Caches { l1, l2, .. }, size) = (Caches::get(), scalar.size() as usize);
    // Memory is only fast in long runs, and a transpose needs those both ways.
    let bytes = if transposes && rows.min(cols) > THIN { (l2 / 2).min(256 << 10) } else { l1 / 2 };
    let (elements, unit) = (bytes / size, CACHE_LINE / size);
    let widest = if transposes { (2 * elements.isqrt()).max(elements / rows) } else { elements };
    let width = even_chunk(cols, widest, unit).min(cols);
    [even_chunk(rows, bytes / pitch(width, scalar), if transposes { unit } else { 1 }).min(rows), width]
}
