//! The kernel for a small square on the diagonal of a triangular A.

use std::marker::PhantomData;
use std::slice::from_raw_parts_mut;

use oxgemm_core::Element;
use oxgemm_core::problem::Triangular;
use oxgemm_core::types::Divide;

use super::scalar::Fma;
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

/// The kernel for elements of type `S`.
pub struct Substitute<S>(PhantomData<S>);

impl<S: Divide + Element> Substitute<S> {
    /// Adds to a `row` of `x` each row above it, times its `factor`.
    #[inline(always)]
    unsafe fn add_rows_above<V: Vector>(x: Matrix, row: usize, factor: impl Fn(usize) -> S) {
        const VECTORS: usize = 4;
        for first in (0..SubstituteArgs::ROW_BYTES).step_by(VECTORS * size_of::<V>()) {
            let at = |row: usize, vector: usize| x.at(row, 0).add(first + vector * size_of::<V>());
            let mut sums = [V::splat_pair(0.0, 0.0); VECTORS];
            for (vector, sum) in sums.iter_mut().enumerate() {
                *sum = V::load::<S>(at(row, vector));
            }
            for col in 0..row {
                let factor = factor(col);
                let (real, imaginary) = (V::broadcast((&raw const factor).cast()), factor.to_c64().im);
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let above = V::load::<S>(at(col, vector));
                    *sum = sum.plus_product(real, above);
                    if S::ELEMENT_TYPE.is_complex() {
                        *sum = sum.plus_product(V::splat_pair(-imaginary, imaginary), above.swap_pairs());
                    }
                }
            }
            for (vector, sum) in sums.iter().enumerate() {
                sum.store::<S>(at(row, vector));
            }
        }
    }
}

impl<S: Divide + Element> Kernel for Substitute<S> {
    type Args = SubstituteArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&SubstituteArgs { kind, a, x, rows }: &SubstituteArgs) {
        for turn in 0..rows {
            // A product needs the rows above as they were.
            let row = if kind.solves { turn } else { rows - 1 - turn };
            let element = |col: usize| a.at(row, col).cast::<S>().read().conjugate_if(a.conjugate);
            let own = || from_raw_parts_mut(x.at(row, 0).cast::<S>(), SubstituteArgs::ROW_BYTES / size_of::<S>());
            if !kind.solves && !kind.has_unit_diagonal {
                let diagonal = element(row);
                for value in own() {
                    *value = value.scaled_by(diagonal);
                }
            }
            let pivot = (kind.solves && !kind.has_unit_diagonal).then(|| element(row).pivot());
            Self::add_rows_above::<V>(x, row, |col| if kind.solves { -element(col) } else { element(col) });
            if let Some(pivot) = pivot {
                for value in own() {
                    *value = value.divided_by::<Fma>(pivot);
                }
            }
        }
    }
}
