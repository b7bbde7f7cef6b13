//! What the network knows of a candidate. A kernel counts by its geometry, not its name, so a new one needs no timings.

use oxgemm_core::kernel::{Family, InputConfig};

use super::{Candidate, Grid, Model, Repack};

const AMOUNTS: usize = 26;
const SHARES: usize = 9;
const FLAGS: usize = 25;
/// Their number.
pub const FEATURES: usize = AMOUNTS + SHARES + FLAGS;

/// The logarithms of some amounts, some shares, and some flags.
pub type Features = [f32; FEATURES];

impl Model<'_> {
    /// Those of a candidate whose estimate is `clocks`.
    pub fn features(&self, candidate: &Candidate, repack: &Repack, clocks: f64) -> Features {
        let grid @ Grid { model, panel, tile, lens, steps, blocks, per_sm, resident, is_copied, is_aligned, .. } =
            self.grid(candidate, repack);
        let inputs = grid.scaled(InputConfig::default());
        let Candidate { variant, cluster, split_k, is_swapped, .. } = *candidate;
        let ([entries, rows, cols], [m, n, k]) = (panel.map(|len| len as f64), tile);
        let [sms, cluster_k, split_k] = [model.props.multiprocessors, cluster[2], split_k].map(f64::from);
        let (stages, slices) = variant.geometry.map_or((1, 1), |it| (it.block_config.stages, it.block_config.warps[2]));
        let [a_alignment, b_alignment, c_alignment] = model.alignments.map(|zeros| f64::from(1u32 << zeros.min(12)));
        let [across_m, across_n] = candidate.footprint().map(f64::from);
        let (down, across) = ((rows / across_m).ceil(), (cols / across_n).ceil());

        #[rustfmt::skip]
        let amounts: [f64; AMOUNTS] = [
            clocks, entries, rows, cols, model.depth, m, n, k, steps, down, across, blocks / sms, per_sm, resident,
            variant.threads.into(), stages.into(), slices.into(), cluster_k, split_k, model.sizes[0], model.sizes[1],
            a_alignment, b_alignment, c_alignment, model.bytes, model.props.memory_bytes.into(),
        ];
        let shares: [f64; SHARES] = [
            model.bytes / f64::from(model.props.memory_bytes) / clocks,
            model.copying(repack) / clocks,
            lens[0] / m,
            lens[1] / n,
            rows / (down * across_m),
            cols / (across * across_n),
            model.depth / (steps * k * cluster_k * split_k),
            blocks / (per_sm * sms),
            blocks / ((per_sm / resident).ceil() * resident * sms),
        ];
        let is = |family: Family| variant.family == family;
        #[rustfmt::skip]
        let flags: [bool; FLAGS] = [
            is(Family::Sm90), is(Family::Unaligned), is(Family::Gemv), is(Family::Tmma) || is(Family::Hmma) || is(Family::Imma),
            is(Family::Dmma), is(Family::Fma) || is(Family::Decode), is(Family::Tiny), model.types.a.is_complex(), model.uses_beta, is_swapped,
            cluster[0] > 1, cluster[1] > 1, split_k > 1.0, model.k_major[0], model.k_major[1], is_copied[0], is_copied[1],
            is_aligned[0], is_aligned[1], is_aligned[2], grid.stores_async(), cluster_k > 2.0, inputs.are_integers(),
            inputs.scales_each_step(), inputs.has_column_scales(),
        ];
        let logarithms = amounts.into_iter().map(|amount| (amount as f32).log2());
        let mut all = logarithms.chain(shares.map(|share| share as f32)).chain(flags.map(f32::from));
        std::array::from_fn(|_| all.next().unwrap_or_default())
    }
}
