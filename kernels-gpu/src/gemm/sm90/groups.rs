//! A block's list of its tiles, where the product has groups.
//!
//! Finding one takes a whole warp, and a producer is one thread. So the warps find them all at the start, and leave them
//! in shared memory. A tile's number is then its place in that list.
//!
//! A group's last tile is half empty on average. A warpgroup that has no rows there leaves the tensor cores to the other,
//! and a pair of blocks shares the rows evenly.

use oxgemm_core::kernel::{GroupTile, Sm90};

use super::Block;
use crate::arch::memory::{shared, shared_base};
use crate::arch::outlined::input_config;
use crate::arch::thread::{keep_rolled, lane, sync_threads};
use crate::tile::routing::find_group_tile;

impl Block<'_> {
    fn group_tile_address(&self, turn: u32) -> u32 {
        shared_base() + self.tiles.group_tiles + turn * size_of::<GroupTile>() as u32
    }

    /// The block's tile in that `turn`, or after its last one that does not exist.
    pub fn group_tile(&self, turn: u64) -> GroupTile {
        // SAFETY: `list_group_tiles` comes first, and no caller goes on past a tile that does not exist.
        unsafe { shared::load(self.group_tile_address(turn as u32)) }
    }

    /// This block's part of its cluster's `tile`.
    fn own_part(&self, tile @ GroupTile { corner: [row, col], end, .. }: GroupTile) -> GroupTile {
        let (cluster, rank) = (self.params.cluster, self.pair_rank());
        let [down, across] = [cluster[0] - 1, cluster[1] - 1];
        if input_config().is_swapped() {
            return GroupTile { corner: [row + across * rank * self.cols(), col + down * rank * self.tile[0]], ..tile };
        }
        let share = (end - row).div_ceil(down + 1).next_multiple_of(Sm90::GROUP_ROWS).min(self.tile[0]);
        let row = row + down * rank * share;
        GroupTile { corner: [row, col + across * rank * self.tile[1]], end: end.min(row + share), ..tile }
    }

    /// Whether tile number `index` is known to end within so many `rows` of the kernel's A.
    pub fn ends_within(&self, index: u64, rows: u32) -> bool {
        let (tile, load) = (|| self.group_tile(index), &self.tiles.loads[0]);
        let shortens = self.routing().has_groups() && !input_config().is_swapped() && load.edge_len < load.len;
        shortens && tile().end <= tile().corner[0] + rows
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
                shared::store(self.group_tile_address(turn), self.own_part(tile));
            }
            turn += warps;
        }
        sync_threads();
    }
}
