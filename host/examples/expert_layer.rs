//! A whole mixture-of-experts layer in gpt-oss's style, captured in a CUDA graph and replayed with new routing. A plain
//! loop checks it.

use std::error::Error;
use std::ffi::CString;
use std::ptr;

use cudarc::driver::sys::{CUfunction, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, result};
use oxgemm::{Activation, Gate, Gemm, Gpu, GpuBuffer, Layout, MatMut, MatRef, OnGpu, Weights, WeightsRef, f16};

const TOKENS: usize = 48;
const EXPERTS: usize = 16;
const TOP_K: usize = 4;
const WIDTH: usize = 256;
const HIDDEN: usize = 384;
/// Each token has a slot for each expert that it goes to. Slot `token·TOP_K + choice` is that row of `slots`.
const SLOTS: usize = TOKENS * TOP_K;

/// One projection of every expert, as a checkpoint has it: MXFP4 weights of `rows` by `cols`, and a bias.
struct Projection {
    blocks: Vec<u8>,
    scales: Vec<u8>,
    bias: Vec<f16>,
    rows: usize,
    cols: usize,
}

impl Projection {
    fn new(rows: usize, cols: usize) -> Self {
        let blocks = (0..EXPERTS * rows * cols / 2).map(|i| (noise(i) * 1e4) as i32 as u8).collect();
        let scales = (0..EXPERTS * rows * cols / 32).map(|i| 121 + (i % 3) as u8).collect();
        Self { blocks, scales, bias: (0..EXPERTS * rows).map(|i| f16::from_f64(noise(i))).collect(), rows, cols }
    }

    fn upload(&self, gpu: &Gpu) -> Result<(Weights<OnGpu>, GpuBuffer<f16>), oxgemm::Error> {
        let source = WeightsRef::mxfp4(&self.blocks, &self.scales, EXPERTS * self.rows, self.cols)?;
        Ok((gpu.pack(source.batch(EXPERTS)?)?, gpu.upload(&self.bias)?))
    }

    /// What one `expert` makes of `x`, on the CPU.
    fn apply(&self, expert: usize, x: &[f64]) -> Vec<f64> {
        let weight = |i: usize| {
            let code = self.blocks[i / 2] >> (i % 2 * 4) & 15;
            let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)];
            (if code < 8 { size } else { -size }) * 2f64.powi(i32::from(self.scales[i / 32]) - 127)
        };
        let dot = |row: usize| (0..self.cols).map(|col| weight(row * self.cols + col) * x[col]).sum::<f64>();
        (expert * self.rows..(expert + 1) * self.rows).map(|row| dot(row) + self.bias[row].to_f64()).collect()
    }
}

struct Layer {
    /// The tokens, and for each slot the router's expert and its share of the result.
    x: GpuBuffer<f16>,
    experts: GpuBuffer<u32>,
    shares: GpuBuffer<f16>,
    /// With the slots sorted by expert: where each expert's end, and each one's token and number.
    lists: [GpuBuffer<u32>; 3],
    projections: [(Weights<OnGpu>, GpuBuffer<f16>); 2],
    hidden: GpuBuffer<f16>,
    slots: GpuBuffer<f16>,
    y: GpuBuffer<f16>,
}

impl Layer {
    /// Queues the layer. The host never learns where a token goes.
    fn run(&mut self, gpu: &Gpu, sort: CUfunction) -> Result<(), Box<dyn Error>> {
        let [ends, tokens, numbers] = &self.lists;
        let mut arguments =
            [self.experts.raw_ptr(), ends.raw_ptr(), tokens.raw_ptr(), numbers.raw_ptr(), TOP_K as u64, EXPERTS as u64];
        let (mut arguments, block) = (arguments.each_mut().map(|it| ptr::from_mut(it).cast()), (SLOTS as u32, 1, 1));
        // SAFETY: these are the kernel's parameters, each list has a number for each slot or expert, and there are
        // fewer experts than slots.
        unsafe { result::launch_kernel(sort, (1, 1, 1), block, 0, gpu.raw_stream().cast(), &mut arguments) }?;

        let list = |buffer| MatRef::new::<GpuBuffer<u32>>(buffer, Layout::row_major(1, GpuBuffer::len(buffer)));
        let for_each_expert = |len: usize| Layout::row_major(1, len).batch(EXPERTS, len as isize);
        let [(up, up_bias), (down, down_bias)] = &self.projections;
        let mut hidden = MatMut::new(&mut self.hidden, Layout::row_major(SLOTS, HIDDEN))?;
        Gemm::linear(MatRef::new(&self.x, Layout::row_major(TOKENS, WIDTH))?, up, hidden.reborrow())
            .groups(list(ends)?)
            .gather(list(tokens)?)
            .bias(MatRef::new(up_bias, for_each_expert(2 * HIDDEN))?)
            .gated(Gate::Interleaved)
            .activation(Activation::SwigluClamped)
            .run(gpu)?;
        Gemm::linear(hidden.as_ref(), down, MatMut::new(&mut self.slots, Layout::row_major(SLOTS, WIDTH))?)
            .groups(list(ends)?)
            .bias(MatRef::new(down_bias, for_each_expert(WIDTH))?)
            .scatter(list(numbers)?)
            .run(gpu)?;

        // A token's result is its shares times its slots.
        let for_each_token = |rows, cols| Layout::row_major(rows, cols).batch(TOKENS, (rows * cols) as isize);
        let shares = MatRef::new(&self.shares, for_each_token(1, TOP_K))?;
        let slots = MatRef::new(&self.slots, for_each_token(TOP_K, WIDTH))?;
        Ok(Gemm::new(shares, slots, MatMut::new(&mut self.y, for_each_token(1, WIDTH))?).run(gpu)?)
    }
}

