//! Weights as the swapped product's A. A stage holds one tile of each band as it is stored, and so two lines of each
//! row of X. Each warp decodes its own two bands into the registers that `wgmma` takes.

use core::array::from_fn;

use oxgemm_core::kernel::MMA_ROWS;
use oxgemm_core::weights::{Fragment, TILE_ROWS};

use crate::arch::memory::shared;
use crate::arch::outlined::input_config;
use crate::arch::thread::{from_lane, lane};
use crate::arch::weights::decode_pairs;
use crate::tile::weights::read_fragment;

/// A lane's fragments of its warp's bands, for one step.
pub struct StepWeights([Fragment; 2]);

/// The bytes that so many `rows` of weights take in a stage.
pub fn stage_bytes(rows: u32) -> u32 {
    rows / TILE_ROWS * input_config().tile_shape().bytes()
}

impl StepWeights {
    /// The shared addresses of this lane's vectors in a `warp`'s upper band, in the stage at `first`.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn places(first: u32, warp: u32) -> [u32; 4] {
        let offsets = input_config().tile_shape().offsets(lane());
        // Without the shuffle, `ptxas` would work them out again in every step.
        from_fn(|i| from_lane(first + warp * stage_bytes(MMA_ROWS) + offsets[i], lane()))
    }

    /// Reads those at these `places` in the stage with that `offset`.
    ///
    /// # Safety
    /// It must be full.
    pub unsafe fn read(places: [u32; 4], offset: u32) -> Self {
        Self(from_fn(|band| {
            read_fragment(places, |place, words| {
                let (at, mut vector) = (place + offset + band as u32 * stage_bytes(TILE_ROWS), [0; 4]);
                match words {
                    4 => vector = shared::load(at),
                    2 => [vector[0], vector[1]] = shared::load(at),
                    _ => vector[0] = shared::load(at),
                }
                vector
            })
        }))
    }

    /// A constant `slice`, as `wgmma` takes it.
    pub fn decode(&self, slice: usize) -> [u32; 4] {
        let [upper, lower] = from_fn(|band| decode_pairs(&self.0[band], slice));
        [upper[0], lower[0], upper[1], lower[1]]
    }
}
