//! The geometry of the sm90 kernel.

use super::block::{CHUNK, MMA_COLS, MMA_ROWS, SYSTEM_BYTES, WARP, accumulator_bytes, finished_cols, max, min, panel};
use super::smem::SmemLayout;
use crate::ElementType;
use crate::weights::TILE_COLS;

/// The driver's opaque description of an operand for TMA.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct TensorMap(pub [u64; 16]);

/// How much of an input a step loads.
///
/// TMA takes twice as long over a line that it pads as over a real one, so the last tile loads no more than it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct TileLoad {
    /// The rows of A, or the columns of B.
    pub len: u32,
    /// Those of the last tile.
    pub edge_len: u32,
    /// The first of those.
    pub edge_start: u32,
}

/// The tiles of one launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sm90Tiles {
    /// The columns of each: the kernel's own, or where the inputs are swapped one of its [`Sm90::trims`] less.
    pub cols: u32,
    /// Those of A and of B.
    pub loads: [TileLoad; 2],
    /// With groups: the offset in shared memory of a block's list of its tiles, and the most that it has.
    pub group_tiles: u32,
    #[allow(missing_docs)]
    pub turns: u32,
}

/// The first parameter of an sm90 kernel.
///
/// It must be aligned to 64 bytes. Saying so here crashes rustc, so `cargo xtask ptx` patches the parameter instead.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sm90Params {
    /// Those of A, B and C, and those with the shorter boxes of any k-major A's and B's last tiles.
    pub maps: [TensorMap; 5],
    /// The tiles.
    pub tiles: Sm90Tiles,
}

impl Sm90Params {
    /// The index of C's map.
    pub const C_MAP: usize = 2;
    /// What to add to an input's index for that of its last tile's map.
    pub const EDGE_MAPS: usize = 3;
}

/// The sm90 kernel: a [`SmemLayout`] of stages that two threads fill and the warpgroups multiply.
#[derive(Clone, Copy, Debug)]
pub struct Sm90 {
    /// The warps that multiply.
    pub consumer_warps: u32,
    /// Into how many groups those fall, each with a part of every step's k. Only weights have several.
    pub k_groups: u32,
    /// Whether those need more than an even share of the registers. They then take them from a whole warpgroup.
    pub borrows_registers: bool,
    /// The warps that gather, if the product does. Those that only lend their registers can help.
    pub gathering_warps: u32,
    /// All threads.
    pub threads: u32,
    /// How many blocks share a multiprocessor. Two let the stream's next kernel set itself up meanwhile.
    pub resident_blocks: u32,
    /// The most shared memory that a block takes.
    pub shared_bytes: u32,
    tile: [u32; 2],
}

impl Sm90 {
    /// Bytes that a row of A, or a column of B, takes in a stage: one swizzle.
    pub const LINE_BYTES: u32 = 128;
    /// The bytes of that which one `wgmma` takes.
    pub const SLICE_BYTES: u32 = 32;
    /// The rows of C that a warpgroup's `wgmma` computes.
    pub const GROUP_ROWS: u32 = 64;
    /// What `wgmma`'s columns are a multiple of. So are the lines of a swizzle, on which every copy starts.
    pub const COL_STEP: u32 = MMA_COLS;
    /// Bytes of a warp's staging area: a panel of `f32`, or two of 16-bit elements.
    pub const STAGING_BYTES: u32 = accumulator_bytes(64);
    /// The columns of a panel of `f32` that is stored asynchronously, which takes half of that.
    pub const WIDE_PANEL: u32 = 32;
    /// The warps that load: one for each input. As many again load the scales of 8-bit ones.
    pub const PRODUCER_WARPS: u32 = 2;
    /// The steps by which consecutive kernels overlap under PDL. One launches the next this many before its end, and
    /// the next prefetches as many, so that memory stays busy in between. A longer overlap slows the kernel that is
    /// still running.
    pub const OVERLAP: u32 = 8;
    /// The bytes of what TMA counts as an element of weights. A box has at most 256 of those to a line.
    pub const WEIGHT_WORD_BYTES: u32 = 8;
    /// The most tiles of groups that a block takes. It lists them all before the first.
    pub const MOST_TURNS: u32 = 127;
    const MOST_STAGES: u32 = 32;
    /// With fewer stages than this, more are worth a wait before a cluster reduce.
    const ENOUGH_STAGES: u32 = 5;

    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new(element: ElementType, [m, n, k]: [u32; 3]) -> Self {
        assert!(m % Self::GROUP_ROWS == 0 && n % 32 == 0 && n <= 256, "wgmma must tile the block");
        let has_weights = element.is_half() && k.is_multiple_of(TILE_COLS);
        let k_groups = if has_weights { k / TILE_COLS } else { 1 };
        assert!(k * element.size() == Self::LINE_BYTES || has_weights, "a step is one line, or tiles of weights");
        assert!(
            k_groups == 1 || accumulator_bytes(n) <= Self::STAGING_BYTES,
            "groups pass sums through their staging areas"
        );
        // Beside its accumulators, a thread holds partial sums of 8-bit inputs, a step of an A of `f32`, or weights.
        let further_cols = match element.size() {
            _ if has_weights && n > 64 => 64,
            1 => Self::part_cols(n),
            4 => k,
            _ => 0,
        };
        let (consumer_warps, borrows_registers) =
            (m / MMA_ROWS * k_groups, m * (n + further_cols) > 128 * 128 && m > 64);
        let has_producer_group = borrows_registers || element.is_quantized();
        let resident_blocks = match has_weights {
            // Decoding takes several warps on each scheduler, and the next kernel's weights can load meanwhile.
            true if consumer_warps <= 8 && n <= 64 => 4 - consumer_warps / 4,
            true => 1,
            _ if m + n <= 128 => 2,
            _ => 1,
        };
        let threads = (consumer_warps + if has_producer_group { 4 } else { Self::PRODUCER_WARPS }) * WARP;
        let shared_bytes = 228 * 1024 / resident_blocks - SYSTEM_BYTES;
        let (gathering_warps, tile) = (if borrows_registers && !element.is_quantized() { 3 } else { 1 }, [m, n]);
        Self {
            consumer_warps,
            k_groups,
            borrows_registers,
            gathering_warps,
            threads,
            resident_blocks,
            shared_bytes,
            tile,
        }
    }

