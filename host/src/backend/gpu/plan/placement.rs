//! Keeps the blocks of an sm90 launch on a multiprocessor each, after one with more blocks than multiprocessors.
//!
//! Under PDL a block goes to the first multiprocessor that has room. Those that finish first would take two and others none, and
//! a model's up and down projections of one token would take 1.3 times as long.

use oxgemm_core::kernel::{Family, SYSTEM_BYTES};

use super::step::Step;
use crate::backend::gpu::props::DeviceProps;

/// What the GPU rounds a block's shared memory up to.
const ALLOCATION_BYTES: u32 = 128;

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
        let spreads = self.sm90_blocks().is_some_and(|blocks| blocks <= usable) && !smem.launches_dependents_early;
        let over_half = (props.shared_bytes + SYSTEM_BYTES) / 2 - SYSTEM_BYTES + ALLOCATION_BYTES;
        if spreads { smem.shared_bytes.max(over_half) } else { smem.shared_bytes }
    }
}
