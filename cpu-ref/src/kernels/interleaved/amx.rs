//! The microkernels for AMX. A panel of B stays in L1, while the rows of A pass from L2.

use std::arch::x86_64::__m512;
use std::mem::MaybeUninit;

use super::{BlockArgs, TILE_LEN as ROWS, Upcoming};
use crate::matrix::chunks;
use crate::simd::amx::Tiles;
use crate::simd::{CACHE_LINE, Vector, Words, prefetch, prefetch_l2};

/// The most words that an instruction takes.
const STEP_WORDS: usize = 16;
/// Up to this many words in a run, scaling the sums takes longer than finding them.
const SHORT_RUN_WORDS: usize = 32;

/// A tile in memory.
type StoredTile = MaybeUninit<[__m512; ROWS]>;

/// Spreads the prefetches of some lines evenly over the steps.
struct Prefetcher {
    left: Upcoming,
    /// The next line of the first row that is left, and the lines in a step.
    line: usize,
    per_step: usize,
}

impl Prefetcher {
    #[inline(always)]
    fn new(left: Upcoming, steps: usize) -> Self {
        Self { left, line: 0, per_step: (left.count * left.lines).div_ceil(steps) }
    }

    #[inline(always)]
    fn step(&mut self) {
        let mut wanted = self.per_step;
        while wanted > 0 && self.left.count > 0 {
            prefetch_l2(self.left.rows.nth(0).wrapping_add(self.line * CACHE_LINE));
            (self.line, wanted) = (self.line + 1, wanted - 1);
            if self.line == self.left.lines {
                (self.left.rows, self.left.count, self.line) = (self.left.rows.skip(1, 0), self.left.count - 1, 0);
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl")]
pub unsafe fn multiply(are_bytes: bool, args: &BlockArgs) {
    let has_short_runs = are_bytes && args.runs.words <= SHORT_RUN_WORDS;
    let tiles = Tiles::new(if has_short_runs { args.runs.words.min(STEP_WORDS) } else { STEP_WORDS });
    let (height, steps) =
        if has_short_runs { (ROWS, args.words / args.runs.words) } else { (2 * ROWS, args.words / STEP_WORDS) };
    let prefetcher = &mut Prefetcher::new(args.upcoming, args.rows.div_ceil(height) * steps);
    for (row, rows) in chunks(args.rows, height) {
        let block = BlockArgs { a: args.a.add(row * args.a_pitch), c: args.c.add(row * args.c_pitch), ..*args };
        match (are_bytes, rows > ROWS, args.b.cols > ROWS) {
            _ if args.runs.record.stores_offset && are_bytes => {
                (0..args.b.cols / ROWS).for_each(|across| short_runs::<true>(&tiles, &block, across, prefetcher))
            }
            _ if has_short_runs => {
                (0..args.b.cols / ROWS).for_each(|across| short_runs::<false>(&tiles, &block, across, prefetcher))
            }
            (false, true, true) => Square::<true, true>::of_pairs(&tiles, &block, prefetcher),
            (false, true, false) => Square::<true, false>::of_pairs(&tiles, &block, prefetcher),
            (false, false, true) => Square::<false, true>::of_pairs(&tiles, &block, prefetcher),
            (false, false, false) => Square::<false, false>::of_pairs(&tiles, &block, prefetcher),
            (true, true, true) => Square::<true, true>::of_bytes(&tiles, &block, prefetcher),
            (true, true, false) => Square::<true, false>::of_bytes(&tiles, &block, prefetcher),
            (true, false, true) => Square::<false, true>::of_bytes(&tiles, &block, prefetcher),
            (true, false, false) => Square::<false, false>::of_bytes(&tiles, &block, prefetcher),
        }
    }
}

/// The first two by two tiles of a block, or fewer.
struct Square<const IS_TALL: bool, const IS_WIDE: bool>;

/// Evaluates `$body` for each of a square's tiles of accumulators, with its number and its place.
macro_rules! for_each_tile {
    (|$number:ident, $down:ident, $across:ident| $body:expr) => {
        for_each_tile!($number, $down, $across, $body; 0 1 2 3)
    };
    ($number:ident, $down:ident, $across:ident, $body:expr; $($tile:literal)*) => {{$(
        let ($down, $across): (usize, usize) = ($tile / 2, $tile % 2);
        if (IS_TALL || $down == 0) && (IS_WIDE || $across == 0) {
            const $number: u8 = $tile;
            $body
        }
    )*}};
}

impl<const IS_TALL: bool, const IS_WIDE: bool> Square<IS_TALL, IS_WIDE> {
    #[inline(always)]
    unsafe fn in_c(args: &BlockArgs, down: usize, across: usize) -> *mut u8 {
        args.c.add(down * ROWS * args.c_pitch + across * CACHE_LINE)
    }

    /// Adds the products of so many `words` from the `first` on.
    #[inline(always)]
    unsafe fn accumulate(
        tiles: &Tiles,
        args: &BlockArgs,
        are_bytes: bool,
        first: usize,
        words: usize,
        prefetcher: &mut Prefetcher,
    ) {
        for step in first / STEP_WORDS..(first + words) / STEP_WORDS {
            let (a, b) = (args.a.add(step * CACHE_LINE), args.b.first.add(step * STEP_WORDS * args.b.pitch));
            tiles.load_once::<4>(a, args.a_pitch);
            tiles.load::<6>(b, args.b.pitch);
            tiles.multiply::<0, 4, 6>(are_bytes);
            if IS_WIDE {
                tiles.load::<7>(b.add(CACHE_LINE), args.b.pitch);
                tiles.multiply::<1, 4, 7>(are_bytes);
            }
            if IS_TALL {
                tiles.load_once::<5>(a.add(ROWS * args.a_pitch), args.a_pitch);
                tiles.multiply::<2, 5, 6>(are_bytes);
            }
            if IS_TALL && IS_WIDE {
                tiles.multiply::<3, 5, 7>(are_bytes);
            }
            // Two rows of the accumulators that are needed next: its own for bytes, and otherwise the next square's.
            let later = args.c.wrapping_add((if are_bytes { 0 } else { 2 * ROWS } + 2 * step) * args.c_pitch);
            for line in (0..4).filter(|_| IS_TALL) {
                prefetch(later.wrapping_add(line / 2 * args.c_pitch + line % 2 * CACHE_LINE));
            }
            prefetcher.step();
        }
    }

    #[inline(always)]
    unsafe fn of_pairs(tiles: &Tiles, args: &BlockArgs, prefetcher: &mut Prefetcher) {
        for_each_tile!(|TILE, down, across| match args.adds {
            true => tiles.load::<TILE>(Self::in_c(args, down, across), args.c_pitch),
            false => tiles.clear::<TILE>(),
        });
        Self::accumulate(tiles, args, false, 0, args.words, prefetcher);
        for_each_tile!(|TILE, down, across| tiles.store::<TILE>(Self::in_c(args, down, across), args.c_pitch));
    }

    /// For long runs, which have no offsets.
    #[inline(always)]
    unsafe fn of_bytes(tiles: &Tiles, args: &BlockArgs, prefetcher: &mut Prefetcher) {
        let mut sums = [StoredTile::uninit(); 4];
        for (run, (first, words)) in chunks(args.words, args.runs.words).enumerate() {
            for_each_tile!(|TILE, down, across| tiles.clear::<TILE>());
            Self::accumulate(tiles, args, true, first, words, prefetcher);
            for_each_tile!(
                |TILE, down, across| tiles.store::<TILE>(sums[TILE as usize].as_mut_ptr().cast(), CACHE_LINE)
            );
            for_each_tile!(|TILE, down, across| {
                let scaling = args.runs.load_decoded(across * ROWS, run, false);
                for (row, &sums) in sums[TILE as usize].assume_init_ref().iter().enumerate() {
                    let at = Self::in_c(args, down, across).add(row * args.c_pitch);
                    let totals = if args.adds || run > 0 { __m512::load::<f32>(at) } else { __m512::splat(0) };
                    (*args.row_scale(down * ROWS + row, run))
                        .plus_run::<_, false>(totals, sums, scaling)
                        .store::<f32>(at);
                }
            });
        }
    }
}

/// The tile so far `across` the first rows, with its totals in vector registers. The unit works two runs ahead of their scaling.
#[inline]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl")]
unsafe fn short_runs<const HAS_OFFSETS: bool>(
    tiles: &Tiles,
    args: &BlockArgs,
    across: usize,
    prefetcher: &mut Prefetcher,
) {
    let (runs, b) = (args.words / args.runs.words, args.b.first.add(across * CACHE_LINE));
    let (mut totals, mut sums) = ([__m512::splat(0); ROWS], [StoredTile::uninit(); 2]);
    macro_rules! start {
        ($run:expr, $c:literal, $a:literal, $b:literal) => {
            if $run < runs {
                tiles.clear::<$c>();
                for (word, _) in chunks(args.runs.words, STEP_WORDS) {
                    let word = $run * args.runs.words + word;
                    tiles.load::<$a>(args.a.add(4 * word), args.a_pitch);
                    tiles.load::<$b>(b.add(word * args.b.pitch), args.b.pitch);
                    tiles.multiply::<$c, $a, $b>(true);
                }
            }
        };
    }
    macro_rules! finish {
        ($run:expr, $c:literal, $a:literal, $b:literal) => {
            if $run < runs {
                tiles.store::<$c>(sums[$c].as_mut_ptr().cast(), CACHE_LINE);
                start!($run + 2, $c, $a, $b);
                prefetcher.step();
                let scaling = args.runs.load_decoded(across * ROWS, $run, HAS_OFFSETS);
                for row in 0..ROWS {
                    let sums = sums[$c].assume_init_ref()[row];
                    totals[row] = (*args.row_scale(row, $run)).plus_run::<_, HAS_OFFSETS>(totals[row], sums, scaling);
                }
            }
        };
    }
    start!(0, 0, 4, 6);
    start!(1, 1, 5, 7);
    let in_c = |row: usize| args.c.add(row * args.c_pitch + across * CACHE_LINE);
    (0..ROWS).filter(|_| args.adds).for_each(|row| totals[row] = __m512::load::<f32>(in_c(row)));
    for run in (0..runs).step_by(2) {
        finish!(run, 0, 4, 6);
        finish!(run + 1, 1, 5, 7);
    }
    (0..ROWS).for_each(|row| totals[row].store::<f32>(in_c(row)));
}
