//! The dot kernel: a few dot products at once, with vectors along k. It reads each element of B once, in place.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use oxgemm_core::Element;

use super::scalar::sign;
use crate::matrix::{Matrix, chunks};
use crate::simd::{Kernel, Vector, lane_bytes, lanes_of, opaque, prefetch, prefetch_l2};

/// `acc = a·b`, or `acc += a·b` if it `adds`, for as many rows as the kernel has, and `cols` columns. It takes [`max_cols`] at a time.
///
/// The elements must be valid to use. `a` has contiguous rows of the accumulator type, as has `acc`, and `b` contiguous columns.
#[derive(Clone, Copy)]
pub struct DotArgs {
    pub a: Matrix,
    pub b: Matrix,
    pub acc: Matrix,
    pub depth: usize,
    pub cols: usize,
    pub adds: bool,
    /// The bytes from what is read of `b` to what is prefetched meanwhile.
    pub prefetch_offset: isize,
}

const MAX_COLS: usize = 8;

/// The most columns that leave registers for the inputs, beside `rows` real rows of accumulators.
pub const fn max_cols<V: Vector>(rows: usize) -> usize {
    match rows {
        // Each is a stream from memory. All may share a cache set, which has more ways where registers are many.
        1 if V::REGISTERS > 16 => MAX_COLS,
        1 => 6,
        _ if (rows + 1) * 4 < V::REGISTERS => 4,
        _ => 3,
    }
}

/// The kernel for a B of type `T`, and `ROWS` of A.
pub struct Dot<T, const ROWS: usize>(PhantomData<T>);

/// For each row, its products with the columns: as it is, and with its real and imaginary parts swapped.
type Accumulators<V, const ROWS: usize> = [[[V; MAX_COLS]; 2]; ROWS];

impl<T: Element, const ROWS: usize> Dot<T, ROWS> {
    const fn cols<V: Vector, const IS_ALONE: bool>() -> usize {
        if IS_ALONE { 1 } else { max_cols::<V>(ROWS * lanes_of::<T>()) }
    }

    /// Adds the products of one vector along k, from lane `first` on. If `PARTIAL`, it has only `lanes`.
    #[inline(always)]
    unsafe fn step<V: Vector, const IS_ALONE: bool, const PARTIAL: bool>(
        args: &DotArgs,
        acc: &mut Accumulators<V, ROWS>,
        columns: &[*mut u8; MAX_COLS],
        [first, lanes]: [usize; 2],
    ) {
        let (mut b, cols) = ([V::splat_pair(0.0, 0.0); MAX_COLS], const { Self::cols::<V, IS_ALONE>() });
        for j in 0..cols {
            let at = columns[j].add(first * lane_bytes::<T>());
            b[j] = if PARTIAL { V::load_partial::<T>(at, lanes) } else { V::load::<T>(at) };
            // With one row there is little to overlap, and the processor's own prefetching does better.
            if IS_ALONE {
                prefetch(at.wrapping_offset(args.prefetch_offset));
            } else if ROWS > 1 {
                prefetch_l2(at.wrapping_offset(args.prefetch_offset));
            }
        }
        for i in 0..ROWS {
            let at = args.a.at(i, 0).add(first * lane_bytes::<T::Scalar>());
            let mut a = if PARTIAL { V::load_partial::<T::Scalar>(at, lanes) } else { V::load::<T::Scalar>(at) };
            for part in 0..lanes_of::<T>() {
                for j in 0..cols {
                    acc[i][part][j] = acc[i][part][j].plus_product(a, b[j]);
                }
                a = a.swap_pairs();
            }
        }
    }

    /// Computes `count` columns from `col` on: as many as it takes at a time, or fewer, or one that `IS_ALONE`.
    #[inline(always)]
    unsafe fn columns<V: Vector, const IS_ALONE: bool>(args: &DotArgs, col: usize, count: usize) {
        let mut acc = [[[V::splat_pair(0.0, 0.0); MAX_COLS]; 2]; ROWS];
        // The last column stands in for those that are missing.
        let columns = std::array::from_fn(|j| args.b.at(0, col + j.min(count - 1)));
        let lanes = args.depth * lanes_of::<T>();
        for vector in 0..lanes / V::LANES {
            Self::step::<V, IS_ALONE, false>(args, &mut acc, &columns, [vector * V::LANES, V::LANES]);
        }
        if let rest @ 1.. = lanes % V::LANES {
            Self::step::<V, IS_ALONE, true>(args, &mut acc, &columns, [lanes - rest, rest]);
        }

        // A loop would be too long to unroll, and would move the accumulators to memory.
        macro_rules! store_rows {
            ($($row:literal)*) => {$(if let Some(acc) = acc.get($row) {
                Self::store_row::<V, IS_ALONE>(args, acc, args.acc.at($row, col), count);
            })*};
        }
        store_rows!(0 1 2 3 4 5 6 7);
    }

    /// Reduces a row's accumulators, and stores the first `count` sums at that address.
    #[inline(always)]
    unsafe fn store_row<V: Vector, const IS_ALONE: bool>(
        args: &DotArgs,
        acc: &[[V; MAX_COLS]; 2],
        at: *mut u8,
        count: usize,
    ) {
        let (a_sign, b_sign) = (sign(args.a.conjugate), sign(args.b.conjugate));
        let (cols, per_four) = const { (Self::cols::<V, IS_ALONE>(), 4 / lanes_of::<T>()) };
        for first in (0..cols.div_ceil(per_four)).map(|four| four * per_four).filter(|&first| first < count) {
            let parts = if T::ELEMENT_TYPE.is_complex() {
                let (real, imaginary) = (V::splat_pair(1.0, -a_sign * b_sign), V::splat_pair(a_sign, b_sign));
                let [one, other] = [first, first + 1];
                [
                    acc[0][one].mul(real),
                    acc[1][one].mul(imaginary),
                    acc[0][other].mul(real),
                    acc[1][other].mul(imaginary),
                ]
            } else {
                [acc[0][first], acc[0][first + 1], acc[0][first + 2], acc[0][first + 3]]
            };
            let (to, mut sums) = (at.cast::<T::Scalar>().add(first), MaybeUninit::<[f64; 4]>::uninit());
            let is_direct = !args.adds && first + per_four <= count;
            // LLVM would otherwise reduce each sum alone.
            let sums = opaque(if is_direct { to.cast() } else { sums.as_mut_ptr().cast() }).cast::<T::Scalar>();
            V::reduce_four(parts, sums.cast());
            for j in (0..per_four).filter(|j| !is_direct && first + j < count) {
                to.add(j).write(if args.adds { to.add(j).read() + sums.add(j).read() } else { sums.add(j).read() });
            }
        }
    }
}

impl<T: Element, const ROWS: usize> Kernel for Dot<T, ROWS> {
    type Args = DotArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&args: &DotArgs) {
        if const { ROWS == 1 } && args.cols == 1 {
            return Self::columns::<V, true>(&args, 0, 1);
        }
        for (col, count) in chunks(args.cols, const { Self::cols::<V, false>() }) {
            Self::columns::<V, false>(&args, col, count);
        }
    }
}
