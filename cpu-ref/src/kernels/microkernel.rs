//! The microkernel: a tile of C in registers, to which each value of k adds an outer product.
//!
//! A's elements are broadcast, so they may have any strides. B's rows are loaded as vectors. A complex row of A acts as
//! two real ones, whose accumulators are combined at the end, where conjugates are only signs.

use std::marker::PhantomData;

use oxgemm_core::{Element, c64};

use super::scalar::{ScalarRegs, sign};
use crate::product::Product;
use crate::simd::{CACHE_LINE, Kernel, Strided, Vector, lane_bytes, lanes_of, opaque, prefetch, prefetch_l2};

/// A microkernel's arguments: a tile with the kernel's rows and columns. A partial one has the product's last columns.
///
/// The product and the elements must be valid to use. A and C have the accumulator type, and B and C contiguous rows.
#[derive(Clone, Copy)]
pub struct MicroTile {
    /// The lengths, strides and scalars, which all of its tiles share.
    pub product: *const Product,
    pub a: *mut u8,
    pub b: *mut u8,
    pub c: *mut u8,
    /// The bytes from what is read of B to what is prefetched meanwhile.
    pub prefetch_offset: isize,
    /// Only kernels that fill the registers issue them.
    pub prefetches: Option<Prefetches>,
}

impl MicroTile {
    /// The first tile of `product`.
    #[inline(always)]
    pub fn first(product: &Product, prefetch_offset: isize) -> Self {
        let Product { a, b, c, .. } = product;
        Self { product, a: a.ptr, b: b.ptr, c: c.ptr, prefetch_offset, prefetches: None }
    }
}

/// What a tile prefetches for later ones, a row at a time. The addresses need not be valid.
#[derive(Clone, Copy)]
pub struct Prefetches {
    /// The next tile of C.
    pub c: *mut u8,
    /// A share of the next panel of A: so many cache lines of each row.
    pub a: *mut u8,
    pub a_lines: usize,
    pub a_pitch: isize,
}

impl Prefetches {
    #[inline(always)]
    fn issue(&self, row: usize, c_bytes: usize, c_pitch: isize) {
        let (c, mut a) = (Strided::new(self.c, c_pitch).nth(row), Strided::new(self.a, self.a_pitch).nth(row));
        for line in 0..c_bytes.div_ceil(CACHE_LINE) {
            prefetch_l2(c.wrapping_add(line * CACHE_LINE));
        }
        // A row that is not aligned reaches one line more.
        prefetch_l2(c.wrapping_add(c_bytes - 1));
        for _ in 0..self.a_lines {
            prefetch_l2(a);
            a = opaque(a.wrapping_add(CACHE_LINE));
        }
    }
}

/// The kernel for a B of type `T`, and `ROWS` by `VECTORS` of C. If `PARTIAL`, that is part of one vector.
pub struct Microkernel<T, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool>(PhantomData<T>);

/// For each row, the products with the real parts of A and those with the imaginary ones.
type Accumulators<V, const ROWS: usize, const VECTORS: usize> = [[[V; VECTORS]; 2]; ROWS];

impl<T: Element, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool> Microkernel<T, ROWS, VECTORS, PARTIAL> {
    /// Vector number `j` of the row at `row`, which holds `X`.
    #[inline(always)]
    unsafe fn load<V: Vector, X: Element>(product: &Product, row: *const u8, j: usize) -> V {
        if PARTIAL {
            V::load_partial::<X>(row, product.lens[1] * lanes_of::<T>() % V::LANES)
        } else {
            V::load::<X>(row.add(j * V::LANES * lane_bytes::<X>()))
        }
    }

    /// Adds the product of the column at `a` and the row at `b`, and moves both on.
    #[inline(always)]
    unsafe fn step<V: Vector>(
        product: &Product,
        prefetch_offset: isize,
        acc: &mut Accumulators<V, ROWS, VECTORS>,
        [a, b]: &mut [*mut u8; 2],
    ) {
        let mut row = [V::splat_pair(0.0, 0.0); VECTORS];
        for j in 0..VECTORS {
            row[j] = Self::load::<V, T>(product, *b, j);
        }
        for line in 0..(VECTORS * V::LANES * lane_bytes::<T>()).div_ceil(CACHE_LINE) {
            prefetch(b.wrapping_offset(prefetch_offset).wrapping_add(line * CACHE_LINE));
        }
        for i in 0..ROWS {
            for part in 0..lanes_of::<T>() {
                let at = a.offset(i as isize * product.a.row_stride).add(part * lane_bytes::<T::Scalar>());
                let a_value = V::broadcast(at);
                for j in 0..VECTORS {
                    acc[i][part][j] = acc[i][part][j].plus_product(a_value, row[j]);
                }
            }
        }
        (*a, *b) = (opaque(a.wrapping_offset(product.a.col_stride)), opaque(b.wrapping_offset(product.b.row_stride)));
    }

