//! Views to and from those of `ndarray`. The last two axes are the matrix, and any before them the batch.

use ndarray::{
    ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, DataMut, Dimension, Ix0, Ix1, Ix2, Ix3, Ix4, Ix5, Ix6, IxDyn,
    RawData, ShapeBuilder, StrideShape,
};
use oxgemm_core::Element;
use oxgemm_core::problem::{Axis, BATCH_AXES};

use super::{Strided, borrow, borrow_mut, fit};
use crate::error::{Error, error, require};
use crate::view::describe::Described;
use crate::view::erased::View;
use crate::view::layout::Layout;
use crate::view::mat::{MatMut, MatRef};
use crate::view::overlap;

/// The axes of `array`, innermost first. An empty one gets no strides, so that its axes always merge.
fn axes<T, D: Dimension>(array: &ArrayRef<T, D>) -> impl Iterator<Item = Axis> + Clone {
    let axis = |(&len, &stride)| Axis { len: len as u64, stride: if array.is_empty() { 0 } else { stride as i64 } };
    array.shape().iter().zip(array.strides()).rev().map(axis)
}

/// The layout of at most five `axes`, innermost first.
fn layout(mut axes: impl Iterator<Item = Axis>) -> Layout {
    let [cols, rows] = [axes.next(), axes.next()].map(|axis| axis.unwrap_or(Axis::UNIT));
    let matrix = Layout { rows, cols, ..Layout::row_major(1, 1) };
    axes.fold(matrix, |layout, axis| layout.batch(axis.len as usize, axis.stride as isize))
}

/// The layout of an `array` of any number of axes.
fn merged_layout<T, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Layout, Error> {
    let batch = fit(axes(array).skip(2), BATCH_AXES).ok_or_else(|| {
        error!(
            TooLarge,
            "an array of shape {:?} and strides {:?} has more than {BATCH_AXES} batch axes that do not merge; \
             make a call for each of `outer_iter`, or copy it with `as_standard_layout`",
            array.shape(),
            array.strides()
        )
    })?;
    let matrix = layout(axes(array).take(2));
    Ok(Layout { batch, batch_axes: BATCH_AXES, ..matrix })
}

/// The array of `view`'s elements, where `make` takes a shape with no negative stride and its lowest element.
fn array<S: RawData<Elem: Element>, D: Dimension>(
    view: &View<'_>,
    make: impl FnOnce(StrideShape<D>, *mut S::Elem) -> ArrayBase<S, D>,
) -> Result<ArrayBase<S, D>, Error> {
    let batch_axes = view.operand.batch.axes.iter().rposition(|axis| axis.len != 1).map_or(0, |last| last + 1);
    let count = D::NDIM.unwrap_or(2 + batch_axes);
    let Strided { first, mut lens, mut strides } = Strided::<S::Elem>::of(view, count.saturating_sub(2), "ndarray")?;
    if count == 1 && lens[0] == 1 {
        lens.swap(0, 1);
        strides.swap(0, 1);
    }
    require!(
        lens.iter().skip(count).all(|&len| len == 1),
        Mismatch,
        "{} needs more axes than an array of {count} has; use one of 2, or view a part",
        Described(&view.operand)
    );
    let (mut shape, mut steps, mut lowest) = (D::zeros(count), D::zeros(count), first);
    let own = (0..count).rev().zip(lens.into_iter().zip(strides).chain([(1, 1)]));
    for (axis, (len, stride)) in own.clone() {
        (shape[axis], steps[axis]) = (len, stride.unsigned_abs());
        lowest = lowest.wrapping_offset(stride.min(0) * (len as isize - 1));
    }
    let mut array = make(if lens.contains(&0) { shape.into() } else { shape.strides(steps) }, lowest);
    own.filter(|(_, (_, stride))| *stride < 0).for_each(|(axis, _)| array.invert_axis(ndarray::Axis(axis)));
    Ok(array)
}

/// `From` for every form of array in these dimension types, which have at most five axes.
macro_rules! from {
    ($($dimension:ty),*) => {$(
        impl<'a, T: Element> From<ArrayView<'a, T, $dimension>> for MatRef<'a, T> {
            fn from(array: ArrayView<'a, T, $dimension>) -> Self {
                // SAFETY: `array` borrows these elements.
                unsafe { borrow(array.as_ptr(), layout(axes(&array))) }
            }
        }

        impl<'a, T: Element> From<ArrayViewMut<'a, T, $dimension>> for MatMut<'a, T> {
            fn from(mut array: ArrayViewMut<'a, T, $dimension>) -> Self {
                // SAFETY: `array` borrows these elements exclusively.
                unsafe { borrow_mut(array.as_mut_ptr(), layout(axes(&array))) }
            }
        }

        references!(From, $dimension);
    )*};
}

