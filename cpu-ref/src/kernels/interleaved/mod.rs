//! The kernels for an *interleaved* B, which is how every unit for dot products takes it.
//!
//! A *panel* is up to 64 columns of B. Each of its *lines* holds a [word](crate::simd::Words) of each column: one value of k
//! for `f32`, two for `bf16`, and four for bytes. A has contiguous rows of such words. Integers are scaled *run* by run:
//! those are the values of k over which no scale changes.

#[cfg(target_arch = "x86_64")]
mod amx;
mod codes;
mod decode;
mod microkernel;
mod pack;
mod rows;
mod scales;

pub use self::codes::Codes;
use self::codes::with_codes;
pub use self::decode::{DecodeArgs, Decoded};
use self::microkernel::{ByteProducts, Fma, Microkernel, PairProducts, WidenedPairs};
pub use self::pack::InterleaveArgs;
pub use self::rows::{LeastExponentArgs, RunArgs};
use self::scales::ScaleArgs;
pub use self::scales::{Runs, ScaleRecord};
use super::Library;
use crate::simd::{CACHE_LINE, Strided, Vectors, WordKernel, Words, opaque, prefetch_l2};

/// The most columns of a panel.
pub const PANEL_COLS: usize = 64;
/// The rows and columns of one of AMX's tiles. A panel's columns are a multiple of it.
pub const TILE_LEN: usize = 16;
/// The most words along k of a block.
pub const MAX_WORDS: usize = 256;
/// Up to this many rows, the microkernel for vectors takes scales as weights store them. For more they must be decoded.
pub const MAX_DECODING_ROWS: usize = 3;

/// What multiplies the words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Multiply-adds of `f32`.
    Singles,
    /// The same on pairs of `bf16`, which keeps subnormal numbers.
    WidenedPairs,
    /// Vectors' dot products.
    Pairs,
    Bytes,
    /// AMX.
    PairTiles,
    ByteTiles,
}

impl Unit {
    /// The values of k in a word.
    pub fn word_len(self) -> usize {
        match self {
            Self::Singles => 1,
            Self::WidenedPairs | Self::Pairs | Self::PairTiles => 2,
            Self::Bytes | Self::ByteTiles => 4,
        }
    }

    pub fn has_tiles(self) -> bool {
        matches!(self, Self::PairTiles | Self::ByteTiles)
    }
}

/// What goes with a run of a row of A. A row's runs follow its words.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RowScale {
    pub scale: f32,
    /// What the sums start at, where B's bytes are unsigned: the row's sum, times minus the byte that stands for zero.
    pub start: i32,
    /// The row's sum, times its scale.
    pub scaled_sum: f32,
}

impl RowScale {
    /// Adds to some `totals` the `sums` of its run, for columns with these scales and any offsets.
    #[inline(always)]
    unsafe fn plus_run<V: Words, const HAS_OFFSETS: bool>(&self, totals: V, sums: V, [scales, offsets]: [V; 2]) -> V {
        let totals = totals.plus_product(sums.i32_to_f32(), scales.mul(V::splat(self.scale.to_bits())));
        if HAS_OFFSETS { totals.plus_product(offsets, V::splat(self.scaled_sum.to_bits())) } else { totals }
    }
}

/// Some columns of a panel, from a value of k on.
#[derive(Clone, Copy)]
pub struct Panel {
    pub first: *mut u8,
    /// The bytes from one line to the next.
    pub pitch: usize,
    pub cols: usize,
    pub codes: Codes,
    /// The code that stands for zero.
    pub zero: u8,
    /// The bytes from what is read to what is prefetched meanwhile, or zero for nothing.
    pub prefetch_offset: isize,
}

impl Panel {
    /// The lines of its columns from that one on.
    #[inline(always)]
    fn lines(&self, col: usize, lane_bytes: usize) -> Strided {
        Strided::new(self.first.wrapping_add(col * lane_bytes), self.pitch as isize)
    }
}

/// The cache lines that the next panel will be made from, for a microkernel to prefetch while it multiplies. They need not exist.
#[derive(Clone, Copy)]
pub struct Upcoming {
    pub rows: Strided,
    pub count: usize,
    /// The lines of each row.
    pub lines: usize,
}

impl Upcoming {
    pub const NONE: Self = Self { rows: Strided::new(std::ptr::null_mut(), 0), count: 0, lines: 1 };

    /// Those of its last rows that a `unit`'s product of so many `rows` and `words` has the time for.
    pub fn last_for(self, unit: Unit, rows: usize, words: usize) -> Self {
        // More would hold up the unit's own loads: six lines in a step of two by two tiles, or one for a word of four rows.
        let lines = match unit {
            _ if unit.has_tiles() => 6 * rows.div_ceil(2 * TILE_LEN) * words / TILE_LEN,
            Unit::Pairs | Unit::Bytes => rows / 4 * words,
            _ => 0,
        };
        let count = self.count.min(lines / self.lines);
        Self { rows: self.rows.skip(self.count - count, 0), count, ..self }
    }

    /// Takes off its first rows, up to so many.
    #[inline(always)]
    fn take(&mut self, count: usize) -> Self {
        let first = Self { count: count.min(self.count), ..*self };
        (self.rows, self.count) = (self.rows.skip(first.count, 0), self.count - first.count);
        first
    }

