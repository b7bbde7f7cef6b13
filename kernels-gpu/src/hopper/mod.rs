//! 16-bit GEMM on Hopper's tensor cores.
//!
//! [`pipelined`] is the fast kernel, for inputs that the copy engine can read. [`direct`] reads them at any address, and
//! is for problems too small or too thin to repay a copy. Both may share k among the blocks of a cluster.

pub mod direct;
pub mod pipelined;
mod product;
mod writeback;

use oxgemm_core::params::Matrix;

use crate::device::cluster::wait_for_previous_kernel;
use crate::device::memory::global;

/// The offset of one of `matrix`'s entries, for a kernel that has not yet waited for its predecessor. Only a list must.
///
/// # Safety
/// The entry must exist.
unsafe fn entry_offset_early(matrix: &Matrix, entry: u64) -> i64 {
    matrix.entries.offset(entry, |listed| {
        wait_for_previous_kernel();
        global::load_if(true, listed)
    })
}
