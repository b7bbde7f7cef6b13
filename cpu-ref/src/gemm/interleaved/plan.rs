//! The choice of a unit for a product with an interleaved B, and of its blocks.

use std::fmt;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{InputRounding, Operand, Operation, Problem};
use oxgemm_core::weights::StoredWeights;

use super::MAX_COLS;
use crate::kernels::Library;
use crate::kernels::interleaved::{Codes, MAX_WORDS, PANEL_COLS, RowScale, TILE_LEN, Unit};
use crate::matrix::even_chunk;
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::runtime::threads::Threads;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::InstructionSet;
use crate::weights::layout::{BLOCK_LEN, MAX_RUN_LEN, PanelLayout};

/// Up to this many rows, a microkernel unpacks weights for itself, and vectors are as quick as tiles.
const FEW_ROWS: usize = 8;
/// Up to this many, `f32` keeps up with memory.
const VERY_FEW_ROWS: usize = 4;
/// From this many on, tiles repay decoding weights to `bf16`, where they could be taken as bytes.
const MANY_ROWS: usize = 192;
/// The bytes that a core gets in a cycle from beyond its own caches, about.
const MEMORY_RATE: f64 = 6.0;

/// How such a product is computed and partitioned. Only the `block` depends on the number of threads.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Whether the rest is for `Cᵀ = Bᵀ·Aᵀ`.
    pub(super) transposes: bool,
    pub(super) unit: Unit,
    /// Whether B is weights that the microkernel reads where they lie.
    pub(super) is_in_place: bool,
    pub(super) weights: Option<PanelLayout>,
    /// All of k with its padding, a block of that, and for bytes a run. For others that is what k is a multiple of.
    pub(super) depth: usize,
    pub(super) kc: usize,
    pub(super) run_len: usize,
    /// The bytes from one packed row of a block of A to the next.
    pub(super) row_pitch: usize,
    pub(super) slab_rows: usize,
    pub(super) block: [usize; 2],
    /// Whether each thread takes whole entries.
    pub(super) shares_entries: bool,
    pub workers: usize,
}

/// The unit for `bf16`, if one is quicker than `f32` on so many `rows`.
fn unit_for_pairs(set: InstructionSet, rows: usize) -> Option<Unit> {
    match set {
        _ if rows <= VERY_FEW_ROWS => None,
        InstructionSet::Avx512Bf16 => Some(Unit::Pairs),
        _ => set.has_tiles().then_some(Unit::PairTiles),
    }
}

/// Whether so many `entries` of `bf16` with these sides are enough work for a `set`. The least have a shortcut, with its own bits.
fn repays_packing(set: InstructionSet, lens @ [m, n, k]: [u64; 3], entries: u64) -> bool {
    k >= 16 && (!Product::is_small(lens) || (set.has_tiles() && entries > 1 && m * n * k >= 1 << 17))
}

fn unit_for_bytes(set: InstructionSet, has_many_rows: bool) -> Unit {
    if has_many_rows && set.has_tiles() { Unit::ByteTiles } else { Unit::Bytes }
}

/// The length of the blocks in which a `problem`'s X may be rounded to 8 bits, if it may.
pub fn rounding_block(problem: &Problem<'_>) -> Option<u64> {
    let Some(StoredWeights::Interleaved(weights)) = problem.weights else { return None };
    let is_permitted = problem.operation == Operation::Gemm { permits: InputRounding::Int8 };
    (is_permitted && Codes::of(weights.format).0.are_integers()).then_some(weights.run_len)
}

/// The unit for so many `rows` of a `problem`'s X, and weights with these `codes`.
fn unit_for_weights(problem: &Problem<'_>, set: InstructionSet, rows: usize, codes: Codes) -> Unit {
    // Weights may be rounded to X's type, but for dense ones that gains little.
    let may_pair = codes == Codes::Bf16 || (!codes.are_dense() && rows > FEW_ROWS);
    let pairs = (may_pair && problem.types().a == ElementType::Bf16).then(|| unit_for_pairs(set, rows)).flatten();
    match pairs {
        Some(Unit::PairTiles) if rows >= MANY_ROWS => Unit::PairTiles,
        _ if rounding_block(problem).is_some() => unit_for_bytes(set, rows > FEW_ROWS),
        _ => pairs.unwrap_or(Unit::Singles),
    }
}

