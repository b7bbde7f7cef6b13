//! Estimates how long a candidate takes, in clocks. The estimates only have to rank candidates.

mod constants;
mod decode;
mod features;
mod gemv;
pub mod hook;
mod multistage;
mod network;
mod sm90;
mod unaligned;
mod weights;

use oxgemm_core::kernel::{
    Access, BLOCK_THREADS, Family, InputConfig, REDUCE_TOGETHER, RoutingConfig, SYSTEM_BYTES, SmemLayout, Variant,
    reduce_groups,
};
use oxgemm_core::problem::{Operand, Problem, ScalarArg};
use oxgemm_core::{ElementType, Types};

use self::constants::Constants;
use self::network::Network;
use self::weights::WeightCost;
use super::candidate::rows_of_triangle;
use super::quantize::QuantizeTiling;
use super::{Candidate, DeviceProps, Packed, Planner, Repack, Scaling, access, routing};

/// What the estimates for one product share.
#[derive(Clone, Copy)]
pub struct Model<'a> {
    constants: &'a Constants,
    props: DeviceProps,
    extent: [u64; 3],
    /// Whether its entries stand for groups, and which lists of rows it has.
    has_groups: bool,
    lists: RoutingConfig,
    /// The rows of a triangle of C whose other tiles can be skipped.
    triangle_rows: Option<u64>,
    depth: f64,
    types: Types,
    output: ElementType,
    /// Bytes in an element of the inputs, of C and of the accumulators, in all of A, B and C, and in B alone.
    sizes: [f64; 3],
    bytes: f64,
    b_bytes: f64,
    /// What a plain multiply-add costs, where 128 of them a clock count as 1.
    fma_cost: f64,
    /// The most that the lines of A, B and C are all aligned to, as a power of two, or zero if they have gaps.
    alignments: [u32; 3],
    k_major: [bool; 2],
    uses_beta: bool,
    is_gated: bool,
    /// Whether the sm90 kernel can store asynchronously: as it is, and with its inputs swapped.
    stores_async: [bool; 2],
    /// The instructions that activate and round a result, if it is stored so and if not.
    post_ops: [f64; 2],
    scaling: Option<Scaling>,
    weights: Option<WeightCost>,
}

/// What a candidate asks of its blocks.
#[derive(Clone, Copy)]
struct Grid<'a> {
    model: Model<'a>,
    candidate: &'a Candidate,
    repack: &'a Repack,
    /// The entries, rows and columns of the product in a panel, and whether each of its inputs is a copy.
    panel: [u64; 3],
    is_copied: [bool; 2],
    /// The kernel's own constants.
    own: [f64; 4],
    /// A block's tile, the rows and columns of it that exist, and its steps along k.
    tile: [f64; 3],
    lens: [f64; 2],
    steps: f64,
    /// The blocks, the multiprocessors that clusters can use, how many fall to the busiest, and how many it holds.
    blocks: f64,
    usable_sms: f64,
    per_sm: f64,
    resident: f64,
    /// Whether the lines of A, B and C start on 16 bytes, and whether those of A and B straddle cache lines.
    is_aligned: [bool; 3],
    straddles: [bool; 2],
}

/// The longer of two times that overlap, and a share of the shorter.
fn overlap(one: f64, other: f64, exposed: f64) -> f64 {
    one.max(other) + exposed * one.min(other)
}

/// The time of two activities that overlap, but stall each other at random.
fn norm2(one: f64, other: f64) -> f64 {
    (one * one + other * other).sqrt()
}

/// The same, where a queue between the two absorbs most stalls.
fn norm4(one: f64, other: f64) -> f64 {
    norm2(one * one, other * other).sqrt()
}

