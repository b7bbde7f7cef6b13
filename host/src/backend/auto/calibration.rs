//! Settles close calls by timing them. Cores of one make can differ twofold in speed from host to host, so near the
//! crossover no estimate is good enough.
//!
//! Calls of one type and about the same estimates share a calibration. Each device runs the first few, and the faster
//! nearly all others. The slower may have met a busy moment, so it is retried at ever longer intervals.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use oxgemm_core::ElementType;

use super::Intent;

/// Estimates within this factor of each other are close.
pub const CLOSE: f64 = 2.5;

/// The calls that each device runs, of which the best counts. The first may compile a kernel, or wake the threads.
const ROUNDS: u32 = 4;

/// The calls before the slower device's first retry. Each later one comes after four times as many.
const FIRST_RETRY: u64 = 64;

/// The type, and both estimates in half octaves. So a process meets some hundreds at most.
type Class = (usize, [i32; 2]);

static CALIBRATIONS: Mutex<BTreeMap<Class, Calibration>> = Mutex::new(BTreeMap::new());

struct Calibration {
    timings: [Timing; 2],
    /// The calls until the next retry, and from the last one to that.
    countdown: u64,
    interval: u64,
}

#[derive(Clone, Copy)]
struct Timing {
    /// The calls that it is still to be timed on.
    rounds: u32,
    /// The lowest ratio of a measured time to its estimate.
    slowdown: f64,
}

/// A call that is to be timed.
#[derive(Clone, Copy)]
pub struct Round {
    class: Class,
    /// 0 for the CPU and 1 for the GPU, as everywhere here.
    device: usize,
    estimate: f64,
}

/// What is known of a call.
pub enum Estimate {
    /// The seconds that each device is expected to take.
    Settled([f64; 2]),
    /// It should be timed.
    Open(Round),
}

fn with_calibration<R>(class: Class, then: impl FnOnce(&mut Calibration) -> R) -> R {
    let mut calibrations = CALIBRATIONS.lock().unwrap_or_else(PoisonError::into_inner);
    let timings = [Timing { rounds: ROUNDS, slowdown: f64::INFINITY }; 2];
    then(calibrations.entry(class).or_insert(Calibration { timings, countdown: FIRST_RETRY, interval: FIRST_RETRY }))
}

/// What timing has made of these `estimates`, in seconds, for a product of `input`.
pub fn calibrated(input: ElementType, estimates @ [cpu, gpu]: [f64; 2], intent: Intent) -> Estimate {
    if cpu > CLOSE * gpu || gpu > CLOSE * cpu {
        return Estimate::Settled(estimates);
    }
    let class = (input as usize, estimates.map(|seconds| (2.0 * seconds.log2()).floor() as i32));
    // The one with the lower estimate goes first, so a call that is rarely repeated never meets the other.
    let first = usize::from(gpu < cpu);
    with_calibration(class, |calibration| {
        if let Some(device) = [first, 1 - first].into_iter().find(|&it| calibration.timings[it].rounds > 0) {
            return Estimate::Open(Round { class, device, estimate: estimates[device] });
        }
        let seconds = [0, 1].map(|device| estimates[device] * calibration.timings[device].slowdown);
        calibration.countdown -= u64::from(intent == Intent::Run);
        if calibration.countdown == 0 {
            calibration.timings[usize::from(seconds[0] <= seconds[1])].rounds = ROUNDS;
            [calibration.countdown, calibration.interval] = [calibration.interval.saturating_mul(4); 2];
        }
        Estimate::Settled(seconds)
    })
}

impl Round {
    pub fn is_on_gpu(&self) -> bool {
        self.device == 1
    }

    /// Counts the `time` that the call took. One that failed has none.
    pub fn record(self, time: Option<Duration>) {
        let slowdown = time.map_or(f64::INFINITY, |time| time.as_secs_f64() / self.estimate);
        with_calibration(self.class, |calibration| {
            let timing = &mut calibration.timings[self.device];
            *timing = Timing { rounds: timing.rounds.saturating_sub(1), slowdown: timing.slowdown.min(slowdown) };
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where ten calls go, if each device takes so many seconds once it is warm.
    fn devices(input: ElementType, estimates: [f64; 2], seconds: [Option<f64>; 2]) -> String {
        let each = |call: u32| match calibrated(input, estimates, Intent::Run) {
            Estimate::Settled([cpu, gpu]) => ['C', 'G'][usize::from(gpu < cpu)],
            Estimate::Open(round) => {
                let start = if call.is_multiple_of(ROUNDS) { 1.0 } else { 0.0 };
                round.record(seconds[round.device].map(|seconds| Duration::from_secs_f64(start + seconds)));
                ['c', 'g'][round.device]
            }
        };
        (0..10).map(each).collect()
    }

    #[test]
    fn the_clock_overrules_close_estimates_either_way() {
        assert_eq!(devices(ElementType::F32, [9e-4, 7e-4], [Some(5e-4), Some(9e-4)]), "ggggccccCC");
        assert_eq!(devices(ElementType::F64, [7e-4, 9e-4], [Some(2e-3), Some(1e-3)]), "ccccggggGG");
        assert_eq!(devices(ElementType::F64, [7.1e-4, 9.1e-4], [None; 2]), "GGGGGGGGGG");
    }

    #[test]
    fn a_device_that_met_a_busy_moment_is_retried_ever_more_rarely() {
        let ten_calls = |cpu: f64| devices(ElementType::F16, [7e-4, 9e-4], [Some(cpu), Some(1e-3)]);
        assert_eq!(ten_calls(2e-3), "ccccggggGG");
        for _ in 0..100 {
            calibrated(ElementType::F16, [7e-4, 9e-4], Intent::Plan);
        }
        let later: String = (0..200).map(|_| ten_calls(5e-4)).collect();
        let stretches = [("G", 62), ("c", 4), ("C", 256), ("g", 4), ("C", 1024), ("g", 4), ("C", 646)];
        assert_eq!(later, stretches.map(|(device, calls)| device.repeat(calls)).concat());
    }

    #[test]
    fn clear_cases_are_not_timed_and_a_failing_gpu_is_not_selected() {
        assert_eq!(devices(ElementType::C32, [1e-3, 1e-2], [Some(1.0), Some(1e-6)]), "CCCCCCCCCC");
        assert_eq!(devices(ElementType::C64, [9e-4, 7e-4], [Some(1.0), None]), "ggggccccCC");
    }
}
