//! The microkernel: a tile of C in registers, to which each value of k adds an outer product.
//!
//! A's elements are broadcast, so they may have any strides. B's rows are loaded as vectors. A complex row of A acts as two
//! real ones, whose sums are put together at the end, where conjugates are only signs.

use std::marker::PhantomData;

use oxgemm_core::{Element, c64};

use super::factor::{Factor, parts, sign};
use crate::product::Product;
use crate::simd::{CACHE_LINE, Kernel, Lines, Vector, opaque, prefetch, prefetch_for_later};

/// A part of a product, with as many rows and columns as the kernel has. A ragged one has the product's last columns.
///
/// The product and the elements must be valid to use. A and C hold sums, and B and C have contiguous rows.
#[derive(Clone, Copy)]
pub struct Tile {
    /// Everything but the corners, which all of its tiles share.
    pub product: *const Product,
    pub a: *mut u8,
    pub b: *mut u8,
    pub c: *mut u8,
    /// The bytes from what is read of B to what is prefetched meanwhile.
    pub ahead: isize,
    pub errands: Option<Errands>,
}

impl Tile {
    /// The one at `product`'s corner.
    #[inline(always)]
    pub fn first(product: &Product, ahead: isize) -> Self {
        Self { product, a: product.a.corner, b: product.b.corner, c: product.c.corner, ahead, errands: None }
    }
}

/// What a tile brings into the caches for later ones, a row at a time. The addresses need not be valid.
#[derive(Clone, Copy)]
pub struct Errands {
    /// The next tile of C.
    pub c: *mut u8,
    /// A share of the next panel of A: so many cache lines of each row.
    pub a: *mut u8,
    pub a_lines: usize,
    pub a_pitch: isize,
}

impl Errands {
    #[inline(always)]
    fn run(&self, row: usize, c_bytes: usize, c_pitch: isize) {
        let (c, mut a) = (Lines::new(self.c, c_pitch).line(row), Lines::new(self.a, self.a_pitch).line(row));
        for line in 0..c_bytes.div_ceil(CACHE_LINE) {
            prefetch_for_later(c.wrapping_add(line * CACHE_LINE));
        }
        // A row that is not aligned reaches one line more.
        prefetch_for_later(c.wrapping_add(c_bytes - 1));
        for _ in 0..self.a_lines {
            prefetch_for_later(a);
            a = opaque(a.wrapping_add(CACHE_LINE));
        }
    }
}

/// The kernel for a B of type `T`, and `ROWS` by `VECTORS` of C. If `RAGGED`, that is part of one vector.
pub struct Outer<T, const ROWS: usize, const VECTORS: usize, const RAGGED: bool>(PhantomData<T>);

/// For each row, the products with the real parts of A and those with the imaginary ones.
type Sums<V, const ROWS: usize, const VECTORS: usize> = [[[V; VECTORS]; 2]; ROWS];

impl<T: Element, const ROWS: usize, const VECTORS: usize, const RAGGED: bool> Outer<T, ROWS, VECTORS, RAGGED> {
    /// Vector number `j` of the row at `row`, which holds `X`.
    #[inline(always)]
    unsafe fn load<V: Vector, X: Element>(product: &Product, row: *const u8, j: usize) -> V {
        if RAGGED {
            V::load_first::<X>(row, product.lens[1] * parts::<T>() % V::LANES)
        } else {
            V::load::<X>(row.add(j * V::LANES * align_of::<X>()))
        }
    }

    /// Adds the product of the column at `a` and the row at `b`, and moves both on.
    #[inline(always)]
    unsafe fn step<V: Vector>(
        product: &Product,
        ahead: isize,
        sums: &mut Sums<V, ROWS, VECTORS>,
        [a, b]: &mut [*mut u8; 2],
    ) {
        let mut row = [V::pairs(0.0, 0.0); VECTORS];
        for j in 0..VECTORS {
            row[j] = Self::load::<V, T>(product, *b, j);
        }
        for line in 0..(VECTORS * V::LANES * align_of::<T>()).div_ceil(CACHE_LINE) {
            prefetch(b.wrapping_offset(ahead).wrapping_add(line * CACHE_LINE));
        }
        for i in 0..ROWS {
            for part in 0..parts::<T>() {
                let factor =
                    V::broadcast(a.offset(i as isize * product.a.row_stride).add(part * align_of::<T::Scalar>()));
                for j in 0..VECTORS {
                    sums[i][part][j] = sums[i][part][j].plus_product(factor, row[j]);
                }
            }
        }
        (*a, *b) = (opaque(a.wrapping_offset(product.a.col_stride)), opaque(b.wrapping_offset(product.b.row_stride)));
    }

