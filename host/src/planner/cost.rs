//! Estimates how long a candidate takes, in clocks.
//!
//! The constants were fitted to timings of every candidate on some 650 16-bit products and batches on an H200. They only have to
//! rank candidates.

use oxgemm_core::geometry::{PORTABLE_THREADS, REDUCE_TOGETHER, reduce_groups};
use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::variants::{Family, Variant};

use super::indirect::extent;
use super::{Candidate, Facts, Indirect, Packed, Planner};

/// One multiprocessor's share of the bandwidth of memory, of the L2 cache, and of partial sums, in bytes a clock.
const MEMORY_BYTES: f64 = 18.8;
const CACHE_BYTES: f64 = 59.2;
const PARTIAL_BYTES: f64 = 10.0;
/// The fixed cost of the copies before a product, of the kernel that adds its parts, and of starting only once the
/// previous kernel has ended.
const COPYING: f64 = 7700.0;
const REDUCING: f64 = 4400.0;
const STARTING: f64 = 1090.0;
/// The clocks for the two partial sectors at the ends of a tile's row.
const RAGGED_ENDS: f64 = 14.8;
/// The clocks that a stage of the Hopper kernel takes to come round again, alone and in a pair.
const LAP: [f64; 2] = [1350.0, 3330.0];

/// What one multiprocessor does with a family's kernel.
struct Rates {
    /// In a clock: multiply-adds, bytes loaded, and bytes stored in rows that are aligned and that are not.
    multiply_adds: f64,
    loaded: f64,
    stored: [f64; 2],
    /// The fewest bytes that a line of an input counts as, and the factor if it straddles the cache's.
    line: f64,
    straddling: f64,
    /// The shares that do not overlap: of loading with multiplying, and of waiting with work.
    exposed: [f64; 2],
    /// Clocks: the least for a step, those for each tile, and those for a launch.
    step: f64,
    tile: f64,
    launch: f64,
}

impl Rates {
    #[rustfmt::skip]
    fn of(family: Family, weight: f64) -> Self {
        let [multiply_adds, loaded, aligned, ragged, line, straddling, loading, waiting, step, tile, launch] = match family {
            Family::Hopper => [2160.0, 117.0, 37.4, 18.2, 96.0, 1.33, 0.0294, 0.0766, 165.0, 143.0, 1400.0],
            Family::Mma => [1880.0, 68.3, 28.9, 17.6, 29.0, 1.3, 0.245, 0.712, 641.0, 281.0, 529.0],
            Family::Dot => [24.1, 62.1, 72.8, 42.4, 13.9, 1.21, 1.0, 1.17, 1050.0, 124.0, 312.0],
            _ => [100.0 / weight, 16.0, 78.0, 12.0, 16.0, 1.0, 1.0, 0.0, 3100.0, 4700.0, 1000.0],
        };
        let (stored, exposed) = ([aligned, ragged], [loading, waiting]);
        Self { multiply_adds, loaded, stored, line, straddling, exposed, step, tile, launch }
    }
}

/// The longer of two times that overlap, and a share of the shorter.
fn overlap(one: f64, other: f64, exposed: f64) -> f64 {
    one.max(other) + exposed * one.min(other)
}

/// What the estimates for one product share.
pub struct Model {
    multiprocessors: f64,
    extent: [u64; 3],
    depth: f64,
    /// Bytes in an element of the inputs, of C and of the sums.
    sizes: [f64; 3],
    /// What a multiply-add of the sums' type costs, in those of `f32`.
    weight: f64,
    /// The most that the lines of A, B and C are all aligned to, as a power of two.
    alignments: [u32; 3],
    /// Whether the lines of A and of B run along k.
    along_k: [bool; 2],
    /// The bytes of A, B and C together.
    bytes: f64,
}

