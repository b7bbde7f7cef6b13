//! What a multiprocessor does with the pipelined kernels.

use oxgemm_core::dialect::Dialect;
use oxgemm_core::geometry::{SYSTEM_BYTES, WARP};
use oxgemm_core::pipeline::Pipeline;
use oxgemm_core::variants::{Family, Variant};

use super::{Load, Model, Work, overlap};

impl Model<'_> {
    /// The multiply-adds that a multiprocessor can do in a clock, with `variant`'s unit.
    fn peak(&self, variant: &Variant) -> f64 {
        let (facts, is_complex) = (self.facts, variant.input.is_complex());
        let real = match variant.family {
            Family::Hmma => 1024.0,
            Family::Tmma => 512.0,
            Family::Dmma if facts.capability == 90 && facts.dialect() == Dialect::Clustered => 128.0,
            Family::Dmma => 64.0,
            _ => return 128.0 / self.weight,
        };
        real / if is_complex { 4.0 } else { 1.0 }
    }

    pub(super) fn pipelined(&self, variant: &Variant, pipeline: &Pipeline, load: &Load) -> Work {
        // Clocks: for a clock's worth of multiply-adds, for a word read from a stage, and for an element copied alone. Then
        // the share of waiting that work does not hide.
        let [multiplying, reading, singly, exposed] = match variant.family {
            Family::Hmma => [0.848, 0.0137, 0.103, 0.0782],
            Family::Tmma => [0.876, 0.0314, 0.0923, 0.571],
            Family::Dmma => [0.817, 0.0193, 0.153, 0.201],
            _ => [0.853, 0.0486, 0.114, 0.203],
        };
        let ([m, n, k], [down, across, deep]) = (variant.tile.map(f64::from), pipeline.team.warps.map(f64::from));
        let ([input, output, sum], warps) = (self.sizes, f64::from(pipeline.threads / WARP));
        let bytes = self.step_bytes(load, k, self.along_k, 77.9, 1.32);
        let copying = |i: usize| match load.is_aligned[i] && variant.family != Family::Fma {
            true => bytes[i] / 175.0,
            false => [m, n][i] * k * singly * if variant.input.is_complex() { 2.23 } else { 1.0 },
        };
        let feeding = (m * across + n * down) * k * input / 4.0 * reading + copying(0) + copying(1) + warps * 8.73;
        let step = overlap(m * n * k / self.peak(variant) * multiplying, feeding, 0.293);

        let is_whole = load.lens == [m, n] && load.is_aligned[2];
        let storing = load.lens[0] * load.lens[1] * (output / 138.0 + if load.is_aligned[2] { 0.0 } else { 0.0991 });
        let ending = m * n * deep * sum / 92.5 + storing * if is_whole { 1.0 } else { 1.6 };
        let working = load.turns * (load.steps * step + warps * 144.0 + ending);

        // A block alone waits for memory, and does not keep the unit busy with a warp to a scheduler or fewer.
        let alone = (step * 0.946 * (4.0 / warps).max(1.0) + 68.3).max(1000.0 / f64::from(pipeline.team.stages - 1));
        let latency = load.steps * alone + ending * 10.7 / warps + 2290.0;
        let shared_bytes = pipeline.ring(load.steps as u32).shared_bytes + SYSTEM_BYTES;
        let resident = variant.resident_blocks.min((self.facts.shared_bytes + SYSTEM_BYTES) / shared_bytes);
        let clocks = overlap(working, (load.turns / f64::from(resident)).max(1.0) * latency, exposed) + 2230.0;
        let starting = if load.turns * 2.0 > resident.into() { 289.0 } else { 0.0 };
        // The other 16-bit kernels bring their first steps into the cache while the previous kernel ends.
        let cold = if variant.family == Family::Hmma { 351.0 * (load.steps - 1.0).min(8.0) } else { 0.0 };
        Work { clocks, bytes, after: starting + cold }
    }
}
