//! The kernel for inputs at any address: threads load the elements one by one, and `wgmma` multiplies them.
//!
//! It has a fraction of the pipelined kernel's rate, but needs no copy first. Each block takes one tile.

use core::mem::zeroed;

use oxgemm_core::geometry::{Direct, Hopper, WARP};
use oxgemm_core::params::{Matrix, Params};
use oxgemm_core::schedule::Tile;

use super::entry_offset_early;
use super::product::{Tiles, multiply};
use super::writeback::{depth_rank, write};
use crate::device::arithmetic::DeviceElement;
use crate::device::cluster::{admit_next_kernel, wait_for_previous_kernel};
use crate::device::memory::{global, shared, shared_base};
use crate::device::thread::{block_idx_x, sync_threads, thread_idx_x, warp_idx};
use crate::device::tma::fence_shared_writes;
use crate::device::wgmma::{Accumulator, Wgmma};
use crate::layout::panel_offset;
use crate::tile::Window;

const SIDE: u32 = Direct::SIDE;
/// The lines of a tile that one warp loads, two elements to a lane.
const WARP_LINES: usize = (SIDE / Direct::WARPS) as usize;
/// How many steps ahead inputs are brought into the L2 cache. Registers alone hold too little to cover memory's latency.
const LOOKAHEAD: u32 = 3;

/// The tiles of one input along k, each as contiguous lines.
struct Feed {
    /// The address of the next tile.
    address: u64,
    line_bytes: i64,
    k_contiguous: bool,
    /// The rows of A or columns of B that exist.
    across: u32,
}

impl Feed {
    /// The tiles of `matrix`, which is k by `len`, from `corner` on.
    ///
    /// # Safety
    /// The corner must exist.
    unsafe fn new(matrix: &Matrix, len: u64, corner: Tile) -> Self {
        let entry = entry_offset_early(matrix, corner.entry);
        let offset = entry + corner.row as i64 * matrix.row_stride + corner.col as i64 * matrix.col_stride;
        Self {
            address: matrix.address.wrapping_add_signed(2 * offset),
            line_bytes: 2 * if matrix.column_major { matrix.col_stride } else { matrix.row_stride },
            k_contiguous: matrix.column_major,
            across: (len - corner.col).min(SIDE.into()) as u32,
        }
    }

    /// The lines, and the elements in each, of a tile that has `depth` values of k left.
    fn extent(&self, depth: u32) -> (u32, u32) {
        if self.k_contiguous { (self.across, depth.min(SIDE)) } else { (depth.min(SIDE), self.across) }
    }

    fn address(&self, steps_ahead: u32, line: u32, element: u32) -> u64 {
        let k = steps_ahead * SIDE;
        let (line, element) = if self.k_contiguous { (line, element + k) } else { (line + k, element) };
        self.address.wrapping_add_signed(i64::from(line) * self.line_bytes) + u64::from(2 * element)
    }

    /// Touches a later tile, at four points of each line.
    ///
    /// # Safety
    /// `depth` must be the values of k that are left from the next tile on.
    unsafe fn prefetch(&self, steps_ahead: u32, depth: u32) {
        let (thread, (lines, len)) = (thread_idx_x(), self.extent(depth.saturating_sub(steps_ahead * SIDE)));
        let (line, element) = (thread / 4, thread % 4 * (SIDE - 1) / 3);
        global::prefetch_if((line < lines) & (element < len), self.address(steps_ahead, line, element));
    }

    /// Starts to load this thread's elements of the next tile, with zeros for what is outside, and moves on.
    ///
    /// # Safety
    /// As for [`Feed::prefetch`].
    unsafe fn load(&mut self, depth: u32, warp: u32, element: u32) -> [[u32; 2]; WARP_LINES] {
        let (lines, len) = self.extent(depth);
        let (mut pairs, mut address): ([[u32; 2]; WARP_LINES], _) = (zeroed(), self.address(0, warp, element));
        let lines_of = |element: u32| if element < len { lines as i32 - warp as i32 } else { 0 };
        for i in 0..WARP_LINES {
            for half in 0..2 {
                let wanted = ((i as u32 * Direct::WARPS) as i32) < lines_of(element + half);
                pairs[i][half as usize] = global::load_if::<u16>(wanted, address + u64::from(2 * half)).into();
            }
            address = address.wrapping_add_signed(i64::from(Direct::WARPS) * self.line_bytes);
        }
        self.address = self.address(1, 0, 0);
        pairs
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const M: u32, const N: u32, const K: u32>(params: &Params) {
    const { assert!(M == SIDE && N == SIDE && K == SIDE, "this kernel has one tile") };
    admit_next_kernel();
    let tile = params.schedule.locate((block_idx_x() >> params.cluster[2].trailing_zeros()).into());
    let (entry, slice) = params.split.slice(tile.entry, depth_rank(params));
    let first = slice.start * u64::from(SIDE);
    let mut depth = (params.k.min(slice.end * u64::from(SIDE)) - first) as u32;
    let mut a = Feed::new(&params.a.transposed(), params.m, Tile { entry, row: first, col: tile.row });
    let mut b = Feed::new(&params.b, params.n, Tile { entry, row: first, col: tile.col });
    let c =
        Window::in_entry(&params.epilogue.c, [params.m, params.n], entry_offset_early(&params.epilogue.c, tile.entry));
    let c = c.skip(tile.row, tile.col);
    // Later writes still land in the cache, so this need not wait for the previous kernel.
    for step in 0..LOOKAHEAD {
        a.prefetch(step, depth);
        b.prefetch(step, depth);
    }
    wait_for_previous_kernel();

    let (warp, element) = (warp_idx(), thread_idx_x() % WARP * 2);
    let own_cols = warp / 4 * (SIDE / 2);
    let own_b = Direct::TILE_BYTES + own_cols * if b.k_contiguous { Hopper::LINE_BYTES } else { 2 };
    let own_pair = panel_offset(warp, element, SIDE);
    let mut sums: Accumulator<{ SIDE / 2 }> = zeroed();
    let mut half = 0;
    while depth > 0 {
        let pairs = [a.load(depth, warp, element), b.load(depth, warp, element)];
        depth = depth.saturating_sub(SIDE);
        let buffer = shared_base() + half;
        for input in 0..2 {
            for i in 0..WARP_LINES {
                let to = input as u32 * Direct::TILE_BYTES + i as u32 * Direct::WARPS * Hopper::LINE_BYTES;
                shared::store(buffer + own_pair + to, pairs[input][i][0] | pairs[input][i][1] << 16);
            }
        }
        fence_shared_writes();
        if params.ring.warm == 0 {
            a.prefetch(LOOKAHEAD - 1, depth);
            b.prefetch(LOOKAHEAD - 1, depth);
        }
        // Past the barrier, both warpgroups are done with the other buffer.
        sums.finish();
        sync_threads();
        multiply::<T, _>(&mut sums, params, Tiles { a: buffer, b: buffer + own_b, b_cols: SIDE }, true);
        half ^= 2 * Direct::TILE_BYTES;
    }
    sums.finish();

    let c = c.skip((warp % 4 * Hopper::WARP_ROWS).into(), own_cols.into());
    write::<T, _>(&sums, params, shared_base() + Direct::STAGING + warp * Direct::STAGING_BYTES, c);
}
