//! The shortcuts that a product may take.

/// How many bits of its inputs a product must keep. See [`Gemm::precision`](crate::Gemm::precision).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// All of them.
    #[default]
    Full,
    /// `f32` inputs may be rounded to TF32, which keeps 10 of their 23 bits of mantissa. Sums stay in `f32`.
    ///
    /// This only permits. It changes nothing for other types, on the CPU, on a GPU with no kernel for it, or where the
    /// full precision is quicker. A [`Plan`](crate::Plan) shows whether it is used.
    Tf32,
}
