//! The warpgroups that multiply, tile by tile.

use core::mem::zeroed;
use core::ops::Range;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{MMA_ROWS, Matrix, ScaleStages, Sm90, WARP, panel};

use super::async_store::AsyncStore;
use super::fragment::MmaFragment;
use super::main_loop::MainLoop;
use super::pipeline::Corner;
use super::weights::{WeightReader, add_groups};
use super::wide::{WideFragment, is_wide};
use super::{Block, routed_store};
use crate::arch::arithmetic::DeviceElement;
use crate::arch::cluster::sync_cluster;
use crate::arch::outlined::{epilogue_config, input_config};
use crate::arch::thread::{lane, opaque, sync_warp};
use crate::arch::wgmma::Accumulator;
use crate::epilogue::cluster_reduce::ClusterReduce;
use crate::epilogue::residues::{ResidueStore, has_residues};
use crate::epilogue::routed::is_gated_or_scattered;
use crate::epilogue::warp::{StagingArea, transposing_rank};
use crate::epilogue::{Epilogue, output_size};
use crate::tile::{Window, entry_address};

/// The part of `matrix`, which is like C, from the first result of a warp's `strip` of tile number `index` on. It ends
/// after so many of the product's `cols`.
fn window(block: &Block<'_>, matrix: &Matrix, index: u64, strip: Corner, cols: u32) -> Window {
    let gated = |cols: u32| if block.is_gated() { cols / 2 } else { cols };
    let (rows, end, [m, n]) = (block.row_end(index), strip.col + cols, block.extents());
    if input_config().is_swapped() {
        Window::at(matrix, [rows.min(end), gated(m)], strip.entry).skip(strip.col, gated(strip.row))
    } else {
        Window::at(matrix, [rows, gated(end.min(n))], strip.entry).skip(strip.row, gated(strip.col))
    }
}

/// Adds up the `acc` of the blocks that share k, and gives the columns of the tile that then start it.
///
/// # Safety
/// Every multiplying warp of the cluster must call this together, with its number and its products finished.
unsafe fn reduce<const N: u32>(block: &Block<'_>, warp: u32, corner: Corner, acc: &mut Accumulator<N>) -> Range<u32> {
    let reduce = ClusterReduce::new(block.params, warp, block.cols());
    if block.params.smem.stages_double_as_staging() {
        sync_cluster();
    }
    // Where a tile has halves, its last warps can have rows though some before them have none.
    let row = if block.has_halves(0) { 0 } else { corner.row };
    reduce.run(acc, row < block.params.m as u32);
    reduce.own_cols()
}

/// Starts to bring a warp's share of any addend of tile number `index` into the L2 cache.
///
/// # Safety
/// The tile must exist.
unsafe fn prefetch_addend<T: DeviceElement>(block: &Block<'_>, index: u64, warp: u32) {
    if !epilogue_config().uses_beta() || !block.stores(warp) || block.routing().scatters() {
        return;
    }
    let (addend, [rows, _], corner) = (&block.params.epilogue.addend, block.tile, block.work_tile(index).corner);
    let corner = Corner { entry: entry_address(addend, corner.entry), row: corner.row as u32, col: corner.col as u32 };
    let lens = if input_config().is_swapped() { [block.cols(), rows] } else { block.tile };
    window(block, addend, index, corner, block.cols()).prefetch(
        lens,
        output_size::<T>(),
        warp * WARP + lane(),
        rows / MMA_ROWS * WARP,
    );
}

