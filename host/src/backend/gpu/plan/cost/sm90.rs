//! What a multiprocessor does with the sm90 kernel.
//!
//! A wide tile loads less for each multiply-add. A narrow one wastes less at ragged edges, leaves fewer multiprocessors
//! idle, and has less left to store at the very end.

use oxgemm_core::kernel::{InputConfig, Sm90, TileLoad};

use super::{super::sm90::Sm90Launch, Candidate, Grid, norm2, norm4};

impl Grid<'_> {
    pub(super) fn sm90(&self) -> f64 {
        let Self { model, candidate, own: [scale, ..], tile: [m, n, k], lens, per_sm, resident, .. } = *self;
        let c = &model.constants.sm90;
        let [sms, cluster_k] = [model.props.multiprocessors, candidate.cluster[2]].map(f64::from);
        let k_major = [0, 1].map(|i| {
            model.k_major[i] || (self.is_copied[i] && self.repack.along_k[i ^ usize::from(candidate.is_swapped)])
        });
        // The blocks that are launched, the steps of each over all its tiles, and their share of the multiprocessors.
        let (waves, is_persistent) = ((per_sm / resident).ceil(), candidate.loops_over_tiles());
        let blocks = if is_persistent { self.blocks.min(resident * sms) } else { self.blocks };
        let (steps, fill) = (self.steps * if is_persistent { waves } else { 1.0 }, (blocks / sms).min(1.0));
        let inputs = self.scaled(InputConfig::sm90(candidate.is_swapped, k_major));
        let launch = Sm90Launch::new(*candidate, [self.panel[1], self.panel[2]], inputs);
        let (smem, _) = launch.smem(&model.props, blocks as u32, steps as u32);

        let bytes @ [a, b] = self.step_bytes(k_major, c.min_line, c.straddle);
        let padding = [0, 1].map(|i| self.padding(i, launch.tiles.loads[i])).iter().sum::<f64>();
        let queue = self.contention(0, k_major[0], blocks).max(self.contention(1, k_major[1], blocks));
        // Narrow tiles are bound by reading their stages.
        let mma = (m * n * k * model.sizes[0] / c.mma_rate).max(m / 64.0 * (64.0 + n) * c.smem_read);
        let mma = if candidate.variant.rounds_to_tf32() && !k_major[0] { mma + c.register_a } else { mma };
        let mma = self.beside_gather(mma.max(self.partial_sums(inputs, mma)));
        let step = norm2(scale * mma, (a + b) / c.load_rate + padding);

        // Blocks that start early go wherever there is room. So if a multiprocessor can hold several, some double up.
        let is_early = self.starts_early(blocks, if m * n <= 64.0 * 128.0 { model.occupancy(smem) } else { 1.0 });
        let doubled = if is_early && !self.starts_early(blocks, 1.0) { c.doubled } else { 0.0 };
        // TMA is slow to pad a k of less than a step, and most of all one under 16 bytes.
        let lines: f64 = [0, 1].map(|i| if k_major[i] { lens[i] } else { 0.0 }).iter().sum();
        let short_k = (1.0 - model.depth / k).max(0.0) * lines * if model.depth < 8.0 { c.tiny_k } else { c.short_k };
        let (prologue, stores) = (c.tile + c.tile_col * n + short_k, self.stores() / cluster_k);
        let exposed = if self.stores_async() { c.epilogue } else { c.slab_epilogue };
        let between_tiles = exposed * stores + if self.is_aligned[2] { 0.0 } else { c.unaligned_tile };
        let busy = (per_sm + doubled) * (self.steps * step + prologue) + (per_sm - 1.0) * between_tiles;
        // A stage takes longer to refill when all multiprocessors are loading.
        let refill = c.refill * (1.0 + c.refill_busy * fill) * (1.0 / f64::from(smem.stages) - 1.0 / steps).max(0.0);
        let latency = waves * self.steps * (refill.max(c.min_step) + queue + c.pad_latency * padding);

        let reduce = waves * (c.reduce + (c.reduce_block * cluster_k + c.reduce_row * lens[0]) * n / 64.0);
        let late_launch = if smem.prefetch_steps > 0 { c.vain_prefetch } else { c.launch };
        let launch = if is_early { c.pdl_launch } else { late_launch } + c.launch_row * m + c.doubled_wait * doubled;
        // The first steps all miss the cache, so their queues are longer.
        let stalls = c.cold_queue * self.steps.min(4.0) * queue + steps * self.multicast(fill) + self.unmerged(k_major);
        let serial = launch + stalls + if cluster_k > 1.0 { reduce } else { 0.0 } + stores;
        let prefetched = if is_early { (c.prefetch * f64::from(smem.prefetch_steps) / steps).min(1.0) } else { 0.0 };
        self.with_traffic(norm4(busy, latency), serial, bytes, prefetched)
    }

    /// The clocks of a step that would take `mma` clocks, if warps gather meanwhile. These are measured, not fitted.
    fn beside_gather(&self, mma: f64) -> f64 {
        const SLOWDOWN: f64 = 1.25;
        const CLOCKS_PER_LINE: f64 = 13.0;
        if !self.gathers() {
            return mma;
        }
        let Candidate { variant, is_swapped, .. } = *self.candidate;
        let warps = Sm90::new(variant.types.a, variant.tile).gathering_warps;
        (SLOWDOWN * mma).max(CLOCKS_PER_LINE * self.lens[usize::from(is_swapped)] / f64::from(warps))
    }

    /// The clocks of a step in which each warpgroup waits for its share of the `mma` clocks, and then adds up the sums.
    fn partial_sums(&self, inputs: InputConfig, mma: f64) -> f64 {
        let (c, [m, n, _]) = (&self.model.constants.sums, self.tile);
        if self.model.scaling.is_none() || !inputs.has_partial_sums() {
            return 0.0;
        }
        let has_columns = inputs.scales_each_step() && inputs.has_column_scales();
        let each =
            c.add + if has_columns { c.column } else { 0.0 } + if inputs.are_integers() { c.convert } else { 0.0 };
        (mma * 64.0 / m + c.wait * (n / 128.0).ceil() + n * each) / self.resident
    }

    /// The clocks that a step loses on `input`'s ragged edge. TMA takes longer over lines that it pads than over real ones.
    fn padding(&self, input: usize, TileLoad { edge_start, edge_len, .. }: TileLoad) -> f64 {
        let (c, lines) = (&self.model.constants.sm90, f64::from(edge_start + edge_len) - self.panel[input + 1] as f64);
        lines * if edge_start > 0 { c.pad_edge } else { c.pad }
    }

    /// The clocks that a step waits where many `blocks` read the same few cache lines of `input`.
    fn contention(&self, input: usize, is_k_major: bool, blocks: f64) -> f64 {
        let Self { model, candidate: &Candidate { cluster, split_k, .. }, tile: [.., k], lens, .. } = *self;
        let requests = if is_k_major { lens[input] } else { k * (lens[input] / 64.0).ceil() };
        let (c, slices) = (&model.constants.l2, model.extent[0] as f64 * f64::from(cluster[2] * split_k));
        let lines = slices * model.extent[input + 1] as f64 * k * model.sizes[0] / 128.0;
        c.queue * blocks / f64::from(cluster[1 - input]) * requests / lines.min(c.lines)
    }

    /// The clocks that the whole grid waits where k ends within a step. The L2 cache then serves each block's request
    /// for a short line on its own, and those for the same few cache lines one after another.
    fn unmerged(&self, k_major: [bool; 2]) -> f64 {
        let Self { model, candidate: &Candidate { cluster, split_k, .. }, tile: [.., k], lens, .. } = *self;
        let (c, tiles) = (&model.constants.sm90, self.blocks / f64::from(cluster[2] * split_k));
        let is_short = |i: &usize| k_major[*i] && !self.is_copied[*i] && model.depth % k > 0.0;
        let wait = |i: usize| {
            let lines =
                (model.extent[0] * model.extent[i + 1]) as f64 * (model.depth * model.sizes[0] / 128.0).min(1.0);
            tiles * lens[i] / f64::from(cluster[1 - i]) / (lines + c.short_lines)
        };
        (0..2).filter(is_short).map(wait).fold(0.0, f64::max) * c.short_queue / (1.0 + c.short_steps * self.steps)
    }

    /// The clocks that a multicast pair loses in a step, once the grid's `fill` is more than half of the GPU.
    fn multicast(&self, fill: f64) -> f64 {
        let Some(axis) = (0..2).find(|&axis| self.candidate.cluster[axis] > 1) else { return 0.0 };
        let Self { model, own: [_, exposed, ..], tile: [m, n, _], .. } = *self;
        let (c, [_, rows, cols]) = (&model.constants.cluster, model.extent);
        // Less is lost by sharing the larger input: B along axis 0, and A along axis 1.
        let lost = if rows >= cols { [c.small_b, c.large_a * m] } else { [c.large_b, c.small_a] }[axis];
        // A block that lies past C's edge has only padding to load.
        let tiles = ([rows, cols][axis] as f64 / self.tile[axis]).ceil();
        let idle = if tiles > 1.0 { c.idle * self.tile[axis] * (tiles % 2.0) / tiles.sqrt() } else { 0.0 };
        // It shows most in one wave of whole tiles.
        let share = if self.per_sm > 1.0 { c.waves } else { 1.0 } * if self.lens == [m, n] { 1.0 } else { c.ragged };
        (lost + idle) * (2.0 * fill - 1.0).max(0.0).sqrt() * exposed * share
    }

    /// The clocks to store a tile. Warps do so side by side, so a few rows take as long as 64.
    fn stores(&self) -> f64 {
        let (c, [rows, cols], is_aligned) = (&self.model.constants.sm90, self.lens, self.is_aligned[2]);
        // From tile to tile, wide unaligned rows take as long as whole runs of 64 columns.
        let cols = if !is_aligned && self.per_sm > 1.0 && cols > 64.0 { (cols / 64.0).ceil() * 64.0 } else { cols };
        let bytes = cols * self.model.sizes[if self.candidate.split_k > 1 { 2 } else { 1 }];
        self.addend(c.addend)
            * rows.max(64.0)
            * if is_aligned { bytes / c.store_rate } else { bytes / c.peeled_rate + c.peeled_row }
    }
}
