//! Checks and times the plans for one shape: a short screening round for each, and a final one for the fastest.

mod graph;
mod weights;
mod workload;

use std::sync::Arc;
use std::time::Duration;

pub use self::graph::Graph;
use self::workload::{Data, Workload};
use super::driver::stream::{Queue, Stream};
use super::plan::{KernelConfig, KernelPlan};
use super::{Gpu, launch};
use crate::error::{Error, error, require};
use crate::tuning::{Shape, Tuning};

/// Plans that are estimated at more than this many times the best are left out.
const MOST_ESTIMATE: f64 = 4.0;
const FINALISTS: usize = 4;
/// What taking and freeing scratch adds to a call in a graph. The profiler takes its own once, since graphs that own
/// memory are slow to start in turn.
const SCRATCH_SECONDS: f64 = 1e-6;

/// How plans are timed: by the median of so many `replays` of calls that last about so many `seconds`.
struct Timing {
    seconds: f64,
    most_calls: u64,
    replays: usize,
}

const WARM_UP: Timing = Timing { seconds: 0.0, most_calls: 2, replays: 3 };
const SCREENING: Timing = Timing { seconds: 200e-6, most_calls: 32, replays: 3 };
const FINAL: Timing = Timing { seconds: 1e-3, most_calls: 256, replays: 7 };

struct Profiler<'q> {
    gpu: &'q Gpu,
    queue: &'q Queue<'q>,
    workload: &'q Workload<'q>,
    /// The address of enough scratch for any of the plans.
    scratch: u64,
}

/// What [`Tuning::tune`] found for one shape. Needs feature `gpu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TuningReport {
    /// The number of plans that were checked and timed.
    pub plans: usize,
    /// The time of a call with the plan that the estimates select.
    pub untuned: Duration,
    /// The time with the fastest.
    pub tuned: Duration,
}

impl Tuning {
    /// Times the plans for `shape` on `gpu`, within its scratch limit. The fastest replaces any earlier one.
    ///
    /// It leaves out plans that are estimated to be several times slower than the best. Each result is checked, and a
    /// wrong one is an error. It needs room on the GPU for the operands, a second C and some hundred megabytes, and
    /// other work there spoils the times. The first shape of a type also compiles many kernels.
    pub fn tune(&mut self, gpu: &Gpu, shape: &Shape) -> Result<TuningReport, Error> {
        let (config, report) = run(gpu, shape).map_err(|why| why.within(format_args!("tuning {shape}")))?;
        self.insert(gpu.model(), config.entry(*shape));
        Ok(report)
    }
}

