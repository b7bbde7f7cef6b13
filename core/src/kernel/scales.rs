//! How kernels find the scales of 8-bit inputs.

use super::block::WARP;
use super::divisor::Divisor;
use super::params::Entries;
use crate::problem::{Blocks, Scales};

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
    /// What the four stages of the widest tile leave.
    const SPARE_BYTES: u32 = 2720;

    /// Those for a tile of so many `rows` and scales of its `cols`, from offset zero. They must be several if each step
    /// takes one.
    pub fn new([rows, cols]: [u32; 2], is_for_each_step: bool) -> Self {
        let stage_bytes = Self::ROWS + 4 * (rows + cols.next_multiple_of(4));
        let stages = (Self::SPARE_BYTES / stage_bytes).clamp(if is_for_each_step { 3 } else { 1 }, WARP);
        Self { first: 0, end: stages * stage_bytes, stage_bytes }
    }

    /// The same from offset `first` on, a multiple of 16.
    pub fn at(self, first: u32) -> Self {
        Self { first, end: first + self.end - self.first, ..self }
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
