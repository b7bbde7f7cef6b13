//! How long a product in host memory takes on each device, from round figures. They only have to find the close calls.

use std::num::NonZeroUsize;

use once_cell::race::OnceNonZeroUsize;
use oxgemm_core::ElementType;
use oxgemm_core::emulation::Scheme;
use oxgemm_core::problem::Problem;

use crate::backend::cpu::Cpu;
use crate::backend::gpu::DeviceProps;

/// A core's clocks a second, less what packing takes, and the bytes that it streams.
const CORE_CLOCKS: f64 = 2.2e9;
const CORE_BYTES: f64 = 10e9;
/// What is left of a core's speed when several share a product.
const SHARED_SPEED: f64 = 0.55;
/// How much longer 8- and 16-bit inputs take, since every task widens its own.
const WIDENING: f64 = 1.2;
/// The bytes a second that a thread packs into pinned memory, and that all together get across the link in a call of
/// some megabytes, where the crossover is.
const PACKED_BYTES: f64 = 6e9;
const LINK_BYTES: f64 = 11e9;
/// The seconds of a call on the GPU with nothing to copy or to multiply.
pub const ROUND_TRIP: f64 = 35e-6;
/// A multiprocessor's clocks a second, less what a kernel loses.
const GPU_CLOCKS: f64 = 1.3e9;

/// The bytes that must be read and written.
fn bytes(problem: &Problem<'_>) -> f64 {
    let distinct = |len: u64, stride: i64| if stride == 0 { 1.0 } else { len as f64 };
    let each = problem.operands().map(|(_, it)| {
        let matrix = distinct(it.rows.len, it.rows.stride) * distinct(it.cols.len, it.cols.stride);
        it.batch.entries() as f64 * matrix * f64::from(it.element.size())
    });
    each.sum()
}

/// The seconds on so many `threads` of `cpu`.
pub fn on_cpu(problem: &Problem<'_>, cpu: &Cpu, threads: usize) -> f64 {
    // Two threads of one core share its multipliers.
    static CORES: OnceNonZeroUsize = OnceNonZeroUsize::new();
    let physical = || CORES.get_or_init(|| NonZeroUsize::new(num_cpus::get_physical()).unwrap_or(NonZeroUsize::MIN));
    let cores = if threads == 1 { 1.0 } else { (threads.min(physical().get()) as f64 * SHARED_SPEED).max(1.0) };
    let multiplying = problem.work() as f64 / cpu.library().multiply_adds(problem.types().accumulator) / CORE_CLOCKS;
    let widening = if problem.types().a != problem.types().accumulator { WIDENING } else { 1.0 };
    (multiplying * widening / cores).max(bytes(problem) / CORE_BYTES / threads as f64)
}

/// The seconds of the copies to a GPU and back.
pub fn copying(problem: &Problem<'_>, threads: usize) -> f64 {
    ROUND_TRIP + bytes(problem) / LINK_BYTES.min(PACKED_BYTES * threads as f64)
}

/// The seconds of the product itself on that GPU.
pub fn multiplying(problem: &Problem<'_>, props: &DeviceProps) -> f64 {
    let input = problem.types().a;
    let each_clock = match input {
        _ if input != input.scalar() && props.capability >= 80 => 512.0,
        // What the slowest cores for `i8` make of it.
        _ if problem.emulation_scheme() == Some(Scheme::Residues)
            && !props.has_fast_f64()
            && props.capability >= 80 =>
        {
            64.0
        }
        ElementType::F64 | ElementType::C64 => 128.0 / f64::from(props.f64_ratio.max(1)),
        _ => 128.0,
    };
    let rate = each_clock * f64::from(props.multiprocessors) * GPU_CLOCKS;
    problem.work() as f64 * if input.is_complex() { 4.0 } else { 1.0 } / rate
}
