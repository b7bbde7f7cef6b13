//! The tile scheduler: the order in which the tiles of C are computed, and who takes which values of k.

use core::ops::Range;

use crate::types::Divisor;

/// An element of a batch of matrices, such as the first of a tile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Coord {
    pub entry: u64,
    pub row: u64,
    pub col: u64,
}

/// What one block computes at a time: a tile of C, over a range of k.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkTile {
    /// The tile's first element. With split-K, C has an entry for each split.
    pub corner: Coord,
    /// The entry of A and B.
    pub input_entry: u64,
    /// The steps along k, each of the kernel's tile.
    pub k_steps: Range<u64>,
}

/// Numbers the work tiles of a launch, so that those with close numbers share operands in cache.
///
/// A matrix is cut into bands of tile rows. A band is walked column by column, and every other band backwards, so that
/// it starts with the columns of B that the last one ended with.
///
/// The steps along k are cut into `split_k` ranges, and each of those among the `cluster_k` blocks of a cluster. The
/// ranges differ by one step at most, and their accumulators are added in a fixed order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Scheduler {
    tiles: u64,
    per_entry: Divisor<u64>,
    tiles_across: u32,
    full_bands: u32,
    per_band: Divisor<u32>,
    band_height: Divisor<u32>,
    last_band_height: Divisor<u32>,
    tile: [u32; 2],
    split_k: Divisor<u64>,
    /// The steps in a short range of k, and how many ranges, the first ones, have a step more.
    short_steps: u64,
    long_ranges: u32,
    cluster_k: u32,
}

impl Scheduler {
    /// The most tiles in one matrix. No GPU's memory holds so many, and counting them in 32 bits is quicker.
    pub const MOST_PER_ENTRY: u64 = i32::MAX as u64;

    /// Covers `entries` matrices of `shape` with tiles of size `tile`, in bands of `band` tile rows. Nothing may be
    /// zero, and there must be one of the `k_steps` for each range.
    pub fn new(
        entries: u64,
        shape: [u64; 2],
        tile: [u32; 2],
        band: u32,
        k_steps: u64,
        [split_k, cluster_k]: [u32; 2],
    ) -> Self {
        let ranges = u64::from(split_k * cluster_k);
        let [down, across] = [0, 1].map(|axis| shape[axis].div_ceil(tile[axis].into()) as u32);
        let (band, per_entry) = (down.min(band), u64::from(down * across));
        Self {
            tiles: entries * per_entry,
            per_entry: per_entry.into(),
            tiles_across: across,
            full_bands: down / band,
            per_band: (band * across).into(),
            band_height: band.into(),
            last_band_height: (down % band).max(1).into(),
            tile,
            split_k: u64::from(split_k).into(),
            short_steps: k_steps / ranges,
            long_ranges: (k_steps % ranges) as u32,
            cluster_k,
        }
    }

    /// How many tiles there are.
    #[inline]
    pub fn tiles(&self) -> u64 {
        self.tiles
    }

    /// The number of splits of k.
    #[inline]
    pub fn split_k(&self) -> u64 {
        self.split_k.value()
    }

    /// The entry that tile number `index` is in.
    #[inline]
    pub fn entry(&self, index: u64) -> u64 {
        self.per_entry.divide(index).0
    }

    /// Work tile number `index`, for the block with that `k_rank` in its cluster.
    #[inline]
    pub fn work_tile(&self, index: u64, k_rank: u32) -> WorkTile {
        let corner = self.corner(index);
        let (input_entry, split) = self.split_k.divide(corner.entry);
        WorkTile { corner, input_entry, k_steps: self.k_steps(split as u32, k_rank) }
    }

    /// The steps along k of the block with that `k_rank`, in that `split`.
    #[inline]
    pub fn k_steps(&self, split: u32, k_rank: u32) -> Range<u64> {
        let range = split * self.cluster_k + k_rank;
        let first = u64::from(range) * self.short_steps + u64::from(range.min(self.long_ranges));
        first..first + self.short_steps + u64::from(range < self.long_ranges)
    }

    /// The corner of tile number `index`, which is all of a GEAM's work tile.
    #[inline]
    pub fn corner(&self, index: u64) -> Coord {
        let (entry, in_entry) = if index < self.per_entry.value() { (0, index) } else { self.per_entry.divide(index) };
        let (band, in_band) = self.per_band.divide(in_entry as u32);
        let (full, last) = (self.band_height.divide(in_band), self.last_band_height.divide(in_band));
        let (step, down) = if band < self.full_bands { full } else { last };
        let across = if band % 2 == 0 { step } else { self.tiles_across - 1 - step };
        let row = u64::from(band * self.band_height.value() + down) * u64::from(self.tile[0]);
        Coord { entry, row, col: u64::from(across) * u64::from(self.tile[1]) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole_k(entries: u64, shape: [u64; 2], tile: [u32; 2], band: u32) -> Scheduler {
        Scheduler::new(entries, shape, tile, band, 1, [1, 1])
    }

    #[test]
    fn work_tiles_take_every_step_of_k_once_and_none_is_empty() {
        for (steps, split_k, cluster_k) in [(1, 1, 1), (24, 3, 8), (47, 3, 8), (1000, 7, 2)] {
            let scheduler = Scheduler::new(2 * u64::from(split_k), [1, 1], [1, 1], 1, steps, [split_k, cluster_k]);
            let second_entry = (split_k..2 * split_k)
                .flat_map(|index| (0..cluster_k).map(move |rank| scheduler.work_tile(index.into(), rank)));
            assert!(second_entry.clone().all(|work| work.input_entry == 1 && !work.k_steps.is_empty()));
            assert!(second_entry.flat_map(|work| work.k_steps).eq(0..steps));
        }
    }

    #[test]
    fn every_tile_has_one_number() {
        for (rows, cols, band) in (1..40).flat_map(|rows| (1..12).map(move |cols| (rows, cols, rows as u32 % 5 + 1))) {
            let scheduler = whole_k(3, [rows, cols], [4, 2], band);
            let mut found: Vec<_> = (0..scheduler.tiles()).map(|i| scheduler.corner(i)).collect();
            found.sort();
            let expected: Vec<_> = (0..3)
                .flat_map(|entry| (0..rows).step_by(4).map(move |row| (entry, row)))
                .flat_map(|(entry, row)| (0..cols).step_by(2).map(move |col| Coord { entry, row, col }))
                .collect();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn bands_are_walked_back_and_forth() {
        let scheduler = whole_k(1, [3, 2], [1, 1], 2);
        let order: Vec<_> = (0..6).map(|i| scheduler.corner(i)).map(|tile| (tile.row, tile.col)).collect();
        assert_eq!(order, [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1), (2, 0)]);
    }

    #[test]
    fn counts_past_32_bits() {
        let scheduler = whole_k(1 << 33, [1 << 10, 5], [128, 32], 8);
        assert_eq!(scheduler.corner(scheduler.tiles() - 1), Coord { entry: (1 << 33) - 1, row: 896, col: 0 });
    }
}
