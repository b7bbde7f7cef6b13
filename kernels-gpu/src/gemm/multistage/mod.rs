//! GEMM as a multistage pipeline of asynchronous copies, on any GPU and for any [`Atom`].
//!
//! A block's warps all copy steps of A and B into a circular buffer of stages, and all multiply.

mod loader;
mod main_loop;
mod store;

use oxgemm_core::Storable;
use oxgemm_core::kernel::{Coord, InputCopies, InputScales, Multistage, Params, WeightParams};

pub use self::store::store;
use super::atom::{Atom, Decoding, EpilogueInput, Imma, Variant, WarpTiles};
use crate::arch::outlined::{epilogue_config, routing_config};
use crate::arch::pdl::launch_dependents;
use crate::arch::thread::{block_idx_x, block_idx_y, grid_dim_x, opaque_each_time, thread_idx_x};
use crate::epilogue::output_size;
use crate::epilogue::residues::has_residues;
use crate::epilogue::routed::is_gated_or_scattered;
use crate::tile::Window;
use crate::tile::guard::is_ruled_out;
use crate::tile::routing::BlockWork;

/// Asks the L2 cache for the addend of the tile at `corner`, which need not wait for the previous kernel.
///
/// # Safety
/// The whole block must call this, and the tile exist.
unsafe fn prefetch_addend<V: Variant>(params: &Params, corner: Coord) {
    let Multistage { tile: [m, n, _], threads, .. } = V::GEOMETRY;
    let addend = Window::new(&params.epilogue.addend, [params.m, params.n], corner);
    addend.prefetch([m, n], output_size::<EpilogueInput<V>>(), thread_idx_x(), threads);
}

/// Has `multiply` accumulate this block's tile, if it has one, and stores what that leaves to be stored.
///
/// # Safety
/// As for [`run`].
unsafe fn compute<V: Variant, A: Atom<V>, const VECTOR_LEN: usize>(
    params: &Params,
    multiply: impl FnOnce(&BlockWork) -> Option<A>,
) {
    if params.smem.launches_dependents_early {
        launch_dependents();
    }
    // Registers are too few to keep it until the end.
    let index = || u64::from(opaque_each_time(block_idx_y())) * u64::from(grid_dim_x()) + u64::from(block_idx_x());
    let may_be_guarded = const { !V::Input::ELEMENT_TYPE.is_half() };
    if index() >= params.scheduler.tiles() || (may_be_guarded && epilogue_config().is_guarded() && is_ruled_out(params))
    {
        return;
    }
    let Some(mut work) = BlockWork::find(params, index()) else { return };
    let (triangle, skips_tiles) =
        (&params.epilogue.triangle, epilogue_config().has_triangle() && !is_gated_or_scattered());
    if skips_tiles {
        work.tile.corner = triangle.unfold(work.tile.corner);
        let (Coord { row, col, .. }, [m, n, _]) = (work.tile.corner, V::GEOMETRY.tile.map(u64::from));
        if row >= params.m || col >= params.n || triangle.trapezoid.skip([row, col]).misses([m, n]) {
            return;
        }
    }
    let corner = || {
        let plain = if routing_config().has_groups() { work.tile.corner } else { params.scheduler.corner(index()) };
        if skips_tiles { triangle.unfold(plain) } else { plain }
    };
    if epilogue_config().uses_beta() && !routing_config().scatters() {
        prefetch_addend::<V>(params, work.tile.corner);
    }
    if let Some(atom) = multiply(&work) {
        store::<V, VECTOR_LEN>(&atom, params, corner(), work.end);
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<V: Variant, A: Atom<V>, const VECTOR_LEN: usize>(InputCopies(copies): &InputCopies, params: &Params) {
    compute::<V, A, VECTOR_LEN>(params, |work| Some(main_loop::multiply::<V, A>(copies, params, work, |_| ())));
}

/// The same for 8-bit inputs.
///
/// # Safety
/// As for [`run`].
pub unsafe fn run_scaled<V: Variant, const M: u32, const N: u32, const PAIRS: u32>(
    InputCopies(copies): &InputCopies,
    params: &Params,
    scales: &InputScales,
) {
    compute::<V, _, 4>(params, |work| {
        let load_scales = |atom: &mut Imma<V, M, N, PAIRS>| atom.load_scales(scales, params, &work.tile);
        let mut atom = main_loop::multiply::<V, _>(copies, params, work, load_scales);
        if has_residues([M, N]) {
            atom.store_residues(params, work.tile.corner);
            return None;
        }
        atom.finish();
        Some(atom)
    });
}

/// The same for weights.
///
/// # Safety
/// As for [`run`].
pub unsafe fn run_decoding<V: Variant, const M: u32, const K: u32>(
    InputCopies(copies): &InputCopies,
    params: &Params,
    weights: &WeightParams,
) {
    compute::<V, _, 4>(params, |work| {
        let tiles = WarpTiles::new::<V>(weights, params, &work.tile);
        Some(main_loop::multiply::<V, _>(copies, params, work, |atom: &mut Decoding<M, K>| atom.start::<V>(tiles)))
    });
}
