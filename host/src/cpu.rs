//! The CPU as a device.

use std::fmt;
use std::sync::Arc;

use oxgemm_core::problem::Problem;
use oxgemm_cpu::InstructionSet;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::call::Call;
use crate::device::sealed::Execute;
use crate::{Error, Host, Plan};

/// More threads than this, and than there are cores, would only exhaust the system.
const MOST_THREADS: usize = 256;

/// Computes on the CPU's cores, through `rayon`. The result's bits do not depend on the number of threads.
#[derive(Clone, Debug, Default)]
pub struct Cpu {
    threads: Threads,
    forced: Option<InstructionSet>,
}

#[derive(Clone, Debug, Default)]
enum Threads {
    #[default]
    CurrentPool,
    Caller,
    Own(Arc<ThreadPool>),
}

impl Cpu {
    /// Works in the rayon pool that each call is made from, which is the global one unless the caller installs another.
    pub fn new() -> Self {
        Self::default()
    }

    /// Works in a pool of its own, which clones share.
    ///
    /// One thread means the caller's, and none is started. Zero means the same as [`Cpu::new`]. The number is capped at
    /// 256 or the number of cores, whichever is larger. If the system refuses the threads, the caller's does the work.
    pub fn with_threads(threads: usize) -> Self {
        let threads = match threads {
            0 => Threads::CurrentPool,
            1 => Threads::Caller,
            _ => {
                let most = std::thread::available_parallelism().map_or(1, usize::from).max(MOST_THREADS);
                let pool = ThreadPoolBuilder::new().num_threads(threads.min(most)).build();
                pool.map_or(Threads::Caller, |pool| Threads::Own(Arc::new(pool)))
            }
        };
        Self { threads, forced: None }
    }

    pub(crate) fn thread_count(&self) -> usize {
        match &self.threads {
            Threads::CurrentPool => rayon::current_num_threads(),
            Threads::Caller => 1,
            Threads::Own(pool) => pool.current_num_threads(),
        }
    }

    fn plan(&self, problem: &Problem<'_>) -> oxgemm_cpu::Plan {
        let plan = oxgemm_cpu::Plan::new(problem, !matches!(self.threads, Threads::Caller));
        oxgemm_cpu::Plan { instruction_set: self.forced.unwrap_or(plan.instruction_set), ..plan }
    }

    /// # Safety
    /// `problem` must be checked and normalised, and its operands in host memory that is borrowed for the call.
    pub(crate) unsafe fn run(&self, problem: &Problem<'_>) {
        let plan = self.plan(problem);
        // SAFETY: the caller's, and only an available instruction set is ever forced.
        let run = || unsafe { oxgemm_cpu::run(problem, &plan) };
        match &self.threads {
            Threads::Own(pool) if plan.parallel => pool.install(run),
            _ => run(),
        }
    }
}

/// `cpu` with its microkernel fixed, if the processor has that instruction set.
pub fn force_instruction_set(cpu: Cpu, set: InstructionSet) -> Option<Cpu> {
    set.is_available().then_some(Cpu { forced: Some(set), ..cpu })
}

impl Execute<Host> for Cpu {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        let step = |problem: &Problem<'_>| {
            let oxgemm_cpu::Plan { tile: [rows, cols], parallel, instruction_set } = self.plan(problem);
            let kernel = problem.depth().map_or(String::new(), |_| format!(", {instruction_set} microkernel"));
            let threads = Count(if parallel { self.thread_count() } else { 1 });
            Plan::step(problem, format_args!("CPU, {rows}×{cols} tiles{kernel}, {threads}"))
        };
        Ok(Plan { steps: call.problem.iter().map(step).collect() })
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        if let Some(problem) = &call.problem {
            // SAFETY: a `Call` is checked and normalised, and this one's views are of host memory.
            unsafe { self.run(problem) };
        }
        Ok(())
    }
}

/// A number of threads, in words.
struct Count(usize);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} thread{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CPU ({})", Count(self.thread_count()))
    }
}
