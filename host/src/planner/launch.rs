//! One kernel launch, with every choice made.

use std::fmt;

use oxgemm_core::fusion::Recipe;
use oxgemm_core::geometry::{Hopper, Mma, REDUCE_BYTES, Ring, SYSTEM_BYTES};
use oxgemm_core::packing::Packing;
use oxgemm_core::params::Access;
use oxgemm_core::problem::Problem;
use oxgemm_core::ptx::Arch;
use oxgemm_core::schedule::{Schedule, Split};
use oxgemm_core::variants::{Family, Variant};

use super::candidate::MOST_BLOCKS;
use super::{Candidate, Facts, Packed, Planner, Route, no_kernel, route};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub variant: &'static Variant,
    /// A cluster's blocks down, across and along k.
    pub cluster: [u32; 3],
    pub schedule: Schedule,
    pub split: Split,
    /// The shared memory.
    pub ring: Ring,
    /// For the packed kernels.
    pub packing: Option<Packing>,
    /// The grid's x and y.
    pub blocks: u32,
    pub layers: u32,
    /// Whether this copy's blocks are added to the launch of the one before it.
    pub joins_previous: bool,
    /// How A, B and C are reached.
    pub routes: [Route; 3],
    /// The steps of the epilogue.
    pub recipe: Recipe,
}

impl Launch {
    /// Spreads `candidate` over `problem`. It is an error if that cannot run it.
    pub(super) fn new(planner: &Planner, problem: &Problem<'_>, candidate: Candidate) -> Result<Self, Error> {
        let (Candidate { variant, cluster, parts }, forced) = (candidate, &planner.forced);
        let mut routes =
            route::for_family(variant.family, problem, cluster, forced.widest_access.unwrap_or(Access::Tma))
                .ok_or_else(|| no_kernel(problem))?;
        let wave = (planner.facts.multiprocessors * variant.resident_blocks / candidate.cluster_len()).max(1);
        // A wave of products reads the least when it is about square. Sums share nothing, and go row by row.
        let [rows, cols] = candidate.footprint();
        let band = problem.depth().map_or(1, |_| (wave * cols / rows).isqrt().max(1));
        let is_packed = matches!(variant.family, Family::Tiny | Family::Packed);
        let packed =
            is_packed.then(|| Packed::new(problem, variant, planner).ok_or_else(|| no_kernel(problem))).transpose()?;
        let [entries, rows, cols] = packed.map_or([1, rows, cols], |packed| packed.packing.tile());
        for (route, (units, is_wide)) in routes.iter_mut().zip(packed.iter().flat_map(Packed::units)) {
            *route = if units == 0 {
                Route::Unused
            } else if is_wide {
                Route::Vector
            } else {
                Route::Scalar
            };
        }
        let groups = problem.c.batch.entries().div_ceil(entries.into());
        let schedule = Schedule::new(groups, problem.c.shape(), [rows, cols], band);

        let most_forced = forced.most_clusters.map_or(MOST_BLOCKS, u32::from);
        let most_clusters = match variant.family {
            _ if !candidate.loops_over_tiles() && variant.pipeline.is_none() => MOST_BLOCKS,
            Family::Hopper => wave.min(most_forced),
            _ => most_forced,
        };
        let turns = schedule.tiles().div_ceil(most_clusters.into());
        let layers = if variant.pipeline.is_some() { turns } else { 1 };
        let clusters = schedule.tiles().div_ceil(layers).min(most_clusters.into());
        let steps = candidate.steps(problem.depth().unwrap_or(parts.into()));

        let block_steps = turns / layers * steps.div_ceil((parts * cluster[2]).into());
        let blocks = clusters as u32 * candidate.cluster_len();
        let ring = match packed {
            Some(Packed { shared_bytes, .. }) => Ring { shared_bytes, ..Ring::default() },
            None => ring(planner, candidate, problem, &routes[0], blocks, block_steps.min(u32::MAX.into()) as u32),
        };
        Ok(Self {
            variant,
            cluster,
            schedule,
            split: Split::new(steps, parts, cluster[2]),
            ring,
            packing: packed.map(|packed| packed.packing),
            blocks,
            layers: layers as u32,
            joins_previous: false,
            routes,
            recipe: Recipe::of(problem, matches!(routes[2], Route::Tma(_) | Route::Peeled)),
        })
    }
}

/// Whether `blocks` that each take up to `steps` let the next kernel start at once.
///
/// The blocks of several waiting kernels pile up unevenly, which only a small grid does not mind.
pub fn admits_early(facts: &Facts, blocks: u32, steps: u32) -> bool {
    steps <= Hopper::OVERLAP && blocks <= facts.multiprocessors / 4
}

