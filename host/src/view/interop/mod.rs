//! Conversions between our views and those of other crates. None copies an element.

#[cfg(feature = "faer-0_24")]
mod faer;
#[cfg(feature = "nalgebra-0_35")]
mod nalgebra;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;

use std::ptr;

use oxgemm_core::Element;
use oxgemm_core::problem::{Axis, BATCH_AXES, Operand};

use crate::error::{Error, error, require};
use crate::view::describe::Described;
use crate::view::erased::View;
use crate::view::layout::Layout;
use crate::view::mat::{MatMut, MatRef};

/// Our view of another crate's, whose first element is at `first`.
///
/// # Safety
/// The elements must lie in one allocation, and be borrowed for `'a`.
unsafe fn borrow<'a, T: Element>(first: *const T, layout: Layout) -> MatRef<'a, T> {
    let operand = layout.operand(first.expose_provenance() as u64, T::ELEMENT_TYPE, None);
    MatRef::wrap(View { operand, stream: None, members: None, aliased: false })
}

/// As [`borrow`]. The layout is checked, since safe code can get elements that coincide from `faer` and `nalgebra`.
///
/// # Safety
/// The elements must lie in one allocation, and be borrowed exclusively for `'a`.
unsafe fn borrow_mut<'a, T: Element>(first: *mut T, layout: Layout) -> MatMut<'a, T> {
    // SAFETY: the caller promises what both require.
    unsafe {
        MatMut::from_raw_parts(first, layout)
            .unwrap_or_else(|_| MatMut::wrap(View { aliased: true, ..borrow(first, layout).view }))
    }
}

/// The entries of `batch`, innermost axis first, along at most `room` axes. They are merged only if they must be.
fn fit(batch: impl Iterator<Item = Axis> + Clone, room: usize) -> Option<[Axis; BATCH_AXES]> {
    let (mut fitted, mut last) = ([Axis::UNIT; BATCH_AXES], 0);
    if batch.clone().skip(room).all(|axis| axis.len == 1) {
        fitted.iter_mut().zip(batch).for_each(|(place, axis)| *place = axis);
        return Some(fitted);
    }
    for axis in batch {
        let merged = fitted[last].merged_with(axis);
        last += usize::from(merged.is_none());
        *fitted[..room].get_mut(last)? = merged.unwrap_or(axis);
    }
    Some(fitted)
}

/// Host memory as the other crates describe it.
struct Strided<T> {
    first: *mut T,
    /// Along the columns, the rows and then the batch axes, innermost first.
    lens: [usize; 2 + BATCH_AXES],
    strides: [isize; 2 + BATCH_AXES],
}

impl<T: Element> Strided<T> {
    /// The elements of `view`, for a view of the crate named `taker`, which has at most so many `batch_axes`.
    ///
    /// An empty view gets a dangling pointer and no strides, and an axis of length one a stride of one.
    fn of(view: &View<'_>, batch_axes: usize, taker: &str) -> Result<Self, Error> {
        let Operand { address, rows, cols, batch, conjugate, .. } = view.operand;
        require!(
            !conjugate,
            InvalidArgument,
            "a conjugated view cannot become one of {taker}; undo that with `.conj()`, or copy it with `Geam::copy`"
        );
        let is_listed = batch.list.is_some() || view.members.is_some();
        let fitted = fit(batch.axes.into_iter(), batch_axes.clamp(1, BATCH_AXES)).filter(|_| !is_listed);
        let [inner, middle, outer] = fitted.ok_or_else(|| {
            error!(
                InvalidArgument,
                "{taker} has no view of a list, or of unevenly spaced entries without an axis for each spacing; \
                 view one part"
            )
        })?;
        require!(
            inner.len == 1 || batch_axes > 0,
            Mismatch,
            "the view is a batch of {}, and this view of {taker} is one matrix; view one entry",
            inner.len
        );
        let axes = [cols, rows, inner, middle, outer];
        require!(
            axes.iter().fold(1, |size: u64, axis| size.saturating_mul(axis.len.max(1))) <= isize::MAX as u64,
            TooLarge,
            "{} has more positions than {taker} can count; view a part",
            Described(&view.operand)
        );
        let lens = axes.map(|axis| axis.len as usize);
        if lens.contains(&0) {
            return Ok(Self { first: ptr::dangling_mut(), lens, strides: [0; 2 + BATCH_AXES] });
        }
        let strides = axes.map(|axis| if axis.len == 1 { 1 } else { axis.stride as isize });
        Ok(Self { first: ptr::with_exposed_provenance_mut(address as usize), lens, strides })
    }
}
