//! Views to and from those of `faer`.

use faer::traits::ComplexConj;
use num_complex::Complex;
use oxgemm_core::Element;

use super::{Strided, borrow, borrow_mut};
use crate::error::Error;
use crate::view::layout::Layout;
use crate::view::mat::{MatMut, MatRef};

fn layout<T>(matrix: faer::MatRef<'_, T>) -> Layout {
    Layout::strided(matrix.nrows(), matrix.ncols(), matrix.row_stride(), matrix.col_stride())
}

impl<'a, T: Element> From<faer::MatRef<'a, T>> for MatRef<'a, T> {
    fn from(matrix: faer::MatRef<'a, T>) -> Self {
        // SAFETY: `matrix` borrows these elements.
        unsafe { borrow(matrix.as_ptr(), layout(matrix)) }
    }
}

/// What `conjugate` and `adjoint` give.
impl<'a, R> From<faer::MatRef<'a, ComplexConj<R>>> for MatRef<'a, Complex<R>>
where
    Complex<R>: Element,
{
    fn from(matrix: faer::MatRef<'a, ComplexConj<R>>) -> Self {
        // SAFETY: `matrix` borrows these elements, each of which is stored as the `Complex` that it conjugates.
        unsafe { borrow(matrix.as_ptr().cast(), layout(matrix)) }.conj()
    }
}

impl<'a, T: Element> From<faer::MatMut<'a, T>> for MatMut<'a, T> {
    fn from(matrix: faer::MatMut<'a, T>) -> Self {
        // SAFETY: `matrix` borrows these elements exclusively.
        unsafe { borrow_mut(matrix.as_ptr_mut(), layout(matrix.as_ref())) }
    }
}

impl<'a, T: Element> From<&'a faer::Mat<T>> for MatRef<'a, T> {
    fn from(matrix: &'a faer::Mat<T>) -> Self {
        matrix.as_ref().into()
    }
}

impl<'a, T: Element> From<&'a mut faer::Mat<T>> for MatMut<'a, T> {
    fn from(matrix: &'a mut faer::Mat<T>) -> Self {
        matrix.as_mut().into()
    }
}

/// A batch or a conjugated view is an error.
impl<'a, T: Element> TryFrom<MatRef<'a, T>> for faer::MatRef<'a, T> {
    type Error = Error;

    fn try_from(matrix: MatRef<'a, T>) -> Result<Self, Error> {
        let Strided { first, lens, strides } = Strided::<T>::of(&matrix.view, 0, "faer")?;
        // SAFETY: `matrix` borrows these elements.
        Ok(unsafe { Self::from_raw_parts(first, lens[1], lens[0], strides[1], strides[0]) })
    }
}

/// A batch is an error.
impl<'a, T: Element> TryFrom<MatMut<'a, T>> for faer::MatMut<'a, T> {
    type Error = Error;

    fn try_from(matrix: MatMut<'a, T>) -> Result<Self, Error> {
        matrix.view.check_writable()?;
        let Strided { first, lens, strides } = Strided::of(&matrix.view, 0, "faer")?;
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        Ok(unsafe { Self::from_raw_parts_mut(first, lens[1], lens[0], strides[1], strides[0]) })
    }
}
