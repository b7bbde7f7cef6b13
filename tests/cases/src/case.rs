//! One call, described without its types.

use oxgemm::{Precision, Triangle, c64};
use oxgemm_core::{ElementType, Scalar};

use crate::placement::Placed;
use crate::{Batching, Bias, Fused, Linear, Placement, Routing, Scaling};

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
    pub fused: Fused,
    pub routing: Routing,
    pub triangle: Option<Triangle>,
    /// The scales, which only 8-bit inputs have.
    pub scaling: Scaling,
    /// What takes B's place in a linear layer.
    pub weights: Option<Linear>,
    pub data: Data,
    pub seed: u64,
}

impl Case {
    /// The entries after which stored scalars repeat.
    pub(crate) const SCALAR_PERIOD: usize = 5;

    /// `C = A·B` on dense, row-major integers.
    pub fn gemm(element: ElementType, [m, n, k]: [usize; 3]) -> Self {
        Self {
            operation: Operation::Gemm,
            types: [element, if element.is_quantized() { ElementType::F32 } else { element }],
            m,
            n,
            k,
            batch: [1; 3],
            placements: [Placement::DENSE; 3],
            alpha: c64::ONE,
            beta: c64::ZERO,
            given: [Given::Plain; 2],
            precision: Precision::Full,
            fused: Fused::default(),
            routing: Routing::default(),
            triangle: None,
            scaling: Scaling::PER_ROW,
            weights: None,
            data: Data::Integers,
            seed: 1,
        }
    }

    /// `C = A + B` on dense, row-major integers.
    pub fn geam(element: ElementType, [m, n]: [usize; 2]) -> Self {
        Self { operation: Operation::Geam, beta: c64::ONE, ..Self::gemm(element, [m, n, 0]) }
    }

    /// The same on a `triangle`, with as many rows as make C square.
    #[must_use]
    pub fn on(self, triangle: Triangle) -> Self {
        let [.., [_, side]] = self.shapes();
        let spare_rows = self.routing.spare_rows.map(|spare| spare.min(side.saturating_sub(1)));
        Self {
            m: side - spare_rows.unwrap_or(0),
            routing: Routing { spare_rows, ..self.routing },
            triangle: Some(triangle),
            ..self
        }
    }

    /// Whether any triangle leaves that element of C to be written.
    pub(crate) fn counts(&self, row: usize, col: usize) -> bool {
        self.triangle.is_none_or(|triangle| if triangle == Triangle::Lower { row >= col } else { row <= col })
    }

    /// The rows and columns of A, B and C.
    pub fn shapes(&self) -> [[usize; 2]; 3] {
        let Self { m, n, k, routing: Routing { gathers_from, spare_rows, gate, .. }, .. } = *self;
        let c = [m + spare_rows.unwrap_or(0), if gate.is_some() { n / 2 } else { n }];
        if self.operation == Operation::Gemm { [[gathers_from.unwrap_or(m), k], [k, n], c] } else { [[m, n]; 3] }
    }

    /// Where A, B, C, the addend and the bias lie. One that is not set is a single element.
    pub(crate) fn placed(&self) -> [Placed; 5] {
        let [a, b, c] = [0, 1, 2].map(|i| (self.placements[i], self.shapes()[i]));
        let addend = self.fused.addend.map(|placement| (placement, c.1));
        let bias = self.fused.bias.map(|(bias, at)| (at, if bias == Bias::Row { [1, self.n] } else { [c.1[0], 1] }));
        let unset = (Placement { batching: Batching::Shared, ..Placement::DENSE }, [1, 1]);
        let all = [a, b, c, addend.unwrap_or(unset), bias.unwrap_or(unset)];
        std::array::from_fn(|operand| all[operand].0.resolve(all[operand].1, self.batch_of(operand)))
    }

    /// An entry's alpha and beta, as the input type sees them.
    fn scalars(&self, entry: usize) -> [c64; 2] {
        [0, 1].map(|i| {
            let multiples: [f64; Self::SCALAR_PERIOD] = [1.0, 0.0, -1.0, 2.0, 1.0];
            let multiple = multiples[(entry * (i + 1) + self.seed as usize % multiples.len()) % multiples.len()];
            let value = [self.alpha, self.beta][i] * if self.given[i] == Given::PerEntry { multiple } else { 1.0 };
            if self.types[0].is_complex() { value } else { value.re.into() }
        })
    }

    /// The values of alpha and of beta that are stored.
    pub(crate) fn stored<S: Scalar>(&self) -> [Vec<S>; 2] {
        [0, 1].map(|i| {
            let len = if self.given[i] == Given::PerEntry { self.batch.iter().product() } else { 1 };
            (0..len).map(|entry| S::from_c64(self.scalars(entry)[i])).collect()
        })
    }

    /// The scalars that multiply A, B, C's old value, the addend and the bias in an entry of the result.
    pub(crate) fn operand_scalars(&self, entry: usize) -> [c64; 5] {
        let ([alpha, beta], none) = (self.scalars(entry), c64::ZERO);
        let bias = if self.fused.bias.is_some() { c64::ONE } else { none };
        match self.operation {
            Operation::Gemm if self.fused.addend.is_some() => [alpha, alpha, none, beta, bias],
            Operation::Gemm => [alpha, alpha, beta, none, bias],
            Operation::Geam => [alpha, beta, none, none, none],
            Operation::Update => [alpha, none, beta, none, none],
            Operation::Scale => [none, none, beta, none, none],
        }
    }
}
