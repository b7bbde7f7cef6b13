//! Finds the unit of each row of A, and raises the guard's bounds to cover it.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::emulation::{Emulated, LineBounds, Moments, Part};
use oxgemm_core::kernel::{BLOCK_THREADS, EmulationParams, Params, WARP};

use crate::arch::arithmetic::square_root;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, from_lane, keep_rolled, opaque, opaque_address, sync_threads, thread_idx_x};
use crate::tile::Window;

/// The shared address of a `field` of the moments in that `slot`.
fn field_address<R>(slot: u32, field: usize) -> u32 {
    shared_base() + (field as u32 * BLOCK_THREADS + slot) * size_of::<R>() as u32
}

/// # Safety
/// The `slot` must be this thread's own.
unsafe fn share<R: Part>(slot: u32, Moments { extremes, sums }: Moments<R>) {
    (0..2).for_each(|i| shared::store(field_address::<R>(slot, i), extremes[i]));
    (0..3).for_each(|i| shared::store(field_address::<R>(slot, 2 + i), sums[i]));
}

/// # Safety
/// The moments in that `slot` must have been shared.
unsafe fn read<R: Part>(slot: u32) -> Moments<R> {
    let field = |i: usize| shared::load(field_address::<R>(slot, i));
    Moments { extremes: from_fn(field), sums: from_fn(|i| field(2 + i)) }
}

/// The largest `bound` of the warp's lanes, as bits. Those of numbers that are not negative compare as they do.
///
/// # Safety
/// The whole warp must call this together.
unsafe fn largest_in_warp(bound: f32) -> u32 {
    (0..WARP.ilog2()).fold(bound.to_bits(), |own, bit| own.max(from_lane(own, thread_idx_x() ^ 1 << bit)))
}

/// A block takes so many whole `LINES`, and a thread has so many `LOADS` under way.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: Emulated, const LINES: u32, const LOADS: usize>(own: &EmulationParams, params: &Params) {
    launch_dependents();
    let (corner, thread, sharers) =
        (params.scheduler.corner(block_idx_x().into()), thread_idx_x(), BLOCK_THREADS / LINES);
    let lines = Window::new(&params.a, [params.m, params.k], corner);
    let [line, first] =
        if params.a.column_major { [thread % LINES, thread / LINES] } else { [thread / sharers, thread % sharers] };
    let [count, len] = lines.clip(LINES, u32::MAX);
    let (mut address, step) =
        (lines.address::<T>(line, first), lines.address::<T>(0, sharers) - lines.address::<T>(0, 0));
    let (mut moments, mut next) = (Moments::none(), if line < count { first } else { len });
    wait_for_previous_kernel();

    while next < len {
        keep_rolled();
        let mut elements: [T; LOADS] = zeroed();
        for i in 0..LOADS {
            elements[i] = global::load_element_if(next < len, address);
            (next, address) = (next + sharers, opaque_address(address + step));
        }
        (0..LOADS).for_each(|i| moments = moments.joined(Moments::of(elements[i], square_root)));
    }
    share(first * LINES + line, moments);
    sync_threads();
    if thread >= WARP {
        return;
    }

    let mut bounds = LineBounds::default();
    if thread < count {
        let whole = (0..opaque(sharers)).fold(Moments::none(), |sum, sharer| sum.joined(read(sharer * LINES + thread)));
        let unit;
        (unit, bounds) = whole.of_line::<T>(len, square_root);
        global::store_if(true, own.units[0].line(corner.entry, corner.row + u64::from(thread)), unit);
    }
    let to = params.guard.address + u64::from(own.is_b) * size_of::<LineBounds>() as u64;
    global::raise_if(thread == 0, to, largest_in_warp(bounds.rounding));
    global::raise_if(thread == 0, to + 4, largest_in_warp(bounds.spread));
}
