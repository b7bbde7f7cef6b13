//! How kernels find the lists that route a product's rows, and the tiles of its groups.

use core::ops::Range;

use crate::problem::{Routing, RowList};
use crate::types::Divisor;

/// Which lists a product has, as a word that the host writes into its module like an
/// [`EpilogueConfig`](super::EpilogueConfig).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RoutingConfig(pub u32);

impl RoutingConfig {
    const GROUPS: u32 = 1;
    const GATHER: u32 = 1 << 1;
    const SCATTER: u32 = 1 << 2;
    /// Every list.
    pub const ALL: Self = Self(Self::GROUPS | Self::GATHER | Self::SCATTER);

    /// That for `routing`.
    pub fn of(Routing { ends, gather, scatter }: &Routing) -> Self {
        let flag = |list: &Option<RowList>, flag: u32| list.map_or(0, |_| flag);
        Self(flag(ends, Self::GROUPS) | flag(gather, Self::GATHER) | flag(scatter, Self::SCATTER))
    }

    /// Whether rows fall into groups.
    #[inline]
    pub fn has_groups(self) -> bool {
        self.0 & Self::GROUPS != 0
    }

    /// Whether a list names the rows of A.
    #[inline]
    pub fn gathers(self) -> bool {
        self.0 & Self::GATHER != 0
    }

    /// Whether one names those of C.
    #[inline]
    pub fn scatters(self) -> bool {
        self.0 & Self::SCATTER != 0
    }

    /// Whether a tile can start at any row of C, and some rows may be left as they are.
    #[inline]
    pub fn moves_rows_of_c(self) -> bool {
        self.has_groups() || self.scatters()
    }
}

/// A [`RowList`] in the form that a kernel reads.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ListParam {
    address: u64,
    /// In bytes.
    stride: i64,
    /// How many numbers it has.
    pub len: u32,
    /// The highest that is valid.
    pub highest: u32,
}

impl ListParam {
    /// Describes any `list`, whose numbers are valid up to the `highest`.
    pub fn new(list: Option<RowList>, highest: u64) -> Self {
        let Some(RowList { address, axis }) = list else { return Self::default() };
        let highest = highest.min(u32::MAX.into()) as u32;
        Self { address, stride: axis.stride.wrapping_mul(size_of::<u32>() as i64), len: axis.len as u32, highest }
    }

    /// The address of the number at a `place`.
    #[inline]
    pub fn at(&self, place: u32) -> u64 {
        self.address.wrapping_add_signed(self.stride.wrapping_mul(place.into()))
    }
}

/// A tile of a group, in C's orientation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct GroupTile {
    #[allow(missing_docs)]
    pub group: u32,
    /// Its first row and column of the product.
    pub corner: [u32; 2],
    /// The row past the group's last. It is zero if there is no such tile.
    pub end: u32,
}

/// Numbers the tiles of groups whose sizes only the kernel knows: group by group, and within one in the
/// [`Scheduler`](super::Scheduler)'s bands. A *tile row* is the tiles of the same rows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct GroupScheduler {
    tile_rows: Divisor<u32>,
    tile_cols: u32,
    across: Divisor<u32>,
    band_height: u32,
    per_band: Divisor<u32>,
}

impl GroupScheduler {
    /// One that fills a place where there are no groups.
    pub fn none() -> Self {
        Self::new(1, [1; 2], 1)
    }

    /// Covers so many `cols` with tiles of size `tile`, in bands of `band_height` tile rows.
    pub fn new(cols: u64, [tile_rows, tile_cols]: [u32; 2], band_height: u32) -> Self {
        let across = cols.div_ceil(tile_cols.into()) as u32;
        let band_height = band_height.min(i32::MAX as u32 / across);
        let per_band = (band_height * across).into();
        Self { tile_rows: tile_rows.into(), tile_cols, across: across.into(), band_height, per_band }
    }

    /// The most tile rows of that `height` that so many `groups` can have, if they share so many `rows`.
    pub fn most_tile_rows(groups: u64, rows: u64, height: u32) -> u64 {
        let filled = groups.min(rows);
        filled + (rows - filled) / u64::from(height)
    }

    /// The tile rows of a group with these `rows`, whose end may fall.
    #[inline]
    pub fn tile_rows_in(&self, rows: &Range<u32>) -> u32 {
        self.tile_rows.divide(rows.end.saturating_sub(rows.start) + self.tile_rows.value() - 1).0
    }

    /// A tile row, among those of all groups, that is in the same group as tile number `index`.
    #[inline]
    pub fn tile_row_of(&self, index: u32) -> u32 {
        self.across.divide(index).0
    }

    /// Tile number `index`, which is in the `group` with these `rows`, and with so many tile rows `before` it.
    #[inline]
    pub fn tile(&self, index: u32, group: u32, rows: Range<u32>, before: u32) -> GroupTile {
        let (band, in_band) = self.per_band.divide(index - before * self.across.value());
        let height = (self.tile_rows_in(&rows) - band * self.band_height).min(self.band_height).max(1);
        let (step, down) = (in_band / height, band * self.band_height + in_band % height);
        let across = if band % 2 == 0 { step } else { self.across.value() - 1 - step };
        let corner = [rows.start + down * self.tile_rows.value(), across * self.tile_cols];
        GroupTile { group, corner, end: rows.end }
    }
}

/// What a kernel knows of the lists in its [`RoutingConfig`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct RoutingParams {
    pub ends: ListParam,
    pub gather: ListParam,
    pub scatter: ListParam,
    /// It numbers the tiles in place of the usual scheduler, which then has as many as there can be.
    pub scheduler: GroupScheduler,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tile_of_every_group_has_one_number() {
        let (ends, cols, tile @ [height, width]) = ([0, 9, 9, 10, 47, 48, 48], 7, [4, 3]);
        for band_height in 1..6 {
            let scheduler = GroupScheduler::new(cols.into(), tile, band_height);
            let (mut found, mut expected, mut before) = (Vec::new(), Vec::new(), 0);
            for (group, rows) in (0..).zip(ends.windows(2).map(|pair| pair[0]..pair[1])) {
                let own = before..before + scheduler.tile_rows_in(&rows);
                let indices = (0..100).filter(|&index| own.contains(&scheduler.tile_row_of(index)));
                found.extend(indices.map(|index| scheduler.tile(index, group, rows.clone(), before)));
                for row in rows.clone().step_by(height as usize) {
                    let tiles = (0..cols).step_by(width as usize).map(|col| [row, col]);
                    expected.extend(tiles.map(|corner| GroupTile { group, corner, end: rows.end }));
                }
                before = own.end;
            }
            found.sort();
            assert_eq!(found, expected);
            assert!(u64::from(before) <= GroupScheduler::most_tile_rows(6, 48, height));
        }
    }

    #[test]
    fn no_groups_have_more_tile_rows_than_the_most() {
        for (first, second, rows) in (0..20).flat_map(|i| (i..20).flat_map(move |j| (j..20).map(move |m| (i, j, m)))) {
            let tile_rows = [first, second - first, rows - second].map(|len: u64| len.div_ceil(4)).iter().sum::<u64>();
            assert!(tile_rows <= GroupScheduler::most_tile_rows(3, rows, 4));
        }
        assert_eq!(GroupScheduler::most_tile_rows(256, 8, 64), 8);
    }
}
