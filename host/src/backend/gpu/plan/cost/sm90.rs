//! What a multiprocessor does with the Hopper kernel.
//!
//! A wide tile loads less for each multiply-add. A narrow one wastes less at ragged edges, leaves fewer multiprocessors idle,
//! and has less left to store at the very end. A grid that leaves room for its like starts while the last one runs.

use oxgemm_core::kernel::SmemLayout;

use super::super::smem::sm90_layout;
use super::{Candidate, Load, Model, Work, blend, buffered};

/// The clocks that a stage takes to come round again, and the share more when all multiprocessors are loading.
const LAP: [f64; 2] = [1670.0, 0.221];
/// The clocks to launch a kernel: one that starts early, one that does not, and one that warms the cache in vain.
const LAUNCH: [f64; 3] = [3240.0, 4060.0, 6130.0];

/// A candidate, as it is launched.
struct Grid<'a> {
    model: &'a Model<'a>,
    candidate: &'a Candidate,
    load: &'a Load,
    tile: [f64; 3],
    along_k: [bool; 2],
    /// The blocks, the steps of each over all of its tiles, and the share of the multiprocessors that they take.
    blocks: f64,
    steps: f64,
    fill: f64,
    smem: SmemLayout,
}

impl Model<'_> {
    pub(super) fn sm90(&self, candidate: &Candidate, load: &Load) -> Work {
        let (variant, resident) = (candidate.variant, f64::from(candidate.variant.resident_blocks));
        let (along_k, waves) = (self.along_k.map(|it| it || variant.rounds_to_tf32()), (load.turns / resident).ceil());
        let (blocks, steps) = match candidate.loops_over_tiles() {
            true => (load.blocks.min(self.multiprocessors * resident), waves * load.steps),
            false => (load.blocks, load.steps),
        };
        let smem =
            sm90_layout(self.props, candidate, along_k[0].then_some(self.extent[1]), blocks as u32, steps as u32);
        let (tile, fill) = (variant.tile.map(f64::from), (blocks / self.multiprocessors).min(1.0));
        Grid { model: self, candidate, load, tile, along_k, blocks, steps, fill, smem }.work(waves)
    }
}

