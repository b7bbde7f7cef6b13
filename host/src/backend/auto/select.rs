//! The choice of a device for one call, and the GPU that every `Auto` shares.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use oxgemm_core::problem::Problem;

use super::calibration::{CLOSE, Estimate, calibrated};
use super::{Decision, Intent, estimate};
use crate::backend::cpu::Cpu;
use crate::backend::gpu::Gpu;
use crate::backend::gpu::driver::context::Context;
use crate::backend::gpu::driver::library;
use crate::error::{Error, ErrorKind};

/// The seconds that it takes to start the driver and load a first kernel.
const START: f64 = 0.5;

static GPU: OnceLock<Result<Gpu, Error>> = OnceLock::new();
/// The microseconds that a GPU would have saved on the calls that went to the CPU only to spare the driver's start.
static FORGONE: AtomicU64 = AtomicU64::new(0);

/// The shared GPU, which this opens if need be.
pub fn shared_gpu() -> Result<&'static Gpu, Error> {
    library::claim()?;
    GPU.get_or_init(|| Gpu::new(0)).as_ref().map_err(Error::clone)
}

/// Selects the GPU, if it is likely to run `problem` sooner than `cpu`.
pub fn select(problem: &Problem<'_>, cpu: &Cpu, intent: Intent) -> Result<Decision, Error> {
    if problem.depth().is_none() && problem.triangular().is_none() {
        return Ok(Decision::default().since(problem, format_args!("it takes less time than its copies would")));
    }
    // Counting the threads starts rayon's pool, which a small call can do without.
    let threads = if estimate::on_cpu(problem, cpu, 1) < estimate::ROUND_TRIP { 1 } else { cpu.thread_count() };
    let (on_cpu, copying) = (estimate::on_cpu(problem, cpu, threads), estimate::copying(problem, threads));
    let stay = |but: std::fmt::Arguments<'_>| {
        Ok(Decision::default().since(problem, format_args!("it takes about {:.3} ms there, and {but}", on_cpu * 1e3)))
    };
    let is_started = || GPU.get().is_some() || Context::is_open(0);
    if on_cpu <= copying && !(CLOSE * on_cpu > copying && is_started()) {
        return stay(format_args!("copies to a GPU and back would take {:.3} ms", copying * 1e3));
    }
    // The driver starts once waiting has cost as much as that does, so no program loses more than twice the least.
    if !is_started() && intent != Intent::Prepare {
        let saving = ((on_cpu - copying).min(START) * 1e6).ceil() as u64;
        let forgone = saving + FORGONE.fetch_add(if intent == Intent::Run { saving } else { 0 }, Ordering::Relaxed);
        if (forgone as f64) < START * 1e6 {
            let saved = forgone / 1000;
            return stay(format_args!("a GPU would have saved {saved} ms so far, less than its start takes"));
        }
    }
    let gpu = match shared_gpu() {
        // A tuning file that cannot be used is the user's to mend, and the CPU would only hide that.
        Err(why) if why.kind() == ErrorKind::File => return Err(why),
        Err(why) => return stay(format_args!("no GPU can be used: {why}")),
        Ok(gpu) => gpu,
    };
    let on_gpu = copying + estimate::multiplying(problem, gpu.props());
    Ok(match calibrated(problem.types().a, [on_cpu, on_gpu], intent) {
        Estimate::Open(round) => {
            Decision { gpu: (round.is_on_gpu() || intent == Intent::Prepare).then_some(gpu), round: Some(round) }
                .since(problem, format_args!("both take about {:.3} ms, so each is timed", on_cpu * 1e3))
        }
        Estimate::Settled([on_cpu, on_gpu]) => {
            let [there, other] = [on_cpu.min(on_gpu), on_cpu.max(on_gpu)].map(|seconds| seconds * 1e3);
            Decision { gpu: (on_gpu < on_cpu).then_some(gpu), round: None }.since(
                problem,
                format_args!("it takes about {there:.3} ms there, and {other:.3} ms on the other device"),
            )
        }
    })
}