impl Plan {
    /// That for a product with these `factors`, unless other kernels suit it better. Interleaved weights always have one.
    pub fn new(
        problem: &Problem<'_>,
        factors: [&Operand<'_>; 2],
        library: Library,
        threads: Threads<'_>,
    ) -> Option<Self> {
        let (set, lens) = (library.set(), [factors[0].rows.len, factors[1].cols.len, factors[0].cols.len]);
        let transposes = problem.weights.is_none() && lens[1] < 64 && 2 * lens[1] < lens[0];
        let [m, n, k] = (if transposes { [lens[1], lens[0], lens[2]] } else { lens }).map(|len| len as usize);
        let (unit, run_len, weights) = match (problem.weights, problem.scales, factors[0].element) {
            _ if k > Workspace::Rows.max_bytes() => return None,
            (Some(StoredWeights::Interleaved(weights)), ..) => {
                let layout = PanelLayout::new(weights);
                (unit_for_weights(problem, set, m, layout.codes), weights.run_len as usize, Some(layout))
            }
            (None, [Some(of_a), Some(of_b)], ElementType::I8) => {
                let holds = |len: &u64| of_a.blocks[1].holds_tiles(*len) && of_b.blocks[0].holds_tiles(*len);
                let run_len = (4..=(4 * MAX_WORDS).ilog2()).rev().map(|power| 1 << power).find(holds)?;
                (unit_for_bytes(set, m > VERY_FEW_ROWS), run_len as usize, None)
            }
            (None, _, ElementType::Bf16) if repays_packing(set, lens, problem.c.batch.entries()) => {
                let unit = unit_for_pairs(set, m.min(n))?;
                (unit, if unit.has_tiles() { BLOCK_LEN } else { 8 }, None)
            }
            _ => return None,
        };
        // Short runs are whole. Long ones start with a block, unless one block has several.
        let step = if weights.is_some() { run_len.max(BLOCK_LEN) } else { run_len };
        let depth = k.next_multiple_of(if run_len > MAX_RUN_LEN { 64 } else { step });
        let is_one_run = problem.scales.iter().flatten().zip([1, 0]).all(|(it, axis)| it.operand.shape()[axis] == 1);
        let multiple = if run_len > MAX_RUN_LEN && is_one_run { 64 } else { step };
        // The panel then stays in L1, which counts for the quickest vectors.
        let words = if unit == Unit::Pairs && weights.is_none() { MAX_WORDS / 2 } else { MAX_WORDS };
        let kc = even_chunk(depth, words * unit.word_len(), multiple).min(depth);
        let runs = if unit.word_len() == 4 { kc.div_ceil(run_len) } else { 0 };
        let unpacks = |most_rows: usize| m <= most_rows && set != InstructionSet::Plain;
        let is_in_place = weights.is_some_and(|PanelLayout { codes, .. }| match (unit, codes) {
            (Unit::Bytes, Codes::Bytes) => !library.takes_signed(unit),
            (Unit::Singles, Codes::F32) | (Unit::Pairs | Unit::PairTiles, Codes::Bf16) => true,
            (Unit::Bytes, _) | (Unit::Singles, Codes::F16 | Codes::Bf16) => unpacks(FEW_ROWS),
            (Unit::Singles, _) => codes.are_integers() && unpacks(VERY_FEW_ROWS),
            _ => false,
        });
        let mut plan = Self {
            transposes,
            unit,
            is_in_place,
            weights,
            depth,
            kc,
            run_len,
            row_pitch: padded(4 * kc / unit.word_len() + runs * size_of::<RowScale>()),
            slab_rows: m,
            block: [m, n],
            shares_entries: false,
            workers: 1,
        };
        let most_rows = Workspace::Rows.max_bytes() / (depth.div_ceil(kc) * plan.row_pitch);
        let multiple = if most_rows >= 192 { 96 } else { TILE_LEN };
        if plan.padded_rows(m) > most_rows {
            plan.slab_rows = (most_rows >= multiple).then(|| even_chunk(m, most_rows, multiple))?;
        }
        Some(plan.shared(library, threads, problem.c.batch.entries(), [m, n]))
    }

    /// The rows that the unit takes for so many.
    pub(super) fn padded_rows(&self, rows: usize) -> usize {
        if self.unit.has_tiles() { rows.next_multiple_of(TILE_LEN) } else { rows }
    }

    /// The bytes of the words in a packed row of a block of A.
    pub(super) fn row_bytes(&self) -> usize {
        4 * self.kc / self.unit.word_len()
    }

    /// The multiply-adds that the unit does in a cycle, about.
    fn rate(&self, library: Library) -> f64 {
        match self.unit {
            Unit::ByteTiles if self.run_len > MAX_RUN_LEN => 800.0,
            Unit::ByteTiles => 150.0,
            Unit::PairTiles => 400.0,
            Unit::Bytes if !library.set().has_byte_dots() => library.multiply_adds(ElementType::F32),
            unit => library.multiply_adds(ElementType::F32) * unit.word_len() as f64,
        }
    }

    /// The same plan, with its work on so many `entries` of that shape shared among the `threads`.
    fn shared(self, library: Library, threads: Threads<'_>, entries: u64, [m, n]: [usize; 2]) -> Self {
        let ([mr, nr], rate, rows) = (library.tile_of(self.unit), self.rate(library), self.slab_rows);
        // What it takes to get an element of B, and one of A, in multiply-adds.
        let a_cost = rate * 4.0 / self.unit.word_len() as f64 / MEMORY_RATE;
        let b_cost = match self.weights.map(|it| it.codes) {
            Some(codes) => {
                rate * (codes.bits() as f64 / 8.0 / MEMORY_RATE
                    + if self.is_in_place { 0.0 } else { 0.25 / self.unit.word_len() as f64 })
            }
            // Tiles work while it is fetched.
            None => a_cost * if self.unit.has_tiles() { 1.0 } else { 3.0 },
        };
        let cycles = (m as f64 + b_cost) * (n as f64 + a_cost) * self.depth as f64 / rate;
        let all_workers = threads.count_for(cycles * entries as f64);
        let shares_entries = entries >= 4 * all_workers as u64 || (entries > 1 && cycles < 1e4 * all_workers as f64);
        let workers = if shares_entries { 1 } else { all_workers };

        // A few rows stay in the cache while each column of B passes once, from end to end.
        let (l2, slab_pitch) = (Caches::get().l2, self.depth.div_ceil(self.kc) * self.row_pitch);
        let mut best = (f64::MAX, [rows, if self.weights.is_some() { PANEL_COLS } else { nr }]);
        let has_few_rows = rows <= 64 && rows * slab_pitch <= l2 / 2 && (n >= nr * workers || rows <= mr);
        let least_down = rows.div_ceil(l2 / 2 / (self.row_pitch + 2 * nr * size_of::<f32>()));
        for down in (least_down..=rows.div_ceil(mr).min(least_down + workers + 2)).filter(|_| !has_few_rows) {
            let mc = rows.div_ceil(down).next_multiple_of(mr).min(rows);
            let most_cols = ((l2 * 5 / 8).saturating_sub(mc * self.row_pitch) / (4 * mc)).clamp(nr, MAX_COLS) / nr * nr;
            let (down, least_across) = (rows.div_ceil(mc), n.div_ceil(most_cols));
            let whole_waves = (down * least_across).next_multiple_of(workers) / down;
            for nc in [whole_waves, 2 * whole_waves].map(|across| n.div_ceil(across).next_multiple_of(nr)) {
                // Smaller tasks even out threads that are late.
                let waves = (down * n.div_ceil(nc)).div_ceil(workers) as f64 + 0.05 * f64::from(workers.ilog2());
                let time = waves * (mc as f64 + b_cost) * (nc as f64 + a_cost);
                best = if time < best.0 { (time, [mc, nc]) } else { best };
            }
        }
        let block @ [mc, nc] = best.1;
        let tasks = if shares_entries { entries } else { (rows.div_ceil(mc) * n.div_ceil(nc)) as u64 };
        Self { block, shares_entries, workers: (all_workers as u64).min(tasks) as usize, ..self }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.unit {
            Unit::Singles | Unit::WidenedPairs => "f32 vectors",
            Unit::Pairs => "bf16 vectors",
            Unit::Bytes => "i8 vectors",
            Unit::PairTiles => "the bf16 matrix unit",
            Unit::ByteTiles => "the i8 matrix unit",
        };
        let (panels, [rows, cols]) = (if self.is_in_place { "in place" } else { "packed" }, self.block);
        write!(f, "{unit} on panels {panels}, {rows}×{cols} blocks")?;
        if self.transposes {
            f.write_str(" of the transpose")?;
        }
        match (self.weights.map(|it| it.codes), self.unit.word_len()) {
            (Some(_), 4) => write!(f, ", X rounded to 8 bits in blocks of {}", self.run_len),
            (Some(codes), 2) if codes != Codes::Bf16 => f.write_str(", weights rounded to bf16"),
            _ => Ok(()),
        }
    }
}
