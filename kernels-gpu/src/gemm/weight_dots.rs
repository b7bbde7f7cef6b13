//! A product with weights as plain dot products: for any form of theirs and any strides, on any GPU.
//!
//! A block takes a few rows of X and two bands of weights. Its warps take the tiles of those in turn, and nothing is
//! staged but their sums.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, Params, WARP, WeightParams, WorkTile};
use oxgemm_core::weights::{ROW_LANES, TILE_COLS, TILE_ROWS, fragment_col};

use crate::arch::arithmetic::{DeviceElement, Fma};
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::outlined::input_config;
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, from_lane, lane, opaque, sync_threads, thread_idx_x, warp_idx};
use crate::epilogue::Epilogue;
use crate::epilogue::routed::{is_gated_or_scattered, window_of_c};
use crate::epilogue::slab::{RowMajor, Slab};
use crate::tile::Window;
use crate::tile::routing::{BlockWork, gathered_row, input_line, is_mapped};
use crate::tile::weights::{col_at, first_row, for_each_slice};

const WARPS: u32 = BLOCK_THREADS / WARP;
const BANDS: usize = 2;

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const M: usize, const N: u32, const K: u32>(
    params: &Params,
    weights: &WeightParams,
) {
    const { assert!(N == BANDS as u32 * TILE_ROWS && K == WARPS * TILE_COLS, "a step is a tile of each band for each warp") };
    launch_dependents();
    let Some(work) = BlockWork::find(params, block_idx_x().into()) else { return };
    let WorkTile { corner, input_entry: entry, k_steps } = work.tile;
    let (first, end) = (first_row(weights, &params.b, entry), params.k.min(k_steps.end * u64::from(K)));
    let own_row = |band: usize| band as u32 * TILE_ROWS + lane() / ROW_LANES;
    // A row past the edge reads the last one again.
    let rows = from_fn(|band| first + input_line(params, 1, [corner.col, N.into()], own_row(band)));
    let x = Window::new(&params.a, [work.end, 1], Coord { entry, row: corner.row, col: 0 });
    let ([tokens, _], size) = (x.clip(M as u32, 0), size_of::<T>() as i64);
    let (mut acc, mut tile) = (zeroed::<[[f32; BANDS]; M]>(), k_steps.start * u64::from(WARPS) + u64::from(warp_idx()));
    wait_for_previous_kernel();
    let lines: [u64; M] = from_fn(|token| match is_mapped(0) {
        true => x.at_row(gathered_row(&params.routing.gather, corner.row as u32 + token as u32)).address::<T>(0, 0),
        false => x.address::<T>(token as u32, 0),
    });

    while tile * u64::from(TILE_COLS) < end {
        let start = tile * u64::from(TILE_COLS) + u64::from(fragment_col(lane(), 0));
        let left = end.saturating_sub(start).min(TILE_COLS.into()) as u32;
        for_each_slice(weights, rows, tile, |slice, decoded: [[f32; 4]; BANDS]| {
            let places: [u32; 4] = from_fn(|i| 16 * slice + fragment_col(0, i));
            let offsets: [u64; 4] = from_fn(|i| {
                let col = col_at(weights, first, start + u64::from(places[i]), places[i] < left);
                col.wrapping_mul((if input_config().has_chunks(0) { size } else { size * x.col_stride }) as u64)
            });
            for token in 0..M {
                let is_wanted = |i: usize| (token as u32) < opaque(tokens) && places[i] < left;
                let mut values = zeroed::<[f32; 4]>();
                let at = |i: usize| lines[token].wrapping_add(offsets[i]);
                if input_config().has_chunks(0) {
                    let pairs: [[T; 2]; 2] =
                        [global::load_if(is_wanted(0), at(0)), global::load_if(is_wanted(2), at(2))];
                    (0..4).for_each(|i| values[i] = pairs[i / 2][i % 2].widen());
                } else {
                    (0..4).for_each(|i| values[i] = global::load_if::<T>(is_wanted(i), at(i)).widen());
                }
                for band in 0..BANDS {
                    (0..4).for_each(|i| {
                        acc[token][band] = acc[token][band].plus_product::<Fma>(values[i], decoded[band][i])
                    });
                }
            }
        });
        tile += u64::from(WARPS);
    }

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
