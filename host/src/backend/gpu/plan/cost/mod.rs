//! Estimates how long a candidate takes, in clocks.
//!
//! The constants were fitted to the tuner's timings, as docs/tuning.md describes. They only have to rank candidates.

mod gemv;
mod multistage;
mod sm90;
mod unaligned;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{BLOCK_THREADS, Family, REDUCE_TOGETHER, SYSTEM_BYTES, SmemLayout, Variant, reduce_groups};
use oxgemm_core::problem::{Operand, Problem};

use super::Planner;
use super::candidate::Candidate;
use super::packed::Packed;
use super::repack::Repack;
use super::smem::launches_dependents_early;
use crate::backend::gpu::props::DeviceProps;

/// One multiprocessor's share of the bandwidth in bytes a clock: of the L2 cache for the copy engine and for threads, and
/// of partial sums.
const CACHE_BYTES: [f64; 2] = [28.4, 44.5];
const PARTIAL_BYTES: f64 = 11.2;
/// The share of the multiprocessors that clusters of more than two blocks can use.
const LARGE_CLUSTERS: f64 = 0.934;
/// The fixed cost of a copy before a product, and that of a second: for 16-bit elements, where the two run together, and for
/// others.
const COPYING: f64 = 5890.0;
const COPYING_BOTH: [f64; 2] = [1030.0, 4800.0];
/// That of the kernel that adds a product's parts.
const REDUCING: f64 = 4630.0;

/// What a candidate asks of its blocks.
#[derive(Clone, Copy)]
struct Load {
    /// The steps of each, and the rows and columns of its tile that exist.
    steps: f64,
    lens: [f64; 2],
    /// Their number, and how many fall to the busiest multiprocessor.
    blocks: f64,
    turns: f64,
    /// Whether the lines of A, B and C start on 16 bytes, and whether those of A and B straddle the cache's.
    is_aligned: [bool; 3],
    straddles: [bool; 2],
    /// The multiprocessors that its clusters can use.
    multiprocessors: f64,
    takes_scratch: bool,
    /// Whether it is short and small enough to run beside the next kernel's start.
    launches_dependents_early: bool,
}

impl Load {
    /// Whether its `blocks` start while a kernel like this one runs, if a multiprocessor holds so many `side_by_side`.
    fn starts_early(&self, blocks: f64, side_by_side: f64) -> bool {
        !self.takes_scratch && 2.0 * blocks <= self.multiprocessors * side_by_side
    }
}

/// What that comes to on the busiest multiprocessor.
struct Work {
    /// The clocks that overlap with the traffic to memory, and those that do not.
    clocks: f64,
    after: f64,
    /// The share of the traffic that happens while the previous kernel ends.
    warm: f64,
    /// The bytes of A and of B that a step loads.
    bytes: [f64; 2],
}

/// The longer of two times that overlap, and a share of the shorter.
fn overlap(one: f64, other: f64, exposed: f64) -> f64 {
    one.max(other) + exposed * one.min(other)
}

/// The time of two activities that overlap, but hold each other up at random.
fn blend(one: f64, other: f64) -> f64 {
    (one * one + other * other).sqrt()
}

/// The same, where a queue between the two takes up most of that.
fn buffered(one: f64, other: f64) -> f64 {
    blend(one * one, other * other).sqrt()
}

/// What the estimates for one product share.
pub struct Model<'a> {
    props: &'a DeviceProps,
    multiprocessors: f64,
    extent: [u64; 3],
    depth: f64,
    /// Bytes in an element of the inputs, of C and of the sums.
    sizes: [f64; 3],
    /// What a plain multiply-add of the sums' type costs, where 128 of them a clock count as 1.
    weight: f64,
    /// The most that the lines of A, B and C are all aligned to, as a power of two, or zero if they have gaps.
    alignments: [u32; 3],
    /// Whether the lines of A and of B run along k.
    along_k: [bool; 2],
    /// The bytes of A, B and C together.
    bytes: f64,
}

