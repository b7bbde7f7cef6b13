//! The addend and the bias of results that are stored asynchronously, read as `wgmma` lays out its accumulators.

use core::mem::zeroed;

use oxgemm_core::types::Half;

use super::Block;
use super::pipeline::Corner;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::global;
use crate::arch::outlined::input_config;
use crate::arch::thread::{lane, opaque_address};
use crate::arch::wgmma::transpose_matrix;
use crate::epilogue::Fragment;
use crate::epilogue::post_ops::PostOps;

fn widen_pair(pair: u32) -> [f32; 2] {
    [Half(pair as u16).widen(), Half((pair >> 16) as u16).widen()]
}

/// A lane's part of a warp's 16×`N` results.
pub struct MmaFragment<const N: u32> {
    /// The row and column in C of the first pair that it loads, and the rows and columns from there on.
    place: [u64; 2],
    left: [u32; 2],
    /// The bias: a pair for each eight columns of the product, or else the values of its two rows.
    pairs: [u32; 32],
    rows: [u16; 2],
    /// The addend's pairs in each half of the product's rows, if they are loaded early.
    addend: [[u32; 32]; 2],
}

/// Whether the bias has a value for each column of the product.
fn has_pairs(post_ops: &PostOps) -> bool {
    post_ops.config.has_column_bias() && !input_config().is_swapped()
}

impl<const N: u32> MmaFragment<N> {
    /// Whether the addend can wait in the registers that the async store has just left. A wide tile's bias needs them.
    fn loads_early(post_ops: &PostOps) -> bool {
        post_ops.config.uses_beta() && (N <= 96 || !has_pairs(post_ops))
    }

    /// Starts to load the addend and the bias of the strip at `corner` of the product.
    ///
    /// # Safety
    /// C must be planned for the async store, so the addend and any bias for each column lie in aligned pairs. If the
    /// inputs are swapped there is no other bias.
    pub unsafe fn new(block: &Block<'_>, post_ops: &PostOps, corner: Corner) -> Self {
        let (is_swapped, [m, n]) = (input_config().is_swapped(), [block.params.m as u32, block.params.n as u32]);
        let ([row, col], [rows, cols]) = match is_swapped {
            true => ([corner.col, corner.row], [n.min(corner.col + block.cols()), m]),
            false => ([corner.row, corner.col], [m, n]),
        };
        let (row, col) = (row + lane() / 4, col + lane() % 4 * 2);
        let left = [rows.saturating_sub(row), cols.saturating_sub(col)];
        let mut fragment =
            Self { place: [row.into(), col.into()], left, pairs: zeroed(), rows: [0; 2], addend: zeroed() };
        if Self::loads_early(post_ops) {
            fragment.addend = [fragment.load_addend(post_ops, 0), fragment.load_addend(post_ops, 1)];
        }
        if has_pairs(post_ops) {
            let first = post_ops.bias.at(fragment.place);
            for j in 0..N / 8 {
                fragment.pairs[j as usize] = global::load_if(8 * j < left[1], first + u64::from(16 * j));
            }
        } else if post_ops.config.has_bias() {
            for half in 0..2 {
                let row = corner.row + lane() / 4 + 8 * half;
                let address = post_ops.bias.at(if is_swapped { [0, row.into()] } else { [row.into(), 0] });
                fragment.rows[half as usize] = global::load_if(row < m, address);
            }
        }
        fragment
    }

    /// The addend's pairs in one `half` of the product's rows, each still to be transposed if the inputs are swapped.
    ///
    /// # Safety
    /// As for [`Fragment::read_addend`].
    unsafe fn load_addend(&self, post_ops: &PostOps, half: u32) -> [u32; 32] {
        let (first, down, mut pairs) =
            (post_ops.addend.at(self.place), 8 * post_ops.addend.steps[0], zeroed::<[u32; 32]>());
        if input_config().is_swapped() {
            let (rows, mut address) =
                (if 8 * half < self.left[1] { self.left[0] } else { 0 }, first + u64::from(16 * half));
            for j in 0..N / 8 {
                pairs[j as usize] = global::load_if(8 * j < rows, address);
                address = opaque_address(address + down);
            }
        } else {
            let (cols, address) =
                (if 8 * half < self.left[0] { self.left[1] } else { 0 }, first + u64::from(half) * down);
            for j in 0..N / 8 {
                pairs[j as usize] = global::load_if(8 * j < cols, address + u64::from(16 * j));
            }
        }
        pairs
    }
}

impl<const N: u32> Fragment<f32> for MmaFragment<N> {
    unsafe fn read_addend(&self, post_ops: &PostOps, mut add: impl FnMut(usize, f32)) {
        for half in 0..2 {
            let mut pairs =
                if Self::loads_early(post_ops) { self.addend[half as usize] } else { self.load_addend(post_ops, half) };
            if input_config().is_swapped() {
                (0..N as usize / 8).for_each(|j| pairs[j] = transpose_matrix(pairs[j]));
            }
            for i in 0..N as usize / 4 {
                add(i / 2 * 4 + half as usize * 2 + i % 2, widen_pair(pairs[i / 2])[i % 2]);
            }
        }
    }

    unsafe fn read_bias(&self, post_ops: &PostOps, mut add: impl FnMut(usize, f32)) {
        if has_pairs(post_ops) {
            (0..N as usize / 2).for_each(|i| add(i, widen_pair(self.pairs[i / 4])[i % 2]));
        } else {
            (0..N as usize / 2).for_each(|i| add(i, Half(self.rows[i / 2 % 2]).widen()));
        }
    }
}
