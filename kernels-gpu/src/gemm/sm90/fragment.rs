//! The addend and the bias of results that are stored asynchronously, read as `wgmma` lays out its accumulators.
//!
//! The addend waits in the registers that the async store has just left. If C goes by TMA, it comes in chunks and
//! through the staging area: pairs that a lane reads for itself take four times as many requests.

use core::mem::zeroed;

use oxgemm_core::kernel::{MMA_ROWS, WARP, half_line_offset, panel};
use oxgemm_core::types::Half;

use super::Block;
use super::pipeline::Corner;
use super::staging::{HALF, meet, square_address};
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::{global, shared};
use crate::arch::mma::load_matrix;
use crate::arch::outlined::input_config;
use crate::arch::thread::{lane, opaque_address};
use crate::arch::tma::wait_for_stores;
use crate::epilogue::Fragment;
use crate::epilogue::post_ops::PostOps;
use crate::epilogue::warp::transposing_rank;

fn widen_pair(pair: u32) -> [f32; 2] {
    [Half(pair as u16).widen(), Half((pair >> 16) as u16).widen()]
}

/// Whether the bias has a value for each column of the product.
fn has_pairs(post_ops: &PostOps) -> bool {
    post_ops.config.has_column_bias() && !input_config().is_swapped()
}

/// A lane's part of a warp's 16×`N` results.
pub struct MmaFragment<const N: u32> {
    /// The product's column of its first pair, and the columns from there on.
    col: u32,
    cols: u32,
    /// If the tile has halves, those are of the first, and this is how many columns later the second starts.
    half_cols: Option<u32>,
    /// The bias: a pair for each eight columns of the product, or else the values of its two rows.
    pairs: [u32; 32],
    rows: [u16; 2],
    /// For each square of 16 columns: its four pairs of the addend, or else a chunk of a row of C's panel.
    addend: [[u32; 4]; 16],
    staging: u32,
}

impl<const N: u32> MmaFragment<N> {
    const PANEL: u32 = panel(N);
    const PANEL_SQUARES: u32 = Self::PANEL / 16;

    /// Starts to load the addend and the bias of the strip at `corner` of the product.
    ///
    /// # Safety
    /// C must be planned for the async store. So any bias for each column lies in aligned pairs, and there is no other
    /// if the inputs are swapped. The addend lies in aligned chunks if C goes by TMA, and otherwise in pairs.
    pub unsafe fn new(block: &Block<'_>, post_ops: &PostOps, corner: Corner, staging: u32) -> Self {
        let (config, n) = (post_ops.config, block.params.n as u32);
        let half_cols = block.has_halves(1).then_some(n / 2);
        let col = if half_cols.is_some() { corner.col / 2 } else { corner.col } + lane() % 4 * 2;
        let mut fragment =
            Self { col, cols: half_cols.unwrap_or(n).saturating_sub(col), half_cols, staging, ..zeroed() };
        if config.uses_beta() && config.peels_rows() {
            fragment.load_addend_pairs(block, post_ops, corner.row + lane() / 4);
        } else if config.uses_beta() {
            fragment.load_addend_chunks(block, post_ops, corner);
        }
        if has_pairs(post_ops) && Self::loads_pairs_early(post_ops) {
            fragment.pairs = fragment.load_bias_pairs(post_ops);
        } else if config.has_bias() && !has_pairs(post_ops) {
            for half in 0..2 {
                let row = corner.row + lane() / 4 + 8 * half;
                let place = if input_config().is_swapped() { [0, row.into()] } else { [row.into(), 0] };
                fragment.rows[half as usize] = global::load_if(row < block.params.m as u32, post_ops.bias.at(place));
            }
        }
        fragment
    }

    /// Whether there are registers for the bias beside the addend.
    fn loads_pairs_early(post_ops: &PostOps) -> bool {
        N <= 96 || !post_ops.config.uses_beta()
    }

    /// # Safety
    /// As for [`MmaFragment::new`].
    unsafe fn load_bias_pairs(&self, post_ops: &PostOps) -> [u32; 32] {
        let (first, mut pairs) = (post_ops.bias.at([0, self.col.into()]), zeroed::<[u32; 32]>());
        for j in 0..N / 8 {
            let (col, first) = match self.half_cols {
                Some(half_cols) if j >= N / 16 => (8 * j - N / 2, first + 2 * u64::from(half_cols)),
                _ => (8 * j, first),
            };
            pairs[j as usize] = global::load_if(col < self.cols, first + u64::from(2 * col));
        }
        pairs
    }

