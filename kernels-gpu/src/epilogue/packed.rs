//! Stores a packed tile, whose threads each take the same vector of every slab.

use core::array::from_fn;

use oxgemm_core::kernel::{BLOCK_THREADS, EpilogueParams};

use super::Epilogue;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::outlined::epilogue_config;
use crate::arch::thread::{opaque, thread_idx_x};
use crate::tile::packed::{Group, OperandIterator, UnitPlace};

/// A group's finished accumulators.
pub trait PackedSource<S>: Copy {
    /// The offsets in a slab from which a vector is read: for each element, one for each input of a GEAM. The vector
    /// starts at that `number` in C's order, and that far `within` C's own part.
    fn find<const LEN: usize>(self, number: u32, within: u32) -> [[u32; LEN]; 2];

    /// Reads that vector of each of `slabs`, with the scalars of `entry`.
    ///
    /// # Safety
    /// The slabs must be shared addresses of the group's.
    unsafe fn read<const LEN: usize, const COUNT: usize>(
        self,
        offsets: &[[u32; LEN]; 2],
        slabs: [u32; COUNT],
        entry: impl Fn() -> u64,
    ) -> [[S; LEN]; COUNT];
}

/// Takes `source` through the epilogue to C, for inputs of type `T`, `COUNT` slabs at a time.
///
/// # Safety
/// `c` must be on `params.c`, and the source ready. With a fused epilogue `c` must have no wide index map.
pub unsafe fn store<T: DeviceElement, const VECTOR_LEN: usize, const COUNT: usize>(
    c: &OperandIterator<'_>,
    params: &EpilogueParams,
    source: impl PackedSource<T::Scalar>,
) {
    if c.layout.wide.units > 0 && !c.group.has_rest() {
        store_units::<T, VECTOR_LEN, COUNT, true>(c, params, source);
    } else {
        store_units::<T, 1, COUNT, false>(c, params, source);
    }
}

/// # Safety
/// As for [`store`], and the index map's unit must be `LEN` elements.
unsafe fn store_units<T: DeviceElement, const LEN: usize, const COUNT: usize, const WIDE: bool>(
    c: &OperandIterator<'_>,
    params: &EpilogueParams,
    source: impl PackedSource<T::Scalar>,
) {
    let Group { tile, corner, .. } = c.group;
    // Vectors that go together share the branches on their scalars, so they must share the scalars. A fused epilogue
    // takes one element at a time.
    let count = if tile.has_per_slab_scalars || epilogue_config().is_fused() { 1 } else { COUNT as u32 };
    let mut unit = thread_idx_x();
    while unit < opaque(if WIDE { c.layout.wide.units } else { c.layout.narrow.units }) {
        let (place, mut first) = (c.unit_place::<WIDE>(unit), 0);
        let offsets = source.find::<LEN>(unit * LEN as u32, place.within);
        while first < opaque(place.slabs) {
            let together = UnitPlace { slabs: place.slabs.min(first + count), ..place };
            let vectors = c.locate::<COUNT>(|i| (together, first + i as u32));
            let slab = |i: usize| c.group.slab_address((first + i as u32).min(tile.slabs - 1));
            // An index map merges entries only if they have the same scalars.
            let entry = || corner.entry + u64::from(place.entry + first * tile.entry_step());
            let read = || source.read(&offsets, from_fn(slab), entry);
            let epilogue = Epilogue::<T>::new(params, entry);
            let epilogue = if WIDE { epilogue.without_post_ops() } else { epilogue };
            epilogue.store::<LEN, COUNT>(read, &vectors, c.positions(unit, first), WIDE);
            first += count;
        }
        unit += BLOCK_THREADS;
    }
}
