//! The activations, written once for both devices.

use core::f64::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};
use core::marker::PhantomData;
use core::ops::{Div, Neg, Sub};

use crate::Scalar;
use crate::types::Fused;

/// Declares the activations together with every list of them, so that a new one is missing from none.
macro_rules! activations {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A function that is applied to each element of a real product, before it is rounded to C's type.
        ///
        /// Each is computed in the accumulators' precision, and keeps a NaN. All but `Relu` turn −∞ into NaN, as their
        /// formulas do.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Activation {
            $($(#[$doc])* $name,)*
        }

        /// Every activation, in the order of their numbers.
        pub const ACTIVATIONS: [Activation; [$(Activation::$name),*].len()] = [$(Activation::$name),*];

        /// [Activates](activate) all `values`. It has a loop for each activation, so that none has a branch.
        #[inline(always)]
        pub fn activate_all<R: Real, E: Elementary<R>>(activation: Activation, values: &mut [R]) {
            match activation {
                $(Activation::$name => for value in values {
                    *value = activate::<R, E>(Activation::$name, *value);
                })*
            }
        }
    };
}
activations! {
    /// `max(x, 0)`.
    Relu,
    /// `x·Φ(x)`, where Φ is the normal distribution's cumulative function.
    Gelu,
    /// `x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³)))`, which approximates `Gelu`.
    GeluTanh,
    /// `x/(1 + e⁻ˣ)`.
    Silu,
    /// gpt-oss's gate, which needs `.gated()`: `g/(1 + e^(−1.702·g))·(u + 1)`, where `g` is the gate but at most 7, and
    /// `u` the up projection, clamped to ±7.
    SwigluClamped,
}

pub(super) const CLAMP_LIMIT: f64 = 7.0;

/// `f32` or `f64`. Each polynomial is a Chebyshev interpolant that is good to the last bit, highest power first.
pub trait Real: Scalar + PartialOrd + Sub<Output = Self> + Div<Output = Self> + Neg<Output = Self> {
    /// The stored bits of the mantissa.
    const MANTISSA: u32;
    /// What is added to an exponent to store it.
    const BIAS: u32;
    /// `(2ᶠ − 1)/f`, for `f` within ½ of zero.
    const EXP2: &[f64];
    /// `Φ(−a)·exp(a²/2)/t` in terms of `t − ½`, where `t = 4/(4 + a)`, up to where `Φ(−a)` underflows.
    const TAIL: &[f64];

    /// The number whose stored exponent is this one's lowest bits.
    fn low_bits_as_exponent(self) -> Self;
}

impl Real for f32 {
    const MANTISSA: u32 = 23;
    const BIAS: u32 = 127;
    const EXP2: &[f64] = &[1.54531629e-4, 1.33908634e-3, 9.61808256e-3, 5.55035711e-2, 0.240226508, 0.693147188];
    #[rustfmt::skip]
    const TAIL: &[f64] = &[
        0.0157418441, 0.0124673185, -0.0502180366, -0.0563771849, 0.0602177033, 0.241625879, 0.373046012, 0.38713668,
        0.303948303, 0.188821285,
    ];

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self::from_bits(self.to_bits() << Self::MANTISSA)
    }
}

impl Real for f64 {
    const MANTISSA: u32 = 52;
    const BIAS: u32 = 1023;
    #[rustfmt::skip]
    const EXP2: &[f64] = &[
        4.4549605981865186e-10, 7.072585949269223e-9, 1.0178062445845774e-7, 1.321544258792169e-6, 1.525273382983612e-5,
        1.540353044173605e-4, 1.3333558146416936e-3, 9.618129107606888e-3, 0.0555041086648216, 0.24022650695910097,
        core::f64::consts::LN_2,
    ];
    #[rustfmt::skip]
    const TAIL: &[f64] = &[
        -0.0010122350213441524, -3.811335460107945e-5, 0.003650099345752512, -0.0019108453871827628,
        -0.005005693454575502, 0.005054896713489146, 0.004320173846758625, -0.008354241346056333,
        -0.0025605410981800673, 0.012121892314651108, 0.0007321657302237285, -0.01799382075277362,
        -0.0004884138321053076, 0.029580136744880154, 0.008534032257219144, -0.05218619014049151, -0.05567507779588053,
        0.060321511724744474, 0.24158629956279787, 0.37304371591938834, 0.38713740074221886, 0.3039483209859459,
        0.18882128260393788,
    ];

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self::from_bits(self.to_bits() << Self::MANTISSA)
    }
}

/// What the activations need beyond sums and products.
pub trait Elementary<R> {
    /// The device's multiply-add.
    type Fused: Fused;

    /// 2ˣ. Results near the ends of the type's range may become zero or infinity.
    fn exp2(x: R) -> R;

    /// `x/y`.
    fn divide(x: R, y: R) -> R;
}

/// IEEE arithmetic alone, so that every device gets the same bits.
pub struct Portable<F>(PhantomData<F>);

impl<R: Real, F: Fused> Elementary<R> for Portable<F> {
    type Fused = F;

    #[inline(always)]
    fn exp2(x: R) -> R {
        let bias = f64::from(R::BIAS);
        let [lowest, highest] = [R::scalar(-bias), R::scalar(bias + 1.0)];
        let x = if x < lowest { lowest } else { x };
        let x = if x > highest { highest } else { x };
        // The sum's lowest bits are the nearest whole number, as an exponent is stored.
        let shift = R::scalar(1.5 * (1u64 << R::MANTISSA) as f64 + bias);
        let fraction = x - ((x + shift) - shift);
        R::scalar(1.0).plus_product::<F>(fraction, polynomial::<R, F>(R::EXP2, fraction))
            * (x + shift).low_bits_as_exponent()
    }

    #[inline(always)]
    fn divide(x: R, y: R) -> R {
        x / y
    }
}

#[inline(always)]
fn polynomial<R: Real, F: Fused>(coefficients: &[f64], x: R) -> R {
    let mut sum = R::scalar(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = R::scalar(coefficient).plus_product::<F>(sum, x);
    }
    sum
}

/// `activation` of `x`. Nothing cancels, so the tiny results of negative arguments keep their precision.
#[inline(always)]
pub fn activate<R: Real, E: Elementary<R>>(activation: Activation, x: R) -> R {
    let (of, is_negative) = (R::scalar, x < R::default());
    match activation {
        Activation::Relu if is_negative => R::default(),
        Activation::Relu => x,
        Activation::Gelu => {
            let t = E::divide(of(4.0), of(4.0) + if is_negative { -x } else { x });
            let tail = E::exp2(x * x * of(-LOG2_E / 2.0)) * t * polynomial::<R, E::Fused>(R::TAIL, t - of(0.5));
            x * if is_negative { tail } else { of(1.0) - tail }
        }
        Activation::GeluTanh => {
            // (1 + tanh z)/2 is 1/(1 + exp(−2z)).
            const SCALE: f64 = -SQRT_2 * FRAC_2_SQRT_PI * LOG2_E;
            E::divide(x, of(1.0) + E::exp2(x * of(SCALE).plus_product::<E::Fused>(x * x, of(0.044715 * SCALE))))
        }
        Activation::Silu => E::divide(x, of(1.0) + E::exp2(x * of(-LOG2_E))),
        Activation::SwigluClamped => {
            let x = if x > of(CLAMP_LIMIT) { of(CLAMP_LIMIT) } else { x };
            E::divide(x, of(1.0) + E::exp2(x * of(-1.702 * LOG2_E)))
        }
    }
}
