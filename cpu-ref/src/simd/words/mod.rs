//! Vectors of 32-bit *words*. A word holds an `f32`, a pair of `bf16`, four bytes, or packed codes of weights.

#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::{Strided, Vector};

/// Code that is written once, and compiled for each kind of [`Words`].
pub trait WordKernel {
    /// Its arguments.
    type Args;

    /// # Safety
    /// As for [`Kernel::run`](super::Kernel::run).
    unsafe fn run<V: Words>(args: &Self::Args);
}

/// A [`Vector`] of `f32` whose lanes can be taken as bits.
///
/// # Safety
/// As for [`Vector`].
pub unsafe trait Words: Vector {
    /// The vectors across a microkernel's tile.
    const ACROSS: usize;
    /// Whether both factors of [`Words::plus_byte_products`] are signed. If not, just the first is.
    const BYTES_ARE_SIGNED: bool = false;
    /// Whether an extension of the instruction set has [`Words::plus_pair_products`].
    const MULTIPLIES_PAIRS: bool = false;

    /// Runs a kernel, compiled with the instruction set.
    unsafe fn run_on_words<K: WordKernel>(args: &K::Args);

    unsafe fn splat(bits: u32) -> Self;

    /// A signed byte for each lane.
    unsafe fn load_i8(at: *const u8) -> Self;

    unsafe fn and(self, other: Self) -> Self;
    unsafe fn or(self, other: Self) -> Self;

    /// These shift by a constant number of `bits`.
    unsafe fn shift_left(self, bits: u32) -> Self;
    unsafe fn shift_right(self, bits: u32) -> Self;
    unsafe fn shift_right_signed(self, bits: u32) -> Self;

    /// These wrap.
    unsafe fn add_i32(self, other: Self) -> Self;
    unsafe fn sub_i8(self, other: Self) -> Self;

    unsafe fn min_i32(self, other: Self) -> Self;
    unsafe fn i32_to_f32(self) -> Self;

    /// Replaces each byte, which must be under 16, with that entry of the `table`.
    unsafe fn look_up(self, table: &[u8; 16]) -> Self;

    /// Adds the four products of each word's bytes to an `i32`, by the extension for that if it `HAS_DOT`. Without
    /// one it may be quicker if `b` `is_narrow`: its bytes are under 128.
    unsafe fn plus_byte_products<const HAS_DOT: bool>(self, a: Self, b: Self, is_narrow: bool) -> Self;

    /// Adds the two products of each word's `bf16`. It takes subnormal inputs and results for zero.
    #[inline(always)]
    unsafe fn plus_pair_products(self, _a: Self, _b: Self) -> Self {
        unreachable!("these vectors multiply no pairs")
    }

    /// Transposes a square of a vector's words. It reads the first `count` lines, with the last standing in for any more.
    #[inline(always)]
    unsafe fn transpose_words(from: Strided, to: Strided, count: usize) {
        Self::transpose(from, to, [count, Self::LANES]);
    }

    /// The first or second `bf16` of each word.
    #[inline(always)]
    unsafe fn widen_pair(self, is_second: bool) -> Self {
        if is_second { self.and(Self::splat(0xffff_0000)) } else { self.shift_left(16) }
    }
}
