//! The pool's threads that help a calling thread, and stay with it from one call to the next.
//!
//! Waking a thread takes as long as a small product, and a model's token is hundreds of those in a row. So a helper that has
//! finished watches for its caller's next call for a while. Meanwhile it runs any other job of its pool.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::fork;
use super::pool::Workers;

/// How long a helper waits for a further call, and a caller spins for its helpers before it sleeps.
const SPIN_TIME: Duration = Duration::from_micros(300);
/// How long either spins before it lets other threads run, and a helper other jobs.
const BUSY_TIME: Duration = Duration::from_micros(20);
/// How long one job of the pool helps before it leaves the rest to another. Its thread may have stolen it while waiting for
/// work of the program's own, which cannot go on until it ends.
const JOB_TIME: Duration = Duration::from_millis(5);
/// After so many calls that are each too short to wake a thread for, more are likely.
const CALLS_IN_A_ROW: u32 = 8;
/// The others that each worker wakes, since a wake-up is a system call.
const WAKES: usize = 4;

/// What each worker of a call does, given its number. The caller has number zero.
type Work<'a> = &'a (dyn Fn(usize) + Sync);

/// The state of one worker, in cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Slot {
    /// The next of its share of the call's tasks.
    pub next_task: AtomicU64,
    /// Whether it has a helper, or a job that will be one.
    is_taken: AtomicBool,
    /// Whether its helper may be using the call's work.
    is_working: AtomicBool,
}

/// A calling thread's helpers from one pool.
pub struct Helpers {
    /// The pool's address, and the generation of the process.
    key: (usize, u32),
    caller: Thread,
    is_caller_asleep: AtomicBool,
    /// Counts the starts and the ends of calls, so it is odd during one.
    phase: AtomicU64,
    /// That call's [`Work`], and its workers.
    work: AtomicPtr<()>,
    workers: AtomicUsize,
    pub slots: Box<[Slot]>,
}

thread_local! {
    /// Those of this thread's last call.
    static OWN: Cell<Option<Arc<Helpers>>> = const { Cell::new(None) };
    /// When it last found none awake, and how often it had done so just before.
    static ASKED: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
    static IS_HELPING: Cell<bool> = const { Cell::new(false) };
}

impl Helpers {
    fn key(pool: &Workers) -> (usize, u32) {
        (ptr::from_ref(pool).addr(), fork::generation())
    }

    /// Calls `call` with this thread's, from that `pool`.
    pub fn with(pool: &Workers, call: impl FnOnce(&Arc<Self>)) {
        let (key, count) = (Self::key(pool), pool.count());
        let known = OWN.try_with(Cell::take).ok().flatten().filter(|it| it.key == key && it.slots.len() == count);
        let helpers = known.unwrap_or_else(|| {
            Arc::new(Self {
                key,
                caller: thread::current(),
                is_caller_asleep: false.into(),
                phase: 0.into(),
                work: AtomicPtr::default(),
                workers: 0.into(),
                slots: (0..count).map(|_| Slot::default()).collect(),
            })
        });
        call(&helpers);
        let _ = OWN.try_with(|own| own.set(Some(helpers)));
    }

    /// Whether this thread has some that need no waking, or has asked so often in a row that later calls would repay that.
    pub fn are_at_hand() -> bool {
        Self::are_awake() || {
            let (now, before) = (Instant::now(), ASKED.get());
            let count = before.filter(|(last, _)| now - *last < SPIN_TIME).map_or(0, |(_, count)| count + 1);
            ASKED.set((count < CALLS_IN_A_ROW).then_some((now, count)));
            count == CALLS_IN_A_ROW
        }
    }

    fn are_awake() -> bool {
        let look = |own: &Cell<Option<Arc<Self>>>| {
            let helpers = own.take();
            let has_one =
                helpers.as_ref().is_some_and(|it| it.slots.iter().take(3).any(|slot| slot.is_taken.load(Relaxed)));
            own.set(helpers);
            has_one
        };
        OWN.try_with(look).unwrap_or(false)
    }

    /// Does `work` as number zero of so many `workers`. The others do it if they come before this thread has finished.
    pub fn run(self: &Arc<Self>, pool: &Workers, workers: usize, work: Work<'_>) {
        self.work.store(ptr::from_ref(&work).cast_mut().cast(), Relaxed);
        self.workers.store(workers, Relaxed);
        self.phase.fetch_add(1, SeqCst);
        let _end = EndOfCall(self);
        self.wake_for(0, workers, pool);
        work(0);
    }

