//! Products of a few rows with a B whose columns are contiguous. B streams past once, and a piece of A stays near.

use crate::kernels::{Dots, Library};
use crate::matrix::{Matrix, even_piece, pieces};
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// The values of k that are taken at a time.
pub fn depth(product: &Product) -> usize {
    let ([m, _, k], size) = (product.lens, product.a.element.scalar().size() as usize);
    even_piece(k, Caches::get().second / 4 / m / size, 2 * CACHE_LINE / size).min(k)
}

/// The pitch and the bytes of the copy of `depth` columns of A, which takes none if A is read where it lies.
pub fn copy_layout(&Product { a, lens: [m, n, _], .. }: &Product, depth: usize) -> (usize, usize) {
    let pitch = padded(depth * a.element.scalar().size() as usize);
    // A copy is aligned, which repays it over many columns.
    (pitch, if !a.is_rows_of_sums() || (m > 1 && n > 64) { m * pitch + CACHE_LINE } else { 0 })
}

/// Sets C to `A·B`, whatever the weights.
///
/// # Safety
/// The product's elements must be valid to use. Its C must be contiguous rows of sums, and its B contiguous columns.
pub unsafe fn run(library: Library, product: &Product, most_depth: usize) {
    let (&Product { a, b, c, lens: [m, n, k], .. }, kernels) = (product, library.of(product.b.element));
    (0..m).for_each(|row| c.at(row, 0).write_bytes(0, n * c.element.size() as usize));
    let height = even_piece(m, kernels.dot_rows, 1);
    let width = kernels.inner[height - 1].most_cols;
    let (pitch, bytes) = copy_layout(product, most_depth);
    Workspace::Panels.lend(bytes, |room| {
        for (first, depth) in pieces(k, most_depth) {
            let a = a.skip(0, first);
            let a = if bytes > 0 { library.stage(a, Matrix::rows_at(room, c.element, pitch), [m, depth]) } else { a };
            for (col, cols) in pieces(n, width) {
                let next = if col + cols < n { b.at(first, col + cols) } else { b.at(first + depth, 0) };
                let b = b.skip(first, col);
                let ahead = next.addr().wrapping_sub(b.corner.addr()) as isize;
                for (row, rows) in pieces(m, height) {
                    (kernels.inner[rows - 1].run)(&Dots {
                        a: a.skip(row, 0),
                        b,
                        sums: c.skip(row, col),
                        depth,
                        cols,
                        ahead,
                    });
                }
            }
        }
    });
}
