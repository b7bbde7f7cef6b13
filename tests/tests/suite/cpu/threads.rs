//! Threads change no bit, and stay within the caller's pool.

use std::mem::MaybeUninit;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use oxgemm::{Cpu, Element, Gemm, Layout, MatMut, MatRef, Triangle, Trmm, Trsm, c32, f16};
use rayon::prelude::*;

use super::{Operands, with_every_set};

#[test]
fn bits_do_not_depend_on_the_number_of_threads() {
    fn compare<T: Element>(layout: &str, entries: usize, lens: [usize; 3], method: &str) {
        let operands = Operands::<T>::new(layout, entries, lens);
        let alone: Vec<_> = with_every_set(&Cpu::with_threads(1)).map(|(_, cpu)| operands.multiply(&cpu)).collect();
        assert!(alone.iter().all(|(_, plan)| plan.contains(method) && plan.ends_with("1 thread")), "{}", alone[0].1);
        for threads in [2, 3, 7] {
            for ((_, cpu), (expected, _)) in with_every_set(&Cpu::with_threads(threads)).zip(&alone) {
                let (found, plan) = operands.multiply(&cpu);
                assert!(found == *expected && plan.ends_with("threads"), "{plan}");
            }
        }
    }
    compare::<f32>("ntn", 1, [250, 300, 800], "B packed");
    compare::<f16>("tnn", 2, [150, 200, 300], "A and B packed");
    // These are long enough for work stealing, over several blocks of k and of B's columns.
    compare::<f64>("nnn", 1, [400, 1100, 900], "B packed");
    compare::<f16>("tnn", 1, [350, 1300, 1700], "A and B packed");
    compare::<c32>("ntn", 1, [3, 1001, 700], "dot products");
    compare::<f32>("nnn", 1, [2, 5000, 600], "nothing packed");
    compare::<f32>("ntn", 1, [32, 500, 500], "of the transpose");
    compare::<f64>("tnn", 1, [16, 16, 50_000], "parts");
    compare::<f32>("ntn", 3, [5, 7, 100_000], "parts");
    compare::<f64>("nnn", 3000, [16; 3], "tiles,");
}

#[test]
fn nor_do_those_of_triangles() {
    let (operands, side) = (Operands::<f64>::new("ntn", 1, [500; 3]), Layout::row_major(500, 500));
    let compute = |threads: usize| {
        let (cpu, mut c) = (Cpu::with_threads(threads), operands.buffers[2].clone());
        operands.call(&mut c).triangle(Triangle::Upper).run(&cpu).unwrap();
        let (a, mut b) = (MatRef::new(&c, side).unwrap(), operands.buffers[1].clone());
        Trmm::new(a, Triangle::Upper, MatMut::new(&mut b, side).unwrap()).run(&cpu).unwrap();
        Trsm::new(a, Triangle::Lower, MatMut::new(&mut b, side).unwrap()).run(&cpu).unwrap();
        Vec::from_iter(c.iter().chain(&b).map(|value| value.to_bits()))
    };
    let alone = compute(1);
    assert!(compute(2) == alone && compute(7) == alone);
}

#[test]
fn works_inside_the_callers_pool() {
    // A thread that waits in a split-K product holds its partial results, and must not lose them to another of these
    // calls.
    let products = [[300, 300, 300], [60, 60, 20_000]].map(|lens| Operands::<f32>::new("ntn", 1, lens));
    let expected = products.each_ref().map(|operands| operands.multiply(&Cpu::with_threads(1)).0);
    let (pool, other) = (rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap(), Cpu::with_threads(2));
    pool.install(|| {
        (0..24).into_par_iter().for_each(|i| {
            let (cpu, threads) = if i % 3 == 0 { (other.clone(), "2 threads") } else { (Cpu::new(), "3 threads") };
            let (found, plan) = products[i % 2].multiply(&cpu);
            assert!(found == expected[i % 2] && plan.ends_with(threads), "{plan}");
        });
    });
}

#[test]
fn a_thread_that_helps_while_it_waits_returns_to_its_own_work() {
    let (operands, cpu) = (Operands::<f32>::new("nnn", 1, [200; 3]), Cpu::new());
    let (all_started, calls, has_joined) = (Barrier::new(3), AtomicU32::new(0), AtomicBool::new(false));
    let multiply = || {
        let mut c = operands.buffers[2].clone();
        all_started.wait();
        while !has_joined.load(SeqCst) {
            operands.call(&mut c).run(&cpu).unwrap();
            assert!(calls.fetch_add(1, SeqCst) < 100_000, "the join has not returned");
        }
    };
    // While one half sleeps, the other's thread is the only one that can help.
    let sleep = || {
        all_started.wait();
        while calls.load(SeqCst) < 100 {
            std::thread::sleep(Duration::from_millis(1));
        }
    };
    let join = || {
        rayon::join(|| all_started.wait(), sleep);
        has_joined.store(true, SeqCst);
    };
    rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap().join(multiply, join);
}

#[test]
fn threads_write_interleaved_columns_of_uninitialised_memory() {
    let mut c = vec![MaybeUninit::<f64>::uninit(); 300 * 600];
    let start = c.as_mut_ptr().cast::<f64>();
    std::thread::scope(|scope| {
        for parity in 0..2 {
            let layout = Layout::strided(300, 300, 600, 2).with_offset(parity);
            // SAFETY: the two views share no element, and each is overwritten.
            let own = unsafe { MatMut::from_raw_parts(start, layout) }.unwrap();
            scope.spawn(move || {
                let value = [parity as f64 + 1.0];
                let a = MatRef::new(&value, Layout::strided(300, 10, 0, 0)).unwrap();
                Gemm::new(a, a.t(), own).run(&Cpu::new()).unwrap();
            });
        }
    });
    // SAFETY: all of it has been written.
    assert!(c.iter().enumerate().all(|(i, value)| unsafe { value.assume_init() } == [10.0, 40.0][i % 2]));
}
