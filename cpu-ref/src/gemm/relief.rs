//! Lets threads that have run out of tasks join those that are behind.
//!
//! Cores differ in speed, and threads start late. Small tasks would even that out too, but each packs its own inputs. So
//! tasks stay large, and their sweeps are claimed one at a time. A thread waits only for sweeps that are under way, so a busy
//! pool cannot hold it up.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::nest::Nest;

/// The tasks of one call that have started.
pub struct Board {
    jobs: Vec<OnceLock<Job>>,
    posted: AtomicUsize,
}

/// Its counters share no cache line with another's.
#[repr(align(128))]
struct Job {
    nest: Nest,
    sweeps: usize,
    claimed: AtomicUsize,
    done: AtomicUsize,
    threads: AtomicUsize,
}

impl Job {
    /// The unclaimed sweeps for each of its threads. One is enough to repay a helper's packing of B.
    fn backlog(&self) -> usize {
        self.sweeps.saturating_sub(self.claimed.load(Relaxed)) / self.threads.load(Relaxed)
    }

    fn wait_until_done(&self, sweeps: usize) {
        while self.done.load(Acquire) < sweeps {
            std::thread::yield_now();
        }
    }
}

impl Board {
    /// A board with room for so many `tasks`, if there is memory for it.
    pub fn new(tasks: usize) -> Option<Self> {
        let mut jobs = Vec::new();
        jobs.try_reserve_exact(tasks).ok()?;
        jobs.resize_with(tasks, OnceLock::new);
        Some(Self { jobs, posted: AtomicUsize::new(0) })
    }

    /// Runs one of the tasks, and returns once any helpers have ended their sweeps too.
    ///
    /// # Safety
    /// As for [`Nest::run`], on any thread, until this returns.
    pub unsafe fn lead(&self, nest: Nest) {
        let (sweeps, [claimed, done, threads]) = (nest.sweeps(), [0, 0, 1].map(AtomicUsize::new));
        let job =
            self.jobs[self.posted.fetch_add(1, Relaxed)].get_or_init(|| Job { nest, sweeps, claimed, done, threads });
        job.nest.run(Turns::of(job));
        job.wait_until_done(sweeps);
    }

    /// Joins the task that is furthest behind, for as long as there is one worth joining.
    pub fn help(&self) {
        let neediest = || self.jobs.iter().filter_map(OnceLock::get).max_by_key(|job| job.backlog());
        while let Some(job) = neediest().filter(|job| job.backlog() > 0) {
            job.threads.fetch_add(1, Relaxed);
            // SAFETY: `lead` does not return while a sweep is unclaimed or under way.
            unsafe { job.nest.run(Turns::of(job)) };
        }
    }
}

/// A thread's way through a nest's sweeps, in order. By default all are its own.
#[derive(Default)]
pub struct Turns<'a> {
    job: Option<&'a Job>,
    /// The number of the next sweep, and that of the first in its block of k.
    position: usize,
    first_at_depth: usize,
    /// The sweep that this thread has claimed, and is on its way to.
    own: Option<usize>,
}

/// One sweep that a thread has claimed, and must take.
#[must_use]
pub struct Turn<'a> {
    job: Option<&'a Job>,
    /// The sweeps that must be done before it.
    follows: usize,
}

impl<'a> Turns<'a> {
    fn of(job: &'a Job) -> Self {
        Self { job: Some(job), ..Self::default() }
    }

    /// Starts a block of k. Its sweeps add to C after all earlier ones, which keeps the order of each sum.
    pub fn go_deeper(&mut self) {
        self.first_at_depth = self.position;
    }

    /// Moves on by one sweep, and returns it if it is this thread's.
    pub fn next(&mut self) -> Option<Turn<'a>> {
        let (job, position) = (self.job, self.position);
        let own = job.map_or(position, |job| self.own.unwrap_or_else(|| job.claimed.fetch_add(1, Relaxed)));
        (self.position, self.own) = (position + 1, Some(own).filter(|&own| own > position));
        (own == position).then_some(Turn { job, follows: self.first_at_depth })
    }
}

impl Turn<'_> {
    /// Makes the `sweep`, once it is due.
    pub fn take(self, sweep: impl FnOnce()) {
        self.job.inspect(|job| job.wait_until_done(self.follows));
        sweep();
        self.job.map(|job| job.done.fetch_add(1, Release));
    }
}
