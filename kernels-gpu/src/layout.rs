//! Where elements lie in shared memory. These are plain functions, tested on the host.

use oxgemm_core::kernel::{Sm90, panel};

/// The byte offset of an element in a tile of sums with rows of `cols` elements of `size` bytes, at least 128 in all.
///
/// Each row's 16-byte runs are permuted, so that neither neighbouring rows nor rows that are a run apart share banks.
#[inline]
pub const fn tile_offset(row: u32, col: u32, cols: u32, size: u32) -> u32 {
    let run = 16 / size;
    let twist = (row / run + row % run * (8 / run)) % 8;
    row * cols * size + ((col * size) ^ (twist * 16))
}

/// `offset`, with the 16-byte chunks of each 128 bytes permuted so that strides of any power of two up to 1024 spread over
/// the banks.
#[inline]
pub const fn scatter(offset: u32) -> u32 {
    offset ^ (((offset >> 3) ^ (offset >> 6)) & 0x70)
}

/// The byte offset of an element in a tile of 16-bit lines, each `len` long. Eight lines' 16 bytes share no bank, and
/// lines of 32 or 64 elements lie as the copy engine swizzles them.
#[inline]
pub const fn line_offset(line: u32, element: u32, len: u32) -> u32 {
    let twist = if len < 64 { line % 8 / (64 / len) } else { line % 8 };
    line * len * 2 + ((element * 2) ^ (twist * 16))
}

/// How `wgmma` finds one input in a stage. It counts 16-bit elements, so TF32 inputs, which lie along k, count twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageLayout {
    /// Whether the lines in shared memory run along k. If not, they run across the tile.
    pub k_contiguous: bool,
    /// The elements in a line.
    pub line: u32,
}

impl StageLayout {
    const DEPTH: u32 = Sm90::LINE_BYTES / 2;

    /// The layout of `len` rows of A, or columns of B, as the copy engine delivers them.
    pub const fn new(len: u32, k_contiguous: bool) -> Self {
        Self { k_contiguous, line: if k_contiguous { Self::DEPTH } else { panel(len) } }
    }

    /// The matrix descriptor for the `slice`th 16 values of k, in the tile that is `offset` past shared address `first`.
    #[inline]
    pub const fn descriptor(self, first: u32, offset: u32, slice: u32) -> u64 {
        let line_bytes = self.line * 2;
        let slice_bytes = if self.k_contiguous { Sm90::SLICE_BYTES } else { 16 * line_bytes };
        let to_next_panel = if self.k_contiguous { 16 } else { Self::DEPTH * line_bytes };
        let to_next_eight_lines = 8 * line_bytes;
        let swizzle: u32 = if line_bytes == 128 { 1 } else { 2 };
        // The bits of an address above 18 name the block within its cluster. All distances count 16 bytes.
        let low = ((first & 0x3FFFF) >> 4) + offset / 16 + (slice * slice_bytes / 16 + ((to_next_panel / 16) << 16));
        let high = (to_next_eight_lines / 16) | (swizzle << 30);
        low as u64 | (high as u64) << 32
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn distinct_banks(offsets: impl Iterator<Item = u32>) -> usize {
        offsets.map(|offset| offset / 16 % 8).collect::<HashSet<_>>().len()
    }

    #[test]
    fn tiles_are_permuted_in_whole_runs() {
        for size in [4, 8, 16] {
            let offsets: HashSet<_> = (0..64 * 32).map(|i| tile_offset(i / 32, i % 32, 32, size)).collect();
            assert_eq!(offsets, (0..64 * 32).map(|i| i * size).collect());
            assert_eq!(tile_offset(5, 16 / size - 1, 32, size), tile_offset(5, 0, 32, size) + 16 - size);
        }
    }

    #[test]
    fn columns_of_a_tile_spread_over_the_banks() {
        for size in [4, 8, 16] {
            assert_eq!(distinct_banks((0..8).map(|i| tile_offset(i * 16 / size, 0, 64, size))), 8);
        }
        assert_eq!(distinct_banks((0..8).map(|i| tile_offset(i / 2, i % 2 * 4, 64, 4))), 8);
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
        assert_eq!([0, 1, 7, 8].map(|row| line_offset(row, 8, 64)), [16, 128, 7 * 128 + 96, 1024 + 16]);
        assert_eq!([0, 1, 2, 8].map(|row| line_offset(row, 8, 32)), [16, 64 + 16, 128, 512 + 16]);
        for panel in [16, 32, 64, 128] {
            assert_eq!(distinct_banks((0..8).map(|row| line_offset(row, 0, panel))), 8);
        }
    }

    #[test]
    fn descriptors_hold_address_distances_and_swizzle() {
        assert_eq!(StageLayout::new(256, true).descriptor(0x0100_0400, 0, 1), 0x4000_0040_0001_0042);
        assert_eq!(StageLayout::new(256, false).descriptor(0, 0x400, 1), 0x4000_0040_0200_00C0);
        assert_eq!(StageLayout::new(32, false).descriptor(0, 0x400, 1), 0x8000_0020_0100_0080);
    }
}
