//! GEMM for tiny matrices, and for thin ones with a tiny other input.
//!
//! Each thread keeps `M`×`N` accumulators of one entry. Its rows and its columns are evenly spread, so that
//! neighbouring threads read neighbouring elements. The accumulators then pass through shared memory, to leave in C's
//! order.

use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Coord, PackedTile, Params};

use crate::arch::arithmetic::{DeviceElement, Fma};
use crate::arch::memory::shared;
use crate::arch::thread::{opaque, sync_threads, thread_idx_x};
use crate::epilogue::output_size;
use crate::epilogue::packed::{PackedSource, store};
use crate::tile::IN_FLIGHT;
use crate::tile::packed::{Group, OperandIterator};

/// Accumulators at this offset in each slab, laid out as C's layout says.
#[derive(Clone, Copy)]
struct Stored(u32);

impl<S: Scalar> PackedSource<S> for Stored {
    fn find<const LEN: usize>(self, _: u32, within: u32) -> [[u32; LEN]; 2] {
        [[self.0 + within; LEN]; 2]
    }

    unsafe fn read<const LEN: usize, const COUNT: usize>(
        self,
        offsets: &[[u32; LEN]; 2],
        slabs: [u32; COUNT],
        _: impl Fn() -> u64,
    ) -> [[S; LEN]; COUNT] {
        let mut vectors: [[S; LEN]; COUNT] = zeroed();
        for i in 0..COUNT {
            vectors[i] = shared::load(slabs[i] + offsets[0][0]);
        }
        vectors
    }
}

/// Computes and stores the accumulators of thread tile number `item`. Those outside C are arbitrary.
///
/// # Safety
/// The inputs must be staged, and the item's slab must be in the group.
unsafe fn multiply<T: DeviceElement, const M: usize, const N: usize>(group: Group<'_>, params: &Params, item: u32) {
    let PackedTile { threads: [across, down, entries], slab: [_, rows, cols], operands: [a, b, c], .. } = *group.tile;
    let (line, first_col) = across.divide(item);
    let (plane, first_row) = down.divide(line);
    let (slab, entry) = entries.divide(plane);
    let slab = group.slab_address(slab);
    // A row or column past the edge repeats the first.
    let spread = |first: u32, steps: usize, step: u32, len: u32| {
        if first + steps as u32 * step < len { first + steps as u32 * step } else { first }
    };
    let (row, col) = (|i| spread(first_row, i, down.value(), rows), |j| spread(first_col, j, across.value(), cols));

    let (mut in_a, mut in_b): ([u32; M], [u32; N]) = zeroed();
    for i in 0..M {
        in_a[i] = opaque(slab + a.within([row(i), 0, entry]));
    }
    for j in 0..N {
        in_b[j] = opaque(slab + b.within([0, col(j), entry]));
    }
    let mut acc: [[T::Scalar; N]; M] = zeroed();
    let (mut column_of_a, mut row_of_b) = (a.offset, b.offset);
    for _ in 0..opaque(params.k as u32) {
        let mut from_b: [T::Scalar; N] = zeroed();
        for j in 0..N {
            from_b[j] = shared::load::<T>(row_of_b + in_b[j]).widen().conjugate_if(params.b.conjugate);
        }
        for i in 0..M {
            let from_a = shared::load::<T>(column_of_a + in_a[i]).widen().conjugate_if(params.a.conjugate);
            for j in 0..N {
                acc[i][j] = acc[i][j].plus_product::<Fma>(from_a, from_b[j]);
            }
        }
        (column_of_a, row_of_b) = (opaque(column_of_a + a.strides[1]), opaque(row_of_b + b.strides[0]));
    }

    for i in 0..M {
        let in_c = opaque(slab + c.offset + c.within([row(i), 0, entry]));
        for j in 0..N {
            shared::store(in_c + col(j) * size_of::<T::Scalar>() as u32, acc[i][j]);
        }
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const VECTOR_LEN: usize, const M: usize, const N: usize>(
    tile: &PackedTile,
    params: &Params,
) {
    let (group, operands, epilogue) = (Group::own(tile, params), &tile.operands, &params.epilogue);
    let (Coord { row, col, .. }, [_, rows, cols], k) = (group.corner, group.rest, params.k as u32);
    let size = size_of::<T>() as u32;
    OperandIterator::new(&operands[0], &params.a, size, group, [row, 0], [rows, k]).load::<T>(|offset| offset);
    OperandIterator::new(&operands[1], &params.b, size, group, [0, col], [k, cols]).load::<T>(|offset| offset);
    shared::wait_for_copies();
    sync_threads();

    let [across, down, entries] = tile.threads;
    let mut item = thread_idx_x();
    while item < (group.whole + u32::from(group.has_rest())) * entries.value() * down.value() * across.value() {
        multiply::<T, M, N>(group, params, item);
        item += BLOCK_THREADS;
    }
    sync_threads();

    let c = OperandIterator::new(&operands[2], &epilogue.c, output_size::<T>(), group, [row, col], [rows, cols]);
    store::<T, VECTOR_LEN, IN_FLIGHT>(&c, epilogue, Stored(operands[2].offset));
}
