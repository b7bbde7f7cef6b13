//! Keeps the blocks of an sm90 launch on a multiprocessor each, after a product with another grid.
//!
//! Under PDL a block goes to the first multiprocessor that has room. Those that finish first would take two and others none, and
//! a model's up and down projections of a few tokens would take 1.3 times as long.

use oxgemm_core::kernel::Family;

use super::smem::even_share_bytes;
use super::step::Step;
use crate::backend::gpu::props::DeviceProps;

impl Step<'_> {
    /// Its blocks, if its kernel is the sm90 or the multistage one, and otherwise 0.
    pub fn product_blocks(&self) -> u32 {
        let is_product = self.variant.family == Family::Sm90 || self.variant.multistage().is_some();
        if is_product { self.grid[0].saturating_mul(self.grid[1]) } else { 0 }
    }

    /// The shared memory to launch it with, after a step with `previous` [product blocks](Self::product_blocks).
    ///
    /// A product with another grid frees the multiprocessors unevenly, so an sm90 launch then takes one for each block if it can. A
    /// product with the same grid does not, and it is quicker for the two to overlap.
    pub fn shared_bytes_after(&self, previous: u32, props: &DeviceProps) -> u32 {
        let (smem, blocks) = (&self.params.smem, self.product_blocks());
        let spreads = self.variant.family == Family::Sm90
            && ![0, blocks].contains(&previous)
            && blocks <= props.multiprocessors_in_clusters(self.params.cluster.iter().product())
            && !smem.launches_dependents_early;
        smem.shared_bytes.max(if spreads { even_share_bytes(props, self.variant, blocks) } else { 0 })
    }
}
