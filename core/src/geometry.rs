//! How each family of kernels divides a tile among threads and lays it out in shared memory.
//!
//! Kernels evaluate these functions at compile time and the host reads the same results, so they cannot disagree.

use crate::ElementType;

/// Threads in a warp.
pub const WARP: u32 = 32;

/// The elements in a run, the unit of vector access: as many as fill 16 bytes once widened to the type of the sums.
pub const fn run_len(element: ElementType) -> u32 {
    16 / element.scalar().size()
}

const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}

const fn max(a: u32, b: u32) -> u32 {
    if a > b { a } else { b }
}

/// Threads in a block of a portable kernel.
pub const PORTABLE_THREADS: u32 = 256;

/// The portable GEMM kernel: a grid of threads, each with a tile of sums in registers.
#[derive(Clone, Copy, Debug)]
pub struct RegisterTiled {
    /// The grid's threads down and across.
    pub threads: [u32; 2],
    /// The runs that a thread owns down and across. Neighbouring threads own neighbouring runs.
    pub runs: [u32; 2],
    /// Bytes of A's part of one buffer.
    pub a_bytes: u32,
    /// Bytes of each of the two buffers.
    pub buffer_bytes: u32,
    /// The rows of C that leave through shared memory at a time: one run of each thread.
    pub slab_rows: u32,
    /// Bytes of shared memory.
    pub shared_bytes: u32,
    /// How many blocks should fit on a multiprocessor, which caps the registers.
    pub resident_blocks: u32,
}

impl RegisterTiled {
    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new(element: ElementType, [m, n, k]: [u32; 3]) -> Self {
        let (run, size) = (run_len(element), element.scalar().size());
        let across = min(16, n / run);
        let down = PORTABLE_THREADS / across;
        assert!(m % (down * run) == 0 && n % (across * run) == 0 && k % run == 0, "threads must tile the block");
        let buffer_bytes = (m + n) * k * size;
        Self {
            threads: [down, across],
            runs: [m / run / down, n / run / across],
            a_bytes: m * k * size,
            buffer_bytes,
            slab_rows: down * run,
            shared_bytes: max(2 * buffer_bytes, down * run * n * size),
            resident_blocks: if m * n * size <= 128 * 64 * 4 { 2 } else { 1 },
        }
    }
}

/// The bytes of shared memory that the transposing kernel gives each of its two inputs, for a tile of `m` by `n`.
pub const fn term_bytes(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    m * n * element.scalar().size()
}

/// The kernel that adds up partial sums: each warp takes some of the parts, and leaves its total in shared memory.
pub const fn reduce_bytes(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    assert!(m * n == WARP * run_len(element), "a warp must cover the tile with one run a lane");
    PORTABLE_THREADS / WARP * term_bytes(element, [m, n])
}

/// The direct kernel for Hopper: two warpgroups that both load a square tile, and each multiply half its columns.
///
/// Shared memory holds two buffers, each with a tile of A and one of B, and then a staging area for each warp.
pub struct Direct;

impl Direct {
    /// The tile's rows, its columns, and its step along k.
    pub const SIDE: u32 = 64;
    /// Warps in a block.
    pub const WARPS: u32 = 8;
    /// Bytes of one input's tile.
    pub const TILE_BYTES: u32 = Self::SIDE * Self::SIDE * 2;
    /// The offset of the staging areas.
    pub const STAGING: u32 = 4 * Self::TILE_BYTES;
    /// Bytes of a warp's staging area, which holds all its sums.
    pub const STAGING_BYTES: u32 = Self::SIDE * Self::SIDE * 4 / Self::WARPS;
    /// Bytes of shared memory.
    pub const SHARED_BYTES: u32 = Self::STAGING + Self::WARPS * Self::STAGING_BYTES;
}

/// The Hopper kernel's shared memory: the stages, a staging area for each multiplying warp, and each stage's controls.
///
/// It is sized for each launch. Where A has few rows the stages shrink and multiply, and a short product takes few.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Ring {
    /// The rows of A in a stage. `wgmma` reads on into whatever follows, for rows of C that are never stored.
    pub a_rows: u32,
    /// Bytes of a stage.
    pub stage_bytes: u32,
    /// Stages in the ring.
    pub stages: u32,
    /// The offset of the staging areas.
    pub staging: u32,
    /// The offset of the controls.
    pub controls: u32,
    /// Bytes in all.
    pub shared_bytes: u32,
    /// Whether a block asks for all its input to be cached while the previous kernel is still running.
    pub warms_cache: bool,
}

