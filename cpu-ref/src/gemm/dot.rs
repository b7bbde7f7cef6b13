//! The loops around the dot kernel, for a few rows of A and a B with contiguous columns. B is read once, while a block
//! of A stays in L2.

use crate::kernels::{DotArgs, Kernels, Library};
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
    let (height, (pitch, bytes)) = (height(kernels, m, n * k > 1 << 16), pack_layout(product, max_kc));
    if bytes == 0 && k == max_kc && (m == 1 || n * k <= 1 << 12) {
        return in_place(kernels, [a, b, c], product.lens, height, 0);
    }
    // One row prefetches nothing, and shares B with no other.
    let width = if m == 1 { n } else { kernels.dot[height - 1].max_cols };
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

/// The rows that are taken at a time, of so many. Four columns reduce at once, which counts unless B comes `from_memory`.
#[inline(always)]
pub fn height(kernels: &Kernels, rows: usize, from_memory: bool) -> usize {
    let suits = |rows: &usize| from_memory || *rows == 1 || kernels.dot[rows - 1].max_cols >= 4;
    let most = (1..=kernels.max_dot_rows.min(rows)).rfind(suits).unwrap_or(1);
    if rows == most { rows } else { even_chunk(rows, most, 1) }
}

/// The same as [`run`], for a B that stays in the cache and an A that needs no packing.
///
/// # Safety
/// As for that. The `kernels` must be those of B's type, and have that [`height`].
#[inline(always)]
pub unsafe fn in_place(
    kernels: &Kernels,
    [a, b, c]: [Matrix; 3],
    [m, cols, depth]: [usize; 3],
    height: usize,
    prefetch_offset: isize,
) {
    for (row, rows) in chunks(m, height) {
        let (a, acc) = (a.skip(row, 0), c.skip(row, 0));
        (kernels.dot[rows - 1].run)(&DotArgs { a, b, acc, depth, cols, adds: false, prefetch_offset });
    }
}
