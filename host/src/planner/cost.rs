//! Estimates how long a candidate takes, in clocks.
//!
//! The constants were fitted to timings of every candidate on some 500 random 16-bit products on an H200. They only
//! have to rank candidates.

use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::variants::Family;

use super::indirect::extent;
use super::{Candidate, Facts, Indirect};

/// One multiprocessor's share of the memory's bandwidth, in bytes a clock.
const MEMORY_BYTES: f64 = 18.8;
/// The fixed cost of the copies before a product, of the kernel that adds its parts, and of a cluster's adding up a
/// panel.
const COPYING: f64 = 8300.0;
const REDUCING: f64 = 5300.0;
const MEETING: f64 = 2700.0;

/// What one multiprocessor does with a family's kernel.
struct Rates {
    /// In a clock: multiply-adds, bytes loaded and bytes stored.
    multiply_adds: f64,
    loaded: f64,
    stored: f64,
    /// The share of loading that does not hide behind multiplying, or the reverse.
    exposed: f64,
    /// Clocks: the least for a step, those for each tile, and those for a row of C that ends within a sector.
    step: f64,
    tile: f64,
    ragged_row: f64,
}

impl Rates {
    fn of(family: Family, weight: f64) -> Self {
        let [multiply_adds, loaded, stored, exposed, step, tile, ragged_row] = match family {
            Family::Hopper => [2160.0, 55.0, 42.0, 0.22, 320.0, 1240.0, 5.0],
            Family::Direct => [480.0, 44.0, 500.0, 0.33, 2400.0, 1240.0, 30.0],
            Family::Dot => [9.0, 56.0, 100.0, 1.0, 900.0, 410.0, 2.5],
            _ => [100.0 / weight, 16.0, 78.0, 1.0, 3100.0, 4700.0, 16.0],
        };
        Self { multiply_adds, loaded, stored, exposed, step, tile, ragged_row }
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
    /// The bytes of A, B and C together.
    bytes: f64,
}

impl Model {
    pub fn new(problem: &Problem<'_>, facts: &Facts) -> Self {
        let alignment = |operand: &Operand<'_>| {
            let pitch = operand.in_memory_order().rows.stride.unsigned_abs() * u64::from(operand.element.size());
            (operand.address | pitch).trailing_zeros()
        };
        let ([a, b], input) = (problem.inputs().map(|input| input.unwrap_or(&problem.c)), problem.input_type());
        Self {
            multiprocessors: facts.multiprocessors.into(),
            extent: extent(problem),
            depth: a.cols.len as f64,
            sizes: [input, problem.c.element, input.scalar()].map(|element| element.size().into()),
            weight: f64::from(input.scalar().size()) / if input.is_complex() { 2.0 } else { 4.0 },
            alignments: [a, b, &problem.c].map(alignment),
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
        let (rates, is_pipelined) = (Rates::of(variant.family, self.weight), variant.family == Family::Hopper);
        let ([m, n, k], [sharers_of_b, sharers_of_a, sharers_of_k]) =
            (variant.tile.map(f64::from), cluster.map(f64::from));
        let ([input, output, sum], [_, rows, cols]) = (self.sizes, indirect.panel.map(|len| len as f64));
        let (is_split, parts) = (parts > 1, f64::from(parts));
        let steps = (self.depth / (k * sharers_of_k * parts)).ceil();

        // The copy engine is slower on lines that straddle the cache's.
        let straddling =
            |i: usize| if is_pipelined && self.alignments[i] < 7 && indirect.copy_bytes[i] == 0 { 1.8 } else { 1.0 };
        let lines = m.min(rows) * straddling(0) / sharers_of_a + n.min(cols) * straddling(1) / sharers_of_b;
        let working = overlap(m * n / rates.multiply_adds, lines * input / rates.loaded, rates.exposed) * k * steps;
        let ragged = if self.alignments[2] < 4 && !is_split { rates.ragged_row } else { 0.0 };
        let storing =
            m.min(rows) / sharers_of_k * (n.min(cols) * if is_split { sum } else { output } / rates.stored + ragged);
        // The pipelined kernel stores a tile while it multiplies the next, so only its last shows.
        let (tile, last) = if is_pipelined { (working.max(storing), storing) } else { (working + storing, 0.0) };

        // Large clusters leave some multiprocessors out.
        let blocks = candidate.tiles(indirect.panel) as f64 * parts * f64::from(candidate.cluster_len());
        let turns = (blocks * if sharers_of_k > 2.0 { 1.09 } else { 1.0 } / self.multiprocessors).ceil();
        let waves = (turns / f64::from(variant.resident_blocks)).ceil();
        let busiest = (turns * (tile + rates.tile)).max(waves * steps * rates.step);

        // A pair that shares the smaller input parts the blocks that read the same piece of the larger.
        let panels = indirect.counts(self.extent).iter().product::<u64>() as f64;
        let is_parted = if rows < cols { sharers_of_a > 1.0 } else { rows > cols && sharers_of_b > 1.0 };
        let memory = self.streaming(self.bytes) / panels * if is_parted { 1.06 } else { 1.0 };
        let meeting =
            if sharers_of_k > 1.0 { MEETING * (n / 64.0).ceil() * waves } else { 90.0 * sharers_of_a * sharers_of_b };
        let reducing = if is_split {
            REDUCING + self.streaming(2.0 * blocks / sharers_of_k * m.min(rows) * n.min(cols) * sum)
        } else {
            0.0
        };
        panels * (overlap(busiest, memory, 0.34) + last + meeting + reducing)
    }
}

/// The work of a sum, in whole tiles. A trip through shared memory doubles it, but repays that on a transposed input.
pub fn summing(candidate: &Candidate, problem: &Problem<'_>) -> u64 {
    let each = match candidate.variant.family {
        Family::Realign => 1,
        Family::Stream if problem.operands().any(|operand| operand.is_column_major()) => 16,
        Family::Stream => 2,
        _ => 4,
    };
    candidate.tiles(extent(problem)).saturating_mul(each)
}
