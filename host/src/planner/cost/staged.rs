//! What a multiprocessor does with the `Hopper`, `Mma` and `Dot` kernels.

use oxgemm_core::variants::Family;

use super::{Candidate, Load, Model, Work, overlap};

/// The clocks for the two partial sectors at the ends of a tile's row.
const RAGGED_ENDS: f64 = 15.9;
/// The clocks that a stage of the Hopper kernel takes to come round again, alone, and in a pair that shares
/// the larger input or else the smaller. Partners wait for each other, which shows most in short steps.
const LAP: [f64; 3] = [1320.0, 1320.0, 2280.0];
const PAIRING: [f64; 3] = [0.0, 3.88, 12.1];
/// The clocks lost by starting only once the previous kernel has ended.
const STARTING: f64 = 747.0;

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
    /// Clocks: the least for a step, those for each tile, and those for a launch.
    step: f64,
    tile: f64,
    launch: f64,
}

impl Rates {
    #[rustfmt::skip]
    fn of(family: Family) -> Self {
        let [multiply_adds, loaded, aligned, ragged, line, straddling, loading, waiting, step, tile, launch] = match family {
            Family::Hopper => [2160.0, 110.0, 50.9, 21.0, 106.0, 1.43, 0.0103, 0.0151, 134.0, 160.0, 2460.0],
            Family::Mma => [4310.0, 89.3, 86.4, 95.6, 9.62, 1.7, 0.111, 1.25, 545.0, 302.0, 1430.0],
            _ => [119.0, 110.0, 70.2, 41.8, 25.7, 0.808, 1.0, 1.03, 1060.0, 204.0, 1500.0],
        };
        let (stored, exposed) = ([aligned, ragged], [loading, waiting]);
        Self { multiply_adds, loaded, stored, line, straddling, exposed, step, tile, launch }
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
        let pairing = match cluster {
            [1, 1, _] => 0,
            [_, sharers_of_a, _] => 1 + usize::from((sharers_of_a > 1) != (self.extent[1] > self.extent[2])),
        };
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
                let stages = 1600.0 / resident / (if self.along_k[0] { lens[0] } else { m } + n);
                let starting = rates.tile + 224.0 * n / 64.0 + if pairing > 0 { 31.4 } else { 0.0 };
                // The copy engine takes longer over lines that it pads than over real ones.
                let padded = |axis: usize| match (self.extent[axis + 1], u64::from(candidate.footprint()[axis])) {
                    (len, side) if len > side => (len.next_multiple_of(side) - len) as f64,
                    _ => 0.0,
                };
                let step = rates.step.max(LAP[pairing] / stages) + 0.52 * (padded(0) + padded(1));
                (starting, steps * step)
            }
            // Few warps start sooner, but take longer to store a tile.
            Family::Mma => {
                (rates.tile * threads / 256.0, steps * (rates.step + 415.0 * k / 64.0) + 1920.0 * n / threads)
            }
            _ => (rates.tile, steps * rates.step),
        };
        let clocks = overlap(turns * (tile + starting), waves * waiting, rates.exposed[1]) + rates.launch;

        let meeting = if sharers > 1.0 { waves * (353.0 + (114.0 * sharers + 11.2 * lens[0]) * n / 64.0) } else { 0.0 };
        let pairing = steps * PAIRING[pairing] * 128.0 * 64.0 / (m * n);
        let starts_early = 2.0 * blocks <= self.multiprocessors * resident && parts == 1 && !load.follows_copies;
        // Blocks that start early go where there is room, so some may double up.
        let crowding = if is_hopper && 2.0 * blocks > self.multiprocessors { 1.23 * working.min(399.0) } else { 0.0 };
        Work { clocks, bytes, after: last + meeting + pairing + if starts_early { crowding } else { STARTING } }
    }
}
