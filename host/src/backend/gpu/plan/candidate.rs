//! The ways in which a variant can be spread over a problem.

use std::fmt;

use oxgemm_core::kernel::{CHUNK, Family, GroupScheduler, Scheduler, TriangleScheduler, Variant};
use oxgemm_core::problem::{Axis, Batch, Operand, Problem, Trapezoid, Triangle};
use oxgemm_core::ptx::Arch;
use oxgemm_core::weights::TILE_ROWS;

use super::repack::Repack;
use super::tensor::Tensor;
use super::{Planner, routing};
use crate::backend::gpu::scratch_layout::packed;

/// The most blocks along a grid's x.
pub const MOST_BLOCKS: u32 = i32::MAX as u32;
/// The most along its y, which only the multistage kernels use.
const MOST_LAYERS: u64 = u16::MAX as u64;

const NO_CLUSTER: [u32; 3] = [1, 1, 1];

/// A variant, the shape of its clusters, and how k is split. Its tiles are those of the product, which is `Cᵀ` if the
/// inputs are swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub variant: &'static Variant,
    /// A cluster's blocks down, across and along k.
    pub cluster: [u32; 3],
    /// The splits of k, whose accumulators go to scratch if there are several.
    pub split_k: u32,
    /// Whether the sm90 kernel takes B for A, and A for B.
    pub is_swapped: bool,
    /// The columns that it then leaves out of its tile.
    pub trim: u32,
}

impl Candidate {
    /// Single blocks that each take all of k.
    pub fn plain(variant: &'static Variant) -> Self {
        Self { variant, cluster: NO_CLUSTER, split_k: 1, is_swapped: false, trim: 0 }
    }

    /// A block's rows and columns, and its step along k.
    pub fn tile(&self) -> [u32; 3] {
        let [m, n, k] = self.variant.tile;
        [m, n - self.trim, k]
    }

    /// The product's entries, rows and columns, for a C of that `extent`.
    pub fn product_extent(&self, extent @ [entries, rows, cols]: [u64; 3]) -> [u64; 3] {
        if self.is_swapped { [entries, cols, rows] } else { extent }
    }

