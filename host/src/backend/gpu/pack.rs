//! Weights in a GPU's memory.

use std::panic::AssertUnwindSafe;

use oxgemm_core::weights::StoredWeights;

use super::staging::transfer::Transfer;
use super::{Gpu, GpuBuffer};
use crate::backend::cpu::Cpu;
use crate::backend::pack::Checkpoint;
use crate::backend::pack::destination::Destination;
use crate::backend::pack::tiles::Tiling;
use crate::error::Error;
use crate::view::storage::OnGpu;
use crate::view::storage::sealed::Lend;
use crate::view::weights::Weights;
use crate::view::weights_ref::WeightsRef;

/// A new buffer. The CPU packs one piece while the link carries another.
struct Upload<'q> {
    transfer: Transfer<'q>,
    address: u64,
}

impl Destination for Upload<'_> {
    fn write(&mut self, offset: u64, len: u64, fill: impl FnOnce(&mut [u8]) -> Result<(), Error>) -> Result<(), Error> {
        // SAFETY: the pieces are those of the buffer, which nothing else knows of yet.
        unsafe { self.transfer.upload_with(self.address + offset, len as usize, fill) }
    }
}

impl Gpu {
    /// Copies a checkpoint's weights to this GPU for [`Gemm::linear`](crate::Gemm::linear), and is done with them on return.
    ///
    /// Quantised ones are reordered on the way, by the threads of the current rayon pool. Too little memory is an error.
    pub fn pack(&self, weights: WeightsRef<'_>) -> Result<Weights<OnGpu>, Error> {
        let (checkpoint, cpu) = (Checkpoint::new(weights)?, Cpu::new());
        let tiling = Tiling::new(&checkpoint)?.filter(Tiling::is_compact);
        let bytes = tiling.as_ref().map_or(checkpoint.bytes(), Tiling::bytes);
        let (buffer, queue) = GpuBuffer::<u8>::uninitialised(&self.stream, bytes as usize)?;
        let region = buffer.lend_region();
        let mut upload = Upload { transfer: Transfer::new(&queue, 0)?, address: region.address };
        let stored = match tiling {
            Some(tiling) => StoredWeights::Tiles(tiling.pack(&mut upload, region.address, &cpu)?),
            None => checkpoint
                .copy(&mut upload, &cpu)
                .map(|()| StoredWeights::Source(checkpoint.source_at(region.address)))?,
        };
        // Kernels read weights before their predecessors end, so no queued work may still be writing them.
        upload.transfer.finish()?;
        // Nothing changes the buffer from here on.
        Ok(Weights::new(AssertUnwindSafe(buffer), region, stored, checkpoint.extent()))
    }
}
