//! A layer's n×k weights: the formats that checkpoints store them in, and those that each device multiplies fastest.
//!
//! A format is a decoder. [`Source`] reads any weight of any checkpoint, and [`Tiles`] holds the same codes and scales
//! in the order in which tensor cores take them. Both are plain functions that the host and the kernels compile.

mod format;
mod fragment;
mod source;
mod tiles;

pub use self::format::*;
pub use self::fragment::*;
pub use self::source::*;
pub use self::tiles::*;
use crate::ElementType;
use crate::types::Fused;

/// Weights in the memory of whichever device runs a problem. Rows are numbered through all the entries of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum StoredWeights {
    Source(Source),
    Tiles(Tiles),
    Interleaved(Interleaved),
}

/// Weights in the order in which a CPU multiplies them: in panels of 64 rows, each with its codes and then its scales.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interleaved {
    /// The format that they came in.
    pub format: Format,
    /// The address of the first panel.
    pub address: u64,
    /// The rows of an entry, with those that fill its last panel.
    pub entry_rows: u64,
    /// Its columns.
    pub cols: u64,
    /// Those that share a scale.
    pub run_len: u64,
    /// The address of a `u32` for each place in a row of each entry, which is the column there. Zero if those are in order.
    pub order: u64,
    /// The least biased exponent of any weight but zero, if they are `bf16`.
    pub least_exponent: u8,
}

impl StoredWeights {
    /// The format that they came in.
    pub fn format(&self) -> Format {
        match self {
            Self::Source(source) => source.format,
            Self::Tiles(tiles) => tiles.source_format,
            Self::Interleaved(weights) => weights.format,
        }
    }

    /// Their tiles, if they are in those.
    pub fn tiles(&self) -> Option<&Tiles> {
        if let Self::Tiles(tiles) = self { Some(tiles) } else { None }
    }
}

/// What decoding needs that each device has instructions of its own for.
pub trait Instructions: Fused {
    /// The value at `address`.
    ///
    /// # Safety
    /// It must be readable and, on a GPU, aligned. `T` must be an unsigned integer.
    unsafe fn read<T: Copy>(address: u64) -> T;

    /// The `f16` with these `bits`.
    fn widen_half(bits: u16) -> f32;

    /// Two `f8e4m3` as two `f16`.
    fn widen_e4m3(pair: u16) -> u32;

    /// For each hexadecimal digit of the `selector`, that byte of the eight in `words`.
    fn permute_bytes(words: [u32; 2], selector: u32) -> u32;

    /// `word & mask | bits`, in one instruction even if both are constants.
    fn mask_and_set(word: u32, mask: u32, bits: u32) -> u32;

    /// Two `values`, rounded to a pair of that `half` type.
    fn round_pair(half: ElementType, values: [f32; 2]) -> u32;

    /// `a·b + c` for both numbers of such pairs.
    fn fma_pairs(half: ElementType, a: u32, b: u32, c: u32) -> u32;
}

/// Those of any CPU.
#[cfg(not(target_arch = "nvptx64"))]
pub struct HostInstructions;

#[cfg(not(target_arch = "nvptx64"))]
mod host {
    use super::*;
    use crate::{bf16, f8e4m3, f16};

    /// The products that decoding adds to are exact in `f64`.
    impl Fused for HostInstructions {
        #[inline]
        fn f32(a: f32, b: f32, c: f32) -> f32 {
            Self::f64(a.into(), b.into(), c.into()) as f32
        }

        #[inline]
        fn f64(a: f64, b: f64, c: f64) -> f64 {
            a * b + c
        }
    }

    impl Instructions for HostInstructions {
        #[inline]
        unsafe fn read<T: Copy>(address: u64) -> T {
            // SAFETY: the caller's.
            unsafe { core::ptr::with_exposed_provenance::<T>(address as usize).read_unaligned() }
        }

        #[inline]
        fn widen_half(bits: u16) -> f32 {
            f16::from_bits(bits).to_f32_const()
        }

        fn widen_e4m3(pair: u16) -> u32 {
            let [low, high] = pair.to_le_bytes().map(|byte| f16::from_f32(f8e4m3::from_bits(byte).to_f32()).to_bits());
            u32::from(high) << 16 | u32::from(low)
        }

        fn permute_bytes([low, high]: [u32; 2], selector: u32) -> u32 {
            let bytes = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
            u32::from_le_bytes(core::array::from_fn(|i| bytes[selector as usize >> (4 * i) & 7]))
        }

        fn mask_and_set(word: u32, mask: u32, bits: u32) -> u32 {
            word & mask | bits
        }

        fn round_pair(half: ElementType, values: [f32; 2]) -> u32 {
            let [low, high] = values.map(|value| match half {
                ElementType::F16 => f16::from_f32(value).to_bits(),
                _ => bf16::from_f32(value).to_bits(),
            });
            u32::from(high) << 16 | u32::from(low)
        }

        /// Those that decoding asks for are exact in `f32`.
        fn fma_pairs(half: ElementType, a: u32, b: u32, c: u32) -> u32 {
            let widen = |bits: u32| match half {
                ElementType::F16 => Self::widen_half(bits as u16),
                _ => f32::from_bits(bits << 16),
            };
            Self::round_pair(half, [0, 16].map(|at| Self::f32(widen(a >> at), widen(b >> at), widen(c >> at))))
        }
    }
}
