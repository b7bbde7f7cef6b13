//! A matrix, or a batch of them, with its type as a value.

use super::axis::{Axis, Reach};
use super::batch::Batch;
use crate::ElementType;

/// One matrix or a batch of them, in the memory of whichever device runs the problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand<'a> {
    /// The address, in bytes, that offsets count from.
    pub address: u64,
    /// What the matrices hold.
    pub element: ElementType,
    /// The axis that the row index walks.
    pub rows: Axis,
    /// The axis that the column index walks.
    pub cols: Axis,
    /// The entries.
    pub batch: Batch<'a>,
    /// Whether elements are conjugated when read.
    pub conjugate: bool,
}

impl Operand<'_> {
    /// The same elements with rows and columns swapped.
    #[inline]
    pub fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, ..self }
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [u64; 2] {
        [self.rows.len, self.cols.len]
    }

    /// The number of elements in all entries. Saturates.
    #[inline]
    pub fn elements(&self) -> u64 {
        self.batch.entries().saturating_mul(self.rows.len).saturating_mul(self.cols.len)
    }

    /// Whether memory is best walked down a column rather than along a row.
    #[inline]
    pub fn is_column_major(&self) -> bool {
        self.rows.spacing() < self.cols.spacing()
    }

    /// The operand, transposed if that makes it row-major.
    pub fn in_memory_order(self) -> Self {
        if self.is_column_major() { self.transposed() } else { self }
    }

    /// The range of the elements' offsets along the strided axes, in elements. The operand must not be empty.
    pub fn reach(&self) -> Reach {
        [self.rows, self.cols].into_iter().chain(self.batch.axes).fold(Reach { low: 0, high: 0 }, Reach::along)
    }

    /// The address of an entry. Any list must be on the host.
    #[inline]
    pub fn entry_address(&self, entry: u64) -> u64 {
        self.address.wrapping_add_signed(self.batch.offset(entry, self.element.size()))
    }

    /// An `n` such that every entry starts at a multiple of 2ⁿ bytes.
    pub fn entry_zeros(&self) -> u32 {
        let lowest = self.address.wrapping_add(self.batch.reach(self.element.size()).low as u64);
        lowest.trailing_zeros().min(self.batch.distance_zeros(self.element.size()))
    }

    /// The address at an offset in elements.
    #[inline]
    pub fn address_at(&self, offset: i64) -> u64 {
        self.address.wrapping_add_signed(offset.wrapping_mul(self.element.size().into()))
    }
}
