//! The gate of a gated linear unit.

use super::activation::{Activation, CLAMP_LIMIT, Real};

/// Where the two projections of a gated layer lie among the 2n columns of a product. The result has n.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gate {
    /// The first n columns are the gate, and the rest the up projection.
    Halves,
    /// The even columns are the gate, and the odd ones the up projection.
    Interleaved,
}

/// The columns of the product from one gate to the next, and from a gate to its up projection, for a result of `n`.
pub fn gate_steps(gate: Gate, n: usize) -> [usize; 2] {
    match gate {
        Gate::Halves => [1, n],
        Gate::Interleaved => [2, 1],
    }
}

/// What multiplies a gate that has had this `activation`.
#[inline(always)]
pub fn up_factor<R: Real>(activation: Option<Activation>, up: R) -> R {
    if activation != Some(Activation::SwigluClamped) {
        return up;
    }
    let limit = R::scalar(CLAMP_LIMIT);
    let up = if up > limit { limit } else { up };
    R::scalar(1.0) + if up < -limit { -limit } else { up }
}
