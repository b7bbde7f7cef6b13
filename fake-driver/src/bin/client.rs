//! A program for the fake driver to fail: `client SCENARIO`. It prints how each of two rounds ended, and then what is left.
//!
//! The fake's kernels do nothing, so every product here is of zeros, and C starts as sevens.

use std::alloc::{GlobalAlloc, Layout as Allocation, System};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, process, ptr, thread};

use libloading::Library;
use oxgemm::{Auto, Cpu, Device, Error, Geam, Gemm, Gpu, Layout, MatMut, MatRef, Tuning, f16};

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it only counts what it passes on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Allocation) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Allocation) {
        HEAP_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A product on host views. It must give the result, leave C alone, or say that it did neither.
fn on_host(side: usize, device: &dyn Device) -> Result<(), Error> {
    let (a, mut c, square) = (vec![0.0f32; side * side], vec![7.0; side * side], Layout::row_major(side, side));
    let a = MatRef::new(&a, square)?;
    let outcome = Gemm::new(a, a, MatMut::new(&mut c, square)?).run(device);
    match &outcome {
        Ok(()) => assert!(c.iter().all(|&value| value == 0.0)),
        Err(why) => assert_eq!(c.contains(&0.0), why.to_string().contains("already written"), "{why}"),
    }
    outcome
}

/// Runs `work` in a capture, if the driver lets one start.
fn captured(driver: &Library, gpu: &Gpu, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    let mut graph = ptr::null_mut::<c_void>();
    // SAFETY: each of the fake's three functions takes at most two handles.
    let call = |name: &str, first: *mut c_void, second: *mut c_void| unsafe {
        driver.get::<unsafe extern "C" fn(*mut c_void, *mut c_void) -> u32>(name).expect("the fake has it")(
            first, second,
        )
    };
    if call("cuStreamBeginCapture_v2", gpu.raw_stream(), ptr::null_mut()) != 0 {
        return Ok(());
    }
    let outcome = work();
    call("cuStreamEndCapture", gpu.raw_stream(), (&raw mut graph).cast());
    call("cuGraphDestroy", graph, ptr::null_mut());
    outcome
}

/// Buffers, a borrowed stream, scratch, listed offsets, a graph and host views.
fn everything(driver: &Library) -> Result<(), Error> {
    let owner = Gpu::new(0)?;
    // SAFETY: `owner` is dropped last.
    let gpu = unsafe { Gpu::from_raw_stream(0, owner.raw_stream()) }?;
    let (a, mut c) = (gpu.upload(&[f16::ZERO; 4096])?, gpu.zeros::<f16>(1 << 20)?);
    let odd = MatRef::new(&a, Layout::strided(1023, 2047, 1, 1))?;
    Gemm::new(odd, odd.t(), MatMut::new(&mut c, Layout::row_major(1023, 1023))?).run(&gpu)?;

    // So many offsets that a lost copy of them shows on the heap.
    let offsets: Vec<usize> = (0..20_000).collect();
    let mut listed = || Geam::scale(MatMut::at_offsets(&mut c, Layout::row_major(1, 1), &offsets)?).beta(2.0).run(&gpu);
    listed()?;
    captured(driver, &gpu, listed)?;
    c.write(1, &[f16::ONE])?;
    assert_eq!(c.to_vec()?[1], f16::ONE);
    on_host(40, &gpu.clone().with_staging_limit(19_000))?;
    gpu.synchronize()
}

fn automatic() -> Result<(), Error> {
    // The CPU keeps its packing memory, which is no leak.
    on_host(400, &Cpu::new())?;
    // Planning a product that would repay the driver's start opens the GPU, so a modest one then goes there.
    let deep = MatRef::new(&[0.0f32], Layout::strided(400, 1 << 24, 0, 0))?;
    Gemm::new(deep, deep.t(), MatMut::new(&mut vec![0.0; 400 * 400], Layout::row_major(400, 400))?)
        .plan(&Auto::new())?;
    on_host(400, &Auto::new())
}

/// Prints the first letter of the device that `Auto` picks for each of ten calls, at sizes around the crossing.
fn close_calls() -> Result<(), Error> {
    let _open = Gpu::new(0)?;
    for side in [96, 128, 192, 256] {
        let (a, square) = (vec![0.0f32; side * side], Layout::row_major(side, side));
        let (mut c, a, mut letters) = (a.clone(), MatRef::new(&a, square)?, String::new());
        for _ in 0..10 {
            let call = Gemm::new(a, a, MatMut::new(&mut c, square)?);
            letters.push(if call.plan(&Auto::new())?.to_string().contains("GPU") { 'G' } else { 'C' });
            call.run(&Auto::new())?;
        }
        println!("devices: {letters}");
    }
    Ok(())
}

fn main() {
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(60));
        eprintln!("the client hangs");
        process::abort();
    });
    // SAFETY: the fake has no initialisers. Where it does not load, nothing here calls it.
    let driver = unsafe { Library::new("libcuda.so.1") };
    let scenario = env::args().nth(1).unwrap_or_default();
    for _ in 0..2 {
        let outcome = match (scenario.split_once(':').unwrap_or((&scenario, "")), &driver) {
            (("open", ordinal), _) => Gpu::new(ordinal.parse().expect("a number")).map(drop),
            (("tune", shape), _) => Gpu::new(0).and_then(|gpu| Tuning::new().tune(&gpu, &shape.parse()?)).map(drop),
            (("auto", _), _) => automatic(),
            (("close", _), _) => close_calls(),
            (("everything", _), Ok(driver)) => everything(driver),
            _ => panic!("scenario `{scenario}` cannot run"),
        };
        println!("round: {}", outcome.map_or_else(|why| format!("{:?}: {why}", why.kind()), |()| "done".into()));
    }
    println!("heap: {}", HEAP_BYTES.load(Ordering::Relaxed));
    if let Ok(driver) = &driver {
        // SAFETY: that is its type.
        unsafe { driver.get::<extern "C" fn()>("fake_report") }.expect("this is the fake")();
    }
}
