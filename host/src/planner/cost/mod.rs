//! Estimates how long a candidate takes, in clocks.
//!
//! The constants were fitted to the tuner's timings, as docs/tuning.md describes. They only have to rank candidates.

mod pipelined;
mod staged;

use oxgemm_core::ElementType;
use oxgemm_core::geometry::{PORTABLE_THREADS, REDUCE_TOGETHER, reduce_groups};
use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::variants::{Family, Variant};

use super::launch::admits_early;
use super::{Candidate, Facts, Indirect, Packed, Planner};
use crate::cut::extent;

/// One multiprocessor's share of the bandwidth in bytes a clock: of the L2 cache for the copy engine and for threads, and
/// of partial sums.
const CACHE_BYTES: [f64; 2] = [58.7, 57.9];
const PARTIAL_BYTES: f64 = 4.74;
/// The fixed cost of the copies before a product, and of the kernel that adds its parts.
const COPYING: f64 = 8120.0;
const REDUCING: f64 = 5680.0;

/// What a candidate asks of its blocks.
#[derive(Clone, Copy)]
struct Load {
    /// The steps of each, and the rows and columns of its tile that exist.
    steps: f64,
    lens: [f64; 2],
    /// Their number, and how many fall to the busiest multiprocessor.
    blocks: f64,
    turns: f64,
    /// Whether the lines of A, B and C start on 16 bytes, and whether those of A and B straddle the cache's.
    is_aligned: [bool; 3],
    straddles: [bool; 2],
    follows_copies: bool,
    /// Whether it is short and small enough to run beside the next kernel's start.
    admits_early: bool,
}

/// What that comes to on the busiest multiprocessor.
struct Work {
    /// The clocks that overlap with the traffic to memory, and those that do not.
    clocks: f64,
    after: f64,
    /// The bytes of A and of B that a step loads.
    bytes: [f64; 2],
}

/// The longer of two times that overlap, and a share of the shorter.
fn overlap(one: f64, other: f64, exposed: f64) -> f64 {
    one.max(other) + exposed * one.min(other)
}

/// What the estimates for one product share.
pub struct Model<'a> {
    facts: &'a Facts,
    multiprocessors: f64,
    extent: [u64; 3],
    depth: f64,
    /// Bytes in an element of the inputs, of C and of the sums.
    sizes: [f64; 3],
    /// What a plain multiply-add of the sums' type costs, where 128 of them a clock count as 1.
    weight: f64,
    /// The most that the lines of A, B and C are all aligned to, as a power of two, or zero if they have gaps.
    alignments: [u32; 3],
    /// Whether the lines of A and of B run along k.
    along_k: [bool; 2],
    /// The bytes of A, B and C together.
    bytes: f64,
}

