//! The warpgroups that multiply.

use core::mem::zeroed;

use oxgemm_core::kernel::{Access, MMA_ROWS, Params, Sm90, WgmmaLayout, allows_cluster_k};

use super::Block;
use super::async_store::AsyncStore;
use super::fragment::MmaFragment;
use super::pipeline::{Corner, PipelineState};
use crate::arch::arithmetic::DeviceElement;
use crate::arch::outlined::epilogue_config;
use crate::arch::thread::{lane, opaque, sync_warp};
use crate::arch::wgmma::{self, Accumulator, Wgmma};
use crate::epilogue::Epilogue;
use crate::epilogue::warp::{StagingArea, k_rank};
use crate::tile::Window;

/// A multiplying warp's state from one step to the next.
struct Consumer<'a> {
    stage: PipelineState<'a>,
    /// The one before, which is in use until `stage`'s products have started.
    previous: PipelineState<'a>,
    /// The steps of this tile that have started.
    step: u32,
    /// The addresses of this warpgroup's rows of A, and of B, in the first stage.
    first: [u32; 2],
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

    /// Starts the products of the steps up to `end`, of which there must be one.
    ///
    /// The orientations are immediates of the instruction. Branching on them here, and not in the variant table, saves
    /// three kernels in four.
    ///
    /// # Safety
    /// The whole warpgroup must call this together.
    unsafe fn multiply<T: DeviceElement, const N: u32>(&mut self, acc: &mut Accumulator<N>, params: &Params, end: u32)
    where
        Accumulator<N>: Wgmma,
    {
        match (params.a.column_major, params.b.column_major) {
            _ if !T::ELEMENT_TYPE.is_half() => self.oriented::<T, N, 0, 0>(acc, end),
            (false, true) => self.oriented::<T, N, 0, 0>(acc, end),
            (false, false) => self.oriented::<T, N, 0, 1>(acc, end),
            (true, true) => self.oriented::<T, N, 1, 0>(acc, end),
            (true, false) => self.oriented::<T, N, 1, 1>(acc, end),
        }
    }

    /// # Safety
    /// As for [`Consumer::multiply`].
    unsafe fn oriented<T: DeviceElement, const N: u32, const A_TRANSPOSED: u32, const B_TRANSPOSED: u32>(
        &mut self,
        acc: &mut Accumulator<N>,
        end: u32,
    ) where
        Accumulator<N>: Wgmma,
    {
        let layouts = [WgmmaLayout::new(Sm90::GROUP_ROWS, A_TRANSPOSED == 0), WgmmaLayout::new(N, B_TRANSPOSED == 0)];
        loop {
            let started = opaque(self.step) > 0;
            self.stage.wait_until_full();
            wgmma::begin();
            for slice in 0..Sm90::LINE_BYTES / Sm90::SLICE_BYTES {
                let [a, b] = [0, 1].map(|i| layouts[i].descriptor(self.first[i], self.stage.offset(), slice));
                acc.multiply::<T, A_TRANSPOSED, B_TRANSPOSED>(a, b, started || slice > 0);
            }
            wgmma::commit();
            self.release(started);
            (self.previous, self.stage, self.step) = (self.stage, self.stage.next(), self.step + 1);
            if self.step == end {
                break;
            }
        }
    }
}

/// # Safety
/// Every multiplying warp must call this with its number, once the barriers are published.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const N: u32>(block: &Block<'_>, warp: u32)
where
    Accumulator<N>: Wgmma,
{
    let params = block.params;
    let (stage, staging) = (PipelineState::at(&params.smem, 0), StagingArea::of(&params.smem, warp));
    let first = [stage.a() + warp / 4 * Sm90::GROUP_ROWS * Sm90::LINE_BYTES, stage.b()];
    let (producer, signals) = (k_rank(params) + (lane() & (block.partners() - 1)), lane() < block.partners());

    let mut acc: Accumulator<N> = zeroed();
    let mut async_store = AsyncStore::<N>::new(params, block.maps[2], staging.address);
    let k_steps = block.work_tile(block.first_tile()).k_steps;
    let steps = (k_steps.end - k_steps.start) as u32;
    let mut consumer = Consumer { stage, previous: stage, step: 0, first, producer, signals };
    let stores_async = block.input.is_half()
        && if epilogue_config().is_fused() {
            epilogue_config().stores_async()
        } else {
            params.epilogue.c.access >= Access::Peeled
        };
    let mut next = block.first_tile();
    loop {
        if stores_async && epilogue_config().uses_beta() {
            MmaFragment::<N>::prefetch_addend(params, block.work_tile(next).corner, warp);
        }
        consumer.step = 0;
        loop {
            // Once the tensor cores are busy, the last tile's results leave at no cost.
            let end = opaque(if async_store.is_empty() { steps } else { consumer.step + 1 });
            consumer.multiply::<T, N>(&mut acc, params, end);
            async_store.send_piece();
            if consumer.step == steps {
                break;
            }
        }
        async_store.send_rest();
        let (index, corner) = consumer.previous.read_tile_info();
        let corner = Corner { row: corner.row + warp * MMA_ROWS, ..corner };
        let epilogue = Epilogue::<T>::new(&params.epilogue, || params.scheduler.entry(index));
        let fragment = if stores_async { MmaFragment::<N>::new(params, &epilogue.post_ops, corner) } else { zeroed() };
        acc.finish();
        sync_warp();
        consumer.release_last(block);

        let following = block.tile_after(index);
        if stores_async {
            epilogue.apply(&mut acc.0[..N as usize / 2], &fragment);
            async_store.fill(&acc, corner);
        } else {
            let c = Window::at(&params.epilogue.c, [params.m as u32, params.n as u32], corner.entry);
            let c = c.skip(corner.row, corner.col);
            staging.store::<T, f32, N>(&acc, params, allows_cluster_k(block.tile), c, epilogue);
            // Shows the compiler that the async store's registers were free meanwhile.
            async_store = AsyncStore::new(params, block.maps[2], staging.address);
        }
        let Some(index) = following else { break };
        next = index;
    }
    async_store.close();
}
