//! Takes the sums of an emulated product's pieces through the epilogue to C. Those of residues are first put together.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::emulation::{Emulated, MODULI, Part, Scheme, from_residues};
use oxgemm_core::kernel::{BLOCK_THREADS, CHUNK, Coord, EmulationParams, Params, Planes};

use super::GROUP;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::launch_dependents;
use crate::arch::thread::{block_idx_x, opaque_address, sync_threads, thread_idx_x};
use crate::epilogue::Epilogue;
use crate::epilogue::slab::{RowMajor, Slab};
use crate::tile::Window;
use crate::tile::guard::is_ruled_out;

/// The real numbers of the product from `place` on.
///
/// # Safety
/// That element must exist, and start a group.
unsafe fn put_together<T: Emulated>(own: &EmulationParams, params: &Params, place: Coord) -> [f64; GROUP] {
    let (Coord { entry, row, col }, mut words) = (place, zeroed::<[[u32; 2]; MODULI.len()]>());
    let mut address = own.planes.line(entry, row) + col * T::PARTS as u64;
    for index in 0..MODULI.len() {
        words[index] = global::load_if(true, address);
        address = opaque_address(address + own.planes.plane_pitch);
    }
    let (of_row, mut values) = (global::load_if::<f64>(true, own.units[0].line(entry, row)), zeroed::<[f64; GROUP]>());
    let (first, cols) = (own.units[1].line(entry, col), params.n - col);
    unroll!(I in [0 1 2 3 4 5 6 7] {
        let (i, within) = (I as usize, u64::from(I) / T::PARTS as u64);
        let of_col: f64 = global::load_if(within < cols, first + 8 * within);
        values[i] = from_residues(|index| words[index][i / 4] >> (8 * (i % 4)) & 0xFF) * of_row * of_col;
    });
    values
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: Emulated + DeviceElement, const VECTOR_LEN: usize, const M: u32, const N: u32>(
    own: &EmulationParams,
    params: &Params,
) {
    const { assert!(M * N * T::PARTS as u32 == BLOCK_THREADS * Planes::GROUP, "each thread has one group") };
    let (corner, thread) = (params.scheduler.corner(block_idx_x().into()), thread_idx_x());
    let c = Window::new(&params.epilogue.c, [params.m, params.n], corner);
    launch_dependents();
    if is_ruled_out(params) {
        return;
    }
    let (first, size) = (thread * Planes::GROUP / T::PARTS as u32, size_of::<T>() as u32);
    let place = Coord { row: corner.row + u64::from(first / N), col: corner.col + u64::from(first % N), ..corner };
    if place.row < params.m && place.col < params.n {
        let to = |chunk: usize| shared_base() + first * size + chunk as u32 * CHUNK;
        if T::Part::SCHEME == Scheme::Halves {
            let from = own.planes.line(place.entry, place.row) + place.col * u64::from(size);
            let chunks: [[f32; 4]; 2] = global::load_chunks_if(true, from);
            (0..2).for_each(|chunk| shared::store(to(chunk), chunks[chunk]));
        } else {
            let values = put_together::<T>(own, params, place);
            (0..GROUP / 2).for_each(|chunk| shared::store::<[f64; 2]>(to(chunk), from_fn(|i| values[2 * chunk + i])));
        }
    }
    sync_threads();
    let source = RowMajor { offset: 0, pitches: [N * size, 0], layers: 1 };
    Slab { source, rows: M, cols: N, c, thread, threads: BLOCK_THREADS }
        .store::<T, VECTOR_LEN>(Epilogue::new(&params.epilogue, || corner.entry));
}
