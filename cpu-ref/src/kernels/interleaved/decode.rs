//! Decodes a panel of weights to whole words, once for all the rows of A.

use std::marker::PhantomData;

use super::codes::Reader;
use super::{Panel, Runs};
use crate::simd::{Strided, WordKernel, Words};

/// What the words are to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decoded {
    /// The codes, less this one. They must be integers.
    Bytes(u8),
    /// The weights, rounded to `bf16`. They must not be dense.
    Pairs,
    /// The weights.
    Singles,
}

/// Decodes so many `words` of codes into lines of as many columns, with no gaps. All must be valid to use.
pub struct DecodeArgs {
    pub from: Panel,
    /// Unless the codes are dense or stay bytes, these must be whole and have been decoded.
    pub runs: Runs,
    pub words: usize,
    pub to: *mut u8,
    pub decoded: Decoded,
}

pub struct Decode<C>(PhantomData<C>);

// The modes of `lines`, as in `Decoded`.
const BYTES: usize = 1;
const PAIRS: usize = 2;
const SINGLES: usize = 4;

/// Rounds to `bf16`, in the high half of each word. No value may be NaN.
#[inline(always)]
unsafe fn round<V: Words>(values: V) -> V {
    values.add_i32(values.shift_right(16).and(V::splat(1))).add_i32(V::splat(0x7fff))
}

impl<C: Reader> Decode<C> {
    /// A line of whole codes gives so many `LINES`.
    #[inline(always)]
    unsafe fn lines<V: Words, const LINES: usize>(
        &DecodeArgs { mut from, runs, words, mut to, .. }: &DecodeArgs,
        zero: u8,
    ) {
        let (step_words, zero) = (C::CODES.step_words(), V::splat(u32::from_ne_bytes([zero; 4])));
        for word in (0..words).step_by(step_words) {
            for vector in 0..from.cols / V::LANES {
                let (col, lines) = (vector * V::LANES, from.lines(vector * V::LANES, C::CODES.lane_bytes()));
                let scaling = if LINES == BYTES {
                    [zero; 2]
                } else {
                    runs.load_decoded(col, word >> runs.words.ilog2(), runs.record.stores_offset)
                };
                let to = Strided::new(to.add(4 * col), 4 * from.cols as isize);
                C::prefetch(lines, V::LANES, from.prefetch_offset);
                for i in 0..step_words {
                    let word = C::word::<V>(lines, i);
                    let word = if C::CODES.are_integers() { word.sub_i8(zero) } else { word };
                    for line in 0..LINES as u32 {
                        let decoded = match LINES {
                            BYTES => word,
                            SINGLES => C::weights(word, line, scaling),
                            _ => {
                                let low = round(C::weights(word, 2 * line, scaling)).shift_right(16);
                                low.or(round(C::weights(word, 2 * line + 1, scaling)).widen_pair(true))
                            }
                        };
                        decoded.store::<f32>(to.nth(i * LINES + line as usize));
                    }
                }
            }
            (from.first, to) = (
                from.first.wrapping_add(C::CODES.step_lines() * from.pitch),
                to.add(step_words * LINES * 4 * from.cols),
            );
        }
    }
}

impl<C: Reader> WordKernel for Decode<C> {
    type Args = DecodeArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(args: &DecodeArgs) {
        match args.decoded {
            _ if const { C::CODES.are_dense() } => Self::lines::<V, BYTES>(args, 0),
            Decoded::Bytes(zero) if const { C::CODES.are_integers() } => Self::lines::<V, BYTES>(args, zero),
            Decoded::Pairs if const { V::MULTIPLIES_PAIRS } => Self::lines::<V, PAIRS>(args, args.from.zero),
            Decoded::Singles if const { !C::CODES.are_dense() } => Self::lines::<V, SINGLES>(args, args.from.zero),
            _ => unreachable!("no unit takes such words"),
        }
    }
}
