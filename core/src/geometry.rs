//! How each family of kernels divides a tile among threads and lays it out in shared memory.
//!
//! Kernels evaluate these functions at compile time and the host reads the same results, so they cannot disagree.

use crate::ElementType;

/// Threads in a warp.
pub const WARP: u32 = 32;

/// The shared memory that the system keeps for each block.
pub const SYSTEM_BYTES: u32 = 1024;

/// The elements in a run, the unit of vector access: as many as fill 16 bytes once widened to the type of the sums.
pub const fn run_len(element: ElementType) -> u32 {
    16 / element.scalar().size()
}

pub(crate) const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}

pub(crate) const fn max(a: u32, b: u32) -> u32 {
    if a > b { a } else { b }
}

/// Threads in a block of the kernels that have no geometry of their own.
pub const PORTABLE_THREADS: u32 = 256;

/// The bytes of shared memory that the transposing kernel gives each of its two inputs, for a tile of `m` by `n`.
pub const fn term_bytes(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    m * n * element.scalar().size()
}

/// The most shared memory that a packed kernel takes: all that Turing has.
pub const PACKED_BYTES: u32 = 64 * 1024;

/// The kernel that adds up partial sums gives each thread a run of shared memory.
pub const REDUCE_BYTES: u32 = PORTABLE_THREADS * 16;
/// The parts that each of its threads loads at once.
pub const REDUCE_TOGETHER: u32 = 9;

/// The groups of its threads that each cover a tile of `m` by `n`, and take some of the parts.
pub const fn reduce_groups(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    PORTABLE_THREADS * run_len(element) / (m * n)
}

/// The rows of C that a warp's tensor-core instruction computes.
pub const STRIP_ROWS: u32 = 16;

/// The bytes that the sums of a strip take.
pub const fn strip_bytes(cols: u32) -> u32 {
    STRIP_ROWS * cols * 4
}

/// The columns that leave a warp at a time, and the widest swizzled line of 16-bit elements, for a side of `len`.
pub const fn panel(len: u32) -> u32 {
    if len.is_multiple_of(64) { 64 } else { 32 }
}

/// Whether the blocks of a cluster can share a tile's values of k. Each needs room for a whole tile of sums.
pub const fn may_share_k([m, n]: [u32; 2]) -> bool {
    m * n <= 128 * 128
}

/// A product's shared memory: its stages, a staging area and an inbox's barrier for each multiplying warp,
/// and each stage's controls.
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
    /// Bytes of each.
    pub staging_bytes: u32,
    /// The offset of the stages' controls.
    pub controls: u32,
    /// The offset of the inboxes' barriers.
    pub inboxes: u32,
    /// Bytes in all.
    pub shared_bytes: u32,
    /// The steps whose input a block asks to have cached while the previous kernel is still running.
    pub warm_steps: u32,
    /// Whether a block lets the next kernel start as soon as it starts itself, while earlier ones may still run.
    pub admits_early: bool,
}

impl Ring {
    /// Bytes of a stage's two barriers, and of the note that says which its tile is and where that goes.
    pub const CONTROL_BYTES: u32 = 48;
    /// Bytes of an inbox's barrier.
    pub const INBOX_BYTES: u32 = 8;

    /// The longest ring of up to `most_stages` that fits in `room`, beside the staging areas of `warps`.
    pub(crate) const fn new(stage_bytes: u32, most_stages: u32, [warps, staging_bytes]: [u32; 2], room: u32) -> Self {
        let fit =
            room.saturating_sub(warps * (staging_bytes + Self::INBOX_BYTES)) / (stage_bytes + Self::CONTROL_BYTES);
        let stages = min(fit, most_stages);
        let staging = stages * stage_bytes;
        let controls = staging + warps * staging_bytes;
        let inboxes = controls + stages * Self::CONTROL_BYTES;
        let shared_bytes = inboxes + warps * Self::INBOX_BYTES;
        Self {
            a_rows: 0,
            stage_bytes,
            stages,
            staging,
            staging_bytes,
            controls,
            inboxes,
            shared_bytes,
            warm_steps: 0,
            admits_early: false,
        }
    }
}

