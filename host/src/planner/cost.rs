//! Estimates how long a candidate takes. The figures only have to rank candidates.

use oxgemm_core::problem::Problem;
use oxgemm_core::variants::Family;

use super::{Candidate, Facts};

/// What one multiprocessor does in one clock with a family's kernel, and its fixed cost.
struct Rates {
    multiply_adds: f64,
    input_bytes: f64,
    clocks_per_tile: f64,
}

impl Rates {
    fn of(candidate: &Candidate) -> Self {
        let scalar = candidate.variant.input.scalar();
        let real_products = if scalar.is_complex() { 2.0 } else { 1.0 };
        match candidate.variant.family {
            Family::Hopper => Self { multiply_adds: 2048.0, input_bytes: 128.0, clocks_per_tile: 300.0 },
            Family::Gemm | Family::Geam => {
                let multiply_adds = 512.0 / f64::from(scalar.size()) / real_products;
                Self { multiply_adds, input_bytes: 12.0, clocks_per_tile: 1000.0 }
            }
        }
    }
}

/// The clocks that the busiest multiprocessor needs.
///
/// A wide tile loads less for each multiply-add, and a pair shares some loads. A narrow tile wastes less at ragged edges,
/// and leaves fewer multiprocessors idle in the last wave.
pub fn clocks(candidate: &Candidate, problem: &Problem<'_>, facts: &Facts) -> f64 {
    let [m, n, k] = candidate.variant.tile.map(f64::from);
    let [down, across] = [0, 1].map(|axis| problem.c.shape()[axis].div_ceil(candidate.footprint()[axis].into()));
    let clusters = problem.c.batch.entries() * down * across;
    let Some(depth) = problem.depth() else {
        // A flat tile reads a transposed input one sector per element.
        let scattered = m == 1.0 && problem.operands().any(|operand| operand.is_column_major());
        return clusters as f64 * m * n * if scattered { 8.0 } else { 1.0 };
    };

    let rates = Rates::of(candidate);
    let [sharers_of_b, sharers_of_a] = candidate.cluster.map(f64::from);
    let step_bytes = (m / sharers_of_a + n / sharers_of_b) * k * f64::from(candidate.variant.input.size());
    let step = m * n * k / rates.multiply_adds + step_bytes / rates.input_bytes;
    let tile = (depth as f64 / k).ceil() * step + rates.clocks_per_tile * f64::from(candidate.cluster_len());
    let waves = clusters.div_ceil((facts.multiprocessors / candidate.cluster_len()).max(1).into());
    waves as f64 * tile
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
