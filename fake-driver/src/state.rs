//! What the fake driver has handed out, and the failures that the environment asks of it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::c_void;
use std::sync::{LazyLock, Mutex};

pub static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// A function of the caller's, and its argument's address.
pub type Callback = (unsafe extern "C" fn(*mut c_void), usize);

/// The number in an environment variable.
pub fn setting(name: &str, default: u32) -> u32 {
    env::var(name).map_or(default, |value| value.parse().expect("a setting is a number"))
}

#[derive(Default)]
pub struct State {
    /// Every call so far.
    pub calls: Vec<&'static str>,
    /// What was done that is allowed, but that a test may object to.
    pub notes: Vec<&'static str>,
    /// The kernel's name in each module, and that of each launch so far.
    pub kernels: BTreeMap<usize, String>,
    pub launches: Vec<String>,
    /// The process that made the first call.
    process: Option<u32>,
    /// The streams that are ordered with the legacy one.
    pub blocking_streams: BTreeSet<usize>,
    /// The kind of each live handle or allocation, and the memory behind it.
    pub live: BTreeMap<usize, (&'static str, Vec<u8>)>,
    /// The stream that is capturing, and its graph.
    pub capture: Option<[usize; 2]>,
    /// What to call as each user object goes, and the graph that holds it.
    pub user_objects: BTreeMap<usize, (Callback, Option<usize>)>,
}

impl State {
    /// Counts a call, and returns the code that it must fail with.
    ///
    /// `FAKE_FAIL` is a function's name, the number of one call, or a number and `..` for all from that one on.
    pub fn failure(&mut self, function: &'static str) -> Option<u32> {
        let (number, wanted) = (self.calls.len(), env::var("FAKE_FAIL").unwrap_or_default());
        assert_eq!(*self.process.get_or_insert(std::process::id()), std::process::id(), "{function} after a fork");
        self.calls.push(function);
        let is_late = wanted.strip_suffix("..").is_some_and(|first| first.parse().is_ok_and(|it: usize| it <= number));
        (is_late || wanted == function || wanted.parse() == Ok(number)).then(|| setting("FAKE_CODE", 999))
    }

    /// A new handle, which is also the address of so many zero `bytes`.
    pub fn create(&mut self, kind: &'static str, bytes: usize) -> usize {
        let mut memory = vec![0; bytes + 255];
        let address = memory.as_mut_ptr().expose_provenance().next_multiple_of(256);
        // Only the length counts as valid, from the aligned address on.
        memory.truncate(bytes);
        self.live.insert(address, (kind, memory));
        address
    }

    pub fn check(&self, kind: &str, handle: usize) {
        // The per-thread stream always exists.
        if (kind, handle) == ("stream", 2) {
            return;
        }
        assert_eq!(self.live.get(&handle).map(|it| it.0), Some(kind), "{handle:#x} is no live {kind}");
    }

    pub fn launch(&mut self, function: usize) {
        self.check("module", function);
        self.launches.push(self.kernels[&function].clone());
    }

    /// Whether `bytes` from `address` on lie in one allocation of that `kind`.
    pub fn holds(&self, kind: &str, address: usize, bytes: usize) -> bool {
        let below = self.live.range(..=address).next_back();
        below.is_some_and(|(start, (own, memory))| *own == kind && address + bytes <= start + memory.len())
    }

    /// Checks that they lie in one on the GPU.
    pub fn check_range(&self, address: usize, bytes: usize) {
        assert!(self.holds("memory", address, bytes), "{bytes} bytes stray from {address:#x}");
    }

    pub fn destroy(&mut self, kind: &str, handle: usize) {
        self.check(kind, handle);
        self.live.remove(&handle);
        let ended = |object: &usize, (_, graph): &mut (Callback, _)| *object == handle || *graph == Some(handle);
        for (object, ((release, data), _)) in self.user_objects.extract_if(.., ended) {
            self.live.remove(&object);
            // SAFETY: the caller gave the two together.
            unsafe { release(std::ptr::with_exposed_provenance_mut(data)) };
        }
    }
}
