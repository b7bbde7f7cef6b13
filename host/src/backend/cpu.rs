//! The CPU as a device.

use std::fmt;
use std::sync::Arc;

use oxgemm_core::problem::Problem;
use oxgemm_cpu::{InstructionSet, Library, OutOfMemory, Pool};

use crate::backend::device::sealed::Execute;
use crate::backend::plan::Plan;
use crate::error::{Error, error};
use crate::lower::check::Call;
use crate::view::storage::Host;

/// More threads than this, and than there are cores, would only exhaust the system.
const MAX_THREADS: usize = 256;

/// Computes on the CPU's cores, through `rayon`. The result's bits do not depend on the number of threads.
///
/// It uses AMX, AVX-512, AVX2 or NEON where the processor has them, with no compiler flag. The calling thread does the work,
/// and the pool's threads join it if they are free, so a call ends even if all of those are blocked. They then watch for its
/// next call for 300 µs before they sleep. A child of a `fork` gets threads of its own. A thread that has worked on large
/// matrices keeps up to 8 MB for its next call.
#[derive(Clone, Debug)]
pub struct Cpu {
    threads: Threads,
    library: Library,
}

#[derive(Clone, Debug)]
enum Threads {
    CurrentPool,
    Caller,
    Own(Arc<Pool>),
}

impl Cpu {
    /// Works in the rayon pool that each call is made from, which is the global one unless the caller installs another.
    pub fn new() -> Self {
        Self { threads: Threads::CurrentPool, library: Library::best() }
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
                let max = std::thread::available_parallelism().map_or(1, usize::from).max(MAX_THREADS);
                Threads::Own(Arc::new(Pool::new(threads.min(max))))
            }
        };
        Self { threads, ..Self::new() }
    }

    pub(crate) fn threads(&self) -> oxgemm_cpu::Threads<'_> {
        match &self.threads {
            Threads::CurrentPool => oxgemm_cpu::Threads::CurrentPool,
            Threads::Caller => oxgemm_cpu::Threads::Caller,
            Threads::Own(pool) => oxgemm_cpu::Threads::Pool(pool),
        }
    }

    #[cfg(feature = "gpu")]
    pub(crate) fn library(&self) -> Library {
        self.library
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads().count()
    }

    /// # Safety
    /// `problem` must be checked and normalised, and its operands in host memory that is borrowed for the call.
    pub(crate) unsafe fn run(&self, problem: &Problem<'_>) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { oxgemm_cpu::Plan::new(problem, self.library, self.threads()).run() }.map_err(no_workspace)
    }
}

/// The error for a thread that cannot get its workspace.
#[cold]
pub fn no_workspace(OutOfMemory { bytes }: OutOfMemory) -> Error {
    error!(OutOfMemory, "cannot get {bytes} bytes of host memory for the CPU's workspace; free some")
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

/// `cpu` with the kernels of that instruction set, if the processor has it.
pub fn force_instruction_set(cpu: Cpu, set: InstructionSet) -> Option<Cpu> {
    Some(Cpu { library: Library::new(set)?, ..cpu })
}

impl Execute<Host> for Cpu {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        let step = |problem: &Problem<'_>| {
            let plan = oxgemm_cpu::Plan::new(problem, self.library, self.threads());
            Plan::step(problem, format_args!("CPU, {plan}, {}", ThreadCount(plan.workers())))
        };
        Ok(Plan { steps: call.problem.iter().map(step).collect() })
    }

    #[inline]
    fn shortcut(&self) -> Option<Library> {
        Some(self.library)
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        // SAFETY: a `Call` is checked and normalised, and this one's views are of host memory.
        call.problem.as_ref().map_or(Ok(()), |problem| unsafe { self.run(problem) })
    }
}

/// A number of threads, in words.
struct ThreadCount(usize);

impl fmt::Display for ThreadCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} thread{}", self.0, if self.0 == 1 { "" } else { "s" })
    }
}

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CPU ({})", ThreadCount(self.thread_count()))
    }
}
