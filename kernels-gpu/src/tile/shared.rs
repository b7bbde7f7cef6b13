//! A tile of accumulators in shared memory.

use oxgemm_core::kernel::accumulator_offset;

use crate::arch::memory::shared;

/// A swizzled tile of accumulators in shared memory. Its `cols` must be a constant, and fill a multiple of 128 bytes.
#[derive(Clone, Copy)]
pub struct SharedTile {
    pub base: u32,
    pub cols: u32,
}

impl SharedTile {
    fn address<S>(self, row: u32, col: u32) -> u32 {
        self.base + accumulator_offset(row, col, self.cols, size_of::<S>() as u32)
    }

    /// Reads `LEN` neighbours in a row, at most 16 bytes.
    ///
    /// # Safety
    /// They must be in the tile, and `col` a multiple of `LEN`.
    pub unsafe fn load<S: Copy, const LEN: usize>(self, row: u32, col: u32) -> [S; LEN] {
        shared::load_words(self.address::<S>(row, col))
    }

    /// Writes `LEN` neighbours in a row, at most 16 bytes.
    ///
    /// # Safety
    /// As for [`SharedTile::load`].
    pub unsafe fn store<S: Copy, const LEN: usize>(self, row: u32, col: u32, values: [S; LEN]) {
        shared::store_words(self.address::<S>(row, col), values);
    }
}
