//! The scales of 8-bit inputs, on their way from global memory to the warps that multiply.
//!
//! They have a pipeline of their own, with a stage for each tile or, if they change along k, for each step. One warp
//! fills it for each input, with a scale for each row or column. So the consumers see no blocks and no strides.

use oxgemm_core::kernel::{InputScales, MMA_ROWS, ScaleStages, Sm90, WARP, WorkTile};

use super::Block;
use crate::arch::cluster::Barrier;
use crate::arch::memory::shared::{self, Extent};
use crate::arch::memory::shared_base;
use crate::arch::outlined::input_config;
use crate::arch::pdl::wait_for_previous_kernel;
use crate::arch::thread::{lane, sync_warp};
use crate::tile::first_scale;

/// The scales of a thread's two rows, and of each part's columns if they share one.
#[derive(Clone, Copy)]
pub struct HeldScales {
    rows: [f32; 2],
    parts: [f32; 2],
}

impl HeldScales {
    pub const ONES: Self = Self { rows: [1.0; 2], parts: [1.0; 2] };

    /// Their products, for each row of a `part`.
    pub fn row_factors(self, part: u32) -> [f32; 2] {
        self.rows.map(|row| row * self.parts[part as usize])
    }
}

/// A stage of that pipeline, and its phase.
#[derive(Clone, Copy)]
pub struct ScaleStage {
    stages: ScaleStages,
    /// The rows of a tile.
    rows: u32,
    offset: u32,
    parity: u32,
}

impl ScaleStage {
    pub fn first(block: &Block<'_>, stages: ScaleStages) -> Self {
        Self { stages, rows: block.tile[0], offset: stages.first, parity: 0 }
    }

    pub fn next(self) -> Self {
        let offset = self.offset + self.stages.stage_bytes;
        let wrapped = Self { offset: self.stages.first, parity: self.parity ^ 1, ..self };
        if offset == self.stages.end { wrapped } else { Self { offset, ..self } }
    }

    fn full(self) -> Barrier {
        Barrier(shared_base() + self.offset)
    }

    fn empty(self) -> Barrier {
        Barrier(self.full().0 + 8)
    }

    /// The shared address of scale number `index` of an `input`.
    fn scale(self, input: usize, index: u32) -> u32 {
        self.full().0 + ScaleStages::ROWS + 4 * (input as u32 * self.rows + index)
    }

    /// Sets up the barriers of all the stages.
    ///
    /// # Safety
    /// One whole warp must call this on the first, before the barriers are published.
    pub unsafe fn init_all(self) {
        let own = Self { offset: self.offset + lane() * self.stages.stage_bytes, ..self };
        if own.offset < self.stages.end {
            own.full().init(Sm90::PRODUCER_WARPS * WARP);
            own.empty().init(self.rows / MMA_ROWS);
        }
    }

    /// Waits until the stage is full, and reads what a thread whose first is that `row` of the tile keeps of it.
    ///
    /// # Safety
    /// The barriers must be published, and the thread be a consumer.
    pub unsafe fn read(self, row: u32) -> HeldScales {
        self.full().wait(self.parity);
        let parts = if input_config().has_column_scales() { [1.0; 2] } else { shared::load(self.scale(1, 0)) };
        HeldScales { rows: [0, 8].map(|below| shared::load(self.scale(0, row + below))), parts }
    }

    /// Calls `scale` with the number of each of this thread's accumulators in so many `cols` of a part from the `first`
    /// on, and its whole factor.
    ///
    /// # Safety
    /// The stage must have been [read](ScaleStage::read), which gives the `rows`.
    pub unsafe fn for_each(self, [first, cols]: [u32; 2], rows: [f32; 2], mut scale: impl FnMut(usize, f32)) {
        if !input_config().has_column_scales() {
            return (0..cols as usize / 2).for_each(|i| scale(i, rows[i / 2 % 2]));
        }
        let first = self.scale(1, first + lane() % 4 * 2);
        for j in 0..cols / 8 {
            let pair: [f32; 2] = shared::load(first + 32 * j);
            (0..4).for_each(|i| scale(4 * j as usize + i, rows[i / 2] * pair[i % 2]));
        }
    }

    /// Lets the stage be filled again, and moves on to the next.
    ///
    /// # Safety
    /// Each whole warp of consumers must call this, once it has read all that it needs.
    pub unsafe fn release(&mut self) {
        sync_warp();
        self.empty().arrive(lane() == 0);
        *self = self.next();
    }
}

/// Fills the pipeline with the scales of A or B: `INPUT` 0 or 1.
///
/// # Safety
/// One whole warp of each block must call this for each input, once the barriers are published.
pub unsafe fn load<const INPUT: usize>(block: &Block<'_>, scales: &InputScales) {
    let (matrix, mut stage) = (&scales.matrices[INPUT], ScaleStage::first(block, scales.stages));
    let (len, [along_k, across]) = (block.tile[INPUT], matrix.axes);
    let spacing = if INPUT == 0 || input_config().has_column_scales() { 1 } else { Sm90::part_cols(len) };
    let mut tile = Some(block.first_tile());
    while let Some(index) = tile {
        let WorkTile { corner, input_entry, k_steps } = block.work_tile(index);
        let (first, end) = if INPUT == 0 { (corner.row, block.params.m) } else { (corner.col, block.params.n) };
        let (entry, mut step) = (first_scale(matrix, input_entry), k_steps.start as u32);
        wait_for_previous_kernel();
        loop {
            let line = entry.wrapping_add(along_k.offset((step * block.depth).into()));
            stage.empty().wait(stage.parity ^ 1);
            for turn in 0..if spacing == 1 { len / WARP } else { 1 } {
                let own = turn * WARP + lane();
                let from = line.wrapping_add(across.clamped_offset((first as u32 + own * spacing).into(), end));
                shared::start_copy(stage.scale(INPUT, own), from, 4, Extent::If(own * spacing < len));
            }
            stage.full().arrive_after_copies();
            (stage, step) = (stage.next(), step + 1);
            if !input_config().scales_each_step() || step == k_steps.end as u32 {
                break;
            }
        }
        tile = block.tile_after(index);
    }
    shared::wait_for_copies();
}