    /// Stores `sums` in C, weighted as `ENDING` says.
    #[inline(always)]
    unsafe fn write<V: Vector, const ENDING: u8>(product: &Product, c: *mut u8, sums: &Sums<V, ROWS, VECTORS>) {
        let (c, lanes) = (Lines::new(c, product.c.row_stride), product.lens[1] * parts::<T>() % V::LANES);
        let alpha = Factor::<V>::new::<T>(product.scalars.alpha, false);
        let beta = Factor::<V>::new::<T>(product.scalars.beta, false);
        for i in 0..ROWS {
            for j in 0..VECTORS {
                let (sum, row) = (sums[i][0][j], c.line(i));
                let result = match ENDING {
                    REPLACE => alpha.times(sum),
                    ADD => sum.add(Self::load::<V, T::Scalar>(product, row, j)),
                    _ => alpha.times(sum).add(beta.times(Self::load::<V, T::Scalar>(product, row, j))),
                };
                if RAGGED {
                    result.store_first::<T::Scalar>(row, lanes);
                } else {
                    result.store::<T::Scalar>(row.add(j * size_of::<V>()));
                }
            }
        }
    }
}

const REPLACE: u8 = 0;
const ADD: u8 = 1;
const BLEND: u8 = 2;

impl<T: Element, const ROWS: usize, const VECTORS: usize, const RAGGED: bool> Kernel
    for Outer<T, ROWS, VECTORS, RAGGED>
{
    type Job = Tile;

    #[inline(always)]
    unsafe fn run<V: Vector>(tile: &Tile) {
        let product = &*tile.product;
        let mut sums = [[[V::pairs(0.0, 0.0); VECTORS]; 2]; ROWS];
        let (mut next, mut left) = ([tile.a, tile.b], product.lens[2]);
        // Large products spend their time in the tiles that fill the registers.
        if const { 2 * ROWS * parts::<T>() * VECTORS >= V::REGISTERS }
            && let Some(errands) = &tile.errands
        {
            // A burst of prefetches would take the buffers that B's loads need.
            let turns = left / (4 * ROWS);
            for row in 0..ROWS {
                errands.run(row, VECTORS * size_of::<V>(), product.c.row_stride);
                for _ in 0..turns {
                    Self::step(product, tile.ahead, &mut sums, &mut next);
                    Self::step(product, tile.ahead, &mut sums, &mut next);
                    Self::step(product, tile.ahead, &mut sums, &mut next);
                    Self::step(product, tile.ahead, &mut sums, &mut next);
                }
            }
            left -= 4 * ROWS * turns;
        }
        for _ in 0..left {
            Self::step(product, tile.ahead, &mut sums, &mut next);
        }

        if T::ELEMENT_TYPE.is_complex() {
            let (a_sign, b_sign) = (sign(product.a.conjugate), sign(product.b.conjugate));
            let (straight, crossed) = (V::pairs(1.0, b_sign), V::pairs(-a_sign * b_sign, a_sign));
            for [real, imaginary] in &mut sums {
                for j in 0..VECTORS {
                    real[j] = real[j].mul(straight).plus_product(imaginary[j].swap_pairs(), crossed);
                }
            }
        }
        let is = |weight: c64, value: f64| weight.re == value && (parts::<T>() == 1 || weight.im == 0.0);
        if is(product.scalars.beta, 0.0) {
            Self::write::<V, REPLACE>(product, tile.c, &sums);
        } else if is(product.scalars.alpha, 1.0) && is(product.scalars.beta, 1.0) {
            Self::write::<V, ADD>(product, tile.c, &sums);
        } else {
            Self::write::<V, BLEND>(product, tile.c, &sums);
        }
    }
}
