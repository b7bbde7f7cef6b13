//! A program for the fake driver to fail: `client SCENARIO`. It prints how each of two rounds ended, and then what is left.
//!
//! The fake's kernels only give zeros. So a product of zeros comes out right, and one of ones shows its device.

use std::alloc::{GlobalAlloc, Layout as Allocation, System};
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, process, ptr, thread};

use libloading::Library;
use oxgemm::{
    Auto, Cpu, Device, Error, ErrorKind, Gate, Geam, Gemm, Gpu, Layout, MatMut, MatRef, Precision, Quantize, Scaled,
    Triangle, Trmm, Trsm, Tuning, WeightsRef, f16,
};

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

/// Quantising in two passes, and a product of the result, whose rows of odd length are repacked.
fn eight_bits() -> Result<(), Error> {
    let (gpu, square, single) = (Gpu::new(0)?, Layout::row_major(1023, 1023), Layout::row_major(1, 1));
    let (mut x, mut values, mut scale) = (gpu.zeros::<f16>(1 << 20)?, gpu.zeros::<i8>(1 << 20)?, gpu.zeros::<f32>(1)?);
    let (to_values, to_scale) = (MatMut::new(&mut values, square)?, MatMut::new(&mut scale, single)?);
    Quantize::new(MatRef::new(&x, square)?, to_values, to_scale, [1023; 2]).run(&gpu)?;
    let a = Scaled::new(MatRef::new(&values, square)?, MatRef::new(&scale, single)?, [1023; 2])?;
    Gemm::scaled(a, a.t(), MatMut::new(&mut x, square)?).run(&gpu)?;
    gpu.synchronize()
}

/// Packing weights whose columns have an order of their own, a product with them, and a lookup.
fn weights() -> Result<(), Error> {
    let (gpu, rows, groups) = (Gpu::new(0)?, Layout::row_major(64, 256), Vec::from_iter((0..256).map(|col| col % 2)));
    let weights = gpu.pack(WeightsRef::gptq(&[0; 8192], &[0; 64], &[f16::ONE; 512], Some(&groups), 256, 256)?)?;
    let (list, mut x, mut c) = (gpu.zeros::<u32>(64)?, gpu.zeros::<f16>(1 << 14)?, gpu.zeros::<f16>(1 << 14)?);
    weights.decode_rows(MatRef::new(&list, Layout::row_major(1, 64))?, MatMut::new(&mut x, rows)?).run(&gpu)?;
    Gemm::linear(MatRef::new(&x, rows)?, &weights, MatMut::new(&mut c, rows)?).run(&gpu)?;
    gpu.synchronize()
}

