//! A product with weights as plain dot products: for any form of theirs and any strides, on any GPU.
//!
//! A block takes a few rows of X and two bands of weights. Its warps take the tiles of those in turn, and nothing is
//! staged but their sums, so the L2 cache fetches the weights some steps ahead.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, Params, WARP, WeightParams, WorkTile};
use oxgemm_core::weights::{ROW_LANES, TILE_COLS, TILE_ROWS, fragment_col};

use crate::arch::arithmetic::{DeviceElement, Fma};
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::outlined::input_config;
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{
    block_idx_x, from_lane, keep_rolled, lane, opaque, opaque_address, sync_threads, thread_idx_x, warp_idx,
};
use crate::epilogue::Epilogue;
use crate::epilogue::routed::{is_gated_or_scattered, window_of_c};
use crate::epilogue::slab::{RowMajor, Slab};
use crate::tile::Window;
use crate::tile::routing::{BlockWork, input_line};
use crate::tile::weights::{RowReader, col_at, first_row};

const WARPS: u32 = BLOCK_THREADS / WARP;
const BANDS: usize = 2;

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const M: usize, const N: u32, const K: u32>(
    params: &Params,
    weights: &WeightParams,
) {
    const { assert!(N == BANDS as u32 * TILE_ROWS && K == WARPS * TILE_COLS, "a step is a tile of each band for each warp") };
    if params.smem.launches_dependents_early {
        launch_dependents();
    }
    let Some(work) = BlockWork::find(params, block_idx_x().into()) else { return };
    let WorkTile { corner, input_entry: entry, k_steps } = work.tile;
    let (first, end) = (first_row(weights, &params.b, entry), params.k.min(k_steps.end * u64::from(K)));
    let own_row = |band: usize| band as u32 * TILE_ROWS + lane() / ROW_LANES;
    // A row past the edge, of weights or of X, reads the last one again.
    let rows = from_fn(|band| first + input_line(params, 1, [corner.col, N.into()], own_row(band)));
    let first_tile = k_steps.start * u64::from(WARPS) + u64::from(warp_idx());
    let (mut reader, mut start) =
        (RowReader::<BANDS>::new(weights, rows, first_tile), first_tile * u64::from(TILE_COLS));
    let prefetch = |reader: &RowReader<BANDS>, start: u64, steps: u32| {
        reader.prefetch_if(start + u64::from(steps * K) < end, steps * WARPS)
    };
    // No kernel writes weights, so these need not wait.
    for steps in 0..params.smem.prefetch_steps {
        keep_rolled();
        prefetch(&reader, start, steps);
    }
    wait_for_previous_kernel();
    let lines: [u64; M] = from_fn(|token| {
        let row = input_line(params, 0, [corner.row, M as u64], token as u32);
        Window::new(&params.a, [row + 1, 1], Coord { entry, row, col: 0 }).address::<T>(0, 0)
    });

    let (has_pairs, has_whole_tiles) = (input_config().has_chunks(0), input_config().has_whole_tiles());
    let (mut acc, size) = (zeroed::<[[f32; BANDS]; M]>(), size_of::<T>() as u64);
    while start < end {
        prefetch(&reader, start, params.smem.prefetch_steps);
        let own = start + u64::from(fragment_col(lane(), 0));
        let left = opaque(end.saturating_sub(own).min(TILE_COLS.into()) as u32);
        let own_pairs: [u64; M] = from_fn(|token| opaque_address(lines[token] + own * size));
        reader.for_each_slice(weights, |slice, decoded| {
            let place = |i: usize| 16 * slice + fragment_col(0, i);
            let exists = |i: usize| has_whole_tiles || place(i) < left;
            let mut values = zeroed::<[[T; 4]; M]>();
            if has_pairs {
                for (token, i) in (0..2 * M).map(|both| (both / 2, both % 2 * 2)) {
                    let at = own_pairs[token] + u64::from(place(i)) * size;
                    [values[token][i], values[token][i + 1]] = global::load_if::<[T; 2]>(exists(i), at);
                }
            } else {
                for i in 0..4 {
                    let col = col_at(weights, first, own + u64::from(place(i)), exists(i));
                    let offset = col.wrapping_mul(size.wrapping_mul(params.a.col_stride as u64));
                    (0..M).for_each(|token| {
                        values[token][i] = global::load_if(exists(i), lines[token].wrapping_add(offset))
                    });
                }
            }
            for (token, band) in (0..M * BANDS).map(|both| (both / BANDS, both % BANDS)) {
                let sum = &mut acc[token][band];
                (0..4).for_each(|i| *sum = sum.plus_product::<Fma>(values[token][i].widen(), decoded[band][i]));
            }
        });
        reader.skip(WARPS);
        start += u64::from(K);
    }
    launch_dependents();

    let source = RowMajor { offset: 0, pitches: [4 * N, 4 * N * M as u32], layers: WARPS };
    for (token, band) in (0..M * BANDS).map(|both| (both / BANDS, both % BANDS)) {
        let sum = |own: f32, distance: u32| own + f32::from_bits(from_lane(own.to_bits(), lane() ^ distance));
        let at = warp_idx() * source.pitches[1] + token as u32 * source.pitches[0] + 4 * own_row(band);
        let total = sum(sum(acc[token][band], 1), 2);
        if lane().is_multiple_of(ROW_LANES) {
            shared::store(shared_base() + at, total);
        }
    }
    sync_threads();
    let (c, epilogue) = (window_of_c(params, corner, work.end), Epilogue::new(&params.epilogue, || corner.entry));
    let slab = Slab { source, rows: M as u32, cols: N, c, thread: thread_idx_x(), threads: BLOCK_THREADS };
    if is_gated_or_scattered() {
        slab.store_routed::<T, 4>(epilogue, params, params.n as u32);
    } else {
        slab.store::<T, 4>(epilogue);
    }
}
