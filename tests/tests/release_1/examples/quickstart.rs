//! Multiplies two 16-bit matrices on the GPU if there is one and on the CPU if not, and checks the answer.

use std::error::Error;
use std::time::Instant;

use oxgemm::{Cpu, Device, Gemm, Layout, MatMut, MatRef, f16};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// A square matrix of small integers, whose products are exact.
fn matrix(side: usize, seed: usize) -> Vec<f16> {
    (0..side * side).map(|i| f16::from((i.wrapping_mul(seed) % 1009 % 5) as i8 - 2)).collect()
}

/// Times `C = A·Bᵀ`. `finish` waits for work that the device has only queued.
fn multiply<S>(
    device: &dyn Device<S>,
    [a, b]: [MatRef<'_, f16, S>; 2],
    mut c: MatMut<'_, f16, S>,
    finish: impl Fn() -> Result<(), oxgemm::Error>,
) -> Outcome<()> {
    println!("device: {device}");
    println!("plan:   {}", Gemm::new(a, b.t(), c.reborrow()).plan(device)?);

    let mut seconds_each = |repeats: u32| -> Outcome<f64> {
        let start = Instant::now();
        for _ in 0..repeats {
            Gemm::new(a, b.t(), c.reborrow()).run(device)?;
        }
        finish()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(repeats))
    };
    // The first call pays for starting threads, or for compiling the kernel.
    seconds_each(1)?;
    let seconds = seconds_each(10)?;
    println!("speed:  {:.3} TFLOP/s, {:.3} ms a call", 2e-12 * (a.rows() as f64).powi(3) / seconds, seconds * 1e3);
    Ok(())
}

/// Compares one element in each row with a plain dot product.
fn check(side: usize, a: &[f16], b: &[f16], c: &[f16]) -> Outcome<()> {
    for (i, j) in (0..side).map(|i| (i, i * 37 % side)) {
        let sum: f32 = (0..side).map(|k| a[i * side + k].to_f32() * b[j * side + k].to_f32()).sum();
        if c[i * side + j] != f16::from_f32(sum) {
            return Err(format!("C[{i}, {j}] is {}, not {sum}", c[i * side + j]).into());
        }
    }
    println!("check:  {side} elements are exactly right");
    Ok(())
}

fn on_cpu(side: usize) -> Outcome<()> {
    let (a, b, mut c) = (matrix(side, 31), matrix(side, 57), vec![f16::ZERO; side * side]);
    let square = Layout::row_major(side, side);
    let inputs = [MatRef::new(&a, square)?, MatRef::new(&b, square)?];
    multiply(&Cpu::new(), inputs, MatMut::new(&mut c, square)?, || Ok(()))?;
    check(side, &a, &b, &c)
}

#[cfg(feature = "gpu")]
fn on_gpu(gpu: &oxgemm::Gpu, side: usize) -> Outcome<()> {
    let (a, b) = (matrix(side, 31), matrix(side, 57));
    let (a_there, b_there, mut c) = (gpu.upload(&a)?, gpu.upload(&b)?, gpu.zeros(side * side)?);
    let square = Layout::row_major(side, side);
    let inputs = [MatRef::new(&a_there, square)?, MatRef::new(&b_there, square)?];
    multiply(gpu, inputs, MatMut::new(&mut c, square)?, || gpu.synchronize())?;
    check(side, &a, &b, &c.to_vec()?)
}

fn main() -> Outcome<()> {
    #[cfg(feature = "gpu")]
    match oxgemm::Gpu::new(0) {
        Ok(gpu) => return on_gpu(&gpu, 4096),
        Err(why) => println!("no GPU: {why}"),
    }
    // Without optimisation the CPU is many times slower.
    on_cpu(if cfg!(debug_assertions) { 256 } else { 1024 })
}
