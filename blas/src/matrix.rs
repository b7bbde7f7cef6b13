//! A matrix as a BLAS call gives it.

use std::ops::Range;

use oxgemm::{Error, Layout, MatMut, MatRef};

use crate::number::Number;

/// Its elements need not exist until it becomes a view, since a routine may have no use for them.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub first: *mut T,
    pub shape: [usize; 2],
    pub strides: [isize; 2],
    pub is_conjugated: bool,
}

impl<T: Number> Matrix<T> {
    #[inline]
    pub fn t(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline]
    pub fn conjugated_if(self, conjugate: bool) -> Self {
        Self { is_conjugated: self.is_conjugated ^ conjugate, ..self }
    }

    pub fn at(self, row: usize, col: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.strides[0] + col as isize * self.strides[1])
    }

    pub fn block(self, rows: &Range<usize>, cols: &Range<usize>) -> Self {
        Self { first: self.at(rows.start, cols.start), shape: [rows.len(), cols.len()], ..self }
    }

    #[inline]
    pub fn layout(self) -> Layout {
        Layout::strided(self.shape[0], self.shape[1], self.strides[0], self.strides[1])
    }

    #[inline]
    pub unsafe fn view<'a>(self) -> Result<MatRef<'a, T>, Error> {
        self.view_as(self.layout())
    }

    /// A view with another `layout`, from the same first element.
    #[inline]
    pub unsafe fn view_as<'a>(self, layout: Layout) -> Result<MatRef<'a, T>, Error> {
        MatRef::from_raw_parts(self.first, layout).map(|view| if self.is_conjugated { view.conj() } else { view })
    }

    #[inline]
    pub unsafe fn view_mut<'a>(self) -> Result<MatMut<'a, T>, Error> {
        MatMut::from_raw_parts(self.first, self.layout())
    }
}

/// The factors of a product, with no depth if `alpha` drops them. They may then be null.
#[inline]
pub fn factors<T: Number>(alpha: T, mut a: Matrix<T>, mut b: Matrix<T>) -> [Matrix<T>; 2] {
    if alpha.is(0.0) {
        (a.shape[1], b.shape[0]) = (0, 0);
    }
    [a, b]
}
