//! The warpgroups that multiply.

use core::mem::zeroed;

use oxgemm_core::kernel::{MMA_ROWS, Matrix, Sm90, WARP, WgmmaLayout, allows_cluster_k, panel};

use super::Block;
use super::async_store::AsyncStore;
use super::fragment::MmaFragment;
use super::pipeline::{Corner, PipelineState};
use super::tf32::{FragmentReader, SLICES};
use crate::arch::arithmetic::DeviceElement;
use crate::arch::outlined::{epilogue_config, input_config};
use crate::arch::thread::{lane, opaque, sync_warp};
use crate::arch::wgmma::{self, Accumulator};
use crate::epilogue::warp::{StagingArea, k_rank, transposing_rank};
use crate::epilogue::{Epilogue, output_size};
use crate::tile::{Window, entry_address};

/// A multiplying warp's state from one step to the next.
struct Consumer<'a> {
    stage: PipelineState<'a>,
    /// The one before, which is in use until `stage`'s products have started.
    previous: PipelineState<'a>,
    /// The steps of this tile that have started.
    step: u32,
    /// The addresses of this warpgroup's rows of A, and of B, in the first stage.
    first: [u32; 2],
    reader: FragmentReader,
    /// The block whose producers this lane signals when a stage is free, if it `signals` any.
    producer: u32,
    signals: bool,
}

impl Consumer<'_> {
    /// # Safety
    /// If `done`, the warp must have finished with the previous stage.
    unsafe fn release(&self, done: bool) {
        self.previous.empty().arrive_in(self.producer, done && self.signals);
    }

    /// Releases a tile's last stage, as [`PipelineState::read_tile_info`] asks.
    ///
    /// # Safety
    /// The warp must have finished with the previous stage.
    unsafe fn release_last(&self, block: &Block<'_>) {
        self.previous.empty().arrive(lane() == 0);
        self.release(lane() != block.pair_rank());
    }

    /// Starts the products of the steps up to `end`, of which there must be one, for a tile of `cols`.
    ///
    /// The width is part of the instruction. Branching on it here, and not in the variant table, spares a server from
    /// compiling a kernel for every 8 tokens.
    ///
    /// # Safety
    /// The whole warpgroup must call this together.
    #[inline(always)]
    unsafe fn multiply<T: DeviceElement, const N: u32>(&mut self, acc: &mut Accumulator<N>, cols: u32, end: u32) {
        const { assert!(Sm90::WIDTHS == 4 && Sm90::COL_STEP == 8) };
        if !T::ELEMENT_TYPE.is_half() && !input_config().is_k_major(0) {
            self.multiply_registers(acc, end);
        } else if cols + 8 > N {
            self.multiply_trimmed::<T, N, 0>(acc, end);
        } else if cols + 16 > N {
            self.multiply_trimmed::<T, N, 8>(acc, end);
        } else if cols + 24 > N {
            self.multiply_trimmed::<T, N, 16>(acc, end);
        } else {
            self.multiply_trimmed::<T, N, 24>(acc, end);
        }
    }

    /// # Safety
    /// As for [`Consumer::multiply`].
    unsafe fn multiply_trimmed<T: DeviceElement, const N: u32, const TRIM: u32>(
        &mut self,
        acc: &mut Accumulator<N>,
        end: u32,
    ) {
        let layouts =
            [(0, Sm90::GROUP_ROWS), (1, N)].map(|(i, len)| WgmmaLayout::new(len, input_config().is_k_major(i)));
        self.each_step(end, |this, started| {
            wgmma::begin();
            for slice in 0..SLICES as u32 {
                let [a, b] = [0, 1].map(|i| layouts[i].descriptor(this.first[i], this.stage.offset(), slice));
                acc.multiply::<T, TRIM>(a, b, started || slice > 0);
            }
            wgmma::commit();
            wgmma::wait::<1>();
        });
    }

    /// The same with A in registers, at the full width: `ptxas` would give each width its own.
    ///
    /// # Safety
    /// As for [`Consumer::multiply`].
    unsafe fn multiply_registers<const N: u32>(&mut self, acc: &mut Accumulator<N>, end: u32) {
        self.each_step(end, |this, started| {
            // Another warpgroup has the tensor cores meanwhile.
            wgmma::wait::<0>();
            let a = this.reader.read(this.stage.a());
            wgmma::begin();
            for slice in 0..SLICES {
                let b = WgmmaLayout::new(N, true).descriptor(this.first[1], this.stage.offset(), slice as u32);
                acc.multiply_registers(a[slice], b, started || slice > 0);
            }
            wgmma::commit();
        });
    }

    /// Calls `start` on each full stage up to step `end`, with whether there was one before.
    ///
    /// # Safety
    /// When `start` returns, the products of that one must have finished.
    unsafe fn each_step(&mut self, end: u32, mut start: impl FnMut(&Self, bool)) {
        loop {
            let started = opaque(self.step) > 0;
            self.stage.wait_until_full();
            start(self, started);
            self.release(started);
            (self.previous, self.stage, self.step) = (self.stage, self.stage.next(), self.step + 1);
            if self.step == end {
                break;
            }
        }
    }
}

