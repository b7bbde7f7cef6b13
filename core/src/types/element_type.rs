//! Types as values.

use core::fmt::{self, Display};

/// A [`Storable`](super::Storable) type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum ElementType {
    F16,
    Bf16,
    F32,
    F64,
    C32,
    C64,
    I8,
    U8,
    I32,
    U32,
    U64,
    F8E4M3,
    F8E5M2,
    /// One of the two bytes of an `f16`. The kernels for 8-bit inputs take those too, since they add up short sums in `f32`.
    HalfByte,
    /// One of a problem's [weights](crate::problem::Problem::weights), in whatever format. Offsets count them as bytes.
    Weight,
}

impl ElementType {
    /// Every [`Element`](super::Element) type.
    pub const ALL: [Self; 6] = [Self::F16, Self::Bf16, Self::F32, Self::F64, Self::C32, Self::C64];

    /// Every [`Quantized`](super::Quantized) type.
    pub const QUANTIZED: [Self; 3] = [Self::F8E4M3, Self::F8E5M2, Self::I8];

    /// Bytes per element.
    pub const fn size(self) -> u32 {
        match self {
            Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 | Self::HalfByte | Self::Weight => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F64 | Self::C32 | Self::U64 => 8,
            Self::C64 => 16,
        }
    }

    /// The type of the accumulators and scalars that go with it.
    pub const fn scalar(self) -> Self {
        if self.is_half() || self.is_quantized() || matches!(self, Self::Weight) { Self::F32 } else { self }
    }

    /// The real numbers in an element.
    pub const fn parts(self) -> u32 {
        if self.is_complex() { 2 } else { 1 }
    }

    /// The type of those.
    pub const fn part(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            real => real,
        }
    }

    /// Whether it is `f16` or `bf16`.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// Whether it is one of [`ElementType::QUANTIZED`], or goes through their kernels.
    pub const fn is_quantized(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::I8 | Self::HalfByte)
    }

    /// The type that stands for it in the variant table, where one row serves all of a size that share their kernels.
    pub const fn representative(self) -> Self {
        match self {
            Self::Bf16 => Self::F16,
            Self::F8E4M3 | Self::F8E5M2 | Self::HalfByte => Self::I8,
            other => other,
        }
    }

    /// Whether elements have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// Whether `output` implements [`OutputOf`](super::OutputOf) this type.
    pub const fn may_output(self, output: Self) -> bool {
        self as u32 == output as u32
            || matches!((self, output), (Self::F16 | Self::Bf16, Self::F32) | (Self::F32, Self::F16 | Self::Bf16))
    }

    /// The same for a call's inputs, where 8-bit ones are scaled and so give what `f32` does.
    pub const fn may_give(self, output: Self) -> bool {
        if self.is_quantized() { self.scalar() } else { self }.may_output(output)
    }
}

/// The types that a kernel computes with. C's is not among them, since only the epilogue sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Types {
    pub a: ElementType,
    pub b: ElementType,
    pub accumulator: ElementType,
}

impl Types {
    /// Those for two inputs of one type.
    pub const fn of(input: ElementType) -> Self {
        Self { a: input, b: input, accumulator: input.scalar() }
    }
}

impl Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["f16", "bf16", "f32", "f64", "c32", "c64", "i8", "u8", "i32", "u32", "u64", "f8e4m3", "f8e5m2"];
        f.write_str(names.get(*self as usize).unwrap_or(if *self == Self::Weight {
            &"weights"
        } else {
            &"bytes of f16"
        }))
    }
}

/// Calls `function::<T, O>(arguments)` for the input and output types that two [`ElementType`] values name.
///
/// The pair must be one that [`ElementType::may_output`] allows.
#[macro_export]
macro_rules! with_types {
    ($input:expr, $output:expr, $($function:ident)::+ ($($argument:expr),* $(,)?)) => {{
        use $crate::{ElementType as Type, bf16, c32, c64, f16};
        match ($input, $output) {
            (Type::F16, Type::F32) => $($function)::+::<f16, f32>($($argument),*),
            (Type::Bf16, Type::F32) => $($function)::+::<bf16, f32>($($argument),*),
            (Type::F32, Type::F16) => $($function)::+::<f32, f16>($($argument),*),
            (Type::F32, Type::Bf16) => $($function)::+::<f32, bf16>($($argument),*),
            (Type::F16, _) => $($function)::+::<f16, f16>($($argument),*),
            (Type::Bf16, _) => $($function)::+::<bf16, bf16>($($argument),*),
            (Type::F32, _) => $($function)::+::<f32, f32>($($argument),*),
            (Type::F64, _) => $($function)::+::<f64, f64>($($argument),*),
            (Type::C32, _) => $($function)::+::<c32, c32>($($argument),*),
            (Type::C64, _) => $($function)::+::<c64, c64>($($argument),*),
            (other, _) => unreachable!("{other} is no element type"),
        }
    }};
}
