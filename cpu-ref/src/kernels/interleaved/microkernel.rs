//! The microkernel for vectors: a tile of C in registers, to which each word adds an outer product.
//!
//! It unpacks B's codes as it goes, which is the quickest way for a few rows.

use std::marker::PhantomData;

use super::codes::{Codes, Reader};
use super::{BlockArgs, MAX_DECODING_ROWS, TILE_LEN, Upcoming};
use crate::matrix::chunks;
use crate::simd::{Strided, WordKernel, Words, opaque, prefetch};

/// The rows of the tallest tile, and the vectors across the widest.
pub const MAX_ROWS: usize = 6;
const MAX_ACROSS: usize = 4;

/// A way to add the products of two words to a sum.
pub trait Products {
    const ARE_INTEGERS: bool = false;
    /// Whether it only serves vectors that [multiply pairs](Words::MULTIPLIES_PAIRS).
    const ARE_PAIRS: bool = false;
    /// The registers that it takes for itself, beside a word of A and the words of B.
    const SPARE_REGISTERS: usize = 0;

    unsafe fn add<V: Words>(sums: V, a: V, b: V, codes: Codes) -> V;
}

pub struct Fma;
pub struct WidenedPairs;
pub struct PairProducts;
pub struct ByteProducts<const HAS_DOT: bool>;

impl Products for Fma {
    #[inline(always)]
    unsafe fn add<V: Words>(sums: V, a: V, b: V, _: Codes) -> V {
        sums.plus_product(a, b)
    }
}

impl Products for WidenedPairs {
    const ARE_PAIRS: bool = true;
    const SPARE_REGISTERS: usize = 6;

    #[inline(always)]
    unsafe fn add<V: Words>(sums: V, a: V, b: V, _: Codes) -> V {
        sums.plus_product(a.widen_pair(false), b.widen_pair(false)).plus_product(a.widen_pair(true), b.widen_pair(true))
    }
}

impl Products for PairProducts {
    const ARE_PAIRS: bool = true;

    #[inline(always)]
    unsafe fn add<V: Words>(sums: V, a: V, b: V, _: Codes) -> V {
        sums.plus_pair_products(a, b)
    }
}

impl<const HAS_DOT: bool> Products for ByteProducts<HAS_DOT> {
    const ARE_INTEGERS: bool = true;
    const SPARE_REGISTERS: usize = if HAS_DOT { 0 } else { 5 };

    #[inline(always)]
    unsafe fn add<V: Words>(sums: V, a: V, b: V, codes: Codes) -> V {
        sums.plus_byte_products::<HAS_DOT>(a, b, codes.bits() < 8)
    }
}

/// The two loops around the tiles of a block, whose B has codes `C`.
pub struct Microkernel<P, C>(PhantomData<(P, C)>);

impl<P: Products, C: Reader> WordKernel for Microkernel<P, C> {
    type Args = BlockArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(args: &BlockArgs) {
        if const { (P::ARE_PAIRS && !V::MULTIPLIES_PAIRS) || (Self::UNPACKS && V::ACROSS == 1) } {
            unreachable!("these vectors have no such kernel");
        } else {
            let (cols, mut col) = (args.b.cols, 0);
            while col < cols {
                if const { V::ACROSS * V::LANES > TILE_LEN && !Self::UNPACKS } && cols - col < V::ACROSS * V::LANES {
                    Self::column_of_tiles::<V, true>(args, col);
                    col += V::LANES;
                } else {
                    Self::column_of_tiles::<V, false>(args, col);
                    col += V::ACROSS * V::LANES;
                }
            }
        }
    }
}

impl<P: Products, C: Reader> Microkernel<P, C> {
    /// Whether the codes are not yet the words that are multiplied.
    const UNPACKS: bool = C::CODES.bits() != if P::ARE_INTEGERS { 8 } else { 32 };

    /// The most rows that leave the registers that are needed.
    const fn max_rows<V: Words>() -> usize {
        let vectors_for_codes = match C::CODES.are_dense() || P::ARE_INTEGERS {
            true if Self::UNPACKS => 2,
            true => 0,
            false => 4,
        };
        (V::REGISTERS - 1 - P::SPARE_REGISTERS) / V::ACROSS - 1 - vectors_for_codes
    }

