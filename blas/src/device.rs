//! Where a call runs, and on how many threads.

use std::sync::{LazyLock, Once};
use std::{env, process, thread};

use oxgemm::{Auto, Cpu, Precision};

/// Up to this many multiply-adds, a call starts no thread and asks for no GPU.
const SMALL_WORK: usize = 1 << 18;

/// What launchers call the number of a job's processes on this machine: Open MPI's, MPICH's and MVAPICH's, and Slurm's.
const LOCAL_RANKS: [&str; 4] =
    ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"];

/// What sets the number of threads, the strongest first.
const THREADS: [&str; 4] = ["RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"];

/// The positive number that the first of these variables starts with. Some hold a list.
fn first_count(names: &[&str]) -> Option<usize> {
    let leading = |text: String| text.trim().split(|it: char| !it.is_ascii_digit()).next()?.parse().ok();
    names.iter().find_map(|name| env::var(name).ok().and_then(leading).filter(|&count| count > 0))
}

/// As many as were asked for, or else this process's share of the machine, within the cores that it is bound to.
fn threads() -> usize {
    let allowed = thread::available_parallelism().map_or(1, usize::from);
    #[cfg(unix)]
    // SAFETY: it only reads a number.
    let all = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(allowed);
    #[cfg(not(unix))]
    let all = allowed;
    first_count(&THREADS).unwrap_or_else(|| (all / first_count(&LOCAL_RANKS).unwrap_or(1)).clamp(1, allowed))
}

/// The calling thread, for a call with the product of these `lens` in multiply-adds, if that is small and no device is forced.
#[inline]
pub fn for_small(lens: [usize; 3]) -> Option<&'static Cpu> {
    static CALLER: LazyLock<Option<Cpu>> =
        LazyLock::new(|| env::var_os("OXGEMM_DEVICE").is_none().then(|| Cpu::with_threads(1)));
    let work = lens.into_iter().fold(1, |work: usize, len| work.saturating_mul(len.max(1)));
    CALLER.as_ref().filter(|_| work <= SMALL_WORK)
}

/// The device for any other call. The first starts the threads.
pub fn for_large() -> &'static Auto {
    static AUTO: LazyLock<Auto> = LazyLock::new(Auto::new);
    static POOL: Once = Once::new();
    // This library has a rayon of its own, whatever the program has.
    POOL.call_once(|| drop(rayon::ThreadPoolBuilder::new().num_threads(threads()).build_global()));
    &AUTO
}

/// What `OXGEMM_BLAS_PRECISION` permits in a product. Another value ends the program, which would otherwise ignore it.
#[inline]
pub fn precision() -> Precision {
    static ASKED: LazyLock<Precision> = LazyLock::new(|| {
        let value = env::var_os("OXGEMM_BLAS_PRECISION").unwrap_or_default();
        match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
            "" | "full" => Precision::Full,
            "emulated" => Precision::Emulated,
            _ => {
                eprintln!(
                    "oxgemm-blas: OXGEMM_BLAS_PRECISION is {value:?}; set it to `emulated` or `full`, or unset it"
                );
                process::abort()
            }
        }
    });
    *ASKED
}

/// Runs a `$builder` on the device for these `$lens`. Its shortcut is quickest where it knows the device's type.
macro_rules! run {
    ($builder:expr, $lens:expr) => {
        match ($builder, $crate::device::for_small($lens)) {
            (builder, Some(cpu)) => builder.run(cpu),
            (builder, None) => builder.run($crate::device::for_large()),
        }
    };
}
pub(crate) use run;
