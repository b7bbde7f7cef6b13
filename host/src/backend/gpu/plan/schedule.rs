//! How a launch's tiles are numbered, and spread over its grid.

use oxgemm_core::kernel::{Family, GroupScheduler, ListParam, RoutingParams, Scheduler, Sm90, TriangleScheduler};
use oxgemm_core::problem::{Problem, Routing};

use super::Planner;
use super::candidate::{Candidate, MOST_BLOCKS};

pub struct Schedule {
    pub scheduler: Scheduler,
    pub routing: RoutingParams,
    pub triangle: TriangleScheduler,
    /// The blocks along x and y.
    pub grid: [u32; 2],
    /// The most tiles that a block takes, and its steps along k over all of those.
    pub turns: u32,
    pub steps: u32,
}

impl Schedule {
    /// That of a `candidate`. Some kernels have their `own_tile` of entries, rows and columns for each launch.
    pub fn new(planner: &Planner, problem: &Problem<'_>, candidate: &Candidate, own_tile: Option<[u32; 3]>) -> Self {
        let Candidate { variant, cluster: [.., cluster_k], split_k, .. } = *candidate;
        let wave = (planner.props.multiprocessors * variant.resident_blocks / candidate.cluster_len()).max(1);
        // A wave of products reads the least when it is about square. A GEAM's tiles share nothing, and go row by row.
        let band = |[rows, cols]: [u32; 2]| problem.depth().map_or(1, |_| (wave * cols / rows).isqrt().max(1));
        let ([rows, cols], [all, m, n]) =
            (candidate.footprint(), candidate.product_extent(candidate.covering_extent(problem)));
        let (height, [entries, rows, cols]) = (band([rows, cols]), own_tile.unwrap_or([1, rows, cols]));
        let steps = candidate.steps(problem.depth().unwrap_or(split_k.into()));
        let triangle = candidate.triangle_scheduler(problem);
        let scheduler = Scheduler::new(
            all.div_ceil(entries.into()),
            triangle.rectangle().unwrap_or([m, n]),
            [rows, cols],
            height,
            steps,
            [split_k, cluster_k],
        );

        let (most_allowed, has_layers) =
            (planner.overrides.most_clusters.map_or(MOST_BLOCKS, u32::from), variant.multistage().is_some());
        let most_clusters = u64::from(match variant.family {
            _ if !candidate.loops_over_tiles() && !has_layers => MOST_BLOCKS,
            Family::Sm90 => wave.min(most_allowed),
            _ => most_allowed,
        });
        let lists_tiles = variant.family == Family::Sm90 && problem.groups().is_some();
        let waves =
            if lists_tiles { scheduler.tiles().div_ceil(most_clusters * u64::from(Sm90::MOST_TURNS)) } else { 1 };
        let turns = scheduler.tiles().div_ceil(waves * most_clusters);
        let layers = if has_layers { turns } else { 1 };
        let clusters = scheduler.tiles().div_ceil(layers).min(waves * most_clusters);
        let saturated = |count: u64| count.min(u32::MAX.into()) as u32;
        Self {
            scheduler,
            routing: routing_params(problem, candidate, band(candidate.footprint_in_c())),
            triangle,
            grid: [clusters as u32 * candidate.cluster_len(), layers as u32],
            turns: saturated(turns / layers),
            steps: saturated(turns / layers * steps.div_ceil((split_k * cluster_k).into())),
        }
    }
}

/// The kernel's parameter for a `problem`'s lists, which a `candidate` takes in bands of so many tile rows.
fn routing_params(problem: &Problem<'_>, candidate: &Candidate, band: u32) -> RoutingParams {
    let (Routing { ends, gather, scatter }, [_, rows, cols]) = (problem.routing, problem.extent());
    let last_row_of_a = problem.a.map_or(0, |a| a.rows.len - 1);
    let scheduler = ends.map(|_| GroupScheduler::new(cols, candidate.footprint_in_c(), band));
    RoutingParams {
        ends: ListParam::new(ends, rows),
        gather: ListParam::new(gather, last_row_of_a),
        scatter: ListParam::new(scatter, problem.c.rows.len - 1),
        scheduler: scheduler.unwrap_or_else(GroupScheduler::none),
    }
}
