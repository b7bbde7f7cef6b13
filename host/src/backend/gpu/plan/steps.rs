//! A plan: the planner's choice for a problem, and the list of steps that it comes to.

use oxgemm_core::kernel::{QuantizePass, QuantizeTile};
use oxgemm_core::problem::{Operand, Operation, Problem, Role, Routing, ScalarArg, dim};

use super::candidate::{Candidate, KernelConfig, partials};
use super::emulation::Emulation;
use super::lists::Lists;
use super::repack::{Repack, copy_of, has_order, reorders_by_group};
use super::step::{FamilyParams, Step};
use super::{Planner, gather, no_kernel};
use crate::error::Error;
use crate::lower::normalise::normalise;

/// How a problem runs. Its scratch holds A's copy, B's, the partial accumulators of split-K, and any lists of offsets.
#[derive(Clone, Copy, Debug)]
pub struct KernelPlan<'a> {
    pub(super) planner: Planner,
    pub(super) problem: Problem<'a>,
    pub(super) candidate: Candidate,
    pub(super) repack: Repack,
    /// With one, the rest is what runs if its guard fails, and takes no scratch.
    pub(super) emulation: Option<Emulation>,
}

impl<'a> KernelPlan<'a> {
    /// The choices that were made.
    pub fn config(&self) -> KernelConfig {
        KernelConfig::new(self.candidate, &self.repack)
    }

    /// The number of panels, each of which has steps of its own.
    pub fn panels(&self) -> u64 {
        self.emulation.map_or(self.repack.tiling, |it| it.tiling).count()
    }

    /// Whether it is emulated.
    pub fn is_emulated(&self) -> bool {
        self.emulation.is_some()
    }

    /// The bytes of scratch that count towards the limit on it.
    pub fn workspace_bytes(&self) -> u64 {
        if self.problem.triangular().is_some() {
            let mut most = 0;
            // A block that cannot be planned is an error of the steps.
            let _ = self.for_blocks(|block| {
                most = most.max(block.own_workspace_bytes());
                Ok(())
            });
            return most;
        }
        self.emulation.map_or_else(|| self.own_workspace_bytes(), |it| it.bytes)
    }

    /// Calls `each` with the plans for the blocks of a triangular problem, in order.
    fn for_blocks(&self, mut each: impl FnMut(&Self) -> Result<(), Error>) -> Result<(), Error> {
        self.problem.try_for_blocks(self.candidate.variant.tile[0].into(), &mut |block| match block.triangular() {
            Some(_) => {
                let problem = block.with_lower_triangle();
                each(&Self { problem, repack: Repack::none(&problem), ..*self })
            }
            None => normalise(*block).map_or(Ok(()), |product| each(&self.planner.plan(&product)?)),
        })
    }

    fn own_workspace_bytes(&self) -> u64 {
        let partials = (self.candidate.split_k > 1).then(|| partials(&self.problem, self.candidate.split_k)).flatten();
        self.repack.bytes() + partials.map_or(0, |(_, bytes)| bytes)
    }

