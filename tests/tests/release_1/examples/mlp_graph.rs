//! One step of a residual MLP, captured in a CUDA graph through `cudarc` and replayed. The CPU checks it with the same code.

use std::error::Error;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use oxgemm::{Activation, Cpu, Device, Gemm, Gpu, Layout, MatMut, MatRef, StorageMut, f16};

const TOKENS: usize = 64;
const WIDTH: usize = 512;
const HIDDEN: usize = 2048;
const STEPS: usize = 4;

/// `x += GeluTanh(x·upᵀ + up_bias)·downᵀ + down_bias`, in two calls, on buffers of either kind.
fn step<S, B: StorageMut<f16, S>>(buffers: &mut [B; 6], device: &dyn Device<S>) -> Result<(), oxgemm::Error> {
    let [x, hidden, up, up_bias, down, down_bias] = buffers;
    let view = |buffer, rows: usize, cols: usize| MatRef::new::<B>(buffer, Layout::row_major(rows, cols));
    let mut x = MatMut::new(x, Layout::row_major(TOKENS, WIDTH))?;
    let mut hidden = MatMut::new(hidden, Layout::row_major(TOKENS, HIDDEN))?;
    Gemm::new(x.as_ref(), view(up, HIDDEN, WIDTH)?.t(), hidden.reborrow())
        .bias(view(up_bias, 1, HIDDEN)?)
        .activation(Activation::GeluTanh)
        .run(device)?;
    Gemm::new(hidden.as_ref(), view(down, WIDTH, HIDDEN)?.t(), x.reborrow())
        .beta(1.0)
        .bias(view(down_bias, 1, WIDTH)?)
        .run(device)
}

fn noise(len: usize, scale: f64) -> Vec<f16> {
    (0..len).map(|i| f16::from_f64(scale * ((i as f64).powi(2) + scale).sin())).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    // `cudarc` panics without a driver, where this says what is missing.
    Gpu::new(0)?;
    let stream = CudaContext::new(0)?.new_stream()?;
    // SAFETY: the stream outlives the `Gpu` and its buffers.
    let gpu = unsafe { Gpu::from_raw_stream(0, stream.cu_stream().cast()) }?;

    let (x, hidden) = (noise(TOKENS * WIDTH, 1.0), vec![f16::ZERO; TOKENS * HIDDEN]);
    let (up, down) = (noise(HIDDEN * WIDTH, 0.05), noise(WIDTH * HIDDEN, 0.02));
    let mut on_host = [x, hidden, up, noise(HIDDEN, 0.1), down, noise(WIDTH, 0.1)];
    let [x, hidden, up, up_bias, down, down_bias] = on_host.each_ref().map(|values| gpu.upload(values));
    let mut on_gpu = [x?, hidden?, up?, up_bias?, down?, down_bias?];

    // Nothing runs during a capture. Any scratch that the calls take becomes the graph's.
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    step(&mut on_gpu, &gpu)?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("nothing was captured")?;
    for _ in 0..STEPS {
        graph.launch()?;
        step(&mut on_host, &Cpu::new())?;
    }

    let found = on_gpu[0].to_vec()?;
    let errors = found.iter().zip(&on_host[0]).map(|(found, expected)| (found.to_f32() - expected.to_f32()).abs());
    let error = errors.max_by(f32::total_cmp).unwrap_or_default();
    println!("{STEPS} replays on {gpu} differ from the CPU's steps by at most {error:.1e}");
    if error < 0.02 { Ok(()) } else { Err("the result is wrong".into()) }
}
