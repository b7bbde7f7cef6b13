//! Takes a checked call to the GPU: plans it, takes its scratch, and executes it, with staging if it is on host views.

use oxgemm_core::problem::{Operation, Problem};
use oxgemm_core::ptx::Arch;

use super::driver::library::check_not_inherited;
use super::driver::stream::Queue;
use super::jit::Kernel;
use super::plan::{KernelPlan, Planner, Repeatable, Step};
use super::staging::{Staging, execute};
use super::{Gpu, jit, launch};
use crate::backend::cpu::Cpu;
use crate::backend::device::sealed::Execute;
use crate::backend::plan::Plan;
use crate::error::{Error, ErrorKind, require};
use crate::lower::check::Call;
use crate::lower::normalise::normalise;
use crate::view::storage::{Host, OnGpu};

/// A GPU that cannot spare this much for copies of host views counts as full.
const LEAST_STAGING_BYTES: u64 = 1 << 20;
/// Stands for the address of scratch, in steps that are never run. Only its alignment matters.
const STAND_IN: u64 = 1 << 32;

impl Execute<OnGpu> for Gpu {
    fn takes_host_views(&self) -> bool {
        false
    }

    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        check_not_inherited()?;
        call.check_stream(self.stream.id())?;
        let Some(problem) = &call.problem else { return Ok(Plan::default()) };
        Ok(Plan { steps: self.describe(problem)? })
    }

    fn prepare_call(&self, call: &Call<'_>) -> Result<(), Error> {
        check_not_inherited()?;
        call.check_stream(self.stream.id())?;
        call.problem.iter().try_for_each(|problem| self.load(&self.stream.enter()?, problem))
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        check_not_inherited()?;
        call.check_stream(self.stream.id())?;
        let Some(problem) = &call.problem else { return Ok(()) };
        // SAFETY: a `Call` is checked. Its buffers are read and freed on this stream alone, so after this work.
        unsafe { self.compute(&self.stream.enter()?, problem) }
    }
}

/// What a call on host views leaves to the GPU. Quantising takes the CPU less time than the copies would.
fn to_stage<'c>(call: &'c Call<'_>) -> Result<Option<&'c Problem<'c>>, Error> {
    require!(
        !call.has_host_weights(),
        InvalidArgument,
        "the weights are in host memory, from `Cpu::pack`; run on a `Cpu`, or make them with `Gpu::pack`"
    );
    Ok(call.problem.as_ref().filter(|problem| problem.operation != Operation::Quantize))
}

impl Execute<Host> for Gpu {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        check_not_inherited()?;
        let Some(problem) = to_stage(call)? else { return Cpu::new().plan_call(call) };
        let mut steps = Vec::new();
        self.for_staged_blocks(problem, |problem| {
            let staging = Staging::new(problem, self.staging_limit)?;
            let ([there, back], count) = (staging.traffic(), staging.tiling.count());
            steps.push(format!("copy {there} bytes to the GPU"));
            steps.extend(
                (count > 1).then(|| format!("meanwhile, in {count} steps that hold {} bytes:", staging.bytes())),
            );
            for staged in staging.problems(staging.tiling.panel(0), 0) {
                steps.extend(self.describe(&staged)?);
            }
            steps.push(format!("copy {back} bytes back"));
            Ok(())
        })?;
        Ok(Plan { steps })
    }

    fn prepare_call(&self, call: &Call<'_>) -> Result<(), Error> {
        check_not_inherited()?;
        let Some(problem) = to_stage(call)? else { return Ok(()) };
        let queue = self.stream.enter()?;
        self.for_staged_blocks(problem, |problem| {
            let staging = Staging::new(problem, self.staging_limit)?;
            let mut problems = staging.tiling.distinct_panels().flat_map(|panel| staging.problems(panel, STAND_IN));
            problems.try_for_each(|problem| self.load(&queue, &problem))
        })
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        check_not_inherited()?;
        let Some(problem) = to_stage(call)? else { return Cpu::new().run_call(call) };
        // SAFETY: this call's views are of host memory.
        let problem = &unsafe { oxgemm_cpu::with_seed_read(problem) };
        let (queue, mut wrote_c) = (self.stream.enter_uncaptured("a call on host views")?, false);
        self.for_staged_blocks(problem, |problem| {
            // SAFETY: a `Call` is checked, and this one's views are of host memory.
            unsafe { self.stage(&queue, problem) }.map_err(|why| if wrote_c { why.with_wrote_c(true) } else { why })?;
            wrote_c = true;
            Ok(())
        })
    }
}

