//! What the kernels of an emulated product know of its scratch.

/// A condition on which a kernel runs. It has one if its [`EpilogueConfig`](super::EpilogueConfig) is guarded.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Guard {
    /// That of the [`LineBounds`](crate::emulation::LineBounds) of A and of B.
    pub address: u64,
    /// What [`guard_holds`](crate::emulation::guard_holds) takes.
    pub budget: f32,
    /// The answer for which the kernel runs.
    pub runs_if: bool,
}

/// A batch of matrices in scratch, each with a *plane* for every kind of piece. All distances are in bytes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Planes {
    pub address: u64,
    /// Zero if one entry serves the whole batch.
    pub entry_pitch: u64,
    pub plane_pitch: u64,
    pub line_pitch: u64,
}

impl Planes {
    /// The real numbers of a line that a thread splits or joins.
    pub const GROUP: u32 = 8;
    /// The lines, and their real numbers, that a block splits. Pieces are padded with zeros to multiples of both.
    pub const TILE: [u32; 2] = [32, 128];
    /// The real numbers from one line of that tile to the next in shared memory. A gap follows each group.
    pub const TILE_PITCH: u32 = Self::TILE[1] / Self::GROUP * (Self::GROUP + 1) + 1;

    /// The address of a `line` in an `entry`'s first plane.
    #[inline]
    pub fn line(&self, entry: u64, line: u64) -> u64 {
        self.address + entry * self.entry_pitch + line * self.line_pitch
    }

    /// The line that has the residues of a `col` of B.
    ///
    /// Tensor cores give a thread two of every 8 columns. In this order, its 8 of every 32 are neighbours in C.
    #[inline]
    pub fn line_of_residues(col: u64) -> u64 {
        col / 32 * 32 + col % 8 / 2 * 8 + col / 8 % 4 * 2 + col % 2
    }
}

/// The first parameter of the kernels that measure, split and join.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct EmulationParams {
    /// The pieces that are written, or the sums that are joined.
    pub planes: Planes,
    /// The units of the input's lines, or those of A and of B, with one to a line.
    pub units: [Planes; 2],
    /// Whether that input is B.
    pub is_b: bool,
}
