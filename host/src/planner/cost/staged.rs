//! What a multiprocessor does with the `Hopper`, `Mma` and `Dot` kernels.

use oxgemm_core::variants::{Family, Variant};

use super::{Candidate, Load, Model, Work, overlap};

/// The clocks for the two partial sectors at the ends of a tile's row.
const RAGGED_ENDS: f64 = 8.84;
/// The clocks that a stage of the Hopper kernel takes to come round again, alone, and in a pair that shares
/// the larger input or else the smaller.
const LAP: [f64; 3] = [2660.0, 450.0, 1670.0];
/// The clocks that partners lose in a step, for each line that they share. That shows most in short steps.
const PAIRING: f64 = 0.0439;
/// The clocks lost by starting only once the previous kernel has ended.
const STARTING: f64 = 491.0;

/// What one multiprocessor does with a family's kernel.
struct Rates {
    /// In a clock: multiply-adds, bytes loaded, and bytes stored in rows that are aligned and that are not.
    multiply_adds: f64,
    loaded: f64,
    stored: [f64; 2],
    /// The fewest bytes that a line of an input counts as, and the factor if it straddles the cache's.
    line: f64,
    straddling: f64,
    /// The shares that do not overlap: of loading with multiplying, and of waiting with work.
    exposed: [f64; 2],
    /// The clocks for a launch, and those that it takes more if the next one cannot start beside it.
    launch: f64,
    late: f64,
}

impl Rates {
    #[rustfmt::skip]
    fn of(family: Family) -> Self {
        let [multiply_adds, loaded, aligned, ragged, line, straddling, loading, waiting, launch, late] = match family {
            Family::Hopper => [2720.0, 146.0, 96.1, 21.1, 57.8, 1.43, 0.019, 1.0, 1520.0, 702.0],
            Family::Mma => [885.0, 27.8, 388.0, 1650.0, 12.0, 1.03, 0.0497, 1.0, 1010.0, 16.1],
            _ => [64.0, 226.0, 61.0, 41.9, 57.8, 1.07, 1.0, 0.737, 691.0, 241.0],
        };
        let (stored, exposed) = ([aligned, ragged], [loading, waiting]);
        Self { multiply_adds, loaded, stored, line, straddling, exposed, launch, late }
    }
}

