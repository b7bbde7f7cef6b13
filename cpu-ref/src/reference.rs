//! The oracle: one element at a time, in `f64`, sharing no arithmetic with the fast paths.

use std::f64::consts::{PI, SQRT_2};

use oxgemm_core::epilogue::Activation;
use oxgemm_core::{ElementType, c64};

/// What one element of C should be.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expected {
    /// The value, before any rounding to C's type.
    pub value: c64,
    /// The same formula on absolute values, which rounding errors are proportional to.
    pub magnitude: f64,
}

fn modulus(value: c64) -> f64 {
    if value.im == 0.0 { value.re.abs() } else { value.re.hypot(value.im) }
}

impl Expected {
    /// One element of an input.
    pub fn element(value: c64) -> Self {
        Self { value, magnitude: modulus(value) }
    }

    /// The sum of the products of `pairs`: one element of `A·B`.
    pub fn dot(pairs: impl IntoIterator<Item = (c64, c64)>) -> Self {
        let mut sum = Self::default();
        for (a, b) in pairs {
            sum.value += a * b;
            let is_real = a.im == 0.0 && b.im == 0.0;
            sum.magnitude += if is_real { (a.re * b.re).abs() } else { (a.norm_sqr() * b.norm_sqr()).sqrt() };
        }
        sum
    }

    /// The sum of scaled terms, leaving out those whose scalar is zero.
    pub fn weighted(terms: impl IntoIterator<Item = (c64, Self)>) -> Self {
        let mut sum = Self::default();
        for (scalar, term) in terms.into_iter().filter(|(scalar, _)| *scalar != c64::ZERO) {
            sum.value += scalar * term.value;
            sum.magnitude += modulus(scalar) * term.magnitude;
        }
        sum
    }

    /// The `activation` of a real element. None is steeper than 1.13, and each has a few roundings of its own.
    #[must_use]
    pub fn activated(self, activation: Activation) -> Self {
        let x = self.value.re;
        let logistic = |z: f64| 1.0 / (1.0 + (-z).exp());
        let value = match activation {
            Activation::Gelu => x * libm::erfc(-x / SQRT_2) / 2.0,
            // This is (1 + tanh z)/2, which would cancel.
            Activation::GeluTanh => x * logistic(2.0 * (2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))),
            Activation::Silu => x * logistic(x),
            Activation::SwigluClamped => x.min(7.0) * logistic(1.702 * x.min(7.0)),
            Activation::Relu => return Self { value: x.max(0.0).into(), ..self },
            other => unimplemented!("the reference has no formula for {other:?}"),
        };
        Self { value: value.into(), magnitude: 1.13 * self.magnitude + x.abs() }
    }

    /// The result for this gate and its `up` projection. The error of each is multiplied by the other.
    #[must_use]
    pub fn gated(self, up: Self, activation: Option<Activation>) -> Self {
        let gate = activation.map_or(self, |activation| self.activated(activation));
        let is_clamped = activation == Some(Activation::SwigluClamped);
        let factor = if is_clamped { up.value.re.clamp(-7.0, 7.0) + 1.0 } else { up.value.re };
        // Where both are nearly zero, the product of their errors is what is left.
        let (value, both) = (gate.value * factor, gate.magnitude * up.magnitude * f64::from(f32::EPSILON).sqrt());
        Self { value, magnitude: gate.magnitude * factor.abs() + modulus(gate.value) * (up.magnitude + 1.0) + both }
    }

    /// Whether `found`, of type `output`, is within the error of accumulating `depth` terms and rounding once to
    /// nearest.
    pub fn admits(&self, found: c64, output: ElementType, depth: usize) -> bool {
        self.admits_within(found, output, depth, 0.5)
    }

    /// The same, for a rounding that may be off by so many `ulps` of the type.
    pub fn admits_within(&self, found: c64, output: ElementType, depth: usize, ulps: f64) -> bool {
        let epsilon = |element: ElementType| match element {
            ElementType::F16 => 2f64.powi(-10),
            ElementType::Bf16 => 2f64.powi(-7),
            ElementType::F32 | ElementType::C32 => f32::EPSILON.into(),
            ElementType::F64 | ElementType::C64 => f64::EPSILON,
            _ => 0.0,
        };
        let accumulation = 2.0 * (depth as f64 + 4.0).sqrt() * epsilon(output.scalar()) * self.magnitude;
        // Below 2⁻¹⁴, `f16` is subnormal and its spacing shrinks no further.
        let smallest = if output == ElementType::F16 { 2f64.powi(-14) } else { 0.0 };
        let rounding = epsilon(output) * ulps * (modulus(self.value) + accumulation).max(smallest);
        modulus(found - self.value) <= accumulation + rounding
    }
}
