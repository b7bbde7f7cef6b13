//! The second half of split-K: `C = alpha·(sum of the splits) + beta·C`, added in a fixed order.
//!
//! A holds the partial sums. It has an entry for each split of each entry of C, with rows padded to whole vectors.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, Params, REDUCE_TOGETHER, reduce_groups};

use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, grid_dim_x, sync_threads, thread_idx_x};
use crate::epilogue::slab::{RowMajor, Slab};
use crate::epilogue::{Epilogue, load_scalars};
use crate::tile::{Window, entry_address};

const TOGETHER: usize = REDUCE_TOGETHER as usize;

/// A thread's vector in shared memory.
fn slot(thread: u32) -> u32 {
    shared_base() + thread * 16
}

fn add<S: Scalar, const LEN: usize>(x: [S; LEN], y: [S; LEN]) -> [S; LEN] {
    from_fn(|i| x[i] + y[i])
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<S: DeviceElement + Scalar, const VECTOR_LEN: usize, const M: u32, const N: u32>(params: &Params) {
    launch_dependents();
    let (thread, split_k) = (thread_idx_x(), params.scheduler.split_k() as u32);
    let groups = const { reduce_groups(S::ELEMENT_TYPE, [M, N]) };
    let group_len = BLOCK_THREADS / groups;
    let (row, col) = (thread % group_len * VECTOR_LEN as u32 / N, thread * VECTOR_LEN as u32 % N);
    let split_bytes = entry_address(&params.a, 1) - params.a.address;
    let mut index = block_idx_x().into();
    while index < params.scheduler.tiles() {
        let corner = params.scheduler.corner(index);
        let partials =
            Window::new(&params.a, [params.m, params.n], Coord { entry: corner.entry * u64::from(split_k), ..corner });
        let c = Window::new(&params.epilogue.c, [params.m, params.n], corner);
        let [rows, cols] = partials.clip(M, N);
        wait_for_previous_kernel();

        let mut total: [S; VECTOR_LEN] = zeroed();
        let mut first = if row < rows && col < cols { thread / group_len } else { split_k };
        while first < split_k {
            let mut vectors: [[S; VECTOR_LEN]; TOGETHER] = zeroed();
            for i in 0..TOGETHER {
                let split = first + i as u32 * groups;
                vectors[i] =
                    global::load_if(split < split_k, partials.address::<S>(row, col) + u64::from(split) * split_bytes);
            }
            for i in 0..TOGETHER {
                total = add(total, vectors[i]);
            }
            first += TOGETHER as u32 * groups;
        }

        shared::store(slot(thread), total);
        sync_threads();
        if thread < group_len {
            for group in 1..groups {
                total = add(total, shared::load(slot(group * group_len + thread)));
            }
            let scalars = load_scalars::<S>(&params.input_scalars, || corner.entry);
            shared::store::<[S; VECTOR_LEN]>(slot(thread), from_fn(|i| scalars.combine(total[i], S::default())));
        }
        sync_threads();
        let source = RowMajor { offset: 0, pitches: [N * size_of::<S>() as u32, 0], layers: 1 };
        Slab { source, rows: M, cols: N, c, thread, threads: BLOCK_THREADS }
            .store::<S, VECTOR_LEN>(Epilogue::new(&params.epilogue, || corner.entry));
        sync_threads();
        index += u64::from(grid_dim_x());
    }
}