impl Model<'_> {
    /// A wide tile loads less for each multiply-add, and a pair shares some loads. A narrow tile wastes less at ragged
    /// edges, leaves fewer multiprocessors idle in the last wave, and has less left to store at the very end.
    pub(super) fn staged(&self, candidate: &Candidate, load: &Load) -> Work {
        let (Candidate { variant, cluster, parts }, Load { steps, lens, blocks, turns, .. }) = (*candidate, *load);
        let (rates, is_hopper) = (Rates::of(variant.family), variant.family == Family::Hopper);
        let ([m, n, k], [input, output, sum]) = (variant.tile.map(f64::from), self.sizes);
        let (sharers, resident) = (f64::from(cluster[2]), f64::from(variant.resident_blocks));

        let along_k = self.along_k.map(|along_k| along_k || variant.rounds_to_tf32());
        let bytes @ [a, b] = self.step_bytes(load, k, along_k, rates.line, rates.straddling);
        let multiplying =
            m * n * k * if variant.family == Family::Dot { self.weight } else { input / 2.0 } / rates.multiply_adds;
        let working = steps * overlap(multiplying, (a + b) / rates.loaded, rates.exposed[0]);
        // Warps store side by side, so a few rows take as long as 64.
        let is_ragged = !load.is_aligned[2];
        let row = lens[1] * if parts > 1 { sum } else { output } / rates.stored[usize::from(is_ragged)];
        let ends = if is_ragged && variant.family != Family::Dot { RAGGED_ENDS } else { 0.0 };
        let storing = lens[0].max(m.min(64.0)) / sharers * (row + ends);
        // The Hopper kernel stores a tile while it multiplies the next, so only its last shows.
        let (tile, last) = if is_hopper { (working.max(storing), storing) } else { (working + storing, 0.0) };

        let (waves, threads) = ((turns / resident).ceil(), f64::from(variant.threads));
        let (starting, waiting) = match variant.family {
            Family::Hopper => {
                (self.hopper_start(variant, load, along_k), steps * self.hopper_step(candidate, load, along_k))
            }
            // Few warps start sooner, but take longer to store a tile.
            Family::Mma => (490.0 * threads / 256.0, steps * (818.0 + 298.0 * k / 64.0) + 2480.0 * n / threads),
            _ => (6.88 * threads / n, steps * (1730.0 + 0.547 * self.dot_lines(n, k) * turns.min(resident))),
        };
        let clocks = overlap(turns * (tile + starting), waves * waiting, rates.exposed[1]) + rates.launch;

        let meeting = if sharers > 1.0 { waves * (542.0 + (76.0 * sharers + 6.03 * lens[0]) * n / 64.0) } else { 0.0 };
        let shared = if cluster[0] > 1 { n } else { m * f64::from(cluster[1] - 1) };
        let pairing = steps * PAIRING * shared * 128.0 * 64.0 / (m * n);
        let starts_early = 2.0 * blocks <= self.multiprocessors * resident && parts == 1 && !load.follows_copies;
        // Blocks that start early go where there is room, so some may double up.
        let crowding = if is_hopper && 2.0 * blocks > self.multiprocessors { 5.84 * working.min(489.0) } else { 0.0 };
        let starting =
            if load.admits_early { 0.0 } else { rates.late + if starts_early { crowding } else { STARTING } };
        Work { clocks, bytes, after: last + meeting + pairing + starting }
    }

    /// The place of `cluster` in [`LAP`].
    fn pairing(&self, cluster: [u32; 3]) -> usize {
        match cluster {
            [1, 1, _] => 0,
            [_, sharers_of_a, _] => 1 + usize::from((sharers_of_a > 1) != (self.extent[1] > self.extent[2])),
        }
    }

    /// The clocks that the Hopper kernel takes to start a tile. The copy engine is slow to pad a k of less than a step.
    fn hopper_start(&self, variant: &Variant, load: &Load, along_k: [bool; 2]) -> f64 {
        let tile @ [_, n, k] = variant.tile.map(f64::from);
        let padding = |i: usize| if along_k[i] { 7.72 * load.lens[i] } else { 2.77 * k * (tile[i] / 64.0).ceil() };
        115.0 + 331.0 * n / 64.0 + (1.0 - self.depth / k).max(0.0) * (padding(0) + padding(1))
    }

    /// The clocks that the Hopper kernel waits for a step's loads.
    fn hopper_step(&self, candidate: &Candidate, load: &Load, along_k: [bool; 2]) -> f64 {
        let Candidate { variant, cluster, parts } = *candidate;
        let ([m, n, k], resident) = (variant.tile.map(f64::from), f64::from(variant.resident_blocks));
        let stages = 1600.0 / resident / (if self.along_k[0] { load.lens[0] } else { m } + n);
        // The copy engine takes longer over lines that it pads than over real ones. A's box shrinks to the rows that exist.
        let padding = |i: usize| match (self.extent[i + 1], u64::from(candidate.footprint()[i])) {
            (len, side) if len > side => 0.395 * (len.next_multiple_of(side) - len) as f64,
            (len, side) if along_k[i] => i as f64 * 1.16 * (side - len) as f64,
            (len, side) => 2.55 * (side - len) as f64,
        };
        // Many blocks that read the same few lines of the cache queue up for them.
        let queue = |i: usize| {
            let readers = load.blocks.min(self.multiprocessors * resident) / f64::from(cluster[1 - i]);
            let each = if along_k[i] { 0.317 * load.lens[i] } else { 0.408 * k * (load.lens[i] / 64.0).ceil() };
            let slices = self.extent[0] as f64 * f64::from(cluster[2] * parts);
            readers * each / (slices * self.extent[i + 1] as f64 * k * self.sizes[0] / 128.0).min(23.9)
        };
        (LAP[self.pairing(cluster)] / stages).max(180.0) + padding(0) + padding(1) + queue(0).max(queue(1))
    }

    /// The lines of the cache that the `Dot` kernel's loads touch in a step, with a tile of `n` by `k`.
    fn dot_lines(&self, n: f64, k: f64) -> f64 {
        let (k, groups) = (k.min(self.depth), 256.0 / n);
        // The values of k, and the columns, that a warp loads at once.
        let [depths, cols] = if self.along_k[1] { [groups, 32.0 / groups] } else { [(32.0 / n).max(1.0), n.min(32.0)] };
        let lines = |input: usize, across: f64| {
            let (lines, pitch) =
                if self.along_k[input] { (across, self.depth) } else { (depths, self.extent[input + 1] as f64) };
            (lines * (pitch * self.sizes[0] / 128.0).min(1.0)).ceil()
        };
        k * n / 32.0 * (lines(0, 1.0) + lines(1, cols))
    }
}