    /// The bytes from a stage's start that `wgmma` may read, where it has so many `a_rows`. It takes a whole tile's rows
    /// and at times its columns too, however few are loaded, for results that are never stored.
    pub const fn reach(&self, a_rows: u32) -> u32 {
        max(self.tile[0], a_rows + self.tile[1]) * Self::LINE_BYTES
    }

    /// The longest pipeline that leaves `spare` bytes, for a tile of `cols` with so many lines of A and of B, and for
    /// blocks that fill no more than `steps` stages.
    pub const fn smem(&self, cols: u32, lines: [u32; 2], steps: u32, cluster_k: u32, spare: u32) -> SmemLayout {
        let (warps, finished_cols) = (self.consumer_warps, finished_cols(cols, cluster_k));
        let received = if cluster_k > 1 { accumulator_bytes(cluster_k * finished_cols) } else { 0 };
        let (staging, room) = ([warps, max(Self::STAGING_BYTES, received)], self.shared_bytes - spare);
        let (stage_bytes, most_stages) = ((lines[0] + lines[1]) * Self::LINE_BYTES, min(steps, Self::MOST_STAGES));
        let mut smem = SmemLayout::new(stage_bytes, most_stages, staging, room);
        if cluster_k > 1 && self.k_groups == 1 && smem.stages < min(steps, Self::ENOUGH_STAGES) {
            // The staging areas no longer follow the last stage, so padding must.
            let padding = (self.reach(lines[0]).saturating_sub(stage_bytes)).div_ceil(warps).next_multiple_of(CHUNK);
            smem = SmemLayout::new(stage_bytes, most_stages, [warps, padding], room).with_staging_over_stages(staging);
        }
        SmemLayout { a_rows: lines[0], finished_cols, ..smem }
    }

    /// The columns that a swapped kernel can leave out of its tile. For `i8`, `wgmma` takes columns 16 at a time.
    pub const fn trims(element: ElementType) -> &'static [u32] {
        if element.is_quantized() { &[0, 16] } else { &[0, 8, 16, 24] }
    }

    /// The same for a tile of `n` whose A is weights. Each width is compiled apart, so there are fewer.
    pub const fn weight_trims(n: u32) -> &'static [u32] {
        if n == 32 { &[0, 16, 24] } else { &[0, 16] }
    }

    /// The columns in a *part* of a tile of `n`: those whose partial sums of 8-bit inputs a thread holds at once.
    pub const fn part_cols(n: u32) -> u32 {
        if n > 128 { n / 2 } else { n }
    }

    /// Whether a thread has the registers to keep a tile of `m` by `n`'s rounded results while it starts on the next,
    /// where it `holds_more`: partial sums, or weights.
    #[inline]
    pub const fn overlaps_stores([m, n]: [u32; 2], holds_more: bool) -> bool {
        if holds_more { m <= 128 && n <= 192 } else { m <= 128 || n <= 160 }
    }

    /// Whether it has them for results of `f32`.
    #[inline]
    pub const fn stores_f32_async([m, n]: [u32; 2]) -> bool {
        m <= 128 && n <= 128
    }

    /// The elements in a line of an input that is not k-major, for a tile's `len` rows of A or columns of B.
    #[inline]
    pub const fn panel(element: ElementType, len: u32) -> u32 {
        min(panel(len), Self::LINE_BYTES / element.size())
    }
}

/// How `wgmma` finds one input in a stage. It counts 16-bit elements, so TF32 inputs count twice and 8-bit
/// ones half. Those lie along k.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WgmmaLayout {
    /// Whether the lines in shared memory run along k. If not, they run across the tile.
    pub k_contiguous: bool,
    /// The elements in a line.
    pub line: u32,
}

impl WgmmaLayout {
    const DEPTH: u32 = Sm90::LINE_BYTES / 2;

    /// The layout of `len` rows of A, or columns of B, as TMA delivers them.
    #[inline]
    pub const fn new(len: u32, k_contiguous: bool) -> Self {
        Self { k_contiguous, line: if k_contiguous { Self::DEPTH } else { panel(len) } }
    }

    /// The matrix descriptor for the `slice`th 16 values of k, in the tile that is `offset` past shared address
    /// `first`.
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
    use super::*;

    #[test]
    fn descriptors_hold_address_distances_and_swizzle() {
        assert_eq!(WgmmaLayout::new(256, true).descriptor(0x0100_0400, 0, 1), 0x4000_0040_0001_0042);
        assert_eq!(WgmmaLayout::new(256, false).descriptor(0, 0x400, 1), 0x4000_0040_0200_00C0);
        assert_eq!(WgmmaLayout::new(32, false).descriptor(0, 0x400, 1), 0x8000_0020_0100_0080);
    }
}
