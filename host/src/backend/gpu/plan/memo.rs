//! Remembers a thread's latest choices. Ranking a product's candidates takes longer than launching the best.

use std::cell::RefCell;
use std::collections::VecDeque;

use oxgemm_core::kernel::{Access, EpilogueConfig};
use oxgemm_core::problem::{Batch, Offsets, Operand, Problem, Routing};

use super::Planner;
use super::access::adds_in_pairs;
use super::candidate::{Candidate, rows_of_triangle};
use super::repack::Repack;
use super::scaling::Scaling;
use super::weights::WeightKind;
use crate::backend::gpu::scratch_layout::ALIGNMENT;

const CAPACITY: usize = 64;

/// All that a choice depends on.
#[derive(PartialEq)]
struct Key {
    /// A, B and C, [`detached`].
    operands: [Operand<'static>; 3],
    /// For each that has a list: its length, the alignment of its entries, and whether the GPU holds it.
    lists: [Option<(u64, u32, bool)>; 3],
    epilogue: EpilogueConfig,
    /// The lengths of the lists of rows.
    routing: [Option<u64>; 3],
    /// Uneven entries of any operand rule out some panels.
    has_uneven_entries: bool,
    triangle_rows: Option<u64>,
    adds_in_pairs: bool,
    permits_tf32: bool,
    scaling: Option<Scaling>,
    weights: Option<WeightKind>,
    planner: Planner,
}

pub type Choice = (Candidate, Repack);

thread_local! {
    static RECENT: RefCell<VecDeque<(Key, Choice)>> = const { RefCell::new(VecDeque::new()) };
}

/// An operand with no more of its address than the alignment, and without its list.
pub fn detached(&Operand { address, element, rows, cols, batch, conjugate }: &Operand<'_>) -> Operand<'static> {
    let (address, batch) = (address % ALIGNMENT, Batch { axes: batch.axes, list: None });
    Operand { address, element, rows, cols, batch, conjugate }
}

/// `None` unless it is a product.
fn key(planner: &Planner, problem: &Problem<'_>) -> Option<Key> {
    let ([a, b], Routing { ends, gather, scatter }) = (problem.factors()?, problem.routing);
    let list = |operand: &Operand<'_>| {
        let list = operand.batch.list?;
        let zeros = operand.entry_zeros().min(ALIGNMENT.ilog2());
        Some((list.count(), zeros, matches!(list.offsets, Offsets::OnGpu { .. })))
    };
    Some(Key {
        operands: [a, b, &problem.c].map(detached),
        lists: [a, b, &problem.c].map(list),
        epilogue: EpilogueConfig::of(problem, Access::Scalar),
        routing: [ends, gather, scatter].map(|list| list.map(|list| list.axis.len)),
        has_uneven_entries: problem.operands().any(|(_, operand)| operand.batch.stride().is_none()),
        triangle_rows: rows_of_triangle(problem),
        adds_in_pairs: adds_in_pairs(problem, false),
        permits_tf32: problem.permits_tf32(),
        scaling: Scaling::of(problem),
        weights: WeightKind::of(problem),
        planner: *planner,
    })
}

/// What `choose` gives for a product, without calling it if this thread has lately planned the same one.
pub fn recall(planner: &Planner, problem: &Problem<'_>, choose: impl Fn() -> Option<Choice>) -> Option<Choice> {
    let Some(key) = key(planner, problem) else { return choose() };
    let remembered = RECENT.try_with(|recent| {
        let mut recent = recent.borrow_mut();
        if let Some((_, choice)) = recent.iter().find(|(known, _)| *known == key) {
            return Some(*choice);
        }
        let choice = choose()?;
        recent.truncate(CAPACITY - 1);
        recent.push_front((key, choice));
        Some(choice)
    });
    // A call from another thread-local's destructor may find the memory gone.
    remembered.unwrap_or_else(|_| choose())
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use oxgemm_core::problem::{List, ScalarArg};

    use super::*;
    use crate::Shape;
    use crate::backend::gpu::props::DeviceProps;

    #[test]
    fn pointer_arrays_are_planned_once_for_each_length_and_alignment() {
        let (planner, planned) = (Planner::new(DeviceProps::H100, 0), Cell::new(0));
        let plain = "f16 nn 64x64x64".parse::<Shape>().unwrap().problem([0; 3]);
        let plans_anew = |address, len, alignment, beta| {
            let mut problem = Problem { beta, ..plain };
            problem.c.batch.list = Some(List::on_gpu(address, len, alignment));
            planned.set(0);
            recall(&planner, &problem, || (planned.set(1), planner.for_product(&problem)).1).unwrap();
            planned.get() == 1
        };
        assert!(plans_anew(4096, 9, 16, ScalarArg::ZERO));
        assert!(!plans_anew(8192, 9, 16, ScalarArg::ZERO));
        assert!(plans_anew(4096, 10, 16, ScalarArg::ZERO));
        assert!(plans_anew(4096, 9, 2, ScalarArg::ZERO));
        assert!(plans_anew(4096, 9, 16, ScalarArg::ONE));
    }
}
