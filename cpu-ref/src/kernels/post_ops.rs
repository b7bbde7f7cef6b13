//! The kernel for activations, gates and stochastic rounding. The compiler vectorises the arithmetic that the GPU runs too.

use std::marker::PhantomData;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use oxgemm_core::epilogue::{Portable, PostOps, Real, activate_all, round_stochastically, up_factor};
use oxgemm_core::{Element, ElementType};

use super::scalar::Fma;
use crate::simd::{Kernel, Vector};

/// A tile of results with no gaps, changed in place. It must be initialised, in the accumulator type of a real C.
pub struct PostOpArgs {
    pub tile: *mut u8,
    /// A like tile of up projections, which is read if there is a gate.
    pub up: *const u8,
    pub shape: [usize; 2],
    /// Any counters start at the tile's first element.
    pub post_ops: PostOps,
}

/// The kernel for a C of type `O`.
pub struct PostOpKernel<O>(PhantomData<O>);

/// # Safety
/// With a gate, `up` must hold as many as there are `values`.
#[inline(always)]
unsafe fn activate_and_gate<R: Real>(&PostOps { activation, gate, .. }: &PostOps, values: &mut [R], up: *const u8) {
    if let Some(activation) = activation {
        activate_all::<_, Portable<Fma>>(activation, values);
    }
    if gate.is_some() {
        let up = from_raw_parts(up.cast::<R>(), values.len());
        values.iter_mut().zip(up).for_each(|(value, &up)| *value = *value * up_factor(activation, up));
    }
}

impl<O: Element> Kernel for PostOpKernel<O> {
    type Args = PostOpArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&PostOpArgs { tile, up, shape: [rows, cols], post_ops }: &PostOpArgs) {
        let singles = || from_raw_parts_mut(tile.cast::<f32>(), rows * cols);
        match O::ELEMENT_TYPE.scalar() {
            ElementType::F32 => activate_and_gate(&post_ops, singles(), up),
            ElementType::F64 => activate_and_gate(&post_ops, from_raw_parts_mut(tile.cast::<f64>(), rows * cols), up),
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
