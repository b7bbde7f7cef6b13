//! The addend and the bias of results that are stored asynchronously, read as `wgmma` lays out its accumulators.

use core::mem::zeroed;

use oxgemm_core::kernel::{Coord, MMA_ROWS, Params};
use oxgemm_core::types::Half;

use super::pipeline::Corner;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::global;
use crate::arch::thread::lane;
use crate::epilogue::Fragment;
use crate::epilogue::post_ops::{AffineMap, PostOps};

fn widen_pair(pair: u32) -> [f32; 2] {
    [Half(pair as u16).widen(), Half((pair >> 16) as u16).widen()]
}

/// A lane's part of a warp's 16×`N` results.
pub struct MmaFragment<const N: u32> {
    /// Its first row and column, and those of C from there on.
    place: [u64; 2],
    left: [u32; 2],
    /// The bias: a pair for each eight columns, or else the values of its two rows.
    pairs: [u32; 32],
    rows: [u16; 2],
}

impl<const N: u32> MmaFragment<N> {
    /// Starts to bring the addend of a warp's strip of `tile` into the L2 cache.
    ///
    /// # Safety
    /// The tile's entry must exist.
    pub unsafe fn prefetch_addend(params: &Params, tile: Coord, warp: u32) {
        let (addend, lane) = (AffineMap::of(&params.epilogue.addend, tile.entry, 2), lane());
        let row = tile.row + u64::from(warp * MMA_ROWS + lane / 2);
        for line in 0..N.div_ceil(128) {
            let col = tile.col + u64::from(128 * line + 64 * (lane % 2));
            global::prefetch_if(row < params.m && col < params.n, addend.at([row, col]));
        }
    }

    /// Starts to load the bias of the strip at `corner`.
    ///
    /// # Safety
    /// C must be planned for the async store, so the addend and any bias for each column lie in aligned pairs.
    pub unsafe fn new(params: &Params, post_ops: &PostOps, corner: Corner) -> Self {
        let (row, col) = (corner.row + lane() / 4, corner.col + lane() % 4 * 2);
        let left = [(params.m as u32).saturating_sub(row), (params.n as u32).saturating_sub(col)];
        let mut fragment = Self { place: [row.into(), col.into()], left, pairs: zeroed(), rows: [0; 2] };
        let first = post_ops.bias.at(fragment.place);
        if post_ops.config.has_column_bias() {
            for j in 0..N / 8 {
                fragment.pairs[j as usize] = global::load_if(8 * j < left[1], first + u64::from(16 * j));
            }
        }
        let has_rows = post_ops.config.has_bias() && !post_ops.config.has_column_bias();
        for half in 0..2 {
            let address = first + u64::from(8 * half) * post_ops.bias.steps[0];
            fragment.rows[half as usize] = global::load_if(has_rows && 8 * half < left[0], address);
        }
        fragment
    }
}

impl<const N: u32> Fragment<f32> for MmaFragment<N> {
    unsafe fn read_addend(&self, post_ops: &PostOps, mut add: impl FnMut(usize, f32)) {
        // A module for calls with no beta has no registers for these loads.
        if !post_ops.config.uses_beta() {
            return;
        }
        for half in 0..2 {
            let first = post_ops.addend.at(self.place) + u64::from(8 * half) * post_ops.addend.steps[0];
            let (cols, mut pairs) = (if 8 * half < self.left[0] { self.left[1] } else { 0 }, zeroed::<[u32; 32]>());
            for j in 0..N / 8 {
                pairs[j as usize] = global::load_if(8 * j < cols, first + u64::from(16 * j));
            }
            for i in 0..N as usize / 4 {
                add(i / 2 * 4 + half as usize * 2 + i % 2, widen_pair(pairs[i / 2])[i % 2]);
            }
        }
    }

    unsafe fn read_bias(&self, post_ops: &PostOps, mut add: impl FnMut(usize, f32)) {
        if post_ops.config.has_column_bias() {
            (0..N as usize / 2).for_each(|i| add(i, widen_pair(self.pairs[i / 4])[i % 2]));
        } else {
            (0..N as usize / 2).for_each(|i| add(i, Half(self.rows[i / 2 % 2]).widen()));
        }
    }
}
