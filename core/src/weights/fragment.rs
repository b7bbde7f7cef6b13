//! A lane's part of a tile of weights: how it is encoded, and how it is decoded.
//!
//! Of each 8 columns of its row, a lane has the two from `2·(lane % 4)`, as `mma` and `wgmma` take them.

use core::array::from_fn;

use super::Instructions;
use super::format::{E2M1_GAIN, Scaling, power_of_two};
use super::tiles::{Codes, GROUPS, Scales, TileFormat};
use crate::{ElementType, f16};

/// The pairs of neighbouring weights that a lane has in a group.
pub const LANE_PAIRS: usize = 4;

/// The column in its group of a `lane`'s weight number `index`.
#[inline]
pub const fn fragment_col(lane: u32, index: usize) -> u32 {
    index as u32 / 2 * 8 + lane % 4 * 2 + index as u32 % 2
}

/// Two vectors of codes, and two of its row's scalings. Words past [`TileShape::vector_words`](super::TileShape::vector_words) mean nothing.
///
/// The first vector has a word for each group. Of bytes, that has the first four weights and the second vector the
/// others. Of shorter integers, it has the top 4 bits of all eight and the second vector the rest, each a rotation
/// away from where a mantissa starts in bits 16 to 23 of an `f32`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fragment(pub [[u32; 4]; 4]);

const EACH_BYTE: u32 = 0x0101_0101;
const EACH_HALF: u32 = 0x0001_0001;
const NEGATIVE_ZEROS: u32 = 0x8000 * EACH_HALF;
/// The bytes that four short integers take in a word. Those of a pair are 16 bits apart.
const SHORT_ORDER: [usize; 4] = [0, 2, 1, 3];
/// MXFP4's numbers are this many times the `bf16` that has the same sign, and the same low bits of its exponent.
const E2M1_BF16_GAIN: f32 = (1u128 << 126) as f32;

impl TileFormat {
    /// What [`Fragment::raw_numbers`] are multiplied by, and what is then taken off, to give the numbers of the codes.
    #[inline]
    fn gain_and_bias(self) -> [f32; 2] {
        match self.codes {
            Codes::U4 | Codes::U5 | Codes::U6 => [1.0, (1 << self.codes.bits()) as f32],
            Codes::U8 => [1.0, 32768.0],
            Codes::E2M1 => [E2M1_GAIN, 0.0],
            Codes::E4M3 | Codes::E5M2 => [1.0, 0.0],
        }
    }

    /// The factor and the term that take a raw number to its weight in one multiply-add.
    #[inline]
    fn folded<I: Instructions>(self, [zero, scale, offset]: [f32; 3]) -> [f32; 2] {
        let [gain, bias] = self.gain_and_bias();
        [scale * gain, if self.codes.are_integers() { I::f32(-(bias + zero), scale, offset) } else { offset }]
    }

    /// Whether those are exact for a `scaling`. They are for real models, but for integers with `f32` scales.
    #[inline(always)]
    pub fn folds<I: Instructions>(self, scaling: &Scaling) -> bool {
        let ([scale, offset], [gain, bias], zero) = (scaling.products(), self.gain_and_bias(), scaling.zero as f32);
        let [factor, term] = self.folded::<I>([zero, scale, offset]).map(f64::from);
        let ([scale, offset], shift) = ([scale, offset].map(f64::from), f64::from(bias + zero));
        let is_exact =
            factor == scale * f64::from(gain) && term + shift * scale == offset && term - offset == -shift * scale;
        is_exact && (self.codes != Codes::E2M1 || (scale as f32 * E2M1_BF16_GAIN).is_finite())
    }

    /// Whether [`Fragment::decode_pairs`] can decode it to that `half` type.
    pub fn has_pairs(self, half: ElementType) -> bool {
        match (self.codes, self.scales) {
            (Codes::U4 | Codes::U5, Scales::Half | Scales::HalfAndZero) => self.is_folded && half.is_half(),
            (codes, _) => codes == Codes::E2M1 && half == ElementType::Bf16,
        }
    }
}

impl Fragment {
    /// The vectors for these `pairs` of codes in each group, each as two bytes.
    #[inline(always)]
    pub fn encode_codes(codes: Codes, pairs: [[u16; LANE_PAIRS]; GROUPS]) -> [[u32; 4]; 2] {
        let (mut first, mut second, low_bits) = ([0; 4], [0; 4], codes.bits() - 4);
        for group in 0..GROUPS {
            let pair = |index: usize| u32::from(pairs[group][index]);
            let apart = |index: usize| (pair(index) | pair(index) << 8) & (255 * EACH_HALF);
            match codes {
                Codes::U8 | Codes::E4M3 | Codes::E5M2 => {
                    (first[group], second[group]) = (pair(0) | pair(1) << 16, pair(2) | pair(3) << 16);
                }
                Codes::E2M1 => first[group] = apart(0) | apart(1) << 4 | apart(2) << 8 | apart(3) << 12,
                Codes::U4 | Codes::U5 | Codes::U6 => {
                    for half in 0..2 {
                        let quad = apart(2 * half) | apart(2 * half + 1) << 8;
                        let (high, low) =
                            (quad >> low_bits & (15 * EACH_BYTE), quad & (((1 << low_bits) - 1) * EACH_BYTE));
                        let (word, turn) = low_bits_place(low_bits, group, half);
                        first[group] |= high.rotate_left(3 + 4 * half as u32);
                        second[word] |= low.rotate_left(3 - low_bits + turn);
                    }
                }
            }
        }
        [first, second]
    }

