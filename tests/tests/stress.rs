//! Abuse of a real GPU. These tests watch or use up its memory, so each runs alone, in an executable of their own.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{ptr, thread};

use cudarc::driver::{CudaContext, result, sys};
use oxgemm::*;
use oxgemm_cases::{Case, Target, check, from_c64, gpu, to_c64};
use oxgemm_core::ElementType;

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn free_bytes(gpu: &Gpu) -> usize {
    gpu.synchronize().unwrap();
    let _context = CudaContext::new(0).unwrap();
    result::mem_get_info().unwrap().0
}

/// Queues `C += A·Aᵀ` with an odd side, which takes scratch on a Hopper.
fn accumulate(gpu: &Gpu, a: &GpuBuffer<f16>, c: &mut GpuBuffer<f32>, side: usize) -> Result<(), Error> {
    let a = MatRef::new(a, Layout::row_major(side, side))?;
    Gemm::new(a, a.t(), MatMut::new(c, Layout::row_major(side, side))?).beta(1.0).run(gpu)
}

fn operands(gpu: &Gpu, side: usize) -> (GpuBuffer<f16>, GpuBuffer<f32>) {
    (gpu.upload(&vec![f16::ONE; side * side]).unwrap(), gpu.zeros(side * side).unwrap())
}

fn assert_all(c: &GpuBuffer<f32>, expected: usize) {
    assert!(c.to_vec().unwrap().iter().all(|&sum| sum == expected as f32));
}

#[test]
#[ignore = "needs a GPU"]
fn memory_is_exhausted_and_then_a_call_works() {
    let (_alone, gpu, side) = (alone(), gpu(), 3001);
    let ((a, mut c), mut hoard) = (operands(&gpu, side), Vec::new());
    for power in (16..=30).rev() {
        let refusal = std::iter::repeat_with(|| gpu.zeros::<f32>(1 << power).map(|buffer| hoard.push(buffer)));
        assert_eq!(refusal.filter_map(Result::err).next().unwrap().kind(), ErrorKind::OutOfMemory);
    }

    // There may be no room for a kernel either. Then C must be as it was.
    let is_done =
        |outcome: Result<(), Error>| outcome.map_err(|why| assert_eq!(why.kind(), ErrorKind::OutOfMemory)).is_ok();
    let done = usize::from(is_done(accumulate(&gpu, &a, &mut c, side)));
    assert_all(&c, done * side);
    let (ones, mut on_host, square) = (vec![1.0f32; 1 << 20], vec![0.0; 1 << 20], Layout::row_major(1024, 1024));
    let ones = MatRef::new(&ones, square).unwrap();
    let was_done = is_done(Gemm::new(ones, ones, MatMut::new(&mut on_host, square).unwrap()).run(&gpu));
    assert!(on_host.iter().all(|&sum| sum == if was_done { 1024.0 } else { 0.0 }));

    drop(hoard);
    gpu.synchronize().unwrap();
    accumulate(&gpu, &a, &mut c, side).unwrap();
    assert_all(&c, (done + 1) * side);
    check(&Case::gemm(ElementType::F32, [300; 3]), &Target::host(gpu));
}

