//! The tiles of the kernel that quantises.

use super::input_config::InputConfig;
use super::scales::ScaleMatrix;
use crate::types::Divisor;

/// What one launch does. Blocks that are larger than a tile take the last two, in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum QuantizePass {
    /// Sets the scales and the values. Its tiles are whole blocks.
    Whole,
    /// Raises the scales, which start as zeros, to what each tile needs.
    Scales,
    /// Sets the values.
    Values,
}

/// The first parameter of that kernel.
///
/// A block of threads holds a tile in registers, as vectors along its rows, and keeps a table in shared memory with a
/// word for each block of the matrix that the tile reaches into.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct QuantizeTile {
    /// Where the scales go.
    pub scales: ScaleMatrix,
    /// What is done.
    pub pass: QuantizePass,
    /// The rows and columns of a tile.
    pub shape: [u32; 2],
    /// The threads along one of its rows, as a power of two.
    pub row_shift: u32,
    /// The rows and columns from one of a thread's vectors to the next. One is zero, and the other a power of two.
    pub step: [u32; 2],
    /// Those of a block, or of the tile where that is shorter.
    pub block: [Divisor<u32>; 2],
    /// The words in a row of the table.
    pub table_cols: Divisor<u32>,
    /// The words in all.
    pub table_len: u32,
    /// The neighbouring vectors that always share a block: a power of two up to a warp's. It is zero if a vector can
    /// reach into several.
    pub sharing_lanes: u32,
}

impl QuantizeTile {
    /// The threads in a block. Few of them, with many vectors each, spend the least on finding their tile.
    pub const THREADS: u32 = 128;
    /// The elements in a vector.
    pub const VECTOR_LEN: u32 = 8;
    /// The vectors that a thread holds.
    pub const THREAD_VECTORS: u32 = 16;
    /// The most vectors in a tile, with those of a row counted up to a power of two.
    pub const MOST_VECTORS: u32 = Self::THREADS * Self::THREAD_VECTORS;
    /// The most words in the table.
    pub const MOST_BLOCKS: u32 = 4096;
    /// The shared memory for those.
    pub const SHARED_BYTES: u32 = Self::padded_offset(Self::MOST_BLOCKS);

    /// How the kernel is compiled for this tile, where x and the values each have `chunks` or not.
    pub fn inputs(&self, has_chunks: [bool; 2]) -> InputConfig {
        let (has_short_blocks, has_one_row) = (self.sharing_lanes == 0, self.table_len == self.table_cols.value());
        InputConfig::quantize(has_chunks, has_short_blocks, has_short_blocks && has_one_row && self.step[0] > 0)
    }

    /// The offset of a word in a table whose padding spreads words that are a vector apart over the banks.
    #[inline]
    pub const fn padded_offset(index: u32) -> u32 {
        4 * (index + index / 32)
    }
}
