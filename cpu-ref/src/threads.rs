//! Shares independent tasks among the calling thread and some of a rayon pool's.
//!
//! No task waits for another to start, so this is safe from inside the pool, however busy that is.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rayon::{Scope, ThreadPool};

/// The clocks of work that are worth waking another thread for.
const GRAIN: f64 = 25_000.0;

/// How long the caller stays awake for the last tasks. Waking it would take as long as a small product.
const PATIENCE: Duration = Duration::from_micros(200);

/// The threads that a call may use.
#[derive(Clone, Copy, Debug)]
pub enum Threads<'a> {
    /// The caller's alone.
    Caller,
    /// As many as there are in the pool that the call is made from, or else in the global one.
    CurrentPool,
    /// As many as there are in this pool.
    Pool(&'a ThreadPool),
}

impl Threads<'_> {
    /// How many there are. Asking starts the global pool, if that is the one.
    pub fn count(self) -> usize {
        match self {
            Self::Caller => 1,
            Self::CurrentPool => rayon::current_num_threads(),
            Self::Pool(pool) => pool.current_num_threads(),
        }
    }

    /// How many are worth using for that many `clocks` of work.
    pub(crate) fn worth(self, clocks: f64) -> usize {
        match (clocks / GRAIN) as usize {
            0 | 1 => 1,
            most => most.min(self.count()),
        }
    }

    /// Calls `work` on ranges that make up `0..tasks`, from at most `workers` threads.
    pub(crate) fn share(self, workers: usize, tasks: u64, work: &(dyn Fn(Range<u64>) + Sync)) {
        self.share_and_then(workers, tasks, work, &|| {});
    }

    /// As [`Threads::share`]. Each of several threads then calls `idle`, while others may still be at work.
    pub(crate) fn share_and_then(
        self,
        workers: usize,
        tasks: u64,
        work: &(dyn Fn(Range<u64>) + Sync),
        idle: &(dyn Fn() + Sync),
    ) {
        if workers == 1 || tasks == 1 {
            return work(0..tasks);
        }
        let workers = (workers as u64).min(tasks);
        let team = Team { work, idle, tasks, workers, next: AtomicU64::new(0), finished: AtomicU64::new(0) };
        match self {
            Self::Pool(pool) => pool.in_place_scope(|scope| team.lead(scope)),
            _ => rayon::in_place_scope(|scope| team.lead(scope)),
        }
    }
}

struct Team<'a> {
    work: &'a (dyn Fn(Range<u64>) + Sync),
    idle: &'a (dyn Fn() + Sync),
    tasks: u64,
    workers: u64,
    next: AtomicU64,
    /// The workers that have found no more to do.
    finished: AtomicU64,
}

impl<'a> Team<'a> {
    fn lead(&'a self, scope: &Scope<'a>) {
        self.take_part(scope, 0);
        // A thread of a pool has other work to steal, and does not sleep at once.
        if rayon::current_thread_index().is_none() {
            let start = Instant::now();
            while self.finished.load(Ordering::Relaxed) < self.workers && start.elapsed() < PATIENCE {
                std::thread::yield_now();
            }
        }
    }

    fn take_part(&'a self, scope: &Scope<'a>, worker: u64) {
        // Each wakes a few others, since a wake-up is a system call.
        for other in (4 * worker + 1..=4 * worker + 4).take_while(|&other| other < self.workers) {
            scope.spawn(move |scope| self.take_part(scope, other));
        }
        // Ranges shrink towards the end, so that all finish together.
        let end = |first: u64| first + ((self.tasks - first) / (2 * self.workers)).max(1);
        let take = || {
            self.next
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |first| (first < self.tasks).then(|| end(first)))
        };
        while let Ok(first) = take() {
            (self.work)(first..end(first));
        }
        (self.idle)();
        self.finished.fetch_add(1, Ordering::Relaxed);
    }
}
