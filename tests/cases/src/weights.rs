//! The weights of a case that is a linear layer.

use oxgemm::oxgemm_internal::SampleWeights;
use oxgemm::{Cpu, Error, Layout, MatMut, MatRef, Weights, WeightsRef, c64};
use oxgemm_core::weights::Format;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{Batching, Case, Data};

/// What GPTQ's `g_idx` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupList {
    /// There is none.
    None,
    /// Equal groups, in any order.
    Shuffled,
    /// Any group for each column.
    Uneven,
}

/// The weights that take B's place. B's batching says whether there is one entry, a split matrix or a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Linear {
    pub format: Format,
    /// The rows and columns that share a scale, where the format leaves that open.
    pub block: [usize; 2],
    pub list: GroupList,
}

impl Linear {
    /// Those of that `format`, in its usual blocks.
    pub const fn of(format: Format) -> Self {
        Self { format, block: [128, 128], list: GroupList::None }
    }

    /// The least n and k from these on that it can have.
    pub fn fit(&self, [n, k]: [usize; 2]) -> [usize; 2] {
        let [rows, cols] = self.format.size_multiples().map(|len| len as usize);
        let cols =
            if matches!(self.format, Format::Awq | Format::Gptq) { self.block[1].next_multiple_of(cols) } else { cols };
        [n.next_multiple_of(rows), k.next_multiple_of(cols)]
    }

    /// Random ones of that `shape`.
    ///
    /// # Panics
    /// If they cannot have it.
    pub fn sample(&self, shape @ [_, k]: [usize; 2], data: Data, seed: u64) -> SampleWeights {
        let mut sample = SampleWeights::new(self.format, shape, self.block, data == Data::Integers, seed).unwrap();
        let (mut rng, mut list) =
            (SmallRng::seed_from_u64(seed), Vec::from_iter((0..k).map(|col| (col / self.block[1]) as i32)));
        match self.list {
            GroupList::None => return sample,
            GroupList::Shuffled => list.shuffle(&mut rng),
            GroupList::Uneven => list.fill_with(|| rng.random_range(0..k.div_ceil(self.block[1])) as i32),
        }
        sample.arrays.g_idx = Some(list);
        sample
    }
}

/// A case's weights, in host memory.
pub struct Samples {
    parts: Vec<SampleWeights>,
    splits: usize,
}

impl Samples {
    /// Has `pack` take them.
    pub fn pack<S>(&self, pack: impl FnOnce(WeightsRef<'_>) -> Result<Weights<S>, Error>) -> Result<Weights<S>, Error> {
        let parts = self.parts.iter().map(SampleWeights::as_ref).collect::<Result<Vec<_>, _>>()?;
        pack(if let [only] = parts[..] { only.batch(self.splits)? } else { WeightsRef::stack(&parts)? })
    }
}

/// Every entry of `weights`, row by row, as the CPU decodes them. The fixtures vouch for that.
///
/// # Panics
/// If it fails.
pub fn decoded(weights: &Weights) -> Vec<f32> {
    let ([entries, n, k], rows) =
        ([weights.entries(), weights.rows(), weights.cols()], Vec::from_iter(0..weights.rows() as u32));
    let (mut values, layout) = (vec![0.0; entries * n * k], Layout::row_major(n, k).batch(entries, (n * k) as isize));
    let rows = MatRef::new(&rows, Layout::row_major(1, n)).unwrap();
    weights.decode_rows(rows, MatMut::new(&mut values, layout).unwrap()).run(&Cpu::new()).unwrap();
    values
}

impl Case {
    /// The same case, as a linear layer with these `weights`. Its n and k grow to what they can have.
    pub fn with_weights(self, weights: Linear) -> Self {
        let [n, k] = weights.fit([self.n, self.k]);
        Self { n, k, weights: Some(weights), ..self }
    }

    /// Draws any weights, and sets the `values` of B to their transpose.
    pub(crate) fn sample_weights(&self, values: &mut [c64]) -> Option<Samples> {
        let Self { n, k, data, seed, .. } = *self;
        let (weights, entries) = (self.weights?, self.batch.iter().product::<usize>());
        let [parts, splits] = match self.placements[1].batching {
            _ if entries == 0 => [1, 1],
            Batching::Shared | Batching::Grouped => [1, 1],
            Batching::Flat | Batching::Backward | Batching::Axes => [1, entries],
            _ => [entries, 1],
        };
        let parts = (0..parts as u64).map(|part| weights.sample([splits * n, k], data, seed ^ part)).collect();
        let samples = Samples { parts, splits };
        let all = decoded(&samples.pack(|source| Cpu::new().pack(source)).unwrap());
        for (i, value) in values.iter_mut().enumerate() {
            *value = f64::from(all[((i / (n * k) * n + i % n) * k + i / n % k) % all.len()]).into();
        }
        Some(samples)
    }
}
