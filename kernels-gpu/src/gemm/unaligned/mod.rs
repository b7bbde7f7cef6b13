//! 16-bit GEMM on the tensor cores of Ampere and later, for any strides.
//!
//! Each block takes one tile, or a slice of its values of k. All warps load steps into two stages in turn, and
//! each multiplies a strip of the tile. This is for products too small or too thin to repay repacking.

mod loader;

use oxgemm_core::kernel::{Coord, MMA_ROWS, Multistage, Params, WorkTile};

use self::loader::TileLoader;
use super::atom::{Atom, Hmma, Mode, Variant, warp_place};
use crate::arch::cluster::{cluster_idx_x, publish_barriers};
use crate::arch::memory::shared_base;
use crate::arch::outlined::{epilogue_config, input_config};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{block_idx_x, opaque, opaque_each_time, sync_threads, thread_idx_x, warp_idx};
use crate::epilogue::cluster_reduce::{ClusterReduce, k_rank};
use crate::epilogue::warp::StagingArea;
use crate::epilogue::{Epilogue, output_size};
use crate::tile::Window;

/// Adds the products of the stage at shared address `stage`.
///
/// # Safety
/// The whole warp must call this together, with the stage filled.
unsafe fn multiply<V: Variant>(atom: &mut impl Atom<V>, mode: Mode, stage: u32) {
    mode.with_constants::<V>(|mode| {
        for slice in 0..V::GEOMETRY.slices {
            atom.multiply(&atom.read(stage, slice, mode), mode);
        }
    });
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant, and the constants its geometry's.
pub unsafe fn run<V: Variant, const M: u32, const N: u32, const K: u32, const COLS: u32>(params: &Params) {
    const { assert!(V::GEOMETRY.strips == 1 && V::GEOMETRY.block_config.warps[2] == 1, "a warp takes one strip") };
    let (Multistage { layouts, offsets, .. }, smem) = (V::GEOMETRY, &params.smem);
    if smem.launches_dependents_early {
        launch_dependents();
    }
    let shares_k = input_config().shares_k();
    if shares_k {
        ClusterReduce::new(params, warp_idx(), COLS).init();
        publish_barriers();
    }

    // Registers are too few to keep it until the end.
    let index = || opaque_each_time(if shares_k { cluster_idx_x() } else { block_idx_x() }).into();
    let WorkTile { corner, input_entry: entry, k_steps } = params.scheduler.work_tile(index(), k_rank());
    if epilogue_config().uses_beta() {
        let addend = Window::new(&params.epilogue.addend, [params.m, params.n], corner);
        addend.prefetch([M, N], output_size::<V::Input>(), thread_idx_x(), V::GEOMETRY.threads);
    }
    let first = k_steps.start * u64::from(K);
    let depth = (params.k.min(k_steps.end * u64::from(K)) - first) as u32;
    let (a, b) = (&params.a.transposed(), &params.b);
    let layout = |input: usize, along_k: bool| if along_k { layouts[input][1] } else { layouts[input][0] };
    let mode = Mode::new([layout(0, a.column_major), layout(1, b.column_major)], params);
    let window = |matrix, len, col| Window::new(matrix, [params.k, len], Coord { entry, row: first, col });
    let mut a = TileLoader::<V, 0>::new(a, window(a, params.m, corner.row));
    let mut b = TileLoader::<V, 1>::new(b, window(b, params.n, corner.col));
    let [down, across, _] = warp_place::<V>();
    let c = Window::new(&params.epilogue.c, [params.m, params.n], corner).skip(down * MMA_ROWS, across * COLS);
    let mut atom: Hmma<M, N, K> = Atom::<V>::new(&mode, params, [down * MMA_ROWS, across * COLS, 0]);

    // A turn starts to load one step, and multiplies the one before while that is under way.
    let (mut stage, mut left) = (0, depth as i32);
    let ascends = params.a.col_stride > 0 && params.b.row_stride > 0;
    loop {
        let is_first = opaque(left as u32) == depth;
        if left <= 0 {
            a.clear_predicates();
            b.clear_predicates();
        } else if is_first || left < 2 * K as i32 || !ascends {
            a.compute_predicates(left);
            b.compute_predicates(left);
        }
        if is_first {
            // Later writes still land in the cache, so this need not wait for the previous kernel.
            for step in 0..smem.prefetch_steps.min((depth / K).max(1)) {
                a.prefetch(step);
                b.prefetch(step);
            }
            wait_for_previous_kernel();
            launch_dependents();
        }
        let (from_a, from_b) = (a.load(), b.load());
        if opaque_each_time(left as u32) != depth {
            sync_threads();
            if opaque(c.is_empty().into()) == 0 {
                atom.recompute_offsets();
                multiply::<V>(&mut atom, mode, shared_base() + (stage ^ smem.stage_bytes));
            }
        }
        if opaque(left as u32) as i32 <= 0 {
            break;
        }
        let tiles = [shared_base() + stage, shared_base() + stage + offsets[1]];
        a.store(&from_a, left, tiles[0]);
        b.store(&from_b, left, tiles[1]);
        a.advance(left, tiles[0]);
        b.advance(left, tiles[1]);
        (stage, left) = (stage ^ smem.stage_bytes, left - K as i32);
    }
    let epilogue = Epilogue::new(&params.epilogue, || params.scheduler.entry(index()));
    let (mut acc, mut c) = (atom.first_strip(), c);
    if input_config().shares_k() {
        let reduce = ClusterReduce::new(params, warp_idx(), COLS);
        reduce.run(&mut acc, !c.is_empty());
        c = c.first_cols(reduce.own_cols().end).skip(0, reduce.own_cols().start);
    }
    StagingArea::of(smem, warp_idx()).store::<V::Input, V::Input, COLS>(&acc, COLS, false, c, epilogue);
}
