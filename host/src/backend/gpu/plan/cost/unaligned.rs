//! What a multiprocessor does with the kernel for unaligned 16-bit inputs.

use oxgemm_core::kernel::WARP;

use super::{Grid, overlap};

/// What the L2 cache holds of a call's operands.
const CACHED_BYTES: f64 = 25e6;

impl Grid<'_> {
    pub(super) fn unaligned(&self) -> f64 {
        let Self { model, own: [scale, ..], tile: [.., k], lens: [rows, cols], steps, per_sm, resident, .. } = *self;
        let (c, waves) = (&model.constants.unaligned, (per_sm / resident).ceil());
        let [cluster_k, warps] = [self.candidate.cluster[2], self.candidate.variant.threads / WARP].map(f64::from);
        let bytes @ [a, b] = self.step_bytes(model.k_major, c.min_line, c.straddle);
        let realigned = self.is_aligned[..2].iter().filter(|&&is_aligned| !is_aligned).count() as f64;
        let step = k * (c.mma + c.realign * realigned) + (a + b) / c.load_rate;
        let reduce = if cluster_k > 1.0 { c.reduce + c.reduce_row * rows } else { 0.0 };
        let stores = self.addend(c.addend) * rows * cols * if self.is_aligned[2] { c.store } else { c.scalar_store };
        let busy = per_sm * (steps * scale * step + stores + reduce + c.warp * warps);
        // Few warps start sooner, but take longer to store a tile.
        let step_latency = c.step_latency + c.k_latency * k + c.byte_latency * (a + b);
        let latency = waves * (steps * step_latency + c.epilogue / warps + c.row_latency * rows / cluster_k);

        let launch = if self.starts_early(self.blocks, resident) { c.pdl_launch } else { c.launch };
        let serial = launch + waves * c.reduce_tail * reduce;
        // Rows of an odd length reach memory no faster than this, however little there is to multiply.
        let spills_odd_rows = model.alignments[2] < 2 && model.bytes > CACHED_BYTES && cluster_k == 1.0;
        let floor = if spills_odd_rows { per_sm * rows * cols * c.odd_store } else { 0.0 };
        self.with_traffic(overlap(busy, latency, c.exposed).max(floor), serial, bytes, 0.0)
    }
}
