//! `C = x·A + y·B + beta·C`.
//!
//! [`run_streaming`] reads the inputs in C's order. [`run_transposing`] passes them through shared memory, so that each
//! operand is walked in its own. Each block takes one tile: a loop would cost the registers that let more be resident.

use core::array::from_fn;
use core::marker::PhantomData;
use core::mem::{transmute_copy, zeroed};

use oxgemm_core::Scalar;
use oxgemm_core::epilogue::Axpby;
use oxgemm_core::kernel::{BLOCK_THREADS, Matrix, Params, Tile, term_bytes, vector_len};

use super::fetch::Fetch;
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::shared_base;
use crate::device::stream::{launch_dependents, wait_for_previous_kernel};
use crate::device::thread::{block_idx_x, sync_threads, thread_idx_x};
use crate::epilogue::{Ending, Slab, Sums, combine, load_scalars};
use crate::tile::{IN_FLIGHT, Round, SharedTile, Window};

/// A and B, which read as their weighted sum.
#[derive(Clone, Copy)]
struct Terms<X, W> {
    inputs: [X; 2],
    scalars: Axpby<W>,
}

impl<X: Sums, W: Scalar> Sums for Terms<X, W> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT] {
        // `S` is `W` by another name.
        combine(transmute_copy(&self.scalars), || self.inputs[0].read(round), || self.inputs[1].read(round))
    }
}

/// A tile of an input, where it lies in global memory.
#[derive(Clone, Copy)]
struct InPlace<'a, T> {
    matrix: &'a Matrix,
    window: Window,
    element: PhantomData<T>,
}

impl<T: DeviceElement> Sums for InPlace<'_, T> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT] {
        let vector = self.window.vectorised && !self.matrix.column_major && LEN == vector_len(T::ELEMENT_TYPE) as usize;
        let mut runs = self.window.runs(round, size_of::<T>() as u32).read::<T, S, LEN>(vector);
        for i in 0..IN_FLIGHT {
            runs[i] = from_fn(|j| runs[i][j].conjugate_if(self.matrix.conjugate));
        }
        runs
    }
}

/// # Safety
/// The whole block must call this together, with the terms ready to be read.
unsafe fn write<T: DeviceElement, const RUN: usize>(
    params: &Params,
    tile: Tile,
    [rows, cols]: [u32; 2],
    sums: Terms<impl Sums, T::Scalar>,
) {
    let (c, ending) =
        (Window::new(&params.epilogue.c, [params.m, params.n], tile), Ending::new(&params.epilogue, || tile.entry));
    Slab { sums, rows, cols, c, thread: thread_idx_x(), threads: BLOCK_THREADS }.write::<T, RUN>(ending);
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run_streaming<T: DeviceElement, const RUN: usize, const M: u32, const N: u32>(params: &Params) {
    let tile = params.schedule.locate(block_idx_x().into());
    launch_dependents();
    wait_for_previous_kernel();
    let input =
        |matrix| InPlace::<T> { matrix, window: Window::new(matrix, [params.m, params.n], tile), element: PhantomData };
    write::<T, RUN>(
        params,
        tile,
        [M, N],
        Terms { inputs: [input(&params.a), input(&params.b)], scalars: load_scalars(&params.terms, || tile.entry) },
    );
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run_transposing<T: DeviceElement, const RUN: usize, const M: u32, const N: u32>(params: &Params) {
    let [a, b] = [0, 1].map(|input| SharedTile::<N>(shared_base() + input * term_bytes(T::ELEMENT_TYPE, [M, N])));
    let tile = params.schedule.locate(block_idx_x().into());
    launch_dependents();
    wait_for_previous_kernel();
    let fetch = |matrix| Fetch::<T, RUN, M, N>::load(matrix, &Window::new(matrix, [params.m, params.n], tile));
    // Both inputs are under way before either is waited for.
    let scalars = load_scalars::<T::Scalar>(&params.terms, || tile.entry);
    let from_a = if scalars.uses_x() { fetch(&params.a) } else { zeroed() };
    let from_b = if scalars.uses_y() { fetch(&params.b) } else { zeroed() };
    if scalars.uses_x() {
        from_a.deposit(a);
    }
    if scalars.uses_y() {
        from_b.deposit(b);
    }
    sync_threads();
    write::<T, RUN>(params, tile, [M, N], Terms { inputs: [a, b], scalars });
}
