//! What a multiprocessor does with a kernel that decodes weights as it multiplies.
//!
//! Decoding takes a few instructions a weight, so with few rows it lasts about as long as the weights take to arrive.

use oxgemm_core::kernel::{Family, MMA_COLS};
use oxgemm_core::weights::{StoredWeights, TILE_COLS, TILE_ROWS};

use super::{Grid, Model, norm2, norm4};

/// How much longer a step takes where the kernel gathers. This is measured, not fitted.
const GATHER_SLOWDOWN: f64 = 1.1;

/// What a weight costs.
#[derive(Clone, Copy)]
pub struct WeightCost {
    pub bytes: f64,
    /// The instructions that decode it. These are counted, not fitted.
    pub instructions: f64,
}

impl WeightCost {
    pub fn of(weights: &StoredWeights) -> Self {
        match weights {
            StoredWeights::Tiles(tiles) => {
                let format = tiles.format;
                let codes = if format.codes.are_integers() {
                    [2.9, 3.4, 3.4, 0.0, 2.5][format.codes.bits() as usize - 4]
                } else {
                    4.0
                };
                let instructions = codes + f64::from(format.shape().scale_words) / 6.0 + f64::from(!format.is_folded);
                Self { bytes: f64::from(format.shape().bytes()) / f64::from(TILE_ROWS * TILE_COLS), instructions }
            }
            StoredWeights::Interleaved(_) => unreachable!("a GPU refuses the CPU's weights"),
            StoredWeights::Source(source) => {
                let bytes = source.part_bytes as f64 / (source.rows.value() * source.cols) as f64;
                Self {
                    bytes,
                    instructions: if source.arrays[1] == 0 && source.format.element().is_some() { 8.0 } else { 60.0 },
                }
            }
        }
    }
}

impl Model<'_> {
    /// The clocks to decode weights to so many `bytes` of scratch, apart from the launches.
    pub(super) fn unpacking(&self, cost: WeightCost, bytes: f64) -> f64 {
        let (c, count) = (&self.constants.weights, bytes / self.sizes[0]);
        let decoding = count * (cost.instructions + c.unpack) / f64::from(128 * self.props.multiprocessors);
        norm4(decoding, c.unpack_dram * (bytes + count * cost.bytes) / f64::from(self.props.memory_bytes))
    }
}

impl Grid<'_> {
    pub(super) fn with_weights(&self, cost: WeightCost) -> f64 {
        let Self { model, candidate, tile: [m, n, k], blocks, steps, resident, .. } = *self;
        let c = &model.constants.weights;
        let [rows, tokens] = if candidate.is_swapped { [m, n] } else { [n, m] };
        let per_sm = self.per_sm + self.doubled();
        let (full_waves, rest) = ((per_sm / resident).floor(), per_sm % resident);
        let step = |sharing: f64| if sharing > 0.0 { self.decoding_step(cost, [rows, tokens], sharing) } else { 0.0 };
        let slowdown = if self.gathers() { GATHER_SLOWDOWN } else { 1.0 };
        let busy = slowdown * steps * (full_waves * step(resident) + step(rest))
            + (per_sm / resident).ceil() * self.tile_end([rows, tokens]);

        let (sms, memory_bytes) = (f64::from(model.props.multiprocessors), f64::from(model.props.memory_bytes));
        let memory = model.bytes / self.repack.tiling.count() as f64 / memory_bytes;
        let x_bytes = self.lens[usize::from(candidate.is_swapped)] * model.sizes[0] / f64::from(candidate.cluster[0]);
        let l2 = blocks * steps * k * (rows * cost.bytes + x_bytes) / (sms * c.l2_rate);
        // Nothing is decoded while the first steps arrive, unless there was room to start beside the kernel before.
        let fill = c.fill * steps.min(4.0) * k * rows * cost.bytes * blocks.min(sms * resident) / memory_bytes;
        let start = match 2.0 * blocks <= sms * resident {
            true => c.pdl_launch + c.pdl_fill * fill,
            false => c.launch + fill,
        };
        let own = if candidate.variant.family == Family::Sm90 { c.launch_row * rows } else { c.portable_launch };
        start + own + norm4(busy, norm4(c.dram * memory, l2))
    }

    /// The clocks in which so many blocks, `sharing` a multiprocessor, each take a step.
    fn decoding_step(&self, cost: WeightCost, [rows, tokens]: [f64; 2], sharing: f64) -> f64 {
        let Self { model, candidate, own: [scale, ..], tile: [.., k], .. } = *self;
        let (c, variant) = (&model.constants.decoding, candidate.variant);
        // The instructions that multiply each weight, the tensor cores' rate, and the wait in each step.
        let (further, rate, wait) = match variant.family {
            Family::Sm90 => (if tokens > MMA_COLS.into() { c.wgmma } else { 0.0 }, c.wgmma_rate, c.wgmma_wait),
            Family::Hmma => (c.mma, c.mma_rate, c.mma_wait),
            _ => (c.dot * tokens * model.fma_cost, f64::INFINITY, c.dot_wait),
        };
        let instructions = c.issue * cost.instructions + further;
        // The tensor cores hardly work beside the decoding, which takes their turns on the schedulers.
        let work = rows * k * (instructions / 128.0 + tokens / rate);
        let x_share = if candidate.cluster[0] > 1 { c.multicast } else { 1.0 };
        let loads = k * (rows * cost.bytes + x_share * tokens * model.sizes[0]) / c.load_rate;
        let in_each_lane = rows * k / f64::from(variant.threads);
        let latency = wait + c.token_latency * tokens + c.stall * instructions * in_each_lane;
        norm2(scale * sharing * norm4(work, loads), latency)
    }

    /// The further blocks on the busiest multiprocessor. Those that PDL starts early go wherever there is room.
    fn doubled(&self) -> f64 {
        let (c, candidate) = (&self.model.constants.weights, self.candidate);
        let has_room = self.per_sm < self.resident && 2.0 * self.blocks > self.usable_sms;
        let share = match (candidate.split_k, candidate.cluster_len()) {
            _ if !has_room || candidate.variant.family != Family::Sm90 => 0.0,
            (2.., _) => c.doubled_splits,
            (_, 2..) => c.doubled_clusters,
            _ => c.doubled,
        };
        share * self.blocks / (self.usable_sms * self.per_sm)
    }

    /// The clocks to add up a tile's sums and store them.
    fn tile_end(&self, [rows, tokens]: [f64; 2]) -> f64 {
        let (c, candidate) = (&self.model.constants.weights, self.candidate);
        let (cluster_k, k_groups) = (f64::from(candidate.cluster[2]), self.tile[2] / f64::from(TILE_COLS));
        let store = if candidate.split_k > 1 { c.partial_store } else { c.store } * rows * tokens / cluster_k;
        let reduce = if cluster_k > 1.0 { c.reduce + c.reduce_block * cluster_k + c.reduce_row * tokens } else { 0.0 };
        c.tile + c.group * (k_groups - 1.0) + store + reduce + if candidate.cluster[0] > 1 { c.pair } else { 0.0 }
    }
}