    /// The rows and columns that a cluster covers.
    pub fn footprint(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.tile()[axis] * self.cluster[axis])
    }

    /// The same in C's orientation.
    pub fn footprint_in_c(&self) -> [u32; 2] {
        let [rows, cols] = self.footprint();
        if self.is_swapped { [cols, rows] } else { [rows, cols] }
    }

    /// The blocks in a cluster.
    pub fn cluster_len(&self) -> u32 {
        self.cluster.iter().product()
    }

    /// The footprints that cover a C of that `extent`.
    pub fn tiles(&self, extent: [u64; 3]) -> u64 {
        let ([entries, rows, cols], [height, width]) = (self.product_extent(extent), self.footprint());
        entries * rows.div_ceil(height.into()) * cols.div_ceil(width.into())
    }

    /// The same, or if the entries stand for groups of that many rows on average, how many they are likely to have.
    pub fn likely_tiles(&self, extent @ [entries, rows, cols]: [u64; 3], has_groups: bool) -> f64 {
        let tile_rows = || routing::likely_tile_rows(rows, self.footprint_in_c()[0]);
        if has_groups { self.tiles([entries, 1, cols]) as f64 * tile_rows() } else { self.tiles(extent) as f64 }
    }

    /// What maps its tiles to those of any triangle of a `problem`. Only the multistage kernel leaves out the others.
    pub fn triangle_scheduler(&self, problem: &Problem<'_>) -> TriangleScheduler {
        match skipping_triangle(problem).filter(|_| self.variant.multistage().is_some()) {
            Some(trapezoid) => TriangleScheduler::new(trapezoid, problem.c.shape(), self.footprint()),
            None => TriangleScheduler::unfolded(problem.triangle.unwrap_or(Triangle::Lower.into())),
        }
    }

    /// The share of its tiles that it computes of a triangle with so many `rows`, if there is one.
    pub fn share_of_tiles(&self, rows: Option<u64>) -> f64 {
        let [height, width] = self.footprint();
        let squares =
            rows.filter(|_| self.variant.multistage().is_some()).map_or(1, |it| it.div_ceil(height.max(width).into()));
        (squares + 1) as f64 / (2 * squares) as f64
    }

    /// The steps that cover a product's `depth`.
    pub fn steps(&self, depth: u64) -> u64 {
        depth.div_ceil(self.variant.tile[2].into())
    }

    /// Whether a block goes on to further tiles. If not, the grid needs a cluster for every tile.
    pub fn loops_over_tiles(&self) -> bool {
        match self.variant.family {
            Family::Sm90 => self.cluster[2] == 1 && self.split_k == 1,
            Family::Reduce => true,
            _ => false,
        }
    }

    /// Whether one grid can cover a C of that `extent`.
    pub fn fits_grid(&self, extent: [u64; 3]) -> bool {
        let blocks_per_tile = u64::from(self.split_k) * u64::from(self.cluster_len());
        let layers = if self.variant.multistage().is_some() { MOST_LAYERS } else { 1 };
        let has_blocks = self.tiles(extent).saturating_mul(blocks_per_tile) <= u64::from(MOST_BLOCKS) * layers;
        self.tiles([1, extent[1], extent[2]]) <= Scheduler::MOST_PER_ENTRY && (self.loops_over_tiles() || has_blocks)
    }

    /// An extent that has at least as many of its tiles as a `problem` can have.
    pub fn covering_extent(&self, problem: &Problem<'_>) -> [u64; 3] {
        let (extent @ [entries, rows, cols], height) = (problem.extent(), self.footprint_in_c()[0]);
        let tile_rows = |groups| GroupScheduler::most_tile_rows(groups, rows, height);
        problem.groups().map_or(extent, |groups| [entries, tile_rows(groups) * u64::from(height), cols])
    }

    /// Whether it can take a `problem`'s lists and gate, after that `repack`.
    fn can_route(&self, problem: &Problem<'_>, repack: &Repack) -> bool {
        let (Some([a, b]), true) = (problem.factors(), problem.is_routed()) else { return true };
        let Self { variant, cluster, split_k, is_swapped, .. } = *self;
        // The axis of the kernel's tile that C's columns go along.
        let across = usize::from(!is_swapped);
        let is_sm90 = variant.family == Family::Sm90;
        // Each block gathers for itself, in whole chunks that it counts in 32 bits.
        let bytes = |elements: u64| elements.saturating_mul(a.element.size().into());
        let can_gather = cluster[across] == 1
            && bytes(a.cols.len).is_multiple_of(CHUNK.into())
            && bytes(a.cols.len.max(a.rows.stride.unsigned_abs())) < 1 << 31;
        let can_halve = match variant.family {
            Family::Sm90 | Family::Hmma if variant.has_weights() => problem.c.cols.len.is_multiple_of(TILE_ROWS.into()),
            // Each half is whole boxes, and the blocks that share k must not part a gate from its up projection.
            Family::Sm90 => {
                let is_k_major = b.is_column_major() || (repack.copy_bytes[1] > 0 && repack.along_k[1]);
                (is_k_major || variant.tile[across].is_multiple_of(128)) && (is_swapped || cluster[2] == 1)
            }
            _ => true,
        };
        // With groups a pair pads more and waits for memory together, which is slower than loading twice.
        let may_pair = problem.groups().is_none() || variant.has_weights();
        variant.takes_routed()
            && split_k == 1
            && (may_pair || cluster[..2] == [1, 1])
            && (can_gather || !is_sm90 || repack.gathers || problem.routing.gather.is_none())
            && (can_halve || !routing::has_halves(problem))
            && self.fits_grid(self.covering_extent(problem))
    }

    /// The same with the width that soonest finishes a C of that `extent`: a narrow one that still fills whole waves.
    fn fitted(self, extent: [u64; 3], has_groups: bool, multiprocessors: u32) -> Self {
        /// What a tile costs apart from its columns, in columns.
        const OVERHEAD: u32 = 32;
        if !self.is_swapped {
            return self;
        }
        let wave = u64::from((multiprocessors * self.variant.resident_blocks / self.cluster_len()).max(1));
        let time = |it: &Self| {
            (it.likely_tiles(extent, has_groups) as u64).div_ceil(wave).saturating_mul((it.tile()[1] + OVERHEAD).into())
        };
        let widths = self.variant.trims().iter().map(|&trim| Self { trim, ..self });
        widths.min_by_key(time).unwrap_or(self)
    }

    /// Whether a narrower tile, or a cluster with no idle block, must do better on a C of that `extent`.
    fn is_wasteful(&self, extent: [u64; 3]) -> bool {
        let ([_, rows, cols], [m, n, _]) = (self.product_extent(extent), self.tile().map(u64::from));
        (self.cluster[0] > 1 && rows <= m) || (self.cluster[1] > 1 && cols <= n) || (self.is_swapped && cols + 64 <= n)
    }

    /// Calls `consider` with each valid use of this [plain](Candidate::plain) or swapped candidate's variant for a
    /// product. It splits k only to fill idle multiprocessors.
    pub fn for_each(self, planner: &Planner, problem: &Problem<'_>, repack: &Repack, mut consider: impl FnMut(Self)) {
        let Self { variant, is_swapped, .. } = self;
        let mut consider = |candidate: Self| candidate.can_route(problem, repack).then(|| consider(candidate));
        let clusters: &[_] = match variant.family {
            // Each block loads its own weights, so only X can be shared.
            Family::Sm90 if variant.has_weights() => {
                &[NO_CLUSTER, [2, 1, 1], [1, 1, 2], [1, 1, 3], [1, 1, 4], [1, 1, 8]]
            }
            Family::Sm90 => &[NO_CLUSTER, [2, 1, 1], [1, 2, 1], [1, 1, 2], [1, 1, 3], [1, 1, 4], [1, 1, 8]],
            Family::Unaligned if planner.props.arch() == Arch::Sm90 => &[NO_CLUSTER, [1, 1, 2], [1, 1, 4], [1, 1, 8]],
            _ => &[NO_CLUSTER],
        };
        let (tiles, steps) = (self.tiles(repack.panel()), self.steps(problem.depth().unwrap_or(1)));
        let tiles = (tiles as f64 * self.share_of_tiles(rows_of_triangle(problem))).ceil() as u64;
        // The splits of k that give each multiprocessor so many `blocks`.
        let room = |blocks: u32| (u64::from(planner.props.multiprocessors * blocks) / tiles).max(1);
        // The share of the multiprocessors' time that so many splits keep busy.
        let balance = |split_k: u64| {
            let blocks = tiles.saturating_mul(split_k) as f64 / f64::from(planner.props.multiprocessors);
            blocks / blocks.ceil()
        };
        let resident = variant.resident_blocks;
        let most_blocks = if variant.multistage().is_some() { 3 * resident } else { resident };
        // Split-K is for a whole product, not for panels.
        let spare_scratch = if repack.tiling.count() == 1 { planner.scratch_limit - repack.bytes() } else { 0 };

        for &cluster in clusters.iter().filter(|cluster| cluster.iter().product::<u32>() <= planner.largest_cluster) {
            let cluster_k = u64::from(cluster[2]);
            let whole = Self { cluster, ..self }.fitted(
                repack.panel(),
                problem.groups().is_some(),
                planner.props.multiprocessors,
            );
            let must_swap = planner.overrides.swaps == Some(true) && cluster_k == 1;
            let is_forced = planner.overrides.cluster.map_or(must_swap, |it| it == cluster);
            // Three are for where four would not leave some multiprocessors spare, which their placing needs.
            let fits = cluster_k <= room(resident) && (cluster_k != 3 || room(resident) <= 4);
            let is_wanted = is_forced || (fits && !whole.is_wasteful(repack.panel()));
            if !is_wanted || cluster_k > steps || !whole.fits_grid(repack.panel()) {
                continue;
            }
            consider(whole);
            // Where k is split, pairs are slower than single blocks. And a C so small needs no swap to fit its tiles.
            let splits = cluster[0] * cluster[1] == 1 && !(is_swapped && cluster_k > 1);
            let mut fewest = if splits { 2 } else { u64::MAX };
            let mut best_balance = balance(1);
            for blocks in 1..=most_blocks {
                let wanted = planner.overrides.split_k.map_or(room(blocks) / cluster_k, |split_k| split_k.get().into());
                let split_k = wanted.min(steps / cluster_k);
                // Narrower tiles would leave no room for the splits.
                let split = Self { split_k: split_k as u32, cluster, ..self };
                let fits_scratch = || partials(problem, split.split_k).is_some_and(|(_, bytes)| bytes <= spare_scratch);
                // Beyond the usual loads, one must spread the work more evenly than any before.
                let is_useful = blocks <= 2 || blocks == resident || balance(split_k) > best_balance + 0.05;
                if is_useful && split_k >= fewest && split.fits_grid(repack.panel()) && fits_scratch() {
                    consider(split);
                    (fewest, best_balance) = (split_k + 1, best_balance.max(balance(split_k)));
                }
            }
        }
    }
}

