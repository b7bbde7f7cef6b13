//! Typed views of matrices.

use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::slice;

use oxgemm_core::Storable;

use super::erased::View;
use super::layout::Layout;
use super::members;
use super::storage::{Host, OnGpu, Storage, StorageMut};
use crate::error::Error;

/// A read-only view of one matrix, or of a batch of equal shape, in [`Host`] memory or [`OnGpu`].
///
/// Any strides will do: padded, negative, zero or overlapping. Transposing and conjugating cost nothing.
#[derive(Debug)]
#[repr(transparent)]
pub struct MatRef<'a, T, S = Host> {
    pub(crate) view: View<'a>,
    borrow: PhantomData<(&'a T, S)>,
}

/// A mutable view of one matrix, or of a batch of equal shape, in [`Host`] memory or [`OnGpu`].
///
/// Its constructors refuse a layout exactly when two of its elements coincide, within a matrix or across the batch.
/// `From` cannot refuse another crate's view, so there the error comes from any call that would write some of it.
#[derive(Debug)]
#[repr(transparent)]
pub struct MatMut<'a, T, S = Host> {
    pub(crate) view: View<'a>,
    borrow: PhantomData<(&'a mut T, S)>,
}

impl<T, S> Clone for MatRef<'_, T, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S> Copy for MatRef<'_, T, S> {}

impl<'a, T, S> MatRef<'a, T, S> {
    #[inline]
    pub(crate) fn wrap(view: View<'a>) -> Self {
        Self { view, borrow: PhantomData }
    }

    /// The number of rows of each entry.
    pub fn rows(&self) -> usize {
        self.view.operand.rows.len as usize
    }

    /// The number of columns of each entry.
    pub fn cols(&self) -> usize {
        self.view.operand.cols.len as usize
    }

    /// The transpose.
    #[must_use]
    #[inline]
    pub fn t(self) -> Self {
        Self::wrap(self.view.transposed())
    }

    /// The complex conjugate, which for real types is the view itself.
    #[must_use]
    #[inline]
    pub fn conj(self) -> Self {
        Self::wrap(self.view.conjugated())
    }

    /// The conjugate transpose.
    #[must_use]
    #[inline]
    pub fn h(self) -> Self {
        self.t().conj()
    }

    /// Some rows and columns of every entry. A range outside the view is an error.
    pub fn submatrix(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self, Error> {
        self.view.submatrix(rows, cols).map(Self::wrap)
    }
}

impl<'a, T: Storable, S> MatRef<'a, T, S> {
    /// Views `data` through `layout`. An element outside `data` is an error.
    #[inline(always)]
    pub fn new<D: Storage<T, S> + ?Sized>(data: &'a D, layout: Layout) -> Result<Self, Error> {
        View::within(data.lend_region(), T::ELEMENT_TYPE, layout, None).map(Self::wrap)
    }

    /// A batch with `layout` repeated at each of `offsets`, which add to its own offset.
    ///
    /// If the layout is a batch already, the list is one more axis, outside the others.
    pub fn at_offsets<D: Storage<T, S> + ?Sized>(
        data: &'a D,
        layout: Layout,
        offsets: &'a [usize],
    ) -> Result<Self, Error> {
        View::within(data.lend_region(), T::ELEMENT_TYPE, layout, Some(offsets)).map(Self::wrap)
    }

