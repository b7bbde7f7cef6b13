//! Hopper: the tensor memory accelerator, which copies boxes between global and shared memory.

use core::arch::asm;

use super::cluster::Barrier;

/// The address of a tensor map. Coordinates go innermost first. A load fills what is outside the tensor with zeros, and
/// a store skips it.
#[derive(Clone, Copy)]
pub struct Map(pub u64);

impl Map {
    /// Fetches the map ahead of its first use.
    ///
    /// # Safety
    /// The address must be that of a kernel parameter.
    pub unsafe fn prefetch_map(self) {
        asm!("prefetch.tensormap [{}];", in(reg64) self.0);
    }

    /// Starts to copy a box to shared address `to`, and counts its bytes on `full`.
    ///
    /// # Safety
    /// The map must be encoded, and `to` must be free, aligned to the swizzle's period and large enough for the box.
    pub unsafe fn load(self, to: u32, [x, y, z, w]: [u32; 4], full: Barrier) {
        asm!(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes",
            "[{}], [{}, {{{}, {}, {}, {}}}], [{}];",
            in(reg32) to, in(reg64) self.0, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w, in(reg32) full.0,
        );
    }

    /// Starts to bring a box into the L2 cache, where later writes to it still land.
    ///
    /// # Safety
    /// The map must be encoded.
    pub unsafe fn prefetch(self, [x, y, z, w]: [u32; 4]) {
        asm!(
            "cp.async.bulk.prefetch.tensor.4d.L2.global [{}, {{{}, {}, {}, {}}}];",
            in(reg64) self.0, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w,
        );
    }

    /// As [`Map::load`], to the same address and barrier in both blocks of the cluster.
    ///
    /// # Safety
    /// As for [`Map::load`], in both blocks.
    pub unsafe fn load_multicast(self, to: u32, [x, y, z, w]: [u32; 4], full: Barrier) {
        asm!(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster",
            "[{}], [{}, {{{}, {}, {}, {}}}], [{}], {};",
            in(reg32) to, in(reg64) self.0, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w, in(reg32) full.0, in(reg16) 0b11u16,
        );
    }

    /// Starts to copy a box from shared address `from`, in the group that [`commit_stores`] closes.
    ///
    /// # Safety
    /// The map must be encoded. The box's writers must have called [`fence_shared_writes`] and met this thread since,
    /// and the box must stay as it is until [`wait_for_stores`] says so.
    pub unsafe fn store(self, from: u32, [x, y, z, w]: [u32; 4]) {
        asm!(
            "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [{}, {{{}, {}, {}, {}}}], [{}];",
            in(reg64) self.0, in(reg32) x, in(reg32) y, in(reg32) z, in(reg32) w, in(reg32) from,
        );
    }
}

/// Orders this thread's writes to shared memory before the reads of TMA or `wgmma`.
pub fn fence_shared_writes() {
    // SAFETY: only orders.
    unsafe { asm!("fence.proxy.async.shared::cta;") };
}

/// Closes a group of this thread's stores.
pub fn commit_stores() {
    // SAFETY: only groups.
    unsafe { asm!("cp.async.bulk.commit_group;") };
}

/// Waits until all but this thread's last `PENDING` groups of stores have read their boxes.
pub fn wait_for_stores<const PENDING: u32>() {
    // SAFETY: only waits.
    unsafe { asm!("cp.async.bulk.wait_group.read {};", const PENDING) };
}
