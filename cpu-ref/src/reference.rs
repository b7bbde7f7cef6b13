//! The oracle: one element at a time, in `f64`, sharing no arithmetic with the fast paths.

use oxgemm_core::{ElementType, c64};

/// What one element of C should be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expected {
    /// The value, before any rounding to C's type.
    pub value: c64,
    /// The same formula on absolute values, which rounding errors are proportional to.
    pub magnitude: f64,
}

fn size(value: c64) -> f64 {
    value.re.hypot(value.im)
}

impl Expected {
    /// One element of an input.
    pub fn element(value: c64) -> Self {
        Self { value, magnitude: size(value) }
    }

    /// The sum of the products of `pairs`: one element of `A·B`.
    pub fn dot(pairs: impl IntoIterator<Item = (c64, c64)>) -> Self {
        let mut sum = Self::default();
        for (a, b) in pairs {
            sum.value += a * b;
            sum.magnitude += (a.norm_sqr() * b.norm_sqr()).sqrt();
        }
        sum
    }

    /// The sum of weighted terms, leaving out those whose weight is zero.
    pub fn weighted(terms: impl IntoIterator<Item = (c64, Self)>) -> Self {
        let mut sum = Self::default();
        for (weight, term) in terms.into_iter().filter(|(weight, _)| *weight != c64::ZERO) {
            sum.value += weight * term.value;
            sum.magnitude += size(weight) * term.magnitude;
        }
        sum
    }

    /// Whether `found`, of type `output`, is as near as sums of `depth` terms in its scalar type and one rounding
    /// allow.
    pub fn admits(&self, found: c64, output: ElementType, depth: usize) -> bool {
        let epsilon = |element: ElementType| match element {
            ElementType::F16 => 2f64.powi(-10),
            ElementType::Bf16 => 2f64.powi(-7),
            ElementType::F32 | ElementType::C32 => f32::EPSILON.into(),
            ElementType::F64 | ElementType::C64 => f64::EPSILON,
        };
        let summing = 2.0 * (depth as f64 + 4.0).sqrt() * epsilon(output.scalar()) * self.magnitude;
        // Below 2⁻¹⁴, `f16` is subnormal and its spacing shrinks no further.
        let smallest = if output == ElementType::F16 { 2f64.powi(-14) } else { 0.0 };
        let rounding = epsilon(output) / 2.0 * (size(self.value) + summing).max(smallest);
        size(found - self.value) <= summing + rounding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn computes_a_known_element() {
        let product = Expected::dot([(c64::new(3.0, 4.0), c64::I), (2.0.into(), (-5.0).into())]);
        let old = Expected::element(f64::NAN.into());
        let expected = Expected::weighted([(2.0.into(), product), (c64::ZERO, old)]);
        assert_eq!(expected, Expected { value: c64::new(-28.0, 6.0), magnitude: 30.0 });
    }

    #[test]
    fn admits_one_rounding_but_not_lost_precision() {
        let expected = Expected::element(1.0.into());
        assert!(expected.admits((1.0 + 2f64.powi(-11)).into(), ElementType::F16, 1));
        assert!(!expected.admits((1.0 + 2f64.powi(-10)).into(), ElementType::F16, 1));
        assert!(!expected.admits((1.0 + 2f64.powi(-11)).into(), ElementType::F32, 1000));
        assert!(!expected.admits(f64::NAN.into(), ElementType::F32, 1));
    }
}
