//! The 8-bit types that scaled products take.

use core::cmp::Ordering;
use core::fmt;

use super::Storable;

/// From 2²³ to 2²⁴, `f32` holds just the whole numbers. So the sum of this and an integer of under 2²² has that added to
/// its bits, which is quicker than converting.
pub const INTEGER_SHIFT: f32 = (3 << 22) as f32;

/// A type of 8 bits that scaled products take: [`f8e4m3`], [`f8e5m2`] or `i8`. Sealed.
pub trait Quantized: Storable {
    /// The largest finite number. Internal, and exempt from the compatibility promise, as are the items below.
    #[doc(hidden)]
    const LARGEST: f32;

    /// The value of each byte.
    #[doc(hidden)]
    const VALUES: &'static [f32; 256];

    /// The byte of the nearest finite number, as a GPU rounds: a NaN stays one if the type has any, and is otherwise zero.
    #[doc(hidden)]
    fn round_saturating(value: f32) -> u8;
}

/// Makes [`Quantized::VALUES`] from the `$value` of a `$byte`.
macro_rules! values {
    ($byte:ident => $value:expr) => {
        &{
            let (mut values, mut index) = ([0.0; 256], 0);
            while index < 256 {
                let $byte = index as u8;
                values[index] = $value;
                index += 1;
            }
            values
        }
    };
}

impl Quantized for i8 {
    const LARGEST: f32 = 127.0;
    const VALUES: &'static [f32; 256] = values!(byte => byte as Self as f32);

    #[inline]
    fn round_saturating(value: f32) -> u8 {
        if value.is_nan() { 0 } else { (value.clamp(-128.0, 127.0) + INTEGER_SHIFT).to_bits() as u8 }
    }
}

const SIGN: u8 = 0x80;
const F32_MANTISSA: u32 = f32::MANTISSA_DIGITS - 1;
const F32_BIAS: u32 = f32::MAX_EXP as u32 - 1;

/// How an 8-bit float's bits are read, but for its infinities and NaNs.
#[derive(Clone, Copy)]
struct Format {
    mantissa: u32,
    bias: u32,
}

impl Format {
    /// The `f32` whose last bit is worth as much as a subnormal's. Adding to it rounds, and leaves the bits at its end.
    const fn subnormal_shift(self) -> f32 {
        f32::from_bits((F32_BIAS + F32_MANTISSA + 1 - self.bias - self.mantissa) << F32_MANTISSA)
    }

    /// The value of the seven bits below the sign.
    const fn decode(self, magnitude: u8) -> f32 {
        let (magnitude, shift) = (magnitude as u32, self.subnormal_shift());
        if magnitude >> self.mantissa == 0 {
            return f32::from_bits(shift.to_bits() + magnitude) - shift;
        }
        f32::from_bits((magnitude << (F32_MANTISSA - self.mantissa)) + ((F32_BIAS - self.bias) << F32_MANTISSA))
    }

    /// The bits of the nearest magnitude, with ties to even, as if the exponent had no upper end.
    #[inline]
    const fn encode(self, value: f32) -> u32 {
        let (bits, dropped, shift) = (value.abs().to_bits(), F32_MANTISSA - self.mantissa, self.subnormal_shift());
        if bits >> F32_MANTISSA <= F32_BIAS - self.bias {
            return (value.abs() + shift).to_bits() - shift.to_bits();
        }
        ((bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped)
            - ((F32_BIAS - self.bias) << self.mantissa)
    }
}

macro_rules! float8 {
    ($(#[$doc:meta])* $name:ident: $format:expr, largest $largest:literal, overflow $overflow:expr, nan $nan:literal) => {
        $(#[$doc])*
        ///
        /// It only stores: convert it to `f32` for arithmetic. It compares and prints as that `f32` does.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// Zero.
            pub const ZERO: Self = Self(0);
            /// One.
            pub const ONE: Self = Self::from_f32(1.0);
            /// The largest finite number.
            pub const MAX: Self = Self($largest);
            /// The lowest finite number.
            pub const MIN: Self = Self(SIGN | $largest);
            /// Not a number.
            pub const NAN: Self = Self($nan);

            /// The number with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// The numbers with these bits, such as a checkpoint's, with no copy.
            pub const fn from_bits_slice(bits: &[u8]) -> &[Self] {
                // SAFETY: the type is a transparent `u8`, and every byte is one of its values.
                unsafe { core::slice::from_raw_parts(bits.as_ptr().cast(), bits.len()) }
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest number, with ties to even. It does not saturate: see the type for what overflow gives.
            #[inline]
            pub const fn from_f32(value: f32) -> Self {
                let magnitude = match $format.encode(value) {
                    _ if value.is_nan() => $nan,
                    finite @ ..=$largest => finite as u8,
                    _ => $largest + 1,
                };
                Self(magnitude | (value.to_bits() >> 24) as u8 & SIGN)
            }

            /// The same number, exactly.
            #[inline]
            pub const fn to_f32(self) -> f32 {
                let magnitude = match self.0 & !SIGN {
                    finite @ ..=$largest => $format.decode(finite),
                    next if next == $largest + 1 => $overflow,
                    _ => f32::NAN,
                };
                if self.0 & SIGN == 0 { magnitude } else { -magnitude }
            }

            /// Whether it is not a number.
            pub const fn is_nan(self) -> bool {
                self.to_f32().is_nan()
            }
        }

        impl Quantized for $name {
            const LARGEST: f32 = Self::MAX.to_f32();
            const VALUES: &'static [f32; 256] = values!(byte => Self(byte).to_f32());

            #[inline]
            fn round_saturating(value: f32) -> u8 {
                let finite = $format.encode(value).min($largest) as u8 | (value.to_bits() >> 24) as u8 & SIGN;
                if value.is_nan() { !SIGN } else { finite }
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    };
}

float8! {
    /// An 8-bit float with 4 bits of exponent and 3 of mantissa: PyTorch's `float8_e4m3fn`, and safetensors' `F8_E4M3`.
    ///
    /// Its numbers reach ±448. It has no infinity, so what rounds past those becomes NaN.
    f8e4m3: Format { mantissa: 3, bias: 7 }, largest 0x7E, overflow f32::NAN, nan 0x7F
}

float8! {
    /// An 8-bit float with 5 bits of exponent and 2 of mantissa: PyTorch's `float8_e5m2`, and safetensors' `F8_E5M2`.
    ///
    /// Its numbers reach ±57,344, and what rounds past those becomes infinite.
    f8e5m2: Format { mantissa: 2, bias: 15 }, largest 0x7B, overflow f32::INFINITY, nan 0x7E
}

/// Calls `function::<Q>(arguments)` for the [`Quantized`] type that an [`ElementType`](crate::ElementType) names.
#[macro_export]
macro_rules! with_quantized {
    ($element:expr, $($function:ident)::+ ($($argument:expr),* $(,)?)) => {
        match $element {
            $crate::ElementType::F8E4M3 => $($function)::+::<$crate::f8e4m3>($($argument),*),
            $crate::ElementType::F8E5M2 => $($function)::+::<$crate::f8e5m2>($($argument),*),
            $crate::ElementType::I8 => $($function)::+::<i8>($($argument),*),
            other => unreachable!("{other} is no quantised type"),
        }
    };
}
