//! `C = A` for 16-bit rows that are contiguous in both, at any address in A and aligned to 16 bytes in C.
//!
//! It moves bits and does no arithmetic, which makes it the quickest way into the indirect path's scratch.

use core::mem::zeroed;

use oxgemm_core::kernel::{BLOCK_THREADS, Params, WARP};

use crate::device::memory::global;
use crate::device::stream::{launch_dependents, wait_for_previous_kernel};
use crate::device::thread::{block_idx_x, thread_idx_x};
use crate::span::{SPAN, Span};
use crate::tile::{IN_FLIGHT, Round, Window};

/// Both inputs of a product are copied in one launch: the blocks past the first copy's tiles make the `second`.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<const M: u32, const N: u32>(second: &Params, first: &Params) {
    match u64::from(block_idx_x()).checked_sub(first.schedule.tiles()) {
        None => copy::<M, N>(first, block_idx_x().into()),
        Some(index) => copy::<M, N>(second, index),
    }
}

/// # Safety
/// As for [`run`], and tile number `index` must exist.
unsafe fn copy<const M: u32, const N: u32>(params: &Params, index: u64) {
    const { assert!(N == WARP * SPAN && M * N == IN_FLIGHT as u32 * BLOCK_THREADS * SPAN, "a round must cover the tile") };
    let tile = params.schedule.locate(index);
    let [a, c] = [&params.a, &params.epilogue.c].map(|matrix| Window::new(matrix, [params.m, params.n], tile));
    let inside = c.clip(M, N);
    let round =
        Round::new([thread_idx_x() / WARP, thread_idx_x() % WARP * SPAN], [BLOCK_THREADS / WARP, 0], [M, N], inside);
    let len = |i: usize| if round.is_inside(i) { (inside[1] - round.place(i)[1]).min(SPAN) } else { 0 };
    wait_for_previous_kernel();
    launch_dependents();

    let mut spans: [Span; IN_FLIGHT] = zeroed();
    let from = |i: usize| a.runs(&round, 2).addresses[i];
    if (0..IN_FLIGHT).fold(true, |all, i| all & ((len(i) == 0) | !Span::overruns(from(i), a.end(&params.a)))) {
        for i in 0..IN_FLIGHT {
            spans[i] = Span::load(from(i), Span::halves(from(i), len(i) as i32));
        }
    } else {
        for i in 0..IN_FLIGHT {
            spans[i] = Span::within([Span::gather(from(i), 2, len(i) as i32), [0; 4]], 0);
        }
    }
    for i in 0..IN_FLIGHT {
        let (words, to) = (spans[i].words(), c.runs(&round, 2).addresses[i]);
        global::store_if(len(i) == SPAN, to, words);
        if len(i) % SPAN != 0 {
            for j in 0..SPAN - 1 {
                global::store_if(j < len(i), to + u64::from(2 * j), (words[j as usize / 2] >> (j % 2 * 16)) as u16);
            }
        }
    }
}
