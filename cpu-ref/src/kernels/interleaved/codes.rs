//! How a panel holds its words: whole, or packed in fewer bits.
//!
//! A *step* is the fewest words that fill whole lines, and at least four. A word's bytes keep their places when it is
//! packed, so a shift and a mask restore it.

use oxgemm_core::f16;
use oxgemm_core::weights::Format;

use crate::simd::{CACHE_LINE, Strided, Words, prefetch_l2};

/// The kinds of codes. Each has a type of the same name, for kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codes {
    /// Unsigned integers. Two words share the bytes of a line for their low four bits, and a step's last line has any others.
    Nibbles,
    FiveBits,
    SixBits,
    Bytes,
    /// Nibbles of MXFP4. They are read as integers: twice their numbers, plus 12.
    E2m1,
    /// Bytes of FP8.
    E4m3,
    E5m2,
    /// A line half as long for each value of k.
    F16,
    /// Pairs, which are read as two words of `f32`.
    Bf16,
    F32,
}

impl Codes {
    /// Those for weights of that `format`, and the one that stands for zero.
    pub const fn of(format: Format) -> (Self, u8) {
        match format {
            Format::Q4_0 => (Self::Nibbles, 8),
            Format::Q4_1 | Format::Q4K | Format::Awq | Format::Gptq => (Self::Nibbles, 0),
            Format::Q5_0 => (Self::FiveBits, 16),
            Format::Q5_1 | Format::Q5K => (Self::FiveBits, 0),
            Format::Q6K => (Self::SixBits, 32),
            Format::Q8_0 | Format::I8 => (Self::Bytes, 128),
            Format::Mxfp4 => (Self::E2m1, 12),
            Format::E4M3 => (Self::E4m3, 0),
            Format::E5M2 => (Self::E5m2, 0),
            Format::F16 => (Self::F16, 0),
            Format::Bf16 => (Self::Bf16, 0),
            Format::F32 => (Self::F32, 0),
        }
    }

    /// The bits of each.
    pub const fn bits(self) -> usize {
        match self {
            Self::Nibbles | Self::E2m1 => 4,
            Self::FiveBits => 5,
            Self::SixBits => 6,
            Self::Bytes | Self::E4m3 | Self::E5m2 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::F32 => 32,
        }
    }

    pub const fn are_integers(self) -> bool {
        self.bits() <= 8 && !matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// Whether they are the weights themselves, with no scales.
    pub const fn are_dense(self) -> bool {
        self.bits() > 8
    }

    /// The words in a step.
    pub const fn step_words(self) -> usize {
        if self.bits() == 5 { 8 } else { 4 }
    }

    /// The lines of a step.
    pub const fn step_lines(self) -> usize {
        if matches!(self, Self::Bf16) {
            2
        } else {
            self.step_words() * (if self.are_dense() { 8 } else { self.bits() }) / 8
        }
    }

    /// The bytes of a column in a line.
    pub const fn lane_bytes(self) -> usize {
        if matches!(self, Self::F16) { 2 } else { 4 }
    }
}

/// [`Codes`] as a type.
pub trait Reader {
    const CODES: Codes;

    /// Word number `i`, a constant, of a vector of columns that have these `lines` in a step.
    #[inline(always)]
    unsafe fn word<V: Words>(lines: Strided, i: usize) -> V {
        const E2M1: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];
        match Self::CODES {
            Codes::Nibbles => nibbles(lines, i),
            Codes::E2m1 => nibbles::<V>(lines, i).look_up(&E2M1),
            Codes::FiveBits | Codes::SixBits => {
                let (bits, last) =
                    (Self::CODES.bits() as u32 - 4, V::load::<f32>(lines.nth(Self::CODES.step_lines() - 1)));
                let first = i as u32 * bits;
                let high = if first < 4 { last.shift_left(4 - first) } else { last.shift_right(first - 4) };
                nibbles::<V>(lines, i).or(high.and(V::splat(0x1010_1010 * ((1 << bits) - 1))))
            }
            Codes::F16 => V::load::<f16>(lines.nth(i)),
            Codes::Bf16 => V::load::<f32>(lines.nth(i / 2)).widen_pair(i % 2 == 1),
            Codes::Bytes | Codes::E4m3 | Codes::E5m2 | Codes::F32 => V::load::<f32>(lines.nth(i)),
        }
    }

    /// The weights for a `byte` of a `word` of codes, from which the zero has been taken.
    #[inline(always)]
    unsafe fn weights<V: Words>(word: V, byte: u32, [scales, offsets]: [V; 2]) -> V {
        let top = word.shift_left(24 - 8 * byte);
        let numbers = match Self::CODES {
            Codes::E4m3 => widen_fp8(top, 4),
            Codes::E5m2 => widen_fp8(top, 5),
            _ => top.shift_right_signed(24).i32_to_f32(),
        };
        offsets.plus_product(numbers, scales)
    }

    /// Prefetches what lies so many bytes `ahead` of the `lines` of so many `cols` in a step.
    #[inline(always)]
    fn prefetch(lines: Strided, cols: usize, ahead: isize) {
        for line in 0..Self::CODES.step_lines() {
            for part in 0..(cols * Self::CODES.lane_bytes()).div_ceil(CACHE_LINE) {
                prefetch_l2(lines.nth(line).wrapping_offset(ahead).wrapping_add(part * CACHE_LINE));
            }
        }
    }
}

#[inline(always)]
unsafe fn nibbles<V: Words>(lines: Strided, i: usize) -> V {
    V::load::<f32>(lines.nth(i / 2)).shift_right(i as u32 % 2 * 4).and(V::splat(0x0f0f_0f0f))
}

/// The `f32` of the FP8 at the top of each word, which has so many bits of `exponent` and is finite.
#[inline(always)]
unsafe fn widen_fp8<V: Words>(word: V, exponent: u32) -> V {
    let bias = (1 << (exponent - 1)) - 1;
    let normal = word.and(V::splat(0x7f00_0000)).shift_right(8 - exponent).add_i32(V::splat((127 - bias) << 23));
    // This is the lesser just where the code is subnormal. Scaling a subnormal `f32` would be very slow.
    let subnormal = V::splat(1 << 31 | (128 - bias) << 23).plus_product(normal, V::splat(2f32.to_bits()));
    normal.min_i32(subnormal).or(word.and(V::splat(1 << 31)))
}

macro_rules! readers {
    ($($name:ident)*) => {$(
        pub struct $name;
        impl Reader for $name {
            const CODES: Codes = Codes::$name;
        }
    )*};
}
readers!(Nibbles FiveBits SixBits Bytes E2m1 E4m3 E5m2 F16 Bf16 F32);

/// Evaluates `$body` with `$reader` as the type for `$codes`, which must be among the `$name`s.
macro_rules! with_codes {
    ($codes:expr; $($name:ident)*; $reader:ident => $body:expr) => {
        match $codes {
            $(Codes::$name => {
                type $reader = codes::$name;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("no such kernel reads {other:?}"),
        }
    };
}
pub(super) use with_codes;
