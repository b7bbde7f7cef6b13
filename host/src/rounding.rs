//! The ways in which a result becomes C's type.

/// How results are rounded to an `f16` or `bf16` C. Other types keep all the bits of their sums, and ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest number, and to the even one in a tie.
    #[default]
    Nearest,
    /// To one of the two numbers around the result, each the likelier the nearer it is. So the mean error is zero, and
    /// updates too small for C's type still add up.
    ///
    /// A result that the type holds exactly, an infinity and a NaN stay as they are. Past the type's largest number, the
    /// upper neighbour is infinity.
    ///
    /// The choice depends on the seed and on the element's entry, row and column alone. So the CPU and the GPU make the same
    /// bits of the same sums. Give each call a new seed, or its errors repeat. For a call in a graph, that takes
    /// [`Gemm::seed`](crate::Gemm::seed).
    Stochastic {
        /// Any number. Neighbouring seeds give unrelated choices.
        seed: u64,
    },
}
