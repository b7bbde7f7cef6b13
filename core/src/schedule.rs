//! The tile scheduler: the order in which the tiles of C are computed, and who takes which values of k.

use core::ops::Range;

use crate::divisor::Divisor;

/// A tile of C, by its batch entry and its first element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Tile {
    pub entry: u64,
    pub row: u64,
    pub col: u64,
}

/// Numbers the tiles of a batch of matrices so that tiles with close numbers share operands in cache.
///
/// A matrix is cut into bands of tile rows. A band is walked column by column, and every other band backwards, so that
/// it starts with the columns of B that the last one ended with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Schedule {
    tiles: u64,
    per_entry: Divisor<u64>,
    tiles_across: u32,
    full_bands: u32,
    per_band: Divisor<u32>,
    band_height: Divisor<u32>,
    last_band_height: Divisor<u32>,
    tile: [u32; 2],
}

impl Schedule {
    /// The most tiles in one matrix. No GPU's memory holds so many, and counting them in 32 bits is quicker.
    pub const MOST_PER_ENTRY: u64 = i32::MAX as u64;

    /// Covers `entries` matrices of `shape` with tiles of size `tile`, in bands of `band` tile rows. Nothing may be
    /// zero.
    pub fn new(entries: u64, shape: [u64; 2], tile: [u32; 2], band: u32) -> Self {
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
        }
    }

    /// How many tiles there are.
    #[inline]
    pub fn tiles(&self) -> u64 {
        self.tiles
    }

    /// The numbers of the tiles that fall to one of `workers` workers.
    #[inline]
    pub fn share(&self, worker: u32, workers: u32) -> impl Iterator<Item = u64> + use<> {
        let (mut next, tiles) = (u64::from(worker), self.tiles);
        core::iter::from_fn(move || {
            let index = next;
            next += u64::from(workers);
            (index < tiles).then_some(index)
        })
    }

    /// The entry that tile number `index` is in.
    #[inline]
    pub fn entry(&self, index: u64) -> u64 {
        self.per_entry.divide(index).0
    }

    /// Where tile number `index` lies.
    #[inline]
    pub fn locate(&self, index: u64) -> Tile {
        let (entry, in_entry) = if index < self.per_entry.value() { (0, index) } else { self.per_entry.divide(index) };
        let (band, in_band) = self.per_band.divide(in_entry as u32);
        let (full, last) = (self.band_height.divide(in_band), self.last_band_height.divide(in_band));
        let (step, down) = if band < self.full_bands { full } else { last };
        let across = if band % 2 == 0 { step } else { self.tiles_across - 1 - step };
        Tile {
            entry,
            row: u64::from(band * self.band_height.value() + down) * u64::from(self.tile[0]),
            col: u64::from(across) * u64::from(self.tile[1]),
        }
    }
}

/// Split-K: how the steps along k are dealt out.
///
/// They are cut into parts, each with a C of its own in scratch, and each part into a slice for each block of a
/// cluster. The slices differ by one step at most, and their sums are added in a fixed order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Split {
    parts: Divisor<u64>,
    /// The steps in a short slice.
    steps: u64,
    /// How many slices, the first ones, have a step more.
    long_slices: u32,
    sharers: u32,
}

impl Split {
    /// Deals `steps` to `parts` clusters of `sharers` blocks. There must be a step for each block.
    pub fn new(steps: u64, parts: u32, sharers: u32) -> Self {
        let slices = u64::from(parts * sharers);
        Self { parts: u64::from(parts).into(), steps: steps / slices, long_slices: (steps % slices) as u32, sharers }
    }

    /// The number of parts.
    #[inline]
    pub fn parts(&self) -> u64 {
        self.parts.value()
    }

    /// For an entry of C, which counts each part as one: the inputs' entry, and the steps that block `rank` takes.
    #[inline]
    pub fn slice(&self, entry: u64, rank: u32) -> (u64, Range<u64>) {
        let (entry, part) = self.parts.divide(entry);
        let slice = part as u32 * self.sharers + rank;
        let first = u64::from(slice) * self.steps + u64::from(slice.min(self.long_slices));
        (entry, first..first + self.steps + u64::from(slice < self.long_slices))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_take_every_step_once_and_none_is_empty() {
        for (steps, parts, sharers) in [(1, 1, 1), (24, 3, 8), (47, 3, 8), (1000, 7, 2)] {
            let split = Split::new(steps, parts, sharers);
            let second_entry =
                (parts..2 * parts).flat_map(|entry| (0..sharers).map(move |rank| split.slice(entry.into(), rank)));
            assert!(second_entry.clone().all(|(entry, slice)| entry == 1 && !slice.is_empty()));
            assert!(second_entry.flat_map(|(_, slice)| slice).eq(0..steps));
        }
    }

    #[test]
    fn workers_cover_every_tile_once() {
        for (rows, cols, band) in (1..40).flat_map(|rows| (1..12).map(move |cols| (rows, cols, rows as u32 % 5 + 1))) {
            let schedule = Schedule::new(3, [rows, cols], [4, 2], band);
            let mut found: Vec<_> = (0..7).flat_map(|w| schedule.share(w, 7)).map(|i| schedule.locate(i)).collect();
            found.sort();
            let expected: Vec<_> = (0..3)
                .flat_map(|entry| (0..rows).step_by(4).map(move |row| (entry, row)))
                .flat_map(|(entry, row)| (0..cols).step_by(2).map(move |col| Tile { entry, row, col }))
                .collect();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn bands_are_walked_back_and_forth() {
        let schedule = Schedule::new(1, [3, 2], [1, 1], 2);
        let order: Vec<_> = (0..6).map(|i| schedule.locate(i)).map(|tile| (tile.row, tile.col)).collect();
        assert_eq!(order, [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1), (2, 0)]);
    }

    #[test]
    fn counts_past_32_bits() {
        let schedule = Schedule::new(1 << 33, [1 << 10, 5], [128, 32], 8);
        assert_eq!(schedule.locate(schedule.tiles() - 1), Tile { entry: (1 << 33) - 1, row: 896, col: 0 });
    }
}
