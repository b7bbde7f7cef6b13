//! The kernel for a small square on the diagonal of a triangular A. These are plain loops, which the compiler vectorises.

use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use oxgemm_core::problem::Triangular;
use oxgemm_core::types::{Divide, Fused};

use crate::matrix::Matrix;
use crate::simd::{Kernel, Vector};

/// Solves with the first `rows` of a lower triangular `a`, or multiplies by them, in place on `x`.
///
/// The elements must be valid to use. Each row of `x` is [`SubstituteArgs::ROW_BYTES`] of them, contiguous.
pub struct SubstituteArgs {
    pub kind: Triangular,
    pub a: Matrix,
    pub x: Matrix,
    pub rows: usize,
}

impl SubstituteArgs {
    pub const ROW_BYTES: usize = 256;
}

struct Fma;

impl Fused for Fma {
    #[inline(always)]
    fn f32(a: f32, b: f32, c: f32) -> f32 {
        a.mul_add(b, c)
    }

    #[inline(always)]
    fn f64(a: f64, b: f64, c: f64) -> f64 {
        a.mul_add(b, c)
    }
}

/// The kernel for elements of type `S`.
pub struct Substitute<S>(PhantomData<S>);

impl<S: Divide> Kernel for Substitute<S> {
    type Args = SubstituteArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&SubstituteArgs { kind, a, x, rows }: &SubstituteArgs) {
        let len = SubstituteArgs::ROW_BYTES / size_of::<S>();
        for turn in 0..rows {
            // A product needs the rows above as they were.
            let row = if kind.solves { turn } else { rows - 1 - turn };
            let element = |col: usize| a.at(row, col).cast::<S>().read().conjugate_if(a.conjugate);
            // In a copy, the row can stay in registers.
            let mut copy = x.at(row, 0).cast::<[f64; SubstituteArgs::ROW_BYTES / 8]>().read();
            let own = from_raw_parts_mut(copy.as_mut_ptr().cast::<S>(), len);
            if !kind.solves && !kind.has_unit_diagonal {
                let diagonal = element(row);
                own.iter_mut().for_each(|value| *value = value.scaled_by(diagonal));
            }
            for col in 0..row {
                let (factor, above) = (
                    if kind.solves { -element(col) } else { element(col) },
                    from_raw_parts(x.at(col, 0).cast::<S>(), len),
                );
                for i in 0..len {
                    own[i] = own[i].plus_product::<Fma>(factor, above[i]);
                }
            }
            if kind.solves && !kind.has_unit_diagonal {
                let pivot = element(row).pivot();
                for i in 0..len {
                    own[i] = own[i].divided_by::<Fma>(pivot);
                }
            }
            own.as_ptr().copy_to_nonoverlapping(x.at(row, 0).cast(), len);
        }
    }
}