impl Model<'_> {
    pub fn new(problem: &Problem<'_>, &props: &DeviceProps) -> Self {
        let alignment = |operand: &Operand<'_>| {
            let Operand { rows, cols, element, .. } = operand.in_memory_order();
            let pitch = rows.stride.unsigned_abs() * u64::from(element.size());
            if cols.is_contiguous() { pitch.trailing_zeros().min(operand.entry_zeros()) } else { 0 }
        };
        let (types, c) = (problem.types(), &problem.c);
        let [a, b] = [&problem.a, &problem.b].map(|input| input.as_ref().unwrap_or(c));
        let ratio = if matches!(types.a, ElementType::F64 | ElementType::C64) { props.f64_ratio.max(1) } else { 1 };
        let fma_cost = ratio * if props.capability <= 80 { 2 } else { 1 } * if types.a.is_complex() { 4 } else { 1 };
        let (uses_beta, bytes) =
            (problem.beta != ScalarArg::ZERO, |it: &Operand<'_>| it.elements() as f64 * f64::from(it.element.size()));
        let weights = problem.weights.map(WeightCost::of);
        // These are counted, not fitted. A multiply-add in `f64` takes longer.
        let activation = if problem.post_ops.activation.is_some() { [12.0, 36.0 * f64::from(ratio)] } else { [0.0; 2] };
        let rounding = if problem.post_ops.rng.is_some() { 30.0 } else { 0.0 };
        let (extent, rows) = (routing::likely_extent(problem), problem.extent()[1]);
        // Lists leave some rows of A and C alone, and some entries of B.
        let share = |used: u64, all: u64| (used as f64 / all as f64).min(1.0);
        let b_bytes = bytes(b) * share(extent[0], b.batch.entries()) * weights.map_or(1.0, |it| it.bytes);
        Self {
            constants: Constants::FITTED,
            props,
            extent,
            has_groups: problem.groups().is_some(),
            lists: RoutingConfig::of(&problem.routing),
            triangle_rows: rows_of_triangle(problem),
            depth: a.cols.len as f64,
            types,
            output: c.element,
            sizes: [types.a, c.element, types.accumulator].map(|element| element.size().into()),
            bytes: bytes(a) * share(rows, a.rows.len)
                + b_bytes
                + bytes(c) * share(rows, c.rows.len) * if uses_beta { 2.0 } else { 1.0 },
            b_bytes,
            fma_cost: fma_cost.into(),
            alignments: [a, b, c].map(alignment),
            k_major: [!a.is_column_major(), b.is_column_major()],
            uses_beta,
            is_gated: problem.post_ops.gate.is_some(),
            stores_async: [false, true]
                .map(|is_swapped| access::async_store(problem, is_swapped, Access::Tma).is_some()),
            post_ops: activation.map(|instructions| instructions + rounding),
            scaling: Scaling::of(problem),
            weights,
        }
    }

    /// The best of some `choices`, each with its estimate.
    pub fn pick(&self, choices: Vec<((Candidate, Repack), f64)>) -> Option<(Candidate, Repack)> {
        let factor = |(candidate, repack): &_, clocks| self.correction(&network::TRAINED, candidate, repack, clocks);
        let is_corrected = self.is_corrected() && choices.len() > 1;
        network::pick(choices, |choice, clocks| if is_corrected { factor(choice, clocks) } else { 1.0 })
    }

    /// Whether the network corrects the estimates. It knows one GPU, and nothing of weights or lists.
    fn is_corrected(&self) -> bool {
        self.props.is_whole_hopper() && self.weights.is_none() && self.lists == RoutingConfig::default()
    }

    /// What a candidate's estimate of `clocks` is then multiplied by.
    fn correction(&self, network: &Network, candidate: &Candidate, repack: &Repack, clocks: f64) -> f64 {
        // A swapped kernel has several widths and takes half as long again to compile, so it loses near ties.
        // The network has seen no gate, which slows it by a tenth.
        let handicap = if candidate.is_swapped { [1.015, 1.1][usize::from(self.is_gated)] } else { 1.0 };
        handicap * network.factor(&self.features(candidate, repack, clocks))
    }

    /// That of the product with its inputs swapped.
    fn swapped(&self) -> Self {
        let Self { extent: [entries, rows, cols], alignments: [a, b, c], k_major, .. } = *self;
        Self { extent: [entries, cols, rows], alignments: [b, a, c], k_major: [k_major[1], k_major[0]], ..*self }
    }

    /// The blocks with this `smem` that fit in a multiprocessor's shared memory.
    fn occupancy(&self, smem: SmemLayout) -> f64 {
        ((self.props.shared_bytes + SYSTEM_BYTES) / (smem.shared_bytes + SYSTEM_BYTES)).into()
    }

    /// The copies to scratch. A's is repeated for each column of panels, unless it stays whole.
    pub fn copying(&self, repack: &Repack) -> f64 {
        let (c, [entries, down, across, _]) = (&self.constants.repack, repack.tiling.counts().map(|it| it as f64));
        let [a, b] = repack.copy_bytes.map(|bytes| bytes as f64);
        let bytes = entries * (a * if down > 1.0 { down * across } else { 1.0 } + b * across);
        // Two copies of 16-bit inputs share a launch.
        let second = if self.types.a.is_half() { c.joined } else { c.second };
        let launches = entries * down * across * (c.launch + if a.min(b) > 0.0 { second } else { 0.0 });
        let of_b = entries * across * b;
        let (copied, unpacking) = self.weights.map_or((bytes, 0.0), |it| (bytes - of_b, self.unpacking(it, of_b)));
        if bytes == 0.0 { 0.0 } else { launches + unpacking + 2.0 * copied / f64::from(self.props.memory_bytes) }
    }

    fn grid<'g>(&'g self, candidate: &'g Candidate, repack: &'g Repack) -> Grid<'g> {
        let Candidate { variant, cluster: [.., cluster_k], split_k, is_swapped, .. } = *candidate;
        let (model, panel) =
            (if is_swapped { self.swapped() } else { *self }, candidate.product_extent(repack.panel()));
        let unpacked = self.weights.filter(|_| !variant.has_weights()).map_or(0.0, |it| self.sizes[0] - it.bytes);
        let model = Model { bytes: model.bytes + unpacked * (repack.copy_bytes[1] as f64 / self.sizes[0]), ..model };
        let is_copied = [0, 1].map(|input| repack.copy_bytes[input ^ usize::from(is_swapped)] > 0);
        let in_scratch = [is_copied[0], is_copied[1], split_k > 1];
        let blocks =
            candidate.likely_tiles(repack.panel(), self.has_groups) * f64::from(split_k * candidate.cluster_len());
        let blocks = blocks * candidate.share_of_tiles(self.triangle_rows);
        let usable_sms = f64::from(self.props.multiprocessors_in_clusters(cluster_k));
        Grid {
            model,
            candidate,
            repack,
            panel,
            is_copied,
            own: self.constants.kernels[variant.index()],
            tile: candidate.tile().map(f64::from),
            lens: [0, 1].map(|axis| panel[axis + 1].min(candidate.tile()[axis].into()) as f64),
            steps: (self.depth / f64::from(variant.tile[2] * cluster_k * split_k)).ceil(),
            blocks,
            usable_sms,
            per_sm: (blocks / usable_sms).ceil(),
            resident: variant.resident_blocks.into(),
            is_aligned: [0, 1, 2].map(|i| in_scratch[i] || model.alignments[i] >= 4),
            straddles: [0, 1].map(|i| !in_scratch[i] && model.alignments[i] < 7),
        }
    }

    /// The product itself, and the reduction of a split k. With groups, it also counts skewed routing.
    pub fn multiplying(&self, candidate: &Candidate, repack: &Repack) -> f64 {
        let likely = self.multiplying_evenly(candidate, repack);
        // Where weights are decoded, a wider tile slows the likely routing by a tenth or more.
        if !self.has_groups || self.weights.is_some() || self.extent[0] * self.extent[1] <= routing::FEW_ROWS {
            return likely;
        }
        let (extent, mut repack) = (routing::in_one_group(self.extent), *repack);
        repack.tiling.panel_len[..3].copy_from_slice(&extent);
        repack.tiling.extent = repack.tiling.panel_len;
        let bytes = self.bytes - self.b_bytes * (1.0 - 1.0 / self.extent[0] as f64);
        let skewed = Self { extent, has_groups: false, bytes, ..*self };
        routing::hedged_time(likely, skewed.multiplying_evenly(candidate, &repack))
    }

    /// The same where all entries are alike.
    fn multiplying_evenly(&self, candidate: &Candidate, repack: &Repack) -> f64 {
        let (Candidate { variant, split_k, .. }, grid) = (*candidate, self.grid(candidate, repack));
        let (panel, sms) = (grid.panel, f64::from(self.props.multiprocessors));
        let product = match (self.weights.filter(|_| variant.has_weights()), variant.multistage(), variant.family) {
            (Some(cost), ..) => grid.with_weights(cost),
            (_, Some(multistage), _) => grid.multistage(multistage),
            (.., Family::Sm90) => grid.sm90(),
            (.., Family::Decode) => grid.decode(),
            (.., Family::Unaligned) => grid.unaligned(),
            _ => grid.gemv(),
        };
        // Wider accumulators have other reduction tiles, so their stores are fitted apart.
        let (c, elements) = (&self.constants.reduce, panel.map(|len| len as f64).iter().product::<f64>() / sms);
        let store = if self.types.accumulator == ElementType::F32 { c.store_f32 } else { c.store };
        let reduction = |splits: f64| elements * self.sizes[2] * (splits / c.load_rate + store) + c.split * splits;
        let post_ops = |elements: f64| elements * self.post_ops[usize::from(!grid.stores_async())] / 128.0;
        let epilogue = match split_k {
            1 => post_ops(grid.per_sm * grid.lens[0] * grid.lens[1] / f64::from(candidate.cluster[2])),
            _ => c.launch + reduction(split_k.into()) + post_ops(elements),
        };
        repack.tiling.count() as f64 * (product + epilogue)
    }

    /// A product on the kernel for tiny matrices.
    pub fn packing(&self, variant: &'static Variant, packed: &Packed) -> f64 {
        let (c, [scale, ..]) = (&self.constants.tiny, self.constants.kernels[variant.index()]);
        let (slabs, [m, n, _]) = (f64::from(packed.packing.slabs), variant.tile.map(f64::from));
        let items = slabs * packed.packing.threads.iter().map(|len| f64::from(len.value())).product::<f64>();
        let each = |(units, is_wide): (u32, bool)| f64::from(units) * if is_wide { c.vector } else { c.scalar };
        let copies = slabs * packed.units().into_iter().map(each).sum::<f64>();
        let steps = |threads: u32| (items / f64::from(threads)).ceil() * self.depth * self.fma_cost * m * n / 16.0;
        let per_sm = (packed.tiles(self.extent) as f64 / f64::from(self.props.multiprocessors)).ceil();
        let busy = per_sm * (c.block + scale * c.step * steps(32) + copies);
        let waves = (per_sm / f64::from(variant.resident_blocks)).ceil();
        let latency = waves * (c.wave + c.step_latency * steps(BLOCK_THREADS) + copies);
        overlap(busy + latency, self.bytes / f64::from(self.props.memory_bytes), c.exposed) + c.launch
    }
}

