//! Opens a GPU. With a feature, it also asks the driver through `cudarc`, which is linked before or after oxgemm.

#[cfg(feature = "cudarc-first")]
extern crate cudarc;

extern crate oxgemm;

#[cfg(feature = "cudarc-last")]
extern crate cudarc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let gpu = oxgemm::Gpu::new(0)?;
    assert_eq!(gpu.upload(&[1.0f32, 2.0])?.to_vec()?, [1.0, 2.0]);
    #[cfg(any(feature = "cudarc-first", feature = "cudarc-last"))]
    {
        use cudarc::driver::result::{ctx, device, malloc_sync, primary_ctx};
        // SAFETY: the context is retained, and the memory is never used. oxgemm has forwarders for all but the last call.
        let address =
            unsafe { ctx::set_current(primary_ctx::retain(device::get(0)?)?).and_then(|()| malloc_sync(256)) }?;
        println!("cudarc has memory at {address:#x} on {gpu}");
    }
    Ok(())
}