impl Gpu {
    /// Calls `each` with a `problem` in host memory. A triangular A cannot be cut into panels, so one that is too large goes in blocks.
    fn for_staged_blocks(
        &self,
        problem: &Problem<'_>,
        mut each: impl FnMut(&Problem<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let most_rows = (self.staging_limit / 8 / u64::from(problem.c.element.size())).isqrt().max(1);
        problem.try_for_blocks(most_rows, &mut |block| normalise(*block).iter().try_for_each(&mut each))
    }

    /// Runs a problem in host memory, in smaller panels if the GPU lacks room.
    ///
    /// # Safety
    /// It must be checked and normalised, and its operands valid.
    unsafe fn stage(&self, queue: &Queue<'_>, problem: &Problem<'_>) -> Result<(), Error> {
        let mut staging = Staging::new(problem, self.staging_limit)?;
        let scratch = loop {
            match queue.scratch(staging.bytes() as usize) {
                Err(why) if why.kind() == ErrorKind::OutOfMemory && staging.bytes() > LEAST_STAGING_BYTES => {
                    staging = Staging::new(problem, staging.bytes() / 2)?;
                }
                scratch => break scratch?,
            }
        };
        // SAFETY: the caller's.
        unsafe { self.compute_staged(queue, &staging, scratch.address) }?;
        scratch.free()
    }

    /// Its planner, with the limit on clusters that the driver gives.
    pub(super) fn planner(&self) -> Result<Planner, Error> {
        let context = self.stream.context;
        let largest_cluster = match context.largest_cluster.get() {
            _ if self.planner.props.arch() != Arch::Sm90 => 1,
            Some(&known) => known,
            None => {
                let asked = jit::largest_cluster(&context.enter()?)?;
                *context.largest_cluster.get_or_init(|| asked)
            }
        };
        Ok(Planner { largest_cluster, ..self.planner })
    }

    pub(super) fn plan<'a>(&self, planner: &Planner, problem: &Problem<'a>) -> Result<KernelPlan<'a>, Error> {
        self.tuned.plan(planner, problem).map_or_else(|| planner.plan(problem), Ok)
    }

    /// Makes an `attempt`, and another without scratch if there is none, or without TMA if a tensor map is refused.
    fn with_fallbacks(&self, attempt: impl Fn(&Planner) -> Result<(), Error>) -> Result<(), Error> {
        let mut planner = self.planner()?;
        loop {
            match attempt(&planner) {
                Err(why) if why.refused_tensor_map && !why.wrote_c && planner.permits_tma => {
                    log::info!("a call is planned again without TMA: {why}");
                    planner.permits_tma = false;
                }
                Err(why) if why.kind() == ErrorKind::OutOfMemory && planner.scratch_limit > 0 => {
                    planner.scratch_limit = 0;
                }
                outcome => return outcome,
            }
        }
    }

    /// The lines of a [`Plan`] for a problem in the GPU's memory.
    fn describe(&self, problem: &Problem<'_>) -> Result<Vec<String>, Error> {
        let planner = self.planner()?;
        let plan = self.plan(&planner, problem)?;
        let mut lines = Vec::from_iter(self.tuned.plan(&planner, problem).map(|_| "follow the tuned plan".into()));
        let (bytes, panels, steps) = (plan.workspace_bytes(), plan.panels(), plan.steps(0)?);
        lines.extend((bytes > 0).then(|| format!("take {bytes} bytes of scratch")));
        if plan.is_emulated() {
            lines.push(format!("emulate it, in {panels} panels of which the first follows:"));
        } else if panels > 1 {
            lines.push(format!("in each of {panels} panels:"));
        }
        let shown = if problem.triangular().is_some() { steps.len() } else { 1 };
        let first_panel = steps.split_inclusive(|step| step.writes_c).take(shown).flatten();
        let fallback = steps.last().filter(|_| plan.is_emulated());
        lines.extend(first_panel.chain(fallback).map(|step| Plan::step(&step.problem, step)));
        Ok(lines)
    }

    /// Loads the kernels for a problem in the GPU's memory.
    fn load(&self, queue: &Queue<'_>, problem: &Problem<'_>) -> Result<(), Error> {
        let steps = self.plan(&self.planner()?, problem)?.steps(STAND_IN)?;
        steps.iter().try_for_each(|step| Kernel::get(step.variant, step.key, &queue.current).map(drop))
    }

    /// Plans a problem in the GPU's memory, takes its scratch, and queues it.
    ///
    /// # Safety
    /// The problem must be checked and normalised, and its operands valid until the work ends.
    pub(super) unsafe fn compute(&self, queue: &Queue<'_>, problem: &Problem<'_>) -> Result<(), Error> {
        self.with_fallbacks(|planner| {
            let call = Repeatable::new(planner, &self.tuned, problem);
            // SAFETY: the caller's.
            let launch = |step: &Step<'_>| unsafe { launch::run_one(queue, step) };
            if let Some(outcome) = call.as_ref().and_then(|call| call.repeat(launch)) {
                return outcome;
            }
            let plan = self.plan(planner, problem)?;
            let scratch = queue.reused_scratch(plan.scratch_bytes() as usize)?;
            // SAFETY: the caller's. The scratch is freed or reused in stream order, after the work.
            let steps = unsafe { launch::run(queue, &plan, scratch.address) }?;
            if let Some(call) = call {
                call.remember(&plan, steps);
            }
            scratch.free()
        })
    }

    /// Runs `staging`, whose `panels` go at that address. It loads all kernels and takes all scratch before the first.
    ///
    /// # Safety
    /// As for [`execute::run`].
    unsafe fn compute_staged(&self, queue: &Queue<'_>, staging: &Staging<'_>, panels: u64) -> Result<(), Error> {
        self.with_fallbacks(|planner| {
            let problems = staging.tiling.distinct_panels().flat_map(|panel| staging.problems(panel, panels));
            let plans = problems.map(|problem| self.plan(planner, &problem)).collect::<Result<Vec<_>, _>>()?;
            let bytes = plans.iter().map(KernelPlan::scratch_bytes).fold(0, u64::max);
            let scratch = queue.scratch(bytes as usize)?;
            // A single panel is all queued before any of C comes back.
            for plan in plans.iter().filter(|_| staging.tiling.count() > 1) {
                launch::prepare(queue, &plan.steps(scratch.address)?)?;
            }
            let compute = |problem: &Problem<'_>| {
                let mut plan = self.plan(planner, problem)?;
                // A panel is like one of the distinct ones, unless its scales' blocks start elsewhere.
                if plan.scratch_bytes() > bytes {
                    plan = self.plan(&Planner { scratch_limit: 0, ..*planner }, problem)?;
                }
                // SAFETY: a staged problem is normalised, and lies in the panels.
                unsafe { launch::run(queue, &plan, scratch.address) }.map(drop)
            };
            // SAFETY: the caller's.
            unsafe { execute::run(staging, queue, panels, compute) }?;
            scratch.free()
        })
    }
}
