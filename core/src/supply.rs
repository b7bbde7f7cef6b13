//! How the pipelined kernels' inputs get from global memory to a stage, and where they lie there.

use crate::geometry::{max, min};
use crate::packing::CHUNK;
use crate::params::{Access, Matrix};
use crate::pipeline::{Pipeline, Unit};

/// The bytes in one row of shared memory's banks.
const BANKS: u32 = 128;

/// Where one input's elements lie in a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct StageTile {
    /// Whether its lines in global memory run along k.
    pub along_k: bool,
    /// The bytes to the next value of k, and to the next row of A or column of B, before the swizzle.
    pub strides: [u32; 2],
    /// The swizzle flips the bits of an offset that are in `mask`, as those `shift` higher say.
    shift: u32,
    mask: u32,
}

impl StageTile {
    /// The layouts for lines in global memory that run across the tile, and that run along k.
    pub(crate) const fn both(unit: Unit, size: u32, shape: [u32; 2]) -> [Self; 2] {
        [Self::new(unit, size, shape, false), Self::new(unit, size, shape, true)]
    }

    /// The layout of `len` by `k` elements of `size` bytes, with which `unit`'s reads meet no bank twice.
    ///
    /// Lines that chunks are copied to are swizzled, since padding them doubles the requests to the L2 cache.
    const fn new(unit: Unit, size: u32, [len, k]: [u32; 2], along_k: bool) -> Self {
        let line = if along_k { k } else { len };
        // A read takes this many bytes from each of several lines.
        let taken = match unit {
            Unit::Fma { .. } => {
                // Its lines always run across. They are padded for the elements that arrive along k.
                let strides = [skewed(len * size, CHUNK), size];
                return Self { along_k, strides, shift: 0, mask: 0 };
            }
            Unit::Hmma => CHUNK,
            Unit::Wide { .. } if along_k => 4 * size,
            Unit::Wide { .. } => 32,
        };
        Self {
            along_k,
            strides: if along_k { [size, line * size] } else { [line * size, size] },
            shift: (max(line * size, BANKS) / taken).ilog2(),
            mask: min(line * size, BANKS) - taken,
        }
    }

    /// The offset of an element before the swizzle.
    #[inline]
    pub fn plain(&self, [k, across]: [u32; 2]) -> u32 {
        k * self.strides[0] + across * self.strides[1]
    }

    /// Where the element at a `plain` offset lies.
    #[inline]
    pub fn swizzle(&self, plain: u32) -> u32 {
        plain ^ (plain >> self.shift & self.mask)
    }

    /// The place that is a `plain` distance on from `place`. The layout must not be padded, and their plain offsets must
    /// share no bit.
    #[inline]
    pub fn beyond(&self, place: u32, plain: u32) -> u32 {
        (place ^ (self.swizzle(plain) % BANKS)) + plain / BANKS * BANKS
    }
}

/// How a block's threads copy one input's tiles. The host works it out, since a parameter takes no register.
///
/// Threads lie along whichever axis is nearer in memory, and pass over a tile's lines. Each copies a *piece* in a pass: a
/// chunk where the input allows, and otherwise one element, which suits any strides and can transpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Supply {
    /// Where the pieces go.
    pub layout: StageTile,
    /// Whether pieces are chunks.
    pub is_wide: bool,
    /// The elements in a piece, and in a line, as powers of two.
    shifts: [u32; 2],
    /// The lines in a pass.
    pub lines: u32,
    /// The bytes from one pass to the next in a stage, before the swizzle.
    pub shared: u32,
    /// The same in global memory.
    pub global: i64,
    /// The bytes from the last of a usual step's passes, to the next step's first.
    pub next_step: i64,
}

/// Those of A and of B: the first parameter of a pipelined kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Supplies(pub [Supply; 2]);

impl Supply {
    /// The supply of input number `input`, given with k down its rows.
    pub fn new(pipeline: &Pipeline, input: usize, matrix: &Matrix) -> Self {
        let (along_k, is_wide, depth) = (matrix.column_major, matrix.access == Access::Vector, pipeline.tile[2]);
        let (piece, line) =
            (if is_wide { pipeline.piece } else { 1 }, if along_k { depth } else { pipeline.tile[input] });
        let bytes = |elements: u32, stride: i64| stride.wrapping_mul((elements * pipeline.size).into());
        let lines = pipeline.threads * piece / line;
        let global = bytes(lines, if along_k { matrix.col_stride } else { matrix.row_stride });
        let passed = global.wrapping_mul((pipeline.passes(input) - 1).into());
        let layout = pipeline.layouts[input][usize::from(along_k)];
        Self {
            layout,
            shared: lines * layout.strides[usize::from(along_k)],
            is_wide,
            shifts: [piece, line].map(u32::ilog2),
            lines,
            global,
            next_step: bytes(depth, matrix.row_stride).wrapping_sub(passed),
        }
    }

    /// The line of a thread's first piece, and its first element there.
    #[inline]
    pub fn place(&self, thread: u32) -> [u32; 2] {
        let first = thread << self.shifts[0];
        [first >> self.shifts[1], first & ((1 << self.shifts[1]) - 1)]
    }

    /// Turns what is said of k and across into the same of lines and their elements, and back.
    #[inline]
    pub fn by_line<X: Copy>(&self, [k, across]: [X; 2]) -> [X; 2] {
        if self.layout.along_k { [across, k] } else { [k, across] }
    }
}

/// The least pitch for lines of `bytes` with which `skew` bytes of successive lines lie side by side in the banks.
pub(crate) const fn skewed(bytes: u32, skew: u32) -> u32 {
    bytes.div_ceil(skew) / 2 * 2 * skew + skew
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::ElementType::{C64, F32, F64};

    #[test]
    fn a_warp_reads_the_tensor_cores_operands_without_conflicts() {
        for (element, len, k) in [(F32, 128, 32), (F32, 16, 128), (F64, 64, 16), (F64, 8, 64), (C64, 32, 8)] {
            let size = element.size();
            for layout in StageTile::both(Unit::Wide { depth: 4 }, size, [len, k]) {
                let place = |k: u32, across: u32| layout.swizzle(layout.plain([k, across]));
                let banks: HashSet<_> = (0..BANKS / size).map(|lane| place(lane % 4, lane / 4) % BANKS).collect();
                assert_eq!(banks.len() as u32, BANKS / size, "{element} {len}×{k}");
                let all: HashSet<_> = (0..len * k).map(|i| place(i % k, i / k)).collect();
                assert_eq!(all, (0..len * k).map(|i| i * size).collect());
                assert_eq!(layout.beyond(place(3, 7), layout.plain([k - 4, len - 8])), place(k - 1, len - 1));
            }
        }
    }
}