impl<'a> Model<'a> {
    pub fn new(problem: &Problem<'_>, props: &'a DeviceProps) -> Self {
        let alignment = |operand: &Operand<'_>| {
            let pitch = operand.in_memory_order().rows.stride.unsigned_abs() * u64::from(operand.element.size());
            let is_contiguous = operand.in_memory_order().cols.is_contiguous();
            if is_contiguous { pitch.trailing_zeros().min(operand.entry_zeros()) } else { 0 }
        };
        let ([a, b], input) =
            ([&problem.a, &problem.b].map(|input| input.as_ref().unwrap_or(&problem.c)), problem.types().a);
        let is_double = matches!(input, ElementType::F64 | ElementType::C64);
        let slowness = if is_double { props.f64_ratio.max(1).into() } else { 1.0 };
        Self {
            props,
            multiprocessors: props.multiprocessors.into(),
            extent: problem.extent(),
            depth: a.cols.len as f64,
            sizes: [input, problem.c.element, input.scalar()].map(|element| element.size().into()),
            weight: slowness
                * if props.capability <= 80 { 2.0 } else { 1.0 }
                * if input.is_complex() { 4.0 } else { 1.0 },
            alignments: [a, b, &problem.c].map(alignment),
            along_k: [!a.is_column_major(), b.is_column_major()],
            bytes: [a, b, &problem.c]
                .iter()
                .map(|operand| operand.elements() as f64 * f64::from(operand.element.size()))
                .sum(),
        }
    }

    fn streaming(&self, bytes: f64) -> f64 {
        bytes / f64::from(self.props.memory_bytes)
    }

    /// The blocks with this `smem` that fit in a multiprocessor's shared memory.
    fn room_for(&self, smem: SmemLayout) -> u32 {
        (self.props.shared_bytes + SYSTEM_BYTES) / (smem.shared_bytes + SYSTEM_BYTES)
    }

    /// The bytes of A and of B that a step of depth `k` loads, as the time that they take counts them: at least `line` for
    /// each line, and `straddling` times as many if it straddles the cache's.
    fn step_bytes(&self, load: &Load, k: f64, along_k: [bool; 2], line: f64, straddling: f64) -> [f64; 2] {
        [0, 1].map(|i| {
            let (lines, len) = if along_k[i] { (load.lens[i], k) } else { (k, load.lens[i]) };
            lines * (len * self.sizes[0]).max(line) * if load.straddles[i] { straddling } else { 1.0 }
        })
    }

    /// The bytes that memory moves in vain for an input of a `panel`, when clusters have that `footprint` and a step takes a
    /// piece of so many lines by so many values of k.
    fn wasted(&self, input: usize, panel: [u64; 3], footprint: [f64; 2], [across, k]: [f64; 2]) -> f64 {
        let [entries, side, other] = [0, 1 + input, 2 - input].map(|axis| panel[axis] as f64);
        // Some of what several clusters read comes twice, and short pieces of long lines come slowly.
        let again = if other > footprint[1 - input] { 0.0264 * side * self.depth * self.sizes[0] } else { 0.0 };
        let (lines, pieces) = if self.along_k[input] { (side, self.depth / k) } else { (self.depth, side / across) };
        entries * (again + 14.2 * lines * (pieces.ceil() - 1.0))
    }

    /// The copies of the indirect path. A's is repeated for each column of panels, unless it stays whole.
    pub fn copying(&self, repack: &Repack) -> f64 {
        let [entries, down, across, _] = repack.tiling.counts().map(|count| count as f64);
        let [a, b] = repack.copy_bytes.map(|bytes| bytes as f64);
        let bytes = entries * (a * if down > 1.0 { down * across } else { 1.0 } + b * across);
        let second = if a.min(b) > 0.0 { COPYING_BOTH[usize::from(self.sizes[0] > 2.0)] } else { 0.0 };
        if bytes == 0.0 { 0.0 } else { entries * down * across * (COPYING + second) + self.streaming(2.0 * bytes) }
    }

    /// The product itself, and the sum of its parts.
    pub fn multiplying(&self, candidate: &Candidate, repack: &Repack) -> f64 {
        let (variant, load) = (candidate.variant, &self.load(candidate, repack));
        let Work { clocks, after, warm, bytes } = match (variant.multistage(), variant.family) {
            (Some(multistage), _) => self.multistage(variant, multistage, load),
            (_, Family::Sm90) => self.sm90(candidate, load),
            (_, Family::Unaligned) => self.unaligned(candidate, load),
            _ => self.gemv(variant, load),
        };
        let panels = repack.tiling.count() as f64;
        let memory = self.memory(candidate, load, repack.panel(), self.bytes / panels);
        let traffic = buffered(memory * (1.0 - warm), self.cache(candidate, load, bytes));
        panels * ((blend(clocks, traffic) + after).max(memory) + self.reducing(candidate.split_k, repack.panel()))
    }

    fn load(&self, candidate: &Candidate, repack: &Repack) -> Load {
        let Candidate { variant, cluster: [.., cluster_k], split_k } = *candidate;
        let in_scratch = [repack.copy_bytes[0] > 0, repack.copy_bytes[1] > 0, split_k > 1];
        let blocks = candidate.tiles(repack.panel()) as f64 * f64::from(split_k * candidate.cluster_len());
        let steps = (self.depth / f64::from(variant.tile[2] * cluster_k * split_k)).ceil();
        let multiprocessors = self.multiprocessors * if cluster_k > 2 { LARGE_CLUSTERS } else { 1.0 };
        Load {
            steps,
            lens: [0, 1].map(|axis| repack.panel()[axis + 1].min(variant.tile[axis].into()) as f64),
            blocks,
            turns: (blocks / multiprocessors).ceil(),
            is_aligned: [0, 1, 2].map(|i| in_scratch[i] || self.alignments[i] >= 4),
            straddles: [0, 1].map(|i| !in_scratch[i] && self.alignments[i] < 7),
            multiprocessors,
            takes_scratch: in_scratch.contains(&true),
            launches_dependents_early: launches_dependents_early(self.props, blocks as u32, steps as u32),
        }
    }

    /// The time that memory takes over a `panel` of so many `bytes`.
    fn memory(&self, candidate: &Candidate, load: &Load, panel: [u64; 3], bytes: f64) -> f64 {
        let (footprint, k) = (candidate.footprint().map(f64::from), f64::from(candidate.variant.tile[2]));
        let wasted = [0, 1].map(|input| self.wasted(input, panel, footprint, [load.lens[input], k]));
        // Very many parts read too many places at once.
        let scattering = if candidate.split_k > 1 && load.turns > 2.0 { 1.15 } else { 1.0 };
        0.918 * scattering * self.streaming(bytes + wasted[0] + wasted[1])
    }

    /// The time that the L2 cache takes, where each step loads so many `bytes` of A and of B.
    fn cache(&self, candidate: &Candidate, load: &Load, [a, b]: [f64; 2]) -> f64 {
        // Requests for a line that come at the same time are often merged, so a pair saves little where many clusters read
        // it. That holds less once blocks are out of step, and for lines that straddle the cache's.
        let each = |input: usize, merging: f64| {
            let readers = self.extent[2 - input].div_ceil(candidate.footprint()[1 - input].into()).min(24);
            let in_step = if load.turns > 1.0 { 0.322 } else { 1.0 } * if load.straddles[input] { 0.148 } else { 1.0 };
            let own = if candidate.cluster[1 - input] > 1 { 0.591 } else { 1.0 };
            own / (1.0 + merging * in_step * (readers - 1) as f64)
        };
        let slicing = if candidate.cluster[2] * candidate.split_k > 1 { 1.19 } else { 1.0 };
        let bytes = slicing * (a * each(0, 0.0762) + b * each(1, 0.0999));
        let rate = self.multiprocessors * CACHE_BYTES[usize::from(candidate.variant.family != Family::Sm90)];
        load.blocks * load.steps * bytes / rate
    }

    /// The sum of a `panel`'s `split_k`. Only the kernel for `f32` has a tile that suits few parts of a large C.
    fn reducing(&self, split_k: u32, panel: [u64; 3]) -> f64 {
        let ([.., sum], split_k) = (self.sizes, f64::from(split_k));
        let bytes = panel.map(|len| len as f64).iter().product::<f64>() * sum / self.multiprocessors;
        let each_byte = split_k / PARTIAL_BYTES + if sum > 4.0 { 1.11 } else { 0.274 };
        if split_k > 1.0 { REDUCING + bytes * each_byte + 11.4 * split_k } else { 0.0 }
    }

    /// A product on the kernel for tiny matrices.
    pub fn packing(&self, variant: &Variant, packed: &Packed) -> f64 {
        let (slabs, [m, n, _]) = (f64::from(packed.packing.slabs), variant.tile.map(f64::from));
        let items = slabs * packed.packing.threads.iter().map(|len| f64::from(len.value())).product::<f64>();
        let each = |(units, is_wide): (u32, bool)| f64::from(units) * if is_wide { 0.74 } else { 0.696 };
        let moving = slabs * packed.units().into_iter().map(each).sum::<f64>();
        let steps = |threads: u32| (items / f64::from(threads)).ceil() * self.depth * self.weight * m * n / 16.0;
        let turns = (packed.tiles(self.extent) as f64 / self.multiprocessors).ceil();
        let working = turns * (220.0 + 4.78 * steps(32) + moving);
        let waves = (turns / f64::from(variant.resident_blocks)).ceil();
        let waiting = waves * (1980.0 + 63.1 * steps(BLOCK_THREADS) + moving);
        overlap(working + waiting, self.streaming(self.bytes), 0.0388) + 3130.0
    }
}

