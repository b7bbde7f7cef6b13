//! Stochastic rounding, in arithmetic that gives the same bits on every device.

use crate::ElementType;

/// A counter for each element of C, from which its random bits are hashed.
///
/// It is linear in the entry, the row and the column, as an address is. So it follows the element that the user means
/// through transposes and panels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct RngCounter {
    /// The first element's counter.
    pub first: u64,
    /// What a step along the entries, the rows and the columns adds.
    pub steps: [u64; 3],
    /// The address of a seed that is yet to be [added](RngCounter::seeded), or zero.
    pub stored_seed: u64,
}

impl RngCounter {
    /// The counters for `seed`.
    pub fn new(seed: u64) -> Self {
        // The fractions of √2, √3 and √5, made odd. No small multiples of them cancel.
        let steps = [0x6A09_E667_F3BC_C909, 0xBB67_AE85_84CA_A73B, 0x3C6E_F372_FE94_F82B];
        Self { first: 0, steps, stored_seed: 0 }.seeded(seed)
    }

    /// The counters for the seed at `address`, in the memory of the device that runs the call.
    pub fn stored(address: u64) -> Self {
        Self { stored_seed: address, ..Self::new(0) }
    }

    /// The counters with `seed` added. A seed of zero adds nothing.
    #[inline]
    #[must_use]
    pub fn seeded(self, mut seed: u64) -> Self {
        // SplitMix64's mixer, so that neighbouring seeds share nothing.
        for (shift, factor) in [(30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB), (31, 1)] {
            seed = (seed ^ (seed >> shift)).wrapping_mul(factor);
        }
        Self { first: self.first.wrapping_add(seed), stored_seed: 0, ..self }
    }

    /// The counters from an entry, a row and a column on.
    #[inline]
    #[must_use]
    pub fn skip(self, [entry, row, col]: [u64; 3]) -> Self {
        let [apart, down, across] = self.steps;
        let skipped =
            entry.wrapping_mul(apart).wrapping_add(row.wrapping_mul(down)).wrapping_add(col.wrapping_mul(across));
        Self { first: self.first.wrapping_add(skipped), ..self }
    }

    /// The counters of `Cᵀ`.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { steps: [self.steps[0], self.steps[2], self.steps[1]], ..self }
    }
}

/// Two rounds of Chris Wellons's `lowbias32`, the second with the counter's other half.
#[inline(always)]
fn random_bits(counter: u64) -> u32 {
    let mut bits = (counter >> 32) as u32;
    bits = (bits ^ (bits >> 16)).wrapping_mul(0x7FEB_352D) ^ counter as u32;
    bits = (bits ^ (bits >> 15)).wrapping_mul(0x846C_A68B);
    bits ^ (bits >> 16)
}

/// One of the two numbers of the 16-bit type `output` that lie around `value`, each the likelier the nearer it is.
///
/// The next number after the type's largest stands for infinity, which it becomes when it is stored.
#[inline(always)]
pub fn round_stochastically(value: f32, output: ElementType, counter: u64) -> f32 {
    const SIGN: u32 = 1 << 31;
    let (bits, random) = (value.to_bits(), random_bits(counter));
    let size = f32::from_bits(bits & !SIGN);
    let dropped = if output == ElementType::F16 { 13 } else { 16 };
    let normal = bits.wrapping_add(random >> (32 - dropped)) >> dropped << dropped;

    // Below 2⁻¹⁴ the numbers of `f16` are evenly spaced. In an `f32` between 2⁻¹⁴ and 2⁻¹³ they are 13 bits apart.
    const LEAST_NORMAL: f32 = 1.0 / 16384.0;
    let lifted = ((size + LEAST_NORMAL).to_bits().wrapping_add(random >> 19)) >> 13 << 13;
    let subnormal = (f32::from_bits(lifted) - LEAST_NORMAL).to_bits() | (bits & SIGN);

    let rounded = if output == ElementType::F16 && size < LEAST_NORMAL { subnormal } else { normal };
    if size < f32::INFINITY { f32::from_bits(rounded) } else { value }
}
