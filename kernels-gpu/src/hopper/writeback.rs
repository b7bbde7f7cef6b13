//! The way from a warp's registers to any C, by way of the other blocks that share its values of k.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::ElementType;
use oxgemm_core::geometry::{Hopper, WARP};
use oxgemm_core::params::Params;

use crate::device::arithmetic::DeviceElement;
use crate::device::cluster::{load_from, sync_cluster};
use crate::device::memory::global;
use crate::device::thread::{block_idx_x, lane, opaque, sync_warp};
use crate::device::wgmma::Accumulator;
use crate::epilogue::Slab;
use crate::tile::{SharedTile, Window};

/// This block's number among those that share its tile's values of k.
pub fn depth_rank(params: &Params) -> u32 {
    block_idx_x() & (params.cluster[2] - 1)
}

/// Sends a warp's sums, which belong in window `c`, through its staging area and the shared epilogue.
///
/// # Safety
/// The whole warp must call this together, with its sums finished. If blocks share k, so must every warp of the cluster
/// that has not ended.
pub unsafe fn write<T: DeviceElement, const N: u32>(sums: &Accumulator<N>, params: &Params, staging: u32, c: Window) {
    if Hopper::panel(N) == 64 {
        write_panels::<T, N, 64, 4>(sums, params, SharedTile(staging), c);
    } else {
        write_panels::<T, N, 32, 2>(sums, params, SharedTile(staging), c);
    }
}

/// # Safety
/// As for [`write`]. `SIXTEENTH` must be that of `PANEL`.
unsafe fn write_panels<T: DeviceElement, const N: u32, const PANEL: u32, const SIXTEENTH: usize>(
    sums: &Accumulator<N>,
    params: &Params,
    staging: SharedTile<PANEL>,
    c: Window,
) {
    // Blocks that share k each finish some of the rows.
    let own_rows = Hopper::WARP_ROWS >> params.cluster[2].trailing_zeros();
    let mut c = c.skip((depth_rank(params) * own_rows).into(), 0).first_rows(own_rows);
    if N > PANEL && params.epilogue.weights.uses_second() {
        prefetch(c, N, params.epilogue.output);
    }
    for panel in 0..opaque(N / PANEL) {
        let lane = lane();
        unroll!(P in [0 1 2 3 4 5 6] {
            if panel == P && P < N / PANEL {
                for pair in 0..PANEL / 4 {
                    let first = (P * PANEL / 2 + pair * 2) as usize;
                    let (row, col) = (lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2);
                    staging.store(row, col, [sums.0[first], sums.0[first + 1]]);
                }
            }
        });
        if own_rows < Hopper::WARP_ROWS {
            add_across_cluster::<PANEL, SIXTEENTH>(staging, depth_rank(params), own_rows);
        }
        sync_warp();
        Slab { sums: staging, rows: Hopper::WARP_ROWS, cols: PANEL, c, thread: lane, threads: WARP }
            .write::<T, 4>(&params.epilogue);
        sync_warp();
        c = c.skip(0, PANEL.into());
    }
}

/// Asks for the first `cols` of a warp's rows of C at once, or each panel would wait for memory in its turn.
///
/// # Safety
/// The window must hold `output`, which is `f32` or a 16-bit type.
unsafe fn prefetch(c: Window, cols: u32, output: ElementType) {
    let ([rows, cols], row, is_wide) = (c.clip(Hopper::WARP_ROWS, cols), lane() / 2, output == ElementType::F32);
    let piece = if is_wide { 16 } else { 32 };
    let mut col = lane() % 2 * piece;
    while row < rows && col < cols {
        global::prefetch_if(true, if is_wide { c.address::<f32>(row, col) } else { c.address::<u16>(row, col) });
        col += 2 * piece;
    }
}

/// Replaces the top `own_rows` of `staging` with the totals, over all blocks, of the rows that block `rank` finishes.
///
/// # Safety
/// Every warp of the cluster that has not ended must call this, with its staging area filled.
unsafe fn add_across_cluster<const PANEL: u32, const SIXTEENTH: usize>(
    staging: SharedTile<PANEL>,
    rank: u32,
    own_rows: u32,
) {
    // Stacked block by block, those rows make 16 again. A lane loads a piece of every other one, all at once.
    let (parity, col) = (lane() / 16, lane() % 16 * SIXTEENTH as u32);
    let mut pieces: [[f32; SIXTEENTH]; 8] = zeroed();
    sync_cluster();
    for i in 0..8 {
        let stacked = 2 * i as u32 + parity;
        let (block, row) = (stacked >> own_rows.trailing_zeros(), rank * own_rows + (stacked & (own_rows - 1)));
        pieces[i] = load_from(block, staging.address::<f32>(row, col));
    }
    unroll!(HALF in [4 2 1] {
        if own_rows <= 2 * HALF {
            for i in 0..HALF as usize {
                pieces[i] = from_fn(|j| pieces[i][j] + pieces[i + HALF as usize][j]);
            }
        }
    });
    sync_cluster();
    for i in 0..4 {
        staging.store(2 * i as u32 + parity, col, pieces[i]);
    }
}
