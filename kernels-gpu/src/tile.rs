//! Typed handles on a part of a matrix, in global memory and in shared memory.

use core::array::from_fn;
use core::mem::{transmute_copy, zeroed};

use oxgemm_core::kernel::{Access, Matrix, Tile};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared};
use crate::device::stream::wait_for_previous_kernel;
use crate::fusion::Places;
use crate::layout::tile_offset;

/// The address of one of `matrix`'s entries. A kernel may ask before it has waited for its predecessor.
///
/// # Safety
/// The entry must exist.
pub unsafe fn entry_address(matrix: &Matrix, entry: u64) -> u64 {
    matrix.address.wrapping_add_signed(matrix.entries.offset(entry, |listed| {
        wait_for_previous_kernel();
        global::load_if(true, listed)
    }))
}

/// The runs that a thread has under way at once.
pub const IN_FLIGHT: usize = 4;

/// Where one thread's [`IN_FLIGHT`] runs lie in a slab: evenly spaced down a column, or along the only row.
pub struct Round {
    first: [u32; 2],
    step: [u32; 2],
    slab: [u32; 2],
    inside: [u32; 2],
}

impl Round {
    /// The runs from row and column `first` on, in a slab of which the top left `inside` exists.
    pub fn new(first: [u32; 2], step: [u32; 2], slab: [u32; 2], inside: [u32; 2]) -> Self {
        Self { first, step, slab, inside }
    }

    fn unwrapped(&self, i: usize) -> [u32; 2] {
        [self.first[0] + i as u32 * self.step[0], self.first[1] + i as u32 * self.step[1]]
    }

    /// The row and column of run `i`, wrapped round if the slab is too small for the team.
    pub fn place(&self, i: usize) -> [u32; 2] {
        [self.unwrapped(i)[0] % self.slab[0], self.unwrapped(i)[1] % self.slab[1]]
    }

    /// `of` each run's [place](Round::place).
    pub fn map<R>(&self, of: impl Fn([u32; 2]) -> R) -> [R; IN_FLIGHT] {
        [of(self.place(0)), of(self.place(1)), of(self.place(2)), of(self.place(3))]
    }

    pub fn is_inside(&self, i: usize) -> bool {
        let ([row, col], [down, across]) = (self.unwrapped(i), self.step.map(|step| step * i as u32));
        (down < self.slab[0]) & (across < self.slab[1]) & (row < self.inside[0]) & (col < self.inside[1])
    }
}

/// Some runs in global memory.
pub struct Runs<const COUNT: usize> {
    pub addresses: [u64; COUNT],
    /// Whether each exists.
    pub inside: [bool; COUNT],
    /// The bytes from one element of a run to the next.
    pub along: i64,
}

impl<const COUNT: usize> Runs<COUNT> {
    /// Reads and widens runs of `LEN`, with zeros for those outside. `S` is `T::Scalar` by another name.
    ///
    /// # Safety
    /// The runs must hold `T`. Each must be wholly inside or outside, and contiguous and aligned if `vector`.
    pub unsafe fn read<T: DeviceElement, S: Copy, const LEN: usize>(&self, vector: bool) -> [[S; LEN]; COUNT] {
        let mut wide: [[S; LEN]; COUNT] = zeroed();
        if vector {
            for i in 0..COUNT {
                let run: [T; LEN] = global::load_if(self.inside[i], self.addresses[i]);
                wide[i] = from_fn(|j| transmute_copy(&run[j].widen()));
            }
        } else {
            for i in 0..COUNT {
                for j in 0..LEN {
                    let at = self.addresses[i].wrapping_add_signed(j as i64 * self.along);
                    wide[i][j] = transmute_copy(&global::load_element_if::<T>(self.inside[i], at).widen());
                }
            }
        }
        wide
    }

    /// Rounds and writes the runs that are inside: as vectors, or else as single elements.
    ///
    /// # Safety
    /// As for [`Runs::read`].
    pub unsafe fn write<T: DeviceElement, S: Copy, const LEN: usize>(&self, wide: &[[S; LEN]; COUNT], vector: bool) {
        for i in 0..COUNT {
            let run: [T; LEN] = from_fn(|j| T::round(transmute_copy(&wide[i][j])));
            if vector {
                global::store_if(self.inside[i], self.addresses[i], run);
            } else {
                global::store_element_if(self.inside[i], self.addresses[i], run[0]);
            }
        }
    }
}

