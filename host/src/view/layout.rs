//! Where the elements of a matrix, or of a batch of them, lie.

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Axis, BATCH_AXES, Batch, List, Operand};

/// Says that element `(i, j)` lives at `offset + i·row_stride + j·col_stride`, all in elements.
///
/// A layout is only a description, so making one never fails: a view's constructor checks it against the memory.
///
/// ```
/// use oxgemm::Layout;
///
/// // The heads of a [sequence][token][head][channel] tensor, each as a token × channel matrix.
/// let (sequences, tokens, heads, channels) = (4, 100, 8, 64);
/// let layout = Layout::strided(tokens, channels, 8 * 64, 1).batch(heads, 64).batch(sequences, 100 * 8 * 64);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Layout {
    pub(crate) rows: Axis,
    pub(crate) cols: Axis,
    pub(crate) offset: usize,
    pub(crate) batch: [Axis; BATCH_AXES],
    /// How often [`Layout::batch`] was called, which may be too often.
    pub(crate) batch_axes: usize,
}

#[inline]
const fn axis(len: usize, stride: isize) -> Axis {
    Axis { len: len as u64, stride: stride as i64 }
}

/// The stride between dense lines of `len`. One too long for a stride is too long for any memory, so clamping is safe.
#[inline]
const fn pitch(len: usize) -> isize {
    if len > isize::MAX as usize { isize::MAX } else { len as isize }
}

impl Layout {
    /// Rows one after another, with no gaps.
    #[inline]
    pub const fn row_major(rows: usize, cols: usize) -> Self {
        Self::strided(rows, cols, pitch(cols), 1)
    }

    /// Columns one after another, with no gaps.
    #[inline]
    pub const fn col_major(rows: usize, cols: usize) -> Self {
        Self::strided(rows, cols, 1, pitch(rows))
    }

    /// Any strides: padded, negative, zero or overlapping. The stride of an axis of length one is ignored.
    #[inline]
    pub const fn strided(rows: usize, cols: usize, row_stride: isize, col_stride: isize) -> Self {
        let (rows, cols) = (axis(rows, row_stride), axis(cols, col_stride));
        Self { rows, cols, offset: 0, batch: [Axis::UNIT; BATCH_AXES], batch_axes: 0 }
    }

    /// Puts element `(0, 0)` of the first entry at index `first`. Negative strides need room below it.
    #[inline]
    pub const fn with_offset(mut self, first: usize) -> Self {
        self.offset = first;
        self
    }

    /// Adds an outer batch axis of `count` entries, `stride` elements apart. Views refuse more than three.
    #[inline]
    pub const fn batch(mut self, count: usize, stride: isize) -> Self {
        if self.batch_axes < BATCH_AXES {
            self.batch[self.batch_axes] = axis(count, stride);
        }
        self.batch_axes = self.batch_axes.saturating_add(1);
        self
    }

    /// The operand that it describes, with index 0 at `address`.
    #[inline(always)]
    pub(crate) fn operand(self, address: u64, element: ElementType, list: Option<List<'_>>) -> Operand<'_> {
        let (Self { rows, cols, .. }, batch) = (self, Batch { axes: self.batch, list });
        let unshifted = Operand { address, element, rows, cols, batch, conjugate: false };
        Operand { address: unshifted.address_at(self.offset as i64), ..unshifted }
    }

    /// The index past its last element, if it is the usual kind: not empty, and with modest numbers, none negative.
    /// That settles most views in a few instructions.
    #[inline(always)]
    pub(crate) fn plain_end(&self) -> Option<u64> {
        let (mut bits, mut end) = (self.offset as u64, (self.offset as u64).wrapping_add(1));
        for axis in [self.rows, self.cols, self.batch[0]] {
            let (last, stride) = (axis.len.wrapping_sub(1), axis.stride as u64);
            (bits, end) = (bits | last | stride, end.wrapping_add(last.wrapping_mul(stride)));
        }
        (bits < 1 << 30 && self.batch_axes <= 1).then_some(end)
    }
}
