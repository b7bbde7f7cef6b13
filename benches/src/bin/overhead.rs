//! What a graph's replay hides: the time to a first result, and the host's time for each call.

use std::time::Instant;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, result, sys};
use oxgemm::{Element, Gemm, Gpu, GpuBuffer, Layout, MatMut, MatRef, f16};
use oxgemm_benches::median;

const EMPTY_KERNEL: &std::ffi::CStr =
    c".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";

/// Makes the views and queues `C = A·A`.
fn square<T: Element>(gpu: &Gpu, side: usize, a: &GpuBuffer<T>, c: &mut GpuBuffer<T>) -> Result<()> {
    let layout = Layout::row_major(side, side);
    let a = MatRef::new(a, layout)?;
    Ok(Gemm::new(a, a, MatMut::new(c, layout)?).run(gpu)?)
}

/// The host's microseconds for one call, in bursts too short to fill the driver's queue.
fn microseconds_each(gpu: &Gpu, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    const BURST: u32 = 100;
    let burst = |_| {
        gpu.synchronize()?;
        let start = Instant::now();
        (0..BURST).try_for_each(|_| call())?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(BURST))
    };
    Ok(median((0..101).map(burst).collect::<Result<_>>()?))
}

fn repeated_call<T: Element>(gpu: &Gpu, side: usize) -> Result<f64> {
    let (a, mut c) = (gpu.zeros::<T>(side * side)?, gpu.zeros(side * side)?);
    microseconds_each(gpu, || square(gpu, side, &a, &mut c))
}

fn main() -> Result<()> {
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("CUDA_CACHE_DISABLE", "1") };
    // This size takes the widest tile, whose kernel is the slowest to compile.
    let side = 2048;
    let ones = vec![f16::ONE; side * side];

    let start = Instant::now();
    let gpu = Gpu::new(0)?;
    let opened = start.elapsed().as_secs_f64();
    let (a, mut c, mut first) = (gpu.upload(&ones)?, gpu.zeros(side * side)?, [f16::ZERO]);
    square(&gpu, side, &a, &mut c)?;
    c.read(0, &mut first)?;
    let total = start.elapsed().as_secs_f64();
    ensure!(first[0].to_f32() == side as f32, "the result is wrong: {}", first[0]);
    println!("{gpu}\n\nfirst result with a cold kernel cache: {total:.2} s, of which `Gpu::new` took {opened:.2} s");

    // These come first, so that they include making the context current.
    let calls = [
        ("f16 256³", repeated_call::<f16>(&gpu, 256)?),
        ("f16 2048³", repeated_call::<f16>(&gpu, 2048)?),
        ("f32 1024³", repeated_call::<f32>(&gpu, 1024)?),
        ("f32 2048³", repeated_call::<f32>(&gpu, 2048)?),
        ("f16 2047³ (scratch and two launches)", repeated_call::<f16>(&gpu, 2047)?),
    ];
    let _context = CudaContext::new(0)?;
    // SAFETY: the text is a module, and its kernel takes no parameters and does nothing.
    let launch = unsafe {
        let kernel =
            result::module::get_function(result::module::load_data(EMPTY_KERNEL.as_ptr().cast())?, c"empty".into())?;
        let stream: sys::CUstream = gpu.raw_stream().cast();
        microseconds_each(&gpu, || Ok(result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream, &mut [])?))?
    };
    println!("the driver's launch of an empty kernel: {launch:.2} µs");
    for (name, each) in calls {
        println!("a repeated call, {name}: {each:.2} µs, or {:.2} µs more than one launch", each - launch);
    }
    Ok(())
}