/// What lies below and to the right of one element of a matrix in global memory. It may be nothing.
#[derive(Clone, Copy)]
pub struct Window {
    /// The address of the entry, and the elements from there to the corner.
    address: u64,
    offset: i64,
    /// The corner's row and column.
    corner: [u64; 2],
    pub row_stride: i64,
    pub col_stride: i64,
    /// The rows and columns, or enough of them for any tile.
    rows: u32,
    cols: u32,
    pub vectorised: bool,
}

impl Window {
    /// The window at `corner` of `matrix`, whose entries have that `shape`.
    ///
    /// # Safety
    /// The corner must exist.
    pub unsafe fn new(matrix: &Matrix, [rows, cols]: [u64; 2], corner: Tile) -> Self {
        let within = corner.row as i64 * matrix.row_stride + corner.col as i64 * matrix.col_stride;
        let shape =
            [rows - corner.row, cols - corner.col].map(|len| if len >> 32 == 0 { len as u32 } else { u32::MAX });
        let entry = Self::at(matrix, shape, entry_address(matrix, corner.entry));
        Self { offset: within, corner: [corner.row, corner.col], ..entry }
    }

    /// The window of that shape on the entry at `address`.
    pub fn at(matrix: &Matrix, [rows, cols]: [u32; 2], address: u64) -> Self {
        let Matrix { row_stride, col_stride, access, .. } = *matrix;
        Self {
            address,
            offset: 0,
            corner: [0; 2],
            row_stride,
            col_stride,
            rows,
            cols,
            vectorised: access == Access::Vector,
        }
    }

    /// The window without its first `rows` and `cols`.
    pub fn skip(self, rows: u32, cols: u32) -> Self {
        Self {
            offset: self.offset + i64::from(rows) * self.row_stride + i64::from(cols) * self.col_stride,
            corner: [self.corner[0] + u64::from(rows), self.corner[1] + u64::from(cols)],
            rows: self.rows.saturating_sub(rows),
            cols: self.cols.saturating_sub(cols),
            ..self
        }
    }

    /// The window with that many `rows`.
    pub fn with_rows(self, rows: u32) -> Self {
        Self { rows, ..self }
    }

    /// The address past the entry's highest element. The window must be on `matrix`.
    pub fn end(&self, matrix: &Matrix) -> u64 {
        self.address + matrix.extent
    }

    /// Whether each row is contiguous elements of type `T`, and starts at a multiple of two.
    pub fn has_pairs<T>(&self) -> bool {
        self.col_stride == 1
            && self.row_stride % 2 == 0
            && self.address::<T>(0, 0).is_multiple_of(2 * size_of::<T>() as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.cols == 0
    }

    /// How many of the first `rows` and `cols` exist.
    pub fn clip(&self, rows: u32, cols: u32) -> [u32; 2] {
        [self.rows.min(rows), self.cols.min(cols)]
    }

    /// The address of an element of type `T`.
    pub fn address<T>(&self, row: u32, col: u32) -> u64 {
        let bytes = |elements: i64| (elements * size_of::<T>() as i64) as u64;
        self.address + bytes(self.offset) + bytes(i64::from(row) * self.row_stride + i64::from(col) * self.col_stride)
    }

    /// Where a round's runs lie in the entry.
    pub fn places(&self, round: &Round) -> Places {
        Places { first: self.skip(round.first[0], round.first[1]).corner, step: round.step }
    }

    /// Where a round's runs lie, for elements of `size` bytes.
    pub fn runs(&self, round: &Round, size: u32) -> Runs<IN_FLIGHT> {
        let [corner, down, along] =
            [self.offset, self.row_stride, self.col_stride].map(|elements| elements * i64::from(size));
        let bytes = |[row, col]: [u32; 2]| i64::from(row) * down + i64::from(col) * along;
        let first = self.address.wrapping_add_signed(corner).wrapping_add_signed(bytes(round.first));
        let (at, is_inside) = (|i: i64| first.wrapping_add_signed(i * bytes(round.step)), |i| round.is_inside(i));
        let inside = [is_inside(0), is_inside(1), is_inside(2), is_inside(3)];
        Runs { addresses: [at(0), at(1), at(2), at(3)], inside, along }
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
