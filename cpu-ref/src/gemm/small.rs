//! Products that fit in the caches: one call of the macrokernel, after packing only what the microkernel cannot read.

use std::mem::MaybeUninit;

use super::macrokernel::Macrokernel;
use crate::kernels::{Kernels, Library, MicroTile};
use crate::matrix::Matrix;
use crate::product::Product;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// The longest side of a B that is packed element by element.
const TINY: usize = 7;

/// Whether A and B are packed.
#[inline(always)]
pub fn packs(product: &Product) -> [bool; 2] {
    [!product.a.has_accumulator_type(), !product.b.has_contiguous_rows()]
}

/// Whether nothing is packed but perhaps a tiny B.
#[inline(always)]
pub fn packs_just_tiny_b(product: &Product) -> bool {
    product.lens[1].max(product.lens[2]) <= TINY && product.a.has_accumulator_type()
}

/// The pitch and the bytes of packed A, and of packed B. An input that is not packed takes none.
pub fn pack_layouts(product: &Product) -> [(usize, usize); 2] {
    let ([m, n, k], size) = (product.lens, product.c.element.scalar().size() as usize);
    let ([a_pitch, b_pitch], [packs_a, packs_b]) = ([padded(k * size), padded(n * size)], packs(product));
    let a_bytes = if packs_a { (m * a_pitch).next_multiple_of(CACHE_LINE) + CACHE_LINE } else { 0 };
    [(a_pitch, a_bytes), (b_pitch, if packs_b { k * b_pitch } else { 0 })]
}

/// # Safety
/// The product's elements must be valid to use, and its C have contiguous rows of the accumulator type.
#[inline(always)]
pub unsafe fn run(library: Library, product: &Product) {
    match packs(product) {
        [false, false] => in_place(library.of(product.b.element), &MicroTile::first(product, 0)),
        _ => run_packed(library, product),
    }
}

/// Computes the whole product that starts with `tile`.
///
/// # Safety
/// As for [`Macrokernel::run`].
#[inline(always)]
pub unsafe fn in_place(kernels: &Kernels, tile: &MicroTile) {
    /// # Safety
    /// As for the caller.
    #[inline(never)]
    unsafe fn macrokernel(kernels: &Kernels, tile: &MicroTile) {
        Macrokernel::in_place(kernels, &*tile.product).run(kernels, *tile, |_, _| {});
    }
    let [m, n, _] = (*tile.product).lens;
    let vectors = kernels.vectors_in(n);
    // For a single tile, the loops would take as long as the arithmetic.
    let is_single = m <= kernels.max_rows[vectors] && (vectors == 0 || vectors * kernels.lanes == n);
    if is_single { kernels.micro[vectors][m - 1](tile) } else { macrokernel(kernels, tile) }
}

/// # Safety
/// As for [`run`].
#[inline(never)]
unsafe fn run_packed(library: Library, product: &Product) {
    let ([m, n, k], scalar) = (product.lens, product.c.element);
    if packs_just_tiny_b(product) {
        return match scalar.size() {
            4 => run_tiny::<u32>(library, product),
            8 => run_tiny::<[u32; 2]>(library, product),
            _ => run_tiny::<[u64; 2]>(library, product),
        };
    }
    let [(a_pitch, a_bytes), (b_pitch, b_bytes)] = pack_layouts(product);
    Workspace::Panels.with_buffer(a_bytes + b_bytes, |buffer| {
        let mut product = *product;
        if a_bytes > 0 {
            product.a = library.pack(product.a, Matrix::rows_at(buffer, scalar, a_pitch), [m, k]);
        }
        if b_bytes > 0 {
            product.b = library.pack(product.b, Matrix::rows_at(buffer.add(a_bytes), scalar, b_pitch), [k, n]);
        }
        in_place(library.of(product.b.element), &MicroTile::first(&product, 0));
    });
}

/// The same where just a tiny B is packed, which takes less than calling a kernel for it. `T` has an element's bits.
///
/// # Safety
/// As for [`run`].
#[inline(always)]
unsafe fn run_tiny<T: Copy>(library: Library, product: &Product) {
    #[repr(align(64))]
    struct Aligned<T>([[MaybeUninit<T>; TINY + 1]; TINY]);
    let ([_, n, k], Aligned(rows)) = (product.lens, &mut Aligned([[MaybeUninit::<T>::uninit(); TINY + 1]; TINY]));
    for col in (0..TINY).take_while(|&col| col < n) {
        (0..TINY)
            .take_while(|&row| row < k)
            .for_each(|row| _ = rows[row][col].write(product.b.at(row, col).cast::<T>().read()));
    }
    let b = Matrix {
        conjugate: product.b.conjugate,
        ..Matrix::rows_at(rows.as_mut_ptr().cast(), product.b.element, size_of_val(&rows[0]))
    };
    in_place(library.of(b.element), &MicroTile::first(&Product { b, ..*product }, 0));
}
