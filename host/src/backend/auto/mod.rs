//! The device that selects one of the others for each call.

#[cfg(feature = "gpu")]
mod calibration;
#[cfg(feature = "gpu")]
mod estimate;
#[cfg(feature = "gpu")]
mod select;

use std::cell::Cell;
use std::ffi::OsStr;
use std::fmt;
#[cfg(feature = "gpu")]
use std::time::Instant;

use oxgemm_core::problem::Problem;
use oxgemm_cpu::Library;

#[cfg(feature = "gpu")]
use self::select::{select, shared_gpu};
use crate::backend::cpu::Cpu;
use crate::backend::device::Device;
use crate::backend::device::sealed::Execute;
use crate::backend::plan::Plan;
use crate::error::{Error, error};
use crate::lower::check::Call;
use crate::view::storage::Host;

/// The target of the records that go to the `log` crate.
const LOG_TARGET: &str = "oxgemm::auto";

thread_local! {
    static GPU_CALLS: Cell<u64> = const { Cell::new(0) };
}

/// Selects a device for each call on host views: GPU 0 for a product large enough to repay the transfers, and
/// otherwise, or with no GPU, the [`Cpu`]. Sums, and calls on [`Weights`](crate::Weights), always stay on the CPU.
///
/// Starting the driver takes about half a second. So unless the process has opened that GPU, products stay on the CPU
/// until they would together have saved as much. From then on, where the estimates are close, each device is timed on
/// four calls of about that size, and the faster gets the rest, but for rare retries of the slower. The two add in
/// different orders, so a call that is repeated may change in its last bits.
///
/// If the GPU fails before any of C is written, the CPU does the call. So it does in a process that was forked after
/// the driver started. The [`log`] crate gets a warning of that, and each decision with its reason at level `Debug`,
/// under the target `oxgemm::auto`.
///
/// The environment variable `OXGEMM_DEVICE`, read by [`Auto::new`], overrides the choice with `cpu` or `gpu`. With
/// `gpu` and no GPU, or with any other value but `auto`, `run` returns an error. So it does when it wants the
/// GPU, if `OXGEMM_TUNING` names a file that cannot be used.
#[derive(Clone, Debug)]
pub struct Auto {
    choice: Result<Choice, Error>,
    cpu: Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    PerCall,
    Cpu,
    Gpu,
}

/// What a device is selected for. Planning leaves no trace on later decisions.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Plan,
    Run,
    /// To pay now for all that a later run would have to start.
    Prepare,
}

/// Where a call goes.
#[derive(Clone, Copy, Default)]
struct Decision {
    /// Otherwise, to the CPU.
    gpu: Option<&'static dyn Device>,
    #[cfg(feature = "gpu")]
    round: Option<calibration::Round>,
}

impl Decision {
    /// Logs that `problem` goes this way.
    fn since(self, problem: &Problem<'_>, reason: fmt::Arguments<'_>) -> Self {
        let device = if self.gpu.is_some() { "GPU" } else { "CPU" };
        log::debug!(target: LOG_TARGET, "{}", Plan::step(problem, format_args!("on the {device}, since {reason}")));
        self
    }

    fn run(&self, call: &Call<'_>, cpu: &Cpu) -> Result<(), Error> {
        let device = self.gpu.unwrap_or(cpu);
        GPU_CALLS.set(GPU_CALLS.get() + u64::from(self.gpu.is_some()));
        #[cfg(feature = "gpu")]
        if let Some(round) = self.round {
            let (start, outcome) = (Instant::now(), device.run_call(call));
            round.record(outcome.is_ok().then(|| start.elapsed()));
            return outcome;
        }
        device.run_call(call)
    }
}

impl Choice {
    fn parse(value: &OsStr) -> Result<Self, Error> {
        match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(Self::PerCall),
            "cpu" => Ok(Self::Cpu),
            "gpu" => Ok(Self::Gpu),
            _ => Err(error!(InvalidArgument, "OXGEMM_DEVICE is {value:?}; set it to `cpu` or `gpu`, or unset it")),
        }
    }
}

