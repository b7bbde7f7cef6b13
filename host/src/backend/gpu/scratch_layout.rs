//! The layout that operands get in scratch.

use oxgemm_core::problem::{Axis, Batch, Operand};

/// Each operand in scratch starts at a multiple of this many bytes, as scratch itself does.
pub const ALIGNMENT: u64 = 256;

/// The same matrices at address zero, in the same orientation, with contiguous lines; and the bytes that they take.
///
/// Lines start on 16 bytes, as the copy engine needs, and long ones on a cache line, which it reads twice as fast.
/// `None` if no memory could hold them.
pub fn packed<'a>(operand: &Operand<'a>) -> Option<(Operand<'a>, u64)> {
    packed_as(operand, operand.is_column_major())
}

/// As [`packed`], in the orientation that `column_major` gives.
pub fn packed_as<'a>(operand: &Operand<'a>, column_major: bool) -> Option<(Operand<'a>, u64)> {
    laid_out(operand, column_major, 16)
}

/// As [`packed_as`], with no gaps between short lines, so that dense ones are copied as one.
pub fn packed_tightly<'a>(operand: &Operand<'a>, column_major: bool) -> Option<(Operand<'a>, u64)> {
    laid_out(operand, column_major, 1)
}

fn laid_out<'a>(operand: &Operand<'a>, column_major: bool, short_alignment: u64) -> Option<(Operand<'a>, u64)> {
    let (lines, size) = (if column_major { operand.transposed() } else { *operand }, u64::from(operand.element.size()));
    let line_bytes = lines.cols.len.checked_mul(size)?;
    let pitch = line_bytes.checked_next_multiple_of(if line_bytes > 256 { 128 } else { short_alignment })?;
    let (plane, entries) = (pitch.checked_mul(lines.rows.len)?, operand.batch.entries());
    let bytes = plane.checked_mul(entries).filter(|&bytes| bytes < 1 << 60)?;

    let axis = |len: u64, bytes: u64| if len == 1 { Axis::UNIT } else { Axis { len, stride: (bytes / size) as i64 } };
    let (rows, cols) = (axis(lines.rows.len, pitch), axis(lines.cols.len, size));
    let copy = Operand { address: 0, rows, cols, batch: Batch::strided(axis(entries, plane)), ..*operand };
    Some((if column_major { copy.transposed() } else { copy }, bytes))
}
