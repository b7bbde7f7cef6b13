//! What a plan needs to know of a product's lists and its gate.
//!
//! The host never sees the groups' ends. So a launch must suit any, and is chosen for those that a router is likely to give.

use oxgemm_core::epilogue::Gate;
use oxgemm_core::kernel::CHUNK;
use oxgemm_core::problem::Problem;

/// How evenly a router is taken to spread its rows: the concentration of a Dirichlet distribution of its odds.
const CONCENTRATION: f64 = 4.0;

/// So few rows in all are soon done in any tiles, however they fall.
pub const FEW_ROWS: u64 = 64;
/// The weight of the time with all rows in one group. Being twice as quick then is worth a sixth of the likely time.
const SKEWED_WEIGHT: f64 = 0.18;

/// The geometric mean of the times with the `likely` groups and with all rows [in one](in_one_group).
pub fn hedged_time(likely: f64, skewed: f64) -> f64 {
    likely * (skewed / likely).powf(SKEWED_WEIGHT)
}

/// A [`likely_extent`], with all its rows in one group.
pub fn in_one_group([entries, rows, cols]: [u64; 3]) -> [u64; 3] {
    [1, entries * rows, cols]
}

/// The entries, rows and columns that a product is planned for. Groups count as a batch of those that are likely to have
/// rows, each with their mean.
pub fn likely_extent(problem: &Problem<'_>) -> [u64; 3] {
    let extent @ [_, rows, cols] = problem.extent();
    let Some(groups) = problem.groups() else { return extent };
    let empty_share = (1.0 + rows as f64 / groups as f64 / CONCENTRATION).powf(-CONCENTRATION);
    let filled = ((groups as f64 * (1.0 - empty_share)).round() as u64).clamp(1, rows);
    [filled, (rows + filled / 2) / filled, cols]
}

/// The tile rows of that `height` that a group is likely to have, if groups have that `mean` of rows.
pub fn likely_tile_rows(mean: u64, height: u32) -> f64 {
    // Large groups waste half a tile each, and small ones take one. This joins the two smoothly.
    let of_large = (mean as f64 + f64::from(height - 1) / 2.0) / f64::from(height);
    (1.0 + of_large.powi(8)).powf(0.125)
}

pub fn has_halves(problem: &Problem<'_>) -> bool {
    problem.post_ops.gate == Some(Gate::Halves)
}

/// Whether a kernel that loads A or B in chunks needs its lines to run along k, since tiles need not start on one.
pub fn needs_k_major(problem: &Problem<'_>) -> [bool; 2] {
    let half_bytes = problem.c.cols.len * u64::from(problem.types().b.size());
    [problem.routing.moves_rows_of_a(), has_halves(problem) && !half_bytes.is_multiple_of(CHUNK.into())]
}
