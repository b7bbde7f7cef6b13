//! What a multiprocessor does with the `Mma` kernel.

use oxgemm_core::kernel::WARP;

use super::{Candidate, Load, Model, Work, overlap};

/// What the L2 cache holds of a call's operands.
const CACHED_BYTES: f64 = 25e6;

impl Model<'_> {
    pub(super) fn unaligned(&self, &Candidate { variant, cluster, .. }: &Candidate, load: &Load) -> Work {
        let (&Load { steps, lens: [rows, cols], turns, .. }, [.., k]) = (load, variant.tile.map(f64::from));
        let (cluster_k, resident) = (f64::from(cluster[2]), f64::from(variant.resident_blocks));
        let (waves, warps) = ((turns / resident).ceil(), f64::from(variant.threads / WARP));

        let bytes @ [a, b] = self.step_bytes(load, k, self.along_k, 8.1, 0.99);
        let realigned = load.is_aligned[..2].iter().filter(|&&is_aligned| !is_aligned).count() as f64;
        let step = k * (0.388 + 1.53 * realigned) + (a + b) / 56.2;
        let meeting = if cluster_k > 1.0 { 22.3 + 5.41 * rows } else { 0.0 };
        let storing = rows * cols * if load.is_aligned[2] { 0.0193 } else { 0.045 };
        let working = turns * (steps * step + storing + meeting + 65.4 * warps);
        // Few warps start sooner, but take longer to store a tile.
        let waiting =
            waves * (steps * (804.0 + 4.14 * k + 0.0102 * (a + b)) + 5490.0 / warps + 6.08 * rows / cluster_k);

        let launch = if load.starts_early(load.blocks, resident) { 1540.0 } else { 2620.0 };
        // Rows of an odd length reach memory no faster than this, however little there is to multiply.
        let spills_odd_rows = self.alignments[2] < 2 && self.bytes > CACHED_BYTES && cluster_k == 1.0;
        let writing = if spills_odd_rows { turns * rows * cols * 0.42 } else { 0.0 };
        Work {
            clocks: overlap(working, waiting, 1.1).max(writing),
            after: launch + waves * 0.448 * meeting,
            bytes,
            warm: 0.0,
        }
    }
}
