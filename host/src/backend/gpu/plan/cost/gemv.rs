//! What a multiprocessor does with the `Dot` kernel.

use oxgemm_core::kernel::{BLOCK_THREADS, Variant, WARP};

use super::{Load, Model, Work};

impl Model<'_> {
    pub(super) fn gemv(&self, variant: &Variant, load: &Load) -> Work {
        let ([_, n, k], resident) = (variant.tile.map(f64::from), f64::from(variant.resident_blocks));
        let (groups, depth) = (f64::from(BLOCK_THREADS) / n, k.min(self.depth));
        let lines = self.lines(n, depth, groups);
        let bytes @ [a, b] = self.step_bytes(load, k, self.along_k, 11.2, 0.937);
        let step = n * depth * self.weight / 41.0 + (a + b) / 156.0 + 0.269 * lines;
        let working = load.turns * (load.steps * step + 245.0 + 1.42 * groups);
        let waiting =
            (load.turns / resident).max(1.0) * (load.steps * (1140.0 + 0.392 * lines) + 881.0 + 11.1 * groups);
        let late = if load.starts_early(load.blocks, resident) { 411.0 } else { 314.0 };
        let launch = 520.0 + if load.launches_dependents_early { 0.0 } else { late };
        Work { clocks: working + waiting, after: launch, bytes, warm: 0.0 }
    }

    /// The lines of the cache that the loads of a step touch, where so many `groups` of threads take `n` by `k`.
    fn lines(&self, n: f64, k: f64, groups: f64) -> f64 {
        let warp = f64::from(WARP);
        // The values of k, and the columns, that a warp loads at once.
        let [depths, cols] = if self.along_k[1] { [groups, warp / groups] } else { [(warp / n).max(1.0), n.min(warp)] };
        let lines = |input: usize, across: f64| {
            let (lines, pitch) =
                if self.along_k[input] { (across, self.depth) } else { (depths, self.extent[input + 1] as f64) };
            (lines * (pitch * self.sizes[0] / 128.0).min(1.0)).ceil()
        };
        k * n / warp * (lines(0, 1.0) + lines(1, cols.min(self.extent[2] as f64)))
    }
}
