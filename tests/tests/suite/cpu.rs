//! What is particular to the CPU: instruction sets and threads.

use std::mem::MaybeUninit;

use oxgemm::oxgemm_internal::force_instruction_set;
use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef};
use oxgemm_cpu::InstructionSet;
use oxgemm_tests::strategies::Space;
use oxgemm_tests::{Target, check_all};
use rayon::prelude::*;

fn gram_matrix(cpu: &Cpu) -> (Vec<u32>, String) {
    let (a, mut c) = ((0..500 * 700).map(|i| (i as f32).sin()).collect::<Vec<_>>(), vec![0.0; 500 * 500]);
    let a = MatRef::new(&a, Layout::row_major(500, 700)).unwrap();
    let call = Gemm::new(a, a.t(), MatMut::new(&mut c, Layout::row_major(500, 500)).unwrap());
    let plan = call.plan(cpu).unwrap().to_string();
    call.run(cpu).unwrap();
    (c.into_iter().map(f32::to_bits).collect(), plan)
}

#[test]
fn every_instruction_set_that_the_processor_has() {
    assert!(InstructionSet::Plain.is_available());
    for set in InstructionSet::ALL {
        let Some(cpu) = force_instruction_set(Cpu::with_threads(1), set) else { continue };
        let plans = check_all(
            Space { degenerate: false, most: [200, 270, 70], ..Space::gemm() }.cases(),
            150,
            &Target::host(cpu),
        );
        assert!(plans.iter().all(|plan| plan.contains(&set.to_string())));
    }
}

#[test]
fn bits_do_not_depend_on_the_number_of_threads() {
    let (alone, plan) = gram_matrix(&Cpu::with_threads(1));
    assert!(plan.ends_with("1 thread"), "{plan}");
    for threads in [2, 3, 7] {
        let (together, plan) = gram_matrix(&Cpu::with_threads(threads));
        assert!(together == alone && plan.ends_with(&format!("{threads} threads")), "{plan}");
    }
}

#[test]
fn works_inside_the_callers_pool() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let results: Vec<_> = pool.install(|| (0..4).into_par_iter().map(|_| gram_matrix(&Cpu::new())).collect());
    assert!(results.iter().all(|result| *result == results[0] && result.1.ends_with("3 threads")));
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
