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
            Family::Hmma => [0.95, 0.012, 0.103, 0.0212],
            Family::Tmma => [0.933, 0.0208, 0.0511, 0.672],
            Family::Dmma => [0.829, 0.000618, 0.169, 0.265],
            _ => [1.1, 0.00439, 0.167, 0.307],
        };
        let ([m, n, k], [down, across, deep]) = (variant.tile.map(f64::from), pipeline.team.warps.map(f64::from));
        let ([input, output, sum], warps) = (self.sizes, f64::from(pipeline.threads / WARP));
        let bytes = self.step_bytes(load, k, self.along_k, 139.0, 1.33);
        let copying = |i: usize| match load.is_aligned[i] && variant.family != Family::Fma {
            true => bytes[i] / 89.2,
            false => [m, n][i] * k * singly * if variant.input.is_complex() { 1.71 } else { 1.0 },
        };
        let feeding = (m * across + n * down) * k * input / 4.0 * reading + copying(0) + copying(1) + warps * 0.131;
        let step = overlap(m * n * k / self.peak(variant) * multiplying, feeding, 0.566);

        let storing = load.lens[0] * load.lens[1] * (output / 236.0 + if load.is_aligned[2] { 0.0 } else { 0.111 });
        let ending = m * n * deep * sum / 178.0 + storing;
        let working = load.turns * (load.steps * step + warps * 179.0 + ending);

        // A block alone waits for memory, and does not keep the unit busy with a warp to a scheduler or fewer.
        let least = if variant.family == Family::Hmma { 0.946 } else { 1.22 };
        let alone = (step * (4.88 / warps).max(least) + 2.81).max(987.0 / f64::from(pipeline.team.stages - 1));
        let latency = load.steps * alone + ending * 9.29 / warps + 2940.0;
        let shared_bytes = pipeline.ring(load.steps as u32).shared_bytes + SYSTEM_BYTES;
        let resident = variant.resident_blocks.min((self.facts.shared_bytes + SYSTEM_BYTES) / shared_bytes);
        let clocks = overlap(working, (load.turns / f64::from(resident)).max(1.0) * latency, exposed) + 796.0;
        let starting = if load.turns * 2.0 > resident.into() { 361.0 } else { 0.0 };
        // The other 16-bit kernels bring their first steps into the cache while the previous kernel ends.
        let cold = if variant.family == Family::Hmma { 14.1 * (load.steps - 1.0).min(8.0) } else { 0.0 };
        Work { clocks, bytes, after: starting + cold }
    }
}
