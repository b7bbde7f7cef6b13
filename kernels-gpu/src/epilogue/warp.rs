//! Stores a warp's tensor-core accumulators, after a cluster reduce if several blocks share the tile's values of k.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Element;
use oxgemm_core::kernel::{MMA_ROWS, Params, Sm90, SmemLayout, WARP, accumulator_bytes, panel};

use super::Epilogue;
use super::slab::Slab;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::cluster::{Barrier, elect_one};
use crate::arch::memory::{shared, shared_base};
use crate::arch::thread::{block_idx_x, lane, opaque, sync_warp, sync_warps, thread_idx_x};
use crate::arch::wgmma::Accumulator;
use crate::tile::{SharedTile, Window};

/// This block's number among those that share its tile's values of k.
pub fn k_rank(params: &Params) -> u32 {
    block_idx_x() & (params.cluster[2] - 1)
}

/// A warp's place among the neighbours with which it transposes panels of `width` columns.
///
/// Their panels make a square. Each warp sends its `i`th 16 columns to neighbour number `i`, for which they are rows.
pub fn transposing_rank(width: u32) -> u32 {
    thread_idx_x() / WARP % (width / MMA_ROWS)
}

/// A warp's own shared memory, through which its accumulators leave.
///
/// Blocks that share k each finish some of a strip's rows. A warp sends every row to the peer warp that finishes it,
/// and waits for its own. No fence is needed, as it would be if the peers read each other's memory.
#[derive(Clone, Copy)]
pub struct StagingArea {
    pub address: u32,
    received: Barrier,
}

impl StagingArea {
    pub fn of(smem: &SmemLayout, warp: u32) -> Self {
        let address = shared_base() + smem.staging + warp * smem.staging_bytes;
        let received = Barrier(shared_base() + smem.reduce_barriers + warp * SmemLayout::REDUCE_BARRIER_BYTES);
        Self { address, received }
    }

    /// Gets ready to share a strip of `cols` among `cluster_k`.
    ///
    /// # Safety
    /// Each whole warp must call this, before the barriers are published.
    pub unsafe fn init_cluster_reduce(self, cols: u32, cluster_k: u32) {
        if elect_one() {
            self.received.init(1);
        }
        // `ptxas` may have the warp as a whole do that.
        sync_warp();
        if elect_one() {
            let bytes = accumulator_bytes(cols);
            self.received.expect_bytes(bytes - (bytes >> cluster_k.trailing_zeros()));
        }
    }

    /// Sends a warp's accumulators, which belong in window `c`, through the shared epilogue, which is quickest for a C
    /// of type `O`. If they `are_transposed`, the window is where the warp's first panel belongs after that.
    ///
    /// # Safety
    /// The whole warp must call this together, with its accumulators finished. So must its neighbours if they are
    /// transposed, which they may not be if blocks share k. There the constant `allows_cluster_k` must be true, and each
    /// peer must call this too, once.
    pub unsafe fn store<T: DeviceElement, O: Element, const N: u32>(
        self,
        acc: &Accumulator<N>,
        params: &Params,
        allows_cluster_k: bool,
        are_transposed: bool,
        c: Window,
        epilogue: Epilogue<T>,
    ) {
        let cluster_k = if allows_cluster_k && !are_transposed { params.cluster[2] } else { 1 };
        let width = const { panel(N) };
        if c.is_empty() && !are_transposed {
            return;
        }
        let (rank, own_rows) = (block_idx_x() & (cluster_k - 1), MMA_ROWS >> cluster_k.trailing_zeros());
        let mut c = c.skip(rank * own_rows, 0);
        if cluster_k > 1 {
            c = c.with_rows(c.clip(own_rows, 0)[0]);
            self.scatter_rows(acc, rank, own_rows);
        }
        let tile = SharedTile { base: self.address, cols: width };
        for panel in 0..if N == width { 1 } else { opaque(N / width) } {
            if cluster_k > 1 {
                self.reduce_rows(panel, own_rows, tile);
            } else if are_transposed {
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
        let (width, pitch, lane) = (const { panel(N) }, Sm90::STAGING_BYTES, lane());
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

    /// Where a cluster reduce keeps the four accumulators that a quad's `member` holds of a row, in one `square` of 16
    /// columns.
    ///
    /// Neighbouring lanes send to neighbouring addresses, which is several times quicker than the order of C.
    fn slot(self, square: u32, row: u32, member: u32) -> u32 {
        self.address + square * accumulator_bytes(16) + (row * 4 + member) * 16
    }

    /// Sends each row to the block that finishes it, and waits for those that this one, number `rank`, does. Stacked
    /// block by block, they make a strip again.
    ///
    /// # Safety
    /// As for [`StagingArea::store`].
    unsafe fn scatter_rows<const N: u32>(self, acc: &Accumulator<N>, rank: u32, own_rows: u32) {
        let lane = lane();
        for half in 0..2 {
            let row = lane / 4 + half * 8;
            let (block, stacked) = (row >> own_rows.trailing_zeros(), rank * own_rows + (row & (own_rows - 1)));
            for square in 0..N / 16 {
                let first = (square * 8 + half * 2) as usize;
                let own = [acc.0[first], acc.0[first + 1], acc.0[first + 4], acc.0[first + 5]];
                self.received.send(block, block == rank, self.slot(square, stacked, lane % 4), own);
            }
        }
        self.received.wait(0);
        sync_warp();
    }

    /// Adds up the slices of `own_rows` in one panel of what was received, into the top of `total`, which replaces the
    /// first.
    ///
    /// # Safety
    /// The whole warp must call this together, once the rows are scattered.
    unsafe fn reduce_rows(self, panel: u32, own_rows: u32, total: SharedTile) {
        // A lane takes four accumulators of every other row.
        let lane = lane();
        let (square, parity, member) = (lane / 8, lane / 4 % 2, lane % 4);
        let mut pieces: [[f32; 4]; 8] = zeroed();
        for i in 0..8 {
            pieces[i] = shared::load(self.slot(
                panel * total.cols / 16 + square % (total.cols / 16),
                2 * i as u32 + parity,
                member,
            ));
        }
        unroll!(HALF in [4 2 1] {
            if own_rows <= 2 * HALF {
                for i in 0..HALF as usize {
                    pieces[i] = from_fn(|j| pieces[i][j] + pieces[i + HALF as usize][j]);
                }
            }
        });
        sync_warp();
        if square < total.cols / 16 {
            for i in 0..8 {
                let (row, col) = (i as u32 / 2 * 2 + parity, square * 16 + i as u32 % 2 * 8 + member * 2);
                total.store(row, col, [pieces[i / 2][i % 2 * 2], pieces[i / 2][i % 2 * 2 + 1]]);
            }
        }
    }
}