impl Model {
    pub fn new(problem: &Problem<'_>, facts: &Facts) -> Self {
        let alignment = |operand: &Operand<'_>| {
            let pitch = operand.in_memory_order().rows.stride.unsigned_abs() * u64::from(operand.element.size());
            pitch.trailing_zeros().min(operand.entry_zeros())
        };
        let ([a, b], input) = (problem.inputs().map(|input| input.unwrap_or(&problem.c)), problem.input_type());
        Self {
            multiprocessors: facts.multiprocessors.into(),
            extent: extent(problem),
            depth: a.cols.len as f64,
            sizes: [input, problem.c.element, input.scalar()].map(|element| element.size().into()),
            weight: f64::from(input.scalar().size()) / if input.is_complex() { 2.0 } else { 4.0 },
            alignments: [a, b, &problem.c].map(alignment),
            along_k: [!a.is_column_major(), b.is_column_major()],
            bytes: problem
                .operands()
                .map(|operand| operand.elements() as f64 * f64::from(operand.element.size()))
                .sum(),
        }
    }

    fn streaming(&self, bytes: f64) -> f64 {
        bytes / MEMORY_BYTES / self.multiprocessors
    }

    /// The copies of the indirect path. A's is repeated for each column of panels, unless it stays whole.
    pub fn copying(&self, indirect: &Indirect) -> f64 {
        let [entries, down, across] = indirect.counts(self.extent).map(|count| count as f64);
        let [a, b] = indirect.copy_bytes.map(|bytes| bytes as f64);
        let bytes = entries * (a * if down > 1.0 { down * across } else { 1.0 } + b * across);
        if bytes == 0.0 { 0.0 } else { entries * down * across * COPYING + self.streaming(2.0 * bytes) }
    }

    /// The product itself, as the busiest multiprocessor sees it, and the sum of its parts.
    ///
    /// A wide tile loads less for each multiply-add, and a pair shares some loads. A narrow tile wastes less at ragged
    /// edges, leaves fewer multiprocessors idle in the last wave, and has less left to store at the very end.
    pub fn multiplying(&self, candidate: &Candidate, indirect: &Indirect) -> f64 {
        let Candidate { variant, cluster, parts } = *candidate;
        let (rates, is_hopper) = (Rates::of(variant.family, self.weight), variant.family == Family::Hopper);
        let ([m, n, k], [sharers_of_b, sharers_of_a, sharers]) = (variant.tile.map(f64::from), cluster.map(f64::from));
        let ([input, output, sum], [entries, rows, cols]) = (self.sizes, indirect.panel.map(|len| len as f64));
        let (is_split, parts, resident) = (parts > 1, f64::from(parts), f64::from(variant.resident_blocks));
        let (steps, lens) = ((self.depth / (k * sharers * parts)).ceil(), [m.min(rows), n.min(cols)]);

        // The bytes that a step loads, as the time that they take counts them.
        let [a, b] = [0, 1].map(|i| {
            let (lines, len) = if self.along_k[i] { (lens[i], k) } else { (k, lens[i]) };
            let straddles = self.alignments[i] < 7 && indirect.copy_bytes[i] == 0;
            lines * (len * input).max(rates.line) * if straddles { rates.straddling } else { 1.0 }
        });
        // Partners wait for each other, which shows most in short steps.
        let is_pair = sharers_of_a * sharers_of_b > 1.0;
        let pairing = if is_pair { 18.9 * 128.0 * 64.0 / (m * n) } else { 0.0 };
        let working =
            steps * (overlap(m * n * k / rates.multiply_adds, (a + b) / rates.loaded, rates.exposed[0]) + pairing);
        // Warps store side by side, so a few rows take as long as 64.
        let is_ragged = self.alignments[2] < 4 && !is_split;
        let row = lens[1] * if is_split { sum } else { output } / rates.stored[usize::from(is_ragged)];
        let ends = if is_ragged && variant.family != Family::Dot { RAGGED_ENDS } else { 0.0 };
        let storing = lens[0].max(m.min(64.0)) / sharers * (row + ends);
        // The Hopper kernel stores a tile while it multiplies the next, so only its last shows.
        let (tile, last) = if is_hopper { (working.max(storing), storing) } else { (working + storing, 0.0) };

        // Large clusters leave some multiprocessors out.
        let blocks = candidate.tiles(indirect.panel) as f64 * parts * f64::from(candidate.cluster_len());
        let turns = (blocks * if sharers > 2.0 { 1.12 } else { 1.0 } / self.multiprocessors).ceil();
        let waves = (turns / resident).ceil();
        let threads = f64::from(variant.threads);
        let (starting, waiting) = match variant.family {
            Family::Hopper => {
                let stages = 1600.0 / resident / (if self.along_k[0] { lens[0] } else { m } + n);
                let starting = rates.tile + 176.0 * n / 64.0 + if is_pair { 49.8 } else { 0.0 };
                (starting, steps * rates.step.max(LAP[usize::from(is_pair)] / stages))
            }
            // Few warps start sooner, but take longer to store a tile.
            Family::Mma => {
                (rates.tile * threads / 256.0, steps * (rates.step + 411.0 * k / 64.0) + 1920.0 * n / threads)
            }
            _ => (rates.tile, steps * rates.step),
        };
        let busiest = overlap(turns * (tile + starting), waves * waiting, rates.exposed[1]) + rates.launch;

        let panels = indirect.counts(self.extent).iter().product::<u64>() as f64;
        let cached = blocks * steps * (a / sharers_of_a + b / sharers_of_b) / self.multiprocessors / CACHE_BYTES;
        // Some of an input that several clusters read comes from memory twice.
        let reread =
            |len: f64, other: f64, covered: f64| if other > covered { entries * len * self.depth * input } else { 0.0 };
        let again = 0.0926 * (reread(rows, cols, n * sharers_of_a) + reread(cols, rows, m * sharers_of_b));
        let traffic = overlap(self.streaming(self.bytes / panels + again), cached, 0.29);
        let meeting = if sharers > 1.0 { waves * (381.0 + (73.0 * sharers + 13.5 * lens[0]) * n / 64.0) } else { 0.0 };
        let partial_bytes = entries * rows * cols * parts * sum;
        let reducing = if is_split { REDUCING + partial_bytes / self.multiprocessors / PARTIAL_BYTES } else { 0.0 };
        let starts_early = 2.0 * blocks <= self.multiprocessors * resident && !is_split && indirect.bytes() == 0;
        panels
            * (overlap(busiest, traffic, 0.504) + last + meeting + reducing + if starts_early { 0.0 } else { STARTING })
    }

    /// A product on the kernel for tiny matrices, from the instructions that its threads issue.
    pub fn packing(&self, variant: &Variant, packed: &Packed) -> f64 {
        let ([m, n, _], slabs) = (variant.tile.map(f64::from), f64::from(packed.packing.slabs));
        let items = slabs * packed.packing.threads.iter().map(|len| f64::from(len.value())).product::<f64>();
        let step = (m + n) * if self.sizes[0] == 2.0 { 3.0 } else { 2.0 } + m * n * self.weight + 4.0;
        let item = self.depth * step + 8.0 * m * n + 40.0;
        let moving: f64 = packed.units().iter().map(|&(units, _)| (50.0 + 12.0 * slabs) * f64::from(units)).sum();
        let threads = f64::from(PORTABLE_THREADS);
        let tiles = packed.tiles(self.extent) as f64;
        // A multiprocessor issues some 80 of them a clock, and a lone thread one in five.
        let working = (tiles / self.multiprocessors).ceil() * (items * item + moving + 250.0 * threads) / 80.0;
        let waiting = 5.0 * ((items / threads).ceil() * item + moving / threads);
        overlap(working.max(waiting), self.streaming(self.bytes), 0.3) + 2500.0
    }
}

