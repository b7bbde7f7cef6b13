//! Views to and from those of `nalgebra`.

use nalgebra::{Dim, Dyn, Matrix, MatrixView, MatrixViewMut, RawStorage, RawStorageMut, ViewStorage, ViewStorageMut};

use super::Strided;
use crate::error::require;
use crate::view::{Described, View};
use crate::{Element, Error, MatMut, MatRef};

/// Something of the rows, and the same of the columns.
type Pair = (Dyn, Dyn);

fn parts<T, R: Dim, C: Dim>(storage: &impl RawStorage<T, R, C>) -> Strided<T> {
    let ((rows, cols), (row_stride, col_stride)) = (storage.shape(), storage.strides());
    let strides = [0, row_stride.value(), col_stride.value()].map(usize::cast_signed);
    Strided { first: storage.ptr().cast_mut(), lens: [1, rows.value(), cols.value()], strides }
}

fn parts_mut<T, R: Dim, C: Dim>(storage: &mut impl RawStorageMut<T, R, C>) -> Strided<T> {
    let Strided { lens, strides, .. } = parts(storage);
    Strided { first: storage.ptr_mut(), lens, strides }
}

/// The first element of `view`, and then its shape and its strides.
fn dynamic<T: Element>(view: &View<'_>) -> Result<(*mut T, [Pair; 2]), Error> {
    let Strided { first, lens, strides } = Strided::of(view, 2, "nalgebra")?;
    require!(
        strides.iter().all(|&stride| stride >= 0),
        InvalidArgument,
        "nalgebra has no negative strides, so it cannot view {}; copy that with `Geam::copy`",
        Described(&view.operand)
    );
    Ok((first, [lens, strides.map(isize::cast_unsigned)].map(|[_, rows, cols]| (Dyn(rows), Dyn(cols)))))
}

impl<'a, T: Element, R: Dim, C: Dim, S: RawStorage<T, R, C>> From<&'a Matrix<T, R, C, S>> for MatRef<'a, T> {
    fn from(matrix: &'a Matrix<T, R, C, S>) -> Self {
        // SAFETY: these elements are borrowed with `matrix`.
        Self::wrap(unsafe { parts(&matrix.data).into_view() })
    }
}

impl<'a, T: Element, R: Dim, C: Dim, S: RawStorageMut<T, R, C>> From<&'a mut Matrix<T, R, C, S>> for MatMut<'a, T> {
    fn from(matrix: &'a mut Matrix<T, R, C, S>) -> Self {
        // SAFETY: these elements are borrowed with `matrix`, and no two of them coincide.
        Self::wrap(unsafe { parts_mut(&mut matrix.data).into_view() })
    }
}

impl<'a, T: Element, R: Dim, C: Dim, U: Dim, V: Dim> From<MatrixView<'a, T, R, C, U, V>> for MatRef<'a, T> {
    fn from(matrix: MatrixView<'a, T, R, C, U, V>) -> Self {
        // SAFETY: `matrix` borrows these elements.
        Self::wrap(unsafe { parts(&matrix.data).into_view() })
    }
}

impl<'a, T: Element, R: Dim, C: Dim, U: Dim, V: Dim> From<MatrixViewMut<'a, T, R, C, U, V>> for MatMut<'a, T> {
    fn from(mut matrix: MatrixViewMut<'a, T, R, C, U, V>) -> Self {
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        Self::wrap(unsafe { parts_mut(&mut matrix.data).into_view() })
    }
}

/// A batch, a conjugated view or a negative stride is an error.
impl<'a, T: Element> TryFrom<MatRef<'a, T>> for MatrixView<'a, T, Dyn, Dyn, Dyn, Dyn> {
    type Error = Error;

    fn try_from(matrix: MatRef<'a, T>) -> Result<Self, Error> {
        let (first, [shape, strides]) = dynamic::<T>(&matrix.view)?;
        // SAFETY: `matrix` borrows these elements.
        Ok(Self::from_data(unsafe { ViewStorage::from_raw_parts(first, shape, strides) }))
    }
}

/// A batch or a negative stride is an error.
impl<'a, T: Element> TryFrom<MatMut<'a, T>> for MatrixViewMut<'a, T, Dyn, Dyn, Dyn, Dyn> {
    type Error = Error;

    fn try_from(matrix: MatMut<'a, T>) -> Result<Self, Error> {
        let (first, [shape, strides]) = dynamic(&matrix.view)?;
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        Ok(Self::from_data(unsafe { ViewStorageMut::from_raw_parts(first, shape, strides) }))
    }
}
