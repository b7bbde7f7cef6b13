//! The kernel that activates sums and rounds them stochastically. The compiler vectorises the arithmetic that the GPU runs too.

use std::marker::PhantomData;

use oxgemm_core::epilogue::{Activation, Portable, RngCounter, activate_all, round_stochastically};
use oxgemm_core::types::Fused;
use oxgemm_core::{Element, ElementType};

use crate::simd::{Kernel, Vector};

/// Results on their way to C, in rows with no gaps. They must be initialised, and have C's real type of sums.
pub struct Results {
    pub sums: *mut u8,
    pub shape: [usize; 2],
    pub activation: Option<Activation>,
    /// The counters from the first result on, if C has 16 bits.
    pub rng: Option<RngCounter>,
}

/// The kernel for a C of type `O`.
pub struct Polish<O>(PhantomData<O>);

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

impl<O: Element> Kernel for Polish<O> {
    type Job = Results;

    #[inline(always)]
    unsafe fn run<V: Vector>(&Results { sums, shape: [rows, cols], activation, rng }: &Results) {
        let all = |sums: *mut u8| std::slice::from_raw_parts_mut(sums.cast::<f32>(), rows * cols);
        match (activation, O::ELEMENT_TYPE.scalar()) {
            (Some(activation), ElementType::F32) => activate_all::<_, Portable<Fma>>(activation, all(sums)),
            (Some(activation), ElementType::F64) => {
                activate_all::<_, Portable<Fma>>(
                    activation,
                    std::slice::from_raw_parts_mut(sums.cast::<f64>(), rows * cols),
                );
            }
            _ => {}
        }
        let (Some(rng), 2) = (rng, size_of::<O>()) else { return };
        for (row, line) in (0..).zip(all(sums).chunks_exact_mut(cols)) {
            let mut counter = rng.skip([0, row, 0]).first;
            for sum in line {
                *sum = round_stochastically(*sum, O::ELEMENT_TYPE, counter);
                counter = counter.wrapping_add(rng.steps[2]);
            }
        }
    }
}
