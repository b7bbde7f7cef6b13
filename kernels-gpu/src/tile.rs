//! Typed handles on a part of a matrix, in global memory and in shared memory.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::params::{Access, Matrix};
use oxgemm_core::schedule::Tile;

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared};
use crate::device::stream::wait_for_previous_kernel;
use crate::layout::tile_offset;

/// The offset of one of `matrix`'s entries, in elements. A kernel may ask before it has waited for its predecessor.
///
/// # Safety
/// The entry must exist.
pub unsafe fn entry_offset(matrix: &Matrix, entry: u64) -> i64 {
    matrix.entries.offset(entry, |listed| {
        wait_for_previous_kernel();
        global::load_if(true, listed)
    })
}

/// The runs that a thread has under way at once.
pub const IN_FLIGHT: usize = 4;

/// Where one thread's [`IN_FLIGHT`] runs lie in a slab. Each is a constant distance from the first.
pub struct Round {
    first: [u32; 2],
    /// The elements from one run to the next, counted row by row.
    spacing: u32,
    slab: [u32; 2],
    inside: [u32; 2],
}

impl Round {
    /// The runs from element `first` on, in a slab of which the top left `inside` exists.
    pub fn new(first: u32, spacing: u32, slab: [u32; 2], inside: [u32; 2]) -> Self {
        Self { first: [first / slab[1], first % slab[1]], spacing, slab, inside }
    }

    /// The rows and columns from the first run to run `i`. All sizes are powers of two, so adding them never carries.
    fn distance(&self, i: usize) -> [u32; 2] {
        let elements = i as u32 * self.spacing;
        [elements / self.slab[1], elements % self.slab[1]]
    }

    /// The row and column of run `i`, wrapped round if the slab is too small for the team.
    pub fn place(&self, i: usize) -> [u32; 2] {
        [(self.first[0] + self.distance(i)[0]) % self.slab[0], self.first[1] + self.distance(i)[1]]
    }

    pub fn is_inside(&self, i: usize) -> bool {
        let [down, across] = self.distance(i);
        (down < self.slab[0]) & (self.first[0] + down < self.inside[0]) & (self.first[1] + across < self.inside[1])
    }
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
    /// The window at `corner` of `matrix`, whose entries have that `shape`.
    ///
    /// # Safety
    /// The corner's entry must exist.
    pub unsafe fn new(matrix: &Matrix, shape: [u64; 2], corner: Tile) -> Self {
        Self::in_entry(matrix, shape, entry_offset(matrix, corner.entry)).skip(corner.row, corner.col)
    }

    /// All of the entry at `offset`.
    pub fn in_entry(matrix: &Matrix, [rows, cols]: [u64; 2], offset: i64) -> Self {
        let Matrix { address, row_stride, col_stride, access, .. } = *matrix;
        Self { address, offset, row_stride, col_stride, rows, cols, vectorised: access == Access::Vector }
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

    /// The address of a round's run `i`.
    pub fn address_in<T>(&self, round: &Round, i: usize) -> u64 {
        let [down, across] = round.distance(i).map(i64::from);
        let elements = down * self.row_stride + across * self.col_stride;
        self.address::<T>(round.first[0], round.first[1]).wrapping_add_signed(elements * size_of::<T>() as i64)
    }

    /// Reads and widens a round's runs of `LEN`, with zeros for those outside.
    ///
    /// # Safety
    /// The window must hold `T`. Each run must be wholly inside it or outside, and contiguous and aligned if `vector`.
    pub unsafe fn read<T: DeviceElement, const LEN: usize>(
        &self,
        round: &Round,
        vector: bool,
    ) -> [[T::Scalar; LEN]; IN_FLIGHT] {
        let mut wide: [[T::Scalar; LEN]; IN_FLIGHT] = zeroed();
        if vector {
            for i in 0..IN_FLIGHT {
                let run: [T; LEN] = global::load_if(round.is_inside(i), self.address_in::<T>(round, i));
                wide[i] = from_fn(|j| run[j].widen());
            }
        } else {
            for i in 0..IN_FLIGHT {
                for j in 0..LEN {
                    let along = j as i64 * self.col_stride * size_of::<T>() as i64;
                    let at = self.address_in::<T>(round, i).wrapping_add_signed(along);
                    wide[i][j] = global::load_element_if::<T>(round.is_inside(i), at).widen();
                }
            }
        }
        wide
    }
}

/// A swizzled tile of sums in shared memory, `COLS` wide, by its address.
#[derive(Clone, Copy)]
pub struct SharedTile<const COLS: u32>(pub u32);

impl<const COLS: u32> SharedTile<COLS> {
    pub fn address<S>(self, row: u32, col: u32) -> u32 {
        const { assert!((COLS as usize * size_of::<S>()).is_multiple_of(128), "the swizzle spans 128 bytes") };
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
