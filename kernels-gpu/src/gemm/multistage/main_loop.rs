//! The main loop. Each warp reads its next slice while it multiplies the last, across steps too, so it has work in hand
//! at every barrier.

use core::mem::zeroed;

use oxgemm_core::kernel::{CopyParams, Multistage, Params};

use super::loader::TileLoaders;
use crate::arch::memory::{shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{opaque, opaque_each_time, sync_threads};
use crate::gemm::atom::{Atom, Mode, Variant, warp_place};
use crate::tile::routing::BlockWork;

/// A warp's state from one step to the next.
struct MainLoop<'a, V: Variant, A: Atom<V>> {
    atom: A,
    loaders: TileLoaders<'a, V>,
    /// The first slice of the stage that is multiplied next.
    slice: A::Slice,
    /// The offsets of that stage, of the one that is filled meanwhile, and of the last stage's end.
    stage: u32,
    free: u32,
    end: u32,
}

impl<V: Variant, A: Atom<V>> MainLoop<'_, V, A> {
    /// Multiplies one step, and starts the regular copies of a later one.
    ///
    /// # Safety
    /// The whole block must call this together, once that later step's irregular copies have started.
    unsafe fn step(&mut self, mode: &Mode) {
        let Multistage { block_config, slices, copying_slices: parts, stage_bytes, .. } = V::GEOMETRY;
        self.atom.start_step();
        for slice in 0..slices {
            if slice < parts {
                self.loaders.start_regular(shared_base() + self.free, &mode.layouts, [slice, parts]);
            }
            if slice + 1 == slices {
                // This stage is in registers, so one barrier both frees it and shows that the next has landed.
                shared::wait_for_groups(block_config.stages - 2);
                sync_threads();
                let next = self.stage + stage_bytes;
                (self.free, self.stage) = (self.stage, opaque(if next == self.end { 0 } else { next }));
            }
            let next = self.atom.read(shared_base() + self.stage, (slice + 1) % slices, mode);
            self.atom.multiply(&self.slice, mode);
            self.slice = next;
        }
    }
}

/// Accumulates the products for one tile of C. Once the previous kernel has ended, it calls `prepare` on the atom.
///
/// # Safety
/// The whole block must call this together, with shared memory free.
pub unsafe fn multiply<V: Variant, A: Atom<V>>(
    copies: &[CopyParams; 2],
    params: &Params,
    work: &BlockWork,
    prepare: impl FnOnce(&mut A),
) -> A {
    let Multistage { block_config, strip_rows, cols, depth, slices, stage_bytes, .. } = V::GEOMETRY;
    let (mut loaders, mode) =
        (TileLoaders::<V>::new(copies, params, work), Mode::new([copies[0].layout, copies[1].layout], params));
    let [down, across, deep] = warp_place::<V>();
    let mut atom = A::new(&mode, params, [down * strip_rows, across * cols, deep * slices * depth]);

    wait_for_previous_kernel();
    launch_dependents();
    for stage in 0..opaque(block_config.stages - 1) {
        loaders.start_irregular(shared_base() + stage * stage_bytes);
        loaders.start_regular(shared_base() + stage * stage_bytes, &mode.layouts, [0, 1]);
    }
    prepare(&mut atom);
    shared::wait_for_groups(block_config.stages - 2);
    sync_threads();

    let mut slice = zeroed();
    mode.with_constants::<V>(|mode| slice = atom.read(shared_base(), 0, mode));
    let free = (block_config.stages - 1) * stage_bytes;
    let mut main_loop = MainLoop { atom, loaders, slice, stage: 0, free, end: params.smem.stages_end };
    // The inner loop is compiled for each mode, and takes regular steps. All modes share the code for the others.
    loop {
        main_loop.loaders.start_irregular(shared_base() + main_loop.free);
        mode.with_constants::<V>(|mode| {
            loop {
                main_loop.step(mode);
                if opaque((main_loop.loaders.is_irregular() | main_loop.loaders.is_drained()).into()) == 1 {
                    break;
                }
            }
        });
        if opaque_each_time(main_loop.loaders.is_drained().into()) == 1 {
            return main_loop.atom;
        }
    }
}