    /// A batch of separate `views`, which may lie in different buffers. They still run in one launch.
    ///
    /// All must have the same shape, strides and conjugation, or the error names the first that does not. They may be
    /// strided batches, and the list is then one more axis, outside the others. They may not be lists themselves.
    ///
    /// ```
    /// use oxgemm::{Cpu, Geam, Layout, MatMut, MatRef};
    ///
    /// let (row, mut x, mut y) = (Layout::row_major(1, 2), [0.0f32; 2], vec![0.0f32; 2]);
    /// let inputs = [MatRef::new(&[1.0f32, 2.0], row)?, MatRef::new(&[3.0f32, 4.0], row)?];
    /// let mut outputs = [MatMut::new(&mut x, row)?, MatMut::new(&mut y, row)?];
    /// let (a, c) = (MatRef::from_views(&inputs)?, MatMut::from_views(&mut outputs)?);
    /// Geam::copy(a, c).alphas(&[10.0, -1.0]).run(&Cpu::new())?;
    /// assert_eq!((x, y), ([10.0, 20.0], vec![-3.0, -4.0]));
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    pub fn from_views(views: &'a [MatRef<'a, T, S>]) -> Result<Self, Error> {
        // SAFETY: `MatRef` is a transparent wrapper of `View`.
        let views = unsafe { slice::from_raw_parts(views.as_ptr().cast(), views.len()) };
        members::join(views, T::ELEMENT_TYPE).map(Self::wrap)
    }
}

impl<T: Storable> MatRef<'_, T, Host> {
    /// Views the elements that `layout` places around `ptr`, its index 0. The gaps between them are not borrowed.
    ///
    /// A null or misaligned pointer is an error, unless the layout is empty.
    ///
    /// # Safety
    /// The elements must lie in one allocation, and be initialised and unchanged for as long as the view is used.
    #[inline(always)]
    pub unsafe fn from_raw_parts(ptr: *const T, layout: Layout) -> Result<Self, Error> {
        View::raw(ptr.expose_provenance() as u64, align_of::<T>(), T::ELEMENT_TYPE, layout).map(Self::wrap)
    }
}

impl<T: Storable> MatRef<'_, T, OnGpu> {
    /// Views the elements that `layout` places around `address`, its index 0, in a GPU's memory.
    ///
    /// A null or misaligned address is an error, unless the layout is empty.
    ///
    /// # Safety
    /// The GPU that runs a call must be able to read the elements. They must be initialised before the call's turn in
    /// the stream, and stay valid and unchanged until its work ends, which is after `run` returns.
    pub unsafe fn from_device_ptr(address: u64, layout: Layout) -> Result<Self, Error> {
        View::raw(address, align_of::<T>(), T::ELEMENT_TYPE, layout).map(Self::wrap)
    }

    /// A batch with `layout` repeated at each of `count` 64-bit pointers, which lie at address `pointers` on the GPU.
    ///
    /// The host never reads them, so earlier work in the stream may write them. `alignment` is a power of two, in
    /// bytes, that divides every pointer. From 16 up the fastest kernels can run. One too small for `T` is an error.
    ///
    /// If the layout is a batch already, the pointers are one more axis, outside the others.
    ///
    /// # Safety
    /// The pointers must have that alignment. They, and the elements that they lead to, must be as
    /// [`from_device_ptr`](Self::from_device_ptr) requires of elements.
    pub unsafe fn from_device_ptrs(
        pointers: u64,
        count: usize,
        alignment: usize,
        layout: Layout,
    ) -> Result<Self, Error> {
        View::pointers::<T>(pointers, count, alignment, layout).map(Self::wrap)
    }
}

impl<'a, T, S> MatMut<'a, T, S> {
    #[inline]
    pub(crate) fn wrap(view: View<'a>) -> Self {
        Self { view, borrow: PhantomData }
    }

    /// The number of rows of each entry.
    pub fn rows(&self) -> usize {
        self.as_ref().rows()
    }

    /// The number of columns of each entry.
    pub fn cols(&self) -> usize {
        self.as_ref().cols()
    }

