//! The scales of an 8-bit matrix, in global memory.

use oxgemm_core::kernel::ScaleMatrix;

use super::window::listed_offset;

/// The address of the first scale of an entry.
///
/// # Safety
/// The entry must exist.
pub unsafe fn first_scale(matrix: &ScaleMatrix, entry: u64) -> u64 {
    matrix.address.wrapping_add_signed(matrix.entries.offset(entry, |address| listed_offset(address)))
}
