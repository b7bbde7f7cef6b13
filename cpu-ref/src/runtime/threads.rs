//! Shares independent tasks among the calling thread and some of a rayon pool's.
//!
//! The caller works until no task is left, and the pool's threads join it if they are free. It waits only for tasks
//! that are under way, so a call ends however busy or blocked the pool is.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use super::helpers::Helpers;
use super::pool::{Pool, Workers};
use super::workspace::Reservation;

/// The cycles of work that are worth waking another thread for, and those that are worth one that is awake.
const GRAIN: f64 = 25_000.0;
const FINE_GRAIN: f64 = 4_000.0;

/// The threads that a call may use.
#[derive(Clone, Copy, Debug)]
pub enum Threads<'a> {
    /// The caller's alone.
    Caller,
    /// As many as there are in the pool that the call is made from, or else in the global one.
    CurrentPool,
    /// As many as there are in this pool.
    Pool(&'a Pool),
}

impl<'a> Threads<'a> {
    fn workers(self) -> &'a Workers {
        match self {
            Self::Caller => &Workers::None,
            Self::CurrentPool => Workers::current(),
            Self::Pool(pool) => pool.workers(),
        }
    }

    /// How many there are. Asking starts the global pool, if that is the one.
    pub fn count(self) -> usize {
        self.workers().count()
    }

    /// How many are worth using for that many `cycles` of work.
    pub(crate) fn count_for(self, cycles: f64) -> usize {
        let grain = if cycles >= 2.0 * FINE_GRAIN && Helpers::are_at_hand() { FINE_GRAIN } else { GRAIN };
        match (cycles / grain) as usize {
            0 | 1 => 1,
            max => max.min(self.count()),
        }
    }

    /// Calls `work` on ranges that make up `0..tasks`, from at most `workers` threads.
    pub(crate) fn parallel_for(self, workers: usize, tasks: u64, work: &(dyn Fn(Range<u64>) + Sync)) {
        self.parallel_for_then(workers, tasks, work, &|| {});
    }

    /// As [`Threads::parallel_for`]. Each of several threads then calls `on_idle`, while others may still be at work.
    pub(crate) fn parallel_for_then(
        self,
        workers: usize,
        tasks: u64,
        work: &(dyn Fn(Range<u64>) + Sync),
        on_idle: &(dyn Fn() + Sync),
    ) {
        if workers == 1 || tasks <= 1 {
            return work(0..tasks);
        }
        let (pool, needs_heap, panic) = (self.workers(), Reservation::is_held(), Mutex::new(None));
        Helpers::with(pool, |helpers| {
            let workers = (workers.min(helpers.slots.len()) as u64).min(tasks) as usize;
            // A worker starts on the same share in each call, so what it reads may still be in its cache.
            let (each, more) = (tasks / workers as u64, tasks % workers as u64);
            let share_start = |worker: usize| worker as u64 * each + more.min(worker as u64);
            (0..workers).for_each(|worker| helpers.slots[worker].next_task.store(share_start(worker), Relaxed));
            let take_tasks = |worker: usize| {
                for share in (worker..workers).chain(0..worker) {
                    // Ranges shrink towards the end, so that all finish together.
                    let end = share_start(share + 1);
                    let after = |first: u64| first + ((end - first) / 2).max(1);
                    let advance = |first| (first < end).then(|| after(first));
                    while let Ok(first) = helpers.slots[share].next_task.fetch_update(Relaxed, Relaxed, advance) {
                        work(first..after(first));
                    }
                }
                on_idle();
            };
            helpers.run(pool, workers, &|worker| {
                if worker == 0 {
                    return take_tasks(worker);
                }
                // A helper that cannot get its memory takes no part.
                let Ok(_reservation) = Reservation::new_if(needs_heap) else { return };
                if let Err(caught) = panic::catch_unwind(AssertUnwindSafe(|| take_tasks(worker))) {
                    *panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(caught);
                }
            });
        });
        if let Some(caught) = panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(caught);
        }
    }
}
