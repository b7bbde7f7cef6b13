//! The blocked loop nest of a product.
//!
//! A task owns one tile of C. It keeps the tile's sums in `T::Scalar` from the first value of k to the last and rounds
//! them once, so the result does not depend on the number of threads.

use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::schedule::Tile;
use oxgemm_core::{Element, OutputOf};

use crate::microkernel::{self, Microkernel};
use crate::plane::{Plane, extent, weights_of};
use crate::{InstructionSet, Plan};

/// The rows and columns of C in one task.
pub const TILE: [u32; 2] = [192, 256];

/// The bytes of k that are packed at a time, so that a panel of B stays in the first-level cache.
const DEPTH_BYTES: usize = 1024;

/// One thread's packed inputs and sums.
#[derive(Default)]
struct Workspace<S> {
    a: Vec<S>,
    b: Vec<S>,
    sums: Vec<S>,
}

/// # Safety
/// As for [`crate::run`], and the inputs must hold `T` and C must hold `O`.
pub unsafe fn run<T: Element, O: OutputOf<T>>(problem: &Problem<'_>, inputs: [&Operand<'_>; 2], plan: &Plan) {
    // SAFETY: the caller's.
    unsafe {
        match plan.instruction_set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => run_with::<T, O, microkernel::Avx2>(problem, inputs, plan),
            _ => run_with::<T, O, microkernel::Plain>(problem, inputs, plan),
        }
    }
}

/// # Safety
/// As for [`run`], and the processor must have `K`'s instruction set.
unsafe fn run_with<T: Element, O: OutputOf<T>, K: Microkernel<T::Scalar>>(
    problem: &Problem<'_>,
    [a, b]: [&Operand<'_>; 2],
    plan: &Plan,
) {
    let (a, k, most_depth) = (a.transposed(), b.rows.len, DEPTH_BYTES / size_of::<T::Scalar>());
    plan.for_each_tile(problem, |work: &mut Workspace<T::Scalar>, tile| {
        let [rows, cols] = extent(&problem.c, tile, plan.tile);
        // SAFETY: the caller's.
        let weights = unsafe { weights_of::<T::Scalar>(problem.epilogue_weights(), tile.entry) };
        let k = if weights.uses_first() { k } else { 0 };
        let pitch = cols.next_multiple_of(K::COLS);
        work.sums.clear();
        work.sums.resize(rows.next_multiple_of(K::ROWS) * pitch, T::Scalar::default());

        for first in (0..k).step_by(most_depth) {
            let depth = (k - first).min(most_depth as u64) as usize;
            // SAFETY: the strips are inside the inputs.
            unsafe {
                pack(
                    Plane::<T>::new(&a, Tile { row: first, col: tile.row, ..tile }),
                    [depth, rows],
                    K::ROWS,
                    &mut work.a,
                );
                pack(Plane::<T>::new(b, Tile { row: first, ..tile }), [depth, cols], K::COLS, &mut work.b);
            }
            for (j, b_panel) in work.b.chunks_exact(depth * K::COLS).enumerate() {
                for (i, a_panel) in work.a.chunks_exact(depth * K::ROWS).enumerate() {
                    let block = &mut work.sums[i * K::ROWS * pitch + j * K::COLS..];
                    // SAFETY: the caller's.
                    unsafe { K::accumulate(a_panel, b_panel, block, pitch) };
                }
            }
        }

        let c = Plane::<O>::new(&problem.c, tile);
        for (row, sums) in work.sums.chunks_exact(pitch).take(rows).enumerate() {
            // SAFETY: the line is inside C, and in no other tile.
            unsafe { c.write(row, &sums[..cols], weights) };
        }
    });
}

/// Copies `depth` rows of `len` elements into panels `width` wide, widened and conjugated, and padded with zeros.
///
/// # Safety
/// Those elements must be readable.
#[inline(always)]
unsafe fn pack<T: Element>(from: Plane<T>, [depth, len]: [usize; 2], width: usize, packed: &mut Vec<T::Scalar>) {
    packed.resize(len.next_multiple_of(width) * depth, T::Scalar::default());
    for (panel, first) in packed.chunks_exact_mut(depth * width).zip((0..len).step_by(width)) {
        for (k, line) in panel.chunks_exact_mut(width).enumerate() {
            // SAFETY: the caller's.
            unsafe {
                if first + width <= len {
                    from.read(k, first, line);
                } else {
                    line.fill(T::Scalar::default());
                    from.read(k, first, &mut line[..len - first]);
                }
            }
        }
    }
}
