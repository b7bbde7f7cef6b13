//! The warpgroups that multiply.

use core::mem::zeroed;

use oxgemm_core::geometry::Hopper;
use oxgemm_core::params::Access;

use super::Block;
use super::outbox::Outbox;
use super::ring::{Corner, Stage};
use crate::device::arithmetic::DeviceElement;
use crate::device::memory::shared_base;
use crate::device::thread::{lane, opaque};
use crate::device::wgmma::{Accumulator, Wgmma};
use crate::hopper::product::{Tiles, multiply};
use crate::hopper::writeback::{depth_rank, write};
use crate::tile::Window;

/// # Safety
/// Every multiplying warp must call this with its number, once the barriers are published.
pub unsafe fn run<T: DeviceElement<Scalar = f32>, const N: u32>(block: &Block<'_>, warp: u32)
where
    Accumulator<N>: Wgmma,
{
    let params = block.params;
    let own_rows = warp / 4 * Hopper::GROUP_ROWS * Hopper::LINE_BYTES;
    let staging = shared_base() + params.ring.staging + warp * Hopper::STAGING_BYTES;
    // One lane tells each partner's producer when this warp is done with a stage.
    let (producer, tells) = (depth_rank(params) + (lane() & (block.partners() - 1)), lane() < block.partners());
    let release = |stage: Stage<'_>, done: bool| stage.empty().arrive_in(producer, done && tells);

    let mut sums: Accumulator<N> = zeroed();
    let mut outbox = Outbox::<N>::new(params, block.maps[2], staging);
    let mut stage = Stage::at(&params.ring, 0);
    let steps = block.slice(block.locate(block.tiles().next().unwrap_or(0))).1.len() as u32;
    for _ in block.tiles() {
        let (mut previous, mut step) = (stage, 0);
        loop {
            let started = opaque(step) > 0;
            stage.wait_until_full();
            multiply::<T, N>(&mut sums, params, Tiles { a: stage.a() + own_rows, b: stage.b(), b_cols: N }, started);
            release(previous, started);
            // The tensor cores are busy now, so the last tile's results leave at no cost.
            outbox.send_panel();
            (previous, stage, step) = (stage, stage.next(), step + 1);
            if step == steps {
                break;
            }
        }
        outbox.send_rest();
        let corner = previous.posted();
        let corner = Corner { row: corner.row + warp * Hopper::WARP_ROWS, ..corner };
        sums.finish();
        release(previous, true);

        if params.epilogue.c.access >= Access::Peeled {
            outbox.fill::<T>(&mut sums, corner);
        } else {
            let c = Window::in_entry(&params.epilogue.c, [params.m, params.n], corner.entry);
            write::<T, N>(&sums, params, staging, c.skip(corner.row.into(), corner.col.into()));
            // Shows the compiler that the outbox's registers were free meanwhile.
            outbox = Outbox::new(params, block.maps[2], staging);
        }
    }
    outbox.close();
}
