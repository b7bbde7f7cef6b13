//! The addend and the bias of results that leave by the outbox. They are added where the sums lie, in registers.

use core::mem::zeroed;

use oxgemm_core::kernel::{MMA_ROWS, Params, Tile};
use oxgemm_core::types::Half;

use super::smem::Corner;
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::global;
use crate::device::thread::lane;
use crate::device::wgmma::Accumulator;
use crate::epilogue::Ending;
use crate::fusion::{Fusion, Plane};

fn widen_pair(pair: u32) -> [f32; 2] {
    [Half(pair as u16).widen(), Half((pair >> 16) as u16).widen()]
}

/// A lane's part of the terms for a warp's 16×`N` results.
pub struct Terms<const N: u32> {
    /// Its first row and column, and those of C from there on.
    place: [u64; 2],
    left: [u32; 2],
    /// The bias: a pair for each eight columns, or else the values of its two rows.
    pairs: [u32; 32],
    rows: [u16; 2],
}

impl<const N: u32> Terms<N> {
    /// Starts to bring the addend of a warp's strip of `tile` into the L2 cache.
    ///
    /// # Safety
    /// The tile's entry must exist.
    pub unsafe fn warm(params: &Params, tile: Tile, warp: u32) {
        let (addend, lane) = (Plane::of(&params.epilogue.addend, tile.entry, 2), lane());
        let row = tile.row + u64::from(warp * MMA_ROWS + lane / 2);
        for line in 0..N.div_ceil(128) {
            let col = tile.col + u64::from(128 * line + 64 * (lane % 2));
            global::prefetch_if(row < params.m && col < params.n, addend.at([row, col]));
        }
    }

    /// Starts to load the bias of the strip at `corner`.
    ///
    /// # Safety
    /// C must be planned for the outbox, so the addend and any bias for each column lie in aligned pairs.
    pub unsafe fn fetch(params: &Params, fusion: &Fusion, corner: Corner) -> Self {
        let (row, col) = (corner.row + lane() / 4, corner.col + lane() % 4 * 2);
        let left = [(params.m as u32).saturating_sub(row), (params.n as u32).saturating_sub(col)];
        let mut terms = Self { place: [row.into(), col.into()], left, pairs: zeroed(), rows: [0; 2] };
        let first = fusion.bias.at(terms.place);
        if fusion.recipe.has_column_bias() {
            for j in 0..N / 8 {
                terms.pairs[j as usize] = global::load_if(8 * j < left[1], first + u64::from(16 * j));
            }
        }
        let has_rows = fusion.recipe.has_bias() && !fusion.recipe.has_column_bias();
        for half in 0..2 {
            let address = first + u64::from(8 * half) * fusion.bias.steps[0];
            terms.rows[half as usize] = global::load_if(has_rows && 8 * half < left[0], address);
        }
        terms
    }

    /// Turns `sums` into `alpha·sums + beta·addend + bias`.
    ///
    /// # Safety
    /// As for [`Terms::fetch`], with the same entry.
    pub unsafe fn add_to<T: DeviceElement<Scalar = f32>>(&self, sums: &mut Accumulator<N>, ending: &Ending<T>) {
        let Ending { scalars, fusion, .. } = ending;
        if scalars.alpha != 1.0 {
            for i in 0..N as usize / 2 {
                sums.0[i] = if scalars.alpha == 0.0 { 0.0 } else { scalars.alpha * sums.0[i] };
            }
        }
        let mut add = |j: u32, half: u32, pair: [f32; 2]| {
            sums.0[(4 * j + 2 * half) as usize] += pair[0];
            sums.0[(4 * j + 2 * half + 1) as usize] += pair[1];
        };
        if fusion.recipe.uses_beta() && scalars.uses_y() {
            for half in 0..2 {
                let first = fusion.addend.at(self.place) + u64::from(8 * half) * fusion.addend.steps[0];
                let (cols, mut pairs) = (if 8 * half < self.left[0] { self.left[1] } else { 0 }, zeroed::<[u32; 32]>());
                for j in 0..N / 8 {
                    pairs[j as usize] = global::load_if(8 * j < cols, first + u64::from(16 * j));
                }
                for j in 0..N / 8 {
                    add(j, half, widen_pair(pairs[j as usize]).map(|old| scalars.beta * old));
                }
            }
        }
        if fusion.recipe.has_column_bias() {
            for j in 0..N / 8 {
                (0..2).for_each(|half| add(j, half, widen_pair(self.pairs[j as usize])));
            }
        } else if fusion.recipe.has_bias() {
            for j in 0..N / 8 {
                (0..2).for_each(|half| add(j, half, [Half(self.rows[half as usize]).widen(); 2]));
            }
        }
    }
}
