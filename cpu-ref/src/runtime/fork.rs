//! Notices a `fork`. The child has just the thread that called it, and any lock that another held stays held.
//!
//! So nothing that a child needs may lie behind a lock, not even a `OnceLock`'s.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};

static GENERATION: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static HAS_FORKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs as the library is loaded, since the program may start rayon's pool and fork before its first call.
#[cfg(all(unix, not(target_family = "wasm")))]
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static REGISTER: extern "C" fn() = {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        HAS_FORKED.set(true);
    }
    extern "C" fn register() {
        // SAFETY: the handler takes no lock.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    register
};

/// The number of forks between the process that loaded the library and this one.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Whether this thread started in an ancestor of this process.
pub fn is_inherited_thread() -> bool {
    HAS_FORKED.get()
}

/// A value that each process makes for itself, on first use. An inherited one is neither used nor dropped.
#[derive(Debug)]
pub struct PerProcess<T> {
    /// Null, or a box of a [`generation`] and its value.
    latest: AtomicPtr<(u32, T)>,
    owns: PhantomData<T>,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { latest: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }

    /// This process's value. Threads that race may each `make` one, and all but the first are dropped.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let latest = self.latest.load(Acquire);
        // SAFETY: a box that has been stored lives as long as `self`.
        unsafe {
            if let Some((_, value)) = latest.as_ref().filter(|(made_in, _)| *made_in == generation()) {
                return value;
            }
            let own = Box::into_raw(Box::new((generation(), make())));
            let stored = self.latest.compare_exchange(latest, own, AcqRel, Acquire);
            &(*stored.inspect_err(|_| drop(Box::from_raw(own))).err().unwrap_or(own)).1
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let latest = *self.latest.get_mut();
        // SAFETY: it is null or a box, which nothing borrows any more.
        unsafe {
            if latest.as_ref().is_some_and(|(made_in, _)| *made_in == generation()) {
                drop(Box::from_raw(latest));
            }
        }
    }
}
