//! The arithmetic of `f32`, `f64` and complex products on narrower tensor cores. `docs/emulation.md` has its argument.
//!
//! Each *line*, a row of A or a column of B, is divided by a power of two, its *unit*, and then split into *pieces*.

mod guard;
mod residues;

pub use self::guard::*;
pub use self::residues::*;
use crate::epilogue::Real;
use crate::{ElementType, Scalar, c32, c64};

/// What the pieces are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    /// An `f32` becomes the sum of two `f16`, and three of their four products are added up.
    Halves,
    /// An `f64` is rounded to an integer, whose residues are multiplied in `i8`.
    Residues,
}

impl Scheme {
    /// The most real numbers in a line. Longer sums of residues could pass 2³⁰.
    pub const MOST_DEPTH: u64 = (1 << 16) - 128;

    /// That for inputs of this type, if there is one.
    pub const fn of(input: ElementType) -> Option<Self> {
        match input {
            ElementType::F32 | ElementType::C32 => Some(Self::Halves),
            ElementType::F64 | ElementType::C64 => Some(Self::Residues),
            _ => None,
        }
    }

    /// The bytes of all pieces of a real number. One of the two halves is stored twice.
    pub const fn bytes(self) -> u64 {
        match self {
            Self::Halves => 6,
            Self::Residues => MODULI.len() as u64,
        }
    }
}

/// The real or the imaginary part of an element.
pub trait Part: Real + From<f32> {
    /// How it is split.
    const SCHEME: Scheme;
    /// A line's largest part must lie within this factor of one. Then no sum of squares or product of units leaves the type's range.
    const RANGE: Self;

    /// Its absolute value.
    fn magnitude(self) -> Self;

    /// The largest power of two that is not above this positive, normal number.
    fn power_of_two(self) -> Self;

    /// The reciprocal of a power of two, whose own is normal too.
    fn exact_reciprocal(self) -> Self;

    /// The nearest `f32`.
    fn to_f32(self) -> f32;
}

/// A type whose products can be emulated.
pub trait Emulated: Scalar {
    /// The type of its parts.
    type Part: Part;
    /// How many it has.
    const PARTS: usize;

    /// The real part, and the imaginary one or zero.
    fn parts(self) -> [Self::Part; 2];
}

macro_rules! real_and_complex {
    ($real:ident, $complex:ident, $scheme:ident, $range:literal) => {
        impl Part for $real {
            const SCHEME: Scheme = Scheme::$scheme;
            const RANGE: Self = Self::from_bits(Self::to_bits(1.0) + ($range << Self::MANTISSA));

            #[inline(always)]
            fn magnitude(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn power_of_two(self) -> Self {
                Self::from_bits(self.to_bits() & Self::INFINITY.to_bits())
            }

            #[inline(always)]
            fn exact_reciprocal(self) -> Self {
                Self::from_bits(2 * Self::to_bits(1.0) - self.to_bits())
            }

            #[inline(always)]
            fn to_f32(self) -> f32 {
                self as f32
            }
        }

        impl Emulated for $real {
            type Part = Self;
            const PARTS: usize = 1;

            #[inline(always)]
            fn parts(self) -> [Self; 2] {
                [self, 0.0]
            }
        }

        impl Emulated for $complex {
            type Part = $real;
            const PARTS: usize = 2;

            #[inline(always)]
            fn parts(self) -> [$real; 2] {
                [self.re, self.im]
            }
        }
    };
}
real_and_complex!(f32, c32, Halves, 48);
real_and_complex!(f64, c64, Residues, 448);
