//! The kernel for activations and stochastic rounding. The compiler vectorises the arithmetic that the GPU runs too.

use std::marker::PhantomData;
use std::slice::from_raw_parts_mut;

use oxgemm_core::epilogue::{Portable, PostOps, activate_all, round_stochastically};
use oxgemm_core::types::Fused;
use oxgemm_core::{Element, ElementType};

use crate::simd::{Kernel, Vector};

/// A tile of results with no gaps, changed in place. It must be initialised, in the accumulator type of a real C.
pub struct PostOpArgs {
    pub tile: *mut u8,
    pub shape: [usize; 2],
    /// Any counters start at the tile's first element.
    pub post_ops: PostOps,
}

/// The kernel for a C of type `O`.
pub struct PostOpKernel<O>(PhantomData<O>);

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

impl<O: Element> Kernel for PostOpKernel<O> {
    type Args = PostOpArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&PostOpArgs { tile, shape: [rows, cols], post_ops }: &PostOpArgs) {
        let singles = || from_raw_parts_mut(tile.cast::<f32>(), rows * cols);
        let doubles = || from_raw_parts_mut(tile.cast::<f64>(), rows * cols);
        match (post_ops.activation, O::ELEMENT_TYPE.scalar()) {
            (Some(activation), ElementType::F32) => activate_all::<_, Portable<Fma>>(activation, singles()),
            (Some(activation), ElementType::F64) => activate_all::<_, Portable<Fma>>(activation, doubles()),
            _ => {}
        }
        let (Some(rng), true) = (post_ops.rng, O::ELEMENT_TYPE.is_half()) else { return };
        for (row, line) in (0..).zip(singles().chunks_exact_mut(cols)) {
            let mut counter = rng.skip([0, row, 0]).first;
            for value in line {
                *value = round_stochastically(*value, O::ELEMENT_TYPE, counter);
                counter = counter.wrapping_add(rng.steps[2]);
            }
        }
    }
}
