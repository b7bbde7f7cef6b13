//! An 8-bit matrix with its scales.

use std::marker::PhantomData;

use oxgemm_core::Quantized;

use super::erased::View;
use super::mat::MatRef;
use super::storage::Host;
use crate::error::{Error, require};

/// A read-only view of 8-bit values and their scales, for [`Gemm::scaled`](crate::Gemm::scaled).
///
/// The matrix is cut into blocks of `[rows, cols]`, each with one scale. So element `(i, j)` stands for
/// `values[i, j] · scales[i / rows, j / cols]`. The last block each way may be partial.
///
/// | scales | block of an m×k matrix | shape of the scales |
/// |---|---|---|
/// | for the tensor | `[m, k]` | 1×1 |
/// | for each row | `[1, k]` | m×1 |
/// | DeepSeek's activations | `[1, 128]` | m×⌈k/128⌉ |
/// | DeepSeek's weights | `[128, 128]` | ⌈m/128⌉×⌈k/128⌉ |
///
/// Both views may have any strides. Each may be a batch or, like any input, one matrix that serves a whole batch.
#[derive(Debug)]
pub struct Scaled<'a, Q, S = Host> {
    pub(crate) values: View<'a>,
    pub(crate) scales: BlockScales<'a>,
    borrow: PhantomData<(&'a Q, S)>,
}

/// The view of a matrix's scales, and the rows and columns of the block that each is for.
#[derive(Clone, Copy, Debug)]
pub struct BlockScales<'a> {
    pub view: View<'a>,
    pub block: [usize; 2],
}

impl BlockScales<'_> {
    /// Refuses a block with a side of zero, and scales that are not one for each block of the `values`.
    pub fn check(&self, values: &View<'_>) -> Result<(), Error> {
        let ([rows, cols], [m, n], found) = (self.block, values.operand.shape(), self.view.operand.shape());
        require!(
            rows > 0 && cols > 0,
            InvalidArgument,
            "the block size is {rows}×{cols}, but neither side may be zero; \
             for one scale along a whole side, give that side's length or more"
        );
        let wanted @ [down, across] = [m.div_ceil(rows as u64), n.div_ceil(cols as u64)];
        // An empty side has no block, but may keep the one scale that it would have at any other length.
        let fits = |axis: usize| found[axis] == wanted[axis] || [found[axis], wanted[axis]] == [1, 0];
        require!(
            (fits(0) && fits(1)) || values.is_empty_list() || self.view.is_empty_list(),
            Mismatch,
            "the scales are {}×{}, but {m}×{n} values in blocks of {rows}×{cols} need {down}×{across}; {}",
            found[0],
            found[1],
            if found == [across, down] { "is a `.t()` missing?" } else { "check the block size" }
        );
        Ok(())
    }
}

impl<Q, S> Clone for Scaled<'_, Q, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Q, S> Copy for Scaled<'_, Q, S> {}

impl<'a, Q: Quantized, S> Scaled<'a, Q, S> {
    /// Joins `values` to their `scales`, one for each `block` of `[rows, cols]`.
    ///
    /// A block may be larger than the matrix. One with a side of zero, or scales of another shape, are an error.
    pub fn new(values: MatRef<'a, Q, S>, scales: MatRef<'a, f32, S>, block: [usize; 2]) -> Result<Self, Error> {
        let scales = BlockScales { view: scales.view, block };
        scales.check(&values.view).map(|()| Self { values: values.view, scales, borrow: PhantomData })
    }
}

impl<Q, S> Scaled<'_, Q, S> {
    /// The number of rows of each entry.
    pub fn rows(&self) -> usize {
        self.values.operand.rows.len as usize
    }

    /// The number of columns of each entry.
    pub fn cols(&self) -> usize {
        self.values.operand.cols.len as usize
    }

    /// The transpose: of the values, the scales and the block.
    #[must_use]
    pub fn t(self) -> Self {
        let BlockScales { view, block: [rows, cols] } = self.scales;
        let scales = BlockScales { view: view.transposed(), block: [cols, rows] };
        Self { values: self.values.transposed(), scales, ..self }
    }
}
