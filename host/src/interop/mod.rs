//! Conversions between our views and those of other crates. None copies an element.

#[cfg(feature = "faer-0_24")]
mod faer;
#[cfg(feature = "nalgebra-0_35")]
mod nalgebra;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;

use std::ptr;

use oxgemm_core::problem::{Axis, Operand};

use crate::error::{error, require};
use crate::view::{Described, View};
use crate::{Element, Error, Layout, MatMut, MatRef};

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

/// Host memory as the other crates describe it.
struct Strided<T> {
    first: *mut T,
    /// Along the entries, the rows and the columns.
    lens: [usize; 3],
    strides: [isize; 3],
}

impl<T: Element> Strided<T> {
    /// The elements of `view`, for a view of the crate named `taker`, which has so many `axes`.
    ///
    /// An empty view gets a dangling pointer and no strides, and an axis of length one a stride of one.
    fn of(view: &View<'_>, axes: usize, taker: &str) -> Result<Self, Error> {
        let Operand { address, rows, cols, batch, conjugate, .. } = view.operand;
        require!(
            !conjugate,
            InvalidArgument,
            "a conjugated view cannot become one of {taker}; undo that with `.conj()`, or copy it with `Geam::copy`"
        );
        let is_listed = batch.list.is_some() || view.members.is_some();
        let entries = batch.axes.into_iter().try_fold(Axis::UNIT, Axis::merged_with).filter(|_| !is_listed);
        let entries = entries.ok_or_else(|| {
            error!(InvalidArgument, "{taker} has no view of a list, or of unevenly spaced entries; view one part")
        })?;
        require!(
            entries.len == 1 || axes > 2,
            Mismatch,
            "the view is a batch of {}, and this view of {taker} is one matrix; view one entry",
            entries.len
        );
        let axes = [entries, rows, cols];
        require!(
            axes.iter().fold(1, |size: u64, axis| size.saturating_mul(axis.len.max(1))) <= isize::MAX as u64,
            TooLarge,
            "{} has more positions than {taker} can count; view a part",
            Described(&view.operand)
        );
        let lens = axes.map(|axis| axis.len as usize);
        if lens.contains(&0) {
            return Ok(Self { first: ptr::dangling_mut(), lens, strides: [0; 3] });
        }
        let strides = axes.map(|axis| if axis.len == 1 { 1 } else { axis.stride as isize });
        Ok(Self { first: ptr::with_exposed_provenance_mut(address as usize), lens, strides })
    }
}