impl Grid<'_> {
    /// `inputs`, with how it scales any 8-bit ones.
    fn scaled(&self, inputs: InputConfig) -> InputConfig {
        Scaling::config(self.model.scaling, self.candidate, inputs)
    }

    /// Whether the kernel gathers for itself.
    fn gathers(&self) -> bool {
        self.model.lists.gathers() && !self.repack.gathers
    }

    /// Whether its results leave while the next tile is multiplied.
    fn stores_async(&self) -> bool {
        access::may_store_async(self.candidate, self.model.output)
            && self.model.stores_async[usize::from(self.candidate.is_swapped)]
    }

    /// What reading C's old value multiplies the time to store it by, where it `costs` so much.
    fn addend(&self, costs: f64) -> f64 {
        if self.model.uses_beta && self.candidate.split_k == 1 { 1.0 + costs } else { 1.0 }
    }

    /// The kernel's time, where the busiest multiprocessor takes `clocks` beside the traffic to memory and `serial`
    /// ones apart from it, a step loads `bytes`, and a share is `prefetched` while the previous kernel ends.
    fn with_traffic(&self, clocks: f64, serial: f64, bytes: [f64; 2], prefetched: f64) -> f64 {
        let dram = self.dram(self.panel, self.model.bytes / self.repack.tiling.count() as f64);
        (norm2(clocks, norm4(dram * (1.0 - prefetched), self.l2(bytes))) + serial).max(dram)
    }

    /// Whether PDL starts its `blocks` while a kernel like this one runs, if a multiprocessor holds `resident` of them.
    fn starts_early(&self, blocks: f64, resident: f64) -> bool {
        self.candidate.split_k == 1 && self.repack.bytes() == 0 && 2.0 * blocks <= self.usable_sms * resident
    }

    /// The bytes of A and of B that a step loads, as the time that they take counts them: at least `line` for each
    /// line, and `straddle` times as many if it straddles cache lines.
    fn step_bytes(&self, k_major: [bool; 2], line: f64, straddle: f64) -> [f64; 2] {
        [0, 1].map(|i| {
            let (lines, len) = if k_major[i] { (self.lens[i], self.tile[2]) } else { (self.tile[2], self.lens[i]) };
            lines * (len * self.model.sizes[0]).max(line) * if self.straddles[i] { straddle } else { 1.0 }
        })
    }

    /// The time that DRAM takes over a `panel` of so many `bytes`.
    fn dram(&self, panel: [u64; 3], bytes: f64) -> f64 {
        let Model { depth, k_major, sizes, constants: Constants { dram: c, .. }, .. } = self.model;
        // Some of what several clusters read comes twice, and short pieces of long lines come slowly.
        let wasted = |i: usize| {
            let (side, is_shared) = (panel[1 + i] as f64, panel[2 - i] > self.candidate.footprint()[1 - i].into());
            let reread = if is_shared { c.reread * side * depth * sizes[0] } else { 0.0 };
            let (lines, pieces) = if k_major[i] { (side, depth / self.tile[2]) } else { (depth, side / self.lens[i]) };
            panel[0] as f64 * (reread + c.piece * lines * (pieces.ceil() - 1.0))
        };
        // Very many splits read too many places at once.
        let scatter = if self.candidate.split_k > 1 && self.per_sm > 2.0 { c.scatter } else { 1.0 };
        c.scale * scatter * ((bytes + wasted(0) + wasted(1)) / f64::from(self.model.props.memory_bytes))
    }

    /// The time that the L2 cache takes, where each step loads so many bytes of A and of B.
    fn l2(&self, [a, b]: [f64; 2]) -> f64 {
        let (c, &Candidate { variant, cluster, split_k, .. }) = (&self.model.constants.l2, self.candidate);
        // Simultaneous requests for a line are often merged, so multicast saves little where many clusters read it.
        // That holds less once blocks are out of step, and for lines that straddle cache lines.
        let each = |i: usize, merge: f64| {
            let readers = self.model.extent[2 - i].div_ceil(self.candidate.footprint()[1 - i].into()) as f64;
            let sync = if self.per_sm > 1.0 { c.drift } else { 1.0 } * if self.straddles[i] { c.straddle } else { 1.0 };
            let share = if cluster[1 - i] > 1 { c.multicast } else { 1.0 };
            share / (1.0 + merge * sync * (readers.min(c.readers) - 1.0))
        };
        let split = if cluster[2] * split_k > 1 { c.split } else { 1.0 };
        let rate = if variant.family == Family::Sm90 { c.tma_rate } else { c.rate };
        let bytes = split * (a * each(0, c.merge_a) + b * each(1, c.merge_b));
        self.blocks * self.steps * bytes / (f64::from(self.model.props.multiprocessors) * rate)
    }
}

