//! The kernel for inputs at any address: threads load and realign them, and `wgmma` multiplies them.
//!
//! It has a fraction of the pipelined kernel's rate, but needs no copy first. Each block takes one tile.

use core::array::from_fn;
use core::mem::zeroed;
use core::ops::Range;

use oxgemm_core::geometry::{Direct, Hopper, WARP};
use oxgemm_core::params::{Matrix, Params};
use oxgemm_core::schedule::Tile;

use super::product::{Tiles, multiply};
use super::writeback::{depth_rank, write};
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared, shared_base};
use crate::device::stream::{admit_next_kernel, wait_for_previous_kernel};
use crate::device::thread::{block_idx_x, lane, opaque_address, sync_threads, warp_idx};
use crate::device::tma::fence_shared_writes;
use crate::device::wgmma::{Accumulator, Wgmma};
use crate::layout::panel_offset;
use crate::span::{SPAN, Span};
use crate::tile::{Window, entry_offset};

const SIDE: u32 = Direct::SIDE;
/// The lines of a tile that the block's threads cover with a span each.
const PASS_LINES: u32 = Direct::WARPS * WARP * SPAN / SIDE;
const PASSES: usize = (SIDE / PASS_LINES) as usize;
/// How many steps ahead inputs are brought into the L2 cache. Registers alone hold too little to cover memory's
/// latency.
const LOOKAHEAD: u32 = 2;

/// One thread's share of an input's tiles along k, each of which is made of contiguous lines.
struct Feed<'a> {
    matrix: &'a Matrix,
    /// The address of this thread's first span in the next tile.
    address: u64,
    line_bytes: i64,
    /// The rows of A or columns of B that exist.
    across: u32,
    /// The line of that span in its tile, and its first element.
    place: [u32; 2],
    /// The values of `address` at which a tile's spans can be loaded the quick way.
    safe: Range<u64>,
}

impl<'a> Feed<'a> {
    /// The tiles of `matrix`, which is `depth` by `len`, from `corner` on.
    ///
    /// # Safety
    /// The corner must exist.
    unsafe fn new(matrix: &'a Matrix, [depth, len]: [u64; 2], corner: Tile, place: [u32; 2]) -> Self {
        let line_bytes = 2 * if matrix.column_major { matrix.col_stride } else { matrix.row_stride };
        let first = Window::new(matrix, [0; 2], corner).address::<u16>(0, 0);
        let address = first.wrapping_add_signed(i64::from(place[0]) * line_bytes) + u64::from(2 * place[1]);
        let across = (len - corner.col).min(SIDE.into()) as u32;
        let most_depth = depth.min(SIDE.into()) as u32;
        let mut feed = Self { matrix, address, line_bytes, across, place, safe: 0..u64::MAX };
        for pass in 0..PASSES {
            let Range { start, end } = Span::safe_addresses(feed.len(pass, most_depth), matrix.bounds);
            let down = feed.address(0, pass).wrapping_sub(address);
            if feed.len(pass, most_depth) > 0 {
                feed.safe = feed.safe.start.max(start.wrapping_sub(down))..feed.safe.end.min(end.wrapping_sub(down));
            }
        }
        feed
    }

    /// The address of this thread's span in a pass over the tile `ahead` of the next.
    fn address(&self, ahead: u32, pass: usize) -> u64 {
        let step_bytes = i64::from(SIDE) * if self.matrix.column_major { 2 } else { self.line_bytes };
        let down = i64::from(pass as u32 * PASS_LINES);
        self.address.wrapping_add_signed(i64::from(ahead) * step_bytes + down * self.line_bytes)
    }

    /// The length of that span, in a tile with `depth` values of k.
    fn len(&self, pass: usize, depth: u32) -> u32 {
        let (lines, len) = if self.matrix.column_major { (self.across, depth) } else { (depth, self.across) };
        if self.place[0] + pass as u32 * PASS_LINES < lines { len.saturating_sub(self.place[1]).min(SPAN) } else { 0 }
    }

    /// Asks for a later tile, once in 64 bytes, unless other blocks read it too: their requests would queue in the
    /// cache.
    ///
    /// # Safety
    /// That tile must have `depth` values of k, or more.
    unsafe fn prefetch(&self, ahead: u32, depth: u32, is_shared: bool) {
        for pass in 0..PASSES {
            let wanted = !is_shared & self.place[1].is_multiple_of(32) & (self.len(pass, depth) > 0);
            global::prefetch_if(wanted, self.address(ahead, pass));
        }
    }

