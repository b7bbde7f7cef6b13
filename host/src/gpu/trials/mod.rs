//! Checks and times the plans for one shape: a short heat for each, and then a final among the fastest.

mod specimen;

use std::sync::Arc;
use std::time::Duration;

use self::specimen::{Data, Specimen};
use super::driver::stream::{Queue, Stream};
use super::{Gpu, Graph, launch};
use crate::error::{Error, error, require};
use crate::planner::{Pick, Strategy};
use crate::{Shape, TuningReport};

/// Plans that are estimated at more than this many times the best are left out.
const MOST_ESTIMATE: f64 = 4.0;
const FINALISTS: usize = 4;
/// What taking and freeing scratch adds to a call in a graph. The trials take theirs once, since graphs that own memory
/// are slow to start in turn.
const SCRATCH_SECONDS: f64 = 1e-6;

/// How plans are timed: by the median of so many `replays` of calls that last about so many `seconds`.
struct Race {
    seconds: f64,
    most_calls: u64,
    replays: usize,
}

const WARM_UP: Race = Race { seconds: 0.0, most_calls: 2, replays: 3 };
const HEAT: Race = Race { seconds: 200e-6, most_calls: 32, replays: 3 };
const FINAL: Race = Race { seconds: 1e-3, most_calls: 256, replays: 7 };

struct Track<'q> {
    gpu: &'q Gpu,
    queue: &'q Queue<'q>,
    specimen: Specimen<'q>,
    /// The address of enough scratch for any of the plans.
    scratch: u64,
}

/// The fastest plan for `shape`, and its times.
pub fn run(gpu: &Gpu, shape: &Shape) -> Result<(Pick, TuningReport), Error> {
    // Capturing on the user's stream would take in the calls of their other threads. On one that waits for the legacy
    // stream, it would make their use of that an error.
    let stream = Arc::new(Stream::create(gpu.stream.context, false)?);
    let gpu = &Gpu { stream, planner: gpu.planner()?, tuned: Arc::default(), ..gpu.clone() };
    let queue = &gpu.stream.enter()?;
    let specimen = Specimen::new(gpu, queue, *shape)?;
    let problem = specimen.problem(0);
    let untuned = gpu.plan(&gpu.planner, &problem)?.pick();
    let mut options = gpu.planner.options(&problem);
    options.sort_by(|one, other| one.1.total_cmp(&other.1));
    let is_hopeful = |estimate: f64| problem.depth().is_none() || estimate <= MOST_ESTIMATE * options[0].1;
    let hopeful = options.iter().filter(|(pick, estimate)| *pick != untuned && is_hopeful(*estimate));
    let picks = [untuned].into_iter().chain(hopeful.map(|(pick, _)| *pick));
    let strategies: Vec<Strategy<'_>> = picks.filter_map(|pick| gpu.planner.follow(pick, &problem)).collect();

    let scratch = queue.scratch(strategies.iter().map(Strategy::scratch_bytes).fold(0, u64::max) as usize)?;
    let track = Track { gpu, queue, specimen, scratch: scratch.address };
    let mut picks = Vec::new();
    for strategy in &strategies {
        match launch::prepare(queue, &problem, strategy, scratch.address) {
            Err(why) if why.refused_tensor_map => log::info!("plan {} is left out: {why}", strategy.pick()),
            outcome => picks.push(outcome.map(|()| strategy.pick())?),
        }
    }
    // If the driver refuses the planner's pick, the next best stands for it.
    let untuned = *picks.first().ok_or_else(|| error!(Driver, "the driver refuses every plan that is worth timing"))?;
    track.check(&picks)?;

    track.specimen.fill(Data::Random)?;
    let pace = track.time(&[untuned], &WARM_UP, 1.0)?[0];
    let mut heats = Vec::new();
    for &pick in &picks {
        let seconds = track.time(&[pick], &HEAT, pace)?[0];
        log::debug!("heat of {shape}: {pick} took {:.3} µs", seconds * 1e6);
        heats.push((pick, seconds));
    }
    heats.sort_by(|one, other| one.1.total_cmp(&other.1));
    let rivals = heats.iter().take(FINALISTS).map(|(pick, _)| *pick).filter(|&pick| pick != untuned);
    let finalists: Vec<Pick> = [untuned].into_iter().chain(rivals).collect();
    let times = track.time(&finalists, &FINAL, heats[0].1)?;
    let winner = (0..times.len()).min_by(|&one, &other| times[one].total_cmp(&times[other])).unwrap_or(0);
    for (pick, seconds) in finalists.iter().zip(&times) {
        log::debug!("final of {shape}: {pick} took {:.3} µs", seconds * 1e6);
    }
    let [untuned, tuned] = [0, winner].map(|place| Duration::try_from_secs_f64(times[place]).unwrap_or_default());
    Ok((finalists[winner], TuningReport { plans: picks.len(), untuned, tuned }))
}

impl Track<'_> {
    /// Queues call number `call`, by the plan of `pick`.
    fn queue(&self, pick: Pick, call: u64) -> Result<(), Error> {
        let problem = self.specimen.problem(call);
        let strategy = self.gpu.planner.follow(pick, &problem).expect("all sets are laid out alike");
        // SAFETY: the specimen and the scratch are freed in stream order, after any graph's last replay.
        unsafe { launch::run(self.queue, &problem, &strategy, self.scratch) }
    }

    fn check(&self, picks: &[Pick]) -> Result<(), Error> {
        self.specimen.fill(Data::Integers)?;
        self.specimen.settle_expected()?;
        for &pick in picks {
            let is_right = self.specimen.is_computed_by(|| self.queue(pick, 0))?;
            require!(is_right, Driver, "plan {pick} gave a wrong result; check the GPU, and report this");
        }
        Ok(())
    }

    /// The seconds that a call takes with each of `picks`, where `pace` is a guess at that.
    fn time(&self, picks: &[Pick], race: &Race, pace: f64) -> Result<Vec<f64>, Error> {
        // With at least two, one starts while another ends, as in use.
        let calls = ((race.seconds / pace) as u64).clamp(2, race.most_calls);
        let capture =
            |&pick: &Pick| Graph::capture(self.gpu, || (0..calls).try_for_each(|call| self.queue(pick, call)));
        let graphs = picks.iter().map(capture).collect::<Result<Vec<_>, _>>()?;
        let mut samples = vec![Vec::new(); picks.len()];
        // Rotating the order gives none the cooler GPU.
        for place in (0..race.replays).flat_map(|round| (round..round + picks.len()).map(|turn| turn % picks.len())) {
            self.specimen.empty_cache()?;
            // SAFETY: the track's memory outlives the graphs.
            samples[place].push(unsafe { graphs[place].replay() }? / calls as f64);
        }
        samples.iter_mut().for_each(|own| own.sort_by(f64::total_cmp));
        let handicap = |pick: &Pick| if pick.copies || pick.candidate.parts > 1 { SCRATCH_SECONDS } else { 0.0 };
        Ok(samples.iter().zip(picks).map(|(own, pick)| own[own.len() / 2] + handicap(pick)).collect())
    }
}
