//! Views to and from those of `ndarray`. Of three axes, the first is the batch.

use ndarray::{
    ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Axis, Data, DataMut, Dimension, Ix2, Ix3, RawData, ShapeBuilder,
    StrideShape,
};

use super::{Strided, borrow, borrow_mut};
use crate::error::require;
use crate::view::{Described, View};
use crate::{Element, Error, Layout, MatMut, MatRef, overlap};

fn layout<T, D: Dimension>(array: &ArrayRef<T, D>) -> Layout {
    let mut axes = array.shape().iter().copied().zip(array.strides().iter().copied()).rev();
    let [cols, rows] = [axes.next(), axes.next()].map(|axis| axis.unwrap_or((1, 0)));
    axes.fold(Layout::strided(rows.0, cols.0, rows.1, cols.1), |layout, (len, stride)| layout.batch(len, stride))
}

/// The array of `view`'s elements, where `make` takes a shape with no negative stride and its lowest element.
fn array<S: RawData<Elem: Element>, D: Dimension>(
    view: &View<'_>,
    axes: usize,
    make: impl FnOnce(StrideShape<D>, *mut S::Elem) -> ArrayBase<S, D>,
) -> Result<ArrayBase<S, D>, Error> {
    let Strided { first, lens, strides } = Strided::<S::Elem>::of(view, axes, "ndarray")?;
    let (lens, strides, mut shape, mut steps) = (&lens[3 - axes..], &strides[3 - axes..], D::default(), D::default());
    let mut lowest = first;
    for axis in 0..axes {
        (shape[axis], steps[axis]) = (lens[axis], strides[axis].unsigned_abs());
        lowest = lowest.wrapping_offset(strides[axis].min(0) * (lens[axis] as isize - 1));
    }
    let mut array = make(if lens.contains(&0) { shape.into() } else { shape.strides(steps) }, lowest);
    (0..axes).filter(|&axis| strides[axis] < 0).for_each(|axis| array.invert_axis(Axis(axis)));
    Ok(array)
}

macro_rules! conversions {
    ($($dimension:ty: $axes:literal),*) => {$(
        impl<'a, T: Element> From<ArrayView<'a, T, $dimension>> for MatRef<'a, T> {
            fn from(array: ArrayView<'a, T, $dimension>) -> Self {
                // SAFETY: `array` borrows these elements.
                unsafe { borrow(array.as_ptr(), layout(&array)) }
            }
        }

        impl<'a, T: Element> From<ArrayViewMut<'a, T, $dimension>> for MatMut<'a, T> {
            fn from(mut array: ArrayViewMut<'a, T, $dimension>) -> Self {
                // SAFETY: `array` borrows these elements exclusively.
                unsafe { borrow_mut(array.as_mut_ptr(), layout(&array)) }
            }
        }

        impl<'a, T: Element, S: Data<Elem = T>> From<&'a ArrayBase<S, $dimension, T>> for MatRef<'a, T> {
            fn from(array: &'a ArrayBase<S, $dimension, T>) -> Self {
                array.view().into()
            }
        }

        impl<'a, T: Element, S: DataMut<Elem = T>> From<&'a mut ArrayBase<S, $dimension, T>> for MatMut<'a, T> {
            fn from(array: &'a mut ArrayBase<S, $dimension, T>) -> Self {
                array.view_mut().into()
            }
        }

        /// A conjugated view is an error. So is a batch, unless there is an axis for it and its entries are evenly spaced.
        impl<'a, T: Element> TryFrom<MatRef<'a, T>> for ArrayView<'a, T, $dimension> {
            type Error = Error;

            fn try_from(matrix: MatRef<'a, T>) -> Result<Self, Error> {
                // SAFETY: `matrix` borrows these elements.
                array(&matrix.view, $axes, |shape, lowest: *mut T| unsafe { Self::from_shape_ptr(shape, lowest) })
            }
        }

        /// As for a [`MatRef`]. Axes that interleave, such as strides of 2 and 3, are an error too.
        impl<'a, T: Element> TryFrom<MatMut<'a, T>> for ArrayViewMut<'a, T, $dimension> {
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
                array(&matrix.view, $axes, |shape, lowest| unsafe { Self::from_shape_ptr(shape, lowest) })
            }
        }
    )*};
}
conversions!(Ix2: 2, Ix3: 3);
