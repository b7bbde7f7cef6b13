//! Stores a warp's tensor-core accumulators.

use oxgemm_core::Element;
use oxgemm_core::kernel::{MMA_ROWS, SmemLayout, WARP, panel};

use super::Epilogue;
use super::slab::Slab;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::shared_base;
use crate::arch::thread::{lane, opaque, sync_warp, sync_warps, thread_idx_x};
use crate::arch::wgmma::Accumulator;
use crate::tile::{SharedTile, Window};

/// A warp's place among the neighbours with which it transposes panels of `width` columns.
///
/// Their panels make a square. Each warp sends its `i`th 16 columns to neighbour number `i`, for which they are rows.
pub fn transposing_rank(width: u32) -> u32 {
    thread_idx_x() / WARP % (width / MMA_ROWS)
}

/// A warp's own shared memory, through which its accumulators leave.
#[derive(Clone, Copy)]
pub struct StagingArea {
    pub address: u32,
    /// The bytes from there to the next warp's.
    pitch: u32,
}

impl StagingArea {
    pub fn of(smem: &SmemLayout, warp: u32) -> Self {
        Self { address: shared_base() + smem.staging + warp * smem.staging_bytes, pitch: smem.staging_bytes }
    }

    /// Sends the first `cols` of a warp's accumulators, which belong in window `c`, through the shared epilogue, which is
    /// quickest for a C of type `O`. If they `are_transposed`, the window is where the warp's first panel belongs after
    /// that.
    ///
    /// # Safety
    /// The whole warp must call this together, with its accumulators finished. So must its neighbours if they are
    /// transposed. The window must end with those `cols`, unless they end a panel.
    pub unsafe fn store<T: DeviceElement, O: Element, const N: u32>(
        self,
        acc: &Accumulator<N>,
        cols: u32,
        are_transposed: bool,
        mut c: Window,
        epilogue: Epilogue<T>,
    ) {
        let width = const { panel(N) };
        if c.is_empty() && !are_transposed {
            return;
        }
        let tile = SharedTile { base: self.address, cols: width };
        for panel in 0..if N == width { 1 } else { opaque(cols.div_ceil(width)) } {
            if are_transposed {
                self.transpose_panel(acc, panel);
            } else {
                let lane = lane();
                unroll!(P in [0 1 2 3 4 5 6] {
                    if panel == P && P < N / width {
                        for pair in 0..width / 4 {
                            let first = (P * width / 2 + pair * 2) as usize;
                            let (row, col) = (lane / 4 + pair % 2 * 8, pair / 2 * 8 + lane % 4 * 2);
                            tile.store(row, col, [acc.0[first], acc.0[first + 1]]);
                        }
                    }
                });
            }
            sync_warp();
            let slab = Slab { source: tile, rows: MMA_ROWS, cols: width, c, thread: lane(), threads: WARP };
            slab.store_unfused::<T, O, 4>(epilogue);
            sync_warp();
            c = if are_transposed { c.skip(width, 0) } else { c.skip(0, width) };
        }
    }

    /// Trades squares of panel number `index` with the neighbours.
    ///
    /// # Safety
    /// All the neighbours must call this together, in the sm90 kernel.
    unsafe fn transpose_panel<const N: u32>(self, acc: &Accumulator<N>, index: u32) {
        let (width, pitch, lane) = (const { panel(N) }, self.pitch, lane());
        let rank = transposing_rank(width);
        sync_warps(width / MMA_ROWS);
        unroll!(P in [0 1 2 3 4 5 6] {
            if index == P && P < N / width {
                for i in 0..width / 2 {
                    let tile = SharedTile { base: self.address - rank * pitch + i / 8 * pitch, cols: width };
                    let (row, col) = (i / 4 % 2 * 8 + lane % 4 * 2 + i % 2, rank * MMA_ROWS + i / 2 % 2 * 8 + lane / 4);
                    tile.store(row, col, [acc.0[(P * width / 2 + i) as usize]]);
                }
            }
        });
        sync_warps(width / MMA_ROWS);
    }
}
