//! A checked view with its types erased: what [`MatRef`](crate::MatRef) and [`MatMut`](crate::MatMut) wrap.

use std::ops::{Bound, RangeBounds};

use oxgemm_core::problem::{Axis, BATCH_AXES, Batch, List, Operand, Reach};
use oxgemm_core::{ElementType, Storable};

use super::describe::Described;
use super::layout::Layout;
use super::overlap;
use super::storage::{Region, StreamId};
use crate::error::{Error, require};

/// An operand whose elements all lie in valid memory, and whose offsets all fit an `i64`.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub operand: Operand<'a>,
    /// The stream that owns the memory, if it is a `GpuBuffer`'s.
    pub stream: Option<StreamId>,
    /// The separate views that this is a batch of, which differ in their addresses alone. `operand` started as the
    /// first, and whatever has moved it moves them all.
    pub members: Option<&'a [View<'a>]>,
    /// Whether it is, or was cut from, another crate's mutable view that our constructors would refuse. Nothing may
    /// write it.
    pub aliased: bool,
}

impl<'a> View<'a> {
    /// A view of `layout` within `region`, repeated at each of `list`'s offsets if there is one.
    #[inline(always)]
    pub fn within(
        region: Region,
        element: ElementType,
        layout: Layout,
        list: Option<&'a [usize]>,
    ) -> Result<Self, Error> {
        let listed = list.map(|list| List::on_host(list, element.size()));
        if list.is_some() || layout.plain_end().is_none_or(|end| end > region.len as u64) {
            check_within(region.len, element, layout, list.zip(listed))?;
        }
        let operand = layout.operand(region.address, element, listed);
        Ok(Self { operand, stream: region.stream, members: None, aliased: false })
    }

    /// A view of `layout`, whose index 0 is at `address`, which must be a multiple of `alignment`.
    #[inline(always)]
    pub fn raw(address: u64, alignment: usize, element: ElementType, layout: Layout) -> Result<Self, Error> {
        let is_plain = |end: u64| (address | end) < 1 << 58 && address != 0 && address.is_multiple_of(alignment as u64);
        if !layout.plain_end().is_some_and(is_plain) {
            check_raw(address, alignment, element, layout)?;
        }
        Ok(Self { operand: layout.operand(address, element, None), stream: None, members: None, aliased: false })
    }

    /// A view of `layout` at each of the `count` pointers at `address` on a GPU, which are multiples of `alignment`.
    pub fn pointers<T: Storable>(address: u64, count: usize, alignment: usize, layout: Layout) -> Result<Self, Error> {
        let (element, least_alignment) = (T::ELEMENT_TYPE, align_of::<T>());
        require!(
            alignment.is_power_of_two() && alignment >= least_alignment,
            InvalidArgument,
            "pointers to {element} cannot have an alignment of {alignment}; \
             give a power of two, {least_alignment} or more"
        );
        require!(
            count == 0 || (address != 0 && address.is_multiple_of(8)),
            InvalidArgument,
            "address {address:#x} cannot hold an array of pointers; it must be a multiple of 8, and not null"
        );
        let (operand, reach) = place(0, element, layout, Some(List::on_gpu(address, count as u64, alignment as u64)))?;
        if let Some(Reach { low, high }) = reach {
            require!(
                low.unsigned_abs().max(high.unsigned_abs()) < 1 << 56,
                TooLarge,
                "{} reaches indices {low} to {high} from each pointer, which no allocation can hold; check the layout",
                Described(&operand)
            );
        }
        Ok(Self { operand, stream: None, members: None, aliased: false })
    }

    /// The view, if no two of its elements coincide.
    #[inline(always)]
    pub fn exclusive(self) -> Result<Self, Error> {
        if !(self.members.is_none() && overlap::is_plainly_apart(&self.operand)) {
            // A copy lets the view itself stay in registers.
            overlap::check(&{ self.operand })?;
        }
        Ok(self)
    }

    /// Refuses the view if it is [aliased](Self::aliased).
    pub fn check_writable(&self) -> Result<(), Error> {
        require!(
            !self.aliased,
            Overlap,
            "{} comes from another crate's view whose elements coincide, so it cannot be written; \
             give each a place of its own",
            Described(&self.operand)
        );
        Ok(())
    }

    /// Whether it is one matrix, and no batch.
    #[inline(always)]
    pub fn is_single(&self) -> bool {
        let Batch { axes: [first, second, third], list } = &self.operand.batch;
        first.len == 1 && second.len == 1 && third.len == 1 && list.is_none() && self.members.is_none()
    }

    /// Whether it is a list of no views, which has no shape to disagree with.
    pub fn is_empty_list(&self) -> bool {
        self.members.is_some_and(<[_]>::is_empty)
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { operand: self.operand.transposed(), ..self }
    }

