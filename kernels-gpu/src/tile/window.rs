//! A part of a matrix in global memory.

use oxgemm_core::kernel::{Access, Coord, Entries, Matrix, ScaleMatrix};

use super::vectors::{IN_FLIGHT, Iteration, Positions, Vectors};
use crate::arch::memory::global;
use crate::arch::pdl::wait_for_previous_kernel;
use crate::arch::thread::opaque;

/// The address of one of `matrix`'s entries. A kernel may ask before it has waited for its predecessor.
///
/// # Safety
/// The entry must exist.
pub unsafe fn entry_address(matrix: &Matrix, entry: u64) -> u64 {
    address_among(matrix.address, &matrix.entries, entry)
}

/// The same for the scales of an 8-bit matrix.
///
/// # Safety
/// The entry must exist.
pub unsafe fn first_scale(matrix: &ScaleMatrix, entry: u64) -> u64 {
    address_among(matrix.address, &matrix.entries, entry)
}

/// # Safety
/// The entry must exist.
unsafe fn address_among(first: u64, entries: &Entries, entry: u64) -> u64 {
    first.wrapping_add_signed(entries.offset(entry, |listed| {
        wait_for_previous_kernel();
        global::load_if(true, listed)
    }))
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
    pub unsafe fn new(matrix: &Matrix, [rows, cols]: [u64; 2], corner: Coord) -> Self {
        let within = corner.row as i64 * matrix.row_stride + corner.col as i64 * matrix.col_stride;
        let shape =
            [rows - corner.row, cols - corner.col].map(|len| if len >> 32 == 0 { len as u32 } else { u32::MAX });
        let entry = Self::at(matrix, shape, entry_address(matrix, corner.entry));
        Self { offset: within, corner: [corner.row, corner.col], ..entry }
    }

    /// The window of that shape on the entry at `address`.
    pub fn at(matrix: &Matrix, [rows, cols]: [u32; 2], address: u64) -> Self {
        let Matrix { row_stride, col_stride, access, .. } = *matrix;
        let vectorised = access == Access::Vector;
        Self { address, offset: 0, corner: [0; 2], row_stride, col_stride, rows, cols, vectorised }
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

    /// The window's corner, as a row and a column of its entry.
    pub fn corner(&self) -> [u64; 2] {
        self.corner
    }

    /// The same columns, from another `row` of the entry on. That may lie past the rows that it had.
    pub fn at_row(self, row: u32) -> Self {
        let offset = self.offset + (i64::from(row) - self.corner[0] as i64) * self.row_stride;
        Self { offset, corner: [row.into(), self.corner[1]], ..self }
    }

    /// The window's first `cols`.
    pub fn first_cols(self, cols: u32) -> Self {
        Self { cols: self.cols.min(cols), ..self }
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

    /// Has `threads`, a multiple of 4, ask the L2 cache for the first `rows` and `cols`, of elements of `size` bytes.
    /// It helps only if the rows are contiguous.
    ///
    /// # Safety
    /// The window must be on a matrix.
    pub unsafe fn prefetch(&self, [rows, cols]: [u32; 2], size: u32, thread: u32, threads: u32) {
        const REQUEST_BYTES: u32 = 64;
        let ([rows, cols], piece, mut row) = (self.clip(rows, cols), REQUEST_BYTES / size, thread / 4);
        while row < opaque(rows) {
            let mut col = thread % 4 * piece;
            while col < opaque(cols) {
                global::prefetch_if(true, self.address_of_size([row, col], size));
                col += 4 * piece;
            }
            row += threads / 4;
        }
    }

    /// Where an iteration's vectors lie in the entry.
    pub fn positions(&self, iteration: &Iteration) -> Positions {
        Positions { first: self.skip(iteration.first[0], iteration.first[1]).corner, step: iteration.step }
    }

    /// The bytes in so many rows and columns, for elements of `size` bytes.
    fn bytes(&self, [rows, cols]: [u32; 2], size: u32) -> i64 {
        let [down, along] = [self.row_stride, self.col_stride].map(|elements| elements * i64::from(size));
        i64::from(rows) * down + i64::from(cols) * along
    }

    /// [`Window::address`], for elements of `size` bytes.
    pub fn address_of_size(&self, place: [u32; 2], size: u32) -> u64 {
        self.address.wrapping_add_signed(self.offset * i64::from(size)).wrapping_add_signed(self.bytes(place, size))
    }

    /// Where an iteration's vectors lie, for elements of `size` bytes.
    pub fn vectors(&self, iteration: &Iteration, size: u32) -> Vectors<IN_FLIGHT> {
        self.vectors_from(self.address_of_size(iteration.first, size), iteration, size)
    }

    /// The same, where the address of the `first` is known.
    pub fn vectors_from(&self, first: u64, iteration: &Iteration, size: u32) -> Vectors<IN_FLIGHT> {
        let (step, is_inside) = (self.bytes(iteration.step, size), |i| iteration.is_inside(i));
        let inside = [is_inside(0), is_inside(1), is_inside(2), is_inside(3)];
        let at = |i: i64| first.wrapping_add_signed(i * step);
        Vectors { addresses: [at(0), at(1), at(2), at(3)], inside, along: self.bytes([0, 1], size) }
    }
}