    /// The vectors for these `scalings` of each half of each group.
    #[inline(always)]
    pub fn encode_scalings(format: TileFormat, scalings: &[[Scaling; 2]; GROUPS]) -> [[u32; 4]; 2] {
        let halves = |low: f32, high: f32| {
            u32::from(f16::from_f32_const(high).to_bits()) << 16 | u32::from(f16::from_f32_const(low).to_bits())
        };
        let (first, words) = (&scalings[0][0], |[x, y, z]: [u32; 3]| [[x, y, 0, 0], [z, 0, 0, 0]]);
        let (groups, bytes) = (scalings.each_ref().map(|halves| &halves[0]), u32::from_le_bytes);
        match format.scales {
            Scales::Half => words([halves(first.scale, groups[1].scale), halves(groups[2].scale, groups[3].scale), 0]),
            Scales::HalfAndOffset => [from_fn(|i| halves(groups[i].scale, groups[i].offset)), [0; 4]],
            Scales::HalfAndZero => [from_fn(|i| halves(groups[i].scale, groups[i].zero as f32)), [0; 4]],
            Scales::SubScalesAndOffsets => words([
                bytes(groups.map(|it| it.sub_scale as u8)),
                bytes(groups.map(|it| it.sub_offset as u8)),
                halves(first.scale, first.offset),
            ]),
            Scales::SubScales => {
                let of_two = |from: usize| bytes(from_fn(|i| scalings[from + i / 2][i % 2].sub_scale as u8));
                words([of_two(0), of_two(2), halves(first.scale, 0.0)])
            }
            Scales::Exponent => words([bytes(groups.map(|it| (it.scale.to_bits() >> 23) as u8)), 0, 0]),
            Scales::Single => [groups.map(|it| it.scale.to_bits()), [0; 4]],
        }
    }

    /// The zero, the scale and the offset of one `half` of a `group`.
    #[inline(always)]
    fn scaling<I: Instructions>(&self, format: TileFormat, group: usize, half: usize) -> [f32; 3] {
        let ([.., words, [last, ..]], bits) = (self.0, format.codes.bits());
        let own = if format.shares_scale { words[0] } else { words[group] };
        let widen = |word: u32, index: usize| I::widen_half((word >> (16 * index)) as u16);
        // Sub-scales that have no sign have 6 bits. A signed byte converts in one instruction.
        let byte = |word: u32, index: usize| (word >> (8 * index)) as i8;
        let middle = if format.codes.are_integers() { (1 << (bits - 1)) as f32 } else { 0.0 };
        match format.scales {
            Scales::Half => [middle, widen(words[group / 2], group % 2), -0.0],
            Scales::HalfAndOffset => [0.0, widen(own, 0), widen(own, 1)],
            Scales::HalfAndZero => [widen(own, 1), widen(own, 0), -0.0],
            Scales::SubScalesAndOffsets => {
                let [scale, offset] = from_fn(|i| widen(last, i) * f32::from(byte(words[i], group)));
                [0.0, scale, offset]
            }
            Scales::SubScales => {
                [middle, widen(last, 0) * f32::from(byte(words[group / 2], group % 2 * 2 + half)), -0.0]
            }
            Scales::Exponent => [0.0, power_of_two((byte(words[0], group) as u8).into()), -0.0],
            Scales::Single => [middle, f32::from_bits(own), -0.0],
        }
    }

    /// The short integers of one `half` of a `group`, each at the top of the low 7 bits of a byte, with other `bits` set.
    /// They are rotated down by so many `bytes`, and only those that `each` marks are kept.
    #[inline(always)]
    fn short_codes<I: Instructions>(
        &self,
        codes: Codes,
        [group, half, bytes]: [usize; 3],
        each: u32,
        bits: u32,
    ) -> u32 {
        let ([first, second, ..], low_bits, more) = (self.0, codes.bits() - 4, 8 * bytes as u32);
        let (word, turn) = low_bits_place(low_bits, group, half);
        let high = I::mask_and_set(first[group].rotate_right(4 * half as u32 + more), 0x78 * each, bits);
        high | second[word].rotate_right(turn + more) & ((8 - (8 >> low_bits)) * each)
    }

    /// MXFP4's `pair` in a `group`, as the two floats with so many `mantissa_bits` that have its signs and low bits.
    #[inline(always)]
    fn e2m1_pair(&self, group: usize, pair: usize, mantissa_bits: u32) -> u32 {
        let to = |bit: u32| self.0[0][group].rotate_left((32 + bit - 4 * pair as u32) % 32);
        to(mantissa_bits - 1) & ((7 << (mantissa_bits - 1)) * EACH_HALF) | to(12) & NEGATIVE_ZEROS
    }

