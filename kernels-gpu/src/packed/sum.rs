//! GEAM for small and thin matrices, in any orientation.

use core::marker::PhantomData;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{Matrix, PackedTile, Params, Tile};

use super::Group;
use super::port::{Port, SlabSums};
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::shared;
use crate::device::thread::{opaque, sync_threads};
use crate::epilogue::{combine, load_scalars, output_size};
use crate::layout::scatter;
use crate::tile::IN_FLIGHT;

/// The staged inputs, which read as their weighted sum.
#[derive(Clone, Copy)]
struct Terms<'a, T> {
    packing: &'a PackedTile,
    params: &'a Params,
    element: PhantomData<T>,
}

impl<T: DeviceElement> SlabSums<T::Scalar> for Terms<'_, T> {
    fn find<const LEN: usize>(self, number: u32, _: u32) -> [[u32; LEN]; 2] {
        let (operands, mut offsets) = (&self.packing.operands, [[0; LEN]; 2]);
        for j in 0..LEN {
            // A run may pass the end of a row.
            let [col, row, entry] = operands[2].narrow.place(number + j as u32);
            for term in 0..2 {
                offsets[term][j] = opaque(operands[term].offset + scatter(operands[term].within([row, col, entry])));
            }
        }
        offsets
    }

    unsafe fn read<const LEN: usize, const COUNT: usize>(
        self,
        offsets: &[[u32; LEN]; 2],
        slabs: [u32; COUNT],
        entry: impl Fn() -> u64,
    ) -> [[T::Scalar; LEN]; COUNT] {
        let term = |offsets: [u32; LEN], matrix: &Matrix| {
            let mut runs: [[T::Scalar; LEN]; COUNT] = zeroed();
            for i in 0..COUNT {
                for j in 0..LEN {
                    runs[i][j] = shared::load::<T>(slabs[i] + offsets[j]).widen().conjugate_if(matrix.conjugate);
                }
            }
            runs
        };
        let Params { a, b, terms, .. } = self.params;
        combine(load_scalars(terms, entry), || term(offsets[0], a), || term(offsets[1], b))
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const RUN: usize>(packing: &PackedTile, params: &Params) {
    let (group, operands, epilogue) = (Group::own(packing, params), &packing.operands, &params.epilogue);
    let (Tile { row, col, .. }, [_, rows, cols]) = (group.corner, group.rest);
    let open = |passage, matrix, size| Port::open(passage, matrix, size, group, [row, col], [rows, cols]);
    // The walks of an input that is absent have no units.
    open(&operands[0], &params.a, size_of::<T>() as u32).stage::<T>(scatter);
    if operands[1].narrow.units > 0 {
        open(&operands[1], &params.b, size_of::<T>() as u32).stage::<T>(scatter);
    }
    shared::wait_for_copies();
    sync_threads();
    let c = open(&operands[2], &epilogue.c, output_size::<T>(epilogue));
    let terms = Terms::<T> { packing, params, element: PhantomData };
    // The narrowest and the widest type lack the registers for a whole round.
    match size_of::<T>() {
        4 | 8 => c.drain::<T, RUN, IN_FLIGHT>(epilogue, terms),
        _ => c.drain::<T, RUN, 2>(epilogue, terms),
    }
}
