//! GEAM for small and thin matrices, in any orientation.

use core::marker::PhantomData;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{Coord, Matrix, PackedTile, Params, scatter};

use super::add_inputs;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::shared;
use crate::arch::thread::{opaque, sync_threads};
use crate::epilogue::packed::{PackedSource, store};
use crate::epilogue::{load_scalars, output_size};
use crate::tile::IN_FLIGHT;
use crate::tile::packed::{Group, OperandIterator};

/// The staged inputs, which read as `x·A + y·B`.
#[derive(Clone, Copy)]
struct InputSum<'a, T> {
    tile: &'a PackedTile,
    params: &'a Params,
    element: PhantomData<T>,
}

impl<T: DeviceElement> PackedSource<T::Scalar> for InputSum<'_, T> {
    fn find<const LEN: usize>(self, number: u32, _: u32) -> [[u32; LEN]; 2] {
        let (operands, mut offsets) = (&self.tile.operands, [[0; LEN]; 2]);
        for j in 0..LEN {
            // A vector may pass the end of a row.
            let [col, row, entry] = operands[2].narrow.place(number + j as u32);
            for input in 0..2 {
                offsets[input][j] = opaque(operands[input].offset + scatter(operands[input].within([row, col, entry])));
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
        let input = |offsets: [u32; LEN], matrix: &Matrix| {
            let mut vectors: [[T::Scalar; LEN]; COUNT] = zeroed();
            for i in 0..COUNT {
                for j in 0..LEN {
                    vectors[i][j] = shared::load::<T>(slabs[i] + offsets[j]).widen().conjugate_if(matrix.conjugate);
                }
            }
            vectors
        };
        let Params { a, b, input_scalars, .. } = self.params;
        add_inputs(load_scalars(input_scalars, entry), || input(offsets[0], a), || input(offsets[1], b))
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const VECTOR_LEN: usize>(tile: &PackedTile, params: &Params) {
    let (group, operands, epilogue) = (Group::own(tile, params), &tile.operands, &params.epilogue);
    let (Coord { row, col, .. }, [_, rows, cols]) = (group.corner, group.rest);
    let operand = |layout, matrix, size| OperandIterator::new(layout, matrix, size, group, [row, col], [rows, cols]);
    // The index maps of an input that is absent have no units.
    operand(&operands[0], &params.a, size_of::<T>() as u32).load::<T>(scatter);
    if operands[1].narrow.units > 0 {
        operand(&operands[1], &params.b, size_of::<T>() as u32).load::<T>(scatter);
    }
    shared::wait_for_copies();
    sync_threads();
    let c = operand(&operands[2], &epilogue.c, output_size::<T>());
    let source = InputSum::<T> { tile, params, element: PhantomData };
    // 16-bit and complex types lack the registers for four slabs at a time.
    if T::ELEMENT_TYPE.is_half() || T::ELEMENT_TYPE.is_complex() {
        store::<T, VECTOR_LEN, 2>(&c, epilogue, source);
    } else {
        store::<T, VECTOR_LEN, IN_FLIGHT>(&c, epilogue, source);
    }
}
