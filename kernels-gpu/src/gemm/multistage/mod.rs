//! GEMM as a multistage pipeline of asynchronous copies, on any GPU and for any [`Atom`].
//!
//! A block's warps all copy steps of A and B into a circular buffer of stages, and all multiply.

mod loader;
mod main_loop;
mod store;

use oxgemm_core::kernel::{InputCopies, Params};

use super::atom::{Atom, Variant};
use crate::arch::pdl::launch_dependents;
use crate::arch::thread::{block_idx_x, block_idx_y, grid_dim_x, opaque_each_time};

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<V: Variant, A: Atom<V>, const VECTOR_LEN: usize>(InputCopies(copies): &InputCopies, params: &Params) {
    if params.smem.launches_dependents_early {
        launch_dependents();
    }
    // Registers are too few to keep it until the end.
    let index = || u64::from(opaque_each_time(block_idx_y())) * u64::from(grid_dim_x()) + u64::from(block_idx_x());
    if index() < params.scheduler.tiles() {
        let atom = main_loop::multiply::<V, A>(copies, params, params.scheduler.work_tile(index(), 0));
        store::store::<V, VECTOR_LEN>(&atom, params, params.scheduler.corner(index()));
    }
}
