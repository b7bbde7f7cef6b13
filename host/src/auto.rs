//! The device that picks one of the others for each call.

use std::ffi::OsStr;
use std::fmt;

use oxgemm_core::problem::Problem;
use oxgemm_cpu::Library;

use crate::call::Call;
use crate::device::sealed::Execute;
use crate::error::error;
use crate::{Cpu, Device, Error, ErrorKind, Host, Plan};

/// Picks a device for each call on host views: GPU 0 for a product large enough to repay the transfers, and otherwise,
/// or with no GPU, the [`Cpu`].
///
/// The environment variable `OXGEMM_DEVICE`, read by [`Auto::new`], overrides the choice with `cpu` or `gpu`. With
/// `gpu` and no GPU, or with any other value but `auto`, `run` returns an error.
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

    fn pick(&self, call: &Call<'_>) -> Result<&dyn Device, Error> {
        let worth_a_gpu = |problem: &Problem<'_>| repays_transfers(problem, || self.cpu.thread_count());
        match self.choice.clone()? {
            Choice::Gpu => {
                shared_gpu().map_err(|why| Error::new(why.kind(), format_args!("OXGEMM_DEVICE=gpu, but {why}")))
            }
            Choice::PerCall if call.problem.as_ref().is_some_and(worth_a_gpu) => Ok(shared_gpu().unwrap_or(&self.cpu)),
            Choice::PerCall | Choice::Cpu => Ok(&self.cpu),
        }
    }
}

/// The GPU that every `Auto` in the process shares, or why there is none.
#[cfg(feature = "gpu")]
fn shared_gpu() -> Result<&'static dyn Device, Error> {
    static GPU: std::sync::LazyLock<Result<crate::Gpu, Error>> = std::sync::LazyLock::new(|| crate::Gpu::new(0));
    Ok(GPU.as_ref().map_err(Error::clone)?)
}

#[cfg(not(feature = "gpu"))]
fn shared_gpu() -> Result<&'static dyn Device, Error> {
    Err(error!(NoGpu, "oxgemm was built without GPU support; turn on its feature `gpu`"))
}

/// Whether copying a product's operands to a GPU and back is likely to take less time than computing it on the CPU.
fn repays_transfers(problem: &Problem<'_>, threads: impl FnOnce() -> usize) -> bool {
    // Round figures: a core with AVX2, and pageable memory over PCIe 4.
    const CORE_BYTES_OF_SUMS_PER_SECOND: f64 = 100e9;
    const LINK_BYTES_PER_SECOND: f64 = 8e9;
    const ROUND_TRIP_SECONDS: f64 = 500e-6;

    let scalar = problem.input_type().scalar();
    let core_seconds = problem.work() as f64 * f64::from(scalar.size() * if scalar.is_complex() { 2 } else { 1 })
        / CORE_BYTES_OF_SUMS_PER_SECOND;
    let bytes = problem.operands().map(|operand| operand.elements() as f64 * f64::from(operand.element.size()));
    let gpu_seconds = ROUND_TRIP_SECONDS + bytes.sum::<f64>() / LINK_BYTES_PER_SECOND;
    // Counting the threads starts rayon's pool, which a small call can do without.
    problem.depth().is_some() && core_seconds > gpu_seconds && core_seconds > gpu_seconds * threads() as f64
}

impl Default for Auto {
    fn default() -> Self {
        Self::new()
    }
}

impl Execute<Host> for Auto {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        self.pick(call)?.plan_call(call)
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        match self.pick(call)?.run_call(call) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && self.choice == Ok(Choice::PerCall) => {
                self.cpu.run_call(call)
            }
            result => result,
        }
    }

    #[inline]
    fn shortcut(&self) -> Option<Library> {
        self.cpu.shortcut().filter(|_| matches!(self.choice, Ok(Choice::PerCall | Choice::Cpu)))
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
