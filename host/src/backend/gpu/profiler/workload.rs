//! The operands that a shape's plans are checked and timed on.

use oxgemm_core::epilogue::RngCounter;
use oxgemm_core::problem::{Axis, Batch, Operand, Problem, ScalarArg};
use oxgemm_core::weights::StoredWeights;
use oxgemm_core::{ElementType, bf16, c64, f8e4m3, f8e5m2, f16};

use super::weights::{PERIOD_BANDS, WeightPeriod};
use crate::backend::gpu::Gpu;
use crate::backend::gpu::driver::stream::{Queue, Scratch};
use crate::backend::gpu::scratch_layout::ALIGNMENT;
use crate::error::{Error, require};
use crate::lower::normalise::normalise;
use crate::tuning::Shape;

/// A's values and B's repeat after these primes, which line up with no shape, nor with each other.
const PERIODS: [u64; 2] = [65_521, 65_519];
const MOST_SETS: u64 = 256;
/// What X is multiplied by, so that its sums with exact weights stay within `f16`.
const X_RANGE: f64 = 1.0 / 64.0;

/// What the inputs hold.
#[derive(Clone, Copy)]
pub enum Data {
    /// −1, 0 and 1. Accumulators are exact, so every plan must give the same result.
    Integers,
    /// Full mantissas. A GPU draws more power on them, and so runs as it does in use.
    Random,
}

impl Data {
    fn value(self, input: usize, index: u64) -> c64 {
        let part = |part: u64| {
            let bits = RngCounter::new(4 * (index % PERIODS[input]) + 2 * input as u64 + part).first;
            match self {
                Self::Integers => (bits % 3) as f64 - 1.0,
                Self::Random => bits as i64 as f64 / i64::MAX as f64,
            }
        };
        c64::new(part(0), part(1))
    }
}

/// Several sets of A, B and C, so that calls that take them in turn find none in the cache.
pub struct Workload<'q> {
    gpu: &'q Gpu,
    queue: &'q Queue<'q>,
    shape: Shape,
    sets: u64,
    /// The bytes from one set's A, B and C to the next's.
    pitches: [u64; 3],
    operands: [Scratch<'q>; 3],
    /// Any weights of each set, in B's memory.
    weights: Vec<StoredWeights>,
    /// Ones, which are all the scales of 8-bit inputs.
    scales: Scratch<'q>,
    /// The result that every plan must give.
    expected: Scratch<'q>,
    /// Twice the cache's size, and room for one product's result.
    spare: Scratch<'q>,
}

fn matrix(address: u64, element: ElementType, rows: Axis, cols: u64) -> Operand<'static> {
    Operand { address, element, rows, cols: Axis { len: cols, stride: 1 }, batch: Batch::SINGLE, conjugate: false }
}

impl<'q> Workload<'q> {
    pub fn new(gpu: &'q Gpu, queue: &'q Queue<'q>, shape: Shape) -> Result<Self, Error> {
        let bytes = shape.operands().map(|it| it.elements() * u64::from(it.element.size()));
        let (mut pitches, mut period) =
            (bytes.map(|bytes| bytes.next_multiple_of(ALIGNMENT)), PERIODS[0] * size_of::<c64>() as u64);
        if let Some(StoredWeights::Tiles(tiles)) = shape.weights(0) {
            pitches[1] = tiles.entry_bytes() * shape.operands()[1].batch.entries();
            period = period.max(PERIOD_BANDS * tiles.band_bytes);
        }
        let cache = queue.stream.context.cache_bytes;
        let sets = (4 * cache).div_ceil(pitches.iter().sum()).clamp(1, MOST_SETS);
        // Inputs are filled in whole periods.
        let take = |role: usize| queue.scratch((sets * pitches[role] + period) as usize);
        let (operands, expected) = ([take(0)?, take(1)?, take(2)?], queue.scratch(pitches[2] as usize)?);
        let spare = queue.scratch((2 * cache + period + (1 << 20)) as usize)?;
        let weights = Vec::from_iter((0..sets).filter_map(|set| shape.weights(operands[1].address + set * pitches[1])));
        let counts = shape
            .problem_with([0; 3], weights.first())
            .scales
            .map(|scales| scales.map_or(0, |scales| scales.operand.elements()));
        let ones = vec![1.0f32; counts[0].max(counts[1]).max(1) as usize];
        let scales = queue.scratch(size_of_val(&ones[..]))?;
        // SAFETY: both have that many bytes.
        unsafe { queue.upload(scales.address, ones.as_ptr().cast(), size_of_val(&ones[..])) }?;
        Ok(Self { gpu, queue, shape, sets, pitches, operands, weights, scales, expected, spare })
    }