#[test]
#[ignore = "needs a GPU"]
fn sixteen_threads_on_one_gpu_and_on_one_each() {
    let (_alone, shared) = (alone(), gpu());
    for is_shared in [true, false] {
        thread::scope(|scope| {
            for (seed, element) in (0..16).zip(ElementType::ALL.into_iter().cycle()) {
                let gpu = if is_shared { shared.clone() } else { gpu() };
                scope.spawn(move || {
                    let targets = [Target::Resident(gpu.clone()), Target::host(gpu)];
                    for (i, target) in (1..20).zip(targets.iter().cycle()) {
                        check(&Case { seed, ..Case::gemm(element, [7 * i, 72, 10 * i * i]) }, target);
                    }
                });
            }
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_may_go_while_work_is_queued_on_another_thread_or_after_their_gpu() {
    let (_alone, side) = (alone(), 2001);
    for way in 0..3 {
        let gpu = gpu();
        let (a, mut c) = operands(&gpu, side);
        (0..200).for_each(|_| accumulate(&gpu, &a, &mut c, side).unwrap());
        match way {
            0 => drop((a, gpu)),
            1 => thread::spawn(move || drop((a, gpu))).join().unwrap(),
            _ => drop((gpu, a)),
        }
        // If A's memory were free too soon, these zeros would land in it.
        let other = oxgemm_cases::gpu();
        let _zeros = [(); 4].map(|()| other.zeros::<f16>(side * side).unwrap());
        assert_all(&c, 200 * side);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_callers_own_context_stays_current() {
    let (_alone, mut own) = (alone(), ptr::null_mut());
    result::init().unwrap();
    // SAFETY: the driver writes one handle.
    unsafe { sys::cuCtxCreate_v4(&mut own, ptr::null_mut(), 0, result::device::get(0).unwrap()) }.result().unwrap();
    for target in [Target::Resident(gpu()), Target::host(gpu())] {
        check(&Case::gemm(ElementType::Bf16, [99, 101, 303]), &target);
        drop(target);
        assert_eq!(result::ctx::get_current().unwrap(), Some(own));
    }
    // SAFETY: the stream is valid until its context goes, and that is not used again.
    unsafe {
        let stream = result::stream::create(result::stream::StreamKind::NonBlocking).unwrap();
        assert!(Gpu::from_raw_stream(0, stream.cast()).unwrap_err().to_string().contains("not in the primary context"));
        sys::cuCtxDestroy_v2(own).result().unwrap();
    }
}

/// A product, and then its transpose, each checked by whole rows and by the sum of every row.
fn huge_output<T: Element>(side: usize, k: usize)
where
    T::Scalar: OutputOf<T>,
{
    let (gpu, value) = (gpu(), |index: usize| (index * index % 251 % 3) as f64 - 1.0);
    let [values, ones] = [value, |_| 1.0].map(|value: fn(usize) -> f64| {
        gpu.upload(&(0..2 * side + k).map(|index| from_c64::<T>(value(index).into())).collect::<Vec<_>>()).unwrap()
    });
    let exact = |i: usize, j: usize| (0..k).map(|l| value(i + l) * value(2 * j + l)).sum::<f64>();
    let [a, b] =
        [Layout::strided(side, k, 1, 1), Layout::strided(k, side, 1, 2)].map(|at| MatRef::new(&values, at).unwrap());
    let ([mut c, mut transposed], square) =
        ([(); 2].map(|()| gpu.zeros::<T>(side * side).unwrap()), Layout::row_major(side, side));
    Gemm::new(a, b, MatMut::new(&mut c, square).unwrap()).run(&gpu).unwrap();
    Geam::copy(MatRef::new(&c, square).unwrap().t(), MatMut::new(&mut transposed, square).unwrap()).run(&gpu).unwrap();

    let mut row = vec![T::default(); side];
    for i in [0, (1 << 31) / side, (1 << 32) / side, side - 1] {
        c.read(i * side, &mut row).unwrap();
        assert!((0..side).all(|j| to_c64(row[j]).re == exact(i, j)), "row {i}");
        transposed.read(i * side, &mut row).unwrap();
        assert!((0..side).all(|j| to_c64(row[j]).re == exact(j, i)), "column {i}");
    }
    let totals: Vec<f64> = (0..k).map(|l| (0..side).map(|j| value(2 * j + l)).sum()).collect();
    let (column, mut sums) = (Layout::row_major(side, 1), gpu.zeros::<T::Scalar>(side).unwrap());
    for whole in [MatRef::new(&c, square).unwrap(), MatRef::new(&transposed, square).unwrap().t()] {
        Gemm::new(whole, MatRef::new(&ones, column).unwrap(), MatMut::new(&mut sums, column).unwrap())
            .run(&gpu)
            .unwrap();
        for (i, sum) in sums.to_vec().unwrap().into_iter().enumerate() {
            assert_eq!(to_c64(sum).re, (0..k).map(|l| value(i + l) * totals[l]).sum::<f64>(), "the sum of row {i}");
        }
    }
}

#[test]
#[ignore = "needs a GPU with 40 GB"]
fn an_output_of_more_than_2_to_the_32_elements() {
    let _alone = alone();
    huge_output::<f16>(66_048, 64);
    huge_output::<bf16>(66_001, 3);
    huge_output::<f32>(66_001, 40);
}

#[test]
#[ignore = "needs a GPU, and Linux"]
fn a_hundred_thousand_mixed_calls_leave_memory_flat() {
    let (_alone, gpu, side) = (alone(), gpu(), 65);
    let ((a, mut c), mut on_host) = (operands(&gpu, 1001), vec![0.0f32; side * side]);
    let (mut sums, offsets) = (gpu.zeros::<f32>(1000).unwrap(), (0..1000).rev().collect::<Vec<usize>>());
    let (one, square) = (Layout::row_major(1, 1), Layout::row_major(side, side));
    let mut calls = |count: usize| -> Result<[usize; 2], Error> {
        for call in 0..count {
            match call % 5 {
                0 => accumulate(&gpu, &a, &mut c, 1001)?,
                1 => Geam::update(MatRef::new(&a, one)?, MatMut::at_offsets(&mut sums, one, &offsets)?).run(&gpu)?,
                2 => accumulate(&gpu, &a, &mut gpu.zeros(40_000)?, 1 + call / 5 % 200)?,
                3 => {
                    let ones = MatRef::new(&[1.0f32], Layout::strided(side, side, 0, 0))?;
                    Geam::update(ones, MatMut::new(&mut on_host, square)?).run(&gpu)?;
                }
                _ if call % 1000 == 4 => {
                    accumulate(&Gpu::new(0)?, &a, &mut c, 1).map_or(Ok(()), |()| panic!("a stranger's buffer"))?
                }
                _ => assert!(accumulate(&gpu, &a, &mut c, 1002).is_err()),
            }
        }
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        Ok([free_bytes(&gpu), 4096 * pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap()])
    };
    let ([free, resident], [free_after, resident_after]) = (calls(5000).unwrap(), calls(100_000).unwrap());
    assert!(free_after + (2 << 20) >= free, "the GPU lost {} bytes", free - free_after);
    assert!(resident_after <= resident + (2 << 20), "the host lost {} bytes", resident_after - resident);
    assert_all(&sums, 21_000);
    assert!(on_host.iter().all(|&sum| sum == 21_000.0));
}