/// The portable tensor-core kernel: a grid of warps, which all load and all multiply.
#[derive(Clone, Copy, Debug)]
pub struct Mma {
    /// The grid's warps down and across.
    pub warps: [u32; 2],
    /// All threads.
    pub threads: u32,
    /// Bytes of A's part of a stage.
    pub a_bytes: u32,
    /// How many blocks should fit on a multiprocessor, which caps the registers.
    pub resident_blocks: u32,
    /// The columns of a warp's strip.
    pub cols: u32,
    stage_bytes: u32,
}

impl Mma {
    /// One stage is filled while the other is multiplied.
    pub const STAGES: u32 = 2;

    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new([m, n, k]: [u32; 3]) -> Self {
        // Every thread must have 16 bytes to load of each input.
        let warps = if k >= 32 { 8 } else { 4 };
        let (down, across) = (m / STRIP_ROWS, warps * STRIP_ROWS / m);
        assert!(n % (across * 32) == 0 && min(m, n) * k >= warps * WARP * 8, "warps must tile the block");
        Self {
            warps: [down, across],
            threads: warps * WARP,
            a_bytes: 2 * m * k,
            resident_blocks: if (m + n) * k > 1024 * warps || n > 64 * across { 16 } else { 24 } / warps,
            stage_bytes: 2 * (m + n) * k,
            cols: n / across,
        }
    }

    /// The ring for blocks that take no more than `steps`.
    pub const fn ring(&self, steps: u32, shares_k: bool) -> Ring {
        let staging_bytes = strip_bytes(if shares_k { self.cols } else { panel(self.cols) });
        Ring::new(self.stage_bytes, min(steps, Self::STAGES), [self.threads / WARP, staging_bytes], u32::MAX)
    }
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
    /// Bytes that a row of A, or a column of B, takes in a stage: one swizzle.
    pub const LINE_BYTES: u32 = 128;
    /// The bytes of that which one `wgmma` takes.
    pub const SLICE_BYTES: u32 = 32;
    /// The rows of C that a warpgroup's `wgmma` computes.
    pub const GROUP_ROWS: u32 = 64;
    /// Bytes of a warp's staging area: a panel of `f32`, or two of 16-bit elements.
    pub const STAGING_BYTES: u32 = strip_bytes(64);
    /// The warps that load: one for each input.
    pub const PRODUCER_WARPS: u32 = 2;
    /// The steps by which consecutive kernels overlap. One admits the next this many before its end, and the next warms
    /// the cache with as many, so that memory stays busy in between. Doing so sooner, or for longer, was slower.
    pub const OVERLAP: u32 = 8;
    const MOST_STAGES: u32 = 32;

    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new(element: ElementType, [m, n, k]: [u32; 3]) -> Self {
        assert!(m % Self::GROUP_ROWS == 0 && n % 32 == 0 && n <= 256, "wgmma must tile the block");
        assert!(k * element.size() == Self::LINE_BYTES, "a step is one line");
        let (consumer_warps, borrows_registers) = (m / STRIP_ROWS, m * n > 128 * 128);
        let resident_blocks = if m + n <= 128 { 2 } else { 1 };
        Self {
            consumer_warps,
            borrows_registers,
            threads: (consumer_warps + if borrows_registers { 4 } else { Self::PRODUCER_WARPS }) * WARP,
            resident_blocks,
            shared_bytes: 228 * 1024 / resident_blocks - SYSTEM_BYTES,
            cols: n,
        }
    }

    /// The longest ring that leaves `spare` bytes, for `a_rows` rows of A, and for blocks that fill no more than `steps`
    /// stages.
    pub const fn ring(&self, a_rows: u32, steps: u32, shares_k: bool, spare: u32) -> Ring {
        let staging_bytes = max(Self::STAGING_BYTES, if shares_k { strip_bytes(self.cols) } else { 0 });
        let (stage_bytes, most_stages) = ((a_rows + self.cols) * Self::LINE_BYTES, min(steps, Self::MOST_STAGES));
        let ring = Ring::new(stage_bytes, most_stages, [self.consumer_warps, staging_bytes], self.shared_bytes - spare);
        Ring { a_rows, ..ring }
    }

    /// The rows of A or columns of B that one copy moves, when `sharers` blocks split a tile's `len` of them.
    pub const fn copy_len(len: u32, k_contiguous: bool, sharers: u32) -> u32 {
        match (k_contiguous, sharers) {
            (true, 1) => len,
            (true, _) => len / 2,
            (false, _) => panel(len),
        }
    }
}