/// # Safety
/// Every multiplying warp must call this with its number, once the barriers are published.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const N: u32, const PART: u32>(
    block: &Block<'_>,
    warp: u32,
    scales: ScaleStages,
) {
    let (params, staging) = (block.params, StagingArea::of(&block.params.smem, warp));
    let mut acc: Accumulator<N> = zeroed();
    let mut async_store = AsyncStore::<N>::new(block, staging.address);
    let mut main_loop = MainLoop::new(block, warp, scales);
    let may_store_async = block.input != ElementType::F32 || Sm90::stores_f32_async(block.tile);
    let stores_async = may_store_async && epilogue_config().stores_async() && block.stores(warp);
    prefetch_addend::<T::EpilogueInput>(block, block.first_tile(), warp);
    let has_partial_sums = block.input.is_quantized() && input_config().has_partial_sums();
    let overlaps_stores = match block.has_weights() {
        // Narrower tiles share a multiprocessor, and its registers.
        true => Sm90::overlaps_stores(block.tile, true) && N > 64,
        false => Sm90::overlaps_stores(block.tile, has_partial_sums),
    };
    loop {
        main_loop.step = 0;
        // Once the tensor cores are busy, the last tile's results leave at no cost.
        if has_partial_sums {
            acc = zeroed();
            main_loop.multiply_parts::<T, N, PART>(&mut acc, block.cols(), || {
                if Sm90::overlaps_stores(block.tile, true) {
                    async_store.send_piece();
                }
            });
        } else {
            if block.has_weights() && N == 32 && WeightReader::is_narrow(block.cols()) {
                acc = zeroed();
            }
            loop {
                let end = opaque(if async_store.is_empty() { main_loop.steps } else { main_loop.step + 1 });
                match block.has_weights() {
                    true => main_loop.multiply_weights::<T, N>(&mut acc, end),
                    false => main_loop.multiply::<T, N>(&mut acc, block.cols(), end),
                }
                async_store.send_piece();
                if main_loop.step == main_loop.steps {
                    break;
                }
            }
        }
        async_store.send_rest();
        let (index, corner) = main_loop.previous.read_tile_info();
        let corner = Corner { row: corner.row + warp * MMA_ROWS, ..corner };
        let epilogue = Epilogue::<T::EpilogueInput>::new(&params.epilogue, || block.entry(index));
        let (mut fragment, mut wide_fragment) = zeroed::<(MmaFragment<N>, WideFragment<N>)>();
        if stores_async && is_wide(block) {
            wide_fragment = WideFragment::new(block, &epilogue.post_ops, corner);
        } else if stores_async {
            fragment = MmaFragment::new(block, &epilogue.post_ops, corner, staging.address);
        }
        acc.finish();
        sync_warp();
        main_loop.release_last(block);
        if block.input.is_quantized() && has_residues(block.tile) {
            main_loop.skip_scales();
            let residues = ResidueStore::new(block.entry(index), corner.entry);
            unroll!(SQUARE in [0 1 2 3 4 5 6 7] {
                if SQUARE < N / 32 {
                    let sum = |group: usize, i: usize| acc.0[16 * SQUARE as usize + 4 * group + i];
                    residues.store(params, [corner.row, corner.col + 32 * SQUARE], sum);
                }
            });
            if block.tile_after(index).is_none() {
                break;
            }
            continue;
        }
        if block.input.is_quantized() {
            main_loop.scale::<N, PART>(&mut acc);
        }

        let following = block.tile_after(index);
        following.into_iter().for_each(|index| prefetch_addend::<T::EpilogueInput>(block, index, warp));
        if block.k_groups() > 1 {
            add_groups(block, warp, &mut acc, following.is_none());
        }
        if stores_async {
            let results = &mut acc.0[..N as usize / 2];
            if is_wide(block) {
                epilogue.apply(results, &wide_fragment)
            } else {
                epilogue.apply(results, &fragment)
            }
            async_store.fill(&acc, corner, block.row_end(index));
            if !overlaps_stores {
                async_store.send_rest();
                // Shows the compiler that the two never need their registers at once.
                (async_store, acc) = (async_store.emptied(), zeroed());
            }
        } else if block.stores(warp) && !(block.has_weights() && epilogue_config().stores_async()) {
            let own = if input_config().shares_k() { reduce(block, warp, corner, &mut acc) } else { 0..block.cols() };
            let (is_swapped, cols) = (input_config().is_swapped(), own.end - own.start);
            // The window for slabs that start so many rows of the product `above` this warp's.
            let window = |above: u32| {
                let strip = Corner { row: corner.row - above, col: corner.col + own.start, ..corner };
                window(block, &params.epilogue.c, index, strip, cols)
            };
            if block.may_be_routed() && is_gated_or_scattered() {
                let c = window(if is_swapped { warp * MMA_ROWS } else { 0 });
                routed_store::store::<T::EpilogueInput, N>(block, warp, &acc, cols, c, epilogue);
            } else {
                let shift = if is_swapped { transposing_rank(panel(N)) * MMA_ROWS } else { 0 };
                staging.store::<T::EpilogueInput, f32, N>(
                    &acc,
                    cols,
                    is_swapped,
                    window(shift).skip(shift, 0),
                    epilogue,
                );
            }
        }
        if following.is_none() {
            break;
        }
    }
    async_store.close();
}
