//! Permutations of shared memory that spread a warp's accesses over the banks.

use super::block::{CHUNK, max, min};

/// The bytes in one row of shared memory's banks.
pub(crate) const BANKS: u32 = 128;

/// Permutes the pieces of each line, so that the same piece of neighbouring lines lies in different banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Swizzle {
    /// It flips the bits of an offset that are in `mask`, as those `shift` higher say.
    shift: u32,
    mask: u32,
}

impl Swizzle {
    pub(crate) const NONE: Self = Self { shift: 0, mask: 0 };

    /// For lines of `line_bytes`, of which a read takes `piece_bytes`. Pieces of 16 in lines of 64 or 128 lie as TMA
    /// has them.
    #[inline]
    pub const fn new(line_bytes: u32, piece_bytes: u32) -> Self {
        Self { shift: (max(line_bytes, BANKS) / piece_bytes).ilog2(), mask: min(line_bytes, BANKS) - piece_bytes }
    }

    /// Where the byte at a `plain` offset lies. It is its own inverse.
    #[inline]
    pub const fn apply(self, plain: u32) -> u32 {
        plain ^ self.flips(plain)
    }

    /// The bits that it flips, which are the same throughout a line.
    #[inline]
    const fn flips(self, plain: u32) -> u32 {
        plain >> self.shift & self.mask
    }
}

/// The byte offset of an element in swizzled lines of `len` 16-bit elements, which are read a chunk at a time.
#[inline]
pub const fn half_line_offset(line: u32, element: u32, len: u32) -> u32 {
    line * 2 * len + ((2 * element) ^ Swizzle::new(2 * len, CHUNK).flips(line * 2 * len))
}

/// The byte offset of an element in a tile of accumulators with rows of `cols` elements of `size` bytes, at least 128
/// in all.
///
/// Each row's 16-byte chunks are permuted, so that neither neighbouring rows nor rows that are a vector's length apart
/// share banks.
#[inline]
pub const fn accumulator_offset(row: u32, col: u32, cols: u32, size: u32) -> u32 {
    let vector = 16 / size;
    let twist = (row / vector + row % vector * (8 / vector)) % 8;
    row * cols * size + ((col * size) ^ (twist * 16))
}

/// `offset`, with the 16-byte chunks of each 128 bytes permuted so that strides of any power of two up to 1024 spread
/// over the banks.
#[inline]
pub const fn scatter(offset: u32) -> u32 {
    offset ^ (((offset >> 3) ^ (offset >> 6)) & 0x70)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn distinct_banks(offsets: impl Iterator<Item = u32>) -> usize {
        offsets.map(|offset| offset / 16 % 8).collect::<HashSet<_>>().len()
    }

    #[test]
    fn tiles_are_permuted_in_whole_vectors() {
        for size in [4, 8, 16] {
            let offsets: HashSet<_> = (0..64 * 32).map(|i| accumulator_offset(i / 32, i % 32, 32, size)).collect();
            assert_eq!(offsets, (0..64 * 32).map(|i| i * size).collect());
            assert_eq!(accumulator_offset(5, 16 / size - 1, 32, size), accumulator_offset(5, 0, 32, size) + 16 - size);
        }
    }

    #[test]
    fn columns_of_a_tile_spread_over_the_banks() {
        for size in [4, 8, 16] {
            assert_eq!(distinct_banks((0..8).map(|i| accumulator_offset(i * 16 / size, 0, 64, size))), 8);
        }
        assert_eq!(distinct_banks((0..8).map(|i| accumulator_offset(i / 2, i % 2 * 4, 64, 4))), 8);
    }

    #[test]
    fn scattering_permutes_chunks_and_spreads_strides() {
        assert!(
            (0..1 << 14).all(|offset| scatter(offset) / 128 == offset / 128 && scatter(offset) % 16 == offset % 16)
        );
        assert_eq!((0..1 << 14).map(scatter).collect::<HashSet<_>>().len(), 1 << 14);
        for stride in (4..=10).map(|power| 1 << power) {
            assert_eq!(distinct_banks((0..8).map(|i| scatter(i * stride))), 8, "{stride}");
        }
    }

    #[test]
    fn panels_follow_the_hardware_swizzles() {
        assert_eq!([0, 1, 7, 8].map(|row| half_line_offset(row, 8, 64)), [16, 128, 7 * 128 + 96, 1024 + 16]);
        assert_eq!([0, 1, 2, 8].map(|row| half_line_offset(row, 8, 32)), [16, 64 + 16, 128, 512 + 16]);
        for panel in [16, 32, 64, 128] {
            assert_eq!(distinct_banks((0..8).map(|row| half_line_offset(row, 0, panel))), 8);
        }
    }
}
