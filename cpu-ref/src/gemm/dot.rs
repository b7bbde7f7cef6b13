//! The loops around the dot kernel, for a few rows of A and a B with contiguous columns. B is read once, while a block
//! of A stays in L2.

use std::ops::Range;

use crate::kernels::{DotArgs, Library};
use crate::matrix::{Matrix, chunks, even_chunk};
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// The values of k that are taken at a time.
pub fn depth(product: &Product) -> usize {
    let ([m, _, k], size) = (product.lens, product.a.element.scalar().size() as usize);
    even_chunk(k, Caches::get().l2 / 4 / m / size, 2 * CACHE_LINE / size).min(k)
}

/// The pitch and the bytes of `kc` packed columns of A, which take none if A is read in place.
pub fn pack_layout(&Product { a, lens: [m, n, _], .. }: &Product, kc: usize) -> (usize, usize) {
    let pitch = padded(kc * a.element.scalar().size() as usize);
    // Packing aligns the rows, which pays over many columns.
    (pitch, if !a.has_accumulator_rows() || (m > 1 && n > 64) { m * pitch + CACHE_LINE } else { 0 })
}

/// Sets C to `A·B`, whatever the scalars.
///
/// # Safety
/// The product's elements must be valid to use. C must have contiguous rows of the accumulator type, and B contiguous
/// columns.
pub unsafe fn run(library: Library, product: &Product, max_kc: usize) {
    let (&Product { a, b, c, lens: [m, n, k], .. }, kernels) = (product, library.of(product.b.element));
    let height = if m <= kernels.max_dot_rows { m } else { even_chunk(m, kernels.max_dot_rows, 1) };
    // One row prefetches nothing, and shares B with no other.
    let width = if m == 1 { n } else { kernels.dot[height - 1].max_cols };
    let (pitch, bytes) = pack_layout(product, max_kc);
    Workspace::Panels.with_buffer(bytes, |buffer| {
        for (pc, kc) in chunks(k, max_kc) {
            let a = a.skip(0, pc);
            let a = if bytes > 0 { library.pack(a, Matrix::rows_at(buffer, c.element, pitch), [m, kc]) } else { a };
            for (col, cols) in chunks(n, width) {
                let next = if col + cols < n { b.at(pc, col + cols) } else { b.at(pc + kc, 0) };
                let b = b.skip(pc, col);
                let prefetch_offset = next.addr().wrapping_sub(b.ptr.addr()) as isize;
                for (row, rows) in chunks(m, height) {
                    let (a, acc) = (a.skip(row, 0), c.skip(row, col));
                    (kernels.dot[rows - 1].run)(&DotArgs { a, b, acc, depth: kc, cols, adds: pc > 0, prefetch_offset });
                }
            }
        }
    });
}

/// Whether a small `product` needs no packing and no epilogue.
pub fn is_direct(product: &Product) -> bool {
    product.is_unscaled() && pack_layout(product, product.lens[2]).1 == 0
}

/// Computes some `entries` of a batch, whose A, B and C lie `strides` bytes apart, from those of the `first` on.
///
/// # Safety
/// As for [`run`], for each of them. They must be [direct](is_direct).
pub unsafe fn run_batch(library: Library, first: &Product, strides: [isize; 3], entries: Range<u64>) {
    let ([m, n, depth], kernels) = (first.lens, library.of(first.b.element));
    let height = even_chunk(m, kernels.max_dot_rows, 1);
    for entry in entries {
        let at = |matrix: Matrix, stride: isize| Matrix {
            ptr: matrix.ptr.wrapping_offset(stride.wrapping_mul(entry as isize)),
            ..matrix
        };
        let [a, b, c] = [at(first.a, strides[0]), at(first.b, strides[1]), at(first.c, strides[2])];
        for (col, cols) in chunks(n, kernels.dot[height - 1].max_cols) {
            for (row, rows) in chunks(m, height) {
                let (a, b, acc) = (a.skip(row, 0), b.skip(0, col), c.skip(row, col));
                (kernels.dot[rows - 1].run)(&DotArgs {
                    a,
                    b,
                    acc,
                    depth,
                    cols,
                    adds: false,
                    prefetch_offset: strides[1].wrapping_mul(4),
                });
            }
        }
    }
}
