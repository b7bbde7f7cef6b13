//! What the async store does otherwise for a C of `f32`, which has no rounding, bias or activation.
//!
//! Its results take as many registers as the accumulators, so only narrow tiles have it. A warp stages its own panels
//! even where the inputs are swapped.

use core::mem::zeroed;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{MMA_ROWS, Sm90, half_line_offset};

use super::Block;
use super::pipeline::Corner;
use super::staging::store_box;
use crate::arch::cluster::elect_one;
use crate::arch::memory::{global, shared};
use crate::arch::outlined::{epilogue_config, input_config};
use crate::arch::thread::{lane, opaque_address, sync_warp};
use crate::arch::tma::{commit_stores, fence_shared_writes, wait_for_stores};
use crate::epilogue::Fragment;
use crate::epilogue::post_ops::PostOps;

/// A lane's results in a panel.
pub const PANEL_WORDS: usize = Sm90::WIDE_PANEL as usize / 2;

/// Whether C has that type, if it is stored asynchronously.
pub fn is_wide(block: &Block<'_>) -> bool {
    block.input == ElementType::F32
        || (Sm90::stores_f32_async(block.tile) && epilogue_config().writes(ElementType::F32))
}

/// Sends the panel with so many columns `before` it, of the strip at `corner`, through the half at shared address `slot`.
///
/// # Safety
/// The whole warp must call this together, for each half in turn.
pub unsafe fn send_panel(block: &Block<'_>, corner: Corner, before: u32, slot: u32, words: [u32; PANEL_WORDS]) {
    let (lane, is_swapped) = (lane(), input_config().is_swapped());
    wait_for_stores::<1>();
    sync_warp();
    for i in 0..PANEL_WORDS {
        let (row, col) = (lane / 4 + i as u32 / 2 % 2 * 8, i as u32 / 4 * 8 + lane % 4 * 2 + i as u32 % 2);
        if is_swapped {
            shared::store(slot + half_line_offset(col, 2 * row, 2 * MMA_ROWS), words[i]);
        } else if i % 2 == 0 {
            shared::store(slot + half_line_offset(row, 2 * col, 2 * Sm90::WIDE_PANEL), [words[i], words[i + 1]]);
        }
    }
    fence_shared_writes();
    sync_warp();
    if elect_one() {
        let col = corner.col + before;
        if is_swapped {
            // The tile can end within the panel.
            for line in (0..Sm90::WIDE_PANEL / Sm90::COL_STEP).map(|step| step * Sm90::COL_STEP) {
                if before + line < block.cols() {
                    store_box(block, slot + line * 4 * MMA_ROWS, corner.entry, [col + line, corner.row]);
                }
            }
        } else {
            store_box(block, slot, corner.entry, [corner.row, col]);
        }
        commit_stores();
    }
}

/// A lane's part of the addend of a warp's 16×`N` results. A quad's loads fill whole sectors.
pub struct WideFragment<const N: u32>([f32; 64]);

impl<const N: u32> WideFragment<N> {
    /// Starts to load that of the strip at `corner` of the product, if there is one.
    ///
    /// # Safety
    /// C must be planned for the async store, so the addend lies in aligned chunks.
    pub unsafe fn new(block: &Block<'_>, post_ops: &PostOps, corner: Corner) -> Self {
        let mut addend = zeroed::<[f32; 64]>();
        if !post_ops.config.uses_beta() {
            return Self(addend);
        }
        let ([row, col], [m, n]) =
            ([corner.row + lane() / 4, corner.col + lane() % 4 * 2], [block.params.m, block.params.n]);
        let cols = (n as u32).min(corner.col + block.cols()).saturating_sub(col);
        let cols = [0, 8].map(|below| if row + below < m as u32 { cols } else { 0 });
        if input_config().is_swapped() {
            let (mut line, step) = (post_ops.addend.at([col.into(), row.into()]), post_ops.addend.steps[0]);
            for i in 0..N as usize / 4 {
                let (j, next) = (i / 2, i % 2);
                for half in 0..2 {
                    addend[4 * j + 2 * half + next] =
                        global::load_if(((8 * j + next) as u32) < cols[half], line + 32 * half as u64);
                }
                line = opaque_address(line + step * if next == 0 { 1 } else { 7 });
            }
        } else {
            for half in 0..2 {
                let first = post_ops.addend.at([row + 8 * half as u32, col].map(u64::from));
                for j in 0..N as usize / 8 {
                    let pair: [f32; 2] = global::load_if(8 * (j as u32) < cols[half], first + 32 * j as u64);
                    [addend[4 * j + 2 * half], addend[4 * j + 2 * half + 1]] = pair;
                }
            }
        }
        Self(addend)
    }
}

impl<const N: u32> Fragment<f32> for WideFragment<N> {
    unsafe fn read_addend(&self, _: &PostOps, mut add: impl FnMut(usize, f32)) {
        (0..N as usize / 2).for_each(|i| add(i, self.0[i]));
    }

    unsafe fn read_bias(&self, _: &PostOps, _: impl FnMut(usize, f32)) {}
}
