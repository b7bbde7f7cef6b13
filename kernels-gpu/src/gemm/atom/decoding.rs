//! The 16-bit tensor cores of Ampere and later, with weights for B. Those pass through no stage: each warp loads the
//! tiles of its own columns a step ahead, and decodes a slice just before it multiplies that.

use core::mem::zeroed;

use oxgemm_core::kernel::{Multistage, Params, WeightParams, WorkTile};
use oxgemm_core::weights::{Fragment, SLICES, TILE_COLS, TILE_ROWS};

use super::{Atom, Mode, Variant, store_fragments, warp_place};
use crate::arch::mma::multiply_add;
use crate::arch::thread::opaque;
use crate::arch::weights::decode_pairs;
use crate::tile::fragments::FragmentLoader;
use crate::tile::routing::input_line;
use crate::tile::weights::{BandReader, first_row};

/// The most strips of a warp's, and bands.
const MOST: usize = 4;

/// A warp's tiles of weights.
#[derive(Clone, Copy)]
pub struct WarpTiles {
    readers: [BandReader; MOST],
    /// The steps that are yet to be loaded, and how many ahead of those are prefetched.
    left: u32,
    ahead: u32,
}

impl WarpTiles {
    /// Those of this `work`. It starts to bring the first into the L2 cache.
    ///
    /// # Safety
    /// The whole warp must call this together, for a work tile that exists.
    pub unsafe fn new<V: Variant>(weights: &WeightParams, params: &Params, work: &WorkTile) -> Self {
        let (Multistage { block_config, cols, tile: [_, width, _], .. }, [_, across, deep]) =
            (V::GEOMETRY, warp_place::<V>());
        let (first, step_tiles) = (first_row(weights, &params.b, work.input_entry), u64::from(block_config.warps[2]));
        let tile = work.k_steps.start * step_tiles + u64::from(deep);
        let end = (work.k_steps.end * step_tiles).min(params.k.div_ceil(TILE_COLS.into()));
        let (left, ahead) = (end.saturating_sub(tile).div_ceil(step_tiles) as u32, params.smem.prefetch_steps);
        let mut tiles = Self { readers: zeroed(), left, ahead };
        for band in 0..cols / TILE_ROWS {
            // A band past the edge reads the last one again.
            let row = input_line(params, 1, [work.corner.col, width.into()], across * cols + band * TILE_ROWS);
            tiles.readers[band as usize] = BandReader::new(weights, first + row, tile);
        }
        (0..opaque(ahead)).for_each(|step| tiles.prefetch::<V>(step));
        tiles
    }

    /// # Safety
    /// The whole warp must call this together.
    unsafe fn prefetch<V: Variant>(&self, ahead: u32) {
        for band in 0..(V::GEOMETRY.cols / TILE_ROWS) as usize {
            self.readers[band].prefetch_if(ahead < self.left, ahead * V::GEOMETRY.block_config.warps[2]);
        }
    }

    /// Starts to load the next step's fragments, which past the last are zeros.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn load<V: Variant>(&mut self) -> [Fragment; MOST] {
        let mut fragments = zeroed::<[Fragment; MOST]>();
        self.prefetch::<V>(self.ahead);
        for band in 0..(V::GEOMETRY.cols / TILE_ROWS) as usize {
            fragments[band] = self.readers[band].load_if(self.left > 0);
            self.readers[band].skip(V::GEOMETRY.block_config.warps[2]);
        }
        self.left = self.left.saturating_sub(1);
        fragments
    }
}

pub struct Decoding<const M: u32, const K: u32> {
    /// For each strip and each band, as [`store_fragments`] takes them.
    acc: [[[f32; 4]; MOST]; MOST],
    a: FragmentLoader<M, K>,
    tiles: WarpTiles,
    /// This step's, and the next's.
    fragments: [[Fragment; MOST]; 2],
}

impl<const M: u32, const K: u32> Decoding<M, K> {
    /// Starts to load the first step of these `tiles`.
    ///
    /// # Safety
    /// The whole warp must call this together, before the first step.
    pub unsafe fn start<V: Variant>(&mut self, tiles: WarpTiles) {
        self.tiles = tiles;
        self.fragments[1] = self.tiles.load::<V>();
    }
}

impl<V: Variant, const M: u32, const K: u32> Atom<V> for Decoding<M, K> {
    /// The squares of A, and the slice's number.
    type Slice = ([[u32; 4]; MOST], u32);

    fn new(_: &Mode, _: &Params, [row, _, k]: [u32; 3]) -> Self {
        const { assert!(V::GEOMETRY.slices as usize == SLICES, "a warp takes one tile of each band in a step") };
        const { assert!(V::GEOMETRY.cols <= MOST as u32 * TILE_ROWS, "a warp has too many columns") };
        // SAFETY: all are integers and floats.
        unsafe { Self { a: FragmentLoader::of_a([k, row], true), ..zeroed() } }
    }

    unsafe fn start_step(&mut self) {
        self.fragments = [self.fragments[1], self.tiles.load::<V>()];
    }

    unsafe fn read(&self, stage: u32, slice: u32, _: &Mode) -> ([[u32; 4]; MOST], u32) {
        let mut squares = zeroed::<[[u32; 4]; MOST]>();
        for i in 0..V::GEOMETRY.strips {
            squares[i as usize] = self.a.load(stage, [slice, i * V::GEOMETRY.block_config.warps[0]], true);
        }
        (squares, slice)
    }

    unsafe fn multiply(&mut self, (a, slice): &([[u32; 4]; MOST], u32), _: &Mode) {
        for band in 0..(V::GEOMETRY.cols / TILE_ROWS) as usize {
            let b = decode_pairs(&self.fragments[0][band], *slice as usize);
            (0..V::GEOMETRY.strips as usize).for_each(|i| self.acc[i][band] = multiply_add(self.acc[i][band], a[i], b));
        }
    }

    unsafe fn store(&self, strip: usize, corner: u32) {
        store_fragments::<V, _>(corner, |band, i| self.acc[strip][band][i]);
    }
}
