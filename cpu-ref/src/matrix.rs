//! One entry of an operand, with its type as a value, so that the loops around the kernels are compiled once.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use oxgemm_core::problem::{Axis, Operand, ScalarArg};
use oxgemm_core::{ElementType, Scalar, c32, c64};

/// A pointer to the first element of a matrix, and its strides. As in BLIS's kernels, the lengths are passed apart.
///
/// It never becomes a reference or a slice: the gaps may be another thread's, and C may be uninitialised.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub(crate) ptr: *mut u8,
    /// In bytes.
    pub(crate) row_stride: isize,
    pub(crate) col_stride: isize,
    pub(crate) element: ElementType,
    pub(crate) conjugate: bool,
}

// SAFETY: it is only an address, and whatever dereferences it is unsafe.
unsafe impl Sync for Matrix {}
// SAFETY: as above.
unsafe impl Send for Matrix {}

impl Matrix {
    /// The entry of `operand` at its own address. An axis of length one counts as contiguous, whatever its stride.
    #[inline]
    pub fn new(operand: &Operand<'_>) -> Self {
        let size = operand.element.size() as isize;
        let stride = |axis: Axis| if axis.len == 1 { size } else { size.wrapping_mul(axis.stride as isize) };
        let (row_stride, col_stride) = (stride(operand.rows), stride(operand.cols));
        let ptr = with_exposed_provenance_mut(operand.address as usize);
        Self { ptr, row_stride, col_stride, element: operand.element, conjugate: operand.conjugate }
    }

    /// One of `operand`'s entries.
    #[inline]
    pub(crate) fn entry(operand: &Operand<'_>, entry: u64) -> Self {
        Self { ptr: with_exposed_provenance_mut(operand.entry_address(entry) as usize), ..Self::new(operand) }
    }

    /// Contiguous rows, `pitch` bytes apart.
    #[inline]
    pub(crate) fn rows_at(ptr: *mut u8, element: ElementType, pitch: usize) -> Self {
        Self { ptr, row_stride: pitch as isize, col_stride: element.size() as isize, element, conjugate: false }
    }

    /// The address of an element, which need not exist.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, col: usize) -> *mut u8 {
        let down = (row as isize).wrapping_mul(self.row_stride);
        let across = (col as isize).wrapping_mul(self.col_stride);
        self.ptr.wrapping_offset(down.wrapping_add(across))
    }

    /// The matrix without its first `rows` and `cols`.
    #[inline]
    pub(crate) fn skip(&self, rows: usize, cols: usize) -> Self {
        Self { ptr: self.at(rows, cols), ..*self }
    }

    /// The matrix so many `entries` further on in a batch with that `stride`, in bytes.
    #[inline(always)]
    pub(crate) fn nth(&self, entries: usize, stride: isize) -> Self {
        Self { ptr: self.ptr.wrapping_offset(stride.wrapping_mul(entries as isize)), ..*self }
    }

    #[inline]
    pub(crate) fn transposed(&self) -> Self {
        Self { row_stride: self.col_stride, col_stride: self.row_stride, ..*self }
    }

    #[inline]
    pub(crate) fn has_contiguous_rows(&self) -> bool {
        self.col_stride == self.element.size() as isize
    }

    #[inline]
    pub(crate) fn has_contiguous_cols(&self) -> bool {
        self.row_stride == self.element.size() as isize
    }

    /// Whether neighbours in a column lie closer than those in a row, which is not contiguous.
    #[inline]
    pub(crate) fn is_column_major(&self) -> bool {
        !self.has_contiguous_rows() && self.row_stride.unsigned_abs() < self.col_stride.unsigned_abs()
    }

    /// Whether its elements need no widening for the accumulators.
    #[inline]
    pub(crate) fn has_accumulator_type(&self) -> bool {
        self.element == self.element.scalar()
    }

    /// Whether it has contiguous rows of the accumulator type, which kernels load and store as they are.
    #[inline]
    pub(crate) fn has_accumulator_rows(&self) -> bool {
        self.has_accumulator_type() && self.has_contiguous_rows()
    }
}

/// The value that alpha or beta has for an entry.
///
/// # Safety
/// If it is stored, it must be readable, hold `scalar`, and have exposed provenance.
#[inline]
pub unsafe fn scalar_of(arg: ScalarArg, scalar: ElementType, entry: u64) -> c64 {
    /// # Safety
    /// As for the caller.
    unsafe fn read<S: Scalar>(address: u64, index: usize) -> c64 {
        with_exposed_provenance::<S>(address as usize).add(index).read().to_c64()
    }
    match arg {
        ScalarArg::Fixed(value) => value,
        ScalarArg::Stored { address, per_entry } => {
            let index = if per_entry { entry as usize } else { 0 };
            match scalar {
                ElementType::F64 => read::<f64>(address, index),
                ElementType::C32 => read::<c32>(address, index),
                ElementType::C64 => read::<c64>(address, index),
                _ => read::<f32>(address, index),
            }
        }
    }
}

/// The start and the length of each chunk of `len`, where all but the last have `max`.
#[inline(always)]
pub fn chunks(len: usize, max: usize) -> impl Iterator<Item = (usize, usize)> {
    // `step_by` would divide.
    let mut next = 0;
    std::iter::from_fn(move || {
        let (first, chunk) = (next, max.min(len - next));
        next += chunk;
        (chunk > 0).then_some((first, chunk))
    })
}

/// The length, a multiple of `unit`, that cuts `len` into as few chunks as `max` would, but evenly.
pub fn even_chunk(len: usize, max: usize, unit: usize) -> usize {
    let max = (max / unit).max(1) * unit;
    len.div_ceil(len.div_ceil(max)).next_multiple_of(unit)
}