/// `TryFrom` for every form of array in these dimension types.
macro_rules! try_from {
    ($($dimension:ty),*) => {$(
        /// More than three batch axes are an error, unless dropping those of length one and merging leaves three.
        impl<'a, T: Element> TryFrom<ArrayView<'a, T, $dimension>> for MatRef<'a, T> {
            type Error = Error;

            fn try_from(array: ArrayView<'a, T, $dimension>) -> Result<Self, Error> {
                // SAFETY: `array` borrows these elements.
                Ok(unsafe { borrow(array.as_ptr(), merged_layout(&array)?) })
            }
        }

        /// As for an `ArrayView`.
        impl<'a, T: Element> TryFrom<ArrayViewMut<'a, T, $dimension>> for MatMut<'a, T> {
            type Error = Error;

            fn try_from(mut array: ArrayViewMut<'a, T, $dimension>) -> Result<Self, Error> {
                // SAFETY: `array` borrows these elements exclusively.
                Ok(unsafe { borrow_mut(array.as_mut_ptr(), merged_layout(&array)?) })
            }
        }

        references!(TryFrom, $dimension);
    )*};
}

/// Converts each kind of reference to an array by way of its view.
macro_rules! references {
    ($trait:ident, $dimension:ty) => {
        references!($trait, MatRef, view, &'a ArrayRef<T, $dimension>);
        references!($trait, MatRef, view, &'a ArrayBase<S, $dimension, T>, Data);
        references!($trait, MatMut, view_mut, &'a mut ArrayRef<T, $dimension>);
        references!($trait, MatMut, view_mut, &'a mut ArrayBase<S, $dimension, T>, DataMut);
    };
    (From, $ours:ident, $view:ident, $reference:ty $(, $data:ident)?) => {
        impl<'a, T: Element $(, S: $data<Elem = T>)?> From<$reference> for $ours<'a, T> {
            fn from(array: $reference) -> Self {
                array.$view().into()
            }
        }
    };
    (TryFrom, $ours:ident, $view:ident, $reference:ty $(, $data:ident)?) => {
        /// As for an `ArrayView`.
        impl<'a, T: Element $(, S: $data<Elem = T>)?> TryFrom<$reference> for $ours<'a, T> {
            type Error = Error;

            fn try_from(array: $reference) -> Result<Self, Error> {
                array.$view().try_into()
            }
        }
    };
}

from!(Ix0, Ix1, Ix2, Ix3, Ix4, Ix5);
try_from!(Ix6, IxDyn);

/// One axis takes a row or a column, and `IxDyn` has the view's own axes. Batch axes merge where there are too few.
///
/// A conjugated view or a list is an error, and so is a view that needs more axes.
impl<'a, T: Element, D: Dimension> TryFrom<MatRef<'a, T>> for ArrayView<'a, T, D> {
    type Error = Error;

    fn try_from(matrix: MatRef<'a, T>) -> Result<Self, Error> {
        // SAFETY: `matrix` borrows these elements.
        array(&matrix.view, |shape, lowest: *mut T| unsafe { Self::from_shape_ptr(shape, lowest) })
    }
}

/// As for a [`MatRef`]. Axes that interleave, such as strides of 2 and 3, are an error too.
impl<'a, T: Element, D: Dimension> TryFrom<MatMut<'a, T>> for ArrayViewMut<'a, T, D> {
    type Error = Error;

    fn try_from(matrix: MatMut<'a, T>) -> Result<Self, Error> {
        matrix.view.check_writable()?;
        require!(
            overlap::has_nested_axes(&matrix.view.operand),
            InvalidArgument,
            "ndarray cannot write {}, whose axes interleave; use a read-only view",
            Described(&matrix.view.operand)
        );
        // SAFETY: `matrix` borrows these elements exclusively, and no two of them coincide.
        array(&matrix.view, |shape, lowest| unsafe { Self::from_shape_ptr(shape, lowest) })
    }
}
