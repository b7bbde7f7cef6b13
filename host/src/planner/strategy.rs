//! The planner's choice, and the steps that it unfolds into.

use oxgemm_core::problem::{Axis, Batch, Operand, Problem};
use oxgemm_core::variants::Family;

use super::candidate::MOST_BLOCKS;
use super::indirect::copy_of;
use super::{Candidate, Facts, Indirect, Launch, Pick, Planner, no_kernel};
use crate::Error;
use crate::cut::{by_way_of, cut, extent};
use crate::normalise::normalise;
use crate::packing::packed;

/// How a problem runs. Scratch holds A's copy, then B's, then the partial sums.
#[derive(Clone, Copy, Debug)]
pub struct Strategy<'a> {
    planner: Planner,
    problem: Problem<'a>,
    candidate: Candidate,
    indirect: Indirect,
}

/// The partial sums of a product split into `parts`, as a batch with an entry for each part, and the bytes they take.
pub fn partials<'a>(problem: &Problem<'a>, parts: u32) -> Option<(Operand<'a>, u64)> {
    let entries = Axis { len: problem.c.batch.entries().checked_mul(parts.into())?, stride: 1 };
    // These strides only say that the sums are row-major.
    let (rows, cols) = (Axis { stride: 2, ..problem.c.rows }, Axis { stride: 1, ..problem.c.cols });
    packed(&Operand { element: problem.c.element.scalar(), rows, cols, batch: Batch::strided(entries), ..problem.c })
}

impl<'a> Strategy<'a> {
    pub(super) fn new(planner: &Planner, problem: &Problem<'a>, candidate: Candidate, indirect: Indirect) -> Self {
        Self { planner: *planner, problem: *problem, candidate, indirect }
    }

    /// The bytes of scratch that the steps need.
    pub fn scratch_bytes(&self) -> u64 {
        let partials = (self.candidate.parts > 1).then(|| partials(&self.problem, self.candidate.parts)).flatten();
        self.indirect.bytes() + partials.map_or(0, |(_, bytes)| bytes)
    }

    /// The choices that were made.
    pub fn pick(&self) -> Pick {
        Pick::new(self.candidate, &self.indirect)
    }

    /// The GPU that the plan is for.
    pub fn facts(&self) -> &Facts {
        &self.planner.facts
    }

    /// The number of panels, each of which has steps of its own.
    pub fn panels(&self) -> u64 {
        self.indirect.counts(extent(&self.problem)).iter().product()
    }

    /// The steps of panel number `index`, in order, with scratch at address `scratch`. Rows of panels go innermost.
    pub fn steps(&self, index: u64, scratch: u64) -> Result<Vec<(Problem<'a>, Launch)>, Error> {
        let [_, down, across] = self.indirect.counts(extent(&self.problem));
        let place = [index / down / across, index % down, index / down % across];
        let mut product =
            cut(&self.problem, [0, 1, 2].map(|axis| place[axis] * self.indirect.panel[axis]), self.indirect.panel);

        // A copy stays good for as long as the panels need the same part of its input.
        let is_stale = [down > 1 || place[2] == 0, place[1] == 0];
        let (mut steps, mut free) = (Vec::<(Problem<'a>, Launch)>::new(), scratch);
        for (input, operand) in
            product.operands_mut().take(2).enumerate().filter(|(input, _)| self.indirect.copy_bytes[*input] > 0)
        {
            let (layout, _) = copy_of(operand, input, self.indirect.along_k).ok_or_else(|| no_kernel(&self.problem))?;
            let copy = Operand { address: free, ..layout };
            // The product conjugates the copy, so the copy must not.
            let [from, to] = [*operand, copy].map(|operand| Operand { conjugate: false, ..operand });
            if let Some(copying) = normalise(Problem::copy(from, to)).filter(|_| is_stale[input]) {
                steps.push(self.sum(copying, 1)?);
            }
            (*operand, free) = (copy, free + self.indirect.copy_bytes[input]);
        }
        if let [(_, first), (_, second)] = &mut steps[..] {
            let are_realigned = [first.variant, second.variant].iter().all(|variant| variant.family == Family::Realign);
            second.joins_previous = are_realigned && first.blocks + second.blocks <= MOST_BLOCKS;
        }
        // If k is split into parts, the product writes their plain sums to scratch, and a further step finishes C.
        let (parts, mut reduction) = (self.candidate.parts, None);
        if parts > 1 {
            let split =
                partials(&product, parts).and_then(|(sums, _)| by_way_of(&product, Operand { address: free, ..sums }));
            let [summing, finishing] = split.ok_or_else(|| no_kernel(&self.problem))?;
            (product, reduction) = (summing, Some(self.sum(finishing, parts)?));
        }
        steps.push((product, Launch::new(&self.planner, &product, self.candidate)?));
        steps.extend(reduction);
        Ok(steps)
    }

    /// A copy, or the sum of several `parts`.
    fn sum(&self, problem: Problem<'a>, parts: u32) -> Result<(Problem<'a>, Launch), Error> {
        let candidate = self.planner.for_sum(&problem, parts).ok_or_else(|| no_kernel(&problem))?;
        Ok((problem, Launch::new(&self.planner, &problem, candidate)?))
    }
}