/// The part of `matrix`, which is like C, from the first result of a warp's `strip` of the product on. If the inputs
/// are swapped it has that tile's rows alone.
fn window(block: &Block<'_>, matrix: &Matrix, strip: Corner) -> Window {
    let [m, n] = [block.params.m as u32, block.params.n as u32];
    if input_config().is_swapped() {
        Window::at(matrix, [n.min(strip.col + block.cols()), m], strip.entry).skip(strip.col, strip.row)
    } else {
        Window::at(matrix, [m, n], strip.entry).skip(strip.row, strip.col)
    }
}

/// Starts to bring a warp's share of any addend of tile number `index` into the L2 cache.
///
/// # Safety
/// The tile must exist.
unsafe fn prefetch_addend<T: DeviceElement>(block: &Block<'_>, index: u64, warp: u32) {
    if !epilogue_config().uses_beta() {
        return;
    }
    let (addend, [rows, _], corner) = (&block.params.epilogue.addend, block.tile, block.work_tile(index).corner);
    let corner = Corner { entry: entry_address(addend, corner.entry), row: corner.row as u32, col: corner.col as u32 };
    let lens = if input_config().is_swapped() { [block.cols(), rows] } else { block.tile };
    window(block, addend, corner).prefetch(lens, output_size::<T>(), warp * WARP + lane(), rows / MMA_ROWS * WARP);
}

/// # Safety
/// Every multiplying warp must call this with its number, once the barriers are published.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const N: u32>(block: &Block<'_>, warp: u32) {
    let params = block.params;
    let (stage, staging) = (PipelineState::at(&params.smem, 0), StagingArea::of(&params.smem, warp));
    let first = [stage.a() + warp / 4 * Sm90::GROUP_ROWS * Sm90::LINE_BYTES, stage.b()];
    let (producer, signals) = (k_rank(params) + (lane() & (block.partners() - 1)), lane() < block.partners());

    let mut acc: Accumulator<N> = zeroed();
    let mut async_store = AsyncStore::<N>::new(block, staging.address);
    let k_steps = block.work_tile(block.first_tile()).k_steps;
    let steps = (k_steps.end - k_steps.start) as u32;
    let reader = FragmentReader::new(warp);
    let mut consumer = Consumer { stage, previous: stage, step: 0, first, reader, producer, signals };
    let stores_async = block.input.is_half() && epilogue_config().stores_async();
    prefetch_addend::<T>(block, block.first_tile(), warp);
    loop {
        consumer.step = 0;
        loop {
            // Once the tensor cores are busy, the last tile's results leave at no cost.
            let end = opaque(if async_store.is_empty() { steps } else { consumer.step + 1 });
            consumer.multiply::<T, N>(&mut acc, block.cols(), end);
            async_store.send_piece();
            if consumer.step == steps {
                break;
            }
        }
        async_store.send_rest();
        let (index, corner) = consumer.previous.read_tile_info();
        let corner = Corner { row: corner.row + warp * MMA_ROWS, ..corner };
        let epilogue = Epilogue::<T>::new(&params.epilogue, || params.scheduler.entry(index));
        let fragment = if stores_async {
            MmaFragment::<N>::new(block, &epilogue.post_ops, corner, staging.address)
        } else {
            zeroed()
        };
        acc.finish();
        sync_warp();
        consumer.release_last(block);

        let following = block.tile_after(index);
        following.into_iter().for_each(|index| prefetch_addend::<T>(block, index, warp));
        if stores_async {
            epilogue.apply(&mut acc.0[..N as usize / 2], &fragment);
            async_store.fill(&acc, corner);
            if !Sm90::overlaps_stores(block.tile) {
                async_store.send_rest();
                // Shows the compiler that the two never need their registers at once.
                (async_store, acc) = (async_store.emptied(), zeroed());
            }
        } else {
            let (is_swapped, rank) = (input_config().is_swapped(), transposing_rank(panel(N)));
            let shift = if is_swapped { rank * MMA_ROWS } else { 0 };
            let c = window(block, &params.epilogue.c, Corner { row: corner.row - shift, ..corner }).skip(shift, 0);
            staging.store::<T, f32, N>(&acc, params, allows_cluster_k(block.tile), is_swapped, c, epilogue);
        }
        if following.is_none() {
            break;
        }
    }
    async_store.close();
}
