//! Settles close calls by timing them. One host's cores were twice as fast as another's of the same make, so near the
//! crossing no estimate is good enough.
//!
//! Calls of one type and about the same estimates share a race. Each device runs the first few, and the winner all others.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use oxgemm_core::ElementType;

/// Estimates within this factor of each other are close.
pub const CLOSE: f64 = 2.5;

/// The calls that each device runs, of which the best counts. The first may compile a kernel, or wake the threads.
const HEATS: u32 = 4;

/// The type, and both estimates in half octaves. So a process meets some hundreds at most.
type Class = (usize, [i32; 2]);

static RACES: Mutex<BTreeMap<Class, [Runner; 2]>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
struct Runner {
    heats: u32,
    /// The lowest ratio of a measured time to its estimate.
    pace: f64,
}

/// A call that is to be timed.
#[derive(Clone, Copy)]
pub struct Heat {
    class: Class,
    /// 0 for the CPU and 1 for the GPU, as everywhere here.
    device: usize,
    estimate: f64,
}

/// What is known of a call.
pub enum Standing {
    /// The seconds that each device is expected to take.
    Settled([f64; 2]),
    /// It should be timed.
    Open(Heat),
}

fn with_runners<R>(class: Class, then: impl FnOnce(&mut [Runner; 2]) -> R) -> R {
    let mut races = RACES.lock().unwrap_or_else(PoisonError::into_inner);
    then(races.entry(class).or_insert([Runner { heats: 0, pace: f64::INFINITY }; 2]))
}

/// The standing of a product of `input`, with these `estimates` in seconds.
pub fn standing(input: ElementType, estimates @ [cpu, gpu]: [f64; 2]) -> Standing {
    if cpu > CLOSE * gpu || gpu > CLOSE * cpu {
        return Standing::Settled(estimates);
    }
    let class = (input as usize, estimates.map(|seconds| (2.0 * seconds.log2()).floor() as i32));
    // The favourite goes first, so a call that is rarely repeated never meets the other.
    let favourite = usize::from(gpu < cpu);
    with_runners(class, |runners| match [favourite, 1 - favourite].into_iter().find(|&it| runners[it].heats < HEATS) {
        Some(device) => Standing::Open(Heat { class, device, estimate: estimates[device] }),
        None => Standing::Settled([cpu * runners[0].pace, gpu * runners[1].pace]),
    })
}

impl Heat {
    pub fn is_on_gpu(&self) -> bool {
        self.device == 1
    }

    /// Counts the `time` that the call took. One that failed has none.
    pub fn finish(self, time: Option<Duration>) {
        let pace = time.map_or(f64::INFINITY, |time| time.as_secs_f64() / self.estimate);
        with_runners(self.class, |runners| {
            let runner = &mut runners[self.device];
            *runner = Runner { heats: runner.heats + 1, pace: runner.pace.min(pace) };
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where ten calls go, if each device takes so many seconds once it is warm.
    fn devices(input: ElementType, estimates: [f64; 2], seconds: [Option<f64>; 2]) -> String {
        let each = |call: u32| match standing(input, estimates) {
            Standing::Settled([cpu, gpu]) => ['C', 'G'][usize::from(gpu < cpu)],
            Standing::Open(heat) => {
                let start = if call.is_multiple_of(HEATS) { 1.0 } else { 0.0 };
                heat.finish(seconds[heat.device].map(|seconds| Duration::from_secs_f64(start + seconds)));
                ['c', 'g'][heat.device]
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
    fn clear_cases_are_not_timed_and_a_failing_gpu_loses() {
        assert_eq!(devices(ElementType::C32, [1e-3, 1e-2], [Some(1.0), Some(1e-6)]), "CCCCCCCCCC");
        assert_eq!(devices(ElementType::C64, [9e-4, 7e-4], [Some(1.0), None]), "ggggccccCC");
    }
}
