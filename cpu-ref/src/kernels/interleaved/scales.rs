//! The scales and offsets of a panel, as weights store them or decoded to `f32`.

use oxgemm_core::f16;
use oxgemm_core::weights::Format;

use super::{MAX_WORDS, PANEL_COLS};
use crate::simd::{CACHE_LINE, WordKernel, Words, opaque, prefetch_l2};

/// How a panel stores what some neighbouring runs share, and then what each has of its own. Each field has a value for
/// every column, and sizes here are for one.
#[derive(Clone, Copy)]
pub struct ScaleRecord {
    /// The bytes of a scale: MXFP4's exponent, an `f16` or an `f32`. Dense weights have none.
    pub scale_size: usize,
    /// Whether an offset of that type follows. Without one, that is minus the scale if the runs have factors for it.
    pub stores_offset: bool,
    /// A power of two.
    pub runs: usize,
    /// Whether each run has a byte that multiplies the scale, and then one that multiplies the offset.
    pub has_factors: [bool; 2],
}

impl ScaleRecord {
    /// That of decoded scales.
    pub const fn singles(has_offsets: bool) -> Self {
        Self { scale_size: 4, stores_offset: has_offsets, runs: 1, has_factors: [false; 2] }
    }

    pub const fn of(format: Format) -> Self {
        let half = Self { scale_size: 2, ..Self::singles(false) };
        match format {
            Format::Q4_0 | Format::Q5_0 | Format::Q8_0 => half,
            Format::Q4_1 | Format::Q5_1 => Self { stores_offset: true, ..half },
            Format::Q4K | Format::Q5K => Self { stores_offset: true, runs: 8, has_factors: [true; 2], ..half },
            Format::Q6K => Self { runs: 16, has_factors: [true, false], ..half },
            Format::Awq | Format::Gptq => Self { has_factors: [false, true], ..half },
            Format::Mxfp4 => Self { scale_size: 1, ..half },
            Format::I8 | Format::E4M3 | Format::E5M2 => Self::singles(false),
            Format::F16 | Format::Bf16 | Format::F32 => Self { scale_size: 0, ..half },
        }
    }

    #[inline(always)]
    pub const fn has_offsets(&self) -> bool {
        self.stores_offset || self.has_factors[1]
    }

    /// Where a `run`'s factor of the scale, or of the offset, starts.
    #[inline(always)]
    pub const fn factor_at(&self, run: usize, of_offset: bool) -> usize {
        let [first, second] = [self.has_factors[0] as usize, self.has_factors[1] as usize];
        self.scale_size * (1 + self.stores_offset as usize) + run * (first + second) + of_offset as usize * first
    }

    #[inline(always)]
    pub const fn bytes(&self) -> usize {
        self.factor_at(self.runs, false)
    }
}

/// The scales of some columns of a panel: each number is its code times the scale, plus any offset.
#[derive(Clone, Copy)]
pub struct Runs {
    /// The words of codes in each, a multiple of 4. The last may have fewer.
    pub words: usize,
    pub record: ScaleRecord,
    /// The panel's first record, its columns, and the first column and run that count.
    pub records: *mut u8,
    pub width: usize,
    pub first_col: usize,
    pub first_run: usize,
    /// The bytes from what is read to what is prefetched meanwhile.
    pub prefetch_offset: isize,
}

/// The scales and the offsets of a vector of columns. Without offsets those are −0, and adding that changes no number.
pub type Scaling<V> = [V; 2];

impl Runs {
    /// The most bytes of a block's, once they are decoded.
    pub const MAX_BYTES: usize = MAX_WORDS / 4 * ScaleRecord::singles(true).bytes() * PANEL_COLS;

    /// Decoded ones for a whole `width`, in memory `at` that address.
    pub fn singles(words: usize, has_offsets: bool, at: *mut u8, width: usize) -> Self {
        let record = ScaleRecord::singles(has_offsets);
        Self { words, record, records: at, width, first_col: 0, first_run: 0, prefetch_offset: 0 }
    }

    /// The addresses of the scale and of any offset of a `col` in a `run`, if they are [decoded](Runs::singles).
    #[inline(always)]
    pub fn decoded_at(&self, col: usize, run: usize) -> [*mut f32; 2] {
        let scale =
            self.records.cast::<f32>().wrapping_add(run * (self.width << u32::from(self.record.stores_offset)) + col);
        [scale, scale.wrapping_add(self.width)]
    }

