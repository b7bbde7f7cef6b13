//! The indirect path: inputs that the fastest kernels cannot read are copied to padded scratch first, in panels if need be.

use oxgemm_core::problem::{Operand, Problem};

use super::Tensor;
use crate::cut::{cut, extent};
use crate::packing::{ALIGNMENT, packed_as};

/// Panels start at multiples of this many rows and columns, which keeps every operand as aligned as it was.
const PANEL_STEP: u64 = 256;

/// Which inputs of a product are copied, and how much of them at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Indirect {
    /// The bytes of scratch for A's copy and for B's, or zero for an input that is read where it lies.
    pub copy_bytes: [u64; 2],
    /// Whether the copies' lines run along k, as TF32 needs, whichever way the inputs' do.
    pub along_k: bool,
    /// The entries, rows and columns of C in a panel.
    pub panel: [u64; 3],
}

/// The layout that input number `input` gets in scratch, and the bytes that it takes.
pub fn copy_of<'a>(operand: &Operand<'a>, input: usize, along_k: bool) -> Option<(Operand<'a>, u64)> {
    packed_as(operand, Tensor::orientations(operand, input, along_k)[0])
}

impl Indirect {
    /// No copies, and all of C at once.
    pub fn none(problem: &Problem<'_>) -> Self {
        Self { copy_bytes: [0; 2], along_k: false, panel: extent(problem) }
    }

    /// The copies that make both inputs [`Tensor`]s, in the largest panels that take at most `limit` bytes.
    ///
    /// k is never cut, since C could not hold the sums in between.
    pub fn to_tensors(problem: &Problem<'_>, along_k: bool, limit: u64) -> Option<Self> {
        let copied = [0, 1].map(|input| {
            problem.inputs()[input].is_some_and(|operand| Tensor::of_input(operand, input, along_k).is_none())
        });
        let mut panel = extent(problem);
        let entries_divide = problem.operands().all(|operand| operand.batch.stride().is_some());
        loop {
            let first = cut(problem, [0; 3], panel);
            let bytes = |input: usize| match first.inputs()[input].filter(|_| copied[input]) {
                Some(operand) => copy_of(operand, input, along_k)
                    .filter(|(copy, _)| Tensor::of_input(copy, input, along_k).is_some())
                    .map(|(_, bytes)| bytes),
                None => Some(0),
            };
            let copy_bytes =
                [0, 1].map(|input| bytes(input).map_or(u64::MAX, |bytes| bytes.next_multiple_of(ALIGNMENT)));
            if copy_bytes[0].checked_add(copy_bytes[1]).is_some_and(|bytes| bytes <= limit && bytes < u64::MAX) {
                return Some(Self { copy_bytes, along_k, panel });
            }
            // Cutting the batch repeats no work. After that, cut the side whose copy is larger.
            let sides = [1, 2].into_iter().filter(|&axis| copied[axis - 1] && panel[axis] > PANEL_STEP);
            match sides.max_by_key(|&axis| copy_bytes[axis - 1]) {
                _ if entries_divide && panel[0] > 1 => panel[0] = panel[0].div_ceil(2),
                Some(axis) => panel[axis] = panel[axis].div_ceil(2).next_multiple_of(PANEL_STEP),
                None => return None,
            }
        }
    }

    /// The bytes of scratch for both copies.
    pub fn bytes(&self) -> u64 {
        self.copy_bytes[0] + self.copy_bytes[1]
    }

    /// How many panels there are along the entries, rows and columns of C.
    pub fn counts(&self, extent: [u64; 3]) -> [u64; 3] {
        [0, 1, 2].map(|axis| extent[axis].div_ceil(self.panel[axis]))
    }
}
