//! Decodes weights to a matrix, and puts the columns of X in the order of their tiles.

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, Params, WARP, WeightParams, WorkTile, unpack_pitch};
use oxgemm_core::weights::{ROW_LANES, TILE_COLS, TILE_ROWS, fragment_col};
use oxgemm_core::{bf16, f16};

use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::outlined::{epilogue_config, input_config, routing_config};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, lane, sync_threads, thread_idx_x, warp_idx};
use crate::epilogue::slab::{RowMajor, Slab};
use crate::epilogue::{Epilogue, output_size};
use crate::tile::Window;
use crate::tile::routing::{BlockWork, gathered_row, is_mapped};
use crate::tile::weights::{RowReader, col_at, first_row};

/// Rounds `value` to C's type, and stores it at `address` if that is `wanted`.
///
/// # Safety
/// If so, it must be an element of C.
unsafe fn store_like_c(wanted: bool, address: u64, value: f32) {
    if epilogue_config().writes(ElementType::F16) {
        global::store_if(wanted, address, f16::round(value));
    } else if epilogue_config().writes(ElementType::Bf16) {
        global::store_if(wanted, address, bf16::round(value));
    } else {
        global::store_if(wanted, address, value);
    }
}

/// Sets C to the weights A, or to those of their rows that the list B names. Each warp decodes a tile.
///
/// Columns that have an [order](oxgemm_core::kernel::InputConfig::has_order) are put back in their own, one by one.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant. Its `k` is the weights' rows.
pub unsafe fn run<const M: u32, const N: u32>(params: &Params, weights: &WeightParams) {
    const { assert!(M == TILE_ROWS && N == BLOCK_THREADS / WARP * TILE_COLS, "each warp takes a tile") };
    launch_dependents();
    let (corner, within) = (params.scheduler.corner(block_idx_x().into()), lane() / ROW_LANES);
    let (c, first) =
        (Window::new(&params.epilogue.c, [params.m, params.n], corner), first_row(weights, &params.a, corner.entry));
    let (start, [rows, cols]) = (warp_idx() * TILE_COLS, c.clip(M, N));
    wait_for_previous_kernel();
    let mut row = corner.row + u64::from(within);
    if input_config().has_row_list() {
        let list = Window::new(&params.b, [1, params.m], Coord { row: 0, col: corner.row, ..corner });
        row = global::load_if::<u32>(within < rows, list.address::<u32>(0, within)).into();
    }

    let source = RowMajor { offset: 0, pitches: [unpack_pitch(N), 0], layers: 1 };
    if start < cols {
        let tile = (corner.col + u64::from(start)) / u64::from(TILE_COLS);
        RowReader::new(weights, [first + row.min(params.k - 1)], tile).for_each_slice(weights, |slice, [decoded]| {
            let col = |i: usize| start + 16 * slice + fragment_col(lane(), i);
            for i in [0, 2] {
                shared::store(shared_base() + within * source.pitches[0] + 4 * col(i), [decoded[i], decoded[i + 1]]);
            }
            for i in (0..4).filter(|_| input_config().has_order()) {
                let (exists, size) = (within < rows && col(i) < cols, output_size::<f32>());
                let ahead = col_at(weights, first, corner.col + u64::from(col(i)), exists) as i64 - corner.col as i64;
                let address =
                    c.address_of_size([within, 0], size).wrapping_add_signed(ahead * c.col_stride * i64::from(size));
                store_like_c(exists, address, decoded[i]);
            }
        });
    }
    if !input_config().has_order() {
        sync_threads();
        Slab { source, rows: M, cols: N, c, thread: thread_idx_x(), threads: BLOCK_THREADS }
            .store::<f32, 4>(Epilogue::new(&params.epilogue, || corner.entry).without_post_ops());
    }
}

/// Sets the columns of C to those of A, in the order of the tiles of `weights`: those of each group, or else of the
/// only entry. It gathers as a product does.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn reorder<T: Copy, const M: u32, const N: u32>(params: &Params, weights: &WeightParams) {
    const { assert!(N == BLOCK_THREADS, "each thread takes a column") };
    launch_dependents();
    let Some(BlockWork { tile: WorkTile { corner, .. }, end }) = BlockWork::find(params, block_idx_x().into()) else {
        return;
    };
    let (c, thread) = (Window::new(&params.epilogue.c, [end, params.n], corner), thread_idx_x());
    let (x, [rows, cols]) = (Window::new(&params.a, [end, params.n], Coord { col: 0, ..corner }), c.clip(M, N));
    let first = if routing_config().has_groups() { corner.entry * weights.tiles.entry_rows.value() } else { 0 };
    wait_for_previous_kernel();
    let col = col_at(weights, first, corner.col + u64::from(thread), thread < cols) as u32;
    let address = |row: u32| match is_mapped(0) {
        true => x.at_row(gathered_row(&params.routing.gather, corner.row as u32 + row)).address::<T>(0, col),
        false => x.address::<T>(row, col),
    };
    let is_wanted = |row: usize| (row as u32) < rows && thread < cols;
    let values: [T; 8] = core::array::from_fn(|row| global::load_if(is_wanted(row), address(row as u32)));
    (0..M as usize).for_each(|row| global::store_if(is_wanted(row), c.address::<T>(row as u32, thread), values[row]));
}
