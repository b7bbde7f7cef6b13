//! Typed handles on a part of a matrix, in global memory and in shared memory.

use oxgemm_core::params::{Access, Matrix};
use oxgemm_core::schedule::Tile;

use crate::device::memory::{global, shared};
use crate::layout::tile_offset;

/// The offset of one of `matrix`'s entries, in elements.
///
/// # Safety
/// The entry must exist.
pub unsafe fn entry_offset(matrix: &Matrix, entry: u64) -> i64 {
    matrix.entries.offset(entry, |address| global::load(address))
}

/// What lies below and to the right of one element of a matrix in global memory. It may be nothing.
#[derive(Clone, Copy)]
pub struct Window {
    address: u64,
    offset: i64,
    pub row_stride: i64,
    pub col_stride: i64,
    rows: u64,
    cols: u64,
    pub vectorised: bool,
}

impl Window {
    /// The window at `corner` of `matrix`, whose entries have `rows` and `cols`.
    ///
    /// # Safety
    /// The corner's entry must exist.
    pub unsafe fn new(matrix: &Matrix, [rows, cols]: [u64; 2], corner: Tile) -> Self {
        let Matrix { address, row_stride, col_stride, .. } = *matrix;
        let (offset, vectorised) = (entry_offset(matrix, corner.entry), matrix.access == Access::Vector);
        Self { address, offset, row_stride, col_stride, rows, cols, vectorised }.skip(corner.row, corner.col)
    }

    /// The window without its first `rows` and `cols`.
    pub fn skip(self, rows: u64, cols: u64) -> Self {
        Self {
            offset: self.offset + rows as i64 * self.row_stride + cols as i64 * self.col_stride,
            rows: self.rows.saturating_sub(rows),
            cols: self.cols.saturating_sub(cols),
            ..self
        }
    }

    /// No more than the window's first `rows`.
    pub fn first_rows(self, rows: u32) -> Self {
        Self { rows: self.rows.min(rows.into()), ..self }
    }

    /// How many of the first `rows` and `cols` exist.
    pub fn clip(&self, rows: u32, cols: u32) -> [u32; 2] {
        [self.rows.min(rows.into()) as u32, self.cols.min(cols.into()) as u32]
    }

    /// The address of an element of type `T`.
    pub fn address<T>(&self, row: u32, col: u32) -> u64 {
        let bytes = |elements: i64| (elements * size_of::<T>() as i64) as u64;
        self.address + bytes(self.offset) + bytes(i64::from(row) * self.row_stride + i64::from(col) * self.col_stride)
    }
}

/// A swizzled tile of sums in shared memory, `COLS` wide, by its address.
#[derive(Clone, Copy)]
pub struct SharedTile<const COLS: u32>(pub u32);

impl<const COLS: u32> SharedTile<COLS> {
    pub fn address<S>(self, row: u32, col: u32) -> u32 {
        const { assert!(COLS as usize * size_of::<S>() % 128 == 0, "the swizzle spans 128 bytes") };
        self.0 + tile_offset(row, col, COLS, size_of::<S>() as u32)
    }

    /// Reads `LEN` neighbours in a row, at most 16 bytes.
    ///
    /// # Safety
    /// They must be in the tile, and `col` a multiple of `LEN`.
    pub unsafe fn load<S: Copy, const LEN: usize>(self, row: u32, col: u32) -> [S; LEN] {
        shared::load(self.address::<S>(row, col))
    }

    /// Writes `LEN` neighbours in a row, at most 16 bytes.
    ///
    /// # Safety
    /// As for [`SharedTile::load`].
    pub unsafe fn store<S: Copy, const LEN: usize>(self, row: u32, col: u32, values: [S; LEN]) {
        shared::store(self.address::<S>(row, col), values);
    }
}
