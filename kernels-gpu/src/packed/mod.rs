//! Kernels for tiny and thin matrices, on any GPU.
//!
//! A block takes many entries, or a long piece of a thin one, as the host's [`PackedTile`] says. It copies the inputs to
//! shared memory in their own order, as flat 16-byte chunks where it can. So the shape affects only the arithmetic on
//! shared addresses, and never how well global accesses coalesce.

mod port;
pub mod product;
pub mod sum;

use oxgemm_core::kernel::{PackedTile, Params, Tile};

use crate::device::memory::shared_base;
use crate::device::stream::{launch_dependents, wait_for_previous_kernel};
use crate::device::thread::block_idx_x;

/// A block's tile, which spans one or more entries.
#[derive(Clone, Copy)]
struct Group<'a> {
    packing: &'a PackedTile,
    corner: Tile,
    /// The slabs that are wholly inside C.
    whole: u32,
    /// The entries, rows and columns that exist of the slab after those. It has no entries if there is none.
    rest: [u32; 3],
}

impl<'a> Group<'a> {
    /// This block's tile, once the previous kernel has ended.
    fn own(packing: &'a PackedTile, params: &Params) -> Self {
        let tile = params.schedule.locate(block_idx_x().into());
        let corner = Tile { entry: tile.entry * u64::from(packing.tile()[0]), ..tile };
        let left = match packing.axis {
            0 => packing.entries - corner.entry,
            1 => params.m - corner.row,
            _ => params.n - corner.col,
        };
        let (whole, len) = packing.slab_len.divide(left.min((packing.slabs * packing.slab_len.value()).into()) as u32);
        let [entries, rows, cols] = packing.with_len(len);
        wait_for_previous_kernel();
        launch_dependents();
        Self { packing, corner, whole, rest: [if len == 0 { 0 } else { entries }, rows, cols] }
    }

    fn has_rest(self) -> bool {
        self.rest[0] != 0
    }

    /// The entries that exist.
    fn entries(self) -> u32 {
        if self.packing.axis == 0 { self.whole * self.packing.slab[0] + self.rest[0] } else { 1 }
    }

    /// The shared address of slab number `slab`.
    fn slab_address(self, slab: u32) -> u32 {
        shared_base() + slab * self.packing.slab_bytes
    }
}