    #[inline]
    pub fn conjugated(mut self) -> Self {
        self.operand.conjugate ^= self.operand.element.is_complex();
        self
    }

    /// Some rows and columns of every entry.
    pub fn submatrix(mut self, rows: impl RangeBounds<usize>, cols: impl RangeBounds<usize>) -> Result<Self, Error> {
        let skipped = narrow(&mut self.operand.rows, rows, "rows")?;
        self.operand.address = self.operand.address_at(skipped);
        let skipped = narrow(&mut self.operand.cols, cols, "columns")?;
        self.operand.address = self.operand.address_at(skipped);
        Ok(self)
    }
}

/// Refuses `layout`, at each offset of any list, if it leaves a buffer of `len` elements.
fn check_within(
    len: usize,
    element: ElementType,
    layout: Layout,
    list: Option<(&[usize], List<'_>)>,
) -> Result<(), Error> {
    let (list, listed) = list.unzip();
    let (operand, Some(Reach { low, high })) = place(0, element, layout, listed)? else { return Ok(()) };
    let [lowest, highest] = listed.map_or([0; 2], |list| list.bounds.map(i128::from));
    let (low, high) = (low.saturating_add(lowest), high.saturating_add(highest));
    require!(
        low >= 0 && high < len as i128,
        OutOfBounds,
        "{} reaches index {}{}, outside a buffer of {len} elements; {}",
        Described(&operand),
        if low < 0 { low } else { high },
        list.map_or(String::new(), |list| culprit(list, low < 0)),
        if low < 0 { "negative strides need `with_offset`" } else { "check the layout, or use a longer buffer" }
    );
    Ok(())
}

/// Refuses `layout` at `address` if no allocation could hold it there.
fn check_raw(address: u64, alignment: usize, element: ElementType, layout: Layout) -> Result<(), Error> {
    let (operand, Some(Reach { low, high })) = place(address, element, layout, None)? else { return Ok(()) };
    require!(
        address != 0 && address.is_multiple_of(alignment as u64),
        InvalidArgument,
        "address {address:#x} cannot hold {element}; it must be a multiple of {alignment}, and not null"
    );
    let byte = |index: i128| index.saturating_mul(element.size().into()).saturating_add(address.into());
    let (first, end) = (byte(low), byte(high.saturating_add(1)));
    require!(
        first > 0 && end <= u64::MAX.into() && end - first <= isize::MAX as i128,
        TooLarge,
        "{} reaches indices {low} to {high} from {address:#x}, which no allocation can hold; check the layout",
        Described(&operand)
    );
    Ok(())
}

/// The operand for `layout` at `address`, and the indices that its strides reach unless it is empty.
fn place(
    address: u64,
    element: ElementType,
    layout: Layout,
    list: Option<List<'_>>,
) -> Result<(Operand<'_>, Option<Reach>), Error> {
    let Layout { offset, batch: axes, batch_axes, .. } = layout;
    require!(
        batch_axes <= BATCH_AXES,
        TooLarge,
        "the layout has {batch_axes} batch axes, and the limit is {BATCH_AXES}; merge some, or use `at_offsets`"
    );
    let operand = layout.operand(address, element, list);
    require!(
        operand.batch.entries() <= i64::MAX as u64,
        TooLarge,
        "the batch's counts {:?} multiply to more than 2⁶³ entries; check them",
        axes.map(|axis| axis.len)
    );
    let shifted = |Reach { low, high }| Reach {
        low: low.saturating_add(offset as i128),
        high: high.saturating_add(offset as i128),
    };
    Ok((operand, (operand.elements() > 0).then(|| shifted(operand.reach()))))
}

/// Names the listed entry that reaches lowest, or highest.
fn culprit(list: &[usize], lowest: bool) -> String {
    let entries = list.iter().enumerate();
    let entry = if lowest { entries.min_by_key(|entry| entry.1) } else { entries.max_by_key(|entry| entry.1) };
    entry.map_or(String::new(), |(index, offset)| format!(" in entry {index} of the list (offset {offset})"))
}

/// Cuts `axis` down to `range`, and returns the offset of its new start. That wraps only where the view is empty.
fn narrow(axis: &mut Axis, range: impl RangeBounds<usize>, name: &str) -> Result<i64, Error> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start as u128,
        Bound::Excluded(&start) => start as u128 + 1,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end as u128 + 1,
        Bound::Excluded(&end) => end as u128,
        Bound::Unbounded => axis.len.into(),
    };
    let len = axis.len;
    require!(
        start <= end && end <= len.into(),
        OutOfBounds,
        "{name} {start}..{end} are not a range within the view's {len} {name}; keep it in 0..{len}"
    );
    axis.len = (end - start) as u64;
    Ok((start as i64).wrapping_mul(axis.stride))
}
