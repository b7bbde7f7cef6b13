//! The formats of checkpoints, and what their codes and scales mean.

use core::fmt;

use super::Instructions;
use crate::ElementType;

/// A block type of GGUF, the file format of llama.cpp. A row of weights is a whole number of its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GgufType {
    /// 4 bits and a scale: 32 weights in 18 bytes.
    Q4_0,
    /// 4 bits, a scale and an offset: 32 weights in 20 bytes.
    Q4_1,
    /// 5 bits and a scale: 32 weights in 22 bytes.
    Q5_0,
    /// 5 bits, a scale and an offset: 32 weights in 24 bytes.
    Q5_1,
    /// 8 bits and a scale: 32 weights in 34 bytes.
    Q8_0,
    /// `Q4_K`: 256 weights of 4 bits in 144 bytes.
    Q4K,
    /// `Q5_K`: 256 weights of 5 bits in 176 bytes.
    Q5K,
    /// `Q6_K`: 256 weights of 6 bits in 210 bytes.
    Q6K,
}

impl GgufType {
    /// Internal, and exempt from the compatibility promise.
    #[doc(hidden)]
    pub const ALL: [Self; 8] =
        [Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0, Self::Q4K, Self::Q5K, Self::Q6K];
}

/// How a checkpoint stores weights. The first eight are those of [`GgufType`], and the 8-bit ones have `f32` scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u32)]
#[allow(missing_docs)]
pub enum Format {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q4K,
    Q5K,
    Q6K,
    Awq,
    Gptq,
    Mxfp4,
    I8,
    E4M3,
    E5M2,
    F16,
    Bf16,
    F32,
}

impl From<GgufType> for Format {
    fn from(block_type: GgufType) -> Self {
        Self::ALL[block_type as usize]
    }
}

impl Format {
    /// Every format, in the order of their numbers.
    #[rustfmt::skip]
    pub const ALL: [Self; 17] = [
        Self::Q4_0, Self::Q4_1, Self::Q5_0, Self::Q5_1, Self::Q8_0, Self::Q4K, Self::Q5K, Self::Q6K,
        Self::Awq, Self::Gptq, Self::Mxfp4, Self::I8, Self::E4M3, Self::E5M2, Self::F16, Self::Bf16, Self::F32,
    ];

    /// Its name, as lists of shapes have it.
    pub const fn name(self) -> &'static str {
        #[rustfmt::skip]
        let names = [
            "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k",
            "awq", "gptq", "mxfp4", "i8", "e4m3", "e5m2", "f16", "bf16", "f32",
        ];
        names[self as usize]
    }

    /// The weights and the bytes in a block, if it is one of GGUF's.
    #[inline]
    pub const fn gguf_block(self) -> Option<[u64; 2]> {
        Some(match self {
            Self::Q4_0 => [32, 18],
            Self::Q4_1 => [32, 20],
            Self::Q5_0 => [32, 22],
            Self::Q5_1 => [32, 24],
            Self::Q8_0 => [32, 34],
            Self::Q4K => [256, 144],
            Self::Q5K => [256, 176],
            Self::Q6K => [256, 210],
            _ => return None,
        })
    }

    /// What its n and its k are multiples of.
    pub const fn size_multiples(self) -> [u64; 2] {
        match (self, self.gguf_block()) {
            (_, Some([len, _])) => [1, len],
            (Self::Mxfp4, _) => [1, 32],
            (Self::Awq, _) => [8, 1],
            (Self::Gptq, _) => [8, 8],
            _ => [1, 1],
        }
    }

    /// The columns that share a scale in most checkpoints with so many `cols`, at most 32 where it has blocks of its own.
    pub const fn usual_group(self, cols: u64) -> u64 {
        match self {
            Self::Awq | Self::Gptq => 1 << (cols | 128).trailing_zeros(),
            Self::I8 | Self::E4M3 | Self::E5M2 => 128,
            _ => 32,
        }
    }

    /// The type of its values, if they are a matrix of one.
    #[inline]
    pub const fn element(self) -> Option<ElementType> {
        Some(match self {
            Self::I8 => ElementType::I8,
            Self::E4M3 => ElementType::F8E4M3,
            Self::E5M2 => ElementType::F8E5M2,
            Self::F16 => ElementType::F16,
            Self::Bf16 => ElementType::Bf16,
            Self::F32 => ElementType::F32,
            _ => return None,
        })
    }

    /// The format whose values are a matrix of that `element` type.
    pub fn of_element(element: ElementType) -> Option<Self> {
        Self::ALL.into_iter().find(|format| format.element() == Some(element))
    }

    /// The number that a `code` stands for, before its [`Scaling`].
    #[inline]
    pub fn number<I: Instructions>(self, code: u32) -> f32 {
        match self {
            Self::Mxfp4 => I::widen_half(((code & 7) << 9 | (code & 8) << 12) as u16) * E2M1_GAIN,
            Self::E4M3 => I::widen_half(I::widen_e4m3(code as u16) as u16),
            Self::E5M2 => I::widen_half((code << 8) as u16),
            Self::F16 => I::widen_half(code as u16),
            Self::Bf16 => f32::from_bits(code << 16),
            Self::F32 => f32::from_bits(code),
            _ => code as i32 as f32,
        }
    }
}

/// MXFP4's numbers are this many times the `f16` that has the same sign, and the same low bits of its exponent.
pub(super) const E2M1_GAIN: f32 = (1 << 14) as f32;

/// MXFP4's scale with that `exponent`.
#[inline]
pub(super) fn power_of_two(exponent: u32) -> f32 {
    // The lowest is subnormal, and the highest stands for NaN.
    f32::from_bits(exponent << 23 | if exponent.wrapping_sub(1) >= 254 { 1 << 22 } else { 0 })
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What neighbouring weights share: each is `(number − zero) · scale · sub_scale + offset · sub_offset`.
///
/// Where there is an offset both products are exact, so a weight is rounded just once.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Scaling {
    pub zero: u32,
    pub scale: f32,
    pub sub_scale: i32,
    pub offset: f32,
    pub sub_offset: u32,
}

impl Scaling {
    /// One with no offset. Adding −0 changes no number.
    #[inline]
    pub const fn new(zero: u32, scale: f32) -> Self {
        Self { zero, scale, sub_scale: 1, offset: -0.0, sub_offset: 1 }
    }

    /// The whole scale, and the whole offset.
    #[inline]
    pub fn products(&self) -> [f32; 2] {
        [self.scale * self.sub_scale as f32, self.offset * self.sub_offset as f32]
    }

    /// The weight of a `number`.
    #[inline]
    pub fn apply(&self, number: f32) -> f32 {
        let [scale, offset] = self.products();
        (number - self.zero as f32) * scale + offset
    }
}