/// The shared memory for `blocks` that each take up to `steps`, and reach A by route `a`.
fn ring(planner: &Planner, candidate: Candidate, problem: &Problem<'_>, a: &Route, blocks: u32, steps: u32) -> Ring {
    let (Candidate { variant, cluster, parts }, multiprocessors) = (candidate, planner.facts.multiprocessors);
    let admits_early = admits_early(&planner.facts, blocks, steps);
    if let Some(pipeline) = variant.pipeline {
        let (mut ring, turns) = (pipeline.ring(steps), blocks.div_ceil(multiprocessors));
        // Blocks that start early go wherever there is room. So leave none for more than an even share.
        if planner.facts.arch() == Arch::Sm90 && turns < variant.resident_blocks && !admits_early {
            ring.shared_bytes = ring.shared_bytes.max((planner.facts.shared_bytes + SYSTEM_BYTES) / (turns + 1));
        }
        return Ring { admits_early, ..ring };
    }
    match (variant.family, a) {
        (Family::Hopper, Route::Tma(a)) => {
            let rows = Some(problem.c.rows.len).filter(|_| !a.column_major);
            hopper_ring(&planner.facts, &candidate, rows, blocks, steps)
        }
        (Family::Mma, _) => {
            let starts_early = parts == 1 && blocks <= multiprocessors * variant.resident_blocks;
            Ring {
                warm_steps: if starts_early { Mma::STAGES } else { 0 },
                admits_early,
                ..Mma::new(variant.tile).ring(steps, cluster[2] > 1)
            }
        }
        // An input that is absent needs no tile.
        (Family::Transpose, _) if problem.inputs()[1].is_none() => {
            Ring { shared_bytes: variant.shared_bytes / 2, ..Ring::default() }
        }
        _ => Ring { shared_bytes: variant.shared_bytes, ..Ring::default() },
    }
}

/// That of the Hopper kernel. Where A lies along k, its stages shrink to the `rows` that it has.
pub fn hopper_ring(facts: &Facts, candidate: &Candidate, rows: Option<u64>, blocks: u32, steps: u32) -> Ring {
    let Candidate { variant, cluster, parts } = *candidate;
    // A pair splits the rows of A between them, and a copy starts on a whole swizzle of 8.
    let needed = rows.map_or(u64::MAX, |rows| rows.next_multiple_of((8 * cluster[1]).into()));
    // With room for one of its blocks, the kernel that adds the parts is ready when they are.
    let spare = if parts > 1 { REDUCE_BYTES + SYSTEM_BYTES } else { 0 };
    let a_rows = needed.min(variant.tile[0].into()) as u32;
    let ring = Hopper::new(variant.input, variant.tile).ring(a_rows, steps, cluster[2] > 1, spare);
    // Warming delays the first loads, so it pays only if there is room to start beside a kernel like this one.
    let is_small = steps <= Hopper::OVERLAP && 2 * ring.shared_bytes < facts.shared_bytes;
    let starts_early = is_small || blocks <= facts.multiprocessors * variant.resident_blocks / 2;
    let warm_steps = if starts_early { steps.min(Hopper::OVERLAP) } else { 0 };
    Ring { warm_steps, admits_early: admits_early(facts, blocks, steps), ..ring }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU kernel {}, {} blocks", self.variant.name, u64::from(self.blocks) * u64::from(self.layers))?;
        match self.cluster {
            [1, 1, 1] => {}
            [_, 1, 1] => f.write_str(" in pairs that share B")?,
            [1, _, 1] => f.write_str(" in pairs that share A")?,
            [.., sharers] => write!(f, " in clusters of {sharers} that share k")?,
        }
        if let Some([entries, rows, cols]) = self.packing.map(|packing| packing.tile()) {
            write!(f, " that each take {entries} of {rows}×{cols}")?;
        }
        if self.split.parts() > 1 {
            write!(f, ", k in {} parts", self.split.parts())?;
        }
        if self.variant.rounds_to_tf32() {
            f.write_str(", inputs rounded to TF32")?;
        }
        ["A", "B", "C"].iter().zip(&self.routes).try_for_each(|(name, route)| match route {
            Route::Unused => Ok(()),
            Route::Scalar => write!(f, ", {name} scalar"),
            Route::Vector | Route::Chunks { .. } | Route::Lines { aligned: true } => write!(f, ", {name} vectorised"),
            Route::Lines { .. } => write!(f, ", {name} realigned"),
            Route::Peeled => write!(f, ", {name} in peeled rows"),
            Route::Tma(_) => write!(f, ", {name} by TMA"),
        })
    }
}