    /// Starts to load the next tile, and moves on.
    ///
    /// # Safety
    /// `depth` must be the values of k that are left.
    unsafe fn load(&mut self, depth: u32) -> [Span; PASSES] {
        let mut spans: [Span; PASSES] = zeroed();
        if (self.address >= self.safe.start) & (self.address < self.safe.end) {
            for pass in 0..PASSES {
                spans[pass] = Span::load(self.address(0, pass), self.len(pass, depth));
            }
        } else {
            for pass in 0..PASSES {
                spans[pass] = Span::load_exactly(self.address(0, pass), self.len(pass, depth));
            }
        }
        self.address = opaque_address(self.address(1, 0));
        spans
    }

    /// Stores this thread's `spans` of a tile with `depth` values of k, the first at shared address `to`.
    ///
    /// Past the end of k a tile holds zeros. Past the other edge it may hold anything, since those sums are not stored.
    ///
    /// # Safety
    /// Nobody may be reading the tile.
    unsafe fn deposit(&self, spans: [Span; PASSES], depth: u32, to: u32) {
        let to = |pass: usize| to + pass as u32 * PASS_LINES * Hopper::LINE_BYTES;
        Span::with_words(spans, |pass, words| shared::store(to(pass), words));
        if depth < SIDE {
            for pass in 0..PASSES {
                let (words, len): ([u32; 4], _) = (shared::load(to(pass)), self.len(pass, depth));
                let keep = |element: usize, bits: u32| if (element as u32) < len { bits } else { 0 };
                shared::store::<[u32; 4]>(
                    to(pass),
                    from_fn(|i| words[i] & (keep(2 * i, 0xFFFF) | keep(2 * i + 1, 0xFFFF_0000))),
                );
            }
        }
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
    // Lines that are eight apart are aligned alike, so a warp takes those.
    let (warp, lane, a_transposed) = (warp_idx(), lane(), params.a.transposed());
    let place = [warp + lane * SPAN / SIDE * Direct::WARPS, lane * SPAN % SIDE];
    let mut a = Feed::new(&a_transposed, [params.k, params.m], Tile { entry, row: first, col: tile.row }, place);
    let mut b = Feed::new(&params.b, [params.k, params.n], Tile { entry, row: first, col: tile.col }, place);
    let c_entry = entry_offset(&params.epilogue.c, tile.entry);
    let (shares_a, shares_b) = (params.n > SIDE.into(), params.m > SIDE.into());
    // Later writes still land in the cache, so this need not wait for the previous kernel.
    for ahead in 0..LOOKAHEAD + 1 {
        a.prefetch(ahead, depth.saturating_sub(ahead * SIDE), shares_a);
        b.prefetch(ahead, depth.saturating_sub(ahead * SIDE), shares_b);
    }
    wait_for_previous_kernel();

    let own_cols = warp / 4 * (SIDE / 2);
    let own_b = Direct::TILE_BYTES + own_cols * if params.b.column_major { Hopper::LINE_BYTES } else { 2 };
    let own_span = panel_offset(place[0], place[1], SIDE);
    let mut sums: Accumulator<{ SIDE / 2 }> = zeroed();
    let mut half = 0;
    while depth > 0 {
        let (buffer, spans) = (shared_base() + half, [a.load(depth), b.load(depth)]);
        a.deposit(spans[0], depth, buffer + own_span);
        b.deposit(spans[1], depth, buffer + own_span + Direct::TILE_BYTES);
        fence_shared_writes();
        // Past the barrier, both warpgroups are done with the other buffer.
        sums.finish();
        sync_threads();
        multiply::<T, _>(&mut sums, params, Tiles { a: buffer, b: buffer + own_b, b_cols: SIDE }, true);
        (half, depth) = (half ^ (2 * Direct::TILE_BYTES), depth.saturating_sub(SIDE));
        if depth >= (LOOKAHEAD + 1) * SIDE {
            a.prefetch(LOOKAHEAD, SIDE, shares_a);
            b.prefetch(LOOKAHEAD, SIDE, shares_b);
        }
    }
    sums.finish();

    let c = Window::in_entry(&params.epilogue.c, [params.m, params.n], c_entry);
    let c = c.skip(tile.row + u64::from(warp % 4 * Hopper::WARP_ROWS), tile.col + u64::from(own_cols));
    write::<T, _>(&sums, params, shared_base() + Direct::STAGING + warp * Direct::STAGING_BYTES, c);
}
