//! Whether a product is emulated on narrower tensor cores, and in which panels.

mod cost;
mod scratch;
mod steps;

use oxgemm_core::emulation::Scheme;
use oxgemm_core::kernel::{Family, Variant};
use oxgemm_core::problem::{Problem, dim};
use oxgemm_core::{ElementType, Types};

use self::scratch::Scratch;
use super::Planner;
use super::candidate::Candidate;
use crate::backend::gpu::tiling::{Order, Tiling};

/// Panels start at multiples of this many rows and columns, which keeps C as aligned as it was.
const PANEL_MULTIPLE: u64 = 256;
/// Each has steps of its own, and all are prepared before the first runs.
const MOST_PANELS: u64 = 1024;
/// The estimates are rough, and a call that falls back takes longer than a native one.
const LEAST_SPEEDUP: f64 = 1.1;

/// The choices for an emulated product.
#[derive(Clone, Copy, Debug)]
pub struct Emulation {
    scheme: Scheme,
    /// What multiplies the pieces.
    candidate: Candidate,
    /// What the guard allows.
    budget: f32,
    /// Inputs are measured whole, and split a panel at a time.
    pub tiling: Tiling,
    pub bytes: u64,
}

impl Emulation {
    /// That for a normalised `problem`, if it permits one that keeps the bound and is quicker.
    pub fn new(planner: &Planner, problem: &Problem<'_>) -> Option<Self> {
        let scheme = problem.emulation_scheme().filter(|_| planner.overrides.emulates != Some(false))?;
        let (k, parts) = (problem.depth()?, problem.types().a.parts().into());
        let variants = planner.variants(Types::of(ElementType::I8));
        let variants = variants.filter(|it| it.takes_pieces() && (planner.permits_tma || it.family != Family::Sm90));
        let budgets = Vec::from_iter(variants.filter_map(|it| Some((it, scheme.budget(k, parts, run_of(it))?))));
        let (tiling, bytes) = (!budgets.is_empty()).then(|| panels(scheme, problem, planner.scratch_limit))??;
        let options = budgets.into_iter().map(|(variant, budget)| {
            let pairs = variant.family == Family::Sm90
                && planner.largest_cluster >= 2
                && tiling.panel_len[dim::M] > variant.tile[0].into();
            let candidate = Candidate { cluster: [1 + u32::from(pairs), 1, 1], ..Candidate::plain(variant) };
            let emulation = Self { scheme, candidate, budget, tiling, bytes };
            (planner.mismatches(&candidate)[0], emulation.clocks(problem, &planner.props) as u64, emulation)
        });
        let (_, clocks, best) = options.min_by_key(|&(differs, clocks, _)| (differs, clocks))?;
        let is_quicker = clocks as f64 * LEAST_SPEEDUP < cost::native_clocks(problem, &planner.props);
        planner.overrides.emulates.unwrap_or(is_quicker).then_some(best)
    }
}

/// The values of `f16` whose products a `variant`'s tensor cores add up before the sum goes to an `f32`.
fn run_of(variant: &Variant) -> u64 {
    if variant.family == Family::Sm90 { u64::from(variant.tile[2] / 2) } else { 16 }
}

/// The largest panels whose scratch takes at most `limit` bytes, and those bytes.
fn panels(scheme: Scheme, problem: &Problem<'_>, limit: u64) -> Option<(Tiling, u64)> {
    let mut tiling = Tiling::whole(problem, Order::ColumnMajor);
    let entries_divide = problem.operands().all(|(_, operand)| operand.batch.stride().is_some());
    while tiling.count() <= MOST_PANELS {
        let bytes = Scratch::new(scheme, problem, &tiling, 0).end;
        // A kernel counts its tiles in 31 bits.
        if bytes <= limit.min(1 << 40) {
            return Some((tiling, bytes));
        }
        // Cutting the batch repeats no work. A complex B has twice the pieces.
        let [entries, rows, cols, _] = tiling.panel_len;
        let sides = [(dim::M, rows, 1), (dim::N, cols, u64::from(problem.types().a.parts()))].into_iter();
        let side = sides.filter(|&(_, len, _)| len > PANEL_MULTIPLE).max_by_key(|&(_, len, weight)| len * weight);
        match side {
            _ if entries_divide && entries > 1 => tiling.halve(dim::BATCH, 1),
            side => tiling.halve(side?.0, PANEL_MULTIPLE),
        }
    }
    None
}
