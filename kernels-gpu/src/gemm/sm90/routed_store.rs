//! Stores any results that are gated or scattered, where the async store cannot.
//!
//! A warp's own slab is 32 columns of its strip. If the inputs are swapped, a gate and its up projection can be in
//! different warps, so all share one slab: 32 rows of C.

use oxgemm_core::kernel::{MMA_ROWS, WARP};

use super::Block;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::{shared, shared_base};
use crate::arch::outlined::{epilogue_config, input_config};
use crate::arch::thread::{keep_rolled, lane, opaque, sync_warp, sync_warps};
use crate::arch::wgmma::Accumulator;
use crate::epilogue::Epilogue;
use crate::epilogue::routed::cols_of_c;
use crate::epilogue::slab::{RowMajor, Slab};
use crate::tile::Window;

const PANEL: u32 = 32;

/// Sends the first `cols` of a `warp`'s accumulators through the `epilogue`. Window `c` starts at the warp's first
/// result, or if the inputs are swapped at the block's.
///
/// # Safety
/// All the warps that store must call this together, with their accumulators finished. The window must end with those
/// `cols`.
pub unsafe fn store<T: DeviceElement<Scalar = f32>, const N: u32>(
    block: &Block<'_>,
    warp: u32,
    acc: &Accumulator<N>,
    cols: u32,
    mut c: Window,
    epilogue: Epilogue<T>,
) {
    let (params, lane, is_swapped) = (block.params, lane(), input_config().is_swapped());
    let meet = || if is_swapped { sync_warps(block.group_warps()) } else { sync_warp() };
    // Each pitch is padded so that the warp's stores miss each other's banks.
    let (pitch, offset, [rows, width], [thread, threads]) = match is_swapped {
        true => (block.tile[0] + 4, 0, [PANEL, block.tile[0]], [warp * WARP + lane, block.group_warps() * WARP]),
        false => (PANEL + 4, warp * params.smem.staging_bytes, [MMA_ROWS, PANEL], [lane, WARP]),
    };
    let [m, n] = block.extents();
    let source = RowMajor { offset: params.smem.staging + offset, pitches: [4 * pitch, 0], layers: 1 };
    let ([down, along], above) = if is_swapped { ([4, 4 * pitch], warp * MMA_ROWS) } else { ([4 * pitch, 4], 0) };
    let first = shared_base() + source.offset + (above + lane / 4) * down + lane % 4 * 2 * along;
    let takes_halves = epilogue_config().has_halves() && !is_swapped;
    for panel in 0..opaque(cols.div_ceil(PANEL)) {
        keep_rolled();
        let mut values = [0.0; PANEL as usize / 2];
        unroll!(P in [0 1 2 3 4 5 6 7] {
            if panel == P && P < N / PANEL {
                for i in 0..values.len() {
                    let (plain, half) = (P as usize * values.len() + i, i / 8 * N as usize / 4 + P as usize * 8 + i % 8);
                    values[i] = if takes_halves { acc.0[half] } else { acc.0[plain] };
                }
            }
        });
        meet();
        for i in 0..PANEL / 2 {
            shared::store(first + i / 2 % 2 * 8 * down + (i / 4 * 8 + i % 2) * along, values[i as usize]);
        }
        meet();
        Slab { source, rows, cols: width, c, thread, threads }.store_routed::<T, 4>(
            epilogue,
            params,
            if is_swapped { m } else { n },
        );
        c = if is_swapped { c.skip(PANEL, 0) } else { c.skip(0, cols_of_c(PANEL.into()) as u32) };
    }
}
