//! Views to and from those of `nalgebra`.

use nalgebra::{Dim, Dyn, Matrix, MatrixView, MatrixViewMut, RawStorage, RawStorageMut, ViewStorage, ViewStorageMut};
use oxgemm_core::Element;

use super::{Strided, borrow, borrow_mut};
use crate::error::{Error, require};
use crate::view::describe::Described;
use crate::view::erased::View;
use crate::view::layout::Layout;
use crate::view::mat::{MatMut, MatRef};

/// Something of the rows, and the same of the columns.
type Pair = (Dyn, Dyn);

fn layout<T, R: Dim, C: Dim>(storage: &impl RawStorage<T, R, C>) -> Layout {
    let ((rows, cols), (row_stride, col_stride)) = (storage.shape(), storage.strides());
    Layout::strided(rows.value(), cols.value(), row_stride.value().cast_signed(), col_stride.value().cast_signed())
}

/// The first element of `view`, and then its shape and its strides.
fn dynamic<T: Element>(view: &View<'_>) -> Result<(*mut T, [Pair; 2]), Error> {
    let Strided { first, lens, strides } = Strided::of(view, 0, "nalgebra")?;
    require!(
        strides.iter().all(|&stride| stride >= 0),
        InvalidArgument,
        "nalgebra has no negative strides, so it cannot view {}; copy that with `Geam::copy`",
        Described(&view.operand)
    );
    // Its iterators find the end of a column by address, so they would take the start for the end and overrun.
    require!(
        strides[1] != 0 || lens.contains(&0),
        InvalidArgument,
        "nalgebra cannot iterate with a row stride of zero, so it cannot view {}; copy that with `Geam::copy`",
        Described(&view.operand)
    );
    Ok((first, [lens, strides.map(isize::cast_unsigned)].map(|[cols, rows, ..]| (Dyn(rows), Dyn(cols)))))
}

impl<'a, T: Element, R: Dim, C: Dim, S: RawStorage<T, R, C>> From<&'a Matrix<T, R, C, S>> for MatRef<'a, T> {
    fn from(matrix: &'a Matrix<T, R, C, S>) -> Self {
        // SAFETY: these elements are borrowed with `matrix`.
        unsafe { borrow(matrix.data.ptr(), layout(&matrix.data)) }
    }
}

impl<'a, T: Element, R: Dim, C: Dim, S: RawStorageMut<T, R, C>> From<&'a mut Matrix<T, R, C, S>> for MatMut<'a, T> {
    fn from(matrix: &'a mut Matrix<T, R, C, S>) -> Self {
        let layout = layout(&matrix.data);
        // SAFETY: these elements are borrowed exclusively with `matrix`.
        unsafe { borrow_mut(matrix.data.ptr_mut(), layout) }
    }
}

impl<'a, T: Element, R: Dim, C: Dim, U: Dim, V: Dim> From<MatrixView<'a, T, R, C, U, V>> for MatRef<'a, T> {
    fn from(matrix: MatrixView<'a, T, R, C, U, V>) -> Self {
        // SAFETY: `matrix` borrows these elements.
        unsafe { borrow(matrix.data.ptr(), layout(&matrix.data)) }
    }
}

impl<'a, T: Element, R: Dim, C: Dim, U: Dim, V: Dim> From<MatrixViewMut<'a, T, R, C, U, V>> for MatMut<'a, T> {
    fn from(mut matrix: MatrixViewMut<'a, T, R, C, U, V>) -> Self {
        let layout = layout(&matrix.data);
        // SAFETY: `matrix` borrows these elements exclusively.
        unsafe { borrow_mut(matrix.data.ptr_mut(), layout) }
    }
}

/// A batch, a conjugated view, a negative stride or a row stride of zero is an error.
///
/// nalgebra 0.35 can leave the bounds of any strided view, its own included: in `axpy` and on the left of a product
/// unless the row stride is one, and in an element iterator that is advanced from both ends. `clone_owned` it for
/// those.
impl<'a, T: Element> TryFrom<MatRef<'a, T>> for MatrixView<'a, T, Dyn, Dyn, Dyn, Dyn> {
    type Error = Error;

    fn try_from(matrix: MatRef<'a, T>) -> Result<Self, Error> {
        let (first, [shape, strides]) = dynamic::<T>(&matrix.view)?;
        // SAFETY: `matrix` borrows these elements.
        Ok(Self::from_data(unsafe { ViewStorage::from_raw_parts(first, shape, strides) }))
    }
}

/// As for a [`MatRef`].
impl<'a, T: Element> TryFrom<MatMut<'a, T>> for MatrixViewMut<'a, T, Dyn, Dyn, Dyn, Dyn> {
    type Error = Error;

    fn try_from(matrix: MatMut<'a, T>) -> Result<Self, Error> {
        matrix.view.check_writable()?;
        let (first, [shape, strides]) = dynamic(&matrix.view)?;
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        Ok(Self::from_data(unsafe { ViewStorageMut::from_raw_parts(first, shape, strides) }))
    }
}
