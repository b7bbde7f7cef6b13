//! Weights as the swapped product's A. They pass through no stage: each warp loads the tiles of its own rows, and
//! decodes them into the registers that `wgmma` takes. A step is one tile, so a stage holds two lines of each row of X.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::kernel::{MMA_ROWS, WeightParams, WorkTile};
use oxgemm_core::weights::{Fragment, TILE_ROWS};

use super::Block;
use super::tf32::SLICES;
use crate::arch::thread::opaque;
use crate::tile::weights::{BandReader, decode_pairs, first_row};

/// The steps by which the L2 cache is ahead of a warp's loads.
const AHEAD: u32 = 4;

/// A warp's two bands, over a tile's steps.
pub struct WarpBands {
    readers: [BandReader; 2],
    /// The steps that are yet to be loaded.
    left: u32,
    fragments: [Fragment; 2],
}

impl WarpBands {
    /// Those of a `warp` in tile number `index`. It starts to bring the first steps into the L2 cache.
    ///
    /// # Safety
    /// The whole warp must call this together, for a tile that exists.
    pub unsafe fn new(block: &Block<'_>, weights: &WeightParams, index: u64, warp: u32) -> Self {
        let WorkTile { corner, input_entry, k_steps } = block.work_tile(index);
        let (first, left) = (first_row(weights, &block.params.a, input_entry), (k_steps.end - k_steps.start) as u32);
        // A band past the edge reads the last one again.
        let row =
            |band: usize| (corner.row + u64::from(warp * MMA_ROWS + band as u32 * TILE_ROWS)).min(block.params.m - 1);
        let readers = from_fn(|band| BandReader::new(weights, first + row(band), k_steps.start));
        let bands = Self { readers, left, fragments: zeroed() };
        (0..opaque(block.params.smem.prefetch_steps.max(AHEAD))).for_each(|step| bands.prefetch(step));
        bands
    }

    /// # Safety
    /// The whole warp must call this together.
    unsafe fn prefetch(&self, ahead: u32) {
        (0..2).for_each(|band| self.readers[band].prefetch_if(ahead < self.left, ahead));
    }

    /// Starts to load the next step's fragments. Past the last, it loads that again.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn load(&mut self) {
        self.prefetch(AHEAD);
        self.left = self.left.saturating_sub(1);
        for band in 0..2 {
            self.fragments[band] = self.readers[band].load_if(true);
            self.readers[band].skip(self.left.min(1));
        }
    }

    /// The slices of one `half` of the step, as `wgmma` takes them.
    pub fn decode(&self, half: usize) -> [[u32; 4]; SLICES] {
        from_fn(|slice| {
            let [upper, lower] = from_fn(|band| decode_pairs(&self.fragments[band], half * SLICES + slice));
            [upper[0], lower[0], upper[1], lower[1]]
        })
    }
}
