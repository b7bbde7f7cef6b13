//! The way from a unit's registers to the shared epilogue.

use core::array::from_fn;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{Multistage, Params, Tile};

use super::{Row, Sum, Unit, place};
use crate::device::memory::{shared, shared_base};
use crate::device::thread::{lane, opaque, sync_threads, thread_idx_x};
use crate::epilogue::{Ending, Slab, Sums};
use crate::tile::{IN_FLIGHT, Round, Window};

/// The slabs of the warps along k, which read as their sum.
#[derive(Clone, Copy)]
struct Layers {
    count: u32,
    pitch: u32,
    bytes: u32,
}

impl Sums for Layers {
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT] {
        round.map(|[row, col]| {
            let at = shared_base() + row * self.pitch + col * size_of::<S>() as u32;
            let mut total: [S; LEN] = shared::load(at);
            for layer in 1..self.count {
                let more: [S; LEN] = shared::load(at + layer * self.bytes);
                total = from_fn(|i| total[i] + more[i]);
            }
            total
        })
    }
}

/// Stores a strip that lies as the tensor cores leave it. For each eight columns `j`, a lane's `sum(j, 0..4)` are two
/// neighbours of row `lane / 4`, and two of the row 8 below.
///
/// # Safety
/// As for [`Unit::store`].
pub unsafe fn store_fragments<R: Row, S: Scalar>(corner: u32, sum: impl Fn(usize, usize) -> S) {
    let (Multistage { cols, sums_pitch, .. }, size, lane) = (R::GEOMETRY, size_of::<S>() as u32, lane());
    for j in 0..cols / 8 {
        for half in 0..2 {
            let pair: [S; 2] = from_fn(|i| sum(j as usize, 2 * half as usize + i));
            let at = corner + (lane / 4 + 8 * half) * sums_pitch + (8 * j + lane % 4 * 2) * size;
            if size <= 8 {
                shared::store(at, pair);
            } else {
                shared::store(at, pair[0]);
                shared::store(at + size, pair[1]);
            }
        }
    }
}

/// Sends the sums to C through shared memory, a slab at a time.
///
/// # Safety
/// The whole block must call this together, with no copy under way.
pub unsafe fn write<R: Row, const RUN: usize>(unit: &impl Unit<R>, params: &Params, tile: Tile) {
    let Multistage { block_config, tile: [_, n, _], threads, strip_rows, strips, cols, sums_pitch, slab_bytes, .. } =
        R::GEOMETRY;
    const { assert!(R::GEOMETRY.strips <= 4, "a warp has at most four strips") };
    let ([down, across, deep], rows) = (place::<R>(), block_config.warps[0] * strip_rows);
    let corner = deep * slab_bytes + down * strip_rows * sums_pitch + across * cols * size_of::<Sum<R>>() as u32;
    let sums = Layers { count: block_config.warps[2], pitch: sums_pitch, bytes: slab_bytes };
    let mut c = Window::new(&params.epilogue.c, [params.m, params.n], tile);
    let ending = Ending::<R::Input>::new(&params.epilogue, || tile.entry);
    for strip in 0..if strips == 1 { 1 } else { opaque(strips) } {
        sync_threads();
        unroll!(STRIP in [0 1 2 3] {
            if strip == STRIP && STRIP < strips {
                unit.store(STRIP as usize, shared_base() + corner);
            }
        });
        sync_threads();
        Slab { sums, rows, cols: n, c, thread: thread_idx_x(), threads }.write_in_haste::<_, R::Input, RUN>(ending);
        c = c.skip(rows, 0);
    }
}