    /// Prefetches its first row, if it has one, and takes that off.
    #[inline(always)]
    fn prefetch_row(&mut self) {
        let row = self.take(1);
        for line in 0..row.count * row.lines {
            prefetch_l2(opaque(row.rows.nth(0).wrapping_add(line * CACHE_LINE)));
        }
    }
}

/// `C = A·B`, or `C += A·B` if it `adds`, for `f32` accumulators in contiguous rows.
///
/// All must be valid to use. For tiles, the rows must be a multiple of 16, and so must the words unless the runs are
/// shorter. Otherwise the words must be whole steps of the codes.
#[derive(Clone, Copy)]
pub struct BlockArgs {
    pub a: *const u8,
    pub a_pitch: usize,
    /// The offset in a row of A of its [`RowScale`]s.
    pub a_scales: usize,
    pub b: Panel,
    pub runs: Runs,
    pub c: *mut u8,
    pub c_pitch: usize,
    pub rows: usize,
    pub words: usize,
    pub adds: bool,
    pub upcoming: Upcoming,
}

impl BlockArgs {
    /// The scale of that `run` of that `row`.
    #[inline(always)]
    unsafe fn row_scale(&self, row: usize, run: usize) -> *const RowScale {
        self.a.add(row * self.a_pitch + self.a_scales).cast::<RowScale>().add(run)
    }
}

/// Each of these needs the conditions of its arguments.
impl Library {
    #[inline]
    unsafe fn run_on_words<K: WordKernel>(self, args: &K::Args) {
        match self.set.vectors() {
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx512 => std::arch::x86_64::__m512::run_on_words::<K>(args),
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx2 => std::arch::x86_64::__m256::run_on_words::<K>(args),
            #[cfg(target_arch = "aarch64")]
            Vectors::Neon => std::arch::aarch64::float32x4_t::run_on_words::<K>(args),
            _ => <[f32; 4]>::run_on_words::<K>(args),
        }
    }

    /// The rows and columns of a `unit`'s widest tile.
    pub(crate) fn tile_of(self, unit: Unit) -> [usize; 2] {
        match self.set.vectors() {
            _ if unit.has_tiles() => [32, 32],
            Vectors::Avx512 => [microkernel::MAX_ROWS, PANEL_COLS],
            _ => [microkernel::MAX_ROWS, TILE_LEN],
        }
    }

    /// Whether a `unit` takes B's bytes as signed, so that zero stands for zero.
    pub(crate) fn takes_signed(self, unit: Unit) -> bool {
        unit == Unit::ByteTiles || self.set.vectors() == Vectors::Neon
    }

    /// Multiplies. B must hold the unit's own words, unless that is for `f32` or vectors of bytes. Those unpack the codes of
    /// their widest tile too, but not in plain Rust.
    pub(crate) unsafe fn multiply(self, unit: Unit, args: &BlockArgs) {
        unsafe fn bytes<const HAS_DOT: bool>(library: Library, args: &BlockArgs) {
            with_codes!(args.b.codes; Bytes Nibbles FiveBits SixBits E2m1; C => {
                library.run_on_words::<Microkernel<ByteProducts<HAS_DOT>, C>>(args)
            });
        }
        match unit {
            Unit::Singles => {
                with_codes!(args.b.codes; Bytes Nibbles FiveBits SixBits E2m1 F32 F16 Bf16; C => self.run_on_words::<Microkernel<Fma, C>>(args))
            }
            Unit::WidenedPairs => self.run_on_words::<Microkernel<WidenedPairs, codes::F32>>(args),
            Unit::Pairs => self.run_on_words::<Microkernel<PairProducts, codes::F32>>(args),
            Unit::Bytes if self.set.has_byte_dots() => bytes::<true>(self, args),
            Unit::Bytes => bytes::<false>(self, args),
            #[cfg(target_arch = "x86_64")]
            Unit::PairTiles | Unit::ByteTiles => amx::multiply(unit == Unit::ByteTiles, args),
            #[cfg(not(target_arch = "x86_64"))]
            Unit::PairTiles | Unit::ByteTiles => unreachable!("only x86-64 has tiles"),
        }
    }

    pub(crate) unsafe fn decode(self, args: &DecodeArgs) {
        with_codes!(args.from.codes; Bytes Nibbles FiveBits SixBits E2m1 E4m3 E5m2 F32 F16 Bf16; C => {
            self.run_on_words::<decode::Decode<C>>(args)
        });
    }

    /// Decodes the scales `from` some runs, for a `panel` of so many `words` of codes, into memory `at` that address.
    pub(crate) unsafe fn decode_scales(self, from: Runs, panel: &Panel, words: usize, at: *mut u8) -> Runs {
        let to = Runs::singles(from.words, from.record.has_offsets(), at, panel.cols);
        if !panel.codes.are_dense() {
            self.run_on_words::<scales::DecodeScales>(&ScaleArgs { from, to, count: words >> from.words.ilog2() });
        }
        to
    }

    pub(crate) unsafe fn interleave(self, args: &InterleaveArgs) {
        match args.from.element.size() {
            1 => self.run_on_words::<pack::Interleave<u8>>(args),
            _ => self.run_on_words::<pack::Interleave<u16>>(args),
        }
    }

    pub(crate) unsafe fn scale_runs(self, args: &RunArgs) {
        self.run_on_words::<rows::ScaleRuns>(args);
    }

    pub(crate) unsafe fn find_least_exponent(self, args: &LeastExponentArgs) {
        self.run_on_words::<rows::LeastExponent>(args);
    }
}