    /// The lists that the steps expect in scratch at that address.
    pub fn lists(&self, scratch: u64) -> Lists<'a> {
        Lists::new(&self.problem, scratch + self.workspace_bytes())
    }

    /// All the bytes of scratch that the steps need.
    pub fn scratch_bytes(&self) -> u64 {
        let lists = self.lists(0);
        lists.address + (lists.count() * size_of::<u64>()) as u64
    }

    fn geam(&self, problem: &Problem<'a>, split_k: u32, lists: &Lists<'_>) -> Result<Step<'a>, Error> {
        let candidate = self.planner.for_geam(problem, split_k).ok_or_else(|| no_kernel(problem))?;
        Step::new(&self.planner, problem, candidate, lists)
    }

    /// The step of a problem that is one launch.
    fn only_step(&self, lists: &Lists<'_>) -> Result<Step<'a>, Error> {
        let mut step = Step::new(&self.planner, &self.problem, self.candidate, lists)?;
        step.writes_c = true;
        Ok(step)
    }

    /// The problem that copies the input in that `role`. It decodes weights, and gives X their order.
    fn copying(&self, role: Role, from: Operand<'a>, to: Operand<'a>) -> Option<Problem<'a>> {
        let weights = self.problem.weights;
        match role {
            Role::B if weights.is_some() => Some(Problem {
                operation: Operation::Decode,
                weights,
                ..Problem::copy(from.transposed(), to.transposed())
            }),
            _ if reorders_by_group(&self.problem) => {
                let routing = Routing { scatter: None, ..self.problem.routing };
                Some(Problem { weights, routing, ..Problem::copy(from, to) })
            }
            _ if has_order(&self.problem) => Some(Problem { weights, ..Problem::copy(from, to) }),
            _ => normalise(Problem::copy(from, to)),
        }
    }

    /// One pass, or else two after the `scales` are cleared.
    fn quantizing_steps(&self, scales: &Operand<'a>, lists: &Lists<'_>) -> Result<Vec<Step<'a>>, Error> {
        let mut steps = vec![Step::new(&self.planner, &self.problem, self.candidate, lists)?];
        let mut last = Step { writes_c: true, ..steps[0].clone() };
        let FamilyParams::Quantize(QuantizeTile { pass: pass @ QuantizePass::Scales, .. }) = &mut last.family_params
        else {
            return Ok(vec![last]);
        };
        *pass = QuantizePass::Values;
        let zeros = normalise(Problem { alpha: ScalarArg::ZERO, ..Problem::copy(*scales, *scales) });
        steps.insert(0, self.geam(&zeros.ok_or_else(|| no_kernel(&self.problem))?, 1, lists)?);
        steps.push(last);
        Ok(steps)
    }

    /// The steps in order, with scratch at that address.
    pub fn steps(&self, scratch: u64) -> Result<Vec<Step<'a>>, Error> {
        let lists = self.lists(scratch);
        if let Some(emulation) = &self.emulation {
            return emulation.steps(&self.planner, &self.problem, self.only_step(&lists)?, &lists, scratch);
        }
        if self.problem.triangular().is_none() {
            return self.own_steps(scratch, lists);
        }
        let mut steps = Vec::new();
        self.for_blocks(|block| block.own_steps(scratch, lists).map(|own| steps.extend(own)))?;
        Ok(steps)
    }

    /// The same for a problem that is not cut into blocks, whose offsets are among those `lists`.
    fn own_steps(&self, scratch: u64, lists: Lists<'a>) -> Result<Vec<Step<'a>>, Error> {
        let Repack { copy_bytes, along_k, gathers, tiling } = self.repack;
        let geam = |problem: Problem<'a>, split_k: u32| self.geam(&problem, split_k, &lists);
        if let (Operation::Quantize, [Some(scales), _]) = (self.problem.operation, &self.problem.scales) {
            return self.quantizing_steps(&scales.operand, &lists);
        }
        // Their inputs have other shapes than C, so no panel can be cut from them.
        if matches!(self.problem.operation, Operation::Decode | Operation::Triangular(_)) {
            return Ok(vec![Step { writes_c: true, ..geam(self.problem, 1)? }]);
        }
        // The loop below comes to the same, in more of the host's time.
        if (copy_bytes, gathers, self.candidate.split_k, tiling.count()) == ([0; 2], false, 1, 1) {
            return Ok(vec![self.only_step(&lists)?]);
        }
        // Steps are large, so moving them to a longer list takes as long as making one.
        let mut steps: Vec<Step<'a>> = Vec::with_capacity(3);
        for panel in tiling.panels() {
            let (mut product, mut free) = (panel.cut(&self.problem), scratch);
            if gathers {
                let (copying, bytes) = gather::copying(&product, free).ok_or_else(|| no_kernel(&product))?;
                steps.push(geam(copying, 1)?);
                (product, free) = (gather::after(product, &copying), free + bytes);
            }
            let inputs = [(Role::A, &mut product.a), (Role::B, &mut product.b)];
            for (((role, input), bytes), along_k) in
                inputs.into_iter().zip(copy_bytes).zip(along_k).skip(gathers.into())
            {
                let Some(input) = input.as_mut().filter(|_| bytes > 0) else { continue };
                // A copy stays good for as long as the panels need the same part of its input.
                let [_, row, col, _] = panel.place;
                let is_stale = if role == Role::A { tiling.counts()[dim::M] > 1 || col == 0 } else { row == 0 };
                let (layout, _) =
                    copy_of(&self.problem, input, role, along_k).ok_or_else(|| no_kernel(&self.problem))?;
                let copy = Operand { address: free, ..layout };
                // The product conjugates the copy, so the copy must not.
                let [from, to] = [*input, copy].map(|operand| Operand { conjugate: false, ..operand });
                if let Some(copying) = self.copying(role, from, to).filter(|_| is_stale) {
                    let step = geam(copying, 1)?;
                    if !steps.last_mut().is_some_and(|last| !last.writes_c && last.join(&step)) {
                        steps.push(step);
                    }
                }
                (*input, free) = (copy, free + bytes);
            }
            product.weights = product.weights.filter(|_| copy_bytes[1] == 0);
            product.routing.gather.take_if(|_| copy_bytes[0] > 0 && reorders_by_group(&self.problem));
            // With split-K the product writes plain accumulators to scratch, and a further step is its epilogue.
            let last = if self.candidate.split_k > 1 {
                let (layout, _) = partials(&product, self.candidate.split_k).ok_or_else(|| no_kernel(&product))?;
                let [product, epilogue] = product.split_epilogue(Operand { address: free, ..layout });
                steps.push(Step::new(&self.planner, &product, self.candidate, &lists)?);
                geam(epilogue, self.candidate.split_k)?
            } else {
                Step::new(&self.planner, &product, self.candidate, &lists)?
            };
            steps.push(Step { writes_c: true, ..last });
        }
        Ok(steps)
    }
}
