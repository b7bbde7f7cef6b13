//! The pipeline of stages between the producer and the consumers.

use oxgemm_core::kernel::{Sm90, SmemLayout};

use crate::arch::cluster::Barrier;
use crate::arch::memory::{shared, shared_base};
use crate::arch::thread::{from_first_lane, lane};

/// The first element of a tile of C.
///
/// Finding it takes hundreds of clocks, which a producer has to spare and a consumer between two tiles does not.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Corner {
    /// The address of its entry.
    pub entry: u64,
    pub row: u32,
    pub col: u32,
}

/// A stage of the circular pipeline, and its phase. Each producer and consumer has its own, and all advance alike.
#[derive(Clone, Copy)]
pub struct PipelineState<'a> {
    smem: &'a SmemLayout,
    /// The offsets of its tiles, and of its controls.
    tiles: u32,
    controls: u32,
    /// Flips each time the pipeline wraps around.
    parity: u32,
}

impl<'a> PipelineState<'a> {
    /// The stage with this index, in the first phase.
    pub fn at(smem: &'a SmemLayout, index: u32) -> Self {
        let controls = smem.controls + index * SmemLayout::CONTROL_BYTES;
        Self { smem, tiles: index * smem.stage_bytes, controls, parity: 0 }
    }

    pub fn next(self) -> Self {
        let (tiles, controls) = (self.tiles + self.smem.stage_bytes, self.controls + SmemLayout::CONTROL_BYTES);
        let next = Self { tiles, controls, ..self };
        if next.tiles == self.smem.stages_end {
            Self { parity: self.parity ^ 1, ..Self::at(self.smem, 0) }
        } else {
            next
        }
    }

    /// The offset of its tiles from those of the first stage.
    pub fn offset(self) -> u32 {
        self.tiles
    }

    /// The shared address of A's tile.
    pub fn a(self) -> u32 {
        shared_base() + self.tiles
    }

    /// The shared address of B's tile.
    pub fn b(self) -> u32 {
        self.a() + self.smem.a_rows * Sm90::LINE_BYTES
    }

    /// The bytes of that tile.
    pub fn b_bytes(self) -> u32 {
        self.smem.stage_bytes - self.smem.a_rows * Sm90::LINE_BYTES
    }

    /// Completes when the stage's bytes have landed.
    pub fn full(self) -> Barrier {
        Barrier(shared_base() + self.controls)
    }

    /// Completes when the consumers of this block, and of its partner, are done with their stage.
    pub fn empty(self) -> Barrier {
        Barrier(self.full().0 + 8)
    }

    /// Writes a tile's `index` and `corner`, to arrive with the stage's data.
    ///
    /// # Safety
    /// The stage must be empty, and this thread must arrive at its `full` barrier afterwards.
    pub unsafe fn write_tile_info(self, index: u64, corner: Corner) {
        shared::store(self.full().0 + 32, index);
        shared::store(self.full().0 + 16, corner);
    }

    /// What was written there. Only the first lane reads it, since `compute-sanitizer` orders a read before the next
    /// write only if the same thread then arrives, locally, at the `empty` barrier.
    ///
    /// # Safety
    /// The whole warp must call this together, with the stage full and not yet released, and a tile's information
    /// written to it.
    pub unsafe fn read_tile_info(self) -> (u64, Corner) {
        let halves =
            |at: u32| shared::load_if::<[u32; 2]>(lane() == 0, self.full().0 + at).map(|it| from_first_lane(it));
        let whole = |[low, high]: [u32; 2]| u64::from(high) << 32 | u64::from(low);
        let [row, col] = halves(24);
        (whole(halves(32)), Corner { entry: whole(halves(16)), row, col })
    }

    /// # Safety
    /// One thread must call this for each stage, before any other use.
    pub unsafe fn init(self, producers: u32, consumers: u32) {
        self.full().init(producers);
        self.empty().init(consumers);
    }

    /// # Safety
    /// The stage must be initialised.
    pub unsafe fn wait_until_full(self) {
        self.full().wait(self.parity);
    }

    /// Returns at once in the first phase.
    ///
    /// # Safety
    /// The stage must be initialised.
    pub unsafe fn wait_until_empty(self) {
        self.empty().wait(self.parity ^ 1);
    }
}
