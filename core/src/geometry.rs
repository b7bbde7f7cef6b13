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

/// The bytes of shared memory that the GEAM kernel gives each of its two inputs, for a tile of `m` by `n`.
pub const fn term_bytes(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    m * n * element.scalar().size()
}

/// The Hopper GEMM kernel: a ring of stages that one warpgroup fills and the others multiply.
///
/// Shared memory holds the stages, then a staging area for each multiplying warp, then the barriers.
#[derive(Clone, Copy, Debug)]
pub struct Hopper {
    /// The warps that multiply.
    pub consumer_warps: u32,
    /// Those, and the warpgroup that loads.
    pub threads: u32,
    /// Bytes of A's part of a stage.
    pub a_bytes: u32,
    /// Bytes of a stage.
    pub stage_bytes: u32,
    /// Stages in the ring.
    pub stages: u32,
    /// The offset of the staging areas.
    pub staging: u32,
    /// The offset of the barriers, two for each stage.
    pub barriers: u32,
    /// Bytes of shared memory.
    pub shared_bytes: u32,
}

impl Hopper {
    /// The values of k in a stage: one 128-byte swizzle of 16-bit elements.
    pub const DEPTH: u32 = 64;
    /// The rows of C that a warpgroup's `wgmma` computes.
    pub const GROUP_ROWS: u32 = 64;
    /// The rows of C that one of its warps holds.
    pub const WARP_ROWS: u32 = 16;
    /// Bytes of a warp's staging area: a panel of `f32`, or two of 16-bit elements.
    pub const STAGING_BYTES: u32 = Self::WARP_ROWS * 64 * 4;
    const SHARED_LIMIT: u32 = 227 * 1024;
    const MOST_STAGES: u32 = 8;

    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new([m, n, k]: [u32; 3]) -> Self {
        assert!(m % Self::GROUP_ROWS == 0 && n % 32 == 0 && n <= 256 && k == Self::DEPTH, "wgmma must tile the block");
        let consumer_warps = m / Self::WARP_ROWS;
        let stage_bytes = (m + n) * k * 2;
        let staging_bytes = consumer_warps * Self::STAGING_BYTES;
        let stages = min(Self::MOST_STAGES, (Self::SHARED_LIMIT - staging_bytes) / (stage_bytes + 16));
        let barriers = stages * stage_bytes + staging_bytes;
        Self {
            consumer_warps,
            threads: (consumer_warps + 4) * WARP,
            a_bytes: m * k * 2,
            stage_bytes,
            stages,
            staging: stages * stage_bytes,
            barriers,
            shared_bytes: barriers + stages * 16,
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
