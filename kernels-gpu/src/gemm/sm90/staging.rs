//! How 16-bit panels pass between a warp's registers and rows of C, through halves of its staging area.
//!
//! Where the inputs are swapped, neighbouring warps hold each other's squares, transposed. Each panel then lies below
//! the last in C, and not beside it.

use oxgemm_core::kernel::{EntryAxes, Sm90, Sm90Params, half_line_offset};

use super::Block;
use crate::arch::outlined::input_config;
use crate::arch::thread::{sync_warp, sync_warps};
use crate::epilogue::warp::transposing_rank;

/// The bytes from the first half of a staging area to the second.
pub const HALF: u32 = Sm90::STAGING_BYTES / 2;

/// Meets the warps that share this one's panels of that `width`.
///
/// # Safety
/// They must all call this together.
pub unsafe fn meet(width: u32) {
    if input_config().is_swapped() { sync_warps(width / 16) } else { sync_warp() }
}

/// The address that a `lane` gives `stmatrix` or `ldmatrix` for a `square` of its accumulators, where the warp's own
/// panel of that `width` is at `own`.
pub fn square_address(own: u32, width: u32, square: u32, lane: u32) -> u32 {
    if input_config().is_swapped() {
        let rank = transposing_rank(width);
        let place = half_line_offset(lane % 8 + lane / 16 * 8, rank * 16 + (lane & 8), width);
        own - rank * Sm90::STAGING_BYTES + place + square * Sm90::STAGING_BYTES
    } else {
        own + half_line_offset(lane % 16, square * 16 + lane / 16 * 8, width)
    }
}

/// Has TMA store the box at shared address `from` in C, at that `row` and `col` of the entry at address `entry`.
///
/// # Safety
/// One thread must call this, once the box's writers have fenced and met, and then commit its stores.
pub unsafe fn store_box(block: &Block<'_>, from: u32, entry: u64, [row, col]: [u32; 2]) {
    let [near, far] = EntryAxes::coordinates(entry.wrapping_sub(block.params.epilogue.c.mapped));
    block.map(Sm90Params::C_MAP).store(from, [col, row, near, far]);
}
