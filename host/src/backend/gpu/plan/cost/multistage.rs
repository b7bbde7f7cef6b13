//! What a multiprocessor does with the multistage kernels.

use oxgemm_core::kernel::{Family, InputConfig, Multistage, WARP};
use oxgemm_core::ptx::Arch;

use super::{Grid, overlap};

impl Grid<'_> {
    pub(super) fn multistage(&self, multistage: &Multistage) -> f64 {
        let Self { model, tile: [m, n, k], lens: [rows, cols], steps, per_sm, is_aligned, .. } = *self;
        // Clocks: for a clock's worth of multiply-adds, for a word read from a stage, and for an element copied alone.
        // Then the share of the latency that work does not hide.
        let ([mma, smem_read, scalar_copy, exposed], types) = (self.own, model.types);
        let (c, family, block) = (&model.constants.multistage, self.candidate.variant.family, multistage.block_config);
        // The multiply-adds that a multiprocessor can do in a clock.
        let has_wide_dmma = model.props.capability == 90 && model.props.arch() == Arch::Sm90;
        let peak = match family {
            Family::Hmma => 1024.0,
            Family::Imma => match self.scaled(InputConfig::default()) {
                inputs if inputs.are_integers() && !inputs.scales_each_step() => 2048.0,
                _ => 800.0,
            },
            Family::Tmma => 512.0,
            Family::Dmma => (if has_wide_dmma { 128.0 } else { 64.0 }) / if types.a.is_complex() { 4.0 } else { 1.0 },
            _ => 128.0 / model.fma_cost,
        };
        let ([down, across, deep], [input, output, accumulator]) = (block.warps.map(f64::from), model.sizes);
        let (warps, stages) = (f64::from(multistage.threads / WARP), f64::from(block.stages));
        let bytes = self.step_bytes(model.k_major, c.min_line, c.straddle);
        let copy = |i: usize| match is_aligned[i] && family != Family::Fma {
            true => bytes[i] / c.copy_rate,
            false => [m, n][i] * k * scalar_copy * if types.a.is_complex() { c.complex_copy } else { 1.0 },
        };
        let copies = copy(0) + copy(1);
        let loads = (m * across + n * down) * k * input / 4.0 * smem_read + copies;
        // Few stages and few blocks leave little to do at a step's barrier.
        let step = c.barrier / (stages * self.resident) + overlap(m * n * k / peak * mma, loads, c.exposed);
        let stores = self.addend(c.addend)
            * rows
            * cols
            * (output / c.store_rate + if is_aligned[2] { 0.0 } else { c.scalar_store });
        let epilogue = m * n * deep * accumulator / c.reduce_rate + stores;
        let busy = per_sm * (steps * step + warps * c.warp + epilogue);

        // A block alone waits for memory, and does not keep the cores busy with a warp to a scheduler or fewer. It
        // waits for each step's 16-bit elements too, if it must widen them on their way to a stage.
        let alone = (step * (c.full_warps / warps).max(1.0)).max(c.load_latency / (stages - 1.0));
        let widen = if family == Family::Fma && types.a != types.accumulator { c.widen } else { 0.0 };
        let latency = steps * (alone + widen + c.copy_issue * copies / warps) + epilogue * c.epilogue / warps + c.wave;
        let resident = self.resident.min(model.occupancy(multistage.smem(steps as u32)));
        let clocks = overlap(busy, (per_sm / resident).max(1.0) * latency, exposed) + c.launch;
        // A warp works out the addresses of its copies before the first.
        let serial = c.prologue * (m + n) * k * input / warps + if per_sm * 2.0 > resident { c.wait } else { 0.0 };
        self.with_traffic(clocks, serial, bytes, 0.0)
    }
}
