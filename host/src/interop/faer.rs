//! Views to and from those of `faer`.

use faer::traits::ComplexConj;
use num_complex::Complex;

use super::Strided;
use crate::{Element, Error, MatMut, MatRef};

fn parts<T>(matrix: faer::MatRef<'_, T>) -> Strided<T> {
    let (lens, strides) = ([1, matrix.nrows(), matrix.ncols()], [0, matrix.row_stride(), matrix.col_stride()]);
    Strided { first: matrix.as_ptr().cast_mut(), lens, strides }
}

impl<'a, T: Element> From<faer::MatRef<'a, T>> for MatRef<'a, T> {
    fn from(matrix: faer::MatRef<'a, T>) -> Self {
        // SAFETY: `matrix` borrows these elements.
        Self::wrap(unsafe { parts(matrix).into_view() })
    }
}

/// What `conjugate` and `adjoint` give.
impl<'a, R> From<faer::MatRef<'a, ComplexConj<R>>> for MatRef<'a, Complex<R>>
where
    Complex<R>: Element,
{
    fn from(matrix: faer::MatRef<'a, ComplexConj<R>>) -> Self {
        let Strided { first, lens, strides } = parts(matrix);
        // SAFETY: `matrix` borrows these elements, each of which is stored as the `Complex` that it conjugates.
        Self::wrap(unsafe { Strided { first: first.cast::<Complex<R>>(), lens, strides }.into_view() }).conj()
    }
}

impl<'a, T: Element> From<faer::MatMut<'a, T>> for MatMut<'a, T> {
    fn from(matrix: faer::MatMut<'a, T>) -> Self {
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        Self::wrap(unsafe { Strided { first: matrix.as_ptr_mut(), ..parts(matrix.as_ref()) }.into_view() })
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
        let Strided { first, lens, strides } = Strided::<T>::of(&matrix.view, 2, "faer")?;
        // SAFETY: `matrix` borrows these elements.
        Ok(unsafe { Self::from_raw_parts(first, lens[1], lens[2], strides[1], strides[2]) })
    }
}

/// A batch is an error.
impl<'a, T: Element> TryFrom<MatMut<'a, T>> for faer::MatMut<'a, T> {
    type Error = Error;

    fn try_from(matrix: MatMut<'a, T>) -> Result<Self, Error> {
        let Strided { first, lens, strides } = Strided::of(&matrix.view, 2, "faer")?;
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        Ok(unsafe { Self::from_raw_parts_mut(first, lens[1], lens[2], strides[1], strides[2]) })
    }
}
