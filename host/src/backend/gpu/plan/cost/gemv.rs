//! What a multiprocessor does with the GEMV kernel.

use oxgemm_core::kernel::{BLOCK_THREADS, WARP};

use super::{super::smem::launches_dependents_early, Constants, Grid, Model};

impl Grid<'_> {
    pub(super) fn gemv(&self) -> f64 {
        let Self { model, own: [scale, ..], tile: [_, n, k], steps, blocks, per_sm, resident, .. } = *self;
        let Model { constants: Constants { gemv: c, .. }, k_major, depth, extent, .. } = model;
        let (groups, k, warp) = (f64::from(BLOCK_THREADS) / n, k.min(depth), f64::from(WARP));
        // The values of k, and the columns, that a warp loads at once, and the cache lines that a step touches.
        let [depths, cols] = if k_major[1] { [groups, warp / groups] } else { [(warp / n).max(1.0), n.min(warp)] };
        let lines = |i: usize, across: f64| {
            let (lines, pitch) = if k_major[i] { (across, depth) } else { (depths, extent[i + 1] as f64) };
            (lines * (pitch * model.sizes[0] / 128.0).min(1.0)).ceil()
        };
        let lines = k * n / warp * (lines(0, 1.0) + lines(1, cols.min(extent[2] as f64)));

        let bytes @ [a, b] = self.step_bytes(k_major, c.min_line, c.straddle);
        let step = n * k * model.fma_cost / c.fma_rate + (a + b) / c.load_rate + c.line * lines;
        let busy = per_sm * (steps * scale * step + c.block + c.group * groups);
        let latency = steps * (c.step_latency + c.line_latency * lines) + c.wave + c.group_latency * groups;
        let late = if self.starts_early(blocks, resident) { c.pdl_wait } else { c.wait };
        let wait = if launches_dependents_early(&model.props, blocks as u32, steps as u32) { 0.0 } else { late };
        self.with_traffic(busy + (per_sm / resident).max(1.0) * latency, c.launch + wait, bytes, 0.0)
    }
}