/// A `problem`'s triangle, if its tiles are C's, so that those outside can be skipped.
fn skipping_triangle(problem: &Problem<'_>) -> Option<Trapezoid> {
    problem.triangle.filter(|_| problem.routing.scatter.is_none() && problem.post_ops.gate.is_none())
}

/// The rows of such a triangle, if it is a whole one and no panel's part.
pub fn rows_of_triangle(problem: &Problem<'_>) -> Option<u64> {
    let [rows, cols] = problem.c.shape();
    skipping_triangle(problem).filter(|it| it.diagonal == 0 && rows == cols).map(|_| rows)
}

/// The choices that tell one problem's plans apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelConfig {
    pub candidate: Candidate,
    /// Whether inputs are copied to scratch.
    pub repacks: bool,
}

impl KernelConfig {
    pub(super) fn new(candidate: Candidate, repack: &Repack) -> Self {
        // The width follows from the rest.
        Self { candidate: Candidate { trim: 0, ..candidate }, repacks: repack.bytes() > 0 }
    }
}

impl fmt::Display for KernelConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Candidate { variant, cluster: [down, across, deep], split_k, is_swapped, .. } = self.candidate;
        let (swapped, copies) =
            (if is_swapped { " swapped" } else { "" }, if self.repacks { " on copies" } else { "" });
        write!(f, "{}:{down}x{across}x{deep}:{split_k}{swapped}{copies}", variant.name)
    }
}

/// The partial accumulators of a product with that `split_k`, as a batch with an entry for each split, and their bytes.
pub fn partials<'a>(problem: &Problem<'a>, split_k: u32) -> Option<(Operand<'a>, u64)> {
    let entries = Axis { len: problem.c.batch.entries().checked_mul(split_k.into())?, stride: 1 };
    let partials = Operand { element: problem.types().accumulator, batch: Batch::strided(entries), ..problem.c };
    packed(&partials, false, Tensor::ALIGNMENT)
}
