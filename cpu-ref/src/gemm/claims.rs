//! How several threads share one task: each claims a step, which is one call of the macrokernel, at a time.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Counts of a shared task's steps.
#[derive(Default)]
pub struct Progress {
    claimed: AtomicUsize,
    done: AtomicUsize,
}

impl Progress {
    pub fn claimed(&self) -> usize {
        self.claimed.load(Relaxed)
    }

    pub fn wait_until_done(&self, steps: usize) {
        while self.done.load(Acquire) < steps {
            std::thread::yield_now();
        }
    }
}

/// One thread's cursor over a task's steps, in order.
pub struct Claims<'a> {
    progress: Option<&'a Progress>,
    /// The number of the next step, and that of the first in its block of k.
    position: usize,
    k_block_start: usize,
    /// The step that this thread has claimed, but not yet reached.
    pending: Option<usize>,
}

/// A step that a thread has claimed, and must run.
#[must_use]
pub struct Claim<'a> {
    progress: Option<&'a Progress>,
    /// The steps that must be done before it.
    follows: usize,
}

impl<'a> Claims<'a> {
    /// With no shared `progress`, every step is this thread's.
    pub fn new(progress: Option<&'a Progress>) -> Self {
        Self { progress, position: 0, k_block_start: 0, pending: None }
    }

    /// Starts a block of k. Its steps add to C after all earlier ones, which fixes the order of accumulation.
    pub fn start_k_block(&mut self) {
        self.k_block_start = self.position;
    }

    /// Moves on by one step, and returns it if it is this thread's.
    pub fn next(&mut self) -> Option<Claim<'a>> {
        let (progress, position) = (self.progress, self.position);
        let step = progress.map_or(position, |all| self.pending.unwrap_or_else(|| all.claimed.fetch_add(1, Relaxed)));
        (self.position, self.pending) = (position + 1, Some(step).filter(|&step| step > position));
        (step == position).then_some(Claim { progress, follows: self.k_block_start })
    }
}

impl Claim<'_> {
    /// Runs `step`, once the earlier blocks of k are done.
    pub fn run(self, step: impl FnOnce()) {
        self.progress.inspect(|progress| progress.wait_until_done(self.follows));
        step();
        self.progress.map(|progress| progress.done.fetch_add(1, Release));
    }
}
