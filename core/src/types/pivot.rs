//! Division by an element of a diagonal, in the few multiply-adds that both devices do quickly.

use num_complex::Complex;

use super::{Fused, Scalar};

/// A divisor, times a factor that makes it real and near one, so that its reciprocal exists however small it was.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Pivot<S> {
    /// That factor: a power of two, times the conjugate if there is an imaginary part.
    pub scale: S,
    /// The divisor times that.
    pub value: S,
    /// One over the value.
    pub reciprocal: S,
}

/// A scalar that can be a [`Pivot`].
pub trait Divide: Scalar + core::ops::Neg<Output = Self> {
    /// Prepares to divide by it.
    fn pivot(self) -> Pivot<Self>;

    /// The quotient. A step of Newton's method rounds it as a plain division would, so that it is exact for small integers.
    fn divided_by<F: Fused>(self, pivot: Pivot<Self>) -> Self;
}

macro_rules! real_and_complex {
    ($real:ident, $bits:ident) => {
        impl Divide for $real {
            #[inline(always)]
            fn pivot(self) -> Pivot<Self> {
                const ONE: $bits = $real::to_bits(1.0);
                let exponent = self.to_bits() & $real::INFINITY.to_bits();
                let least = $real::MIN_POSITIVE.to_bits();
                let scale = Self::from_bits((2 * ONE - least).saturating_sub(exponent).max(least));
                Pivot { scale, value: self * scale, reciprocal: 1.0 / (self * scale) }
            }

            #[inline(always)]
            fn divided_by<F: Fused>(self, Pivot { scale, value, reciprocal }: Pivot<Self>) -> Self {
                let (dividend, first) = (self * scale, self * scale * reciprocal);
                let better = F::$real(F::$real(-first, value, dividend), reciprocal, first);
                // An infinity has no remainder.
                if better.is_nan() { first } else { better }
            }
        }

        impl Divide for Complex<$real> {
            #[inline(always)]
            fn pivot(self) -> Pivot<Self> {
                let scale = self.re.abs().max(self.im.abs()).pivot().scale;
                let near_one = self.scale(scale);
                let (scale, value) = match near_one.im == 0.0 {
                    true => (scale.into(), near_one.re),
                    false => (near_one.conj().scale(scale), near_one.norm_sqr()),
                };
                Pivot { scale, value: value.into(), reciprocal: (1.0 / value).into() }
            }

            #[inline(always)]
            fn divided_by<F: Fused>(self, Pivot { scale, value, reciprocal }: Pivot<Self>) -> Self {
                let (dividend, real) =
                    (self.scaled_by(scale), Pivot { scale: 1.0, value: value.re, reciprocal: reciprocal.re });
                Self::new(dividend.re.divided_by::<F>(real), dividend.im.divided_by::<F>(real))
            }
        }
    };
}
real_and_complex!(f32, u32);
real_and_complex!(f64, u64);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::c64;

    struct Std;

    impl Fused for Std {
        fn f32(a: f32, b: f32, c: f32) -> f32 {
            a.mul_add(b, c)
        }

        fn f64(a: f64, b: f64, c: f64) -> f64 {
            a.mul_add(b, c)
        }
    }

    #[test]
    fn quotients_are_those_of_division() {
        let values = [0.0, 1.0, -3.0, 49.0, 0.1, 1e-42, 3e-41, 1e-30, 1e30, 3e38, f32::INFINITY];
        for (x, y) in values.into_iter().flat_map(|x| values.map(|y| (x, y))) {
            let (found, expected) = (x.divided_by::<Std>(y.pivot()), x / y);
            let is_near = (found - expected).abs() <= 3e-45;
            assert!(found == expected || is_near || (found.is_nan() && expected.is_nan()), "{x} / {y} is {found}");
        }
        for scale in [2f64.powi(-530) * 2f64.powi(-530), 1.0, 2f64.powi(1000)] {
            let (quotient, divisor) = (c64::new(0.0, -3.0), c64::new(49.0, 11.0).scale(scale));
            assert_eq!((quotient * divisor).divided_by::<Std>(divisor.pivot()), quotient);
        }
        assert_eq!(c64::new(1.0, -1.0).divided_by::<Std>(c64::ZERO.pivot()), c64::new(f64::INFINITY, -f64::INFINITY));
    }
}
