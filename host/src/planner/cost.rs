//! Estimates how long a candidate takes, in clocks. The figures only have to rank candidates.

use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::variants::Family;

use super::indirect::extent;
use super::{Candidate, Facts, Indirect};

/// What one more kernel in the stream costs.
const LAUNCH: f64 = 3000.0;
/// One multiprocessor's share of the memory's bandwidth, in bytes a clock.
const MEMORY_BYTES: f64 = 14.0;

/// What one multiprocessor does with a family's kernel.
struct Rates {
    /// In a clock.
    multiply_adds: f64,
    /// Bytes from the L2 cache in a clock.
    bytes: f64,
    /// The share of that traffic's time that shows even when it overlaps the arithmetic.
    exposed: f64,
    /// The clocks that a step takes at the least, and those between one tile and the next.
    step: f64,
    tile: f64,
}

/// What the estimates for one product share.
pub struct Model {
    multiprocessors: u32,
    extent: [u64; 3],
    depth: u64,
    /// Bytes in an element of the inputs, of C and of the sums.
    sizes: [f64; 3],
    /// Real multiply-adds in one of the sums' type, counting those of `f64` twice.
    weight: f64,
    /// Whether the lines of A and of B straddle the cache's, which halves the copy engine's rate.
    straddles: [bool; 2],
    /// The bytes of A, B and C.
    bytes: [f64; 3],
}

impl Model {
    pub fn new(problem: &Problem<'_>, facts: &Facts) -> Self {
        let straddles = |operand: &Operand<'_>| {
            let pitch = operand.in_memory_order().rows.stride.unsigned_abs() * u64::from(operand.element.size());
            !(operand.address | pitch).is_multiple_of(128)
        };
        let bytes = |operand: &Operand<'_>| operand.elements() as f64 * f64::from(operand.element.size());
        let ([a, b], input) = (problem.inputs().map(|input| input.unwrap_or(&problem.c)), problem.input_type());
        Self {
            multiprocessors: facts.multiprocessors,
            extent: extent(problem),
            depth: a.cols.len,
            sizes: [input, problem.c.element, input.scalar()].map(|element| element.size().into()),
            weight: f64::from(input.scalar().size()) / if input.is_complex() { 2.0 } else { 4.0 },
            straddles: [a, b].map(straddles),
            bytes: [a, b, &problem.c].map(bytes),
        }
    }

    fn streaming(&self, bytes: f64) -> f64 {
        bytes / MEMORY_BYTES / f64::from(self.multiprocessors)
    }

    /// The copies of the indirect path. A's is repeated for each column of panels, unless it stays whole.
    pub fn copying(&self, indirect: &Indirect) -> f64 {
        let [entries, down, across] = indirect.counts(self.extent).map(|count| count as f64);
        let copies = [entries * if down > 1.0 { down * across } else { 1.0 }, entries * across];
        let copied = indirect.copy_bytes.iter().zip(copies).filter(|(bytes, _)| **bytes > 0);
        copied.map(|(&bytes, copies)| copies * (LAUNCH + self.streaming(2.0 * bytes as f64))).sum()
    }

    /// The product itself, as the busiest multiprocessor sees it, and the sum of its parts.
    ///
    /// A wide tile loads less for each multiply-add, and a pair shares some loads. A narrow tile wastes less at ragged
    /// edges, leaves fewer multiprocessors idle in the last wave, and has less left to store at the very end.
    pub fn multiplying(&self, candidate: &Candidate, indirect: &Indirect) -> f64 {
        let rates = match candidate.variant.family {
            Family::Hopper => Rates { multiply_adds: 2048.0, bytes: 56.0, exposed: 0.055, step: 150.0, tile: 300.0 },
            Family::Direct => Rates { multiply_adds: 512.0, bytes: 32.0, exposed: 0.0, step: 900.0, tile: 1000.0 },
            Family::Dot => Rates { multiply_adds: 12.0, bytes: 64.0, exposed: 0.0, step: 900.0, tile: 300.0 },
            _ => Rates { multiply_adds: 128.0 / self.weight, bytes: 16.0, exposed: 1.0, step: 1500.0, tile: 1000.0 },
        };
        let [m, n, k] = candidate.variant.tile.map(f64::from);
        let [sharers_of_b, sharers_of_a, sharers_of_k] = candidate.cluster.map(f64::from);
        let ([input, output, sum], parts) = (self.sizes, f64::from(candidate.parts));
        let steps = (self.depth as f64 / k / sharers_of_k / parts).ceil();

        let lines = |axis: usize, tile: f64| {
            let slow =
                candidate.variant.family == Family::Hopper && self.straddles[axis] && indirect.copy_bytes[axis] == 0;
            tile.min(indirect.panel[axis + 1] as f64) * if slow { 2.0 } else { 1.0 }
        };
        let storing = m * n * if parts > 1.0 { sum } else { output } / rates.bytes;
        let moving =
            (lines(0, m) / sharers_of_a + lines(1, n) / sharers_of_b) * k * steps * input / rates.bytes + storing;
        let tile = (m * n * k * steps / rates.multiply_adds + rates.exposed * moving).max(moving) + rates.tile;
        let clusters = candidate.tiles(indirect.panel) as f64 * parts;
        let waves = (clusters * f64::from(candidate.cluster_len()) / f64::from(self.multiprocessors)).ceil();
        let busiest = (waves * tile).max(steps * rates.step);

        let panels = indirect.counts(self.extent).iter().product::<u64>() as f64;
        let memory = self.streaming(self.bytes.iter().sum()) / panels;
        let meeting = if sharers_of_k > 1.0 { 1000.0 * (n / 64.0).ceil() } else { 300.0 * sharers_of_a * sharers_of_b };
        let reducing = if parts > 1.0 { LAUNCH + self.streaming(clusters * m * n * sum) } else { 0.0 };
        panels * (LAUNCH + busiest.max(memory) + 0.1 * busiest.min(memory) + 2.0 * storing + meeting + reducing)
    }
}

/// The work of a sum, in whole tiles. A trip through shared memory doubles it, but repays that on a transposed input.
pub fn summing(candidate: &Candidate, problem: &Problem<'_>) -> u64 {
    let each = match candidate.variant.family {
        Family::Stream if problem.operands().any(|operand| operand.is_column_major()) => 16,
        Family::Stream => 2,
        Family::Realign => 1,
        _ => 4,
    };
    candidate.tiles(extent(problem)).saturating_mul(each)
}
