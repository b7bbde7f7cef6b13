//! What a multiprocessor does with a kernel that decodes weights as it multiplies.
//!
//! Decoding takes a few instructions a weight, so with few rows it lasts about as long as the weights take to arrive.

use oxgemm_core::kernel::{Family, WARP};
use oxgemm_core::weights::{StoredWeights, TILE_COLS, TILE_ROWS};

use super::{Grid, norm4};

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

impl Grid<'_> {
    pub(super) fn with_weights(&self, cost: WeightCost) -> f64 {
        let Self { model, candidate, own: [scale, ..], tile: [m, n, k], steps, per_sm, resident, .. } = *self;
        let (c, variant) = (&model.constants.weights, candidate.variant);
        let ([rows, tokens], sms) = (if candidate.is_swapped { [m, n] } else { [n, m] }, model.props.multiprocessors);
        // A step's clocks on the schedulers and on the tensor cores.
        let (further, rate) = match variant.family {
            Family::Sm90 => (c.sm90_issue, c.sm90_rate),
            Family::Hmma => (c.hmma_issue * (1.0 + tokens / 16.0), c.hmma_rate),
            _ => (c.dot_issue * tokens * model.fma_cost, f64::INFINITY),
        };
        let [issue, mma] = [rows * k * (cost.instructions + further) / 128.0, rows * k * tokens / rate];
        let warps = f64::from(variant.threads / WARP) * per_sm.min(resident);
        let step = scale * norm4(issue * (1.0 + c.stall / warps), mma);
        let (waves, cluster_k) = ((per_sm / resident).ceil(), f64::from(candidate.cluster[2]));
        let tile = c.tile
            + c.store * rows * tokens / cluster_k
            + if cluster_k > 1.0 { c.reduce + c.reduce_block * cluster_k } else { 0.0 };
        let busy = norm4(per_sm * steps * step, waves * steps * c.step_latency) + waves * tile;
        let loads = self.blocks
            * steps
            * k
            * (rows * cost.bytes + tokens.min(self.lens[usize::from(candidate.is_swapped)]) * model.sizes[0]);
        let memory = model.bytes / self.repack.tiling.count() as f64 / f64::from(model.props.memory_bytes);
        c.launch + norm4(busy, norm4(memory, loads / (f64::from(sms) * c.l2_rate)))
    }
}
