//! Remembers a thread's latest choices. Ranking a product's candidates takes longer than launching the best.

use std::cell::RefCell;
use std::collections::VecDeque;

use oxgemm_core::problem::{Batch, Operand, Problem};

use super::Planner;
use super::candidate::Candidate;
use super::repack::Repack;
use crate::backend::gpu::scratch_layout::ALIGNMENT;

const CAPACITY: usize = 64;

/// All that a choice depends on: A, B and C with no more of each address than its alignment, whether TF32 is
/// permitted and anything fused, and the planner.
type Key = ([Operand<'static>; 3], [bool; 2], Planner);

pub type Choice = (Candidate, Repack);

thread_local! {
    static RECENT: RefCell<VecDeque<(Key, Choice)>> = const { RefCell::new(VecDeque::new()) };
}

/// `None` for listed offsets, which would take as long to compare as to plan.
fn key(planner: &Planner, problem: &Problem<'_>) -> Option<Key> {
    let [a, b] = problem.factors()?;
    let detached = |&Operand { address, element, rows, cols, batch, conjugate }| {
        let (address, Batch { axes, list }) = (address % ALIGNMENT, batch);
        list.is_none().then_some(Operand { address, element, rows, cols, batch: Batch { axes, list: None }, conjugate })
    };
    // Uneven entries of a fused operand rule out some panels.
    problem.addend.iter().chain(&problem.bias).try_for_each(|fused| fused.batch.stride().map(drop))?;
    let flags = [problem.permits_tf32(), !problem.is_fused()];
    Some(([detached(a)?, detached(b)?, detached(&problem.c)?], flags, *planner))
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
