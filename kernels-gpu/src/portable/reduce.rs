//! The second half of split-K: `C = alpha·(sum of the parts) + beta·C`, added in a fixed order.
//!
//! A holds the partial sums. It has an entry for each part of each entry of C, with rows padded to whole runs.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Params, REDUCE_TOGETHER, Tile, reduce_groups};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared, shared_base};
use crate::device::stream::{launch_dependents, wait_for_previous_kernel};
use crate::device::thread::{block_idx_x, grid_dim_x, sync_threads, thread_idx_x};
use crate::epilogue::{Ending, Slab, Total, load_scalars};
use crate::tile::{Window, entry_address};

const TOGETHER: usize = REDUCE_TOGETHER as usize;

/// A thread's run in shared memory.
fn slot(thread: u32) -> u32 {
    shared_base() + thread * 16
}

fn add<S: Scalar, const LEN: usize>(x: [S; LEN], y: [S; LEN]) -> [S; LEN] {
    from_fn(|i| x[i] + y[i])
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<S: DeviceElement + Scalar, const RUN: usize, const M: u32, const N: u32>(params: &Params) {
    launch_dependents();
    let (thread, parts) = (thread_idx_x(), params.split.parts() as u32);
    let groups = const { reduce_groups(S::ELEMENT_TYPE, [M, N]) };
    let group_len = BLOCK_THREADS / groups;
    let (row, col) = (thread % group_len * RUN as u32 / N, thread * RUN as u32 % N);
    let part_bytes = entry_address(&params.a, 1) - params.a.address;
    for index in params.schedule.share(block_idx_x(), grid_dim_x()) {
        let tile = params.schedule.locate(index);
        let partials =
            Window::new(&params.a, [params.m, params.n], Tile { entry: tile.entry * u64::from(parts), ..tile });
        let c = Window::new(&params.epilogue.c, [params.m, params.n], tile);
        let [rows, cols] = partials.clip(M, N);
        wait_for_previous_kernel();

        let mut total: [S; RUN] = zeroed();
        let mut first = if row < rows && col < cols { thread / group_len } else { parts };
        while first < parts {
            let mut runs: [[S; RUN]; TOGETHER] = zeroed();
            for i in 0..TOGETHER {
                let part = first + i as u32 * groups;
                runs[i] = global::load_if(part < parts, partials.address::<S>(row, col) + u64::from(part) * part_bytes);
            }
            for i in 0..TOGETHER {
                total = add(total, runs[i]);
            }
            first += TOGETHER as u32 * groups;
        }

        shared::store(slot(thread), total);
        sync_threads();
        if thread < group_len {
            for group in 1..groups {
                total = add(total, shared::load(slot(group * group_len + thread)));
            }
            let scalars = load_scalars::<S>(&params.terms, || tile.entry);
            shared::store::<[S; RUN]>(slot(thread), from_fn(|i| scalars.combine(total[i], S::default())));
        }
        sync_threads();
        Slab { sums: Total::<N>(slot(0)), rows: M, cols: N, c, thread, threads: BLOCK_THREADS }
            .write::<S, RUN>(Ending::new(&params.epilogue, || tile.entry));
        sync_threads();
    }
}
