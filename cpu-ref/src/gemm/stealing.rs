//! Work stealing: a thread that has run out of tasks takes steps from the task that is furthest behind.
//!
//! Cores differ in speed, and threads start late. Small tasks would even that out too, but each packs its own inputs,
//! so tasks stay large. A thread waits only for steps that are under way, so a busy pool cannot hold it up.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::claims::{Claims, Progress};
use super::loops::Loops;

/// The tasks of one call that have started.
pub struct WorkStealing {
    tasks: Vec<OnceLock<Task>>,
    started: AtomicUsize,
}

/// Aligned so that its counters share no cache line with another task's.
#[repr(align(128))]
struct Task {
    loops: Loops,
    steps: usize,
    progress: Progress,
    threads: AtomicUsize,
}

impl Task {
    /// The unclaimed steps for each of its threads. One is enough to repay a thief's packing of B.
    fn backlog(&self) -> usize {
        self.steps.saturating_sub(self.progress.claimed()) / self.threads.load(Relaxed)
    }
}

impl WorkStealing {
    /// For `count` tasks, if there is memory for them.
    pub fn new(count: usize) -> Option<Self> {
        let mut tasks = Vec::new();
        tasks.try_reserve_exact(count).ok()?;
        tasks.resize_with(count, OnceLock::new);
        Some(Self { tasks, started: AtomicUsize::new(0) })
    }

    /// Runs one of the tasks, and returns once any stolen steps are done too.
    ///
    /// # Safety
    /// As for [`Loops::run`], on any thread, until this returns.
    pub unsafe fn run(&self, loops: Loops) {
        let (steps, progress, threads) = (loops.steps(), Progress::default(), AtomicUsize::new(1));
        let slot = &self.tasks[self.started.fetch_add(1, Relaxed)];
        let task = slot.get_or_init(|| Task { loops, steps, progress, threads });
        task.loops.run(Claims::new(Some(&task.progress)));
        task.progress.wait_until_done(steps);
    }

    /// Joins the task with the largest backlog, for as long as one has any.
    pub fn steal(&self) {
        let victim = || self.tasks.iter().filter_map(OnceLock::get).max_by_key(|task| task.backlog());
        while let Some(task) = victim().filter(|task| task.backlog() > 0) {
            task.threads.fetch_add(1, Relaxed);
            // SAFETY: `Self::run` does not return while a step is unclaimed or under way.
            unsafe { task.loops.run(Claims::new(Some(&task.progress))) };
        }
    }
}
