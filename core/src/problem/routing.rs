//! The lists that route a product's rows: from A, through one entry of B, to C.

use super::axis::Axis;
use super::operand::Operand;

/// Numbers of rows, as `u32` in the memory of whichever device runs the problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct RowList {
    pub address: u64,
    pub axis: Axis,
}

impl RowList {
    /// The numbers in the first row of `operand`.
    pub fn of(operand: &Operand<'_>) -> Self {
        Self { address: operand.address, axis: operand.cols }
    }
}

/// A product's lists. Its rows are those of A and of C, but for what these say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    /// For each group, the row past its last. A group stands for an entry in every operand but A, C and the addend.
    pub ends: Option<RowList>,
    /// For each row, that of A.
    pub gather: Option<RowList>,
    /// For each row, that of C.
    pub scatter: Option<RowList>,
}

impl Routing {
    /// No lists.
    pub const NONE: Self = Self { ends: None, gather: None, scatter: None };
    /// The most rows, columns or groups of a product that is [routed](super::Problem::is_routed). Kernels count them in 32
    /// bits, with room for a tile more.
    pub const MOST_LEN: u64 = 1 << 30;

    /// Those that it has.
    pub fn lists(&self) -> impl Iterator<Item = RowList> + use<> {
        [self.ends, self.gather, self.scatter].into_iter().flatten()
    }

    /// As [`Routing::lists`].
    pub fn lists_mut(&mut self) -> impl Iterator<Item = &mut RowList> {
        [&mut self.ends, &mut self.gather, &mut self.scatter].into_iter().flatten()
    }

    /// Whether a tile can start at any row of A.
    #[inline]
    pub fn moves_rows_of_a(&self) -> bool {
        self.ends.is_some() || self.gather.is_some()
    }
}
