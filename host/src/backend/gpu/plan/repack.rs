//! Inputs that the fastest kernels cannot read are copied to padded scratch first, in panels if need be.

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Axis, List, Offsets, Operand, Problem, Role, dim};
use oxgemm_core::weights::StoredWeights;

use super::gather;
use super::routing::likely_extent;
use super::tensor::Tensor;
use crate::backend::gpu::scratch_layout::{ALIGNMENT, packed};
use crate::backend::gpu::tiling::{Order, Tiling};

/// Panels start at multiples of this many rows and columns, which keeps every operand as aligned as it was.
const PANEL_MULTIPLE: u64 = 256;
/// Each panel has steps of its own, and all are prepared before the first runs.
const MOST_PANELS: u64 = 4096;

/// Which inputs of a product are copied, and how much of them at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repack {
    /// The bytes of scratch for A's copy and for B's, or zero for an input that is read where it lies.
    pub copy_bytes: [u64; 2],
    /// Whether each one's lines must run along k, as TF32 needs, whichever way the input's do.
    pub along_k: [bool; 2],
    /// Whether A's copy is [gathered](gather), so that the product need not be.
    pub gathers: bool,
    /// It never cuts k, since C could not hold the accumulators in between. For groups it has their [`likely_extent`].
    pub tiling: Tiling,
}

/// The layout that the input in that `role` of a `problem` gets in scratch, and the bytes that it takes. Weights get A's type.
pub fn copy_of<'a>(
    problem: &Problem<'_>,
    operand: &Operand<'a>,
    role: Role,
    along_k: bool,
) -> Option<(Operand<'a>, u64)> {
    let element = if operand.element == ElementType::Weight { problem.types().a } else { operand.element };
    let is_gathered = role == Role::A && reorders_by_group(problem);
    let rows = if is_gathered { Axis { len: problem.extent()[1], ..operand.rows } } else { operand.rows };
    packed(&Operand { element, rows, ..*operand }, Tensor::orientations(operand, role, along_k)[0], Tensor::ALIGNMENT)
}

/// Whether the columns of a `problem`'s weights have an order of their own.
pub fn has_order(problem: &Problem<'_>) -> bool {
    problem.weights.and_then(StoredWeights::tiles).is_some_and(|tiles| tiles.order != 0)
}

/// Whether each group's weights have their own. The copy of X then has the product's rows, each in its group's order.
pub fn reorders_by_group(problem: &Problem<'_>) -> bool {
    problem.groups().is_some() && has_order(problem) && problem.b.is_some_and(|weights| weights.batch.entries() > 1)
}

impl Repack {
    /// No copies, and all of C at once.
    pub fn none(problem: &Problem<'_>) -> Self {
        let [entries, rows, cols] = likely_extent(problem);
        let extent = [entries, rows, cols, problem.depth().unwrap_or(1)];
        let tiling = Tiling { extent, panel_len: extent, order: Order::ColumnMajor };
        Self { copy_bytes: [0; 2], along_k: [false; 2], gathers: false, tiling }
    }

    /// The copies that make both inputs [`Tensor`]s, in the largest panels that take at most `limit` bytes.
    pub fn to_tensors(problem: &Problem<'_>, along_k: [bool; 2], limit: u64) -> Option<Self> {
        let [a, b] = problem.factors()?;
        let is_copied = |input, role, along_k| Tensor::of_input(input, role, along_k).is_none();
        let is_copied = [is_copied(a, Role::A, along_k[0]), is_copied(b, Role::B, along_k[1])];
        // An empty group's pointer may be null.
        let has_pointers = matches!(b.batch.list, Some(List { offsets: Offsets::OnGpu { .. }, .. }));
        Self::of(problem, is_copied, along_k, limit)
            .filter(|_| !(is_copied[1] && has_pointers && problem.groups().is_some()))
    }

    /// The same for a product with weights: X becomes a tensor in their order, and they a matrix if it `unpacks` them.
    /// One row of that cannot serve several orders.
    pub fn for_weights(problem: &Problem<'_>, unpacks: bool, limit: u64) -> Option<Self> {
        let ([x, weights], has_order) = (problem.factors()?, has_order(problem));
        let copies_x = has_order || Tensor::of_input(x, Role::A, true).is_none();
        let has_one_order = !has_order || weights.batch.entries() == 1 || reorders_by_group(problem);
        Self::of(problem, [copies_x, unpacks], [true; 2], limit).filter(|_| has_one_order)
    }

    fn of(problem: &Problem<'_>, is_copied: [bool; 2], along_k: [bool; 2], limit: u64) -> Option<Self> {
        let (inputs, mut tiling) = (problem.factors()?, Self::none(problem).tiling);
        let copied = [0, 1].map(|i| is_copied[i].then_some(([Role::A, Role::B][i], inputs[i], along_k[i])));
        let entries_divide = problem.operands().all(|(_, operand)| operand.batch.stride().is_some());
        while tiling.count() <= MOST_PANELS {
            let bytes = |(role, input, along_k): (Role, &Operand<'_>, bool)| {
                let part =
                    if problem.is_routed() { *input } else { tiling.panel(0).narrow(*input, problem.dims(role)) };
                let (copy, bytes) = copy_of(problem, &part, role, along_k)?;
                Tensor::of_input(&copy, role, along_k).map(|_| bytes.next_multiple_of(ALIGNMENT))
            };
            let copy_bytes = copied.map(|input| input.map_or(0, |input| bytes(input).unwrap_or(u64::MAX)));
            if copy_bytes[0].checked_add(copy_bytes[1]).is_some_and(|bytes| bytes <= limit && bytes < u64::MAX) {
                return Some(Self { copy_bytes, along_k, gathers: false, tiling });
            }
            if problem.is_routed() {
                break;
            }
            // Cutting the batch repeats no work. After that, cut the side whose copy is larger.
            let sides = [dim::M, dim::N].into_iter().zip(copy_bytes);
            let sides = sides.filter(|&(dim, bytes)| bytes > 0 && tiling.panel_len[dim] > PANEL_MULTIPLE);
            match sides.max_by_key(|&(_, bytes)| bytes) {
                _ if entries_divide && tiling.panel_len[dim::BATCH] > 1 => tiling.halve(dim::BATCH, 1),
                side => tiling.halve(side?.0, PANEL_MULTIPLE),
            }
        }
        None
    }

    /// The same with a `problem`'s A gathered, if it has a list, could be read where it lies, and all fits the `limit`.
    pub fn gathered(self, problem: &Problem<'_>, limit: u64) -> Option<Self> {
        let ([0, of_b], Some((_, of_a))) = (self.copy_bytes, gather::copying(problem, 0)) else { return None };
        (of_a <= limit - of_b).then_some(Self { copy_bytes: [of_a, of_b], gathers: true, ..self })
    }

    /// The bytes of scratch for both copies.
    pub fn bytes(&self) -> u64 {
        self.copy_bytes[0] + self.copy_bytes[1]
    }

    /// The entries, rows and columns of C in a panel.
    pub fn panel(&self) -> [u64; 3] {
        [dim::BATCH, dim::M, dim::N].map(|dim| self.tiling.panel_len[dim])
    }
}
