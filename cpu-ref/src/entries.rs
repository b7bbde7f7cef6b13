//! What the entries of a batch have in common.

use oxgemm_core::problem::Problem;

/// Whether a `problem`'s entries can be computed side by side: they are evenly spaced, share their scalars, and are not fused.
pub fn has_uniform_entries(problem: &Problem<'_>) -> bool {
    problem.operands().all(|(_, it)| it.batch.stride().is_some())
        && !problem.has_per_entry_scalars()
        && !problem.is_fused()
}
