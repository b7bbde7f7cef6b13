//! What a graph's replay hides: the time to a first result, and the host's time for each call.

use std::time::Instant;

use anyhow::{Result, ensure};
use cudarc::driver::{result, sys};
use oxgemm::{Element, Gemm, Gpu, GpuBuffer, Layout, MatMut, MatRef, f16};
use oxgemm_benches::gpu::{Bench, microseconds_each};
use oxgemm_benches::shapes::BenchShape;
use oxgemm_core::with_types;

/// The last three take scratch and two launches.
const SHAPES: [&str; 9] = [
    "f16 nn 256x256x256",
    "f16 nn 2048x2048x2048",
    "bf16 nt 1x4096x4096",
    "bf16 nt 272x4096x4096",
    "f32 nn 1024x1024x1024",
    "f64 nn 64 of 32x32x32",
    "f16 nn 2047x2047x2047",
    "f32 nn 64x64x65536",
    "f16 tn 64x64x65536",
];

const EMPTY_KERNEL: &std::ffi::CStr =
    c".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry empty() { ret; }";

/// Makes the views and queues `C = A·A`.
fn square<T: Element>(gpu: &Gpu, side: usize, a: &GpuBuffer<T>, c: &mut GpuBuffer<T>) -> Result<()> {
    let layout = Layout::row_major(side, side);
    let a = MatRef::new(a, layout)?;
    Ok(Gemm::new(a, a, MatMut::new(c, layout)?).run(gpu)?)
}

/// The microseconds of our call and of cuBLAS's, for the shape that `text` names.
fn repeated_call(bench: &Bench, text: &str) -> Result<[f64; 2]> {
    let shape = BenchShape::parse("", text)?;
    with_types!(shape.input(), shape.input(), oxgemm_benches::gpu::host_times(bench, &shape))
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
    let uploaded = start.elapsed().as_secs_f64();
    square(&gpu, side, &a, &mut c)?;
    c.read(0, &mut first)?;
    let total = start.elapsed().as_secs_f64();
    ensure!(first[0].to_f32() == side as f32, "the result is wrong: {}", first[0]);
    let (upload, product) = (uploaded - opened, total - uploaded);
    println!(
        "{gpu}\n\nwith a cold kernel cache: `Gpu::new` {opened:.2} s, upload {upload:.2} s, product {product:.2} s"
    );

    let bench = Bench::new(&[], false, None)?;
    // SAFETY: the text is a module, and its kernel takes no parameters and does nothing.
    let launch = unsafe {
        let kernel =
            result::module::get_function(result::module::load_data(EMPTY_KERNEL.as_ptr().cast())?, c"empty".into())?;
        let stream: sys::CUstream = gpu.raw_stream().cast();
        microseconds_each(&gpu, || Ok(result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, stream, &mut [])?))?
    };
    println!("the driver's launch of an empty kernel: {launch:.2} µs");
    println!("\n| a repeated call | oxgemm, µs | cuBLAS, µs |\n|---|--:|--:|");
    for shape in SHAPES {
        let [ours, theirs] = repeated_call(&bench, shape)?;
        println!("| {shape} | {ours:.2} | {theirs:.2} |");
    }
    Ok(())
}
