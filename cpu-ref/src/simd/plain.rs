//! Arrays of 128 bits, which the compiler vectorises as the target allows.

use oxgemm_core::{Element, ElementType, Scalar, bf16, f16};

use super::{Kernel, Strided, Vector, methods};

/// A conversion between two names for one type, which the compiler folds away.
#[inline(always)]
fn cast<From: Scalar, To: Scalar>(value: From) -> To {
    To::from_c64(value.to_c64())
}

/// As [`std::array::from_fn`], which is not always inlined.
#[inline(always)]
fn from_fn<R: Element, const LANES: usize>(of: impl Fn(usize) -> R) -> [R; LANES] {
    let mut lanes = [R::default(); LANES];
    for (i, lane) in lanes.iter_mut().enumerate() {
        *lane = of(i);
    }
    lanes
}

// SAFETY: the constants are true, and no method touches more than it names.
unsafe impl<R: Scalar, const LANES: usize> Vector for [R; LANES] {
    const LANES: usize = LANES;
    const REGISTERS: usize = 16;
    const TRANSPOSE_DIM: usize = LANES;

    unsafe fn run<K: Kernel>(args: &K::Args) {
        K::run::<Self>(args);
    }

    methods! {
        fn splat_pair(even: f64, odd: f64) -> Self = from_fn(|i| R::scalar([even, odd][i % 2]));
        fn broadcast(at: *const u8) -> Self = [*at.cast(); LANES];
        fn add(self, other: Self) -> Self = from_fn(|i| self[i] + other[i]);
        fn mul(self, other: Self) -> Self = from_fn(|i| self[i] * other[i]);
        fn plus_product(self, a: Self, b: Self) -> Self = from_fn(|i| self[i] + a[i] * b[i]);
        fn swap_pairs(self) -> Self = from_fn(|i| self[i ^ 1]);
        fn reduce_four(vectors: [Self; 4], at: *mut u8) =
            at.cast::<[R; 4]>().write(from_fn(|i| vectors[i].into_iter().fold(R::default(), |sum, lane| sum + lane)));
    }

    #[inline(always)]
    unsafe fn load<T: Element>(at: *const u8) -> Self {
        match T::ELEMENT_TYPE {
            ElementType::F16 => from_fn(|i| cast(at.cast::<f16>().add(i).read().to_f32_const())),
            ElementType::Bf16 => from_fn(|i| cast(f32::from_bits(u32::from(at.cast::<u16>().add(i).read()) << 16))),
            _ => at.cast::<Self>().read_unaligned(),
        }
    }

    #[inline(always)]
    unsafe fn store<T: Element>(self, at: *mut u8) {
        match T::ELEMENT_TYPE {
            ElementType::F16 => at.cast::<[f16; LANES]>().write(from_fn(|i| f16::from_f32_const(cast(self[i])))),
            ElementType::Bf16 => at.cast::<[bf16; LANES]>().write(from_fn(|i| bf16::from_f32(cast(self[i])))),
            _ => at.cast::<Self>().write_unaligned(self),
        }
    }

    #[inline(always)]
    unsafe fn transpose(from: Strided, to: Strided, [inputs, outputs]: [usize; 2]) {
        for j in 0..outputs {
            let line: Self = from_fn(|i| from.nth(i.min(inputs - 1)).cast::<R>().add(j).read_unaligned());
            line.store::<R>(to.nth(j));
        }
    }
}
