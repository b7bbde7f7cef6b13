//! The 16-bit tensor cores of Ampere and later.

use core::mem::{transmute_copy, zeroed};

use oxgemm_core::kernel::{Multistage, Params};

use super::{Atom, Mode, Variant, store_fragments};
use crate::arch::mma::multiply_add;
use crate::arch::wgmma::Accumulator;
use crate::tile::fragments::FragmentLoader;

/// The most squares of 16×16 down a warp's tile, and across it.
const MOST: usize = 4;

pub struct Hmma<const M: u32, const N: u32, const K: u32> {
    /// For each strip and each eight columns, as [`store_fragments`] takes them.
    acc: [[[f32; 4]; 2 * MOST]; MOST],
    a: FragmentLoader<M, K>,
    b: FragmentLoader<N, K>,
}

impl<const M: u32, const N: u32, const K: u32> Hmma<M, N, K> {
    /// Has the offsets of its fragments worked out anew from here on, and not kept in registers.
    pub fn recompute_offsets(&mut self) {
        (self.a, self.b) = (self.a.recomputed(), self.b.recomputed());
    }

    /// The first strip's accumulators, which lie as `wgmma`'s do.
    pub fn first_strip<const COLS: u32>(&self) -> Accumulator<COLS> {
        // SAFETY: both are 128 `f32`.
        unsafe { Accumulator(transmute_copy(&self.acc)) }
    }
}

impl<V: Variant, const M: u32, const N: u32, const K: u32> Atom<V> for Hmma<M, N, K> {
    type Slice = [[[u32; 4]; MOST]; 2];

    fn new(_: &Mode, params: &Params, [row, col, k]: [u32; 3]) -> Self {
        const { assert!(V::GEOMETRY.cols as usize <= 16 * MOST, "a warp has too many columns") };
        // SAFETY: zero is a valid `f32`.
        let acc = unsafe { zeroed() };
        let a = FragmentLoader::of_a([k, row], !params.a.column_major);
        Self { acc, a, b: FragmentLoader::of_b([k, col], params.b.column_major) }
    }

    unsafe fn read(&self, stage: u32, slice: u32, mode: &Mode) -> [[[u32; 4]; MOST]; 2] {
        let Multistage { block_config, strips, cols, offsets, .. } = V::GEOMETRY;
        let mut squares: [[[u32; 4]; MOST]; 2] = zeroed();
        for j in 0..cols / 16 {
            squares[1][j as usize] = self.b.load(stage + offsets[1], [slice, j], mode.layouts[1].along_k);
        }
        for i in 0..strips {
            squares[0][i as usize] =
                self.a.load(stage + offsets[0], [slice, i * block_config.warps[0]], mode.layouts[0].along_k);
        }
        squares
    }

    unsafe fn multiply(&mut self, [a, b]: &[[[u32; 4]; MOST]; 2], _: &Mode) {
        for i in 0..V::GEOMETRY.strips as usize {
            for step in 0..V::GEOMETRY.cols as usize / 8 {
                // Back and forth, so that every product shares an operand with the one before.
                let j = if i % 2 == 0 { step } else { V::GEOMETRY.cols as usize / 8 - 1 - step };
                self.acc[i][j] = multiply_add(self.acc[i][j], a[i], [b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]]);
            }
        }
    }

    unsafe fn store(&self, strip: usize, corner: u32) {
        store_fragments::<V, _>(corner, |j, i| self.acc[strip][j][i]);
    }
}
