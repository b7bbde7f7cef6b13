//! Sizes that several families of kernels share.

use crate::ElementType;

/// The bytes that a thread loads at once where it can.
pub const CHUNK: u32 = 16;

/// Threads in a warp.
pub const WARP: u32 = 32;

/// The shared memory that the system keeps for each block.
pub const SYSTEM_BYTES: u32 = 1024;

/// The elements in a vector: as many as fill 16 bytes once widened to the type of the accumulators.
pub const fn vector_len(element: ElementType) -> u32 {
    16 / element.scalar().size()
}

pub(crate) const fn min(a: u32, b: u32) -> u32 {
    if a < b { a } else { b }
}

pub(crate) const fn max(a: u32, b: u32) -> u32 {
    if a > b { a } else { b }
}

/// Threads in a block of the kernels that have no geometry of their own.
pub const BLOCK_THREADS: u32 = 256;

/// The bytes of shared memory that the transposing kernel gives each of its two inputs, for a tile of `m` by `n`.
pub const fn transpose_tile_bytes(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    m * n * element.scalar().size()
}

/// The bytes from one row of decoded weights to the next, in a tile of so many `cols`. Eight rows' pairs fill the banks.
pub const fn unpack_pitch(cols: u32) -> u32 {
    4 * cols + 32
}

/// The most shared memory that a packed kernel takes: all that Turing has.
pub const PACKED_BYTES: u32 = 64 * 1024;

/// The kernel that adds up partial sums gives each thread a vector of shared memory.
pub const REDUCE_BYTES: u32 = BLOCK_THREADS * 16;
/// The splits that each of its threads loads at once.
pub const REDUCE_TOGETHER: u32 = 9;

/// The groups of its threads that each cover a tile of `m` by `n`, and take some of the splits.
pub const fn reduce_groups(element: ElementType, [m, n]: [u32; 2]) -> u32 {
    BLOCK_THREADS * vector_len(element) / (m * n)
}

/// The rows of C that a warp's tensor-core instruction computes.
pub const MMA_ROWS: u32 = 16;

/// The columns of which a thread holds four accumulators.
pub const MMA_COLS: u32 = 8;

/// The bytes that the accumulators of a strip take.
pub const fn accumulator_bytes(cols: u32) -> u32 {
    MMA_ROWS * cols * 4
}

/// The columns that leave a warp at a time, and the widest swizzled line of 16-bit elements, for a side of `len`.
pub const fn panel(len: u32) -> u32 {
    if len.is_multiple_of(64) { 64 } else { 32 }
}

/// The most blocks that share a tile's values of k.
pub const MOST_CLUSTER_K: u32 = 8;

/// The columns that each finishes of a strip of `cols`, where `cluster_k` do.
pub const fn finished_cols(cols: u32, cluster_k: u32) -> u32 {
    cols.div_ceil(cluster_k * MMA_COLS) * MMA_COLS
}
