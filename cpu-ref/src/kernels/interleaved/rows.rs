//! What is found for packed rows of A. These are plain loops, which the compiler vectorises.

use std::cell::Cell;
use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::RowScale;
use crate::simd::{WordKernel, Words};

/// Completes the [`RowScale`]s of a row of so many `bytes`, in runs of a multiple of 16. All must be valid to use.
pub struct RunArgs {
    /// Any values that are first rounded to those bytes, which sets the scales. Without them those must be set.
    pub values: Option<*const f32>,
    pub row: *mut i8,
    pub bytes: usize,
    pub run_len: usize,
    /// The byte of B that stands for zero.
    pub zero: u8,
    pub scales: *mut RowScale,
}

pub struct ScaleRuns;

const CHUNK: usize = 16;

/// Rounds `values` to `bytes`, so that the largest becomes ±127, and returns the scale. That is not finite if one of them is not.
#[inline(always)]
fn quantize(values: &[[f32; CHUNK]], bytes: &mut [[i8; CHUNK]]) -> f32 {
    /// Adding this leaves a small number's nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// 127 over this is finite.
    const LEAST: f32 = 128.0 * f32::MIN_POSITIVE;
    let mut most = [LEAST.to_bits(); CHUNK];
    for chunk in values {
        (0..CHUNK).for_each(|i| most[i] = most[i].max(chunk[i].abs().to_bits()));
    }
    let most = f32::from_bits(most.into_iter().fold(0, u32::max));
    let gain = 127.0 / most;
    for (chunk, bytes) in values.iter().zip(bytes) {
        (0..CHUNK).for_each(|i| bytes[i] = (chunk[i] * gain + ROUNDER).to_bits() as i8);
    }
    // Multiplying by a subnormal scale would be very slow.
    if most == LEAST { 0.0 } else { most / 127.0 }
}

impl WordKernel for ScaleRuns {
    type Args = RunArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(args: &RunArgs) {
        let row = from_raw_parts_mut(args.row.cast::<[i8; CHUNK]>(), args.bytes / CHUNK);
        for (run, bytes) in row.chunks_mut(args.run_len / CHUNK).enumerate() {
            let (own, len) = (args.scales.add(run), bytes.len());
            let scale = match args.values {
                Some(values) => quantize(from_raw_parts(values.add(run * args.run_len).cast(), len), bytes),
                None => (*own).scale,
            };
            let mut sums = [0i32; CHUNK];
            for chunk in &*bytes {
                (0..CHUNK).for_each(|i| sums[i] = sums[i].wrapping_add(chunk[i].into()));
            }
            let sum = sums.into_iter().fold(0, i32::wrapping_add);
            own.write(RowScale { scale, start: -i32::from(args.zero) * sum, scaled_sum: scale * sum as f32 });
        }
    }
}

/// Lowers `least` to the biased exponent of each `bf16` but zero in so many readable `words`.
pub struct LeastExponentArgs {
    pub first: *const u8,
    pub words: usize,
    pub least: *const Cell<u8>,
}

pub struct LeastExponent;

impl WordKernel for LeastExponent {
    type Args = LeastExponentArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(args: &LeastExponentArgs) {
        // Zero wraps to the highest key.
        let keys =
            from_raw_parts(args.first.cast::<u16>(), 2 * args.words).iter().map(|bits| (bits << 1).wrapping_sub(1));
        let least = &*args.least;
        least.set(least.get().min((keys.fold(u16::MAX, u16::min).saturating_add(1) >> 8) as u8));
    }
}
