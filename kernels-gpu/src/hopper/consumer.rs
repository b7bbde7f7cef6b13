//! The warpgroups that multiply.

use core::mem::zeroed;

use oxgemm_core::kernel::{Access, MMA_ROWS, Params, Sm90};

use super::Block;
use super::outbox::Outbox;
use super::smem::{Corner, Stage};
use super::terms::Terms;
use crate::device::arithmetic::DeviceElement;
use crate::device::outlined::recipe;
use crate::device::thread::{lane, opaque, sync_warp};
use crate::device::wgmma::{self, Accumulator, Wgmma};
use crate::epilogue::Ending;
use crate::layout::StageLayout;
use crate::tile::Window;
use crate::writeback::{Staging, depth_rank};

/// A warp's way round the ring.
struct Walk<'a> {
    stage: Stage<'a>,
    /// The one before, which is in use until `stage`'s products have started.
    previous: Stage<'a>,
    /// The steps of this tile that have started.
    step: u32,
    /// The addresses of this warpgroup's rows of A, and of B, in the first stage.
    first: [u32; 2],
    /// The block whose producers this lane tells when a stage is free, if it `tells` any.
    producer: u32,
    tells: bool,
}

impl Walk<'_> {
    /// # Safety
    /// If `done`, the warp must have finished with the previous stage.
    unsafe fn release(&self, done: bool) {
        self.previous.empty().arrive_in(self.producer, done && self.tells);
    }

    /// Releases a tile's last stage, as [`Stage::posted`] asks.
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
    unsafe fn multiply<T, const N: u32>(&mut self, sums: &mut Accumulator<N>, params: &Params, end: u32)
    where
        Accumulator<N>: Wgmma,
    {
        match (params.a.column_major, params.b.column_major) {
            _ if size_of::<T>() == 4 => self.oriented::<T, N, 0, 0>(sums, end),
            (false, true) => self.oriented::<T, N, 0, 0>(sums, end),
            (false, false) => self.oriented::<T, N, 0, 1>(sums, end),
            (true, true) => self.oriented::<T, N, 1, 0>(sums, end),
            (true, false) => self.oriented::<T, N, 1, 1>(sums, end),
        }
    }

    /// # Safety
    /// As for [`Walk::multiply`].
    unsafe fn oriented<T, const N: u32, const A_TRANSPOSED: u32, const B_TRANSPOSED: u32>(
        &mut self,
        sums: &mut Accumulator<N>,
        end: u32,
    ) where
        Accumulator<N>: Wgmma,
    {
        let layouts = [StageLayout::new(Sm90::GROUP_ROWS, A_TRANSPOSED == 0), StageLayout::new(N, B_TRANSPOSED == 0)];
        loop {
            let started = opaque(self.step) > 0;
            self.stage.wait_until_full();
            wgmma::begin();
            for slice in 0..Sm90::LINE_BYTES / Sm90::SLICE_BYTES {
                let [a, b] = [0, 1].map(|i| layouts[i].descriptor(self.first[i], self.stage.offset(), slice));
                sums.multiply::<T, A_TRANSPOSED, B_TRANSPOSED>(a, b, started || slice > 0);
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
    let (stage, staging) = (Stage::at(&params.smem, 0), Staging::of(&params.smem, warp));
    let first = [stage.a() + warp / 4 * Sm90::GROUP_ROWS * Sm90::LINE_BYTES, stage.b()];
    let (producer, tells) = (depth_rank(params) + (lane() & (block.partners() - 1)), lane() < block.partners());

    let mut sums: Accumulator<N> = zeroed();
    let mut outbox = Outbox::<N>::new(params, block.maps[2], staging.address);
    let steps = block.slice(block.locate(block.first_tile())).1.len() as u32;
    let mut walk = Walk { stage, previous: stage, step: 0, first, producer, tells };
    let stores_async = block.is_half()
        && if recipe().is_fused() { recipe().stores_async() } else { params.epilogue.c.access >= Access::Peeled };
    let mut next = block.first_tile();
    loop {
        if stores_async && recipe().uses_beta() {
            Terms::<N>::warm(params, block.locate(next), warp);
        }
        walk.step = 0;
        loop {
            // Once the tensor cores are busy, the last tile's results leave at no cost.
            walk.multiply::<T, N>(&mut sums, params, opaque(if outbox.is_empty() { steps } else { walk.step + 1 }));
            outbox.send_piece();
            if walk.step == steps {
                break;
            }
        }
        outbox.send_rest();
        let (index, corner) = walk.previous.posted();
        let corner = Corner { row: corner.row + warp * MMA_ROWS, ..corner };
        let ending = Ending::<T>::new(&params.epilogue, || params.schedule.entry(index));
        let terms = if stores_async { Terms::<N>::fetch(params, &ending.fusion, corner) } else { zeroed() };
        sums.finish();
        sync_warp();
        walk.release_last(block);

        let following = block.tile_after(index);
        if stores_async {
            terms.add_to(&mut sums, &ending);
            outbox.fill(&sums, corner);
        } else {
            let c = Window::at(&params.epilogue.c, [params.m as u32, params.n as u32], corner.entry);
            staging.write::<T, f32, N>(&sums, params, block.allows_cluster_k(), c.skip(corner.row, corner.col), ending);
            // Shows the compiler that the outbox's registers were free meanwhile.
            outbox = Outbox::new(params, block.maps[2], staging.address);
        }
        let Some(index) = following else { break };
        next = index;
    }
    outbox.close();
}
