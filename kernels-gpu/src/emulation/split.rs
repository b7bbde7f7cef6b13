//! Writes the pieces of A's rows, so that they lie along k.
//!
//! A complex line is a real one of twice the length. Each of B's becomes two, for the real and the imaginary part of C.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::emulation::{Emulated, MODULI, Part, Scheme, biased_residue};
use oxgemm_core::kernel::{BLOCK_THREADS, EmulationParams, Params, Planes};
use oxgemm_core::{Scalar, f16};

use super::GROUP;
use crate::arch::arithmetic::{DeviceElement, add_dot_of_bytes, pack_bytes, round_to_integer};
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::launch_dependents;
use crate::arch::thread::{block_idx_x, keep_rolled, opaque, opaque_address, sync_threads, thread_idx_x};
use crate::tile::Window;
use crate::tile::guard::is_ruled_out;

const LINES: u32 = Planes::TILE[0];
const GROUPS: u32 = Planes::TILE[1] / Planes::GROUP;

/// The shared address of real number `index` of a `line`.
fn staged<R>(line: u32, index: u32) -> u32 {
    shared_base() + (line * Planes::TILE_PITCH + index + index / Planes::GROUP) * size_of::<R>() as u32
}

/// Copies the tile that starts a window on `lines` to shared memory, in the order of its elements' addresses.
///
/// # Safety
/// The whole block must call this together, once the previous kernel has ended.
unsafe fn stage<T: Emulated, const LOADS: usize>(params: &Params, lines: Window) {
    let (thread, len) = (thread_idx_x(), Planes::TILE[1] / T::PARTS as u32);
    let [first, step] = match params.a.column_major {
        true => [[thread % LINES, thread / LINES], [0, BLOCK_THREADS / LINES]],
        false => [[thread / len, thread % len], [BLOCK_THREADS / len, 0]],
    };
    let place = |i: usize| [first[0] + i as u32 * step[0], first[1] + i as u32 * step[1]];
    let (mut address, ahead) =
        (lines.address::<T>(first[0], first[1]), lines.address::<T>(step[0], step[1]) - lines.address::<T>(0, 0));
    let (inside, mut elements) = (lines.clip(LINES, len), zeroed::<[T; LOADS]>());
    for i in 0..LOADS {
        elements[i] = global::load_element_if((place(i)[0] < inside[0]) & (place(i)[1] < inside[1]), address);
        address = opaque_address(address + ahead);
    }
    for i in 0..LOADS {
        let ([line, col], parts) = (place(i), elements[i].conjugate_if(params.a.conjugate).parts());
        let to = staged::<T::Part>(line, col * T::PARTS as u32);
        (0..T::PARTS).for_each(|part| shared::store(to + (part * size_of::<T::Part>()) as u32, parts[part]));
    }
    sync_threads();
}

/// Writes the halves of some `values` to three planes, a `pitch` apart. The two small products come first, while the sum is small too.
///
/// # Safety
/// Each plane must have room for them at `to`.
unsafe fn write_halves(values: [f32; GROUP], is_b: bool, to: u64, pitch: u64) {
    let high: [f16; GROUP] = from_fn(|i| f16::round(values[i]));
    let low: [f16; GROUP] = from_fn(|i| f16::round(values[i] - high[i].widen()));
    global::store_if(true, to + if is_b { pitch } else { 0 }, low);
    global::store_if(true, to + if is_b { 0 } else { pitch }, high);
    global::store_if(true, to + 2 * pitch, high);
}

/// The same for their residues, with a plane for each modulus.
///
/// # Safety
/// As for [`write_halves`].
unsafe fn write_residues(values: [f64; GROUP], mut to: u64, pitch: u64) {
    let integers: [i64; GROUP] = from_fn(|i| round_to_integer(values[i]));
    for index in 0..MODULI.len() {
        let word = |first: usize| pack_bytes(from_fn(|i| biased_residue(integers[first + i], index, add_dot_of_bytes)));
        global::store_if(true, to, [word(0) ^ 0x8080_8080, word(4) ^ 0x8080_8080]);
        to = opaque_address(to + pitch);
    }
}

/// A thread has so many `LOADS` of the tile.
///
/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: Emulated, const LOADS: usize>(own: &EmulationParams, params: &Params) {
    let corner = params.scheduler.corner(block_idx_x().into());
    let lines = Window::new(&params.a, [params.m, params.n], corner);
    launch_dependents();
    if is_ruled_out(params) {
        return;
    }
    stage::<T, LOADS>(params, lines);

    let (first, is_doubled) = (thread_idx_x() % GROUPS * Planes::GROUP, T::PARTS == 2 && own.is_b);
    let along = corner.col * T::PARTS as u64 + u64::from(first);
    let mut line = thread_idx_x() / GROUPS;
    while line < opaque(LINES) {
        keep_rolled();
        let row = corner.row + u64::from(line);
        // Lines past the last hold zeros, and take its unit.
        let unit: T::Part = global::load_if(true, own.units[0].line(corner.entry, row.min(params.m - 1)));
        let scale = unit.exact_reciprocal();
        let at = staged::<T::Part>(line, first);
        let scaled: [T::Part; GROUP] =
            from_fn(|i| shared::load::<T::Part>(at + (i * size_of::<T::Part>()) as u32) * scale);
        for part in 0..if T::PARTS == 1 { 1 } else { opaque(1 + u32::from(is_doubled)) } {
            keep_rolled();
            let values: [T::Part; GROUP] = from_fn(|i| match part {
                0 if is_doubled && i % 2 == 1 => -scaled[i],
                0 => scaled[i],
                _ => scaled[i ^ 1],
            });
            let (row, pitch) = (if is_doubled { 2 * row + u64::from(part) } else { row }, own.planes.plane_pitch);
            match T::Part::SCHEME {
                Scheme::Halves => {
                    write_halves(
                        from_fn(|i| values[i].to_f32()),
                        own.is_b,
                        own.planes.line(corner.entry, row) + 2 * along,
                        pitch,
                    );
                }
                Scheme::Residues => {
                    let row = if own.is_b { Planes::line_of_residues(row) } else { row };
                    write_residues(
                        from_fn(|i| values[i].to_c64().re),
                        own.planes.line(corner.entry, row) + along,
                        pitch,
                    );
                }
            }
        }
        line += BLOCK_THREADS / GROUPS;
    }
}