impl Auto {
    /// Never fails, and does not start the driver: the first call that wants a GPU does.
    pub fn new() -> Self {
        let choice = std::env::var_os("OXGEMM_DEVICE").map_or(Ok(Choice::PerCall), |value| Choice::parse(&value));
        Self { choice, cpu: Cpu::new() }
    }

    /// How many of this thread's calls on any `Auto` have gone to the GPU so far.
    pub fn gpu_calls() -> u64 {
        GPU_CALLS.get()
    }

    fn decide(&self, call: &Call<'_>, intent: Intent) -> Result<Decision, Error> {
        let mut decision = Decision::default();
        match (self.choice.clone()?, &call.problem) {
            (Choice::PerCall, None) => return Ok(decision),
            (_, problem) if call.has_host_weights() => {
                return Ok(problem
                    .iter()
                    .fold(decision, |it, own| it.since(own, format_args!("it packed the weights"))));
            }
            (Choice::PerCall, Some(problem)) => return select(problem, &self.cpu, intent),
            (Choice::Cpu, _) => {}
            (Choice::Gpu, _) => {
                let asked = |why: Error| Error::new(why.kind(), format_args!("OXGEMM_DEVICE=gpu, but {why}"));
                decision.gpu = Some(shared_gpu().map_err(asked)?);
            }
        }
        let Some(problem) = &call.problem else { return Ok(decision) };
        Ok(decision.since(problem, format_args!("OXGEMM_DEVICE says so")))
    }
}

#[cfg(not(feature = "gpu"))]
fn shared_gpu() -> Result<&'static dyn Device, Error> {
    Err(error!(NoGpu, "oxgemm was built without GPU support; turn on its feature `gpu`"))
}

#[cfg(not(feature = "gpu"))]
fn select(problem: &Problem<'_>, _: &Cpu, _: Intent) -> Result<Decision, Error> {
    Ok(Decision::default().since(problem, format_args!("feature `gpu` is off")))
}

impl Default for Auto {
    fn default() -> Self {
        Self::new()
    }
}

impl Execute<Host> for Auto {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        match self.decide(call, Intent::Plan)?.gpu.map(|gpu| gpu.plan_call(call)) {
            Some(outcome) if outcome.is_ok() || self.choice == Ok(Choice::Gpu) => outcome,
            _ => self.cpu.plan_call(call),
        }
    }

    fn prepare_call(&self, call: &Call<'_>) -> Result<(), Error> {
        match self.decide(call, Intent::Prepare)?.gpu.map(|gpu| gpu.prepare_call(call)) {
            Some(outcome) if self.choice == Ok(Choice::Gpu) => outcome,
            // Where the GPU fails, the CPU will take the call over.
            _ => Ok(()),
        }
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        let decision = self.decide(call, Intent::Run)?;
        match decision.run(call, &self.cpu) {
            Err(why) if decision.gpu.is_some() && !why.wrote_c && self.choice == Ok(Choice::PerCall) => {
                log::warn!(target: LOG_TARGET, "the CPU takes over a call, since the GPU failed: {why}");
                GPU_CALLS.set(GPU_CALLS.get() - 1);
                self.cpu.run_call(call)
            }
            outcome => outcome,
        }
    }

    #[inline]
    fn shortcut(&self) -> Option<Library> {
        // The shortcut makes no decision to log.
        self.cpu.shortcut().filter(|_| {
            log::max_level() < log::Level::Debug && matches!(self.choice, Ok(Choice::PerCall | Choice::Cpu))
        })
    }
}

impl fmt::Display for Auto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.choice {
            Ok(Choice::PerCall) => write!(f, "{} or GPU 0, whichever suits the call", self.cpu),
            Ok(Choice::Cpu) => write!(f, "{}, set by OXGEMM_DEVICE", self.cpu),
            Ok(Choice::Gpu) => write!(f, "GPU 0, set by OXGEMM_DEVICE"),
            Err(error) => write!(f, "no device: {error}"),
        }
    }
}
