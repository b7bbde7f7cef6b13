//! How kernels find the scales of 8-bit inputs.

use super::block::WARP;
use super::params::Entries;
use crate::problem::{Blocks, Scales};
use crate::types::Divisor;

/// The way from a row or a column of a matrix to its scale.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScaleAxis {
    len: Divisor<u64>,
    skipped: u64,
    /// The bytes from one block's scale to the next's.
    pub stride: i64,
}

impl ScaleAxis {
    /// As [`Blocks::block_of`] and [`Blocks::left_from`].
    #[inline]
    pub fn locate(&self, index: u64) -> (u64, u64) {
        let (block, within) = self.len.divide(index + self.skipped);
        (block, self.len.value() - within)
    }

    /// The bytes from the first scale to that of number `index`.
    #[inline]
    pub fn offset(&self, index: u64) -> u64 {
        self.locate(index).0.wrapping_mul(self.stride as u64)
    }

    /// Gives in turn the addresses of the scales of number `index` and of each that is a `step` further, in the line at
    /// `address`. That takes no more divisions.
    #[inline(always)]
    pub fn walk(&self, address: u64, index: u32, step: u32) -> impl FnMut() -> u64 + use<> {
        // No index reaches the end of a longer block.
        let short = |len: u64| len.min(i32::MAX as u64) as i32;
        let ((block, left), (blocks, further)) = (self.locate(index.into()), self.len.divide(step.into()));
        let (stride, len, mut left) = (self.stride as u64, short(self.len.value()), short(left));
        let mut next = address.wrapping_add(block.wrapping_mul(stride));
        move || {
            let address = next;
            (next, left) = (next.wrapping_add(blocks.wrapping_mul(stride)), left - further as i32);
            if left <= 0 {
                (next, left) = (next.wrapping_add(stride), left + len);
            }
            address
        }
    }
}

/// [`Scales`] in the form that a kernel reads.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ScaleMatrix {
    /// The address that offsets count from.
    pub address: u64,
    /// Where the batch's entries lie.
    pub entries: Entries,
    /// Down the rows, and along the columns.
    pub axes: [ScaleAxis; 2],
}

impl ScaleMatrix {
    /// Describes `scales`. The GPU holds any list of their offsets at address `list`.
    pub fn new(&Scales { operand, blocks }: &Scales<'_>, list: u64) -> Self {
        let size = operand.element.size();
        let axis = |Blocks { len, skipped }, stride: i64| ScaleAxis {
            len: len.into(),
            skipped,
            stride: stride.wrapping_mul(size.into()),
        };
        let axes = [axis(blocks[0], operand.rows.stride), axis(blocks[1], operand.cols.stride)];
        Self { address: operand.address, entries: Entries::new(&operand.batch, size, list), axes }
    }
}

/// The shared memory in which the sm90 kernel's scales wait: a pipeline of its own, after the [`SmemLayout`](super::SmemLayout).
///
/// A stage has two barriers, a scale for each row of the tile, and one for each column or else for each part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct ScaleStages {
    /// The offset of the first.
    pub first: u32,
    /// The offset past the last.
    pub end: u32,
    /// The bytes of each.
    pub stage_bytes: u32,
}

impl ScaleStages {
    /// The offset of the rows' scales in a stage.
    pub const ROWS: u32 = 16;
    /// The fewest stages that keep up where each step takes one.
    const LEAST_STAGES: u32 = 3;

    /// The fewest for a tile of so many `rows` and scales of its `cols`, from offset zero.
    pub fn new([rows, cols]: [u32; 2], is_for_each_step: bool) -> Self {
        let stage_bytes = Self::ROWS + 4 * (rows + cols.next_multiple_of(4));
        Self { first: 0, end: stage_bytes * if is_for_each_step { Self::LEAST_STAGES } else { 1 }, stage_bytes }
    }

    /// Up to so many `stages` from offset `first` on, a multiple of 16, as fit before `limit`.
    pub fn within(self, first: u32, limit: u32, stages: u32) -> Self {
        let fit = (limit - first).checked_div(self.stage_bytes).unwrap_or(0);
        Self { first, end: first + fit.min(stages).min(WARP) * self.stage_bytes, ..self }
    }
}

/// The last parameter of a product's kernel for 8-bit inputs.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct InputScales {
    /// Those of Aᵀ and of B, so that k goes down the rows of both.
    pub matrices: [ScaleMatrix; 2],
    /// Used by the sm90 kernel.
    pub stages: ScaleStages,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_walk_agrees_with_division() {
        for (len, skipped) in [(1, 0), (3, 2), (8, 0), (128, 77), (1 << 40, (1 << 40) - 9), (Blocks::WHOLE.len, 0)] {
            let axis = ScaleAxis { len: len.into(), skipped, stride: -12 };
            for (index, step) in [(0, 8), (5, 8), (127, 32), (1000, 256)] {
                let mut next = axis.walk(1 << 40, index, step);
                for turn in 0..16 {
                    assert_eq!(next(), axis.offset((index + turn * step).into()).wrapping_add(1 << 40), "{axis:?}");
                }
            }
        }
    }
}
