//! The kernel for a few dot products at once, with vectors along k. It reads each element of B once, where it lies.

use std::marker::PhantomData;

use oxgemm_core::Element;

use super::factor::{parts, sign};
use crate::matrix::Matrix;
use crate::simd::{Kernel, Vector, prefetch};

/// `sums += a·b`, for as many rows as the kernel has, and `cols` columns, which are at most [`cols`].
///
/// The elements must be valid to use. `a` holds sums in contiguous rows, and `b` has contiguous columns.
pub struct Dots {
    pub a: Matrix,
    pub b: Matrix,
    pub sums: Matrix,
    pub depth: usize,
    pub cols: usize,
    /// The bytes from what is read of `b` to what is prefetched meanwhile.
    pub ahead: isize,
}

const MOST_COLS: usize = 8;

/// The most columns that leave registers for the inputs, beside `rows` real rows of sums.
pub const fn cols<V: Vector>(rows: usize) -> usize {
    match rows {
        // Each is a stream from memory. They may all share a set of the cache, which has more ways where registers are many.
        1 if V::REGISTERS > 16 => MOST_COLS,
        1 => 6,
        _ if (rows + 1) * 4 < V::REGISTERS => 4,
        _ => 3,
    }
}

/// The kernel for a B of type `T`, and `ROWS` of A.
pub struct Inner<T, const ROWS: usize>(PhantomData<T>);

/// For each row, its products with the columns as they are, and with its parts swapped.
type Sums<V, const ROWS: usize> = [[[V; MOST_COLS]; 2]; ROWS];

impl<T: Element, const ROWS: usize> Inner<T, ROWS> {
    /// Adds the products of one vector along k, from lane `first` on. If `RAGGED`, it has only `lanes`.
    #[inline(always)]
    unsafe fn step<V: Vector, const RAGGED: bool>(
        job: &Dots,
        sums: &mut Sums<V, ROWS>,
        columns: &[*mut u8; MOST_COLS],
        [first, lanes]: [usize; 2],
    ) {
        let (mut b, cols) = ([V::pairs(0.0, 0.0); MOST_COLS], const { cols::<V>(ROWS * parts::<T>()) });
        for j in 0..cols {
            let at = columns[j].add(first * align_of::<T>());
            b[j] = if RAGGED { V::load_first::<T>(at, lanes) } else { V::load::<T>(at) };
            // With one row there is little to overlap, and the processor's own prefetching does better.
            if ROWS > 1 {
                prefetch(at.wrapping_offset(job.ahead));
            }
        }
        for i in 0..ROWS {
            let at = job.a.at(i, 0).add(first * align_of::<T::Scalar>());
            let mut a = if RAGGED { V::load_first::<T::Scalar>(at, lanes) } else { V::load::<T::Scalar>(at) };
            for part in 0..parts::<T>() {
                for j in 0..cols {
                    sums[i][part][j] = sums[i][part][j].plus_product(a, b[j]);
                }
                a = a.swap_pairs();
            }
        }
    }
}

impl<T: Element, const ROWS: usize> Kernel for Inner<T, ROWS> {
    type Job = Dots;

    #[inline(always)]
    unsafe fn run<V: Vector>(job: &Dots) {
        let mut sums = [[[V::pairs(0.0, 0.0); MOST_COLS]; 2]; ROWS];
        // The last column stands in for those that are missing.
        let columns = std::array::from_fn(|j| job.b.at(0, j.min(job.cols - 1)));
        let lanes = job.depth * parts::<T>();
        for vector in 0..lanes / V::LANES {
            Self::step::<V, false>(job, &mut sums, &columns, [vector * V::LANES, V::LANES]);
        }
        if let rest @ 1.. = lanes % V::LANES {
            Self::step::<V, true>(job, &mut sums, &columns, [lanes - rest, rest]);
        }

        let (a_sign, b_sign, to) = (sign(job.a.conjugate), sign(job.b.conjugate), job.sums);
        for j in 0..const { cols::<V>(ROWS * parts::<T>()) } {
            if j >= job.cols {
                break;
            }
            for i in 0..ROWS {
                if T::ELEMENT_TYPE.is_complex() {
                    sums[i][0][j].mul(V::pairs(1.0, -a_sign * b_sign)).add_total_to(to.at(i, j));
                    sums[i][1][j].mul(V::pairs(a_sign, b_sign)).add_total_to(to.at(i, j).add(align_of::<T>()));
                } else {
                    sums[i][0][j].add_total_to(to.at(i, j));
                }
            }
        }
    }
}