impl Ring {
    /// Bytes of a stage's two barriers, and of the note that says where its tile goes.
    pub const CONTROL_BYTES: u32 = 32;
}

/// The Hopper GEMM kernel: a [`Ring`] of stages that two threads fill and the warpgroups multiply.
#[derive(Clone, Copy, Debug)]
pub struct Hopper {
    /// The warps that multiply.
    pub consumer_warps: u32,
    /// Whether those need more than an even share of the registers. They then take them from a whole warpgroup.
    pub borrows_registers: bool,
    /// All threads.
    pub threads: u32,
    /// How many blocks share a multiprocessor. Two let the stream's next kernel set itself up meanwhile.
    pub resident_blocks: u32,
    /// The most shared memory that a block takes.
    pub shared_bytes: u32,
    cols: u32,
}

impl Hopper {
    /// The values of k in a stage: one 128-byte swizzle of 16-bit elements.
    pub const DEPTH: u32 = 64;
    /// Bytes that a row of A, or a column of B, takes in a stage.
    pub const LINE_BYTES: u32 = Self::DEPTH * 2;
    /// The rows of C that a warpgroup's `wgmma` computes.
    pub const GROUP_ROWS: u32 = 64;
    /// The rows of C that one of its warps holds.
    pub const WARP_ROWS: u32 = 16;
    /// Bytes of a warp's staging area: a panel of `f32`, or two of 16-bit elements.
    pub const STAGING_BYTES: u32 = Self::WARP_ROWS * 64 * 4;
    /// The warps that load: one for each input.
    pub const PRODUCER_WARPS: u32 = 2;
    const MOST_STAGES: u32 = 32;

    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new([m, n, k]: [u32; 3]) -> Self {
        assert!(m % Self::GROUP_ROWS == 0 && n % 32 == 0 && n <= 256 && k == Self::DEPTH, "wgmma must tile the block");
        let (consumer_warps, borrows_registers) = (m / Self::WARP_ROWS, m > Self::GROUP_ROWS && n > 128);
        let resident_blocks = if m + n <= 128 { 2 } else { 1 };
        Self {
            consumer_warps,
            borrows_registers,
            threads: (consumer_warps + if borrows_registers { 4 } else { Self::PRODUCER_WARPS }) * WARP,
            resident_blocks,
            // The system keeps 1 KiB for each block.
            shared_bytes: (228 / resident_blocks - 1) * 1024,
            cols: n,
        }
    }

    /// The longest ring that fits, for `a_rows` rows of A, and for blocks that fill no more than `steps` stages.
    pub const fn ring(&self, a_rows: u32, steps: u32) -> Ring {
        let (stage_bytes, staging_bytes) =
            ((a_rows + self.cols) * Self::LINE_BYTES, self.consumer_warps * Self::STAGING_BYTES);
        let fit = (self.shared_bytes - staging_bytes) / (stage_bytes + Ring::CONTROL_BYTES);
        let stages = min(min(fit, Self::MOST_STAGES), steps);
        let (staging, controls) = (stages * stage_bytes, stages * stage_bytes + staging_bytes);
        // Measured: that saves a tenth of a short product's time, and costs a long one as much.
        let warms_cache = steps <= 8 && controls < 113 * 1024;
        Ring {
            a_rows,
            stage_bytes,
            stages,
            staging,
            controls,
            shared_bytes: controls + stages * Ring::CONTROL_BYTES,
            warms_cache,
        }
    }

    /// The widest swizzled line, in 16-bit elements, that divides a tile's side of `len`.
    pub const fn panel(len: u32) -> u32 {
        if len.is_multiple_of(64) { 64 } else { 32 }
    }

    /// The rows of A or columns of B that one copy moves, when `sharers` blocks split a tile's `len` of them.
    pub const fn copy_len(len: u32, k_contiguous: bool, sharers: u32) -> u32 {
        match (k_contiguous, sharers) {
            (true, 1) => len,
            (true, _) => len / 2,
            (false, _) => Self::panel(len),
        }
    }
}
