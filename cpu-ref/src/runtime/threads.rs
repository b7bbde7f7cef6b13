//! Shares independent tasks among the calling thread and some of a rayon pool's.
//!
//! The caller works until no task is left, and the pool's threads join it if they are free. It waits only for tasks
//! that are under way, so a call ends however busy or blocked the pool is.

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::pool::{Pool, Workers};
use super::workspace::Reservation;

/// The cycles of work that are worth waking another thread for.
const GRAIN: f64 = 25_000.0;

/// How long the caller spins for the last tasks before it sleeps. Waking it would take as long as a small product.
const SPIN_TIME: Duration = Duration::from_micros(200);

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
        match (cycles / GRAIN) as usize {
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
        if workers == 1 || tasks == 1 {
            return work(0..tasks);
        }
        let queue = TaskQueue {
            work,
            on_idle,
            tasks,
            workers: (workers as u64).min(tasks),
            next: AtomicU64::new(0),
            needs_heap: Reservation::is_held(),
            panic: Mutex::new(None),
        };
        {
            // SAFETY: `_revoke` takes the reference back from every other thread before `queue` goes.
            let shared = unsafe { std::mem::transmute::<&TaskQueue<'_>, &'static TaskQueue<'static>>(&queue) };
            let shared = Arc::new(RwLock::new(Some(shared)));
            let _revoke = Revoke(&shared);
            queue.run_worker(0, &shared, self.workers());
        }
        if let Some(panic) = queue.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(panic);
        }
    }
}

/// A call's queue until the call ends. The pool's threads hold the read lock while they work.
type SharedQueue = Arc<RwLock<Option<&'static TaskQueue<'static>>>>;

/// Dropping it waits for the threads that have joined, and keeps out the rest.
struct Revoke<'a>(&'a SharedQueue);

impl Drop for Revoke<'_> {
    fn drop(&mut self) {
        let start = Instant::now();
        let mut queue = loop {
            match self.0.try_write() {
                Ok(queue) => break queue,
                Err(_) if start.elapsed() < SPIN_TIME => std::thread::yield_now(),
                Err(_) => break self.0.write().unwrap_or_else(PoisonError::into_inner),
            }
        };
        *queue = None;
    }
}

struct TaskQueue<'a> {
    work: &'a (dyn Fn(Range<u64>) + Sync),
    on_idle: &'a (dyn Fn() + Sync),
    tasks: u64,
    workers: u64,
    next: AtomicU64,
    /// Whether a thread needs a [`Reservation`] to take part.
    needs_heap: bool,
    /// A pool thread's, for the caller to resume.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl TaskQueue<'_> {
    fn run_worker(&self, worker: u64, shared: &SharedQueue, pool: &Workers) {
        // Each wakes a few others, since a wake-up is a system call.
        for other in (4 * worker + 1..=4 * worker + 4).take_while(|&other| other < self.workers) {
            let shared = Arc::clone(shared);
            pool.try_spawn(move || join_from_pool(other, &shared));
        }
        // Ranges shrink towards the end, so that all finish together.
        let end = |first: u64| first + ((self.tasks - first) / (2 * self.workers)).max(1);
        let advance = |first| (first < self.tasks).then(|| end(first));
        while let Ok(first) = self.next.fetch_update(Relaxed, Relaxed, advance) {
            (self.work)(first..end(first));
        }
        (self.on_idle)();
    }
}

/// Takes part from a pool's thread, unless the call has ended or this thread cannot get its memory.
fn join_from_pool(worker: u64, shared: &SharedQueue) {
    let Ok(joined) = shared.try_read() else { return };
    let Some(queue) = *joined else { return };
    let Ok(_reservation) = Reservation::new_if(queue.needs_heap) else { return };
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| queue.run_worker(worker, shared, &Workers::Current))) {
        *queue.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}
