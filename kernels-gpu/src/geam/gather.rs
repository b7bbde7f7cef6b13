//! Copies the rows of A that a list names, and any scales of theirs, so that TMA can load them for a product.

use core::array::from_fn;

use oxgemm_core::kernel::{BLOCK_THREADS, CHUNK, InputScales, Params, WARP};

use crate::arch::memory::global;
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, keep_rolled, lane, warp_idx};
use crate::tile::routing::gathered_row;
use crate::tile::{IN_FLIGHT, Window, first_scale};

/// Each warp takes a row of the tile. Any `scales` are those of A and of C.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant. Rows must be whole, aligned chunks.
pub unsafe fn run<T, const M: u32, const N: u32>(params: &Params, scales: Option<&InputScales>) {
    const {
        assert!(M * WARP == BLOCK_THREADS && N * size_of::<T>() as u32 == IN_FLIGHT as u32 * WARP * CHUNK);
    };
    let corner = params.scheduler.corner(block_idx_x().into());
    let [a, c] = [&params.a, &params.epilogue.c].map(|matrix| Window::new(matrix, [params.m, params.n], corner));
    let (row, [rows, cols]) = (corner.row as u32 + warp_idx(), c.clip(M, N));
    wait_for_previous_kernel();
    if params.smem.launches_dependents_early {
        launch_dependents();
    }
    if warp_idx() >= rows {
        return;
    }

    let from = gathered_row(&params.routing.gather, row);
    let col = |i: usize| (i as u32 * WARP + lane()) * CHUNK / size_of::<T>() as u32;
    let chunks: [[u32; 4]; IN_FLIGHT] =
        from_fn(|i| global::load_if(col(i) < cols, a.at_row(from).address::<T>(0, col(i))));
    if let (Some(scales), 0) = (scales, corner.col) {
        copy_scales(scales, [from, row], params.n);
    }
    (0..IN_FLIGHT).for_each(|i| global::store_if(col(i) < cols, c.at_row(row).address::<T>(0, col(i)), chunks[i]));
}

/// Copies those of one of A's `rows`, which has so many `cols`, to those of one of C's.
///
/// # Safety
/// A whole warp must call this, for rows that exist.
unsafe fn copy_scales(InputScales { matrices, .. }: &InputScales, rows: [u32; 2], cols: u64) {
    let [from, to] =
        [0, 1].map(|i| first_scale(&matrices[i], 0).wrapping_add(matrices[i].axes[1].offset(rows[i].into())));
    // Rows that share their scales leave them to the first.
    let is_own = rows[1] == 0 || matrices[1].axes[1].stride != 0;
    let (mut block, (last, _)) = (u64::from(lane()), matrices[0].axes[0].locate(cols - 1));
    while is_own && block <= last {
        keep_rolled();
        let [source, target] = [0, 1].map(|i| block.wrapping_mul(matrices[i].axes[0].stride as u64));
        global::store_if(true, to.wrapping_add(target), global::load_if::<f32>(true, from.wrapping_add(source)));
        block += u64::from(WARP);
    }
}