/// The work of a GEAM, unless the candidate cannot take it: the elements of its tiles, by an unfitted rank of kernels.
///
/// A trip through shared memory doubles that, but repays it on a transposed input. The packed kernel costs more again,
/// but has no tiles that are mostly empty.
pub fn summing(candidate: &Candidate, problem: &Problem<'_>, planner: &Planner) -> Option<u64> {
    let (variant @ &Variant { tile: [m, n, _], .. }, extent) = (candidate.variant, problem.extent());
    let tiles = candidate.tiles(extent);
    let (count, each) = match variant.family {
        Family::Reduce => {
            // A wave starts, and then goes to memory a few times.
            let trips = candidate.split_k.div_ceil(reduce_groups(variant.types.a, [m, n]) * REDUCE_TOGETHER);
            (tiles.div_ceil((2 * planner.props.multiprocessors).into()), 2 + trips)
        }
        Family::Packed => {
            let packed = Packed::new(problem, variant, planner)?;
            let is_wide = packed.units().iter().all(|&(units, is_wide)| is_wide || units == 0);
            let elements = packed.packing.tile().iter().product::<u32>().max(1024);
            (packed.tiles(extent), elements * if is_wide { 12 } else { 20 })
        }
        Family::Quantize => (QuantizeTiling::of(problem)?.0.count(extent)?, 1),
        Family::Realign | Family::Unpack | Family::Reorder | Family::Gather | Family::Triangular => (tiles, m * n),
        Family::Stream if problem.a.iter().chain(&problem.b).any(Operand::is_column_major) => (tiles, 32 * m * n),
        Family::Stream => (tiles, 4 * m * n),
        _ => (tiles, 8 * m * n),
    };
    Some(count.saturating_mul(each.into()))
}