    /// Covers all rows, from that `col` on. A tile that `IS_THIN` is one vector across.
    #[inline(always)]
    unsafe fn column_of_tiles<V: Words, const IS_THIN: bool>(args: &BlockArgs, col: usize) {
        let (mut tile, mut left) = (TileArgs { block: *args, col }, args.rows);
        let mut upcoming = if col == 0 { args.upcoming } else { Upcoming::NONE };
        let for_six_rows = if upcoming.count > 0 { (6 * upcoming.count).div_ceil(left) } else { 0 };
        while left > 0 {
            // Two tiles of four are quicker than ones of six and two.
            let (rows, kernel): (usize, unsafe fn(&TileArgs)) = match left {
                6 | 9.. if const { Self::max_rows::<V>() >= 6 } => (6, V::run_on_words::<Tile<P, C, 6, IS_THIN>>),
                4.. if const { Self::max_rows::<V>() >= 4 } => (4, V::run_on_words::<Tile<P, C, 4, IS_THIN>>),
                2.. => (2, V::run_on_words::<Tile<P, C, 2, IS_THIN>>),
                _ => (1, V::run_on_words::<Tile<P, C, 1, IS_THIN>>),
            };
            tile.block.upcoming = upcoming.take(for_six_rows);
            kernel(&tile);
            let block = &mut tile.block;
            (block.a, block.c) = (block.a.wrapping_add(rows * args.a_pitch), block.c.wrapping_add(rows * args.c_pitch));
            (block.b.prefetch_offset, left) = (0, left - rows);
        }
    }
}

/// The first rows of a block, from a column on.
struct TileArgs {
    block: BlockArgs,
    col: usize,
}

struct Tile<P, C, const ROWS: usize, const IS_THIN: bool>(PhantomData<(P, C)>);

type Sums<V, const ROWS: usize> = [[V; MAX_ACROSS]; ROWS];

impl<P: Products, C: Reader, const ROWS: usize, const IS_THIN: bool> Tile<P, C, ROWS, IS_THIN> {
    const DECODES_SCALES: bool = ROWS <= MAX_DECODING_ROWS;

    const fn across<V: Words>() -> usize {
        if IS_THIN { 1 } else { V::ACROSS }
    }

    /// Adds the products of so many `words` of codes, at least a step, to `sums`, and moves the addresses of `a` and `b` on.
    /// Codes that become `f32` have that `scaling`.
    #[inline(always)]
    unsafe fn accumulate<V: Words>(
        args: &BlockArgs,
        sums: &mut Sums<V, ROWS>,
        [a, b]: &mut [*mut u8; 2],
        words: usize,
        scaling: &[[V; 2]; MAX_ACROSS],
    ) {
        let (across, step_words) = const { (Self::across::<V>(), C::CODES.step_words()) };
        // A word of codes stands for so many of A.
        let parts = const { if P::ARE_INTEGERS || C::CODES.are_dense() { 1 } else { 4 } };
        let (zero, mut left) = (V::splat(u32::from_ne_bytes([args.b.zero; 4])), words / step_words);
        loop {
            let lines = Strided::new(*b, args.b.pitch as isize);
            if args.b.prefetch_offset != 0 {
                C::prefetch(lines, across * V::LANES, args.b.prefetch_offset);
            }
            macro_rules! add_words {
                ($($word:literal)*) => {$(if $word < step_words {
                    let mut codes = [zero; MAX_ACROSS];
                    for j in 0..across {
                        codes[j] = C::word(lines.skip(0, j * V::LANES * C::CODES.lane_bytes()), $word);
                        if parts > 1 || (V::BYTES_ARE_SIGNED && C::CODES.bits() < 8) {
                            codes[j] = codes[j].sub_i8(zero);
                        }
                    }
                    for part in 0..parts {
                        let mut row = codes;
                        for j in (0..across).filter(|_| parts > 1) {
                            row[j] = C::weights(codes[j], part as u32, scaling[j]);
                        }
                        for i in 0..ROWS {
                            let word = V::broadcast(a.add(i * args.a_pitch + 4 * ($word * parts + part)));
                            for j in 0..across {
                                sums[i][j] = P::add(sums[i][j], word, row[j], C::CODES);
                            }
                        }
                    }
                })*};
            }
            add_words!(0 1 2 3 4 5 6 7);
            (*a, *b) = (opaque(a.wrapping_add(4 * step_words * parts)), opaque(lines.nth(C::CODES.step_lines())));
            left -= 1;
            if left == 0 {
                break;
            }
        }
    }

    /// The same for codes with no scaling, and spreads the prefetches of some `upcoming` rows over it.
    #[inline(always)]
    unsafe fn accumulate_prefetching<V: Words>(
        args: &BlockArgs,
        sums: &mut Sums<V, ROWS>,
        next: &mut [*mut u8; 2],
        words: usize,
        upcoming: &mut Upcoming,
    ) {
        let scaling = &[[V::splat(0); 2]; MAX_ACROSS];
        if const { ROWS < 4 || Microkernel::<P, C>::UNPACKS || !(P::ARE_PAIRS || P::ARE_INTEGERS) } {
            return Self::accumulate(args, sums, next, words, scaling);
        }
        let between_rows = (args.words >> args.upcoming.count.next_power_of_two().ilog2()).max(1);
        for (_, words) in chunks(words, between_rows.next_multiple_of(C::CODES.step_words())) {
            upcoming.prefetch_row();
            Self::accumulate(args, sums, next, words, scaling);
        }
    }

