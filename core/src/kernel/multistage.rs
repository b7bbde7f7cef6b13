//! The geometry of the multistage kernels: one main loop, for any [`MmaAtom`].
//!
//! [`Multistage::new`] runs at compile time for each row of the variant table, and refuses one that does not add up.

use super::atom::{BlockConfig, MmaAtom};
use super::block::{CHUNK, MMA_ROWS, WARP, accumulator_bytes, finished_cols, max, min};
use super::smem::SmemLayout;
use super::smem_tile::{SmemTile, skewed};
use crate::ElementType;

/// How a multistage kernel divides its tile among warps, and lays it out in shared memory.
///
/// Warps take turns down the tile, a *strip* of rows at a time. So the same strip of each makes a slab of adjacent
/// rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multistage {
    /// The row's own choices.
    pub block_config: BlockConfig,
    /// A block's rows and columns of C, and its step along k.
    pub tile: [u32; 3],
    /// Bytes in an element of the inputs.
    pub size: u32,
    /// All threads.
    pub threads: u32,
    /// The rows in a strip.
    pub strip_rows: u32,
    /// A warp's strips.
    pub strips: u32,
    /// A warp's columns.
    pub cols: u32,
    /// The values of k that the atom takes at once: a *slice*.
    pub depth: u32,
    /// A warp's slices in a step.
    pub slices: u32,
    /// How many of those, the first ones, each start a part of a later step's copies.
    pub copying_slices: u32,
    /// The elements in a regular copy. `Fma` transposes its inputs on their way, so it copies them singly.
    pub piece: u32,
    /// Those of an input whose lines do not start on 16 bytes. No asynchronous copy is shorter than 4.
    pub narrow_piece: u32,
    /// The layouts of A and of B, for lines in global memory that run across the tile and that run along k.
    pub layouts: [[SmemTile; 2]; 2],
    /// The offsets of A and of B in a stage.
    pub offsets: [u32; 2],
    /// Bytes of a stage.
    pub stage_bytes: u32,
    /// The bytes from one row of a slab of accumulators to the next.
    pub slab_pitch: u32,
    /// Bytes of a slab. Warps along k have one each.
    pub slab_bytes: u32,
}

impl Multistage {
    /// The geometry for a tile of `m` by `n` that advances by `k`.
    pub const fn new(element: ElementType, [m, n, k]: [u32; 3], block_config: BlockConfig) -> Self {
        let ([down, across, deep], size, acc_size) = (block_config.warps, element.size(), element.scalar().size());
        let (threads, cols) = (down * across * deep * WARP, n / across);
        let depth = block_config.depth();
        let (strip_rows, least_cols) = match block_config.atom {
            MmaAtom::Fma { vector, registers: [rows, own_cols] } => {
                assert!(
                    vector.is_power_of_two() && vector * acc_size <= CHUNK,
                    "a vector of accumulators is at most 16 bytes"
                );
                assert!(rows % vector == 0 && own_cols % vector == 0, "a register tile is whole vectors");
                assert!(m / down * cols == WARP * rows * own_cols, "a warp's register tiles must make up its own");
                (m / down / rows * vector, own_cols)
            }
            MmaAtom::Hmma | MmaAtom::Decoding => {
                assert!(element.is_half(), "`Hmma` takes 16-bit inputs");
                (MMA_ROWS, 16)
            }
            MmaAtom::Imma => {
                assert!(element.is_quantized(), "`Imma` takes 8-bit inputs");
                (MMA_ROWS, 16)
            }
            MmaAtom::Wide { depth } => {
                assert!(matches!(depth, 4 | 8), "no instruction has that depth");
                assert!(!element.is_half(), "`Wide` takes inputs that have the type of their accumulators");
                (MMA_ROWS, 8)
            }
        };
        assert!((m * n * k * threads).is_power_of_two(), "sizes are powers of two");
        assert!(m >= down * strip_rows && cols >= least_cols && k >= deep * depth, "warps must tile the block");
        assert!(block_config.stages >= 2, "one stage is filled while another is multiplied");

        let slices = k / deep / depth;
        let piece = if block_config.atom.is_fma() { 1 } else { CHUNK / size };
        let narrow_piece = match block_config.atom {
            MmaAtom::Hmma | MmaAtom::Imma => 4 / size,
            MmaAtom::Decoding => piece,
            _ => 1,
        };
        assert!(threads * narrow_piece >= max(max(m, n), k), "threads must cover a line");
        assert!(min(m, n) * k >= threads * piece, "every thread needs a piece to copy");
        let layouts =
            [SmemTile::both(block_config.atom, size, [m, k]), SmemTile::both(block_config.atom, size, [n, k])];
        let bytes =
            [k * layouts[0][0].strides[0], if block_config.atom.stages_b() { k * layouts[1][0].strides[0] } else { 0 }];
        let slab_pitch = skewed(n * acc_size, if acc_size == 16 { CHUNK } else { 8 * acc_size });
        Self {
            block_config,
            tile: [m, n, k],
            size,
            threads,
            strip_rows,
            strips: m / down / strip_rows,
            cols,
            depth,
            slices,
            // Copies that start sooner have longer to land. But `Hmma`'s come so thick that they hold up its reads.
            copying_slices: match block_config.atom {
                MmaAtom::Fma { .. } => 1,
                MmaAtom::Hmma | MmaAtom::Imma if block_config.stages > 3 => slices,
                _ => slices.div_ceil(2),
            },
            piece,
            narrow_piece,
            layouts,
            offsets: [0, bytes[0]],
            stage_bytes: bytes[0] + bytes[1],
            slab_pitch,
            slab_bytes: down * strip_rows * slab_pitch,
        }
    }

