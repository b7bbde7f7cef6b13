//! The warpgroups that multiply.

use core::mem::zeroed;

use oxgemm_core::geometry::{Hopper, WARP};
use oxgemm_core::params::Access;
use oxgemm_core::schedule::Tile;

use super::Block;
use super::outbox::Outbox;
use super::ring::Stage;
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::shared_base;
use crate::device::thread::{lane, opaque, sync_warp};
use crate::device::wgmma::{self, Accumulator, Wgmma};
use crate::epilogue::Slab;
use crate::layout::StageLayout;
use crate::tile::{SharedTile, Window};

/// One multiplying warp.
struct Consumer<'a, const N: u32> {
    block: &'a Block<'a>,
    warp: u32,
    lane: u32,
    /// The next stage to read.
    stage: Stage,
    sums: Accumulator<N>,
    outbox: Outbox<N>,
}

impl<const N: u32> Consumer<'_, N>
where
    Accumulator<N>: Wgmma,
{
    /// Starts all the products of a tile, and returns the last stage, which is still being read.
    ///
    /// # Safety
    /// The whole warpgroup must call this together, once for each tile that the producer loads.
    unsafe fn multiply_tile<T: DeviceElement>(&mut self) -> Stage {
        let (params, mut previous, mut step) = (self.block.params, self.stage, 0);
        loop {
            let started = opaque(step) > 0;
            self.stage.wait_until_full();
            match (params.a.column_major, params.b.column_major) {
                (false, true) => self.multiply_stage::<T, 0, 0>(started),
                (false, false) => self.multiply_stage::<T, 0, 1>(started),
                (true, true) => self.multiply_stage::<T, 1, 0>(started),
                (true, false) => self.multiply_stage::<T, 1, 1>(started),
            }
            self.release(previous, started);
            // The tensor cores are busy now, so the last tile's results leave at no cost.
            self.outbox.send_panel();
            (previous, self.stage, step) = (self.stage, self.stage.next(), step + 1);
            if step == self.block.steps() {
                return previous;
            }
        }
    }

    /// Starts the current stage's products, which replace the sums unless `keep`, and waits for the previous stage's.
    ///
    /// # Safety
    /// The whole warpgroup must call this together, and the stage must be full.
    unsafe fn multiply_stage<T: DeviceElement, const A_TRANSPOSED: u32, const B_TRANSPOSED: u32>(
        &mut self,
        keep: bool,
    ) {
        let a_layout = StageLayout::new(Hopper::GROUP_ROWS, A_TRANSPOSED == 0);
        let b_layout = StageLayout::new(N, B_TRANSPOSED == 0);
        let own_rows = self.stage.a() + self.warp / 4 * Hopper::GROUP_ROWS * Hopper::DEPTH * 2;
        wgmma::begin();
        for slice in 0..Hopper::DEPTH / 16 {
            let (a, b) = (a_layout.descriptor(own_rows, slice), b_layout.descriptor(self.stage.b(), slice));
            self.sums.multiply::<T, A_TRANSPOSED, B_TRANSPOSED>(a, b, keep || slice > 0);
        }
        wgmma::commit();
    }

    /// Tells each producer in the cluster that this warp is done with `stage`, if `done`.
    ///
    /// # Safety
    /// The warp's products on that stage must have finished.
    unsafe fn release(&self, stage: Stage, done: bool) {
        stage.empty().arrive_in(self.lane, done && self.lane < self.block.cluster_len());
    }

    /// Sends the warp's sums to any C through the shared epilogue, `PANEL` columns at a time.
    ///
    /// # Safety
    /// The whole warp must call this together, with its sums finished. `corner` is the first of them.
    unsafe fn write<T: DeviceElement, const PANEL: u32>(&self, staging: u32, corner: Tile) {
        let (params, sums) = (self.block.params, SharedTile::<PANEL>(staging));
        let mut c = Window::new(&params.epilogue.c, [params.m, params.n], corner);
        for panel in 0..opaque(N / PANEL) {
            let lane = lane();
            unroll!(P in [0 1 2 3 4 5 6] {
                if panel == P && P < N / PANEL {
                    for pair in 0..PANEL / 4 {
                        let first = (P * PANEL / 2 + pair * 2) as usize;
                        let (row, col) = (lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2);
                        sums.store(row, col, [self.sums.0[first], self.sums.0[first + 1]]);
                    }
                }
            });
            sync_warp();
            Slab { sums, rows: Hopper::WARP_ROWS, cols: PANEL, c, thread: lane, threads: WARP }
                .write::<T, 4>(&params.epilogue);
            sync_warp();
            c = c.skip(0, PANEL.into());
        }
    }
}

/// # Safety
/// Every multiplying warp must call this with its number, once the barriers are published.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const N: u32>(block: &Block<'_>, warp: u32)
where
    Accumulator<N>: Wgmma,
{
    let params = block.params;
    let staging = shared_base() + block.geometry.staging + warp * Hopper::STAGING_BYTES;
    let outbox = Outbox::new(block.maps[2], staging);
    let mut this =
        Consumer::<N> { block, warp, lane: lane(), stage: Stage::at(block.geometry, 0), sums: zeroed(), outbox };
    for index in block.tiles() {
        let last = this.multiply_tile::<T>();
        this.outbox.send_rest();
        let tile = block.locate(index);
        let corner = Tile { row: tile.row + u64::from(warp * Hopper::WARP_ROWS), ..tile };
        this.sums.finish();
        this.release(last, true);
        if params.epilogue.c.access == Access::Tma {
            this.outbox.fill::<T>(&mut this.sums, &params.epilogue, corner);
        } else {
            if Hopper::panel(N) == 64 {
                this.write::<T, 64>(staging, corner);
            } else {
                this.write::<T, 32>(staging, corner);
            }
            // Shows the compiler that the outbox's registers were free meanwhile.
            this.outbox = Outbox::new(block.maps[2], staging);
        }
    }
    this.outbox.close();
}
