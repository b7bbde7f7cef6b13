//! Alpha or beta in registers, and the multiply-add of single numbers.

use oxgemm_core::types::Fused;
use oxgemm_core::{Element, c64};

use crate::simd::Vector;

/// Multiplies elements by a scalar, with the same bits as [`Scalar::scaled_by`](oxgemm_core::Scalar::scaled_by).
#[derive(Clone, Copy)]
pub struct ScalarRegs<V> {
    real: V,
    /// What multiplies the other part of each element, unless the scalar is real.
    imaginary: Option<V>,
}

impl<V: Vector> ScalarRegs<V> {
    /// `scalar`, for elements of type `T` that are first conjugated if `conjugate`.
    ///
    /// # Safety
    /// As for [`Vector`], as is [`ScalarRegs::times`].
    #[inline(always)]
    pub unsafe fn new<T: Element>(scalar: c64, conjugate: bool) -> Self {
        let is_complex = T::ELEMENT_TYPE.is_complex();
        let sign = sign(is_complex && conjugate);
        let imaginary =
            if is_complex && scalar.im != 0.0 { Some(V::splat_pair(-sign * scalar.im, scalar.im)) } else { None };
        Self { real: V::splat_pair(scalar.re, sign * scalar.re), imaginary }
    }

    #[inline(always)]
    pub unsafe fn times(self, elements: V) -> V {
        match self.imaginary {
            None => elements.mul(self.real),
            Some(imaginary) => elements.mul(self.real).add(elements.swap_pairs().mul(imaginary)),
        }
    }
}

/// The sign of an imaginary part.
#[inline(always)]
pub fn sign(conjugate: bool) -> f64 {
    if conjugate { -1.0 } else { 1.0 }
}

/// The multiply-add for arithmetic that the GPU shares.
pub struct Fma;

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
