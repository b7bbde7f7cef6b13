//! The driver's library, which is loaded on first use and does not survive a `fork`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use libloading::Library;
use once_cell::race::OnceBox;
use oxgemm_cpu::fork_generation;

use crate::error::{Error, require};

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
pub const NO_DEVICE: u32 = 100;
pub const NOT_FOUND: u32 = 500;

/// The [`fork_generation`] of the process that started the driver.
static STARTED_IN: AtomicU32 = AtomicU32::new(u32::MAX);

fn library() -> Option<&'static Library> {
    static LIBRARY: OnceBox<Option<Library>> = OnceBox::new();
    // SAFETY: the driver's initialisers have no conditions.
    LIBRARY.get_or_init(|| Box::new(unsafe { Library::new(NAME) }.ok())).as_ref()
}

/// Notes that this process is about to use the driver, or says why it cannot. It comes before any lock that guards the
/// driver's objects, so a child of a `fork` never waits for one.
pub fn claim() -> Result<(), Error> {
    require!(
        library().is_some(),
        NoGpu,
        "there is no GPU driver ({NAME} did not load); install NVIDIA's driver, or use `Cpu` or `Auto`"
    );
    STARTED_IN.fetch_min(fork_generation(), SeqCst);
    check_not_inherited()
}

/// Refuses a process that was forked after the driver started.
#[inline]
pub fn check_not_inherited() -> Result<(), Error> {
    require!(
        STARTED_IN.load(SeqCst) >= fork_generation(),
        NoGpu,
        "the GPU's driver was started before this process was forked, and does not work in it; \
         open the GPU only after the fork, spawn a new process, or use `Cpu` or `Auto`"
    );
    Ok(())
}

/// A function of the driver, or the code to fail with.
///
/// # Safety
/// `F` must be its type.
pub unsafe fn lookup<F: Copy>(name: &str) -> Result<F, u32> {
    // SAFETY: the caller's. The library is never unloaded, so the pointer outlives its `Symbol`.
    unsafe { library().ok_or(NO_DEVICE)?.get::<F>(name) }.map(|function| *function).map_err(|_| NOT_FOUND)
}

/// Defines functions that are looked up in the driver's library on first use.
macro_rules! looked_up {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            type Function = unsafe extern "C" fn($($type),*) -> u32;
            static FUNCTION: std::sync::OnceLock<Result<Function, u32>> = std::sync::OnceLock::new();
            // SAFETY: the signature is the driver's, and the caller vouches for the arguments.
            unsafe {
                use $crate::backend::gpu::driver::library::lookup;
                let function = FUNCTION.get_or_init(|| lookup(stringify!($name)));
                function.map_or_else(|code| code, |function| function($($argument),*))
            }
        }
    )*};
}
pub(super) use looked_up;