/// An expert layer's first product: on the GPU's views in a graph, and on host views.
fn experts(driver: &Library) -> Result<(), Error> {
    fn product<S>(
        views: [MatRef<'_, f32, S>; 2],
        list: MatRef<'_, u32, S>,
        c: MatMut<'_, f32, S>,
        device: &dyn Device<S>,
    ) -> Result<(), Error> {
        Gemm::new(views[0], views[1], c).groups(list).gather(list).gated(Gate::Halves).run(device)
    }
    let (gpu, [of_a, of_c, of_list]) = (Gpu::new(0)?, [[8, 8], [4, 4], [1, 4]].map(|[m, n]| Layout::row_major(m, n)));
    let (a, list, mut c) = (gpu.zeros::<f32>(64)?, gpu.zeros::<u32>(4)?, gpu.zeros::<f32>(16)?);
    let (a, list, c) = (MatRef::new(&a, of_a)?, MatRef::new(&list, of_list)?, MatMut::new(&mut c, of_c)?);
    captured(driver, &gpu, || product([a; 2], list, c, &gpu))?;
    let (a, list) = (MatRef::new(&[0.0; 64], of_a)?, MatRef::new(&[0, 1, 2, 4], of_list)?);
    product([a; 2], list, MatMut::new(&mut [7.0; 16], of_c)?, &gpu)?;
    gpu.synchronize()
}

/// A solve of several blocks and a triangle of a product, on the GPU's views in a graph and on host views.
fn triangles(driver: &Library) -> Result<(), Error> {
    let (gpu, square) = (Gpu::new(0)?, Layout::row_major(100, 100));
    let (a, mut b) = (gpu.zeros::<f64>(10_000)?, gpu.zeros::<f64>(10_000)?);
    let (a, mut b) = (MatRef::new(&a, square)?, MatMut::new(&mut b, square)?);
    captured(driver, &gpu, || Trsm::new(a, Triangle::Lower, b.reborrow()).run(&gpu))?;
    Gemm::new(a, a.t(), b).triangle(Triangle::Upper).run(&gpu)?;
    let small = Layout::row_major(4, 4);
    Trmm::new(MatRef::new(&[0.0f64; 16], small)?, Triangle::Lower, MatMut::new(&mut [7.0; 16], small)?).run(&gpu)?;
    gpu.synchronize()
}

/// An emulated product, on the per-thread stream.
fn emulated() -> Result<(), Error> {
    // SAFETY: one thread uses it.
    let (gpu, square) = (unsafe { Gpu::on_per_thread_stream(0) }?, Layout::row_major(2048, 2048));
    let (a, mut c) = (gpu.zeros::<f32>(1 << 22)?, gpu.zeros::<f32>(1 << 22)?);
    let a = MatRef::new(&a, square)?;
    let call = Gemm::new(a, a, MatMut::new(&mut c, square)?).precision(Precision::Emulated);
    assert!(call.plan(&gpu)?.to_string().contains("emulate it"));
    call.run(&gpu)?;
    gpu.synchronize()
}

/// Makes a call that keeps its scratch on the per-thread stream, then on so many other `threads`, and then again.
fn per_thread(threads: usize) -> Result<(), Error> {
    // SAFETY: the fake's work ends at once.
    let gpu = unsafe { Gpu::on_per_thread_stream(0) }?;
    let product = || half_product(&gpu, 1, [1023, 1023, 2047]);
    product()?;
    (0..threads).try_for_each(|_| thread::scope(|scope| scope.spawn(product).join().expect("it does not panic")))?;
    product()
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

/// The first letter of the device that `Auto` runs a square product on, or with `is_sum` a sum. Its plan must agree.
fn device_of(side: usize, is_sum: bool) -> Result<char, Error> {
    let (ones, mut c, square) = (vec![1.0f32; side * side], vec![7.0; side * side], Layout::row_major(side, side));
    let (a, result, auto) = (MatRef::new(&ones, square)?, MatMut::new(&mut c, square)?, Auto::new());
    let plan = if is_sum {
        let call = Geam::new(a, a, result);
        call.plan(&auto).and_then(|plan| call.run(&auto).map(|()| plan))?
    } else {
        let call = Gemm::new(a, a, result);
        call.plan(&auto).and_then(|plan| call.run(&auto).map(|()| plan))?
    };
    let is_on_gpu = c[0] == 0.0;
    assert_eq!(plan.to_string().contains("GPU"), is_on_gpu, "{plan}");
    Ok(if is_on_gpu { 'G' } else { 'C' })
}

/// Prints the devices of a small product, a large one and a large sum, with the driver started.
fn clear_calls() -> Result<(), Error> {
    let _open = Gpu::new(0)?;
    println!(
        "devices: {}",
        String::from_iter([device_of(16, false)?, device_of(1500, false)?, device_of(1500, true)?])
    );
    Ok(())
}

/// Prints the devices of ten calls, at each of some sizes around the crossing.
fn close_calls() -> Result<(), Error> {
    let _open = Gpu::new(0)?;
    for side in [96, 128, 192, 256] {
        println!("devices: {}", (0..10).map(|_| device_of(side, false)).collect::<Result<String, _>>()?);
    }
    Ok(())
}

/// Prints the plan of a 16-bit product of `entries` matrices, and runs it.
fn half_product(gpu: &Gpu, entries: usize, [m, n, k]: [usize; 3]) -> Result<(), Error> {
    let layout = |rows: usize, cols: usize| Layout::row_major(rows, cols).batch(entries, (rows * cols) as isize);
    let (inputs, mut c) = (gpu.zeros::<f16>(entries * m.max(n) * k)?, gpu.zeros::<f16>(entries * m * n)?);
    let call = Gemm::new(
        MatRef::new(&inputs, layout(m, k))?,
        MatRef::new(&inputs, layout(k, n))?,
        MatMut::new(&mut c, layout(m, n))?,
    );
    println!("plan: {}", call.plan(gpu)?.to_string().replace('\n', "; "));
    call.run(gpu)
}

/// A wrapper that makes its `Gpu` on first use, in a capture, and one that is dropped there.
fn late_start(driver: &Library) -> Result<(), Error> {
    let (owner, other, offsets) = (Gpu::new(0)?, Gpu::new(0)?, [0, 1]);
    let (a, mut c) = (owner.zeros::<f16>(1 << 16)?, owner.zeros::<f16>(2)?);
    captured(driver, &owner, || {
        // SAFETY: `owner` is dropped last.
        let gpu = unsafe { Gpu::from_raw_stream(0, owner.raw_stream()) }?;
        let row = MatRef::new(&a, Layout::row_major(1, 1 << 16))?;
        Gemm::new(row, row.t(), MatMut::at_offsets(&mut c, Layout::row_major(1, 1), &offsets)?).run(&gpu)?;
        on_host(8, &other).map(|()| drop(other))
    })
}

/// Prepares a product that takes scratch and a sum on host views, and then makes the product so many `times`, and the sum.
fn prepared(times: usize) -> Result<(), Error> {
    let gpu = Gpu::new(0)?;
    let (a, mut c, mut on_host) = (gpu.zeros::<f16>(4096)?, gpu.zeros::<f16>(1 << 20)?, [7.0f64; 4]);
    let odd = MatRef::new(&a, Layout::strided(1023, 2047, 1, 1))?;
    let (mut c, mut on_host) =
        (MatMut::new(&mut c, Layout::row_major(1023, 1023))?, MatMut::new(&mut on_host, Layout::row_major(2, 2))?);
    Gemm::new(odd, odd.t(), c.reborrow()).prepare(&gpu)?;
    Geam::scale(on_host.reborrow()).beta(2.0).prepare(&gpu)?;
    for _ in 0..times {
        Gemm::new(odd, odd.t(), c.reborrow()).run(&gpu)?;
    }
    (0..times.min(1)).try_for_each(|_| Geam::scale(on_host.reborrow()).beta(3.0).run(&gpu))
}

/// Many calls with a list of 8 MB.
fn long_lists() -> Result<(), Error> {
    let (gpu, offsets) = (Gpu::new(0)?, Vec::from_iter(0..1 << 20));
    let mut c = gpu.zeros::<f32>(1 << 20)?;
    let mut c = MatMut::at_offsets(&mut c, Layout::row_major(1, 1), &offsets)?;
    (0..10).try_for_each(|_| Geam::scale(c.reborrow()).beta(2.0).run(&gpu))
}

/// Calls in several panels, which need other kernels at their edges: on the GPU's own buffers, and from the host.
fn panels(on_gpu: bool) -> Result<(), Error> {
    let gpu = Gpu::new(0)?;
    if on_gpu {
        half_product(&gpu.with_scratch_limit(12 << 20), 1, [4097, 2049, 2047])
    } else {
        on_host(41, &gpu.with_staging_limit(14_000))
    }
}

/// Has a child of a `fork` use what it inherits, if the driver is `started` by then, or else open a GPU of its own.
fn forked(started: bool) -> Result<(), Error> {
    let inherited =
        started.then(|| automatic().and(Gpu::new(0)).and_then(|gpu| Ok((gpu.zeros::<f32>(4)?, gpu)))).transpose()?;
    // SAFETY: the other threads are idle.
    let child = unsafe { libc::fork() };
    if child == 0 {
        if let Some((buffer, gpu)) = inherited {
            for refusal in [on_host(8, &gpu), buffer.to_vec().map(drop), gpu.synchronize(), Gpu::new(0).map(drop)] {
                assert!(refusal.is_err_and(|why| why.kind() == ErrorKind::NoGpu && why.to_string().contains("forked")));
            }
        } else {
            on_host(8, &Gpu::new(0)?)?;
        }
        process::exit(automatic().is_err().into());
    }
    let mut status = 0;
    // SAFETY: it writes one number.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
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
            (("clear", _), _) => clear_calls(),
            (("close", _), _) => close_calls(),
            (("fork", when), _) => forked(when == "late"),
            (("dropped", _), _) => {
                Gpu::new(0).and_then(|gpu| gpu.zeros::<u8>(1).map(drop).and_then(|()| gpu.synchronize()))
            }
            (("prepared", times), _) => prepared(times.parse().expect("a number")),
            (("eight-bits", _), _) => eight_bits(),
            (("weights", _), _) => weights(),
            (("experts", _), Ok(driver)) => experts(driver),
            (("triangles", _), Ok(driver)) => triangles(driver),
            (("emulated", _), _) => emulated(),
            (("per-thread", threads), _) => per_thread(threads.parse().expect("a number")),
            (("lists", _), _) => long_lists(),
            (("panels", place), _) => panels(place == "gpu"),
            (("deep", _), _) => {
                Gpu::new(0).and_then(|gpu| half_product(&gpu.with_scratch_limit(0), 1, [64, 64, 1 << 16]))
            }
            (("batch", count), _) => {
                Gpu::new(0).and_then(|gpu| half_product(&gpu, count.parse().expect("a number"), [512; 3]))
            }
            (("late", _), Ok(driver)) => late_start(driver),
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
