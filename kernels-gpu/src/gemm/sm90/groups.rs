//! A block's list of its tiles, where the product has groups.
//!
//! Finding one takes a whole warp, and a producer is one thread. So the warps find them all at the start, and leave them
//! in shared memory. A tile's number is then its place in that list.
//!
//! A group's last tile takes as long as any, though it is half empty on average. If it were quicker, the blocks that read
//! the same B would fall out of step, and miss the L2 cache.

use oxgemm_core::kernel::GroupTile;

use super::Block;
use crate::arch::memory::{shared, shared_base};
use crate::arch::thread::{keep_rolled, lane, sync_threads};
use crate::tile::routing::find_group_tile;

impl Block<'_> {
    fn group_tile_address(&self, turn: u32) -> u32 {
        shared_base() + self.tiles.group_tiles + turn * size_of::<GroupTile>() as u32
    }

    /// The cluster's tile in that `turn`, or after its last one that does not exist.
    pub fn group_tile(&self, turn: u64) -> GroupTile {
        // SAFETY: `list_group_tiles` comes first, and no caller goes on past a tile that does not exist.
        unsafe { shared::load(self.group_tile_address(turn as u32)) }
    }

    /// Makes the list.
    ///
    /// # Safety
    /// Each of the block's `warps` must call this, with its number, before anything asks for a tile.
    pub unsafe fn list_group_tiles(&self, warp: u32, warps: u32) {
        let mut turn = warp;
        while turn <= self.tiles.turns {
            keep_rolled();
            let index = u64::from(self.cluster_idx()) + u64::from(turn) * u64::from(self.clusters());
            let tile = find_group_tile(self.params, if turn < self.tiles.turns { index } else { u64::MAX });
            if lane() == 0 {
                shared::store(self.group_tile_address(turn), tile);
            }
            turn += warps;
        }
        sync_threads();
    }
}