    /// Scales `acc` and updates C, in the way that `MODE` says.
    #[inline(always)]
    unsafe fn store<V: Vector, const MODE: u8>(product: &Product, c: *mut u8, acc: &Accumulators<V, ROWS, VECTORS>) {
        let (c, lanes) = (Strided::new(c, product.c.row_stride), product.lens[1] * lanes_of::<T>() % V::LANES);
        let alpha = ScalarRegs::<V>::new::<T>(product.scalars.alpha, false);
        let beta = ScalarRegs::<V>::new::<T>(product.scalars.beta, false);
        for i in 0..ROWS {
            for j in 0..VECTORS {
                let (value, row) = (acc[i][0][j], c.nth(i));
                let result = match MODE {
                    OVERWRITE => alpha.times(value),
                    ADD => value.add(Self::load::<V, T::Scalar>(product, row, j)),
                    _ => alpha.times(value).add(beta.times(Self::load::<V, T::Scalar>(product, row, j))),
                };
                if PARTIAL {
                    result.store_partial::<T::Scalar>(row, lanes);
                } else {
                    result.store::<T::Scalar>(row.add(j * size_of::<V>()));
                }
            }
        }
    }
}

// The modes of `store`: beta is zero; alpha and beta are one; any scalars.
const OVERWRITE: u8 = 0;
const ADD: u8 = 1;
const AXPBY: u8 = 2;

impl<T: Element, const ROWS: usize, const VECTORS: usize, const PARTIAL: bool> Kernel
    for Microkernel<T, ROWS, VECTORS, PARTIAL>
{
    type Args = MicroTile;

    #[inline(always)]
    unsafe fn run<V: Vector>(tile: &MicroTile) {
        let product = &*tile.product;
        let mut acc = [[[V::splat_pair(0.0, 0.0); VECTORS]; 2]; ROWS];
        let (mut next, mut left) = ([tile.a, tile.b], product.lens[2]);
        // Large products spend their time in the tiles that fill the registers.
        if const { 2 * ROWS * lanes_of::<T>() * VECTORS >= V::REGISTERS }
            && let Some(prefetches) = &tile.prefetches
        {
            // A burst of prefetches would take the buffers that B's loads need.
            let iterations = left / (4 * ROWS);
            for row in 0..ROWS {
                prefetches.issue(row, VECTORS * size_of::<V>(), product.c.row_stride);
                for _ in 0..iterations {
                    Self::step(product, tile.prefetch_offset, &mut acc, &mut next);
                    Self::step(product, tile.prefetch_offset, &mut acc, &mut next);
                    Self::step(product, tile.prefetch_offset, &mut acc, &mut next);
                    Self::step(product, tile.prefetch_offset, &mut acc, &mut next);
                }
            }
            left -= 4 * ROWS * iterations;
        }
        for _ in 0..left {
            Self::step(product, tile.prefetch_offset, &mut acc, &mut next);
        }

        if T::ELEMENT_TYPE.is_complex() {
            let (a_sign, b_sign) = (sign(product.a.conjugate), sign(product.b.conjugate));
            let (by_real, by_imaginary) = (V::splat_pair(1.0, b_sign), V::splat_pair(-a_sign * b_sign, a_sign));
            for [real, imaginary] in &mut acc {
                for j in 0..VECTORS {
                    real[j] = real[j].mul(by_real).plus_product(imaginary[j].swap_pairs(), by_imaginary);
                }
            }
        }
        let is = |scalar: c64, value: f64| scalar.re == value && (lanes_of::<T>() == 1 || scalar.im == 0.0);
        if is(product.scalars.beta, 0.0) {
            Self::store::<V, OVERWRITE>(product, tile.c, &acc);
        } else if is(product.scalars.alpha, 1.0) && is(product.scalars.beta, 1.0) {
            Self::store::<V, ADD>(product, tile.c, &acc);
        } else {
            Self::store::<V, AXPBY>(product, tile.c, &acc);
        }
    }
}
