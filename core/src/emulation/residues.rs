//! Exact products of integers of 55 bits, through their residues and the Chinese remainder theorem: Ozaki's second scheme.

/// The largest whose residues fit a byte, and which have no factor in common.
pub const MODULI: [u32; 14] = [256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199];

/// Their product, of 110 bits.
const PRODUCT: u128 = {
    let (mut product, mut index) = (1, 0);
    while index < MODULI.len() {
        (product, index) = (product * MODULI[index] as u128, index + 1);
    }
    product
};

/// The largest Euclidean norm of a line of integers. A dot product of two then lies well within half of [`PRODUCT`].
pub(super) const MOST_NORM: f64 = (PRODUCT / 2).isqrt() as f64 * (127.0 / 128.0);

/// What is added to an integer to make it positive.
const SHIFT: u64 = 1 << 55;

/// The bits of each limb of a sum of residues times weights, which leave room for that sum in a word.
const LIMB_BITS: u32 = 19;
const LIMBS: usize = 6;

/// What it takes to go to one modulus and back.
#[derive(Clone, Copy)]
struct Tables {
    modulus: u32,
    /// The residue of each byte's place value, in a byte.
    places: [u32; 2],
    /// What takes off the [`SHIFT`], and adds 128.
    offset: u32,
    /// The number that is one for this modulus, and zero for the others.
    weight: [u32; LIMBS],
}

const TABLES: [Tables; MODULI.len()] = {
    let (mut all, mut index) = ([Tables { modulus: 0, places: [0; 2], offset: 0, weight: [0; LIMBS] }; _], 0);
    while index < MODULI.len() {
        let (own, modulus, mut i) = (&mut all[index], MODULI[index], 0);
        let (others, mut weight) = (PRODUCT / modulus as u128, 0);
        while weight % modulus as u128 != 1 {
            weight += others;
        }
        while i < 8 {
            own.places[i / 4] |= (((1u64 << (8 * i)) % modulus as u64) as u32) << (8 * (i % 4));
            if i < LIMBS {
                own.weight[i] = (weight >> (LIMB_BITS * i as u32)) as u32 % (1 << LIMB_BITS);
            }
            i += 1;
        }
        (own.modulus, own.offset) = (modulus, 128 + modulus - (SHIFT % modulus as u64) as u32);
        index += 1;
    }
    all
};

/// An `integer` of 55 bits and a sign modulo number `index`, from -128 up, with 128 added.
///
/// `add_dot` adds the dot product of two words of unsigned bytes to a third.
#[inline(always)]
pub fn biased_residue(integer: i64, index: usize, add_dot: impl Fn(u32, u32, u32) -> u32) -> u32 {
    let (Tables { modulus, places, offset, .. }, shifted) = (TABLES[index], SHIFT.wrapping_add_signed(integer));
    let small = add_dot((shifted >> 32) as u32, places[1], add_dot(shifted as u32, places[0], offset));
    // It has 19 bits, so this quotient is exact.
    small - ((u64::from(small) * (1u64 << 32).div_ceil(modulus.into())) >> 32) as u32 * modulus
}

/// A modulus that is known only at run time.
#[derive(Clone, Copy)]
pub struct Modulus {
    value: u32,
    /// Just over 2³⁹ divided by it.
    reciprocal: u32,
    /// Its first multiple above 2³⁰.
    offset: u32,
}

impl Modulus {
    /// Number `index` of the [`MODULI`].
    #[inline(always)]
    pub fn nth(index: u32) -> Self {
        // A table would be in global memory.
        const PACKED: u128 = {
            let (mut less_one, mut i) = (0, 0);
            while i < MODULI.len() {
                (less_one, i) = (less_one | (MODULI[i] as u128 - 1) << (8 * i), i + 1);
            }
            less_one
        };
        let word = if index < 8 { PACKED as u64 } else { (PACKED >> 64) as u64 };
        let value = u32::from((word >> (index % 8 * 8)) as u8) + 1;
        let (quotient, remainder) = ((1 << 31) / value, (1 << 31) % value);
        Self { value, reciprocal: 256 * quotient + 256 * remainder / value + 1, offset: (quotient / 2 + 1) * value }
    }

