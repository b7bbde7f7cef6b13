//! Spreads a launch's blocks evenly over the multiprocessors, by asking for shared memory that it does not need.
//!
//! Under PDL a block goes to the first multiprocessor that has room. Those that finish first would take two and others none, and
//! a model's up and down projections of one token would take 1.3 times as long.

use oxgemm_core::kernel::{Family, SYSTEM_BYTES, Variant};
use oxgemm_core::ptx::Arch;

use super::step::Step;
use crate::backend::gpu::props::DeviceProps;

/// What the GPU rounds a block's shared memory up to.
const ALLOCATION_BYTES: u32 = 128;

/// The shared memory that is just too much for a multiprocessor to take more than an even share of `blocks`.
///
/// It is 0 where there is no PDL, or where no more would fit anyway.
pub fn even_share_bytes(props: &DeviceProps, variant: &Variant, blocks: u32) -> u32 {
    let share = blocks.div_ceil(props.multiprocessors);
    match props.arch() == Arch::Sm90 && share < variant.resident_blocks {
        true => (props.shared_bytes + SYSTEM_BYTES) / (share + 1) - SYSTEM_BYTES + ALLOCATION_BYTES,
        false => 0,
    }
}

impl Step<'_> {
    /// Its blocks, if its kernel is the sm90 one.
    fn sm90_blocks(&self) -> Option<u32> {
        (self.variant.family == Family::Sm90).then(|| self.grid.iter().product())
    }

    /// Whether it has more blocks than there are multiprocessors, so that some of those come free well before others.
    pub fn ends_unevenly(&self, props: &DeviceProps) -> bool {
        self.sm90_blocks().is_some_and(|blocks| blocks > props.multiprocessors)
    }

    /// The shared memory to launch it with, after a step that [ends unevenly](Self::ends_unevenly).
    ///
    /// If each block can have a multiprocessor, this is just too much for two to share one. After any other step that would be
    /// slower, since two such launches cannot overlap.
    pub fn shared_bytes_after_uneven_end(&self, props: &DeviceProps) -> u32 {
        let (smem, usable) =
            (&self.params.smem, props.multiprocessors_in_clusters(self.params.cluster.iter().product()));
        let spread = self.sm90_blocks().filter(|&blocks| blocks <= usable && !smem.launches_dependents_early);
        smem.shared_bytes.max(spread.map_or(0, |blocks| even_share_bytes(props, self.variant, blocks)))
    }
}