/// The work of a sum, unless the candidate cannot take it: the elements of its tiles, by what each costs.
///
/// A trip through shared memory doubles that, but repays it on a transposed input. The packed kernel costs more again, but
/// has no tiles that are mostly empty.
pub fn summing(candidate: &Candidate, problem: &Problem<'_>, planner: &Planner) -> Option<u64> {
    let (variant, extent) = (candidate.variant, problem.extent());
    let [m, n, _] = variant.tile;
    let each = match variant.family {
        Family::Reduce => {
            // A wave starts, and then goes to memory a few times.
            let trips = candidate.split_k.div_ceil(reduce_groups(variant.types.a, [m, n]) * REDUCE_TOGETHER);
            return Some(
                candidate.tiles(extent).div_ceil((2 * planner.props.multiprocessors).into()) * u64::from(2 + trips),
            );
        }
        Family::Packed => {
            let packed = Packed::new(problem, variant, planner)?;
            let is_wide = packed.units().iter().all(|&(units, is_wide)| is_wide || units == 0);
            let tile =
                u64::from(packed.packing.tile().iter().product::<u32>().max(1024)) * if is_wide { 12 } else { 20 };
            return Some(packed.tiles(extent).saturating_mul(tile));
        }
        Family::Realign => 1,
        Family::Stream if [&problem.a, &problem.b].into_iter().flatten().any(Operand::is_column_major) => 32,
        Family::Stream => 4,
        _ => 8,
    };
    Some(candidate.tiles(extent).saturating_mul(u64::from(m * n * each)))
}
