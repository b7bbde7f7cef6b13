//! The layout that operands get in scratch.

use oxgemm_core::problem::{Axis, Batch, Operand};

/// Each operand in scratch starts at a multiple of this many bytes, as scratch itself does.
pub const ALIGNMENT: u64 = 256;

/// The same matrices at address zero, with contiguous lines in that orientation; and the bytes that they take.
///
/// Short lines start on multiples of `short_alignment` bytes, and long ones on a cache line, which TMA reads twice as
/// fast. `None` if no memory could hold them.
pub fn packed<'a>(operand: &Operand<'a>, column_major: bool, short_alignment: u64) -> Option<(Operand<'a>, u64)> {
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
