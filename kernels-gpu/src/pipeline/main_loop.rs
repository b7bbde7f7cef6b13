//! The main loop. Each warp reads its next slice while it multiplies the last, across steps too, so it has work in hand at
//! every barrier.

use core::mem::zeroed;

use oxgemm_core::kernel::{CopyParams, Multistage, Params, Tile};

use super::feed::Feeds;
use super::{Mode, Row, Unit, place};
use crate::device::memory::{shared, shared_base};
use crate::device::stream::{launch_dependents, wait_for_previous_kernel};
use crate::device::thread::{opaque, opaque_each_time, sync_threads};

/// A warp's way round the ring.
struct Walk<'a, R: Row, U: Unit<R>> {
    unit: U,
    feeds: Feeds<'a, R>,
    /// The first slice of the stage that is multiplied next.
    slice: U::Slice,
    /// The offsets of that stage, of the one that is filled meanwhile, and of the ring's end.
    stage: u32,
    free: u32,
    end: u32,
}

impl<R: Row, U: Unit<R>> Walk<'_, R, U> {
    /// Multiplies one step, and starts the usual copies of a later one.
    ///
    /// # Safety
    /// The whole block must call this together, once that later step's unusual copies have started.
    unsafe fn step(&mut self, mode: &Mode) {
        let Multistage { block_config, slices, copying_slices: parts, stage_bytes, .. } = R::GEOMETRY;
        for slice in 0..slices {
            if slice < parts {
                self.feeds.start_usual(shared_base() + self.free, &mode.layouts, [slice, parts]);
            }
            if slice + 1 == slices {
                // This stage is in registers, so one barrier both frees it and shows that the next has landed.
                shared::wait_for_groups(block_config.stages - 2);
                sync_threads();
                let next = self.stage + stage_bytes;
                (self.free, self.stage) = (self.stage, opaque(if next == self.end { 0 } else { next }));
            }
            let next = self.unit.read(shared_base() + self.stage, (slice + 1) % slices, mode);
            self.unit.multiply(&self.slice, mode);
            self.slice = next;
        }
    }
}

/// Sums the products for one tile of C.
///
/// # Safety
/// The whole block must call this together, with shared memory free.
pub unsafe fn multiply<R: Row, U: Unit<R>>(supplies: &[CopyParams; 2], params: &Params, tile: Tile) -> U {
    let Multistage { block_config, strip_rows, cols, depth, slices, stage_bytes, .. } = R::GEOMETRY;
    let (mut feeds, mode) = (Feeds::<R>::new(supplies, params, tile), Mode::of(supplies, params));
    let [down, across, deep] = place::<R>();
    let unit = U::new(supplies, params, [down * strip_rows, across * cols, deep * slices * depth]);

    wait_for_previous_kernel();
    launch_dependents();
    for stage in 0..opaque(block_config.stages - 1) {
        feeds.start_unusual(shared_base() + stage * stage_bytes);
        feeds.start_usual(shared_base() + stage * stage_bytes, &mode.layouts, [0, 1]);
    }
    shared::wait_for_groups(block_config.stages - 2);
    sync_threads();

    let mut slice = zeroed();
    mode.with_constants::<R>(|mode| slice = unit.read(shared_base(), 0, mode));
    let mut walk =
        Walk { unit, feeds, slice, stage: 0, free: (block_config.stages - 1) * stage_bytes, end: params.smem.staging };
    // The inner loop is compiled for each mode, and takes usual steps. All modes share the code for the others.
    loop {
        walk.feeds.start_unusual(shared_base() + walk.free);
        mode.with_constants::<R>(|mode| {
            loop {
                walk.step(mode);
                if opaque((walk.feeds.is_unusual() | walk.feeds.is_drained()).into()) == 1 {
                    break;
                }
            }
        });
        if opaque_each_time(walk.feeds.is_drained().into()) == 1 {
            return walk.unit;
        }
    }
}