    /// What the codes of one `half` of a `group` give for the least work. An integer becomes the top of a mantissa.
    #[inline(always)]
    fn raw_numbers<I: Instructions>(&self, format: TileFormat, group: usize, half: usize) -> [f32; 4] {
        let ([first, second, ..], [_, bias]) = (self.0, format.gain_and_bias());
        let (bytes, bias) = (if half == 0 { first[group] } else { second[group] }, bias.to_bits());
        let of_pairs = |pairs: [u32; 2]| from_fn(|i| I::widen_half((pairs[i / 2] >> (i % 2 * 16)) as u16));
        let placed = |bytes: u32, selector: usize| f32::from_bits(I::permute_bytes([bytes, bias], selector as u32));
        match format.codes {
            Codes::U4 | Codes::U5 | Codes::U6 => {
                let bytes =
                    self.short_codes::<I>(format.codes, [group, half, 0], EACH_BYTE, (bias >> 16 & 0x80) * EACH_BYTE);
                SHORT_ORDER.map(|byte| placed(bytes, 0x7044 | byte << 8))
            }
            Codes::U8 => from_fn(|byte| placed(bytes, 0x7404 | byte << 4)),
            Codes::E2M1 => of_pairs(from_fn(|pair| self.e2m1_pair(group, 2 * half + pair, f16::MANTISSA_DIGITS - 1))),
            Codes::E4M3 => of_pairs(from_fn(|pair| I::widen_e4m3((bytes >> (16 * pair)) as u16))),
            Codes::E5M2 => of_pairs([0x1404, 0x3424].map(|selector| I::permute_bytes([bytes, 0], selector))),
        }
    }

    /// This lane's four weights in a `slice` of 16 columns, exactly.
    ///
    /// If the format [is folded](TileFormat::folds), the bias of the raw numbers and the zero go into the offset once,
    /// and are not taken off each number. A weight of zero may then lose its sign.
    #[inline(always)]
    pub fn decode<I: Instructions>(&self, format: TileFormat, slice: usize) -> [f32; 4] {
        let (group, half) = (slice / 2, slice % 2);
        let (raw, scaling) = (self.raw_numbers::<I>(format, group, half), self.scaling::<I>(format, group, half));
        let ([gain, bias], [zero, scale, offset]) = (format.gain_and_bias(), scaling);
        let (numbers, [factor, term]) = match format.is_folded {
            true => (raw, format.folded::<I>(scaling)),
            false => (raw.map(|raw| I::f32(raw, gain, -(bias + zero))), [scale, offset]),
        };
        numbers.map(|number| I::f32(number, factor, term))
    }

    /// The same weights, each rounded once to the `output` type, in that type's own arithmetic: two to an instruction.
    /// The format must [have pairs](TileFormat::has_pairs).
    #[inline(always)]
    pub fn decode_pairs<I: Instructions>(&self, format: TileFormat, slice: usize, output: ElementType) -> [u32; 2] {
        let (group, half, both) = (slice / 2, slice % 2, |value: f32| I::round_pair(output, [value; 2]));
        let (fma, [zero, scale, _]) = (|a, b, c| I::fma_pairs(output, a, b, c), self.scaling::<I>(format, group, half));
        let times = |pair: u32, factor: f32| fma(pair, both(factor), NEGATIVE_ZEROS);
        from_fn(|pair| {
            if format.codes == Codes::E2M1 {
                let raw = self.e2m1_pair(group, 2 * half + pair, 7);
                return match format.is_folded {
                    // The gain adds to the scale's exponent.
                    true => fma(
                        raw,
                        (self.0[2][0] >> (8 * group) & 255) * (EACH_HALF << 7) + both(E2M1_BF16_GAIN) - both(1.0),
                        NEGATIVE_ZEROS,
                    ),
                    false => times(times(raw, E2M1_BF16_GAIN), scale),
                };
            }
            // The mantissa of `f16` starts three bits higher.
            let bias = (1 << (format.codes.bits() + if output == ElementType::F16 { 3 } else { 0 })) as f32;
            let raw = self.short_codes::<I>(format.codes, [group, half, pair], EACH_HALF, both(bias));
            let numbers = fma(raw, both(1.0), both(-(bias + zero)));
            if output == ElementType::F16 {
                return times(numbers, scale);
            }
            // A `bf16` lacks the scale's last three bits, but holds their product with a number exactly.
            let high = f32::from_bits(scale.to_bits() & 0xFFFF_0000);
            fma(numbers, both(high), times(numbers, scale - high))
        })
    }
}

/// The word of the second vector that has the `low_bits` of one `half` of a `group`, and how far they are rotated.
#[inline(always)]
const fn low_bits_place(low_bits: u32, group: usize, half: usize) -> (usize, u32) {
    let bit = (2 * group + half) as u32 * low_bits;
    (bit as usize / 8, bit % 8)
}
