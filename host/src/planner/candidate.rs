//! The ways in which a variant can be spread over a problem.

use oxgemm_core::geometry::may_share_k;
use oxgemm_core::problem::Problem;
use oxgemm_core::ptx::Arch;
use oxgemm_core::schedule::Schedule;
use oxgemm_core::variants::{Family, Variant};

use super::{Indirect, Planner, strategy};
use crate::cut::extent;

/// The most blocks along a grid's x.
pub const MOST_BLOCKS: u32 = i32::MAX as u32;
/// The most along its y, which only the pipelined kernels use.
const MOST_LAYERS: u64 = u16::MAX as u64;

const ALONE: [u32; 3] = [1, 1, 1];

/// A variant, the shape of its clusters, and how k is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub variant: &'static Variant,
    /// A cluster's blocks down, across and along k.
    pub cluster: [u32; 3],
    /// The parts of k, whose sums go to scratch if there are several.
    pub parts: u32,
}

impl Candidate {
    /// Single blocks that each take all of k.
    pub fn plain(variant: &'static Variant) -> Self {
        Self { variant, cluster: ALONE, parts: 1 }
    }

    /// The rows and columns of C that a cluster covers.
    pub fn footprint(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.variant.tile[axis] * self.cluster[axis])
    }

    /// The blocks in a cluster.
    pub fn cluster_len(&self) -> u32 {
        self.cluster.iter().product()
    }

    /// The footprints that cover `entries` matrices of `rows` by `cols`.
    pub fn tiles(&self, [entries, rows, cols]: [u64; 3]) -> u64 {
        let [height, width] = self.footprint();
        entries * rows.div_ceil(height.into()) * cols.div_ceil(width.into())
    }

    /// The steps that cover a product's `depth`.
    pub fn steps(&self, depth: u64) -> u64 {
        depth.div_ceil(self.variant.tile[2].into())
    }

    /// Whether a block goes on to further tiles. If not, the grid needs a cluster for every tile.
    pub fn loops_over_tiles(&self) -> bool {
        match self.variant.family {
            Family::Hopper => self.cluster[2] == 1 && self.parts == 1,
            Family::Reduce => true,
            _ => false,
        }
    }

    /// Whether one grid can cover a C of that `extent`.
    pub fn fits_grid(&self, extent: [u64; 3]) -> bool {
        let blocks_per_tile = u64::from(self.parts) * u64::from(self.cluster_len());
        let layers = if self.variant.pipeline.is_some() { MOST_LAYERS } else { 1 };
        let has_blocks = self.tiles(extent).saturating_mul(blocks_per_tile) <= u64::from(MOST_BLOCKS) * layers;
        self.tiles([1, extent[1], extent[2]]) <= Schedule::MOST_PER_ENTRY && (self.loops_over_tiles() || has_blocks)
    }

    /// Calls `consider` with each valid use of `variant` for a product. It splits k only to fill idle multiprocessors.
    pub fn for_each(
        planner: &Planner,
        problem: &Problem<'_>,
        variant: &'static Variant,
        indirect: &Indirect,
        mut consider: impl FnMut(Self),
    ) {
        let clusters: &[_] = match variant.family {
            Family::Hopper => &[ALONE, [2, 1, 1], [1, 2, 1], [1, 1, 2], [1, 1, 4], [1, 1, 8]],
            Family::Mma if planner.facts.arch() == Arch::Sm90 => &[ALONE, [1, 1, 2], [1, 1, 4], [1, 1, 8]],
            _ => &[ALONE],
        };
        let plain = Self::plain(variant);
        let (tiles, steps) = (plain.tiles(indirect.panel), plain.steps(problem.depth().unwrap_or(1)));
        // The slices of k that give each multiprocessor so many `blocks`, or as many as it holds.
        let room = |blocks: u32| {
            (u64::from(planner.facts.multiprocessors * blocks.min(variant.resident_blocks)) / tiles).max(1)
        };
        // Partial sums are for a whole product, not for panels.
        let spare_scratch =
            if indirect.panel == extent(problem) { planner.scratch_limit - indirect.bytes() } else { 0 };

        for &cluster in clusters.iter().filter(|cluster| cluster.iter().product::<u32>() <= planner.largest_cluster) {
            let sharers = u64::from(cluster[2]);
            let is_wanted = sharers <= room(u32::MAX) || planner.forced.cluster == Some(cluster);
            let whole = Self { variant, cluster, parts: 1 };
            let can_share = sharers == 1 || (sharers <= steps && may_share_k([variant.tile[0], variant.tile[1]]));
            if !is_wanted || !can_share || !whole.fits_grid(indirect.panel) {
                continue;
            }
            consider(whole);
            // Where k is split, pairs are slower than single blocks.
            let mut fewest = if cluster[0] * cluster[1] > 1 { u64::MAX } else { 2 };
            for blocks in [1, 2, u32::MAX] {
                let parts = planner
                    .forced
                    .parts
                    .map_or(room(blocks) / sharers, |parts| parts.get().into())
                    .min(steps / sharers);
                let split = Self { parts: parts as u32, ..whole };
                let fits_scratch =
                    || strategy::partials(problem, split.parts).is_some_and(|(_, bytes)| bytes <= spare_scratch);
                if parts >= fewest && split.fits_grid(indirect.panel) && fits_scratch() {
                    consider(split);
                    fewest = parts + 1;
                }
            }
        }
    }
}
