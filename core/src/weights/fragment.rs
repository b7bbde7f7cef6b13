//! A lane's part of a tile of weights: how it is encoded, and how it is decoded.
//!
//! Of each 8 columns of its row, a lane has the two from `2·(lane % 4)`, as `mma` and `wgmma` take them.

use core::array::from_fn;

use super::Instructions;
use super::format::{E2M1_GAIN, Scaling, power_of_two};
use super::tiles::{Codes, GROUPS, Scales, TileFormat};
use crate::f16;

/// The weights that a lane has in a group.
pub const LANE_WEIGHTS: usize = 8;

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
    pub fn folds<I: Instructions>(self, scaling: &Scaling) -> bool {
        let ([scale, offset], [gain, bias], zero) = (scaling.products(), self.gain_and_bias(), scaling.zero as f32);
        let [factor, term] = self.folded::<I>([zero, scale, offset]).map(f64::from);
        let ([scale, offset], shift) = ([scale, offset].map(f64::from), f64::from(bias + zero));
        factor == scale * f64::from(gain) && term + shift * scale == offset && term - offset == -shift * scale
    }
}

impl Fragment {
    /// The one with these `codes`, and these `scalings` for each half of each group.
    #[inline(always)]
    pub fn encode(format: TileFormat, codes: [[u8; LANE_WEIGHTS]; GROUPS], scalings: [[u32; 4]; 2]) -> Self {
        let (mut first, mut second, low_bits) = ([0; 4], [0; 4], format.codes.bits() - 4);
        for (group, codes) in codes.into_iter().enumerate() {
            let quads: [u32; 2] = from_fn(|half| u32::from_le_bytes(from_fn(|i| codes[4 * half + i])));
            match format.codes {
                Codes::U8 | Codes::E4M3 | Codes::E5M2 => [first[group], second[group]] = quads,
                Codes::E2M1 => {
                    first[group] = (0..8).fold(0, |word, i| word | u32::from(codes[i]) << (i % 2 * 16 + i / 2 * 4));
                }
                Codes::U4 | Codes::U5 | Codes::U6 => {
                    for (half, quad) in quads.into_iter().enumerate() {
                        let (word, turn) = low_bits_place(low_bits, group, half);
                        first[group] |= (quad >> low_bits & 15 * EACH_BYTE).rotate_left(3 + 4 * half as u32);
                        second[word] |=
                            ((quad & ((1 << low_bits) - 1) * EACH_BYTE) << (3 - low_bits)).rotate_left(turn);
                    }
                }
            }
        }
        Self([first, second, scalings[0], scalings[1]])
    }

    /// The vectors for these `scalings` of each half of each group.
    #[inline(always)]
    pub fn encode_scalings(format: TileFormat, scalings: &[[Scaling; 2]; GROUPS]) -> [[u32; 4]; 2] {
        let halves = |low: f32, high: f32| {
            u32::from(f16::from_f32_const(high).to_bits()) << 16 | u32::from(f16::from_f32_const(low).to_bits())
        };
        let of_groups = |word: &dyn Fn(&Scaling) -> u32| [from_fn(|group| word(&scalings[group][0])), [0; 4]];
        let bytes = |byte: &dyn Fn(usize) -> u32| u32::from_le_bytes(from_fn(|i| byte(i) as u8));
        let (of_group, first) = (|group: usize| &scalings[group][0], &scalings[0][0]);
        let words = |[x, y, z]: [u32; 3]| [[x, y, 0, 0], [z, 0, 0, 0]];
        match format.scales {
            Scales::Half => words(from_fn(|i| halves(of_group(2 * i % 4).scale, of_group(2 * i % 4 + 1).scale))),
            Scales::HalfAndOffset => of_groups(&|it| halves(it.scale, it.offset)),
            Scales::HalfAndZero => of_groups(&|it| halves(it.scale, it.zero as f32)),
            Scales::SubScalesAndOffsets => words([
                bytes(&|group| of_group(group).sub_scale as u32),
                bytes(&|group| of_group(group).sub_offset),
                halves(first.scale, first.offset),
            ]),
            Scales::SubScales => {
                let of_two = |from: usize| bytes(&|i| scalings[from + i / 2][i % 2].sub_scale as u32);
                words([of_two(0), of_two(2), halves(first.scale, 0.0)])
            }
            Scales::Exponent => words([bytes(&|group| of_group(group).scale.to_bits() >> 23), 0, 0]),
            Scales::Single => of_groups(&|it| it.scale.to_bits()),
        }
    }

    /// The zero, the scale and the offset of one `half` of a `group`.
    #[inline(always)]
    fn scaling<I: Instructions>(&self, format: TileFormat, group: usize, half: usize) -> [f32; 3] {
        let ([.., words, [last, ..]], bits) = (self.0, format.codes.bits());
        let own = if format.shares_scale { words[0] } else { words[group] };
        let widen = |word: u32, index: usize| I::widen_half((word >> (16 * index)) as u16);
        let byte = |word: u32, index: usize| (word >> (8 * index)) as u8;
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
                [middle, widen(last, 0) * f32::from(byte(words[group / 2], group % 2 * 2 + half) as i8), -0.0]
            }
            Scales::Exponent => [0.0, power_of_two(byte(words[0], group).into()), -0.0],
            Scales::Single => [middle, f32::from_bits(own), -0.0],
        }
    }

    /// What the codes of one `half` of a `group` give for the least work. An integer becomes the top of a mantissa.
    #[inline(always)]
    fn raw_numbers<I: Instructions>(&self, format: TileFormat, group: usize, half: usize) -> [f32; 4] {
        let ([first, second, ..], [_, bias]) = (self.0, format.gain_and_bias());
        let (bytes, bias) = (if half == 0 { first[group] } else { second[group] }, bias.to_bits());
        let of_pairs = |pairs: [u32; 2]| from_fn(|i| I::widen_half((pairs[i / 2] >> (i % 2 * 16)) as u16));
        let placed = |bytes: u32, selector: u32, place: u32| {
            from_fn(|i| f32::from_bits(I::permute_bytes([bytes, bias], selector | (i as u32) << (4 * place))))
        };
        let of_short = |low_bits: u32| {
            let (word, turn) = low_bits_place(low_bits, group, half);
            let high = first[group].rotate_right(4 * half as u32) & 0x78 * EACH_BYTE | (bias >> 16 & 0x80) * EACH_BYTE;
            placed(high | second[word].rotate_right(turn) & (8 - (8 >> low_bits)) * EACH_BYTE, 0x7044, 2)
        };
        match format.codes {
            Codes::U4 => of_short(0),
            Codes::U5 => of_short(1),
            Codes::U6 => of_short(2),
            Codes::U8 => placed(bytes, 0x7404, 1),
            Codes::E2M1 => of_pairs(from_fn(|pair| {
                let to = |bit: u32| first[group].rotate_left((32 + bit - 4 * (2 * half + pair) as u32) % 32);
                to(9) & 0x0E00_0E00 | to(12) & 0x8000_8000
            })),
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
}

/// The word of the second vector that has the `low_bits` of one `half` of a `group`, and how far they are rotated.
#[inline(always)]
const fn low_bits_place(low_bits: u32, group: usize, half: usize) -> (usize, u32) {
    let bit = (2 * group + half) as u32 * low_bits;
    (bit as usize / 8, bit % 8)
}
