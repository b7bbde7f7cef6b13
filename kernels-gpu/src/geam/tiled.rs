//! GEAM, a tile to a block.
//!
//! [`run_streaming`] reads the inputs in C's order. [`run_transposing`] passes them through shared memory, so that each
//! operand is read in its own. Each block takes one tile: a loop would cost the registers that let more be resident.

use core::array::from_fn;
use core::marker::PhantomData;
use core::mem::{transmute_copy, zeroed};

use oxgemm_core::Scalar;
use oxgemm_core::epilogue::Axpby;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, Matrix, Params, transpose_tile_bytes, vector_len};

use super::add_inputs;
use super::loader::TileLoader;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::shared_base;
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, sync_threads, thread_idx_x};
use crate::epilogue::slab::{Slab, Source};
use crate::epilogue::{Epilogue, load_scalars};
use crate::tile::{IN_FLIGHT, Iteration, SharedTile, Window};

/// A and B, which read as `x·A + y·B`.
#[derive(Clone, Copy)]
struct InputSum<X, Y> {
    inputs: [X; 2],
    scalars: Axpby<Y>,
}

impl<X: Source, Y: Scalar> Source for InputSum<X, Y> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, iteration: &Iteration) -> [[S; LEN]; IN_FLIGHT] {
        // `S` is `Y` by another name.
        add_inputs(transmute_copy(&self.scalars), || self.inputs[0].read(iteration), || self.inputs[1].read(iteration))
    }
}

/// A tile of an input, where it lies in global memory.
#[derive(Clone, Copy)]
struct InPlace<'a, T> {
    matrix: &'a Matrix,
    window: Window,
    element: PhantomData<T>,
}

impl<T: DeviceElement> Source for InPlace<'_, T> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, iteration: &Iteration) -> [[S; LEN]; IN_FLIGHT] {
        let vectorised =
            self.window.vectorised && !self.matrix.column_major && LEN == vector_len(T::ELEMENT_TYPE) as usize;
        let mut vectors = self.window.vectors(iteration, size_of::<T>() as u32).read::<T, S, LEN>(vectorised);
        for i in 0..IN_FLIGHT {
            vectors[i] = from_fn(|j| vectors[i][j].conjugate_if(self.matrix.conjugate));
        }
        vectors
    }
}

/// # Safety
/// The whole block must call this together, with the inputs ready to be read.
unsafe fn store<T: DeviceElement, const VECTOR_LEN: usize>(
    params: &Params,
    corner: Coord,
    [rows, cols]: [u32; 2],
    source: InputSum<impl Source, T::Scalar>,
) {
    let c = Window::new(&params.epilogue.c, [params.m, params.n], corner);
    let epilogue = Epilogue::new(&params.epilogue, || corner.entry);
    Slab { source, rows, cols, c, thread: thread_idx_x(), threads: BLOCK_THREADS }.store::<T, VECTOR_LEN>(epilogue);
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run_streaming<T: DeviceElement, const VECTOR_LEN: usize, const M: u32, const N: u32>(params: &Params) {
    let corner = params.scheduler.corner(block_idx_x().into());
    launch_dependents();
    wait_for_previous_kernel();
    let window = |matrix| Window::new(matrix, [params.m, params.n], corner);
    let input = |matrix| InPlace::<T> { matrix, window: window(matrix), element: PhantomData };
    let (inputs, scalars) =
        ([input(&params.a), input(&params.b)], load_scalars(&params.input_scalars, || corner.entry));
    store::<T, VECTOR_LEN>(params, corner, [M, N], InputSum { inputs, scalars });
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run_transposing<T: DeviceElement, const VECTOR_LEN: usize, const M: u32, const N: u32>(params: &Params) {
    let bytes = transpose_tile_bytes(T::ELEMENT_TYPE, [M, N]);
    let [a, b] = [0, 1].map(|input| SharedTile { base: shared_base() + input * bytes, cols: N });
    let corner = params.scheduler.corner(block_idx_x().into());
    launch_dependents();
    wait_for_previous_kernel();
    let load =
        |matrix| TileLoader::<T, VECTOR_LEN, M, N>::load(matrix, &Window::new(matrix, [params.m, params.n], corner));
    // Both inputs are under way before either is waited for.
    let scalars = load_scalars::<T::Scalar>(&params.input_scalars, || corner.entry);
    let from_a = if scalars.uses_x() { load(&params.a) } else { zeroed() };
    let from_b = if scalars.uses_y() { load(&params.b) } else { zeroed() };
    if scalars.uses_x() {
        from_a.store(a);
    }
    if scalars.uses_y() {
        from_b.store(b);
    }
    sync_threads();
    store::<T, VECTOR_LEN>(params, corner, [M, N], InputSum { inputs: [a, b], scalars });
}