    /// The least residue that is not negative of a `sum` of [so many](super::Scheme::MOST_DEPTH) products of `i8`.
    #[inline(always)]
    pub fn reduce(self, sum: i32) -> u32 {
        let positive = self.offset.wrapping_add_signed(sum);
        positive - ((u64::from(positive) * u64::from(self.reciprocal)) >> 39) as u32 * self.value
    }
}

/// The nearest `f64` to the dot product that has each `residue`, by the modulus's number.
#[inline(always)]
pub fn from_residues(residue: impl Fn(usize) -> u32) -> f64 {
    let mut limbs = [0u32; LIMBS];
    for (index, tables) in TABLES.into_iter().enumerate() {
        (0..LIMBS).for_each(|limb| limbs[limb] += residue(index) * tables.weight[limb]);
    }
    let sum = (0..LIMBS).fold(0u128, |sum, limb| sum + (u128::from(limbs[limb]) << (LIMB_BITS * limb as u32)));
    // The product is not near half of the moduli's, so a rough quotient rounds the right way.
    let quotient = ((sum >> 96) as u32 as f32 * const { ((1u128 << 96) as f64 / PRODUCT as f64) as f32 } + 0.5) as u32;
    let product = sum.wrapping_sub(u128::from(quotient) * PRODUCT) as i128;
    // A GPU converts 64 bits at most. The last of those stands for all that are dropped.
    let magnitude = product.unsigned_abs();
    let dropped = u64::BITS - ((magnitude >> 64) as u64).leading_zeros();
    let kept = (magnitude >> dropped) as u64 | u64::from(magnitude as u64 & ((1 << dropped) - 1) != 0);
    kept as f64 * f64::from_bits(u64::from(product < 0) << 63 | u64::from(1023 + dropped) << 52)
}

#[cfg(test)]
mod tests {
    use super::super::Scheme;
    use super::*;
    use crate::epilogue::RngCounter;

    fn add_dot(one: u32, other: u32, sum: u32) -> u32 {
        sum + (0..4).map(|i| u32::from(one.to_le_bytes()[i]) * u32::from(other.to_le_bytes()[i])).sum::<u32>()
    }

    /// Numbers of every length up to `most`, and those at the ends.
    fn integers(most: i128) -> impl Iterator<Item = i128> {
        let bits = |seed: u64| i128::from(RngCounter::new(seed).first);
        let drawn = (0..4000).map(move |i| (((bits(2 * i) << 62) ^ bits(2 * i + 1)) % most) >> (i % 112));
        drawn.chain([0, 1, most, most - 1]).flat_map(|value| [value, -value])
    }

    #[test]
    fn residues_of_inputs_and_of_sums_are_exact() {
        for (index, modulus) in (0..MODULI.len()).map(|index| (index, i128::from(MODULI[index]))) {
            for integer in integers(MOST_NORM as i128 + 1) {
                let biased = biased_residue(integer as i64, index, add_dot);
                assert_eq!(i128::from(biased), (integer + 128).rem_euclid(modulus), "{integer} mod {modulus}");
            }
            for sum in integers(i128::from(Scheme::MOST_DEPTH) * 128 * 128) {
                assert_eq!(i128::from(Modulus::nth(index as u32).reduce(sum as i32)), sum.rem_euclid(modulus));
            }
        }
    }

    #[test]
    fn a_product_comes_back_with_one_rounding() {
        let ties = [1, 3].map(|odd| ((1 << 53) + odd) << 50).into_iter().flat_map(|tie: i128| [tie - 1, tie, tie + 1]);
        for product in integers(((MOST_NORM + 200.0) * (MOST_NORM + 200.0)) as i128).chain(ties) {
            assert_eq!(from_residues(|index| product.rem_euclid(MODULI[index].into()) as u32), product as f64);
        }
    }
}
