//! The 16-bit tensor cores of Ampere and later.

use core::mem::zeroed;

use oxgemm_core::kernel::{CopyParams, Multistage, Params};

use super::output::store_fragments;
use super::{Mode, Row, Unit};
use crate::device::ampere::multiply_add;
use crate::strip::Strip;

/// The most squares of 16×16 down a warp's tile, and across it.
const MOST: usize = 4;

pub struct Hmma<const M: u32, const N: u32, const K: u32> {
    /// For each strip and each eight columns, as [`store_fragments`] takes them.
    sums: [[[f32; 4]; 2 * MOST]; MOST],
    a: Strip<M, K>,
    b: Strip<N, K>,
}

impl<R: Row, const M: u32, const N: u32, const K: u32> Unit<R> for Hmma<M, N, K> {
    type Slice = [[[u32; 4]; MOST]; 2];

    fn new(_: &[CopyParams; 2], params: &Params, [row, col, k]: [u32; 3]) -> Self {
        const { assert!(R::GEOMETRY.cols as usize <= 16 * MOST, "a warp has too many columns") };
        // SAFETY: zero is a valid `f32`.
        Self { sums: unsafe { zeroed() }, a: Strip::of_a(params, [k, row]), b: Strip::of_b(params, [k, col]) }
    }

    unsafe fn read(&self, stage: u32, slice: u32, mode: &Mode) -> [[[u32; 4]; MOST]; 2] {
        let Multistage { block_config, strips, cols, offsets, .. } = R::GEOMETRY;
        let mut squares: [[[u32; 4]; MOST]; 2] = zeroed();
        for j in 0..cols / 16 {
            squares[1][j as usize] = self.b.square(stage + offsets[1], [slice, j], mode.layouts[1].along_k);
        }
        for i in 0..strips {
            squares[0][i as usize] =
                self.a.square(stage + offsets[0], [slice, i * block_config.warps[0]], mode.layouts[0].along_k);
        }
        squares
    }

    unsafe fn multiply(&mut self, [a, b]: &[[[u32; 4]; MOST]; 2], _: &Mode) {
        for i in 0..R::GEOMETRY.strips as usize {
            for step in 0..R::GEOMETRY.cols as usize / 8 {
                // Back and forth, so that every product shares an operand with the one before.
                let j = if i % 2 == 0 { step } else { R::GEOMETRY.cols as usize / 8 - 1 - step };
                self.sums[i][j] = multiply_add(self.sums[i][j], a[i], [b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]]);
            }
        }
    }

    unsafe fn store(&self, strip: usize, corner: u32) {
        store_fragments::<R, _>(corner, |j, i| self.sums[strip][j][i]);
    }
}
