//! How the multistage kernels' inputs get from global memory to a stage, and where they lie there.

use super::multistage::Multistage;
use super::params::{Access, Matrix};
use super::smem_tile::SmemTile;

/// How a block's threads copy one input's tiles. The host works it out, since a parameter takes no register.
///
/// Threads lie along whichever axis is nearer in memory, and pass over a tile's lines. Each copies a *piece* in a pass:
/// a chunk where the input allows, and otherwise one element, which suits any strides and can transpose, or for
/// 16-bit tensor cores a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct CopyParams {
    /// Where the pieces go.
    pub layout: SmemTile,
    /// The elements in a piece, and in a line, as powers of two.
    shifts: [u32; 2],
    /// The lines in a pass.
    pub lines: u32,
    /// The bytes from one pass to the next in a stage, before the swizzle.
    pub shared: u32,
    /// The same in global memory.
    pub global: i64,
    /// The same halfway through a regular step's passes, where a tile's lines may be two halves that lie apart.
    pub halfway: i64,
    /// The bytes from the last of a regular step's passes, to the next step's first.
    pub next_step: i64,
}

/// Those of A and of B: the first parameter of a multistage kernel.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct InputCopies(pub [CopyParams; 2]);

impl CopyParams {
    /// Those of input number `input`, given with k down its rows.
    pub fn new(multistage: &Multistage, input: usize, matrix: &Matrix) -> Self {
        let (along_k, is_wide, depth) = (matrix.column_major, matrix.access == Access::Vector, multistage.tile[2]);
        let (piece, line) = (
            if is_wide { multistage.piece } else { multistage.narrow_piece },
            if along_k { depth } else { multistage.tile[input] },
        );
        let bytes = |elements: u32, stride: i64| stride.wrapping_mul((elements * multistage.size).into());
        let lines = multistage.threads * piece / line;
        let global = bytes(lines, if along_k { matrix.col_stride } else { matrix.row_stride });
        let passes = multistage.passes(input) * multistage.piece / piece;
        let passed = global.wrapping_mul((passes - 1).into());
        let layout = multistage.layouts[input][usize::from(along_k)];
        let (shared, shifts) = (lines * layout.strides[usize::from(along_k)], [piece, line].map(u32::ilog2));
        let next_step = bytes(depth, matrix.row_stride).wrapping_sub(passed);
        Self { layout, shifts, lines, shared, global, halfway: global, next_step }
    }

    /// The same where the second half of a tile's lines starts so many `bytes` later than the first ends.
    pub fn with_gap(self, multistage: &Multistage, bytes: i64) -> Self {
        let gap = if self.layout.along_k && self.lines < multistage.tile[1] { bytes } else { 0 };
        Self { halfway: self.global.wrapping_add(gap), next_step: self.next_step.wrapping_sub(gap), ..self }
    }

    /// The same for a `matrix` whose rows a list names. Passes over its lines then stay on the first.
    pub fn gathered(self, multistage: &Multistage, matrix: &Matrix) -> Self {
        let next_step = matrix.row_stride.wrapping_mul((multistage.tile[2] * multistage.size).into());
        if self.layout.along_k { Self { global: 0, halfway: 0, next_step, ..self } } else { self }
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
