//! `C = x·A + y·B + beta·C`. Inputs pass through shared memory, so each operand is walked in its own order.

use core::array::from_fn;

use oxgemm_core::epilogue::Weights;
use oxgemm_core::geometry::{PORTABLE_THREADS, term_bytes};
use oxgemm_core::params::Params;
use oxgemm_core::{Scalar, c64};

use super::fetch::Fetch;
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::shared_base;
use crate::device::thread::{block_idx_x, grid_dim_x, sync_threads, take_turn_in_stream, thread_idx_x};
use crate::epilogue::{Slab, Sums};
use crate::tile::{SharedTile, Window};

/// The tiles of A and B, which read as their weighted sum.
#[derive(Clone, Copy)]
struct Terms<const N: u32> {
    a: SharedTile<N>,
    b: SharedTile<N>,
    weights: Weights<c64>,
}

impl<const N: u32> Sums for Terms<N> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, row: u32, col: u32) -> [S; LEN] {
        let weights = self.weights.typed::<S>();
        let term = |used: bool, tile: SharedTile<N>| if used { tile.load(row, col) } else { [S::default(); LEN] };
        let (a, b) = (term(weights.uses_first(), self.a), term(weights.uses_second(), self.b));
        from_fn(|i| weights.combine(a[i], b[i]))
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const RUN: usize, const M: u32, const N: u32>(params: &Params) {
    let terms = Terms::<N> {
        a: SharedTile(shared_base()),
        b: SharedTile(shared_base() + term_bytes(T::ELEMENT_TYPE, [M, N])),
        weights: params.terms,
    };
    let weights = params.terms.typed::<T::Scalar>();
    take_turn_in_stream();
    for index in params.schedule.share(block_idx_x(), grid_dim_x()) {
        let tile = params.schedule.locate(index);
        let window = |matrix| Window::new(matrix, [params.m, params.n], tile);
        if weights.uses_first() {
            Fetch::<T, RUN, M, N>::load(&params.a, &window(&params.a)).deposit(terms.a);
        }
        if weights.uses_second() {
            Fetch::<T, RUN, M, N>::load(&params.b, &window(&params.b)).deposit(terms.b);
        }
        sync_threads();
        let c = window(&params.epilogue.c);
        Slab { sums: terms, rows: M, cols: N, c, thread: thread_idx_x(), threads: PORTABLE_THREADS }
            .write::<T, RUN>(&params.epilogue);
        sync_threads();
    }
}
