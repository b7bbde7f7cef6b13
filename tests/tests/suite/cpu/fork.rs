//! A child of a `fork` computes, with threads of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use oxgemm::Cpu;
use rayon::prelude::*;

use super::Operands;
use super::memory::threads_with_a_workspace;

fn in_child(body: impl FnOnce()) {
    let mut status = 0;
    // SAFETY: the child ends without returning, or by the alarm if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

/// Multiplies until another thread has taken part.
fn assert_uses_threads(cpu: &Cpu, threads: usize) {
    let operands = Operands::<f32>::new("nnn", 1, [256; 3]);
    let (expected, _) = operands.multiply(&Cpu::with_threads(1));
    let before = threads_with_a_workspace();
    while threads_with_a_workspace() == before {
        let (found, plan) = operands.multiply(cpu);
        assert!(found == expected && plan.ends_with(&format!("{threads} threads")), "{plan}");
    }
}

/// Other tests' threads may hold the standard library's locks at a fork, so this gets a process of its own.
#[test]
#[ignore = "run by the other test, in a process of its own"]
fn parent() {
    if std::env::var_os("ALONE").is_none() {
        return a_child_multiplies_with_threads();
    }
    let start_pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build_global().unwrap();
    // Nothing has been started, so the child's own setting holds.
    in_child(|| {
        start_pool(4);
        assert_uses_threads(&Cpu::new(), 4);
    });
    // The program has started the pool, and not yet multiplied.
    start_pool(3);
    assert_eq!((0..100).into_par_iter().sum::<u32>(), 4950);
    in_child(|| assert_uses_threads(&Cpu::new(), 3));

    let own = Cpu::with_threads(2);
    assert_uses_threads(&Cpu::new(), 3);
    assert_uses_threads(&own, 2);
    in_child(|| {
        assert_uses_threads(&Cpu::new(), 3);
        assert_uses_threads(&own, 2);
        in_child(|| assert_uses_threads(&own, 2));
    });
    // A worker forks, and its pool's others are gone.
    rayon::scope(|_| in_child(|| assert_uses_threads(&Cpu::new(), 3)));
    in_child(move || drop(own));
}

#[test]
fn a_child_multiplies_with_threads() {
    let arguments = ["cpu::fork::parent", "--exact", "--ignored", "--nocapture"];
    let output = Command::new(std::env::current_exe().unwrap()).args(arguments).env("ALONE", "1").output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}
