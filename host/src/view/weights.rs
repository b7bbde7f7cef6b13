//! Weights that a device has packed.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Axis, Batch, Operand};
use oxgemm_core::weights::StoredWeights;

use super::erased::View;
use super::storage::{Host, Region};

/// A layer's n×k weights, or a batch of them, ready for [`Gemm::linear`](crate::Gemm::linear).
///
/// [`Cpu::pack`](crate::Cpu::pack) makes those in [`Host`] memory, which run on `Cpu` and `Auto`. `Gpu::pack` makes
/// those [`OnGpu`](crate::OnGpu), which like a buffer belong to that `Gpu` and its clones.
///
/// They own their memory, which is at most 1.25 times their source's, past a few kilobytes. Its layout is private, so
/// they cannot be saved: pack them again.
pub struct Weights<S = Host> {
    /// What keeps the `region` alive.
    _memory: Box<dyn Send + Sync + UnwindSafe + RefUnwindSafe>,
    region: Region,
    pub(crate) stored: StoredWeights,
    /// The entries, rows and columns.
    extent: [u64; 3],
    marker: PhantomData<S>,
}

impl<S> Weights<S> {
    /// The weights of that `extent` that are `stored` in a `region` of bytes, which `memory` owns.
    pub(crate) fn new(
        memory: impl Send + Sync + UnwindSafe + RefUnwindSafe + 'static,
        region: Region,
        stored: StoredWeights,
        extent: [u64; 3],
    ) -> Self {
        Self { _memory: Box::new(memory), region, stored, extent, marker: PhantomData }
    }

    /// The number of matrices in the batch.
    pub fn entries(&self) -> usize {
        self.extent[0] as usize
    }

    /// n, the number of rows of each: a layer's outputs.
    pub fn rows(&self) -> usize {
        self.extent[1] as usize
    }

    /// k, the number of columns: its inputs.
    pub fn cols(&self) -> usize {
        self.extent[2] as usize
    }

    /// The bytes of memory that they take.
    pub fn bytes(&self) -> usize {
        self.region.len
    }

    /// Their n×k view: of their own elements if they are dense ones of the `wanted` type, and otherwise of weights.
    pub(crate) fn view(&self, wanted: Option<ElementType>) -> View<'_> {
        let [entries, rows, cols] = self.extent;
        let (address, element, pitch, entry_rows) = match (&self.stored, wanted) {
            (StoredWeights::Source(it), Some(own)) if it.format.element() == wanted => {
                (it.arrays[0], own, it.pitch / u64::from(own.size()), rows)
            }
            (StoredWeights::Source(_), _) => (0, ElementType::Weight, cols, rows),
            (StoredWeights::Interleaved(it), _) => (0, ElementType::Weight, cols, it.entry_rows),
            (StoredWeights::Tiles(it), _) => (0, ElementType::Weight, cols, it.entry_rows.value()),
        };
        let axis = |len: u64, stride: u64| Axis { len, stride: stride as i64 };
        let batch = Batch::strided(axis(entries, entry_rows.wrapping_mul(pitch)));
        let operand =
            Operand { address, element, rows: axis(rows, pitch), cols: axis(cols, 1), batch, conjugate: false };
        View { operand, stream: self.region.stream, members: None, aliased: false }
    }
}

impl<S> fmt::Debug for Weights<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([entries, rows, cols], format) = (self.extent, self.stored.format());
        write!(f, "Weights({entries} of {rows}×{cols} {format} in {} bytes)", self.bytes())
    }
}
