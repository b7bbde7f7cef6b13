//! An extension for another program, which makes its `Gpu` on first use.

use std::ffi::c_void;

use oxgemm::{Error, Gemm, Gpu, Layout, MatMut, MatRef, f16};

/// Queues `C = A·A` on `stream`, and returns whether that worked.
///
/// # Safety
/// The stream must be valid, and both addresses hold a square of `f16` with that `side` until the work ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn square(stream: *mut c_void, a: u64, c: u64, side: usize) -> bool {
    let layout = Layout::row_major(side, side);
    // SAFETY: the caller's.
    let run = || unsafe {
        let a = MatRef::<f16, _>::from_device_ptr(a, layout)?;
        Gemm::new(a, a, MatMut::<f16, _>::from_device_ptr(c, layout)?).run(&Gpu::from_raw_stream(0, stream)?)
    };
    run().inspect_err(|why: &Error| eprintln!("{why}")).is_ok()
}
