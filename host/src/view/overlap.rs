//! Decides exactly whether two elements of an operand coincide.
//!
//! Two do when some moves along the axes, not all zero, add up to no distance: a bounded linear Diophantine equation.

use std::ops::RangeInclusive;

use num_integer::Integer;
use oxgemm_core::problem::{Axis, BATCH_AXES, Batch, Offsets, Operand};

use super::describe::Described;
use crate::error::{Error, error, require, try_filled};

/// Whether an `operand` that lies within an address space is rows or columns that follow one another, as do its entries.
#[inline(always)]
pub fn is_plainly_apart(
    &Operand { rows, cols, batch: Batch { axes: [entries, second, third], list }, .. }: &Operand<'_>,
) -> bool {
    let follow = |lines: Axis, along: Axis| {
        let pitch = lines.stride.unsigned_abs();
        let entries_follow = || entries.len == 1 || entries.stride.unsigned_abs() >= pitch.saturating_mul(lines.len);
        along.stride == 1 && pitch >= along.len && entries_follow()
    };
    second.len == 1 && third.len == 1 && list.is_none() && (follow(rows, cols) || follow(cols, rows))
}

/// Refuses `operand` if two of its elements coincide. It must lie within an address space, and any list count elements.
pub fn check(operand: &Operand<'_>) -> Result<(), Error> {
    if operand.elements() == 0 {
        return Ok(());
    }
    let axes = ascending(operand);
    let axes = &axes[axes.partition_point(|axis| axis.len == 1)..];

    let unlisted = Operand { batch: Batch { list: None, ..operand.batch }, ..*operand };
    let crowded = || axes[0].stride == 0 || i128::from(unlisted.elements()) > span(axes) + 1;
    require!(
        is_nested(axes) || !(crowded() || can_travel(axes, 0, false)),
        Overlap,
        "two elements of {} coincide, so it cannot be written; give each a place of its own",
        Described(operand)
    );

    // Whoever gives pointers on the GPU vouches for them.
    let Some(Offsets::OnHost(list, _)) = operand.batch.list.map(|list| list.offsets) else { return Ok(()) };
    let Some([one, other]) = colliding_entries(axes, list)? else { return Ok(()) };
    Err(error!(
        Overlap,
        "entries {} and {} of the list (offsets {} and {}) of {} share an element; move them apart",
        one.min(other),
        one.max(other),
        list[one.min(other)],
        list[one.max(other)],
        Described(operand)
    ))
}

/// The axes of `operand` in order of their strides' sizes, after those of length one.
fn ascending(operand: &Operand<'_>) -> [Axis; 2 + BATCH_AXES] {
    let [first, second, third] = operand.batch.axes;
    let mut axes = [operand.rows, operand.cols, first, second, third]
        .map(|axis| if axis.len == 1 { Axis::UNIT } else { Axis { stride: axis.stride.abs(), ..axis } });
    axes.sort_unstable_by_key(|axis| (axis.len > 1, axis.stride));
    axes
}

/// Whether `operand` is empty, or the usual case of [`is_nested`]. It must lie within an address space.
#[cfg(feature = "ndarray-0_17")]
pub fn has_nested_axes(operand: &Operand<'_>) -> bool {
    operand.elements() == 0 || {
        let axes = ascending(operand);
        is_nested(&axes[axes.partition_point(|axis| axis.len == 1)..])
    }
}

/// The distance from the first element to the last.
fn span(axes: &[Axis]) -> i128 {
    axes.iter().map(|axis| i128::from(axis.len - 1) * i128::from(axis.stride)).sum()
}

/// The usual case: each stride, in ascending order, steps over all that the smaller ones cover.
fn is_nested(axes: &[Axis]) -> bool {
    (0..axes.len()).all(|i| i128::from(axes[i].stride) > span(&axes[..i]))
}