    /// The problem of a `set`, with C at that `address`.
    fn problem_of(&self, set: u64, address: u64) -> Problem<'_> {
        let [a, b] = [0, 1].map(|role| self.operands[role].address + set * self.pitches[role]);
        let mut problem = self.shape.problem_with([a, b, address], self.weights.get(set as usize));
        problem.scales.iter_mut().flatten().for_each(|scales| scales.operand.address = self.scales.address);
        problem
    }

    /// The problem of call number `call`.
    pub fn problem(&self, call: u64) -> Problem<'_> {
        let set = call % self.sets;
        self.problem_of(set, self.operands[2].address + set * self.pitches[2])
    }

    /// A period of any weights, with that `data`.
    fn weight_period(&self, data: Data) -> Result<Option<WeightPeriod>, Error> {
        let period =
            |format| WeightPeriod::new(format, self.shape.operands()[0].cols.len, matches!(data, Data::Integers));
        self.shape.format.map(period).transpose()
    }

    /// Queues a problem on the workload's own memory, by the plan that the estimates select.
    fn compute(&self, problem: Problem<'_>) -> Result<(), Error> {
        // SAFETY: each caller makes operands that agree, within memory that is freed in stream order.
        normalise(problem).map_or(Ok(()), |it| unsafe { self.gpu.compute(self.queue, &it) })
    }

    /// Fills every set's inputs, and clears its C.
    pub fn fill(&self, data: Data) -> Result<(), Error> {
        let [element, output] = self.shape.types;
        let all = matrix(
            self.operands[2].address,
            output,
            Axis::UNIT,
            self.sets * self.pitches[2] / u64::from(output.size()),
        );
        self.compute(Problem { alpha: ScalarArg::ZERO, ..Problem::copy(all, all) })?;
        let range = match (data, element) {
            (Data::Random, ElementType::I8) => 127.0,
            (Data::Integers, _) if self.shape.format.is_some() => X_RANGE,
            _ => 1.0,
        };
        let weights = self.weight_period(data)?;
        (0..2).try_for_each(|input| {
            let values = (0..PERIODS[input]).flat_map(|index| stored(element, data.value(input, index) * range));
            let (bytes, element) = match weights.as_ref().filter(|_| input == 1) {
                Some(weights) => (weights.tiles()?, ElementType::I8),
                None => (values.collect(), element),
            };
            // SAFETY: the spare memory is longer than a period of any type.
            unsafe { self.queue.upload(self.spare.address, bytes.as_ptr(), bytes.len()) }?;
            let [period, len] =
                [bytes.len() as u64, self.sets * self.pitches[input]].map(|it| it / u64::from(element.size()));
            let [from, to] = [(&self.spare, 0), (&self.operands[input], period as i64)]
                .map(|(at, stride)| matrix(at.address, element, Axis { len: len.div_ceil(period), stride }, period));
            self.compute(Problem::copy(from, to))
        })
    }

    /// Computes the first set's result from [`Data::Integers`], and checks some of its elements on the CPU.
    pub fn compute_expected(&self) -> Result<(), Error> {
        let [a, b, c] = self.shape.operands();
        let problem = self.problem_of(0, self.expected.address);
        let weights = self.weight_period(Data::Integers)?;
        self.compute(if problem.depth().is_some() { Problem { beta: ScalarArg::ZERO, ..problem } } else { problem })?;
        let value = |input: usize, place: [u64; 3]| {
            let axes = [a, b].map(|it| [it.batch.axes[0], it.rows, it.cols])[input];
            let value = Data::Integers.value(input, (0..3).map(|i| place[i] * axes[i].stride as u64).sum());
            if c.element.is_complex() { value } else { value.re.into() }
        };
        for index in [0, c.elements() / 3, c.elements() - 1] {
            let place @ [entry, i, j] =
                [index / c.cols.len / c.rows.len, index / c.cols.len % c.rows.len, index % c.cols.len];
            let exact: c64 = match (problem.depth(), &weights) {
                (Some(k), Some(weights)) => {
                    let row = weights.row(entry * b.batch.axes[0].stride as u64 / k + j)?;
                    (0..k).zip(row).map(|(l, weight)| value(0, [entry, i, l]) * X_RANGE * f64::from(weight)).sum()
                }
                (Some(k), None) => (0..k).map(|l| value(0, [entry, i, l]) * value(1, [entry, l, j])).sum(),
                (None, _) => value(0, place) + problem.b.map_or(c64::ZERO, |_| value(1, place)),
            };
            let at = self.expected.address + index * u64::from(c.element.size());
            let is_right = self.holds(at, c.element, exact)?;
            require!(is_right, Driver, "the untuned plan gave a wrong result; check the GPU, and report this");
        }
        Ok(())
    }

    /// Whether `work` sets the first set's C to the expected result, in every element.
    pub fn is_computed_by(&self, work: impl FnOnce() -> Result<(), Error>) -> Result<bool, Error> {
        let (element, len) = (self.shape.types[1], self.shape.operands()[2].elements());
        let [found, expected] =
            [&self.operands[2], &self.expected].map(|at| matrix(at.address, element, Axis::UNIT, len));
        let times = |alpha: f64| Problem { alpha: ScalarArg::Fixed(alpha.into()), ..Problem::copy(expected, found) };
        // An update doubles the expected result, even one that was rounded.
        let problem = self.problem(0);
        let (before, after) =
            if problem.epilogue_scalars().beta == ScalarArg::ZERO { (f64::NAN, 1.0) } else { (1.0, 2.0) };
        self.compute(times(before))?;
        work()?;
        // No difference is so small that its square underflows, so the sum of their squares is zero only if all are.
        self.compute(Problem { beta: ScalarArg::ONE, ..times(-after) })?;
        let (a, total) = (Operand { conjugate: element.is_complex(), ..found }, element.scalar());
        self.compute(Problem::gemm(a, found.transposed(), matrix(self.spare.address, total, Axis::UNIT, 1)))?;
        self.holds(self.spare.address, total, c64::ZERO)
    }

    /// Queues a read of enough memory to push the operands out of the cache. A write would leave dirty lines.
    pub fn empty_cache(&self) -> Result<(), Error> {
        const ROW: u64 = 4096;
        let rows = (2 * self.queue.stream.context.cache_bytes / (4 * ROW)).max(1);
        let at = |first: u64, rows, cols| matrix(self.spare.address + 4 * first, ElementType::F32, rows, cols);
        let (a, b) = (at(0, Axis::UNIT, ROW), at(0, Axis { len: rows, stride: ROW as i64 }, ROW).transposed());
        self.compute(Problem::gemm(a, b, at(rows * ROW, Axis::UNIT, rows)))
    }

    /// Whether the `element` at `address`, in the workload, is `value` as rounded to its type.
    fn holds(&self, address: u64, element: ElementType, value: c64) -> Result<bool, Error> {
        let mut found = vec![0; element.size() as usize];
        // SAFETY: both have room for one element.
        unsafe { self.queue.download(found.as_mut_ptr(), address, found.len()) }?;
        // Adding zero turns −0 into 0. The GPU's accumulators start from 0, so it never has the other.
        Ok(stored(element, value + c64::ZERO).eq(found))
    }
}

/// The bytes of the `element` that is nearest to `value`.
fn stored(element: ElementType, value: c64) -> impl Iterator<Item = u8> {
    let single = |part: f64| u128::from((part as f32).to_bits());
    let bits = match element {
        ElementType::F16 => f16::from_f64(value.re).to_bits().into(),
        ElementType::Bf16 => bf16::from_f64(value.re).to_bits().into(),
        ElementType::F8E4M3 => f8e4m3::from_f32(value.re as f32).to_bits().into(),
        ElementType::F8E5M2 => f8e5m2::from_f32(value.re as f32).to_bits().into(),
        ElementType::I8 => (value.re as i8 as u8).into(),
        ElementType::F32 | ElementType::C32 => single(value.re) | single(value.im) << 32,
        ElementType::F64 | ElementType::C64 => u128::from(value.re.to_bits()) | u128::from(value.im.to_bits()) << 64,
        _ => unreachable!("shapes hold elements"),
    };
    bits.to_le_bytes().into_iter().take(element.size() as usize)
}