/// The work of a sum, unless the candidate cannot take it: the elements of its tiles, by what each costs.
///
/// A trip through shared memory doubles that, but repays it on a transposed input. The packed kernel costs more again, but
/// has no tiles that are mostly empty.
pub fn summing(candidate: &Candidate, problem: &Problem<'_>, planner: &Planner) -> Option<u64> {
    let (variant, extent) = (candidate.variant, extent(problem));
    let [m, n, _] = variant.tile;
    let each = match variant.family {
        Family::Reduce => {
            // A wave starts, and then goes to memory a few times.
            let trips = candidate.parts.div_ceil(reduce_groups(variant.input, [m, n]) * REDUCE_TOGETHER);
            return Some(
                candidate.tiles(extent).div_ceil((2 * planner.facts.multiprocessors).into()) * u64::from(2 + trips),
            );
        }
        Family::Packed => {
            let packed = Packed::new(problem, variant, planner)?;
            let is_wide = packed.units().iter().all(|&(units, is_wide)| is_wide || units == 0);
            let tile =
                u64::from(packed.packing.tile().iter().product::<u32>().max(1024)) * if is_wide { 12 } else { 20 };
            return Some(packed.tiles(extent).saturating_mul(tile));
        }
        Family::Realign => 1,
        Family::Stream if problem.operands().any(|operand| operand.is_column_major()) => 32,
        Family::Stream => 4,
        _ => 8,
    };
    Some(candidate.tiles(extent).saturating_mul(u64::from(m * n * each)))
}
