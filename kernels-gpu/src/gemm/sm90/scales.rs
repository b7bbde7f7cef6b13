//! The scales of 8-bit inputs, on their way from global memory to the warps that multiply.
//!
//! They have a pipeline of their own, with a stage for each tile or, if they change along k, for each step. One warp
//! fills it for each input, with a scale for each row or column. So the consumers see no blocks and no strides.

use oxgemm_core::kernel::{InputScales, MMA_ROWS, ScaleStages, Sm90, WARP, WorkTile};

use super::Block;
use crate::arch::cluster::Barrier;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::outlined::input_config;
use crate::arch::pdl::wait_for_previous_kernel;
use crate::arch::thread::{keep_rolled, lane, opaque};
use crate::tile::first_scale;
use crate::tile::routing::{col_in_halves, gathered_row};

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

    /// Sets up the barriers of all the stages. Every lane arrives at them, which costs nothing, and lets
    /// `compute-sanitizer` see the order.
    ///
    /// # Safety
    /// One whole warp must call this on the first, before the barriers are published.
    pub unsafe fn init_all(self) {
        let own = Self { offset: self.offset + lane() * self.stages.stage_bytes, ..self };
        if own.offset < self.stages.end {
            own.full().init(Sm90::PRODUCER_WARPS * WARP);
            own.empty().init(self.rows / MMA_ROWS * WARP);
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
        self.empty().arrive(true);
        *self = self.next();
    }
}

/// Fills the pipeline with the scales of A or B: `INPUT` 0 or 1.
///
/// # Safety
/// One whole warp of each block must call this for each input, once the barriers are published.
pub unsafe fn load<const INPUT: usize>(block: &Block<'_>, scales: &InputScales) {
    let (len, part) = (block.tile[INPUT], Sm90::part_cols(block.tile[INPUT]));
    // A warp's load takes a clock of the shared memory for each cache line that it touches, and the tensor cores leave few.
    // So lanes take several steps at once, whose scales are usually neighbours.
    match (input_config().scales_each_step(), INPUT == 0 || input_config().has_column_scales()) {
        (true, true) => load_batches::<INPUT>(block, scales, [len, 1], 1 << (MOST_LOADS as u32 * WARP / len).ilog2()),
        (true, false) => load_batches::<INPUT>(block, scales, [len / part, part], WARP / 2),
        (false, true) => load_batches::<INPUT>(block, scales, [len, 1], 1),
        (false, false) => load_batches::<INPUT>(block, scales, [len / part, part], 1),
    }
}

/// The scales that a lane holds on their way.
const MOST_LOADS: usize = 16;

/// Does that for a `batch` of steps at a time. A stage takes a `count` of scales, so many rows or columns `apart`. All
/// three must be constants.
///
/// # Safety
/// As for [`load`].
#[inline(always)]
unsafe fn load_batches<const INPUT: usize>(
    block: &Block<'_>,
    scales: &InputScales,
    [count, apart]: [u32; 2],
    batch: u32,
) {
    let (matrix, mut stage) = (&scales.matrices[INPUT], ScaleStage::first(block, scales.stages));
    let ([along_k, across], lanes_across) = (matrix.axes, WARP / batch);
    let (loads, mut tile) = (count.div_ceil(lanes_across) as usize, Some(block.first_tile()));
    while let Some(index) = tile {
        let WorkTile { corner, input_entry, k_steps } = block.work_tile(index);
        let (first, end) = if INPUT == 0 { (corner.row, block.params.m) } else { (corner.col, block.params.n) };
        let (entry, mut step) = (first_scale(matrix, input_entry), k_steps.start as u32);
        let last = if batch > 1 { k_steps.end as u32 - 1 } else { step };
        wait_for_previous_kernel();
        while step <= last {
            let line = entry.wrapping_add(along_k.offset(((step + lane() % batch).min(last) * block.depth).into()));
            let (mut held, own) = ([0f32; MOST_LOADS], first as u32 + lane() / batch * apart);
            let (mut next_address, left) =
                (across.walk(line, own, lanes_across * apart), (end as u32).saturating_sub(own));
            if block.gathers(INPUT as u32) || block.has_halves(INPUT as u32) {
                let mut lines = [0; MOST_LOADS];
                for i in 0..loads {
                    let within = (lane() / batch + i as u32 * lanes_across) * apart;
                    lines[i] = match block.gathers(INPUT as u32) {
                        true => gathered_row(&block.params.routing.gather, first as u32 + within),
                        false => col_in_halves(end as u32, [first as u32, block.tile[INPUT]], within, 1),
                    };
                }
                (0..loads)
                    .for_each(|i| held[i] = global::load_if(true, line.wrapping_add(across.offset(lines[i].into()))));
            } else {
                (0..loads)
                    .for_each(|i| held[i] = global::load_if(i as u32 * lanes_across * apart < left, next_address()));
            }
            for turn in 0..opaque(batch.min(last + 1 - step)) {
                keep_rolled();
                stage.empty().wait(stage.parity ^ 1);
                if lane() % batch == turn && lane() / batch < count {
                    let to = stage.scale(INPUT, lane() / batch);
                    (0..loads).for_each(|i| shared::store(to + 4 * i as u32 * lanes_across, held[i]));
                }
                stage.full().arrive(true);
                stage = stage.next();
            }
            step += batch;
        }
        tile = block.tile_after(index);
    }
}
