//! GEMM as plain dot products, one row of C at a time: for a single row or column, and for the very smallest products.
//!
//! A block takes `N` elements of a row, and divides the values of k among groups of threads. Nothing is staged, so its
//! result is ready one trip to memory after it starts.

use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, Params, WorkTile};

use crate::arch::arithmetic::{DeviceElement, Fma};
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, opaque_address, sync_threads, thread_idx_x};
use crate::epilogue::Epilogue;
use crate::epilogue::slab::{RowMajor, Slab};
use crate::tile::Window;

/// A thread loads `TOGETHER` values of k at once.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const VECTOR_LEN: usize, const N: u32, const K: u32, const TOGETHER: usize>(
    params: &Params,
) {
    let groups = BLOCK_THREADS / N;
    const { assert!(K == TOGETHER as u32 * BLOCK_THREADS / N, "a step is one turn of every group") };
    launch_dependents();

    // Neighbouring threads read neighbouring elements of B.
    let thread = thread_idx_x();
    let (group, col) =
        if params.b.column_major { (thread % groups, thread / groups) } else { (thread / N, thread % N) };
    let WorkTile { corner, input_entry: entry, k_steps } = params.scheduler.work_tile(block_idx_x().into(), 0);
    let (first, end) = (k_steps.start * u64::from(K), params.k.min(k_steps.end * u64::from(K)));
    let a = Window::new(&params.a, [params.m, end], Coord { entry, row: corner.row, col: first });
    let b = Window::new(&params.b, [end, params.n], Coord { entry, row: first, col: corner.col });
    let c = Window::new(&params.epilogue.c, [params.m, params.n], corner);
    let mut addresses = [a.address::<T>(0, group), b.address::<T>(group, col)];
    let strides = [a.col_stride, b.row_stride].map(|stride| stride * i64::from(groups) * size_of::<T>() as i64);
    let mut left = if col < c.clip(1, N)[1] { (end - first) as i64 - i64::from(group) } else { 0 };
    wait_for_previous_kernel();

    let mut acc = T::Scalar::default();
    while left > 0 {
        let (mut pairs, in_step): ([[T; 2]; TOGETHER], _) = (zeroed(), left.min(K.into()) as u32);
        for i in 0..TOGETHER {
            for input in 0..2 {
                pairs[i][input] = global::load_element_if(i as u32 * groups < in_step, addresses[input]);
                addresses[input] = opaque_address(addresses[input].wrapping_add_signed(strides[input]));
            }
        }
        for i in 0..TOGETHER {
            let [x, y] = pairs[i];
            let (x, y) = (x.widen().conjugate_if(params.a.conjugate), y.widen().conjugate_if(params.b.conjugate));
            acc = acc.plus_product::<Fma>(x, y);
        }
        left -= i64::from(K);
    }

    let slot = |group: u32, col: u32| shared_base() + (group * N + col) * size_of::<T::Scalar>() as u32;
    shared::store(slot(group, col), acc);
    sync_threads();
    if thread < N {
        let mut total: T::Scalar = shared::load(slot(0, thread));
        for group in 1..groups {
            total = total + shared::load(slot(group, thread));
        }
        shared::store(slot(0, thread), total);
    }
    sync_threads();
    let source = RowMajor { offset: 0, pitches: [N * size_of::<T::Scalar>() as u32, 0], layers: 1 };
    Slab { source, rows: 1, cols: N, c, thread, threads: BLOCK_THREADS }
        .store::<T, VECTOR_LEN>(Epilogue::new(&params.epilogue, || corner.entry));
}
