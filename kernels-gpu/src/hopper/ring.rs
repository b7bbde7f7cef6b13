//! The ring of stages between the producer and the consumers.

use oxgemm_core::geometry::Hopper;

use crate::device::cluster::Barrier;
use crate::device::memory::shared_base;

/// A position in the ring. The producer and each consumer keep their own, and walk the same sequence.
#[derive(Clone, Copy)]
pub struct Stage {
    geometry: Hopper,
    index: u32,
    /// Flips with each lap.
    parity: u32,
}

impl Stage {
    /// The stage with this index, on the first lap.
    pub fn at(geometry: Hopper, index: u32) -> Self {
        Self { geometry, index, parity: 0 }
    }

    pub fn next(self) -> Self {
        let wraps = self.index + 1 == self.geometry.stages;
        Self { index: if wraps { 0 } else { self.index + 1 }, parity: self.parity ^ u32::from(wraps), ..self }
    }

    /// The shared address of A's tile.
    pub fn a(self) -> u32 {
        shared_base() + self.index * self.geometry.stage_bytes
    }

    /// The shared address of B's tile.
    pub fn b(self) -> u32 {
        self.a() + self.geometry.a_bytes
    }

    /// Completes when the stage's bytes have landed.
    pub fn full(self) -> Barrier {
        Barrier(shared_base() + self.geometry.barriers + self.index * 16)
    }

    /// Completes when every consumer in the cluster is done with its own block's stage.
    pub fn empty(self) -> Barrier {
        Barrier(self.full().0 + 8)
    }

    /// # Safety
    /// One thread must call this for each stage, before any other use.
    pub unsafe fn init(self, consumers: u32) {
        self.full().init(1);
        self.empty().init(consumers);
    }

    /// # Safety
    /// The stage must be initialised.
    pub unsafe fn wait_until_full(self) {
        self.full().wait(self.parity);
    }

    /// Returns at once on the first lap.
    ///
    /// # Safety
    /// The stage must be initialised.
    pub unsafe fn wait_until_empty(self) {
        self.empty().wait(self.parity ^ 1);
    }
}
