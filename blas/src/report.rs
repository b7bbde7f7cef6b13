//! The calls, time and device of each routine, which `OXGEMM_BLAS_REPORT` has printed at exit.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, io, process};

use oxgemm::Auto;

/// A process's number, and its calls and their time by routine and device. A child of a `fork` starts anew.
type Totals = (u32, BTreeMap<[&'static str; 2], (u64, Duration)>);

static TOTALS: Mutex<Totals> = Mutex::new((0, BTreeMap::new()));

static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
    let value = env::var("OXGEMM_BLAS_REPORT").unwrap_or_default().trim().to_ascii_lowercase();
    // SAFETY: it does not unwind.
    !["", "0", "false", "no", "off"].contains(&&*value) && unsafe { libc::atexit(print) } == 0
});

/// A call that is being timed.
pub struct Timer {
    start: Instant,
    gpu_calls: u64,
}

impl Timer {
    /// One that starts now, if the report is wanted.
    #[inline]
    pub fn start() -> Option<Self> {
        IS_WANTED.then(|| Self { start: Instant::now(), gpu_calls: Auto::gpu_calls() })
    }

    /// Counts it as a call of that `routine`.
    pub fn record(self, routine: &'static str) {
        let (time, device) = (self.start.elapsed(), if Auto::gpu_calls() > self.gpu_calls { "GPU" } else { "CPU" });
        let mut totals = TOTALS.lock().unwrap_or_else(PoisonError::into_inner);
        if totals.0 != process::id() {
            *totals = (process::id(), BTreeMap::new());
        }
        let total = totals.1.entry([routine, device]).or_default();
        *total = (total.0 + 1, total.1 + time);
    }
}

extern "C" fn print() {
    let totals = TOTALS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut text =
        format!("oxgemm-blas in process {}:\n{:<20} device {:>12} {:>12}\n", totals.0, "routine", "calls", "seconds");
    for ([routine, device], (calls, time)) in &totals.1 {
        let _ = writeln!(text, "{routine:<20} {device:<6} {calls:>12} {:>12.6}", time.as_secs_f64());
    }
    if totals.0 == process::id() {
        // In one piece, since other ranks print too.
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
