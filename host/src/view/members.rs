//! Batches of separate views, which become lists of addresses when a call is checked.

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Axis, Batch, List, Operand};

use super::describe::Described;
use super::erased::View;
use super::overlap;
use crate::error::{Error, require, try_filled};

/// All of an operand but its address, with the strides that have no effect forgotten.
fn likeness<'a>(operand: &Operand<'a>) -> Operand<'a> {
    let plain = |axis: Axis| if axis.len <= 1 { Axis { stride: 0, ..axis } } else { axis };
    let batch = Batch { axes: operand.batch.axes.map(plain), ..operand.batch };
    Operand { address: 0, rows: plain(operand.rows), cols: plain(operand.cols), batch, ..*operand }
}

/// The batch of `members`, if they differ in their addresses alone.
pub fn join<'a>(members: &'a [View<'a>], element: ElementType) -> Result<View<'a>, Error> {
    let none = Axis { len: 0, stride: 0 };
    let shapeless = Operand { address: 0, element, rows: none, cols: none, batch: Batch::SINGLE, conjugate: false };
    let first = members.first().map_or(shapeless, |member| member.operand);
    let (like, stream) = (likeness(&first), members.iter().find_map(|member| member.stream));
    for (entry, View { operand, stream: own_stream, members: own_members, .. }) in members.iter().enumerate() {
        require!(
            own_members.is_none() && operand.batch.list.is_none(),
            InvalidArgument,
            "entry {entry} of the views is a list itself; put its matrices in the one list"
        );
        require!(
            operand.conjugate == first.conjugate,
            Mismatch,
            "of entries 0 and {entry} of the views, just one is conjugated; conjugate all or none"
        );
        require!(
            likeness(operand) == like,
            Mismatch,
            "entry {entry} of the views is {}, but entry 0 is {}; lay them out alike, or make a call for each kind",
            Described(operand),
            Described(&first)
        );
        if let (Some(own), Some(stream)) = (own_stream, stream) {
            require!(
                *own == stream,
                InvalidArgument,
                "entry {entry} of the views is a buffer of {own}, and an earlier one of {stream}; \
                 make all with one `Gpu`"
            );
        }
    }
    require!(
        first.batch.entries().saturating_mul(members.len() as u64) <= i64::MAX as u64,
        TooLarge,
        "{} views of {} entries each are more than 2⁶³ entries; check the counts",
        members.len(),
        first.batch.entries()
    );
    Ok(View { operand: first, stream, members: Some(members), aliased: false })
}

/// The address of each of `members`.
pub fn addresses(members: &[View<'_>]) -> Result<Vec<usize>, Error> {
    let mut addresses: Vec<usize> = try_filled(members.len(), "to list the views")?;
    addresses.iter_mut().zip(members).for_each(|(address, member)| *address = member.operand.address as usize);
    Ok(addresses)
}

/// `view` as a device takes it, given its members' [`addresses`].
pub fn operand<'a>(view: &View<'a>, addresses: &'a [usize]) -> Operand<'a> {
    let mut operand = view.operand;
    if view.members.is_some() {
        operand.address = operand.address.wrapping_sub(addresses.first().map_or(0, |&first| first as u64));
        operand.batch.list = Some(List::on_host(addresses, 1));
    }
    operand
}

/// Refuses [joined](join) `members` if two share an element.
///
/// Complex views can lie half an element apart. Those are left to the promise that made them.
pub fn check_apart(members: &[View<'_>]) -> Result<(), Error> {
    members.iter().try_for_each(View::check_writable)?;
    let (Some(View { operand, .. }), mut offsets) = (members.first(), addresses(members)?) else { return Ok(()) };
    let (size, lowest) = (operand.element.size(), offsets.iter().copied().min().unwrap_or(0));
    if offsets.iter().any(|address| !(address - lowest).is_multiple_of(size as usize)) {
        return Ok(());
    }
    offsets.iter_mut().for_each(|offset| *offset = (*offset - lowest) / size as usize);
    overlap::check(&Operand { batch: Batch { list: Some(List::on_host(&offsets, size)), ..operand.batch }, ..*operand })
}