/// The fastest plan for `shape`, and its times.
fn run(gpu: &Gpu, shape: &Shape) -> Result<(KernelConfig, TuningReport), Error> {
    // Capturing on the user's stream would take in the calls of their other threads. On one that waits for the legacy
    // stream, it would make their use of that an error.
    let stream = Arc::new(Stream::create(gpu.stream.context, false)?);
    let gpu = &Gpu { stream, planner: gpu.planner()?, tuned: Arc::default(), ..gpu.clone() };
    let queue = &gpu.stream.enter()?;
    let workload = Workload::new(gpu, queue, *shape)?;
    let problem = workload.problem(0);
    let untuned = gpu.plan(&gpu.planner, &problem)?.config();
    let mut options = gpu.planner.options(&problem);
    options.sort_by(|one, other| one.1.total_cmp(&other.1));
    let is_close = |estimate: f64| problem.depth().is_none() || estimate <= MOST_ESTIMATE * options[0].1;
    let close = options.iter().filter(|(config, estimate)| *config != untuned && is_close(*estimate));
    let configs = [untuned].into_iter().chain(close.map(|(config, _)| *config));
    let plans: Vec<KernelPlan<'_>> = configs.filter_map(|config| gpu.planner.follow(config, &problem)).collect();

    let scratch = queue.scratch(plans.iter().map(KernelPlan::scratch_bytes).fold(0, u64::max) as usize)?;
    let profiler = Profiler { gpu, queue, workload: &workload, scratch: scratch.address };
    let mut configs = Vec::new();
    for plan in &plans {
        match launch::prepare(queue, &plan.steps(scratch.address)?).map(drop) {
            Err(why) if why.refused_tensor_map => log::info!("plan {} is left out: {why}", plan.config()),
            outcome => configs.push(outcome.map(|()| plan.config())?),
        }
    }
    // If the driver refuses the planner's choice, the next best stands for it.
    let untuned =
        *configs.first().ok_or_else(|| error!(Driver, "the driver refuses every plan that is worth timing"))?;
    profiler.check(&configs)?;

    profiler.workload.fill(Data::Random)?;
    let guess = profiler.time(&[untuned], &WARM_UP, 1.0)?[0];
    let mut screened = Vec::new();
    for &config in &configs {
        let seconds = profiler.time(&[config], &SCREENING, guess)?[0];
        log::debug!("screening of {shape}: {config} took {:.3} µs", seconds * 1e6);
        screened.push((config, seconds));
    }
    screened.sort_by(|one, other| one.1.total_cmp(&other.1));
    let fastest = screened.iter().take(FINALISTS).map(|(config, _)| *config).filter(|&config| config != untuned);
    let finalists: Vec<KernelConfig> = [untuned].into_iter().chain(fastest).collect();
    let times = profiler.time(&finalists, &FINAL, screened[0].1)?;
    let best = (0..times.len()).min_by(|&one, &other| times[one].total_cmp(&times[other])).unwrap_or(0);
    for (config, seconds) in finalists.iter().zip(&times) {
        log::debug!("final of {shape}: {config} took {:.3} µs", seconds * 1e6);
    }
    let [untuned, tuned] = [0, best].map(|place| Duration::try_from_secs_f64(times[place]).unwrap_or_default());
    Ok((finalists[best], TuningReport { plans: configs.len(), untuned, tuned }))
}

impl Profiler<'_> {
    /// Queues call number `call`, by the plan of `config`.
    fn queue(&self, config: KernelConfig, call: u64) -> Result<(), Error> {
        let problem = self.workload.problem(call);
        let plan = self.gpu.planner.follow(config, &problem).expect("all sets are laid out alike");
        // SAFETY: the workload and the scratch are freed in stream order, after any graph's last replay.
        unsafe { launch::run(self.queue, &plan, self.scratch) }.map(drop)
    }

    fn check(&self, configs: &[KernelConfig]) -> Result<(), Error> {
        self.workload.fill(Data::Integers)?;
        self.workload.compute_expected()?;
        for &config in configs {
            let is_right = self.workload.is_computed_by(|| self.queue(config, 0))?;
            require!(is_right, Driver, "plan {config} gave a wrong result; check the GPU, and report this");
        }
        Ok(())
    }

    /// The seconds that a call takes with each of `configs`, given a `guess` at that.
    fn time(&self, configs: &[KernelConfig], timing: &Timing, guess: f64) -> Result<Vec<f64>, Error> {
        // With at least two, one starts while another ends, as in use.
        let calls = ((timing.seconds / guess) as u64).clamp(2, timing.most_calls);
        let capture = |&config: &KernelConfig| {
            Graph::capture(self.gpu, || (0..calls).try_for_each(|call| self.queue(config, call)))
        };
        let graphs = configs.iter().map(capture).collect::<Result<Vec<_>, _>>()?;
        let mut samples = vec![Vec::new(); configs.len()];
        // Rotating the order gives none the cooler GPU.
        let order = (0..timing.replays).flat_map(|round| round..round + configs.len());
        for place in order.map(|turn| turn % configs.len()) {
            self.workload.empty_cache()?;
            // SAFETY: the profiler's memory outlives the graphs.
            samples[place].push(unsafe { graphs[place].replay() }? / calls as f64);
        }
        samples.iter_mut().for_each(|own| own.sort_by(f64::total_cmp));
        let overhead = |it: &KernelConfig| if it.repacks || it.candidate.split_k > 1 { SCRATCH_SECONDS } else { 0.0 };
        Ok(samples.iter().zip(configs).map(|(own, config)| own[own.len() / 2] + overhead(config)).collect())
    }
}