    /// A vector of those.
    #[inline(always)]
    pub(super) unsafe fn load_decoded<V: Words>(&self, col: usize, run: usize, has_offsets: bool) -> Scaling<V> {
        let [scales, offsets] = self.decoded_at(col, run);
        [V::load::<f32>(scales.cast()), if has_offsets { V::load::<f32>(offsets.cast()) } else { V::splat(1 << 31) }]
    }

    /// Sets a constant number of `vectors` to those of a `run` from a `col` on, from any kind of record.
    #[inline(always)]
    pub(super) unsafe fn load<V: Words>(&self, col: usize, run: usize, vectors: &mut [Scaling<V>]) {
        let (record, width, run) = (self.record, self.width, self.first_run + run);
        let (at, run) =
            (self.records.add((run >> record.runs.trailing_zeros()) * record.bytes() * width), run & (record.runs - 1));
        let field =
            |start: usize, size: usize, j: usize| at.add(start * width + (self.first_col + col + j * V::LANES) * size);
        // Each branch is taken once for all the vectors.
        macro_rules! set {
            ($which:literal, |$j:ident| $value:expr) => {
                for $j in 0..vectors.len() {
                    vectors[$j][$which] = $value;
                }
            };
        }
        if run == 0 {
            let (mut later, end) = (at.wrapping_offset(self.prefetch_offset), record.factor_at(0, false) * width);
            for _ in 0..end.div_ceil(CACHE_LINE) {
                prefetch_l2(later);
                later = opaque(later.wrapping_add(CACHE_LINE));
            }
        }
        match record.scale_size {
            2 => set!(0, |j| V::load::<f16>(field(0, 2, j))),
            4 => set!(0, |j| V::load::<f32>(field(0, 4, j))),
            _ => set!(0, |j| half_power_of_two(V::load_i8(field(0, 1, j)))),
        }
        match (record.stores_offset, record.scale_size) {
            (true, 2) => set!(1, |j| V::load::<f16>(field(2, 2, j))),
            (true, _) => set!(1, |j| V::load::<f32>(field(4, 4, j))),
            _ if record.has_factors[1] => set!(1, |j| vectors[j][0].mul(V::splat((-1f32).to_bits()))),
            _ => set!(1, |j| V::splat(1 << 31)),
        }
        let factors = |of_offset: bool, j: usize| field(record.factor_at(run, of_offset), 1, j);
        if record.has_factors[0] {
            prefetch_l2(factors(false, 0).wrapping_offset(self.prefetch_offset));
            set!(0, |j| vectors[j][0].mul(V::load_i8(factors(false, j)).i32_to_f32()));
        }
        if record.has_factors[1] {
            prefetch_l2(factors(true, 0).wrapping_offset(self.prefetch_offset));
            set!(1, |j| vectors[j][1].mul(V::load_i8(factors(true, j)).i32_to_f32()));
        }
    }
}

/// Half of MXFP4's scale for the low byte of each lane, since its codes are read as twice their numbers.
#[inline(always)]
unsafe fn half_power_of_two<V: Words>(lanes: V) -> V {
    let exponents = lanes.and(V::splat(0xff));
    // The lowest is subnormal.
    let lowest = exponents.add_i32(V::splat(u32::MAX)).and(V::splat(1 << 22));
    exponents.shift_left(23).or(lowest).mul(V::splat(0.5f32.to_bits()))
}

/// Decodes so many runs `from` some `to` others, for the width of those. All must be valid to use.
pub struct ScaleArgs {
    pub from: Runs,
    pub to: Runs,
    pub count: usize,
}

pub struct DecodeScales;

impl DecodeScales {
    #[inline(always)]
    unsafe fn vectors<V: Words, const VECTORS: usize>(&ScaleArgs { from, to, count }: &ScaleArgs, col: usize) {
        for run in 0..count {
            let mut vectors = [[V::splat(0); 2]; VECTORS];
            from.load(col, run, &mut vectors);
            for j in 0..VECTORS {
                let [scales, offsets] = to.decoded_at(col + j * V::LANES, run);
                vectors[j][0].store::<f32>(scales.cast());
                if to.record.stores_offset {
                    vectors[j][1].store::<f32>(offsets.cast());
                }
            }
        }
    }
}

impl WordKernel for DecodeScales {
    type Args = ScaleArgs;

    #[inline(always)]
    unsafe fn run<V: Words>(args: &ScaleArgs) {
        match args.to.width / V::LANES {
            4 => Self::vectors::<V, 4>(args, 0),
            2 => Self::vectors::<V, 2>(args, 0),
            vectors => {
                for j in 0..vectors {
                    Self::vectors::<V, 1>(args, j * V::LANES);
                }
            }
        }
    }
}
