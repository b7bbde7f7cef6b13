//! Estimates how long a candidate takes. The figures only have to rank candidates.

use oxgemm_core::problem::{Operand, Problem, Source};
use oxgemm_core::variants::Family;

use super::{Candidate, Facts};

/// What one multiprocessor does in one clock with a family's kernel.
struct Rates {
    multiply_adds: f64,
    /// Bytes to or from the L2 cache.
    bytes: f64,
    /// The share of that traffic's time that shows even when it overlaps the arithmetic.
    exposed: f64,
    clocks_per_tile: f64,
}

impl Rates {
    fn of(candidate: &Candidate) -> Self {
        let scalar = candidate.variant.input.scalar();
        let real_products = if scalar.is_complex() { 2.0 } else { 1.0 };
        match candidate.variant.family {
            Family::Hopper => Self { multiply_adds: 2048.0, bytes: 56.0, exposed: 0.055, clocks_per_tile: 300.0 },
            Family::Gemm | Family::Geam => {
                let multiply_adds = 512.0 / f64::from(scalar.size()) / real_products;
                Self { multiply_adds, bytes: 16.0, exposed: 1.0, clocks_per_tile: 1000.0 }
            }
        }
    }
}

/// How much longer an operand's bytes take because its lines straddle the cache's.
fn straddling(operand: &Operand<'_>) -> f64 {
    let lines = operand.in_memory_order();
    let bytes = lines.address | (lines.rows.stride.unsigned_abs() * u64::from(lines.element.size()));
    if bytes.is_multiple_of(128) { 1.0 } else { 2.0 }
}

/// The clocks that the busiest multiprocessor needs.
///
/// A wide tile loads less for each multiply-add, and a pair shares some loads. A narrow tile wastes less at ragged edges,
/// leaves fewer multiprocessors idle in the last wave, and has less left to store at the very end.
pub fn clocks(candidate: &Candidate, problem: &Problem<'_>, facts: &Facts) -> f64 {
    let [m, n, k] = candidate.variant.tile.map(f64::from);
    let [down, across] = [0, 1].map(|axis| problem.c.shape()[axis].div_ceil(candidate.footprint()[axis].into()));
    let clusters = problem.c.batch.entries() * down * across;
    let Source::Product { a, b, .. } = &problem.source else {
        // A flat tile reads a transposed input one sector per element.
        let scattered = m == 1.0 && problem.operands().any(|operand| operand.is_column_major());
        return clusters as f64 * m * n * if scattered { 8.0 } else { 1.0 };
    };

    let rates = Rates::of(candidate);
    let depth = (a.cols.len as f64 / k).ceil() * k;
    let [sharers_of_b, sharers_of_a] = candidate.cluster.map(f64::from);
    let lines = m / sharers_of_a * straddling(a) + n / sharers_of_b * straddling(b);
    let storing = m * n * f64::from(problem.c.element.size()) / rates.bytes;
    let moving = lines * depth * f64::from(a.element.size()) / rates.bytes + storing;
    let multiplying = m * n * depth / rates.multiply_adds;
    let tile = (multiplying + rates.exposed * moving).max(moving) + rates.clocks_per_tile;
    let waves = clusters.div_ceil((facts.multiprocessors / candidate.cluster_len()).max(1).into());
    waves as f64 * tile + 2.0 * storing + rates.clocks_per_tile * f64::from(candidate.cluster_len())
}

/// The tile rows in a band that make one wave about square, which is when it reads the least.
pub fn band(candidate: &Candidate, problem: &Problem<'_>, facts: &Facts) -> u32 {
    if problem.depth().is_none() {
        return 1;
    }
    let wave = facts.multiprocessors * candidate.variant.resident_blocks / candidate.cluster_len();
    let [rows, cols] = candidate.footprint();
    (wave * cols / rows).isqrt().max(1)
}
