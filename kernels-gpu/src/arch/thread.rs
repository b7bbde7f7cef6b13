//! Who a thread is, and how threads meet. The names follow `cuda_std::thread`.

use core::arch::{asm, nvptx};

use oxgemm_core::kernel::WARP;

const WHOLE_WARP: u32 = u32::MAX;

// LLVM knows that intrinsics are convergent, and so never copies one into both arms of a branch. It would an `asm!`.
unsafe extern "C" {
    #[link_name = "llvm.nvvm.activemask"]
    fn active_mask() -> u32;
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    fn warp_barrier(lanes: u32);
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    fn shuffle(lanes: u32, value: u32, from: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    fn ballot(lanes: u32, vote: bool) -> u32;
}

/// Not `pure`, or LLVM would compute every address that follows from it once, up front, and run out of registers.
pub fn thread_idx_x() -> u32 {
    let index;
    // SAFETY: reads a special register.
    unsafe { asm!("mov.u32 {}, %tid.x;", out(reg32) index, options(nomem)) };
    index
}

pub fn block_idx_x() -> u32 {
    // SAFETY: reads a special register.
    unsafe { nvptx::_block_idx_x() as u32 }
}

pub fn block_idx_y() -> u32 {
    // SAFETY: reads a special register.
    unsafe { nvptx::_block_idx_y() as u32 }
}

pub fn grid_dim_x() -> u32 {
    // SAFETY: reads a special register.
    unsafe { nvptx::_grid_dim_x() as u32 }
}

pub fn lane() -> u32 {
    thread_idx_x() % WARP
}

/// The warp's number in its block. The shuffle tells `ptxas` that it is uniform, and so what is computed from it.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn warp_idx() -> u32 {
    from_first_lane(thread_idx_x() / WARP)
}

/// # Safety
/// The whole block must call this together.
pub unsafe fn sync_threads() {
    nvptx::_syncthreads();
}

/// # Safety
/// The whole warp must call this together.
pub unsafe fn sync_warp() {
    warp_barrier(WHOLE_WARP);
}

/// Meets the other warps of this one's group, where so many neighbouring `warps` make one.
///
/// # Safety
/// The whole group must call this together. A block may have 15 groups.
pub unsafe fn sync_warps(warps: u32) {
    converge();
    asm!("bar.sync {}, {};", in(reg32) 1 + thread_idx_x() / WARP / warps, in(reg32) warps * WARP);
}

/// The same for the block's first `warps`, on the last of its barriers.
///
/// # Safety
/// They must all call this together.
pub unsafe fn sync_first_warps(warps: u32) {
    converge();
    asm!("bar.sync 15, {};", in(reg32) warps * WARP);
}

/// The first lane's `value`, in every lane.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn from_first_lane(value: u32) -> u32 {
    from_lane(value, 0)
}

/// The `value` of another `lane`.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn from_lane(value: u32, lane: u32) -> u32 {
    shuffle(WHOLE_WARP, value, lane, WARP - 1)
}

/// The `value` of the lane with that `rank` in this one's group, where so many neighbours make one: its `width`.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn from_neighbour(value: u32, rank: u32, width: u32) -> u32 {
    shuffle(WHOLE_WARP, value, rank, (WARP - width) << 8 | (WARP - 1))
}

/// A bit for each lane in which the condition `holds`.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn lanes_where(holds: bool) -> u32 {
    ballot(WHOLE_WARP, holds)
}

/// Makes the warp-wide `asm!` that follows convergent. `ptxas` drops the instruction.
pub(super) fn converge() {
    // SAFETY: reads a special register.
    unsafe { active_mask() };
}

/// `value`, hidden from LLVM, so that a loop up to it stays a loop and the PTX stays small.
pub fn opaque(mut value: u32) -> u32 {
    // SAFETY: the instruction is empty.
    unsafe { asm!("/* {} */", inout(reg32) value, options(pure, nomem)) };
    value
}

/// As [`opaque`], but anew on each turn of a loop, so that what follows from it is not kept in registers throughout.
pub fn opaque_each_time(mut value: u32) -> u32 {
    // SAFETY: the instruction is empty.
    unsafe { asm!("/* {} */", inout(reg32) value, options(nomem)) };
    value
}

/// `address`, hidden from LLVM, which would otherwise carry each address derived from it through a loop in registers.
pub fn opaque_address(mut address: u64) -> u64 {
    // SAFETY: the instruction is empty.
    unsafe { asm!("/* {} */", inout(reg64) address, options(nomem)) };
    address
}

/// Keeps `ptxas` from unrolling the loop whose body this starts.
pub fn keep_rolled() {
    // SAFETY: only a hint.
    unsafe { asm!(".pragma \"nounroll\";") };
}
