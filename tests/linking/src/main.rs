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
        use cudarc::driver::result::{ctx, device, mem_get_info, primary_ctx};
        // SAFETY: the context is retained. oxgemm has forwarders for these calls, and none for the next.
        unsafe { ctx::set_current(primary_ctx::retain(device::get(0)?)?) }?;
        println!("cudarc sees {} bytes on {gpu}", mem_get_info()?.1);
    }
    Ok(())
}