impl<'a> Model<'a> {
    pub fn new(problem: &Problem<'_>, facts: &'a Facts) -> Self {
        let alignment = |operand: &Operand<'_>| {
            let pitch = operand.in_memory_order().rows.stride.unsigned_abs() * u64::from(operand.element.size());
            let is_contiguous = operand.in_memory_order().cols.is_contiguous();
            if is_contiguous { pitch.trailing_zeros().min(operand.entry_zeros()) } else { 0 }
        };
        let ([a, b], input) = (problem.inputs().map(|input| input.unwrap_or(&problem.c)), problem.input_type());
        let is_double = matches!(input, ElementType::F64 | ElementType::C64);
        let slowness = if is_double { facts.f64_ratio.max(1).into() } else { 1.0 };
        Self {
            facts,
            multiprocessors: facts.multiprocessors.into(),
            extent: extent(problem),
            depth: a.cols.len as f64,
            sizes: [input, problem.c.element, input.scalar()].map(|element| element.size().into()),
            weight: slowness
                * if facts.capability <= 80 { 2.0 } else { 1.0 }
                * if input.is_complex() { 4.0 } else { 1.0 },
            alignments: [a, b, &problem.c].map(alignment),
            along_k: [!a.is_column_major(), b.is_column_major()],
            bytes: [a, b, &problem.c]
                .iter()
                .map(|operand| operand.elements() as f64 * f64::from(operand.element.size()))
                .sum(),
        }
    }

    fn streaming(&self, bytes: f64) -> f64 {
        bytes / f64::from(self.facts.memory_bytes)
    }

    /// The bytes of A and of B that a step of depth `k` loads, as the time that they take counts them: at least `line` for
    /// each line, and `straddling` times as many if it straddles the cache's.
    fn step_bytes(&self, load: &Load, k: f64, along_k: [bool; 2], line: f64, straddling: f64) -> [f64; 2] {
        [0, 1].map(|i| {
            let (lines, len) = if along_k[i] { (load.lens[i], k) } else { (k, load.lens[i]) };
            lines * (len * self.sizes[0]).max(line) * if load.straddles[i] { straddling } else { 1.0 }
        })
    }

    /// The bytes that memory moves in vain for an input of a `panel`, when clusters have that `footprint` and a step takes a
    /// piece of so many lines by so many values of k.
    fn wasted(&self, input: usize, panel: [u64; 3], footprint: [f64; 2], [across, k]: [f64; 2]) -> f64 {
        let [entries, side, other] = [0, 1 + input, 2 - input].map(|axis| panel[axis] as f64);
        // Some of what several clusters read comes twice, and short pieces of long lines come slowly.
        let again = if other > footprint[1 - input] { 0.0437 * side * self.depth * self.sizes[0] } else { 0.0 };
        let (lines, pieces) = if self.along_k[input] { (side, self.depth / k) } else { (self.depth, side / across) };
        entries * (again + 2.67 * lines * (pieces.ceil() - 1.0))
    }

    /// The copies of the indirect path. A's is repeated for each column of panels, unless it stays whole.
    pub fn copying(&self, indirect: &Indirect) -> f64 {
        let [entries, down, across] = indirect.counts(self.extent).map(|count| count as f64);
        let [a, b] = indirect.copy_bytes.map(|bytes| bytes as f64);
        let bytes = entries * (a * if down > 1.0 { down * across } else { 1.0 } + b * across);
        if bytes == 0.0 { 0.0 } else { entries * down * across * COPYING + self.streaming(2.0 * bytes) }
    }

    /// The product itself, and the sum of its parts.
    pub fn multiplying(&self, candidate: &Candidate, indirect: &Indirect) -> f64 {
        let Candidate { variant, cluster, parts } = *candidate;
        let ([m, n, k], [sharers_of_b, sharers_of_a, sharers]) = (variant.tile.map(f64::from), cluster.map(f64::from));
        let ([.., sum], [entries, rows, cols]) = (self.sizes, indirect.panel.map(|len| len as f64));
        let in_scratch = [indirect.copy_bytes[0] > 0, indirect.copy_bytes[1] > 0, parts > 1];
        let blocks = candidate.tiles(indirect.panel) as f64 * f64::from(parts * candidate.cluster_len());
        let steps = (self.depth / (k * sharers * f64::from(parts))).ceil();
        let load = Load {
            steps,
            lens: [m.min(rows), n.min(cols)],
            blocks,
            // Large clusters leave some multiprocessors out.
            turns: (blocks * if sharers > 2.0 { 1.11 } else { 1.0 } / self.multiprocessors).ceil(),
            is_aligned: [0, 1, 2].map(|i| in_scratch[i] || self.alignments[i] >= 4),
            straddles: [0, 1].map(|i| !in_scratch[i] && self.alignments[i] < 7),
            follows_copies: indirect.bytes() > 0,
            admits_early: admits_early(self.facts, blocks as u32, steps as u32),
        };
        let Work { clocks, after, bytes: [a, b] } = match &variant.pipeline {
            Some(pipeline) => self.pipelined(variant, pipeline, &load),
            None => self.staged(candidate, &load),
        };

        let panels = indirect.counts(self.extent).iter().product::<u64>() as f64;
        let cache_bytes = CACHE_BYTES[usize::from(variant.family != Family::Hopper)];
        let cached = blocks * load.steps * (a / sharers_of_a + b / sharers_of_b) / self.multiprocessors / cache_bytes;
        let footprint = [m * sharers_of_b, n * sharers_of_a];
        let wasted = [0, 1].map(|input| self.wasted(input, indirect.panel, footprint, [load.lens[input], k]));
        let traffic = overlap(self.streaming(self.bytes / panels + wasted[0] + wasted[1]), cached, 0.00379);
        let partial_bytes = entries * rows * cols * f64::from(parts) * sum;
        let adding = partial_bytes / self.multiprocessors / PARTIAL_BYTES + 22.3 * f64::from(parts);
        let reducing = if parts > 1 { REDUCING + adding } else { 0.0 };
        panels * (overlap(clocks, traffic, if variant.pipeline.is_some() { 0.476 } else { 0.288 }) + after + reducing)
    }

    /// A product on the kernel for tiny matrices.
    pub fn packing(&self, variant: &Variant, packed: &Packed) -> f64 {
        let (slabs, [m, n, _]) = (f64::from(packed.packing.slabs), variant.tile.map(f64::from));
        let items = slabs * packed.packing.threads.iter().map(|len| f64::from(len.value())).product::<f64>();
        let each = |(units, is_wide): (u32, bool)| f64::from(units) * if is_wide { 0.553 } else { 0.466 };
        let moving = slabs * packed.units().into_iter().map(each).sum::<f64>();
        let steps = |threads: u32| (items / f64::from(threads)).ceil() * self.depth * self.weight * m * n / 16.0;
        let turns = (packed.tiles(self.extent) as f64 / self.multiprocessors).ceil();
        let working = turns * (221.0 + 3.73 * steps(32) + moving);
        let waves = (turns / f64::from(variant.resident_blocks)).ceil();
        let waiting = waves * (1610.0 + 106.0 * steps(PORTABLE_THREADS) + moving);
        overlap(working + waiting, self.streaming(self.bytes), 0.0867) + 3120.0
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
        Family::Stream if problem.inputs().into_iter().flatten().any(Operand::is_column_major) => 32,
        Family::Stream => 4,
        _ => 8,
    };
    Some(candidate.tiles(extent).saturating_mul(u64::from(m * n * each)))
}
