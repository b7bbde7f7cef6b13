//! Buffers, streams, contexts and graphs. `cudarc` plays the application's other CUDA code.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use cudarc::driver::{CudaContext, result, sys};
use oxgemm::oxgemm_internal::{Overrides, force};
use oxgemm::*;
use oxgemm_cases::{Case, Target, check, gpu};
use oxgemm_core::ElementType;
use oxgemm_core::kernel::{Family, VARIANTS};

use crate::refusals::assert_refused;

const SQUARE: Layout = Layout::row_major(64, 64);

/// Using the legacy stream, or synchronising the context, spoils another thread's capture.
static WHOLE_CONTEXT: Mutex<()> = Mutex::new(());

fn square(gpu: &Gpu, a: &GpuBuffer<f16>, c: &mut GpuBuffer<f16>) -> Result<(), Error> {
    let a = MatRef::new(a, SQUARE)?;
    Gemm::new(a, a, MatMut::new(c, SQUARE)?).run(gpu)
}

/// `gpu`, made to repack its inputs and to split k, both of which need scratch.
fn through_scratch(gpu: &Gpu) -> Gpu {
    let variant = VARIANTS.iter().find(|variant| variant.family == Family::Sm90 && variant.types.a == ElementType::F16);
    force(gpu, Overrides { variant, split_k: std::num::NonZeroU32::new(2), ..Overrides::default() })
}

