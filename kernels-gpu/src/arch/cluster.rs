//! Barriers in shared memory, clusters of blocks, and Hopper's sharing of registers.
//!
//! Portable kernels may reach the instructions whose lines start with `#sm90`: the host keeps them on the GPUs that
//! have clusters, and plans no cluster on the others.

use core::arch::asm;

use super::thread::converge;

/// An `mbarrier`, by its shared address. Each phase ends once all arrivals, and all expected bytes, are in.
#[derive(Clone, Copy)]
pub struct Barrier(pub u32);

impl Barrier {
    /// # Safety
    /// The address must be 8 free, aligned bytes. Nobody may use the barrier before [`publish_barriers`].
    pub unsafe fn init(self, arrivals: u32) {
        asm!("#sm90 mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) self.0, in(reg32) arrivals);
    }

    /// Arrives, and makes the phase wait for `bytes` from TMA too.
    ///
    /// # Safety
    /// The barrier must be initialised.
    pub unsafe fn expect_bytes(self, bytes: u32) {
        asm!("#sm90 mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) self.0, in(reg32) bytes);
    }

    /// Arrives, if `arrives`.
    ///
    /// # Safety
    /// The barrier must be initialised.
    pub unsafe fn arrive(self, arrives: bool) {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p mbarrier.arrive.shared::cta.b64 _, [{}]; }}",
            in(reg32) u32::from(arrives), in(reg32) self.0,
        );
    }

    /// Arrives once this thread's copies so far have landed.
    ///
    /// # Safety
    /// The barrier must be initialised, with this among its arrivals.
    pub unsafe fn arrive_after_copies(self) {
        asm!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", in(reg32) self.0);
    }

    /// Arrives at this barrier's peer in block `rank` of the cluster, if `arrives`.
    ///
    /// # Safety
    /// That barrier must be initialised, and its block must outlive the arrival.
    pub unsafe fn arrive_in(self, rank: u32, arrives: bool) {
        asm!(
            "{{ .reg .pred p; setp.ne.b32 p, {}, 0; @p mbarrier.arrive.shared::cluster.b64 _, [{}]; }}",
            in(reg32) u32::from(arrives), in(reg32) address_in(rank, self.0),
        );
    }

    /// Sends four accumulators to shared address `to` in block `rank` of the cluster, and counts them on this barrier's
    /// peer. If that `is_this_block` they are simply stored, and not counted.
    ///
    /// # Safety
    /// That barrier must be initialised, `to` must be 16 free, aligned bytes, and that block must wait for them.
    pub unsafe fn send(self, rank: u32, is_this_block: bool, to: u32, acc: [f32; 4]) {
        asm!(
            "#sm90 {{.reg .pred p; setp.ne.b32 p, {here}, 0; @p st.shared.v4.f32 [{to}], {{{0},{1},{2},{3}}};",
            "#sm90 @!p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [{far}], {{{0},{1},{2},{3}}}, [{peer}];}}",
            in(reg32) acc[0], in(reg32) acc[1], in(reg32) acc[2], in(reg32) acc[3],
            here = in(reg32) u32::from(is_this_block), to = in(reg32) to,
            far = in(reg32) address_in(rank, to), peer = in(reg32) address_in(rank, self.0),
        );
    }

    /// Waits for the end of the phase with this parity. Parity 1 has "ended" on a fresh barrier.
    ///
    /// # Safety
    /// The barrier must be initialised.
    #[allow(named_asm_labels)] // PTX scopes a label to its braces.
    pub unsafe fn wait(self, parity: u32) {
        asm!(
            "#sm90 {{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [{}], {}; @!done bra again;}}",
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
    asm!("#sm90 fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

/// Waits until every thread of the cluster has got here, or ended. It orders no writes.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn sync_cluster() {
    converge();
    asm!("barrier.cluster.arrive.relaxed; barrier.cluster.wait;");
}

/// This block's number in its cluster.
pub fn cluster_rank() -> u32 {
    let mut rank = 0;
    // SAFETY: reads a special register.
    unsafe { asm!("#sm90 mov.u32 {}, %cluster_ctarank;", inout(reg32) rank, options(pure, nomem)) };
    rank
}

/// Its cluster's number in the grid.
pub fn cluster_idx_x() -> u32 {
    let mut index = 0;
    // SAFETY: reads a special register.
    unsafe { asm!("#sm90 mov.u32 {}, %clusterid.x;", inout(reg32) index, options(pure, nomem)) };
    index
}

/// The same shared address in block `rank` of the cluster.
fn address_in(rank: u32, address: u32) -> u32 {
    let remote;
    // SAFETY: works on registers alone.
    unsafe {
        asm!("#sm90 mapa.shared::cluster.u32 {}, {}, {};", out(reg32) remote, in(reg32) address, in(reg32) rank, options(pure, nomem));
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
    asm!("#sm90 {{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 {}, 1, 0, p; }}", out(reg32) elected);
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
