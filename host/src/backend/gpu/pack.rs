//! Weights in a GPU's memory.

use std::panic::AssertUnwindSafe;

use oxgemm_core::weights::StoredWeights;

use super::{Gpu, GpuBuffer};
use crate::backend::cpu::Cpu;
use crate::backend::pack::tiles::Tiling;
use crate::backend::pack::{AlignedBytes, Checkpoint};
use crate::error::Error;
use crate::view::storage::OnGpu;
use crate::view::storage::sealed::Lend;
use crate::view::weights::Weights;
use crate::view::weights_ref::WeightsRef;

impl Gpu {
    /// Copies a checkpoint's weights to this GPU for [`Gemm::linear`](crate::Gemm::linear), and is done with them on return.
    ///
    /// Quantised ones are reordered on the way, by the threads of the current rayon pool. Too little memory is an error.
    pub fn pack(&self, weights: WeightsRef<'_>) -> Result<Weights<OnGpu>, Error> {
        let (checkpoint, cpu) = (Checkpoint::new(weights)?, Cpu::new());
        let (tiling, part_bytes) = (Tiling::new(&checkpoint)?.filter(Tiling::is_compact), checkpoint.part_bytes());
        let bytes = tiling.as_ref().map_or(checkpoint.parts * part_bytes, Tiling::bytes);
        let (mut buffer, _queue) = GpuBuffer::<u8>::uninitialised(&self.stream, bytes as usize)?;
        let region = buffer.lend_region();
        let stored = if let Some(tiling) = tiling {
            StoredWeights::Tiles(tiling.pack(&cpu, region.address, |at, piece| buffer.write(at as usize, piece))?)
        } else {
            let mut copy = AlignedBytes::zeroed(part_bytes.min(bytes))?;
            checkpoint.for_each_part(|number, part| {
                checkpoint.copy(part, copy.bytes(), &cpu)?;
                buffer.write((number * part_bytes) as usize, copy.bytes())
            })?;
            StoredWeights::Source(checkpoint.source_at(region.address))
        };
        // Nothing changes the buffer from here on.
        Ok(Weights::new(AssertUnwindSafe(buffer), region, stored, checkpoint.extent()))
    }
}
