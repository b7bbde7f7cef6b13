//! The scales of an 8-bit matrix: one for each block of it.

use super::axis::Axis;
use super::operand::Operand;

/// How the rows of a matrix, or its columns, fall into blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// Those in a whole block.
    pub len: u64,
    /// Those of the first block that lie before the matrix, which is then part of a larger one.
    pub skipped: u64,
}

impl Blocks {
    /// Each is a block of its own.
    pub const SINGLES: Self = Self::of(1);
    /// All are in one block. It is longer than any matrix, and a multiple of any tile that is a power of two.
    pub const WHOLE: Self = Self::of(1 << 62);

    /// Blocks of `len`, from the first on.
    pub const fn of(len: u64) -> Self {
        Self { len, skipped: 0 }
    }

    /// The block that number `index` is in.
    #[inline]
    pub fn block_of(self, index: u64) -> u64 {
        (index + self.skipped) / self.len
    }

    /// Those that are left in that block, with that one.
    #[inline]
    pub fn left_from(self, index: u64) -> u64 {
        self.len - (index + self.skipped) % self.len
    }

    /// The blocks of those from number `start` on.
    pub fn starting_at(self, start: u64) -> Self {
        if self == Self::WHOLE { self } else { Self { skipped: self.len - self.left_from(start), ..self } }
    }

    /// The most blocks that `len` neighbours can reach into.
    pub fn most_in(self, len: u64) -> u64 {
        (len - 1).div_ceil(self.len) + 1
    }

    /// Whether no block ends within a tile of that length, where such tiles follow on from the first.
    pub fn holds_tiles(self, len: u64) -> bool {
        self == Self::WHOLE || (self.len.is_multiple_of(len) && self.skipped.is_multiple_of(len))
    }
}

/// A matrix of `f32`, with an element for each block of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scales<'a> {
    /// The scales.
    pub operand: Operand<'a>,
    /// Those of the other's rows, and of its columns.
    pub blocks: [Blocks; 2],
}

impl Scales<'_> {
    /// The normal form: along an axis where all scales are the same, there is one block.
    pub fn simplified(mut self) -> Self {
        for (axis, blocks) in [&mut self.operand.rows, &mut self.operand.cols].into_iter().zip(&mut self.blocks) {
            if axis.len == 1 || axis.stride == 0 {
                (*axis, *blocks) = (Axis::UNIT, Blocks::WHOLE);
            }
        }
        self
    }

    /// Those of the transpose.
    pub fn transposed(self) -> Self {
        Self { operand: self.operand.transposed(), blocks: [self.blocks[1], self.blocks[0]] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_a_matrix_keeps_its_blocks() {
        let (all, start) = (Blocks::of(5), 13);
        let part = all.starting_at(start);
        assert!((0..20).all(|i| all.block_of(start) + part.block_of(i) == all.block_of(start + i)));
        assert_eq!([0, 1, 2].map(|i| part.left_from(i)), [2, 1, 5]);
        assert_eq!([1, 2, 6, 7].map(|len| all.most_in(len)), [1, 2, 2, 3]);
        assert!(Blocks::of(256).starting_at(128).holds_tiles(128) && !Blocks::of(256).starting_at(64).holds_tiles(128));
        assert!(Blocks::WHOLE.starting_at(7).holds_tiles(96));
    }
}
