//! `alpha·x + beta·y`, the first step of an epilogue.

use crate::Scalar;

/// The two scalars of `alpha·x + beta·y`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Axpby<S> {
    /// Multiplies the first term.
    pub alpha: S,
    /// Multiplies the second term.
    pub beta: S,
}

impl<S> Axpby<S> {
    /// `of` each scalar.
    #[inline]
    pub fn map<R>(self, of: impl Fn(S) -> R) -> Axpby<R> {
        Axpby { alpha: of(self.alpha), beta: of(self.beta) }
    }
}

impl<S: Scalar> Axpby<S> {
    /// Whether `x` affects [`Axpby::combine`]. If not, it must not be read.
    #[inline]
    pub fn uses_x(self) -> bool {
        self.alpha != S::default()
    }

    /// Whether `y` affects [`Axpby::combine`]. If not, it must not be read.
    #[inline]
    pub fn uses_y(self) -> bool {
        self.beta != S::default()
    }

    /// `alpha·x + beta·y`, where a zero scalar drops its term, NaN or not.
    ///
    /// Nothing here is fused, so the CPU and the GPU get the same bits from the same accumulators.
    #[inline]
    pub fn combine(self, x: S, y: S) -> S {
        match (self.uses_x(), self.uses_y()) {
            (true, true) => x.scaled_by(self.alpha) + y.scaled_by(self.beta),
            (true, false) => x.scaled_by(self.alpha),
            (false, true) => y.scaled_by(self.beta),
            (false, false) => S::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::c32;

    #[test]
    fn a_zero_scalar_drops_its_term() {
        assert_eq!(Axpby { alpha: 2.0, beta: 0.0 }.combine(3.0, f32::NAN), 6.0);
        assert_eq!(Axpby { alpha: -0.0, beta: 2.0 }.combine(f32::NAN, 3.0), 6.0);
        assert_eq!(Axpby { alpha: 0.0, beta: 0.0 }.combine(f32::NAN, f32::NAN).to_bits(), 0);
        assert!(Axpby { alpha: 1.0, beta: 1.0 }.combine(3.0, f32::NAN).is_nan());
    }

    #[test]
    fn a_scalar_of_one_copies_exactly() {
        assert!(Axpby { alpha: 1.0, beta: 0.0 }.combine(-0.0f64, 0.0).is_sign_negative());
        let infinite = c32::new(f32::INFINITY, 1.0);
        assert_eq!(Axpby { alpha: c32::ONE, beta: c32::ZERO }.combine(infinite, c32::ZERO), infinite);
    }
}
