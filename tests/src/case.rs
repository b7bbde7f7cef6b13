//! One call, described without its types.

use oxgemm::{Device, Element, Error, Geam, Gemm, MatMut, MatRef, OutputOf, Plan, Precision, Storage, c64};
use oxgemm_core::{ElementType, Scalar};

use crate::Placement;

/// The builder that a case goes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operation {
    Gemm,
    Geam,
    Update,
    Scale,
}

/// What the matrices hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// Small integers, so that every sum is exact and a dropped or doubled term shows.
    Integers,
    /// Full mantissas, so that lost precision shows.
    Random,
}

/// How alpha or beta is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Given {
    /// As a plain value.
    Plain,
    /// As one value, stored where the views are.
    Stored,
    /// As a stored value for each entry: the plain one, times a small integer that is now and then zero.
    PerEntry,
}

/// A call and its data.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Case {
    pub operation: Operation,
    /// The inputs' type, and C's.
    pub types: [ElementType; 2],
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// The batch's counts, innermost first.
    pub batch: [usize; 3],
    /// How A, B and C lie in memory.
    pub placements: [Placement; 3],
    /// Real types ignore the imaginary parts of the scalars.
    pub alpha: c64,
    pub beta: c64,
    /// How alpha and beta are given.
    pub given: [Given; 2],
    /// What a product permits.
    pub precision: Precision,
    pub data: Data,
    pub seed: u64,
}

impl Case {
    /// `C = A·B` on dense, row-major integers.
    pub fn gemm(element: ElementType, [m, n, k]: [usize; 3]) -> Self {
        Self {
            operation: Operation::Gemm,
            types: [element; 2],
            m,
            n,
            k,
            batch: [1; 3],
            placements: [Placement::DENSE; 3],
            alpha: c64::ONE,
            beta: c64::ZERO,
            given: [Given::Plain; 2],
            precision: Precision::Full,
            data: Data::Integers,
            seed: 1,
        }
    }

    /// `C = A + B` on dense, row-major integers.
    pub fn geam(element: ElementType, [m, n]: [usize; 2]) -> Self {
        Self { operation: Operation::Geam, beta: c64::ONE, ..Self::gemm(element, [m, n, 0]) }
    }

    /// The rows and columns of A, B and C.
    pub fn shapes(&self) -> [[usize; 2]; 3] {
        let Self { m, n, k, .. } = *self;
        if self.operation == Operation::Gemm { [[m, k], [k, n], [m, n]] } else { [[m, n]; 3] }
    }

    /// An entry's alpha and beta, as the input type sees them.
    fn scalars(&self, entry: usize) -> [c64; 2] {
        [0, 1].map(|i| {
            let factor = [1.0, 0.0, -1.0, 2.0, 1.0][(entry * (i + 1) + self.seed as usize % 5) % 5];
            let value = [self.alpha, self.beta][i] * if self.given[i] == Given::PerEntry { factor } else { 1.0 };
            if self.types[0].is_complex() { value } else { value.re.into() }
        })
    }

    /// The values of alpha and of beta that are stored.
    pub(crate) fn stored<S: Scalar>(&self) -> [Vec<S>; 2] {
        [0, 1].map(|i| {
            let len = if self.given[i] == Given::PerEntry { self.batch.iter().product() } else { 1 };
            (0..len).map(|entry| S::from_coefficient(self.scalars(entry)[i])).collect()
        })
    }

    /// The weights that A, B and C's old value have in an entry of the result.
    pub(crate) fn weights(&self, entry: usize) -> [c64; 3] {
        let [alpha, beta] = self.scalars(entry);
        match self.operation {
            Operation::Gemm => [alpha, alpha, beta],
            Operation::Geam => [alpha, beta, c64::ZERO],
            Operation::Update => [alpha, c64::ZERO, beta],
            Operation::Scale => [c64::ZERO, c64::ZERO, beta],
        }
    }

    /// Makes the call, and returns its plan.
    pub(crate) fn run<T: Element, O: OutputOf<T>, S>(
        &self,
        [a, b]: [MatRef<'_, T, S>; 2],
        c: MatMut<'_, O, S>,
        [alphas, betas]: &[impl Storage<T::Scalar, S>; 2],
        device: &dyn Device<S>,
    ) -> Result<Plan, Error> {
        let [alpha, beta] = [self.alpha, self.beta].map(T::Scalar::from_coefficient);
        macro_rules! plan_and_run {
            ($builder:expr) => {{
                let builder = $builder.beta(beta);
                let builder = if self.given[1] == Given::Plain { builder } else { builder.betas(betas) };
                let is_plain = self.given[0] == Given::Plain || self.operation == Operation::Scale;
                let builder = if is_plain { builder } else { builder.alphas(alphas) };
                let plan = builder.plan(device)?;
                builder.run(device).map(|()| plan)
            }};
        }
        match self.operation {
            Operation::Gemm => plan_and_run!(Gemm::new(a, b, c).alpha(alpha).precision(self.precision)),
            Operation::Geam => plan_and_run!(Geam::new(a, b, c).alpha(alpha)),
            Operation::Update => plan_and_run!(Geam::update(a, c).alpha(alpha)),
            Operation::Scale => plan_and_run!(Geam::scale(c)),
        }
    }
}
