//! What a multiprocessor does with the pipelined kernels.

use oxgemm_core::kernel::{Family, Multistage, Variant, WARP};
use oxgemm_core::ptx::Arch;

use super::{Load, Model, Work, overlap};

impl Model<'_> {
    /// The multiply-adds that a multiprocessor can do in a clock, with `variant`'s unit.
    fn peak(&self, variant: &Variant) -> f64 {
        let (props, is_complex) = (self.props, variant.types.a.is_complex());
        let real = match variant.family {
            Family::Hmma => 1024.0,
            Family::Tmma => 512.0,
            Family::Dmma if props.capability == 90 && props.arch() == Arch::Sm90 => 128.0,
            Family::Dmma => 64.0,
            _ => return 128.0 / self.weight,
        };
        real / if is_complex { 4.0 } else { 1.0 }
    }

    pub(super) fn multistage(&self, variant: &Variant, multistage: &Multistage, load: &Load) -> Work {
        // Clocks: for a clock's worth of multiply-adds, for a word read from a stage, and for an element copied alone. Then
        // the share of waiting that work does not hide.
        let [multiplying, reading, singly, exposed] = match variant.family {
            Family::Hmma => [0.72, 0.00234, 0.103, 0.0427],
            Family::Tmma => [0.774, 0.0227, 0.157, 0.58],
            Family::Dmma => [0.798, 0.00197, 0.247, 0.323],
            _ => [0.843, 0.181, 0.0391, 0.233],
        };
        let ([m, n, k], [down, across, deep]) =
            (variant.tile.map(f64::from), multistage.block_config.warps.map(f64::from));
        let ([input, output, sum], warps) = (self.sizes, f64::from(multistage.threads / WARP));
        let bytes = self.step_bytes(load, k, self.along_k, 75.5, 1.36);
        let copying = |i: usize| match load.is_aligned[i] && variant.family != Family::Fma {
            true => bytes[i] / 72.3,
            false => [m, n][i] * k * singly * if variant.types.a.is_complex() { 1.69 } else { 1.0 },
        };
        let copying = copying(0) + copying(1);
        let feeding = (m * across + n * down) * k * input / 4.0 * reading + copying;
        // Few stages and few blocks leave little to do at a step's barrier.
        let step = 337.0 / f64::from(multistage.block_config.stages * variant.resident_blocks)
            + overlap(m * n * k / self.peak(variant) * multiplying, feeding, 0.333);

        let storing = load.lens[0] * load.lens[1] * (output / 41.0 + if load.is_aligned[2] { 0.0 } else { 0.0464 });
        let ending = m * n * deep * sum / 97.0 + storing;
        let working = load.turns * (load.steps * step + warps * 185.0 + ending);

        // A block alone waits for memory, and does not keep the unit busy with a warp to a scheduler or fewer. It waits for
        // each step's 16-bit elements too, if it must widen them on their way to a stage.
        let alone = (step * (4.89 / warps).max(1.0)).max(1340.0 / f64::from(multistage.block_config.stages - 1));
        let widening = if variant.family == Family::Fma && input < sum { 3100.0 } else { 0.0 };
        let latency = load.steps * (alone + widening + 0.882 * copying / warps) + ending * 13.1 / warps + 668.0;
        let resident = f64::from(variant.resident_blocks.min(self.room_for(multistage.smem(load.steps as u32))));
        let clocks = overlap(working, (load.turns / resident).max(1.0) * latency, exposed) + 2540.0;
        // A warp works out the addresses of its copies before the first.
        let starting = 0.151 * (m + n) * k * input / warps + if load.turns * 2.0 > resident { 253.0 } else { 0.0 };
        Work { clocks, after: starting, bytes, warm: 0.0 }
    }
}
