//! Takes an atom's accumulators through shared memory to the epilogue.

use oxgemm_core::kernel::{Coord, Multistage, Params};

use crate::arch::memory::shared_base;
use crate::arch::thread::{opaque, sync_threads, thread_idx_x};
use crate::epilogue::Epilogue;
use crate::epilogue::routed::{is_gated_or_scattered, window_of_c};
use crate::epilogue::slab::{RowMajor, Slab};
use crate::gemm::atom::{Acc, Atom, EpilogueInput, Variant, warp_place};

/// Sends the accumulators to C through shared memory, a slab at a time, as far as the product's row `end`.
///
/// # Safety
/// The whole block must call this together, with no copy under way.
pub unsafe fn store<V: Variant, const VECTOR_LEN: usize>(atom: &impl Atom<V>, params: &Params, tile: Coord, end: u64) {
    let Multistage { block_config, tile: [_, n, _], threads, strip_rows, strips, cols, slab_pitch, slab_bytes, .. } =
        V::GEOMETRY;
    const { assert!(V::GEOMETRY.strips <= 4, "a warp has at most four strips") };
    let ([down, across, deep], rows) = (warp_place::<V>(), block_config.warps[0] * strip_rows);
    let corner = deep * slab_bytes + down * strip_rows * slab_pitch + across * cols * size_of::<Acc<V>>() as u32;
    let source = RowMajor { offset: 0, pitches: [slab_pitch, slab_bytes], layers: block_config.warps[2] };
    let mut c = window_of_c(params, tile, end);
    let epilogue = Epilogue::<EpilogueInput<V>>::new(&params.epilogue, || tile.entry);
    for strip in 0..if strips == 1 { 1 } else { opaque(strips) } {
        sync_threads();
        unroll!(STRIP in [0 1 2 3] {
            if strip == STRIP && STRIP < strips {
                atom.store(STRIP as usize, shared_base() + corner);
            }
        });
        sync_threads();
        let slab = Slab { source, rows, cols: n, c, thread: thread_idx_x(), threads };
        if is_gated_or_scattered() {
            slab.store_routed::<_, VECTOR_LEN>(epilogue, params, params.n as u32);
        } else {
            slab.store_unfused::<_, EpilogueInput<V>, VECTOR_LEN>(epilogue);
        }
        c = c.skip(rows, 0);
    }
}