    /// The passes over one of input number `input`'s tiles, in regular copies.
    pub const fn passes(&self, input: usize) -> u32 {
        self.tile[input] * self.tile[2] / (self.threads * self.piece)
    }

    /// The shared memory for blocks that take no more than `steps`. The accumulators leave through the stages.
    pub const fn smem(&self, steps: u32) -> SmemLayout {
        let smem = SmemLayout::new(self.stage_bytes, min(steps, self.block_config.stages), [0; 2], u32::MAX);
        SmemLayout { shared_bytes: max(smem.stages_end, self.block_config.warps[2] * self.slab_bytes), ..smem }
    }

    /// The same for the kernel of unaligned inputs. Each of its warps has one strip, which leaves through an area of
    /// its own.
    pub const fn unaligned_smem(&self, steps: u32, cluster_k: u32) -> SmemLayout {
        let finished_cols = finished_cols(self.cols, cluster_k);
        let staging = [self.threads / WARP, accumulator_bytes(cluster_k * finished_cols)];
        let smem = SmemLayout::new(self.stage_bytes, min(steps, self.block_config.stages), staging, u32::MAX);
        SmemLayout { finished_cols, ..smem }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::super::atom::{fma, hmma, wide};
    use super::*;
    use crate::ElementType::{F16, F32, F64};

    #[test]
    fn rows_that_do_not_add_up_are_refused() {
        let good = Multistage::new(F32, [128, 128, 8], fma([2, 2, 1], 4, 2, 4, [16, 8]));
        assert_eq!((good.threads, good.strips, good.strip_rows, good.slices), (128, 4, 16, 8));
        let bad = [
            (F32, [128, 128, 8], fma([2, 2, 1], 4, 2, 4, [8, 8])),
            (F32, [128, 128, 8], fma([2, 2, 1], 4, 2, 8, [16, 8])),
            (F32, [128, 128, 8], fma([2, 2, 1], 1, 2, 4, [16, 8])),
            (F32, [128, 128, 32], hmma([2, 2, 1], 3, 2)),
            (F16, [128, 128, 32], wide([2, 2, 1], 3, 2, 4)),
            (F64, [16, 16, 8], wide([1, 1, 4], 3, 2, 4)),
            (F64, [96, 64, 16], wide([2, 2, 1], 3, 2, 4)),
        ];
        for (element, tile, block_config) in bad {
            assert!(
                catch_unwind(|| Multistage::new(element, tile, block_config)).is_err(),
                "{element} {tile:?} {block_config:?}"
            );
        }
    }
}
