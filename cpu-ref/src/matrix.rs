//! One entry of an operand, with its type as a value, so that the loops around the kernels are compiled once.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use oxgemm_core::problem::{Axis, Operand, ScalarArg};
use oxgemm_core::{ElementType, Scalar, c32, c64};

/// What lies below and to the right of one element of a matrix.
///
/// It never becomes a reference or a slice: the gaps may be another thread's, and C may be uninitialised.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    pub(crate) corner: *mut u8,
    /// In bytes.
    pub(crate) row_stride: isize,
    pub(crate) col_stride: isize,
    pub(crate) element: ElementType,
    pub(crate) conjugate: bool,
}

// SAFETY: it is only an address, which each user vouches for.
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
        let corner = with_exposed_provenance_mut(operand.address as usize);
        Self { corner, row_stride, col_stride, element: operand.element, conjugate: operand.conjugate }
    }

    /// One of `operand`'s entries.
    #[inline]
    pub(crate) fn entry(operand: &Operand<'_>, entry: u64) -> Self {
        Self { corner: with_exposed_provenance_mut(operand.entry_address(entry) as usize), ..Self::new(operand) }
    }

    /// Contiguous rows, `pitch` bytes apart.
    #[inline]
    pub(crate) fn rows_at(corner: *mut u8, element: ElementType, pitch: usize) -> Self {
        Self { corner, row_stride: pitch as isize, col_stride: element.size() as isize, element, conjugate: false }
    }

    /// The address of an element, which need not exist.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, col: usize) -> *mut u8 {
        let [down, across] =
            [(row as isize).wrapping_mul(self.row_stride), (col as isize).wrapping_mul(self.col_stride)];
        self.corner.wrapping_offset(down.wrapping_add(across))
    }

    /// The matrix without its first `rows` and `cols`.
    #[inline]
    pub(crate) fn skip(&self, rows: usize, cols: usize) -> Self {
        Self { corner: self.at(rows, cols), ..*self }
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

    /// Whether it holds the type of its own sums, which the 16-bit types do not.
    #[inline]
    pub(crate) fn is_wide(&self) -> bool {
        self.element == self.element.scalar()
    }

    /// Whether kernels can read and write it as vectors of sums.
    #[inline]
    pub(crate) fn is_rows_of_sums(&self) -> bool {
        self.is_wide() && self.has_contiguous_rows()
    }
}

/// The value that `weight` has for an entry.
///
/// # Safety
/// If it is stored, it must be readable, hold `scalar`, and have exposed provenance.
#[inline]
pub unsafe fn scalar_of(weight: ScalarArg, scalar: ElementType, entry: u64) -> c64 {
    /// # Safety
    /// As for the caller.
    unsafe fn read<S: Scalar>(address: u64, index: usize) -> c64 {
        with_exposed_provenance::<S>(address as usize).add(index).read().to_c64()
    }
    match weight {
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

/// The start and the length of each piece of `len`, where all but the last have `most`.
#[inline(always)]
pub fn pieces(len: usize, most: usize) -> impl Iterator<Item = (usize, usize)> {
    // `step_by` would divide.
    let mut next = 0;
    std::iter::from_fn(move || {
        let (first, own) = (next, most.min(len - next));
        next += own;
        (own > 0).then_some((first, own))
    })
}

/// The length, a multiple of `unit`, that cuts `len` into as few pieces as `most` would, but evenly.
pub fn even_piece(len: usize, most: usize, unit: usize) -> usize {
    let most = (most / unit).max(1) * unit;
    len.div_ceil(len.div_ceil(most)).next_multiple_of(unit)
}
