//! `C = A` for 16-bit rows that are contiguous in both, at any address in A and aligned to 16 bytes in C.
//!
//! It moves bits and does no arithmetic, which makes it the quickest kernel for repacking an input.

use core::mem::zeroed;

use oxgemm_core::kernel::{BLOCK_THREADS, Params, WARP};

use crate::arch::memory::global;
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, thread_idx_x};
use crate::tile::span::{SPAN, Span};
use crate::tile::{IN_FLIGHT, Iteration, Window};

/// Both inputs of a product are copied in one launch: the blocks past the first copy's tiles make the `second`.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T, const M: u32, const N: u32>(second: &Params, first: &Params) {
    const { assert!(size_of::<T>() == 2, "a span holds 16-bit elements") };
    match u64::from(block_idx_x()).checked_sub(first.scheduler.tiles()) {
        None => copy::<M, N>(first, block_idx_x().into()),
        Some(index) => copy::<M, N>(second, index),
    }
}

/// # Safety
/// As for [`run`], and tile number `index` must exist.
unsafe fn copy<const M: u32, const N: u32>(params: &Params, index: u64) {
    const {
        assert!(
            N == WARP * SPAN && M * N == IN_FLIGHT as u32 * BLOCK_THREADS * SPAN,
            "an iteration must cover the tile"
        )
    };
    let tile = params.scheduler.corner(index);
    let [a, c] = [&params.a, &params.epilogue.c].map(|matrix| Window::new(matrix, [params.m, params.n], tile));
    let (inside, first) = (c.clip(M, N), [thread_idx_x() / WARP, thread_idx_x() % WARP * SPAN]);
    let iteration = Iteration { first, step: [BLOCK_THREADS / WARP, 0], slab: [M, N], inside };
    let len = |i: usize| if iteration.is_inside(i) { (inside[1] - iteration.place(i)[1]).min(SPAN) } else { 0 };
    wait_for_previous_kernel();
    launch_dependents();

    let mut spans: [Span; IN_FLIGHT] = zeroed();
    let from = |i: usize| a.vectors(&iteration, 2).addresses[i];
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
        let (words, to) = (spans[i].words(), c.vectors(&iteration, 2).addresses[i]);
        global::store_if(len(i) == SPAN, to, words);
        if len(i) % SPAN != 0 {
            for j in 0..SPAN - 1 {
                global::store_if(j < len(i), to + u64::from(2 * j), (words[j as usize / 2] >> (j % 2 * 16)) as u16);
            }
        }
    }
}
