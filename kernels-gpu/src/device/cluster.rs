//! Hopper: barriers in shared memory, clusters of blocks, and the sharing of registers.

use core::arch::asm;

use super::thread::converge;

/// An `mbarrier`, by its shared address. Each phase ends once all arrivals, and all expected bytes, are in.
#[derive(Clone, Copy)]
pub struct Barrier(pub u32);

impl Barrier {
    /// # Safety
    /// The address must be 8 free, aligned bytes. Nobody may use the barrier before [`publish_barriers`].
    pub unsafe fn init(self, arrivals: u32) {
        asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) self.0, in(reg32) arrivals);
    }

    /// Arrives, and makes the phase wait for `bytes` from the copy engine too.
    ///
    /// # Safety
    /// The barrier must be initialised.
    pub unsafe fn expect_bytes(self, bytes: u32) {
        asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) self.0, in(reg32) bytes);
    }

    /// Arrives at this barrier's twin in block `rank` of the cluster, if `arrives`.
    ///
    /// # Safety
    /// That barrier must be initialised, and its block must outlive the arrival.
    pub unsafe fn arrive_in(self, rank: u32, arrives: bool) {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p mbarrier.arrive.shared::cluster.b64 _, [{}]; }}",
            in(reg32) u32::from(arrives), in(reg32) address_in(rank, self.0),
        );
    }

    /// Waits for the end of the phase with this parity. Parity 1 has "ended" on a fresh barrier.
    ///
    /// # Safety
    /// The barrier must be initialised.
    #[allow(named_asm_labels)] // PTX scopes a label to its braces.
    pub unsafe fn wait(self, parity: u32) {
        asm!(
            "{{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [{}], {}; @!done bra again; }}",
            in(reg32) self.0, in(reg32) parity,
        );
    }
}

/// Waits until every block of the cluster has initialised its barriers.
///
/// # Safety
/// Every thread of the cluster must call this.
pub unsafe fn publish_barriers() {
    converge();
    asm!("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

/// Waits for every thread of the cluster that has not ended, and orders their accesses to shared memory.
///
/// # Safety
/// Each of those must call this.
pub unsafe fn sync_cluster() {
    converge();
    asm!("barrier.cluster.arrive; barrier.cluster.wait;");
}

/// Reads 2 or 4 sums from a shared address in block `rank` of the cluster.
///
/// # Safety
/// The address must be aligned to all of them, and that block must outlive the read.
pub unsafe fn load_from<const LEN: usize>(rank: u32, address: u32) -> [f32; LEN] {
    let (remote, mut v): (u32, _) = (address_in(rank, address), [0.0; 4]);
    if LEN == 2 {
        asm!("ld.shared::cluster.v2.f32 {{{}, {}}}, [{}];", out(reg32) v[0], out(reg32) v[1], in(reg32) remote);
    } else {
        asm!(
            "ld.shared::cluster.v4.f32 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) v[0], out(reg32) v[1], out(reg32) v[2], out(reg32) v[3], in(reg32) remote,
        );
    }
    core::array::from_fn(|i| v[i])
}

/// The twin of a shared address in block `rank` of the cluster.
fn address_in(rank: u32, address: u32) -> u32 {
    let remote;
    // SAFETY: works on registers alone.
    unsafe {
        asm!("mapa.shared::cluster.u32 {}, {}, {};", out(reg32) remote, in(reg32) address, in(reg32) rank, options(pure, nomem));
    }
    remote
}

/// True in one lane of the warp, the same each time. `ptxas` then knows that what follows needs no lane loop.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn elect_one() -> bool {
    let elected: u32;
    converge();
    asm!("{{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 {}, 1, 0, p; }}", out(reg32) elected);
    elected != 0
}

/// Gives up all but `COUNT` registers a thread.
///
/// # Safety
/// The whole warpgroup must call this together.
pub unsafe fn release_registers<const COUNT: u32>() {
    converge();
    asm!("setmaxnreg.dec.sync.aligned.u32 {};", const COUNT);
}

/// Waits until this warpgroup can have `COUNT` registers a thread.
///
/// # Safety
/// The whole warpgroup must call this together, and another must release enough.
pub unsafe fn claim_registers<const COUNT: u32>() {
    converge();
    asm!("setmaxnreg.inc.sync.aligned.u32 {};", const COUNT);
}