    /// The address of a vector of the tile from that `col` on.
    #[inline(always)]
    unsafe fn in_c<V: Words>(args: &BlockArgs, col: usize, i: usize, j: usize) -> *mut u8 {
        args.c.add(i * args.c_pitch + (col + j * V::LANES) * size_of::<f32>())
    }

    /// Adds each run's scaled sums to C. Their totals stay in registers if there is room, and otherwise in C.
    #[inline(always)]
    unsafe fn add_runs<V: Words>(args: &BlockArgs, col: usize, next: &mut [*mut u8; 2]) {
        let (across, holds_totals) = const { (Self::across::<V>(), 3 * ROWS * Self::across::<V>() <= V::REGISTERS) };
        let (args, mut upcoming) = (&{ *args }, args.upcoming);
        let (mut totals, mut left, mut run) = ([[V::splat(0); MAX_ACROSS]; ROWS], args.words, 0);
        for (i, j) in (0..ROWS * across).map(|it| (it / across, it % across)) {
            match (holds_totals, args.adds) {
                (true, true) => totals[i][j] = V::load::<f32>(Self::in_c::<V>(args, col, i, j)),
                (false, false) => totals[i][j].store::<f32>(Self::in_c::<V>(args, col, i, j)),
                _ => {}
            }
        }
        while left > 0 {
            let (words, mut sums) = (left.min(args.runs.words), [[V::splat(0); MAX_ACROSS]; ROWS]);
            for i in (0..ROWS).filter(|_| !V::BYTES_ARE_SIGNED) {
                sums[i] = [V::broadcast((&raw const (*args.row_scale(i, run)).start).cast()); MAX_ACROSS];
            }
            Self::accumulate_prefetching(args, &mut sums, next, words, &mut upcoming);
            let mut scaling = [[V::splat(0); 2]; MAX_ACROSS];
            if Self::DECODES_SCALES {
                args.runs.load(col, run, &mut scaling[..across]);
            }
            macro_rules! scale {
                ($has_offsets:literal) => {
                    for j in 0..across {
                        let scaling = if Self::DECODES_SCALES {
                            scaling[j]
                        } else {
                            args.runs.load_decoded(col + j * V::LANES, run, $has_offsets)
                        };
                        for i in 0..ROWS {
                            let at = Self::in_c::<V>(args, col, i, j);
                            let before = if holds_totals { totals[i][j] } else { V::load::<f32>(at) };
                            let after =
                                (*args.row_scale(i, run)).plus_run::<V, $has_offsets>(before, sums[i][j], scaling);
                            if holds_totals { totals[i][j] = after } else { after.store::<f32>(at) }
                        }
                    }
                };
            }
            if args.runs.record.has_offsets() {
                scale!(true)
            } else {
                scale!(false)
            }
            (left, run) = (left - words, run + 1);
        }
        for (i, j) in (0..ROWS * across).map(|it| (it / across, it % across)).filter(|_| holds_totals) {
            totals[i][j].store::<f32>(Self::in_c::<V>(args, col, i, j));
        }
    }
}

impl<P: Products, C: Reader, const ROWS: usize, const IS_THIN: bool> WordKernel for Tile<P, C, ROWS, IS_THIN> {
    type Args = TileArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(&TileArgs { block: ref args, col }: &TileArgs) {
        let b = args.b.first.add(col * C::CODES.lane_bytes());
        let (mut next, mut sums) = ([args.a.cast_mut(), b], [[V::splat(0); MAX_ACROSS]; ROWS]);
        if P::ARE_INTEGERS {
            return Self::add_runs::<V>(args, col, &mut next);
        }
        for i in (0..ROWS).filter(|_| args.adds) {
            (0..Self::across::<V>()).for_each(|j| prefetch(Self::in_c::<V>(args, col, i, j)));
        }
        let mut scaling = [[V::splat(0); 2]; MAX_ACROSS];
        if C::CODES.are_dense() {
            Self::accumulate_prefetching(args, &mut sums, &mut next, args.words, &mut { args.upcoming });
        } else {
            for run in 0..(args.words / 4) >> args.runs.words.ilog2() {
                args.runs.load(col, run, &mut scaling[..const { Self::across::<V>() }]);
                Self::accumulate(args, &mut sums, &mut next, args.runs.words, &scaling);
            }
        }
        for i in 0..ROWS {
            for j in 0..const { Self::across::<V>() } {
                let at = Self::in_c::<V>(args, col, i, j);
                (if args.adds { sums[i][j].add(V::load::<f32>(at)) } else { sums[i][j] }).store::<f32>(at);
            }
        }
    }
}
