//! The choice between an emulated product and the native one. The kernels of both are launched, and those of one return at once.

use oxgemm_core::emulation::{LineBounds, guard_holds};
use oxgemm_core::kernel::Params;

use crate::arch::memory::global;
use crate::arch::pdl::wait_for_previous_kernel;

/// Waits for the previous kernel, and says whether this one is not to run. Every thread of the grid gets the same answer.
///
/// # Safety
/// The kernel must have a guard, whose bounds the earlier ones have found.
pub unsafe fn is_ruled_out(params: &Params) -> bool {
    wait_for_previous_kernel();
    guard_holds(global::load_if::<[LineBounds; 2]>(true, params.guard.address), params.guard.budget)
        != params.guard.runs_if
}
