//! What the driver's error codes mean, and what to do about each.

use std::ffi::CStr;
use std::ptr;

use super::functions::cuGetErrorName;
use super::library::{NO_DEVICE, NOT_FOUND};
use crate::error::{Error, ErrorKind};

/// The outcome of an `action` that returned `code`.
#[inline]
pub fn check(action: &str, code: u32) -> Result<(), Error> {
    if code == 0 { Ok(()) } else { Err(failure(action, code)) }
}

/// By the numbers of `CUresult`.
fn advice(code: u32) -> (ErrorKind, &'static str) {
    use ErrorKind::{Driver, NoGpu, OutOfMemory};
    match code {
        2 => (OutOfMemory, "free some of the GPU's memory, or work in smaller parts"),
        3 => (NoGpu, "the driver did not start: check `nvidia-smi`, and that nothing used CUDA before a fork"),
        34 => (NoGpu, "the toolkit's stub stands in for the driver: take it off LD_LIBRARY_PATH"),
        36 => (NoGpu, "the driver is too old for this call: update it"),
        46 => (NoGpu, "another process has the GPU to itself: wait, or choose another"),
        NO_DEVICE => (NoGpu, "no GPU is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"),
        221 | 222 | NOT_FOUND | 803 | 804 => (NoGpu, "update or reinstall the driver"),
        // Only these spoil the context for good.
        226 | 700 | 702 | 710 | 714..=719 | 721 => {
            (Driver, "queued work failed: check any raw views, and restart the process")
        }
        701 | 912 => (
            Driver,
            "the kernel does not fit this GPU, which can still be used: use `Cpu` for the call, and report this",
        ),
        709 => (Driver, "other code has reset the GPU's primary context: restart the process"),
        900..=908 => (Driver, "end the graph capture, and make only calls on GPU views within one"),
        _ => (Driver, "check the GPU and its driver with `nvidia-smi`"),
    }
}

#[cold]
fn failure(action: &str, code: u32) -> Error {
    let ((kind, remedy), mut name) = (advice(code), ptr::null());
    // SAFETY: on success the driver points `name` at a static C string.
    let name = unsafe {
        let is_known = cuGetErrorName(code, &mut name) == 0 && !name.is_null();
        if is_known { CStr::from_ptr(name).to_string_lossy() } else { "unknown".into() }
    };
    Error::new(kind, format_args!("{action} failed with CUDA error {code} ({name}); {remedy}"))
}
