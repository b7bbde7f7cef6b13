//! Products that stay in the caches as they are: one sweep, after copying only what the microkernel cannot read.

use std::ops::Range;

use super::sweep::Sweep;
use crate::kernels::{Kernels, Library, Tile};
use crate::matrix::Matrix;
use crate::product::Product;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// Whether A and B are copied.
#[inline(always)]
pub fn copies(product: &Product) -> [bool; 2] {
    [!product.a.is_wide(), !product.b.has_contiguous_rows()]
}

/// The pitch and the bytes of A's copy, and of B's. An input that is not copied takes none.
pub fn copy_layouts(product: &Product) -> [(usize, usize); 2] {
    let ([m, n, k], size) = (product.lens, product.c.element.scalar().size() as usize);
    let ([a_pitch, b_pitch], [copies_a, copies_b]) = ([padded(k * size), padded(n * size)], copies(product));
    let a_bytes = if copies_a { (m * a_pitch).next_multiple_of(CACHE_LINE) + CACHE_LINE } else { 0 };
    [(a_pitch, a_bytes), (b_pitch, if copies_b { k * b_pitch } else { 0 })]
}

/// # Safety
/// The product's elements must be valid to use, and its C contiguous rows of sums.
#[inline(always)]
pub unsafe fn run(library: Library, product: &Product) {
    match copies(product) {
        [false, false] => in_place(library.of(product.b.element), &Tile::first(product, 0)),
        _ => on_copies(library, product),
    }
}

/// Computes some `entries` of a batch, whose A, B and C lie `strides` bytes apart, from those of the `first` on.
///
/// # Safety
/// As for [`run`], for each of them. Nothing may need [copying](copies).
pub unsafe fn run_batch(library: Library, first: &Product, strides: [isize; 3], entries: Range<u64>) {
    let (kernels, mut tile) = (library.of(first.b.element), Tile::first(first, strides[1].wrapping_mul(4)));
    for entry in entries {
        let at = |matrix: &Matrix, stride: isize| matrix.corner.wrapping_offset(stride.wrapping_mul(entry as isize));
        (tile.a, tile.b, tile.c) = (at(&first.a, strides[0]), at(&first.b, strides[1]), at(&first.c, strides[2]));
        in_place(kernels, &tile);
    }
}

/// Computes the whole product that starts with `tile`.
///
/// # Safety
/// As for [`Sweep::run`].
#[inline(always)]
unsafe fn in_place(kernels: &Kernels, tile: &Tile) {
    /// # Safety
    /// As for the caller.
    #[inline(never)]
    unsafe fn sweep(kernels: &Kernels, tile: &Tile) {
        Sweep::in_place(kernels, &*tile.product).run(kernels, *tile, |_, _| {});
    }
    let [m, n, _] = (*tile.product).lens;
    let vectors = kernels.vectors_in(n);
    // For a single tile, the loops would take as long as the arithmetic.
    let is_single = m <= kernels.rows[vectors] && (vectors == 0 || vectors * kernels.lanes == n);
    if is_single { kernels.outer[vectors][m - 1](tile) } else { sweep(kernels, tile) }
}

/// # Safety
/// As for [`run`].
#[inline(never)]
unsafe fn on_copies(library: Library, product: &Product) {
    let ([m, n, k], scalar) = (product.lens, product.c.element);
    let [(a_pitch, a_bytes), (b_pitch, b_bytes)] = copy_layouts(product);
    Workspace::Panels.lend(a_bytes + b_bytes, |room| {
        let mut product = *product;
        if a_bytes > 0 {
            product.a = library.stage(product.a, Matrix::rows_at(room, scalar, a_pitch), [m, k]);
        }
        if b_bytes > 0 {
            product.b = library.stage(product.b, Matrix::rows_at(room.add(a_bytes), scalar, b_pitch), [k, n]);
        }
        in_place(library.of(product.b.element), &Tile::first(&product, 0));
    });
}