    /// Finds helpers for those slots that number `worker` sees to, if they lack them.
    fn wake_for(self: &Arc<Self>, worker: usize, workers: usize, pool: &Workers) {
        for lease in (WAKES * worker + 1..workers).take(WAKES).filter_map(|slot| self.lease(slot)) {
            pool.try_spawn(move || lease.help());
        }
    }

    /// That of a `slot`, unless it is taken.
    fn lease(self: &Arc<Self>, slot: usize) -> Option<Lease> {
        let is_taken = &self.slots[slot].is_taken;
        (!is_taken.load(SeqCst) && !is_taken.swap(true, SeqCst)).then(|| Lease { helpers: Arc::clone(self), slot })
    }
}

/// Dropping it waits for the helpers that have joined a call, and keeps out the rest.
struct EndOfCall<'a>(&'a Helpers);

impl Drop for EndOfCall<'_> {
    fn drop(&mut self) {
        let (helpers, mut start) = (self.0, None);
        // Either a helper sees this, or this thread sees that it is working.
        helpers.phase.fetch_add(1, SeqCst);
        for slot in &helpers.slots[..helpers.workers.load(Relaxed)] {
            while slot.is_working.load(SeqCst) {
                match start.get_or_insert_with(Instant::now).elapsed() {
                    waited if waited < BUSY_TIME => std::hint::spin_loop(),
                    waited if waited < SPIN_TIME => thread::yield_now(),
                    _ if helpers.is_caller_asleep.swap(true, SeqCst) => thread::park(),
                    _ => {}
                }
            }
        }
        if start.is_some() {
            helpers.is_caller_asleep.store(false, Relaxed);
        }
    }
}

/// The right to help in a slot.
struct Lease {
    helpers: Arc<Helpers>,
    slot: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.helpers.slots[self.slot].is_taken.store(false, SeqCst);
    }
}

impl Lease {
    /// Takes part in a call, if one is under way that wants this slot, and whose phase has not been `seen`.
    fn join(&self, seen: &mut u64) -> bool {
        let (helpers, phase) = (&self.helpers, self.helpers.phase.load(SeqCst));
        if std::mem::replace(seen, phase) == phase || phase % 2 == 0 || self.slot >= helpers.workers.load(Relaxed) {
            return false;
        }
        let is_working = &helpers.slots[self.slot].is_working;
        is_working.store(true, SeqCst);
        if helpers.phase.load(SeqCst) == phase {
            helpers.wake_for(self.slot, helpers.workers.load(Relaxed), &Workers::Current);
            // SAFETY: the call is under way, and does not end while this is working.
            (unsafe { *helpers.work.load(Relaxed).cast::<Work<'_>>() })(self.slot);
        }
        is_working.store(false, SeqCst);
        if helpers.is_caller_asleep.load(SeqCst) {
            helpers.caller.unpark();
        }
        true
    }

    /// Helps until no call has wanted it for a while.
    fn help(self) {
        let (helpers, slot, mut seen) = (Arc::clone(&self.helpers), self.slot, 0);
        // A thread that runs this as one of its other jobs does not wait on top of itself.
        if IS_HELPING.replace(true) {
            self.join(&mut seen);
            return;
        }
        let job_start = Instant::now();
        let (mut held, mut last_call) = (Some(self), job_start);
        while let Some(lease) = held {
            let start = Instant::now();
            if start - job_start > JOB_TIME {
                Workers::Current.try_spawn(move || lease.help());
                break;
            }
            while {
                if lease.join(&mut seen) {
                    last_call = Instant::now();
                }
                start.elapsed() < BUSY_TIME
            } {
                std::hint::spin_loop();
            }
            if last_call < start {
                thread::yield_now();
            }
            // Another job may be long, so the slot is free meanwhile. A call that still found it taken is seen below.
            drop(lease);
            rayon::yield_now();
            let may_be_wanted = last_call.elapsed() < SPIN_TIME || helpers.phase.load(SeqCst) != seen;
            held = may_be_wanted.then(|| helpers.lease(slot)).flatten();
        }
        IS_HELPING.set(false);
    }
}