    /// # Safety
    /// As for [`MmaFragment::new`].
    unsafe fn load_addend_pairs(&mut self, block: &Block<'_>, post_ops: &PostOps, row: u32) {
        for half in 0..2 {
            let cols = if row + 8 * half < block.params.m as u32 { self.cols } else { 0 };
            let first = post_ops.addend.at([row + 8 * half, self.col].map(u64::from));
            for j in 0..N / 8 {
                let pair = global::load_if(8 * j < cols, first + u64::from(16 * j));
                self.addend[j as usize / 2][(j % 2 * 2 + half) as usize] = pair;
            }
        }
    }

    /// The row and column in a panel of a lane's chunk for a `square`.
    fn chunk_place(square: u32, lane: u32) -> [u32; 2] {
        let in_row = Self::PANEL / 8;
        [square * (WARP / in_row) + lane / in_row, lane % in_row * 8]
    }

    /// # Safety
    /// As for [`MmaFragment::new`].
    unsafe fn load_addend_chunks(&mut self, block: &Block<'_>, post_ops: &PostOps, corner: Corner) {
        let ([m, n], [down, along]) = (block.extents(), Self::chunk_place(0, lane()));
        let shift = transposing_rank(Self::PANEL) * MMA_ROWS;
        // In C: the lane's first chunk, the step to the next panel, and the ends of the tile's rows and of the columns.
        let ([row, col], next, ends) = match input_config().is_swapped() {
            true => ([corner.col + shift, corner.row - shift], [Self::PANEL, 0], [n.min(corner.col + block.cols()), m]),
            false => ([corner.row, corner.col], [0, Self::PANEL], [m, n]),
        };
        let (row, col, rows_apart) = (row + down, col + along, Self::chunk_place(1, 0)[0]);
        for panel in 0..N / Self::PANEL {
            let (row, col) = (row + panel * next[0], col + panel * next[1]);
            let (mut address, rows) =
                (post_ops.addend.at([row.into(), col.into()]), if col < ends[1] { ends[0] } else { 0 });
            for square in 0..Self::PANEL_SQUARES {
                let is_inside = row + square * rows_apart < rows;
                self.addend[(panel * Self::PANEL_SQUARES + square) as usize] = global::load_if(is_inside, address);
                address = opaque_address(address + u64::from(rows_apart) * post_ops.addend.steps[0]);
            }
        }
    }

    /// The pairs of each square, from the chunks of each panel.
    ///
    /// # Safety
    /// The warps that share panels must call this together, with nothing left to stage.
    unsafe fn unpack_chunks(&self) -> [[u32; 4]; 16] {
        let (lane, mut squares) = (lane(), zeroed::<[[u32; 4]; 16]>());
        wait_for_stores::<0>();
        meet(Self::PANEL);
        for panel in 0..N / Self::PANEL {
            let (own, first) = (self.staging + panel % 2 * HALF, panel * Self::PANEL_SQUARES);
            for square in 0..Self::PANEL_SQUARES {
                let [row, col] = Self::chunk_place(square, lane);
                shared::store(own + half_line_offset(row, col, Self::PANEL), self.addend[(first + square) as usize]);
            }
            meet(Self::PANEL);
            for square in 0..Self::PANEL_SQUARES {
                let from = square_address(own, Self::PANEL, square, lane);
                squares[(first + square) as usize] = load_matrix(from, input_config().is_swapped());
            }
        }
        squares
    }
}

impl<const N: u32> Fragment<f32> for MmaFragment<N> {
    unsafe fn read_addend(&self, post_ops: &PostOps, mut add: impl FnMut(usize, f32)) {
        let squares = if post_ops.config.peels_rows() { self.addend } else { self.unpack_chunks() };
        (0..N as usize / 2).for_each(|i| add(i, widen_pair(squares[i / 8][i / 2 % 4])[i % 2]));
    }

    unsafe fn read_bias(&self, post_ops: &PostOps, mut add: impl FnMut(usize, f32)) {
        if has_pairs(post_ops) {
            let pairs = if Self::loads_pairs_early(post_ops) { self.pairs } else { self.load_bias_pairs(post_ops) };
            (0..N as usize / 2).for_each(|i| add(i, widen_pair(pairs[i / 4])[i % 2]));
        } else {
            (0..N as usize / 2).for_each(|i| add(i, Half(self.rows[i / 2 % 2]).widen()));
        }
    }
}
