//! The rayon pools that calls take threads from, in this process and in a child of a `fork`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::fork::{self, PerProcess};

/// The most jobs that a thread leaves waiting in the program's pool, whose workers may be blocked for ever.
const MAX_WAITING_JOBS: usize = 64;

/// Threads that exist in this process.
#[derive(Debug)]
pub enum Workers {
    /// None, since they were not wanted or the system refused them.
    None,
    /// The program's: those of the pool that this thread is in, or else of the global one.
    Current,
    /// Ours, which run nothing else.
    Own(ThreadPool),
}

impl Workers {
    /// A pool of `size` threads, where zero is rayon's default.
    fn start(size: usize) -> Self {
        ThreadPoolBuilder::new().num_threads(size).build().map_or(Self::None, Self::Own)
    }

    /// Those that rayon would use on this thread, or as many new ones if a `fork` may have left those behind.
    pub fn current() -> &'static Self {
        static GLOBAL: PerProcess<Workers> = PerProcess::new();
        let is_in_pool = rayon::current_thread_index().is_some() && !fork::is_inherited_thread();
        if is_in_pool { &Self::Current } else { GLOBAL.get_or_init(Self::global) }
    }

    fn global() -> Self {
        const UNKNOWN: usize = usize::MAX;
        // It is zero while rayon starts the pool. A child that was forked then would wait for ever if it asked too.
        static SIZE: AtomicUsize = AtomicUsize::new(UNKNOWN);
        let mut is_alive = fork::generation() == 0;
        if SIZE.compare_exchange(UNKNOWN, 0, SeqCst, SeqCst).is_ok() {
            is_alive = is_alive || ThreadPoolBuilder::new().build_global().is_ok();
            SIZE.store(rayon::current_num_threads(), SeqCst);
        }
        if is_alive { Self::Current } else { Self::start(SIZE.load(SeqCst)) }
    }

    /// The threads that a call may use, the caller's among them.
    pub fn count(&self) -> usize {
        match self {
            Self::None => 1,
            Self::Current => rayon::current_num_threads(),
            Self::Own(pool) => pool.current_num_threads(),
        }
    }

    /// Spawns `job`, which runs when a thread is free. That may be never, and the job may also be dropped.
    pub fn try_spawn(&self, job: impl FnOnce() + Send + 'static) {
        thread_local! {
            /// Has a clone in each waiting job.
            static WAITING: Arc<()> = Arc::new(());
        }
        match self {
            Self::None => {}
            Self::Own(pool) => pool.spawn(job),
            Self::Current => {
                if let Ok(waiting) = WAITING.try_with(Arc::clone)
                    && Arc::strong_count(&waiting) <= MAX_WAITING_JOBS
                {
                    rayon::spawn(move || {
                        drop(waiting);
                        job();
                    });
                }
            }
        }
    }
}

/// A pool of our own. A child of a `fork` starts its threads anew.
#[derive(Debug)]
pub struct Pool {
    size: usize,
    workers: PerProcess<Workers>,
}

impl Pool {
    /// Starts `size` threads.
    pub fn new(size: usize) -> Self {
        let pool = Self { size, workers: PerProcess::new() };
        pool.workers();
        pool
    }

    pub(crate) fn workers(&self) -> &Workers {
        self.workers.get_or_init(|| Workers::start(self.size))
    }
}