fn assert_all(buffer: &GpuBuffer<f16>, expected: f32) {
    assert!(buffer.to_vec().unwrap().iter().all(|value| value.to_f32() == expected));
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_are_written_and_read_within_bounds() {
    let gpu = gpu();
    let mut buffer = gpu.zeros::<f64>(4).unwrap();
    buffer.write(1, &[1.0, 2.0]).unwrap();
    assert_refused(buffer.write(3, &[9.0, 9.0]), ErrorKind::OutOfBounds, "2 elements from index 3");
    assert_refused(buffer.read(usize::MAX, &mut [0.0]), ErrorKind::OutOfBounds, "buffer of 4");
    assert_eq!((buffer.len(), buffer.to_vec().unwrap()), (4, vec![0.0, 1.0, 2.0, 0.0]));

    let empty = gpu.upload::<c32>(&[]).unwrap();
    assert!(empty.is_empty() && empty.to_vec().unwrap().is_empty());
    assert_refused(gpu.zeros::<c64>(usize::MAX / 8), ErrorKind::TooLarge, "c64");
    assert_refused(gpu.zeros::<f32>(1 << 40), ErrorKind::OutOfMemory, "4398046511104 bytes");
    assert_eq!(gpu.upload(&[5.0f32]).unwrap().to_vec().unwrap(), [5.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_belongs_to_its_stream_and_keeps_it_alive() {
    let (first, second) = (gpu(), gpu());
    let (a, mut c) = (first.upload(&[f16::ONE; 4096]).unwrap(), first.zeros(4096).unwrap());
    assert_refused(square(&second, &a, &mut c), ErrorKind::InvalidArgument, "A is a buffer of stream");
    assert_all(&c, 0.0);

    // SAFETY: `c` keeps the stream alive for longer.
    let same = unsafe { Gpu::from_raw_stream(0, first.raw_stream()) }.unwrap();
    square(&same, &a, &mut c).unwrap();
    drop((a, same, first));
    std::thread::spawn(move || assert_all(&c, 64.0)).join().unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn works_on_the_callers_stream() {
    let _alone = WHOLE_CONTEXT.lock();
    let context = CudaContext::new(0).unwrap();
    for stream in [context.new_stream().unwrap(), context.default_stream()] {
        // SAFETY: the stream outlives the `Gpu`.
        let gpu = unsafe { Gpu::from_raw_stream(0, stream.cu_stream().cast()) }.unwrap();
        assert_eq!(gpu.raw_stream(), stream.cu_stream().cast());
        check(&Case::gemm(ElementType::Bf16, [64, 64, 64]), &Target::Resident(gpu));
    }
    // SAFETY: 2 is the per-thread stream's handle.
    let per_thread = unsafe { Gpu::from_raw_stream(0, std::ptr::without_provenance_mut(2)) };
    assert_refused(per_thread, ErrorKind::InvalidArgument, "per-thread");
    // SAFETY: one thread uses it.
    let per_thread = unsafe { Gpu::on_per_thread_stream(0) }.unwrap();
    check(&Case::gemm(ElementType::Bf16, [1023, 511, 2047]), &Target::Resident(per_thread));
}

#[test]
#[ignore = "needs a GPU"]
fn leaves_the_threads_context_as_it_was() {
    let untouched = || {
        check(&Case::gemm(ElementType::F16, [64, 64, 64]), &Target::Resident(gpu()));
        result::ctx::get_current().unwrap().is_none()
    };
    assert!(std::thread::spawn(untouched).join().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn threads_share_one_gpu() {
    let target = &Target::Resident(gpu());
    std::thread::scope(|scope| {
        for (seed, element) in (0..).zip(ElementType::ALL) {
            scope.spawn(move || {
                (1..20)
                    .for_each(|i| drop(check(&Case { seed, ..Case::gemm(element, [7 * i, 72, 40 * i * i]) }, target)))
            });
        }
    });
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn threads_never_share_scratch() {
    let target = &Target::Resident(through_scratch(&gpu()));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                for seed in 0..40 {
                    let case = Case { seed: 40 * thread + seed, ..Case::gemm(ElementType::F16, [99, 101, 303]) };
                    assert!(check(&case, target).contains("scratch"));
                }
            });
        }
    });
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn scratch_that_cannot_be_had_is_done_without() {
    // A's copy would take 256 GiB.
    let (gpu, m, k) = (through_scratch(&gpu()).with_scratch_limit(usize::MAX), 1 << 19, 1 << 18);
    let (ones, mut c) = (gpu.upload(&vec![f16::ONE; m + k]).unwrap(), gpu.zeros::<f32>(8 * m).unwrap());
    let [a, b] = [Layout::strided(m, k, 1, 1), Layout::strided(k, 8, 1, 1)].map(|at| MatRef::new(&ones, at).unwrap());
    let call = Gemm::new(a, b, MatMut::new(&mut c, Layout::row_major(m, 8)).unwrap());
    assert!(call.plan(&gpu).unwrap().to_string().starts_with("take 274"));
    call.run(&gpu).unwrap();
    assert!(c.to_vec().unwrap().iter().all(|&sum| sum == k as f32));
}

#[test]
#[ignore = "needs a GPU"]
fn each_call_sees_the_result_of_the_one_before() {
    // With PDL, kernels start early, so one that did not wait would read a stale input.
    sees_the_result_before(&gpu(), 1024);
    // Here both inputs are realigned first, in one launch.
    let copying = force(&gpu(), Overrides { repacks: Some(true), ..Overrides::default() });
    assert!(sees_the_result_before(&copying, 1023).contains("that copy the other input too"));
}

/// Multiplies by a cyclic shift until it has come full circle, from the left and from the right in turn. Returns the plan.
fn sees_the_result_before(gpu: &Gpu, side: usize) -> String {
    let layout = Layout::row_major(side, side);
    let shift: Vec<f16> = (0..side * side).map(|i| f16::from(u8::from(i % side == (i / side + 1) % side))).collect();
    let on_gpu = gpu.upload(&shift).unwrap();
    let (mut from, mut to) = (gpu.upload(&shift).unwrap(), gpu.zeros::<f16>(side * side).unwrap());
    let mut plan = Plan::default();
    for turn in 0..side {
        let (a, b) = (MatRef::new(&from, layout).unwrap(), MatRef::new(&on_gpu, layout).unwrap());
        let (a, b) = if turn % 2 == 0 { (a, b) } else { (b, a) };
        let call = Gemm::new(a, b, MatMut::new(&mut to, layout).unwrap());
        plan = if turn == 0 { call.plan(gpu).unwrap() } else { plan };
        call.run(gpu).unwrap();
        std::mem::swap(&mut from, &mut to);
    }
    assert!(from.to_vec().unwrap() == shift);
    plan.to_string()
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_calls_and_owns_their_offsets_and_scratch() {
    let _alone = WHOLE_CONTEXT.lock();
    let (gpu, context) = (gpu(), CudaContext::new(0).unwrap());
    let (a, mut c) = (gpu.upload(&[f16::ONE; 4096]).unwrap(), gpu.zeros::<f16>(2 * 4096).unwrap());
    let (stream, dropped_meanwhile) = (gpu.raw_stream().cast(), gpu.zeros::<f32>(8).unwrap());
    context.bind_to_thread().unwrap();
    // SAFETY: the stream is valid, and the buffers outlive the graph's work.
    unsafe {
        result::stream::begin_capture(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
        let mut offsets = vec![4096, 0];
        let (view, both) = (MatRef::new(&a, SQUARE).unwrap(), MatMut::at_offsets(&mut c, SQUARE, &offsets).unwrap());
        Gemm::new(view, view, both).beta(1.0).run(&gpu).unwrap();
        offsets.fill(usize::MAX);
        // This one takes scratch inside the graph, and adds 200 more.
        let (row, both) = (Layout::strided(64, 200, 1, 1), MatMut::new(&mut c, SQUARE.batch(2, 4096)).unwrap());
        let row = MatRef::new(&a, row).unwrap();
        let call = Gemm::new(row, row.t(), both).beta(1.0);
        assert!(call.plan(&through_scratch(&gpu)).unwrap().to_string().contains("scratch"));
        call.run(&through_scratch(&gpu)).unwrap();
        assert_refused(a.to_vec(), ErrorKind::InvalidArgument, "capturing");
        drop((offsets, dropped_meanwhile));
        let graph = result::stream::end_capture(stream).unwrap();
        assert_all(&c, 0.0);

        let mut replay = std::ptr::null_mut();
        sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0).result().unwrap();
        result::graph::destroy(graph).unwrap();
        (0..3).for_each(|_| result::graph::launch(replay, stream).unwrap());
        assert_all(&c, 3.0 * 264.0);
        result::graph::exec_destroy(replay).unwrap();
    }
}

/// Captures `work` on `stream` in that `mode`, and returns a function that replays it.
fn capture(stream: sys::CUstream, mode: sys::CUstreamCaptureMode, work: impl FnOnce()) -> Box<dyn Fn()> {
    let mut replay = std::ptr::null_mut();
    // SAFETY: the stream is valid, and the callers keep their buffers until the last replay has ended.
    unsafe {
        result::stream::begin_capture(stream, mode).unwrap();
        work();
        let graph = result::stream::end_capture(stream).unwrap();
        sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0).result().unwrap();
        Box::new(move || result::graph::launch(replay, stream).unwrap())
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn a_gpu_that_is_made_during_a_capture_spoils_none() {
    use sys::CUstreamCaptureMode::*;
    let _alone = WHOLE_CONTEXT.lock();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    // SAFETY: the stream outlives the `Gpu`s.
    let wrap = || through_scratch(&unsafe { Gpu::from_raw_stream(0, stream.cu_stream().cast()) }.unwrap());
    for mode in [CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_RELAXED] {
        let (owner, earlier) = (wrap(), wrap());
        let (a, mut c) = (owner.upload(&[f16::ONE; 4096]).unwrap(), owner.zeros::<f16>(2 * 4096).unwrap());
        let mut add = |gpu: Gpu| {
            let row = MatRef::new(&a, Layout::strided(64, 200, 1, 1)).unwrap();
            Gemm::new(row, row.t(), MatMut::at_offsets(&mut c, SQUARE, &[4096, 0]).unwrap())
                .beta(1.0)
                .run(&gpu)
                .unwrap();
        };
        add(earlier.clone());
        let replay = capture(stream.cu_stream(), mode, || {
            add(wrap());
            // This drops a pool. Calls on other streams, from this thread or another, have no part in the capture.
            add(earlier);
            let elsewhere =
                || drop(check(&Case::gemm(ElementType::F16, [99, 101, 303]), &Target::host(through_scratch(&gpu()))));
            elsewhere();
            std::thread::spawn(elsewhere).join().unwrap();
        });
        (0..2).for_each(|_| replay());
        assert_all(&c, 5.0 * 200.0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_replay_follows_a_stored_seed() {
    let _alone = WHOLE_CONTEXT.lock();
    let (gpu, one) = (gpu(), Layout::row_major(1, 1));
    CudaContext::new(0).unwrap().bind_to_thread().unwrap();
    let (a, mut c, mut seed) = (
        gpu.upload(&[f16::from_f32(0.3); 4096]).unwrap(),
        gpu.zeros::<f16>(4096).unwrap(),
        gpu.zeros::<u64>(1).unwrap(),
    );
    let a = MatRef::new(&a, SQUARE).unwrap();
    let replay =
        capture(gpu.raw_stream().cast(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, || {
            Gemm::new(a, a, MatMut::new(&mut c, SQUARE).unwrap())
                .seed(MatRef::new(&seed, one).unwrap())
                .run(&gpu)
                .unwrap();
        });
    let results = [1, 2].map(|value| {
        seed.write(0, &[value]).unwrap();
        replay();
        let replayed = c.to_vec().unwrap();
        Gemm::new(a, a, MatMut::new(&mut c, SQUARE).unwrap())
            .rounding(Rounding::Stochastic { seed: value })
            .run(&gpu)
            .unwrap();
        assert!(replayed == c.to_vec().unwrap());
        replayed
    });
    assert!(results[0] != results[1]);
    let foreign = Geam::scale(MatMut::new(&mut c, SQUARE).unwrap());
    let seed = oxgemm_cases::gpu().zeros::<u64>(1).unwrap();
    assert_refused(
        foreign.seed(MatRef::new(&seed, one).unwrap()).run(&gpu),
        ErrorKind::InvalidArgument,
        "the seed is a buffer of",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn each_replay_of_an_emulated_product_decides_anew() {
    let _alone = WHOLE_CONTEXT.lock();
    let (side, overrides) = (512, Overrides { emulates: Some(true), ..Overrides::default() });
    let (gpu, square) = (force(&gpu(), overrides), Layout::row_major(side, side));
    CudaContext::new(0).unwrap().bind_to_thread().unwrap();
    let (mut a, mut c) = (gpu.upload(&vec![1.0f64; side * side]).unwrap(), gpu.zeros::<f64>(side * side).unwrap());
    let replay =
        capture(gpu.raw_stream().cast(), sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, || {
            let a = MatRef::new(&a, square).unwrap();
            let product = Gemm::new(a, a, MatMut::new(&mut c, square).unwrap()).precision(oxgemm::Precision::Emulated);
            assert!(product.plan(&gpu).unwrap().to_string().contains("emulate it"));
            product.run(&gpu).unwrap();
        });
    for first in [2.0, f64::INFINITY, 3.0] {
        a.write(0, &[first]).unwrap();
        replay();
        assert_eq!(c.to_vec().unwrap()[..2], [first * first + 511.0, first + 511.0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_call_with_a_long_list_does_not_wait_for_the_stream() {
    /// # Safety
    /// `gate` must be the box below.
    unsafe extern "C" fn stall(gate: *mut std::ffi::c_void) {
        // SAFETY: it is the box below.
        let gate = unsafe { Box::from_raw(gate.cast::<mpsc::Receiver<()>>()) };
        let _ = gate.recv_timeout(Duration::from_secs(20));
    }
    let _alone = WHOLE_CONTEXT.lock();
    let (gpu, offsets) = (gpu(), Vec::from_iter(0..1 << 20));
    let mut c = gpu.upload(&vec![f16::ONE; 1 << 20]).unwrap();
    let mut double = || {
        Geam::scale(MatMut::at_offsets(&mut c, Layout::row_major(1, 1), &offsets).unwrap()).beta(2.0).run(&gpu).unwrap()
    };
    // Loading a kernel may wait.
    double();
    let (open, gate) = mpsc::channel::<()>();
    CudaContext::new(0).unwrap().bind_to_thread().unwrap();
    // SAFETY: the function takes the box.
    unsafe { sys::cuLaunchHostFunc(gpu.raw_stream().cast(), Some(stall), Box::into_raw(Box::new(gate)).cast()) }
        .result()
        .unwrap();
    (0..5).for_each(|_| double());
    open.send(()).expect("the stream is still stalled");
    assert_all(&c, 64.0);
}

#[test]
#[ignore = "needs a GPU"]
fn the_legacy_stream_can_be_used_while_the_tuner_runs() {
    let _alone = WHOLE_CONTEXT.lock();
    let (legacy, is_done) = (CudaContext::new(0).unwrap().default_stream(), AtomicBool::new(false));
    let mut bytes = legacy.alloc_zeros::<u8>(1).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                legacy.memset_zeros(&mut bytes).and_then(|()| legacy.synchronize()).unwrap();
            }
        });
        let report = Tuning::new().tune(&gpu(), &"f32 nn 70x90 sum".parse().unwrap());
        is_done.store(true, Ordering::Relaxed);
        assert!(report.unwrap().plans > 1);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_child_of_a_fork_is_refused_the_gpu_and_auto_carries_on() {
    let (gpu, ones, layout) = (gpu(), vec![1.0f32; 1 << 22], Layout::row_major(2048, 2048));
    let (buffer, a, mut status) = (gpu.zeros::<f32>(4).unwrap(), MatRef::new(&ones, layout).unwrap(), 0);
    let multiply = |device: &dyn Device| {
        let mut c = vec![0.0; 1 << 22];
        Gemm::new(a, a, MatMut::new(&mut c, layout)?).run(device).map(|()| c.iter().all(|&sum| sum == 2048.0))
    };
    assert_eq!(multiply(&Auto::new()), Ok(true));
    // SAFETY: the child ends without returning, or by the alarm if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let is_refused = multiply(&gpu).is_err() && buffer.to_vec().is_err();
            drop((buffer, gpu));
            libc::_exit((!is_refused || multiply(&Auto::new()) != Ok(true)).into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    assert_eq!((multiply(&gpu), buffer.to_vec()), (Ok(true), Ok(vec![0.0; 4])));
}