impl Grid<'_> {
    fn work(&self, waves: f64) -> Work {
        let (&Self { model, load, tile: [m, n, k], smem, .. }, cluster_k) =
            (self, f64::from(self.candidate.cluster[2]));
        let bytes @ [a, b] = model.step_bytes(load, k, self.along_k, 126.0, 1.05);
        let (padding, queue) = (self.padding(0) + self.padding(1), self.queue(0).max(self.queue(1)));
        // Narrow tiles are bound by reading their stages.
        let multiplying = (m * n * k * model.sizes[0] / 4390.0).max(m / 64.0 * (64.0 + n) * 0.945);
        let step = blend(multiplying, (a + b) / 814.0 + padding);

        // Blocks that start early go wherever there is room. So if a multiprocessor can hold several, some double up.
        let side_by_side = if m * n <= 64.0 * 128.0 { f64::from(model.room_for(smem)) } else { 1.0 };
        let is_early = load.starts_early(self.blocks, side_by_side);
        let crowding = if is_early && !load.starts_early(self.blocks, 1.0) { 0.245 } else { 0.0 };

        let storing = self.storing() / cluster_k;
        let between_tiles = 1.29 * storing + if load.is_aligned[2] { 0.0 } else { 1500.0 };
        let working =
            (load.turns + crowding) * (load.steps * step + self.starting()) + (load.turns - 1.0) * between_tiles;
        let stages = f64::from(smem.stages);
        let lap = LAP[0] * (1.0 + LAP[1] * self.fill) * (1.0 / stages - 1.0 / self.steps).max(0.0);
        let waiting = waves * load.steps * (lap.max(124.0) + queue + 2.93 * padding);

        let meeting =
            if cluster_k > 1.0 { waves * (238.0 + (186.0 * cluster_k + 6.71 * load.lens[0]) * n / 64.0) } else { 0.0 };
        let launch =
            LAUNCH[if is_early { 0 } else { 1 + usize::from(smem.prefetch_steps > 0) }] + 1.49 * m + 2530.0 * crowding;
        // The first steps all miss the cache, so their queues are longer.
        let after = launch + 6.73 * load.steps.min(4.0) * queue + self.steps * self.pairing() + meeting + storing;
        let warm = if is_early { (0.448 * f64::from(smem.prefetch_steps) / self.steps).min(1.0) } else { 0.0 };
        Work { clocks: buffered(working, waiting), after, bytes, warm }
    }

    /// The clocks that a step loses on `input`'s ragged edge. The copy engine takes longer over lines that it pads than over
    /// real ones, but A's box shrinks to the rows that exist if they fit one tile.
    fn padding(&self, input: usize) -> f64 {
        match (self.model.extent[input + 1], u64::from(self.candidate.footprint()[input])) {
            (len, side) if len > side => 0.515 * (len.next_multiple_of(side) - len) as f64,
            (len, _) if input == 0 && self.along_k[0] && len as f64 <= self.tile[0] => 0.0,
            (len, side) => 1.33 * (side - len) as f64,
        }
    }

    /// The clocks that a step waits where many blocks read the same few cache lines of `input`.
    fn queue(&self, input: usize) -> f64 {
        let (Candidate { cluster, split_k, .. }, [.., k], len) = (*self.candidate, self.tile, self.load.lens[input]);
        let requests = if self.along_k[input] { len } else { k * (len / 64.0).ceil() };
        let slices = self.model.extent[0] as f64 * f64::from(cluster[2] * split_k);
        let lines = slices * self.model.extent[input + 1] as f64 * k * self.model.sizes[0] / 128.0;
        0.213 * self.blocks / f64::from(cluster[1 - input]) * requests / lines.min(156.0)
    }

    /// The clocks that partners lose in a step, once the grid takes more than half of the GPU.
    fn pairing(&self) -> f64 {
        let Some(axis) = (0..2).find(|&axis| self.candidate.cluster[axis] > 1) else { return 0.0 };
        let ([m, n, _], [_, rows, cols]) = (self.tile, self.model.extent);
        // Less is lost by sharing the larger input: B along axis 0, and A along axis 1.
        let lost = match (axis, rows >= cols) {
            (0, false) => 21.5,
            (0, true) => 95.9,
            (_, false) => 83.0,
            (_, true) => 0.253 * m,
        };
        // A block that lies past C's edge has only padding to load.
        let tiles = ([rows, cols][axis] as f64 / self.tile[axis]).ceil();
        let idle = if tiles > 1.0 { 1.32 * self.tile[axis] * (tiles % 2.0) / tiles.sqrt() } else { 0.0 };
        // It shows most in one wave of whole tiles of middling size. Smaller ones wait anyway, and larger ones hide it.
        let by_size = match (m * n) as u32 / (64 * 32) {
            4 => 1.0,
            ..=8 => 0.314,
            _ => 0.0294,
        };
        let by_waves = if self.load.turns > 1.0 { 0.241 } else { 1.0 };
        let by_edges = if self.load.lens == [m, n] { 1.0 } else { 0.225 };
        (lost + idle) * (2.0 * self.fill - 1.0).max(0.0).sqrt() * by_size * by_waves * by_edges
    }

    /// The clocks to start a tile. The copy engine is slow to pad a k of less than a step, and most of all one under 16 bytes.
    fn starting(&self) -> f64 {
        let ([_, n, k], depth) = (self.tile, self.model.depth);
        let lines: f64 = [0, 1].map(|i| if self.along_k[i] { self.load.lens[i] } else { 0.0 }).iter().sum();
        72.8 + 2.76 * n + (1.0 - depth / k).max(0.0) * lines * if depth < 8.0 { 17.5 } else { 3.13 }
    }

    /// The clocks to store a tile. Warps do so side by side, so a few rows take as long as 64.
    fn storing(&self) -> f64 {
        let ([rows, cols], [_, output, sum]) = (self.load.lens, self.model.sizes);
        // From tile to tile, wide unaligned rows take as long as whole runs of 64 columns.
        let is_rounded = !self.load.is_aligned[2] && self.load.turns > 1.0 && cols > 64.0;
        let cols = if is_rounded { (cols / 64.0).ceil() * 64.0 } else { cols };
        let bytes = cols * if self.candidate.split_k > 1 { sum } else { output };
        rows.max(64.0) * if self.load.is_aligned[2] { bytes / 31.0 } else { bytes / 14.9 + 7.03 }
    }
}
