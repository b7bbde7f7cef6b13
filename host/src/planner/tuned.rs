//! Plans that were timed, in place of the estimates. They only choose among those that the planner finds valid.

use std::collections::HashMap;
use std::fmt;
use std::num::NonZeroU32;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Operand, Problem};

use super::{Candidate, Forced, Indirect, Planner, Strategy, Tensor};
use crate::cut::extent;

/// The choices that tell one problem's plans apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    pub candidate: Candidate,
    /// Whether inputs are copied to scratch.
    pub copies: bool,
}

impl Pick {
    pub(super) fn new(candidate: Candidate, indirect: &Indirect) -> Self {
        Self { candidate, copies: indirect.bytes() > 0 }
    }
}

impl fmt::Display for Pick {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Candidate { variant, cluster: [down, across, deep], parts } = self.candidate;
        write!(f, "{}:{down}x{across}x{deep}:{parts}{}", variant.name, if self.copies { " on copies" } else { "" })
    }
}

impl Planner {
    /// The strategy with the choices of `pick`, if that is valid for `problem`.
    pub fn follow<'a>(&self, pick: Pick, problem: &Problem<'a>) -> Option<Strategy<'a>> {
        let Candidate { variant, cluster, parts } = pick.candidate;
        let (variant, cluster, parts, copies) =
            (Some(variant), Some(cluster), NonZeroU32::new(parts), Some(pick.copies));
        let planner = Self { forced: Forced { variant, cluster, parts, copies, ..self.forced }, ..*self };
        planner.plan(problem).ok().filter(|strategy| strategy.pick() == pick)
    }
}

/// What the calls that share a tuned plan have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Kind {
    types: [ElementType; 2],
    permits_tf32: bool,
    extent: [u64; 3],
    depth: Option<u64>,
    /// Whether A, B and C lie column by column, and whether their lines are contiguous and aligned.
    layouts: [Option<[bool; 2]>; 3],
}

impl Kind {
    fn of(problem: &Problem<'_>) -> Self {
        let layout = |operand: &Operand<'_>| [operand.is_column_major(), Tensor::of_input(operand, 0, false).is_some()];
        let [a, b] = problem.inputs();
        Self {
            types: [problem.input_type(), problem.c.element],
            permits_tf32: problem.permits_tf32(),
            extent: extent(problem),
            depth: problem.depth(),
            layouts: [a, b, Some(&problem.c)].map(|operand| operand.map(layout)),
        }
    }
}

/// One GPU's tuned plans.
#[derive(Debug, Default)]
pub struct Table(HashMap<Kind, Pick>);

impl Table {
    /// Has calls like the normalised `problem` follow `pick`.
    pub fn insert(&mut self, problem: &Problem<'_>, pick: Pick) {
        self.0.insert(Kind::of(problem), pick);
    }

    /// The tuned strategy for `problem`, if there is a valid one and no choice is forced.
    pub fn plan<'a>(&self, planner: &Planner, problem: &Problem<'a>) -> Option<Strategy<'a>> {
        if self.0.is_empty() || planner.forced != Forced::default() {
            return None;
        }
        planner.follow(*self.0.get(&Kind::of(problem))?, problem)
    }
}
