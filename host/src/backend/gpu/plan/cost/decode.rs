//! What a multiprocessor does with the kernel that decodes 8-bit inputs.

use super::{Grid, overlap};

impl Grid<'_> {
    pub(super) fn decode(&self) -> f64 {
        let Self { model, own: [scale, ..], tile: [m, n, k], steps, per_sm, resident, .. } = *self;
        let (c, run_len) = (&model.constants.decode, model.scaling.map_or(u64::MAX, |it| it.run_len()) as f64);
        let step = scale * m * n * k * model.fma_cost / 128.0 + c.run * k / run_len;
        let latency = (per_sm / resident).ceil() * (steps * c.step_latency + c.wave);
        self.with_traffic(overlap(per_sm * steps * step, latency, c.exposed), c.launch, [m * k, n * k], 0.0)
    }
}
