//! Products of matrices in host memory: how well a large one hides its transfers, and how well `Auto` picks a device.

use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use cudarc::driver::{CudaContext, result};
use oxgemm::{Auto, Cpu, Device, Element, Gpu, bf16};
use oxgemm_benches::median;
use oxgemm_benches::shapes::{BenchShape, product};
use oxgemm_benches::workload::{Rounds, Workload};

/// The first calls of a size, which `Auto` may spend on timing both devices.
const CALIBRATING_CALLS: usize = 8;

/// Times square products in host memory, by the wall clock.
#[derive(Parser)]
struct Options {
    /// The side of the product that is set against its transfers
    #[arg(long, default_value_t = 16384)]
    side: usize,
    /// The longest side on which the devices are compared
    #[arg(long, default_value_t = 8192)]
    most: usize,
}

fn square(type_name: &str, side: usize) -> BenchShape {
    product("", type_name, "nn", [side; 3])
}

/// The median seconds of `work`, once it is warm, over at least `rounds` and a twentieth of a second.
fn time(rounds: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < rounds || start.elapsed().as_secs_f64() < 0.05 {
        let round = Instant::now();
        work()?;
        samples.push(round.elapsed().as_secs_f64());
    }
    Ok(median(samples))
}

fn on_host<T: Element>(workload: &Workload<'_, T, T>, device: &dyn Device, rounds: usize) -> Result<f64> {
    let mut c = workload.old.clone();
    let seconds = time(rounds, || workload.run(workload.inputs.each_ref(), &mut c, [0; 3], None, device))?;
    workload.verify(&c, Rounds::Once).map(|()| seconds)
}

fn overlap(gpu: &Gpu, side: usize) -> Result<()> {
    let shape = square("f32", side);
    let workload = Workload::<f32, f32>::new(&shape, 0.0);
    let ([a, b], mut result) = (&workload.inputs, workload.old.clone());
    let (mut inputs, mut c) = ([gpu.upload(a)?, gpu.upload(b)?], gpu.upload(&result)?);
    let multiplying = time(3, || {
        workload.run(inputs.each_ref(), &mut c, [0; 3], None, gpu)?;
        Ok(gpu.synchronize()?)
    })?;
    let pageable = time(1, || Ok(inputs[0].write(0, a).and(inputs[1].write(0, b)).and(c.read(0, &mut result))?))?;
    let _context = CudaContext::new(0)?;
    // SAFETY: the memory is as long as each buffer, and is freed after its last use.
    let pinned = unsafe {
        let memory = result::malloc_host(size_of_val(&a[..]), 0)?;
        let values = std::slice::from_raw_parts_mut(memory.cast::<f32>(), a.len());
        let there_and_back =
            || Ok(c.read(0, values).and(inputs[0].write(0, values)).and(inputs[1].write(0, values))?);
        let seconds = time(3, there_and_back);
        result::free_host(memory)?;
        seconds?
    };
    let whole = on_host(&workload, gpu, 5)?;
    println!("| {shape} | ms |\n|---|--:|");
    for (name, seconds) in [
        ("the product, in the GPU's memory", multiplying),
        ("A and B there and C back, in pinned memory", pinned),
        ("the same copies, in ordinary memory", pageable),
        ("the call on host views, in ordinary memory", whole),
    ] {
        println!("| {name} | {:.1} |", seconds * 1e3);
    }
    println!("\nThe call takes {:.2} times the larger of the first two.\n", whole / multiplying.max(pinned));
    Ok(())
}

/// Prints a row for each side, and returns the most that `Auto` is slower than the better device.
fn choices<T: Element>(gpu: &Gpu, most: usize) -> Result<f64> {
    let sides = (4..usize::BITS - 1).flat_map(|power| [2 << (power - 1), 3 << (power - 1)]);
    sides.take_while(|&side| side <= most).try_fold(0.0, |worst: f64, side| {
        let shape = square(&T::ELEMENT_TYPE.to_string(), side);
        let (workload, rounds) = (Workload::<T, T>::new(&shape, 0.0), if side > 2048 { 2 } else { 5 });
        let auto = Auto::new();
        on_host(&workload, &auto, CALIBRATING_CALLS)?;
        let devices: [&dyn Device; 3] = [&Cpu::new(), gpu, &auto];
        // The best of several turns, since the machine's speed drifts. A device that is far behind gets no second.
        let mut best = [f64::INFINITY; 3];
        for place in (0..if side > 1024 { 2 } else { 4 }).flat_map(|_| 0..3) {
            if best[place].is_infinite() || best.iter().all(|&other| best[place] < 3.0 * other) {
                best[place] = best[place].min(on_host(&workload, devices[place], rounds)? * 1e6);
            }
        }
        let [cpu, gpu, auto] = best;
        println!("| {shape} | {cpu:.1} | {gpu:.1} | {auto:.1} | {:.2} |", auto / cpu.min(gpu));
        Ok(worst.max(auto / cpu.min(gpu)))
    })
}

fn main() -> Result<()> {
    let (Options { side, most }, gpu) = (Options::parse(), Gpu::new(0)?);
    println!("{gpu}, {}\n", Cpu::new());
    overlap(&gpu, side)?;
    println!("| shape | CPU µs | GPU µs | `Auto` µs | `Auto` ÷ the better |\n|---|--:|--:|--:|--:|");
    let worst = [choices::<f32>(&gpu, most)?, choices::<f64>(&gpu, most)?, choices::<bf16>(&gpu, most)?];
    println!(
        "\nAt worst `Auto` takes {:.2} times as long as the better device.",
        worst.into_iter().fold(0.0, f64::max)
    );
    Ok(())
}
