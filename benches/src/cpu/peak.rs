//! The cores' peak: multiply-adds on registers alone.

use std::hint::black_box;
use std::time::Instant;

use oxgemm_cpu::{Library, Vectors};

const STEPS: usize = 200_000;

/// Independent accumulators, enough to fill every unit's pipeline. Returns the operations done.
macro_rules! spin {
    ($accumulators:literal of $lanes:literal, $splat:expr, $multiply_add:expr) => {{
        let (mut accumulators, [a, b]) = (black_box([$splat(0.0); $accumulators]), black_box([$splat(0.5); 2]));
        for _ in 0..STEPS {
            for accumulator in &mut accumulators {
                *accumulator = $multiply_add(a, b, *accumulator);
            }
        }
        black_box(accumulators);
        2 * STEPS * $accumulators * $lanes
    }};
}

/// # Safety
/// The processor must have this set.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f")]
fn avx512() -> usize {
    spin!(16 of 16, std::arch::x86_64::_mm512_set1_ps, std::arch::x86_64::_mm512_fmadd_ps)
}

/// # Safety
/// The processor must have this set.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn avx2() -> usize {
    spin!(12 of 8, std::arch::x86_64::_mm256_set1_ps, std::arch::x86_64::_mm256_fmadd_ps)
}

/// # Safety
/// The processor must have this set.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
fn neon() -> usize {
    spin!(24 of 4, std::arch::aarch64::vdupq_n_f32, |a, b, c| std::arch::aarch64::vfmaq_f32(c, a, b))
}

/// The `f32` operations a second of that many `threads`, which are one or else all of the global pool's.
pub fn single_precision(threads: usize) -> f64 {
    let one_thread = || {
        let start = Instant::now();
        // SAFETY: the processor has its best set.
        let operations = unsafe {
            match Library::best().set().vectors() {
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx512 => avx512(),
                #[cfg(target_arch = "x86_64")]
                Vectors::Avx2 => avx2(),
                #[cfg(target_arch = "aarch64")]
                Vectors::Neon => neon(),
                _ => 0,
            }
        };
        operations as f64 / start.elapsed().as_secs_f64()
    };
    if threads == 1 {
        return one_thread();
    }
    // Threads that share a core must run at the same time.
    let barrier = std::sync::Barrier::new(threads);
    let together = |_: rayon::BroadcastContext<'_>| {
        barrier.wait();
        crate::median((0..5).map(|_| one_thread()).collect())
    };
    rayon::broadcast(together).into_iter().sum()
}
