//! The instruction sets that have kernels, and which of them the processor has.

use std::fmt;

#[cfg(target_arch = "x86_64")]
use super::{amx, avx2, avx512};

/// Some [`Vectors`], with any extensions for products of `i8` and of `bf16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum InstructionSet {
    /// It has VNNI too, which serves if the system refuses the matrix unit.
    Amx,
    /// So has this.
    Avx512Bf16,
    Avx512Vnni,
    Avx512,
    Avx2Vnni,
    Avx2,
    NeonDot,
    Neon,
    Plain,
}

/// The registers that kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vectors {
    /// x86-64 with AVX-512 F, BW and VL.
    Avx512,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// 64-bit Arm.
    Neon,
    /// Whatever the compiler makes of plain Rust.
    Plain,
}

impl InstructionSet {
    /// Every set, the fastest first.
    #[rustfmt::skip]
    pub const ALL: [Self; 9] = [
        Self::Amx, Self::Avx512Bf16, Self::Avx512Vnni, Self::Avx512, Self::Avx2Vnni, Self::Avx2, Self::NeonDot, Self::Neon,
        Self::Plain,
    ];

    /// Whether this processor has the set.
    pub fn is_available(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Amx => Self::Avx512Vnni.is_available() && amx::is_present(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => Self::Avx512Vnni.is_available() && is_x86_feature_detected!("avx512bf16"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Vnni => avx512::is_available() && is_x86_feature_detected!("avx512vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => avx512::is_available(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2Vnni => avx2::is_available() && is_x86_feature_detected!("avxvnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => avx2::is_available(),
            #[cfg(target_arch = "aarch64")]
            Self::NeonDot => std::arch::is_aarch64_feature_detected!("dotprod"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            other => other == Self::Plain,
        }
    }

    /// Whether the next set is quicker here. Intel's vectors multiply `bf16` at half the speed of `f32`.
    pub(crate) fn is_slow(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Self::Avx512Bf16 && !avx512::is_amd();
        #[cfg(not(target_arch = "x86_64"))]
        false
    }

    /// Its registers.
    pub fn vectors(self) -> Vectors {
        match self {
            Self::Amx | Self::Avx512Bf16 | Self::Avx512Vnni | Self::Avx512 => Vectors::Avx512,
            Self::Avx2Vnni | Self::Avx2 => Vectors::Avx2,
            Self::NeonDot | Self::Neon => Vectors::Neon,
            Self::Plain => Vectors::Plain,
        }
    }

    /// Whether it adds four products of bytes in one instruction.
    pub fn has_byte_dots(self) -> bool {
        !matches!(self, Self::Avx512 | Self::Avx2 | Self::Neon | Self::Plain)
    }

    /// Whether it has a matrix unit that this process may use.
    pub(crate) fn has_tiles(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self == Self::Amx && amx::is_permitted();
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amx => "AVX-512 with AMX",
            Self::Avx512Bf16 => "AVX-512 with BF16",
            Self::Avx512Vnni => "AVX-512 with VNNI",
            Self::Avx512 => "AVX-512",
            Self::Avx2Vnni => "AVX2 with VNNI",
            Self::Avx2 => "AVX2",
            Self::NeonDot => "NEON with dot products",
            Self::Neon => "NEON",
            Self::Plain => "plain Rust",
        })
    }
}