fn noise(i: usize) -> f64 {
    ((i as f64).powi(2) / 7.0).sin()
}

/// The layer's result, token by token.
fn plain_loop([up, down]: &[Projection; 2], x: &[f16], experts: &[u32], shares: &[f16]) -> Vec<f64> {
    let swiglu = |pair: &[f64]| {
        let (gate, up) = (pair[0].min(7.0), pair[1].clamp(-7.0, 7.0));
        gate / (1.0 + (-1.702 * gate).exp()) * (up + 1.0)
    };
    let mut y = vec![0.0; TOKENS * WIDTH];
    for slot in 0..SLOTS {
        let (first, expert) = (slot / TOP_K * WIDTH, experts[slot] as usize);
        let token = Vec::from_iter(x[first..][..WIDTH].iter().map(|value| value.to_f64()));
        let hidden = Vec::from_iter(up.apply(expert, &token).chunks(2).map(swiglu));
        for (sum, value) in y[first..].iter_mut().zip(down.apply(expert, &hidden)) {
            *sum += shares[slot].to_f64() * value;
        }
    }
    y
}

fn main() -> Result<(), Box<dyn Error>> {
    // `cudarc` panics without a driver, where this says what is missing.
    Gpu::new(0)?;
    let stream = CudaContext::new(0)?.new_stream()?;
    // SAFETY: the stream outlives the `Gpu` and its buffers.
    let gpu = unsafe { Gpu::from_raw_stream(0, stream.cu_stream().cast()) }?;
    let (ptx, name) = (CString::new(include_str!("sort_slots.ptx"))?, CString::new("sort_slots")?);
    // SAFETY: the text ends with a zero, and the module is never unloaded.
    let sort = unsafe { result::module::get_function(result::module::load_data(ptx.as_ptr().cast())?, name) }?;

    let projections = [Projection::new(2 * HIDDEN, WIDTH), Projection::new(WIDTH, HIDDEN)];
    let x = Vec::from_iter((0..TOKENS * WIDTH).map(|i| f16::from_f64(2.0 * noise(i))));
    let shares = Vec::from_iter((0..SLOTS).map(|slot| f16::from_f64(0.25 + noise(slot) / 8.0)));
    let mut layer = Layer {
        x: gpu.upload(&x)?,
        experts: gpu.zeros(SLOTS)?,
        shares: gpu.upload(&shares)?,
        lists: [gpu.zeros(EXPERTS)?, gpu.zeros(SLOTS)?, gpu.zeros(SLOTS)?],
        projections: [projections[0].upload(&gpu)?, projections[1].upload(&gpu)?],
        hidden: gpu.zeros(SLOTS * HIDDEN)?,
        slots: gpu.zeros(SLOTS * WIDTH)?,
        y: gpu.zeros(TOKENS * WIDTH)?,
    };
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    layer.run(&gpu, sort)?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags)?.ok_or("nothing was captured")?;

    // All the experts have tokens at first, and at the end the same four have them all.
    for in_use in [EXPERTS, 9, TOP_K] {
        let expert = |slot: usize| ((slot / TOP_K).pow(2) / 3 + slot % TOP_K) % in_use + EXPERTS - in_use;
        let experts = Vec::from_iter((0..SLOTS).map(|slot| expert(slot) as u32));
        layer.experts.write(0, &experts)?;
        graph.launch()?;
        let (found, expected) = (layer.y.to_vec()?, plain_loop(&projections, &x, &experts, &shares));
        let errors = found.iter().zip(&expected).map(|(found, expected)| (found.to_f64() - expected).abs());
        let largest = expected.iter().map(|value| value.abs()).fold(0.0, f64::max);
        let error = errors.max_by(f64::total_cmp).unwrap_or_default() / largest;
        println!("with {in_use} of {EXPERTS} experts in use, {gpu} is within {error:.1e} of the largest result");
        if error.is_nan() || error > 2e-3 {
            return Err("the result is wrong".into());
        }
    }
    Ok(())
}
