//! Where the rows and columns of a routed product lie: its groups, its rows of A and of C, and its columns of B.
//!
//! The host never sees the lists. So whatever they hold, what is found here exists.

use core::array::from_fn;

use oxgemm_core::kernel::{Coord, GroupTile, ListParam, Params, RoutingParams, WARP, WorkTile};

use crate::arch::memory::global;
use crate::arch::outlined::{epilogue_config, routing_config};
use crate::arch::pdl::wait_for_previous_kernel;
use crate::arch::thread::{from_lane, keep_rolled, lane, lanes_where};

/// The ends that a lane reads at once. A model's experts then take a warp one or two trips to memory.
const LANE_GROUPS: usize = 4;

/// Tile number `index` of the groups, if they have it. The warp adds up their tile rows until it gets there.
///
/// # Safety
/// The whole warp must call this together, with the same `index`.
pub unsafe fn find_group_tile(params: &Params, index: u64) -> GroupTile {
    let (RoutingParams { ends, scheduler, .. }, lane) = (&params.routing, lane());
    let (wanted, mut before, mut first) = (scheduler.tile_row_of(index as u32), 0u32, 0);
    wait_for_previous_kernel();
    while first < ends.len && index < params.scheduler.tiles() {
        keep_rolled();
        let own = first + lane * LANE_GROUPS as u32;
        // Before the first group and past the last these are zero, which makes any further group empty.
        let bounds: [u32; LANE_GROUPS + 1] = from_fn(|i| {
            let place = (own + i as u32).wrapping_sub(1);
            global::load_if::<u32>(place < ends.len, ends.at(place)).min(ends.highest)
        });
        let counts: [u32; LANE_GROUPS] = from_fn(|i| scheduler.tile_rows_in(&(bounds[i]..bounds[i + 1])));
        // Only falling ends can make a sum wrap.
        let own_count = (0..LANE_GROUPS).fold(0, |sum: u32, i| sum.wrapping_add(counts[i]));
        let mut sum = own_count;
        for distance in (0..WARP.ilog2()).map(|power| 1 << power) {
            let earlier = from_lane(sum, lane.wrapping_sub(distance) % WARP);
            sum = sum.wrapping_add(if lane >= distance { earlier } else { 0 });
        }

        let (mut start, mut found) = (before.wrapping_add(sum).wrapping_sub(own_count), [0; 4]);
        for i in 0..LANE_GROUPS {
            if start <= wanted && wanted - start < counts[i] {
                found = [own + i as u32, bounds[i], bounds[i + 1], start];
            }
            start = start.wrapping_add(counts[i]);
        }
        let finders = lanes_where(found[2] > 0);
        if finders != 0 {
            let [group, start, end, before] = found.map(|word| from_lane(word, finders.trailing_zeros()));
            return scheduler.tile(index as u32, group, start..end, before);
        }
        (before, first) = (from_lane(start, WARP - 1), first + WARP * LANE_GROUPS as u32);
    }
    GroupTile::default()
}

/// A block's work, and the row of the product past the last that it may touch.
#[derive(Clone)]
pub struct BlockWork {
    pub tile: WorkTile,
    pub end: u64,
}

impl BlockWork {
    /// Number `index` of a launch with a block for each, unless the groups have fewer.
    ///
    /// # Safety
    /// The whole warp must call this together, for an `index` that the scheduler has.
    pub unsafe fn find(params: &Params, index: u64) -> Option<Self> {
        if routing_config().gathers() {
            wait_for_previous_kernel();
        }
        if !routing_config().has_groups() {
            return Some(Self { tile: params.scheduler.work_tile(index, 0), end: params.m });
        }
        let GroupTile { group, corner: [row, col], end } = find_group_tile(params, index);
        let corner = Coord { entry: group.into(), row: row.into(), col: col.into() };
        let tile = WorkTile { corner, input_entry: corner.entry, k_steps: params.scheduler.k_steps(0, 0) };
        (end > 0).then_some(Self { tile, end: end.into() })
    }
}

/// The row of A for a `row` of a product that gathers. One past the end stands for the last.
///
/// # Safety
/// The previous kernel must have ended.
pub unsafe fn gathered_row(list: &ListParam, row: u32) -> u32 {
    global::load_if::<u32>(true, list.at(row.min(list.len - 1))).min(list.highest)
}

/// The row of C for a `row` of the product, and whether it exists if that one does.
///
/// # Safety
/// The previous kernel must have ended.
pub unsafe fn row_of_c(params: &Params, row: u32, exists: bool) -> (u32, bool) {
    let list = &params.routing.scatter;
    if !routing_config().scatters() {
        return (row, exists);
    }
    let target: u32 = global::load_if(exists, list.at(row));
    (target, exists && target <= list.highest)
}

/// Whether an `input`, 0 or 1, has lines that are not simply a tile's: A's rows if it gathers, and B's columns if they
/// are in [halves](oxgemm_core::kernel::EpilogueConfig::has_halves).
pub fn is_mapped(input: usize) -> bool {
    if input == 0 { routing_config().gathers() } else { epilogue_config().has_halves() }
}

/// The column of B, among `cols` in halves, that is so far `within` the tile of that `width` from the `first` on. It
/// starts a `piece` of so many, and past a half's end stands for the last piece.
pub fn col_in_halves(cols: u32, [first, width]: [u32; 2], within: u32, piece: u32) -> u32 {
    let (half, is_up) = (cols / 2, within >= width / 2);
    (first / 2 + within % (width / 2)).min(half - piece) + if is_up { half } else { 0 }
}

/// The row of A or the column of B, `input` 0 or 1, that is so far `within` the tile of that `len` from the `first` on.
/// One past the product's edge stands for one that exists.
///
/// # Safety
/// The previous kernel must have ended, if it gathers.
pub unsafe fn input_line(params: &Params, input: usize, [first, len]: [u64; 2], within: u32) -> u64 {
    match input {
        _ if !is_mapped(input) => (first + u64::from(within)).min([params.m, params.n][input] - 1),
        0 => gathered_row(&params.routing.gather, first as u32 + within).into(),
        _ => col_in_halves(params.n as u32, [first as u32, len as u32], within, 1).into(),
    }
}
