//! Chooses the kernel for a problem. This is a pure function of the problem and the GPU's facts, so it needs no GPU.
//!
//! It finds how each operand can be reached ([`route`]), lists the variants that can run the problem that way, estimates
//! each one's time ([`cost`]) and takes the lowest.

mod cost;
mod route;
#[cfg(test)]
mod tests;

use std::fmt;

use oxgemm_core::params::Access;
use oxgemm_core::problem::Problem;
use oxgemm_core::schedule::Schedule;
use oxgemm_core::variants::{Family, VARIANTS, Variant};

pub use self::route::{Route, Tensor};

/// What the planner knows of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// The compute capability, as 10·major + minor.
    pub capability: u32,
    /// The driver's CUDA version, as 1000·major + 10·minor.
    pub driver: u32,
    pub multiprocessors: u32,
    /// The most shared memory that one block may have.
    pub shared_bytes: u32,
}

impl Facts {
    /// Whether `variant` runs on this GPU at all.
    pub fn supports(&self, variant: &Variant) -> bool {
        let [lowest, highest] = variant.target.capabilities;
        (lowest..=highest).contains(&self.capability)
            && self.driver >= variant.target.driver
            && self.shared_bytes >= variant.shared_bytes
    }
}

/// Choices that a test or a benchmark makes for the planner. Each holds wherever it gives a valid plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forced {
    /// The kernel.
    pub variant: Option<&'static Variant>,
    /// A cluster's blocks down and across.
    pub cluster: Option<[u32; 2]>,
    /// The tile rows in a band of the schedule.
    pub band: Option<std::num::NonZeroU32>,
    /// The widest access, where a kernel has a choice.
    pub widest_access: Option<Access>,
    /// The most clusters to launch, so that a small problem still gives each several tiles.
    pub most_clusters: Option<std::num::NonZeroU32>,
}

/// One kernel launch, with every choice made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Launch {
    pub variant: &'static Variant,
    /// A cluster's blocks down and across.
    pub cluster: [u32; 2],
    pub schedule: Schedule,
    pub blocks: u32,
    /// How A, B and C are reached.
    pub routes: [Route; 3],
}

/// A variant, and the shape of its clusters.
#[derive(Clone, Copy)]
struct Candidate {
    variant: &'static Variant,
    cluster: [u32; 2],
}

impl Candidate {
    /// The rows and columns of C that a cluster covers.
    fn footprint(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.variant.tile[axis] * self.cluster[axis])
    }

    /// The blocks in a cluster.
    fn cluster_len(&self) -> u32 {
        self.cluster[0] * self.cluster[1]
    }
}

/// The launch for a normalised problem, or `None` on a GPU that [supports](Facts::supports) no kernel for it.
pub fn plan(problem: &Problem<'_>, facts: &Facts, forced: &Forced) -> Option<Launch> {
    let widest = forced.widest_access.unwrap_or(Access::Tma);
    let by_copy_engine = route::for_hopper(problem, widest);
    let can_run = |variant: &&Variant| match variant.family {
        Family::Hopper => by_copy_engine.is_some(),
        Family::Gemm => problem.depth().is_some(),
        Family::Geam => problem.depth().is_none(),
    };

    let input = problem.input_type();
    let variants = VARIANTS.iter().filter(|variant| variant.input == input && facts.supports(variant)).filter(can_run);
    let candidates = variants.flat_map(|variant| {
        let clusters: &[_] = if variant.family == Family::Hopper { &[[1, 1], [2, 1], [1, 2]] } else { &[[1, 1]] };
        clusters.iter().map(move |&cluster| Candidate { variant, cluster })
    });
    let best = candidates.min_by_key(|candidate| {
        let other_variant = forced.variant.is_some_and(|variant| !std::ptr::eq(variant, candidate.variant));
        let other_cluster = forced.cluster.is_some_and(|cluster| cluster != candidate.cluster);
        (other_variant, other_cluster, cost::clocks(candidate, problem, facts) as u64)
    })?;

    // Hopper's blocks are persistent, so one wave of them does all the tiles. Others take one tile each, if they can.
    let (routes, most_clusters) = match by_copy_engine.filter(|_| best.variant.family == Family::Hopper) {
        Some(routes) => (routes, (facts.multiprocessors / best.cluster_len()).max(1)),
        None => (route::for_threads(problem, widest), i32::MAX as u32),
    };
    let band = forced.band.map_or_else(|| cost::band(&best, problem, facts), u32::from);
    let schedule = Schedule::new(problem.c.batch.entries(), problem.c.shape(), best.footprint(), band);
    let most_clusters = forced.most_clusters.map_or(most_clusters, |most| most_clusters.min(most.into()));
    let blocks = schedule.tiles().min(most_clusters.into()) as u32 * best.cluster_len();
    Some(Launch { variant: best.variant, cluster: best.cluster, schedule, blocks, routes })
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = match self.cluster {
            [1, 1] => "",
            [_, 1] => " in pairs that share B",
            _ => " in pairs that share A",
        };
        write!(f, "GPU kernel {}, {} blocks{pairs}", self.variant.name, self.blocks)?;
        ["A", "B", "C"].iter().zip(&self.routes).try_for_each(|(name, route)| match route {
            Route::Unused => Ok(()),
            Route::Scalar => write!(f, ", {name} scalar"),
            Route::Vector => write!(f, ", {name} vectorised"),
            Route::Tma(_) => write!(f, ", {name} by TMA"),
        })
    }
}
