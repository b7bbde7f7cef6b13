//! 16-bit GEMM on the tensor cores of Ampere and later, for any strides.
//!
//! Each block takes one tile, or a slice of its values of k. All warps load steps into two stages in turn, and
//! each multiplies a strip of the tile. This is for products too small or too thin to repay an aligned copy.

mod feed;

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::kernel::{MMA_ROWS, Mma, Params, Tile};

use self::feed::Feed;
use crate::device::ampere::multiply_add;
use crate::device::arithmetic::DeviceElement;
use crate::device::cluster::publish_barriers;
use crate::device::memory::shared_base;
use crate::device::stream::{launch_dependents, wait_for_previous_kernel};
use crate::device::thread::{block_idx_x, opaque, opaque_each_time, sync_threads, warp_idx};
use crate::device::wgmma::Accumulator;
use crate::epilogue::Ending;
use crate::strip::Strip;
use crate::tile::Window;
use crate::writeback::{Staging, depth_rank};

/// Adds one stage's products to a warp's sums.
///
/// # Safety
/// The whole warp must call this together, with the stage filled.
unsafe fn multiply<const M: u32, const N: u32, const K: u32, const COLS: u32>(
    sums: &mut Accumulator<COLS>,
    params: &Params,
    stage: u32,
    (a, b): (Strip<M, K>, Strip<N, K>),
) {
    let tiles = [stage, stage + const { Mma::new([M, N, K]).a_bytes }];
    let (a, b) = (a.afresh(), b.afresh());
    unroll!(LAYOUT in [0 1 2 3] {
        let k_contiguous = [LAYOUT / 2 == 1, LAYOUT % 2 == 1];
        if params.a.column_major != k_contiguous[0] && params.b.column_major == k_contiguous[1] {
            for deep in 0..K / 16 {
                let from_a = a.square(tiles[0], [deep, 0], k_contiguous[0]);
                for across in 0..COLS / 16 {
                    let from_b = b.square(tiles[1], [deep, across], k_contiguous[1]);
                    for half in 0..2 {
                        let first = 8 * across as usize + 4 * half;
                        let old = from_fn(|i| sums.0[first + i]);
                        let new = multiply_add(old, from_a, [from_b[2 * half], from_b[2 * half + 1]]);
                        for i in 0..4 {
                            sums.0[first + i] = new[i];
                        }
                    }
                }
            }
        }
    });
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant. `COLS` and `THREADS` must be its
/// geometry's.
pub unsafe fn run<T: DeviceElement, const M: u32, const N: u32, const K: u32, const COLS: u32, const THREADS: u32>(
    params: &Params,
) {
    let geometry = const { Mma::new([M, N, K]) };
    let (warp, smem) = (warp_idx(), &params.smem);
    let staging = Staging::of(smem, warp);
    if smem.launches_dependents_early {
        launch_dependents();
    }
    if params.cluster[2] > 1 {
        staging.open(COLS, params.cluster[2]);
        publish_barriers();
    }

    // Registers are too few to keep it until the end.
    let index = || opaque_each_time(block_idx_x() >> params.cluster[2].trailing_zeros()).into();
    let tile = params.schedule.locate(index());
    let (entry, slice) = params.split.slice(tile.entry, depth_rank(params));
    let first = slice.start * u64::from(K);
    let depth = (params.k.min(slice.end * u64::from(K)) - first) as u32;
    let (a, b) = (&params.a.transposed(), &params.b);
    let window = |matrix, len, col| Window::new(matrix, [params.k, len], Tile { entry, row: first, col });
    let mut a = Feed::<M, K, THREADS>::new(a, window(a, params.m, tile.row));
    let mut b = Feed::<N, K, THREADS>::new(b, window(b, params.n, tile.col));
    let [row, col] = [warp / geometry.warps[1] * MMA_ROWS, warp % geometry.warps[1] * COLS];
    let c = Window::new(&params.epilogue.c, [params.m, params.n], tile).skip(row, col);

    let strips = (Strip::of_a(params, [0, row]), Strip::of_b(params, [0, col]));

    // A turn starts to load one step, and multiplies the one before while that is under way.
    let (mut sums, mut stage, mut left): (Accumulator<COLS>, _, _) = (zeroed(), 0, depth as i32);
    let ascends = params.a.col_stride > 0 && params.b.row_stride > 0;
    loop {
        let is_first = opaque(left as u32) == depth;
        if left <= 0 {
            a.rest();
            b.rest();
        } else if is_first || left < 2 * K as i32 || !ascends {
            a.aim(left);
            b.aim(left);
        }
        if is_first {
            // Later writes still land in the cache, so this need not wait for the previous kernel.
            for step in 0..smem.prefetch_steps.min((depth / K).max(1)) {
                a.warm(step);
                b.warm(step);
            }
            wait_for_previous_kernel();
            launch_dependents();
        }
        let (from_a, from_b) = (a.load(), b.load());
        if opaque_each_time(left as u32) != depth {
            sync_threads();
            if !c.is_empty() {
                multiply::<M, N, K, COLS>(&mut sums, params, shared_base() + (stage ^ smem.stage_bytes), strips);
            }
        }
        if opaque(left as u32) as i32 <= 0 {
            break;
        }
        let tiles = [shared_base() + stage, shared_base() + stage + geometry.a_bytes];
        a.deposit(&from_a, left, tiles[0]);
        b.deposit(&from_b, left, tiles[1]);
        a.finish(left, tiles[0]);
        b.finish(left, tiles[1]);
        (stage, left) = (stage ^ smem.stage_bytes, left - K as i32);
    }
    staging.write::<T, T, COLS>(
        &sums,
        params,
        true,
        c,
        Ending::new(&params.epilogue, || params.schedule.entry(index())),
    );
}