/// Whether moves along `axes`, whose strides are positive, add up to `distance`. Unless `moved`, one must not be zero.
///
/// It tries each move along the axis that has the fewest worth trying, and solves the last two axes outright.
fn can_travel(axes: &[Axis], distance: i128, moved: bool) -> bool {
    // The moves along one axis that leave a distance within reach of the others.
    let moves = |axis: &Axis| -> RangeInclusive<i128> {
        let (stride, most) = (i128::from(axis.stride), i128::from(axis.len - 1));
        let others = span(axes) - most * stride;
        Integer::div_ceil(&(distance - others), &stride).max(-most)
            ..=Integer::div_floor(&(distance + others), &stride).min(most)
    };
    match axes {
        [] => moved && distance == 0,
        [first, second] => {
            let (stride, other_stride) = (i128::from(first.stride), i128::from(second.stride));
            let solution = stride.extended_gcd(&other_stride);
            let period = other_stride / solution.gcd;
            if !moved {
                return period < first.len.into() && stride / solution.gcd < second.len.into();
            }
            let (lowest, highest) = moves(first).into_inner();
            let some_move = solution.x * (distance / solution.gcd % period);
            distance % solution.gcd == 0 && lowest + (some_move - lowest).rem_euclid(period) <= highest
        }
        _ => {
            let width = |&i: &usize| moves(&axes[i]).end() - moves(&axes[i]).start();
            let chosen = (0..axes.len()).min_by_key(width).unwrap_or(0);
            let mut rest = [Axis::UNIT; 2 + BATCH_AXES];
            rest[..axes.len()].copy_from_slice(axes);
            rest.swap(0, chosen);
            let (stride, rest) = (i128::from(rest[0].stride), &rest[1..axes.len()]);
            moves(&axes[chosen]).any(|steps| can_travel(rest, distance - steps * stride, moved || steps != 0))
        }
    }
}

/// Two entries of `list` that share an element, where each entry is `axes` and does not overlap itself.
fn colliding_entries(axes: &[Axis], list: &[usize]) -> Result<Option<[usize; 2]>, Error> {
    let mut sorted: Vec<(usize, usize)> = try_filled(list.len(), "to check the offsets")?;
    sorted.iter_mut().zip(list).enumerate().for_each(|(entry, (pair, &offset))| *pair = (offset, entry));
    sorted.sort_unstable();
    let (sorted, span) = (&sorted, span(axes) as usize);

    // Only entries that start within one span of each other can collide.
    let reachable = |i: usize| {
        let earlier = sorted[..i].iter().rev();
        earlier.take_while(move |(offset, _)| sorted[i].0 - offset <= span)
    };
    let collision = |i: usize| {
        let (offset, entry) = sorted[i];
        reachable(i).find(|other| can_travel(axes, (offset - other.0) as i128, true)).map(|other| [other.1, entry])
    };

    // Densely interleaved entries make too many pairs. Marking every element is cheaper then.
    const MARKS_PER_PAIR: u64 = 64;
    let words = (sorted[sorted.len() - 1].0 - sorted[0].0 + span) / 64 + 1;
    let elements = axes.iter().fold(list.len() as u64, |elements, axis| elements.saturating_mul(axis.len));
    let most_pairs = (elements.saturating_add(words as u64) / MARKS_PER_PAIR) as usize;
    if (0..sorted.len()).flat_map(reachable).nth(most_pairs).is_none() {
        return Ok((0..sorted.len()).find_map(collision));
    }
    let mut marks: Vec<u64> = try_filled(words, "to check the offsets")?;
    Ok(sorted.iter().position(|(offset, _)| !mark(&mut marks, axes, offset - sorted[0].0)).and_then(collision))
}

/// Sets the bit of each element of the entry at `offset`. False if one was set already.
fn mark(marks: &mut [u64], axes: &[Axis], offset: usize) -> bool {
    match axes.split_last() {
        Some((outer, inner)) => (0..outer.len as usize).all(|i| mark(marks, inner, offset + i * outer.stride as usize)),
        None => {
            let (word, bit) = (&mut marks[offset / 64], 1 << (offset % 64));
            *word ^= bit;
            *word & bit != 0
        }
    }
}
