//! A weight in registers.

use oxgemm_core::{Element, c64};

use crate::simd::Vector;

/// Multiplies elements by a weight, with the same bits as [`Scalar::scaled_by`](oxgemm_core::Scalar::scaled_by).
#[derive(Clone, Copy)]
pub struct Factor<V> {
    straight: V,
    /// What multiplies the other part of each element, unless the weight is real.
    crossed: Option<V>,
}

impl<V: Vector> Factor<V> {
    /// `weight`, for elements of type `T` that are first conjugated if `conjugate`.
    ///
    /// # Safety
    /// As for [`Vector`], as is [`Factor::times`].
    #[inline(always)]
    pub unsafe fn new<T: Element>(weight: c64, conjugate: bool) -> Self {
        let is_complex = T::ELEMENT_TYPE.is_complex();
        let sign = sign(is_complex && conjugate);
        let crossed = if is_complex && weight.im != 0.0 { Some(V::pairs(-sign * weight.im, weight.im)) } else { None };
        Self { straight: V::pairs(weight.re, sign * weight.re), crossed }
    }

    #[inline(always)]
    pub unsafe fn times(self, elements: V) -> V {
        match self.crossed {
            None => elements.mul(self.straight),
            Some(crossed) => elements.mul(self.straight).add(elements.swap_pairs().mul(crossed)),
        }
    }
}

/// The factor of an imaginary part.
#[inline(always)]
pub fn sign(conjugate: bool) -> f64 {
    if conjugate { -1.0 } else { 1.0 }
}

/// The lanes that an element takes.
pub const fn parts<T: Element>() -> usize {
    if T::ELEMENT_TYPE.is_complex() { 2 } else { 1 }
}