    /// A shorter borrow of the same elements, so that this view can be used again after a call.
    #[inline]
    pub fn reborrow(&mut self) -> MatMut<'_, T, S> {
        MatMut::wrap(self.view)
    }

    /// A read-only view of the same elements.
    #[inline]
    pub fn as_ref(&self) -> MatRef<'_, T, S> {
        MatRef::wrap(self.view)
    }

    /// The transpose.
    #[must_use]
    #[inline]
    pub fn t(self) -> Self {
        Self::wrap(self.view.transposed())
    }

    /// Some rows and columns of every entry. A range outside the view is an error.
    pub fn submatrix(self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self, Error> {
        self.view.submatrix(rows, cols).map(Self::wrap)
    }

    /// The rows before `row`, and the rest, of every entry. A `row` past the end is an error.
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self), Error> {
        Ok((Self::wrap(self.view.submatrix(..row, ..)?), self.submatrix(row.., ..)?))
    }

    /// The columns before `col`, and the rest, of every entry. A `col` past the end is an error.
    pub fn split_at_col(self, col: usize) -> Result<(Self, Self), Error> {
        Ok((Self::wrap(self.view.submatrix(.., ..col)?), self.submatrix(.., col..)?))
    }
}

impl<'a, T: Storable, S> MatMut<'a, T, S> {
    /// Views `data` through `layout`. An element outside `data`, or two in one place, is an error.
    #[inline(always)]
    pub fn new<D: StorageMut<T, S> + ?Sized>(data: &'a mut D, layout: Layout) -> Result<Self, Error> {
        View::within(data.lend_region_mut(), T::ELEMENT_TYPE, layout, None)?.exclusive().map(Self::wrap)
    }

    /// As [`MatRef::at_offsets`]. Entries may interleave, but two that share an element are an error.
    pub fn at_offsets<D: StorageMut<T, S> + ?Sized>(
        data: &'a mut D,
        layout: Layout,
        offsets: &'a [usize],
    ) -> Result<Self, Error> {
        View::within(data.lend_region_mut(), T::ELEMENT_TYPE, layout, Some(offsets))?.exclusive().map(Self::wrap)
    }

    /// As [`MatRef::from_views`]. Two that share an element, as only raw views can, are an error.
    pub fn from_views(views: &'a mut [MatMut<'_, T, S>]) -> Result<Self, Error> {
        // SAFETY: `MatMut` is a transparent wrapper of `View`, and the result keeps the views borrowed mutably.
        let views = unsafe { slice::from_raw_parts(views.as_ptr().cast(), views.len()) };
        let view = members::join(views, T::ELEMENT_TYPE)?;
        members::check_apart(views).map(|()| Self::wrap(view))
    }
}

impl<T: Storable> MatMut<'_, T, Host> {
    /// As [`MatRef::from_raw_parts`]. Two elements in one place are an error.
    ///
    /// # Safety
    /// The elements must lie in one allocation, and nothing else may use them for as long as the view is used. If they
    /// are uninitialised, the view's first use must overwrite them without reading them: as C, with `beta = 0`.
    #[inline(always)]
    pub unsafe fn from_raw_parts(ptr: *mut T, layout: Layout) -> Result<Self, Error> {
        View::raw(ptr.expose_provenance() as u64, align_of::<T>(), T::ELEMENT_TYPE, layout)?.exclusive().map(Self::wrap)
    }
}

impl<T: Storable> MatMut<'_, T, OnGpu> {
    /// As [`MatRef::from_device_ptr`]. Two elements in one place are an error.
    ///
    /// # Safety
    /// The GPU that runs a call must be able to write the elements. They must stay valid, and unused by anything else,
    /// until the call's work ends. If they are uninitialised, the view's first use must overwrite them.
    pub unsafe fn from_device_ptr(address: u64, layout: Layout) -> Result<Self, Error> {
        View::raw(address, align_of::<T>(), T::ELEMENT_TYPE, layout)?.exclusive().map(Self::wrap)
    }

    /// As [`MatRef::from_device_ptrs`]. Two elements of the layout in one place are an error.
    ///
    /// # Safety
    /// The pointers must be as [`MatRef::from_device_ptrs`] requires, and their elements as
    /// [`from_device_ptr`](Self::from_device_ptr) does. No two entries may share an element, which cannot be checked.
    pub unsafe fn from_device_ptrs(
        pointers: u64,
        count: usize,
        alignment: usize,
        layout: Layout,
    ) -> Result<Self, Error> {
        View::pointers::<T>(pointers, count, alignment, layout)?.exclusive().map(Self::wrap)
    }
}
