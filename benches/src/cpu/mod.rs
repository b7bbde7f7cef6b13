//! Times a shape on the CPU, beside the libraries that a user would otherwise pick.

#[cfg(feature = "cpu-peers-without-avx512")]
mod crates;
mod ggml;
mod grouped;
mod linear;
mod openblas;
mod peak;
mod peer;
mod scaled;

use std::cell::RefCell;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use oxgemm::oxgemm_internal::force_instruction_set;
use oxgemm::{Cpu, Element, Geam, Gemm, Layout, MatMut, MatRef, OutputOf, f16};
use oxgemm_core::ElementType;
use oxgemm_cpu::InstructionSet;

use self::ggml::Ggml;
pub use self::grouped::measure_grouped;
pub use self::linear::measure_linear;
use self::openblas::OpenBlas;
use self::peer::{Call, Peer};
pub use self::scaled::measure_scaled;
use crate::median;
use crate::python::Python;
use crate::shapes::{BenchShape, Operation};
use crate::table::Row;
use crate::workload::{Rounds, Workload};

/// How long a candidate is timed for in each round.
const ROUND_SECONDS: f64 = 4e-3;

/// Lets the last candidate's threads stop spinning.
const PAUSE: Duration = Duration::from_millis(3);

/// Which of the CPU's kernels are timed, and beside what.
#[derive(clap::Args)]
#[command(next_help_heading = "On the CPU")]
pub struct Settings {
    /// The threads of every candidate [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Our instruction set, as a plan names it [default: the fastest]
    #[arg(long)]
    set: Option<String>,
    /// OpenBLAS's shared library [default: libopenblas.so.0, if the system finds it]
    #[arg(long)]
    openblas: Option<PathBuf>,
    /// The libggml-cpu of llama.cpp, which is the peer for weights
    #[arg(long)]
    ggml: Option<PathBuf>,
}

/// The candidates, all with the same number of threads.
pub struct Bench {
    cpu: Cpu,
    threads: usize,
    peers: Vec<Box<dyn Peer>>,
    python: Option<RefCell<Python>>,
    ggml: Option<Ggml>,
    description: String,
}

impl Bench {
    /// Loads the peers. MKL, oneDNN and NumPy are among them `with_torch`.
    ///
    /// # Safety
    /// No other thread may be using the environment, through which peers are told their threads.
    pub unsafe fn new(Settings { threads, set, openblas, ggml }: &Settings, with_torch: bool) -> Result<Self> {
        let threads = threads.map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), usize::from);
        let counts = ["MATMUL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"]
            .map(|name| (name, threads));
        // Their threads would otherwise spin on into the next candidate's turn.
        let spins = [("OPENBLAS_THREAD_TIMEOUT", 22), ("KMP_BLOCKTIME", 1), ("GOMP_SPINCOUNT", 20_000)];
        for (name, value) in counts.into_iter().chain(spins) {
            // SAFETY: the caller's.
            unsafe { std::env::set_var(name, value.to_string()) };
        }
        // Some systems set these, which holds OpenBLAS to slower kernels than it would choose.
        for name in ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"] {
            // SAFETY: the caller's.
            unsafe { std::env::remove_var(name) };
        }
        rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
        let cpu = if threads == 1 { Cpu::with_threads(1) } else { Cpu::new() };
        let named = |name: &String| InstructionSet::ALL.into_iter().find(|set| set.to_string() == *name);
        let set = set
            .as_ref()
            .map_or(Some(oxgemm_cpu::Library::best().set()), named)
            .context("there is no such instruction set")?;
        let cpu = force_instruction_set(cpu, set).with_context(|| format!("this processor lacks {set}"))?;

        let (mut peers, mut names): (Vec<Box<dyn Peer>>, _) = (Vec::new(), Vec::new());
        #[cfg(feature = "cpu-peers-without-avx512")]
        peers.extend(crates::all());
        names.extend(peers.iter().map(|peer| peer.name().to_owned()));
        if let Some(library) = OpenBlas::load(openblas.as_deref())? {
            names.push(library.describe());
            peers.push(Box::new(library));
        }
        let python = with_torch.then(|| Python::start(include_str!("../../cpu_peers.py"))).transpose()?;
        let ggml = ggml.as_ref().map(|path| Ggml::load(path, threads)).transpose()?;
        names.extend(python.iter().map(|it| it.version.clone()).chain(ggml.as_ref().map(Ggml::describe).transpose()?));
        let names = if names.is_empty() { "no peer".into() } else { names.join(", ") };
        let description = format!("{cpu} on {set}, beside {names}");
        Ok(Self { cpu, threads, peers, python: python.map(RefCell::new), ggml, description })
    }

    /// The libraries in Python that have the operation of a `shape`. They make their own operands.
    fn python_peers(&self, shape: &BenchShape) -> Result<Vec<Candidate<'_>>> {
        let Some(python) = &self.python else { return Ok(Vec::new()) };
        let found = python.borrow_mut().ask(shape.columns().join(","))?;
        let names = ["MKL", "oneDNN", "PyTorch", "NumPy"].into_iter().filter(|name| found.contains(name));
        let timing = |name| move |calls| Ok(python.borrow_mut().ask(format_args!("{name},{calls}"))?.parse()?);
        names.map(|name| Candidate::timing_itself(name, timing(name))).collect()
    }

    /// The processor and the peers.
    pub fn describe(&self) -> String {
        self.description.clone()
    }
}

/// A way to make a number of calls, and the seconds that each took in every round.
struct Candidate<'a> {
    name: &'static str,
    /// Makes so many, and returns the seconds of them all.
    run: Box<dyn FnMut(usize) -> Result<f64> + 'a>,
    calls: usize,
    samples: Vec<f64>,
}

impl<'a> Candidate<'a> {
    const OURS: &'static str = "oxgemm";

    /// Checks what `run` leaves in a C of its own, and finds how many calls make a round.
    fn new<T: Element, O: OutputOf<T>>(
        name: &'static str,
        workload: &Workload<'_, T, O>,
        rounds: Rounds,
        run: impl Fn(&mut [O], usize) -> Result<()> + 'a,
    ) -> Result<Self> {
        let mut c = workload.old.clone();
        run(&mut c, 1)?;
        workload.verify(&c, rounds).with_context(|| format!("{name} is wrong"))?;
        Self::checked(name, move |calls| run(&mut c, calls))
    }

    /// The same for a `run` whose result has been checked.
    fn checked(name: &'static str, mut run: impl FnMut(usize) -> Result<()> + 'a) -> Result<Self> {
        Self::timing_itself(name, move |calls| {
            let start = Instant::now();
            run(calls).map(|()| start.elapsed().as_secs_f64())
        })
    }

    fn timing_itself(name: &'static str, run: impl FnMut(usize) -> Result<f64> + 'a) -> Result<Self> {
        let mut own = Self { name, run: Box::new(run), calls: 1, samples: Vec::new() };
        // A first call may compile its kernel.
        own.time()?;
        while own.time()? * (own.calls as f64) < ROUND_SECONDS / 2.0 {
            own.calls *= 3;
        }
        Ok(own)
    }

    fn time(&mut self) -> Result<f64> {
        Ok((self.run)(self.calls)? / self.calls as f64)
    }
}

/// Makes our call as a user would, views and all, with sizes that the compiler does not know.
fn run_ours<T: Element, O: OutputOf<T>>(
    workload: &Workload<'_, T, O>,
    c: &mut [O],
    calls: usize,
    cpu: &Cpu,
) -> Result<()> {
    let (shape, [a, b], beta) = (workload.shape, &workload.inputs, T::scalar(workload.beta));
    if shape.batch() > 1 || shape.routine.is_some() {
        return (0..calls).try_for_each(|_| workload.run([a, b], &mut &mut *c, [0; 3], None, cpu));
    }
    let (op, lines) = (shape.op(), peer::lines(shape));
    for _ in 0..calls {
        let [a_at, b_at, c_at] = black_box(&lines);
        let layout =
            |&([rows, cols], [down, along]): &([usize; 2], [isize; 2])| Layout::strided(rows, cols, down, along);
        let (a, c) = (MatRef::new(a, layout(a_at))?, MatMut::new(&mut *c, layout(c_at))?);
        match op {
            Operation::Gemm => Gemm::new(a, MatRef::new(b, layout(b_at))?, c).beta(beta).run(cpu),
            Operation::Geam => Geam::new(a, MatRef::new(b, layout(b_at))?, c).run(cpu),
            Operation::Copy => Geam::copy(a, c).run(cpu),
        }?;
    }
    Ok(())
}

/// Each peer that has the operation, where `O` is `T`. One that could lose by using threads also runs without.
fn peers<'a, T: Element, O: OutputOf<T>>(
    bench: &'a Bench,
    workload: &'a Workload<'a, T, O>,
) -> Result<Vec<Candidate<'a>>> {
    let (shape, mut candidates) = (workload.shape, Vec::new());
    let is_brief = workload.operations() < 1e8 || shape.m().min(shape.n()) <= 16;
    let has_it = |peer: &dyn Peer| {
        peer.supports(shape.op(), T::ELEMENT_TYPE) && (shape.routine.is_none() || peer.has_routines())
    };
    for peer in bench.peers.iter().filter(|peer| has_it(&***peer)) {
        let alone = (bench.threads > 1 && is_brief && peer.takes_threads()).then_some(1);
        for threads in [bench.threads].into_iter().chain(alone) {
            let run = move |c: &mut [O], calls: usize| {
                // SAFETY: the buffers have the workload's shape, and the peer its operation.
                unsafe { Call::new(workload, c, threads).repeat(&**peer, calls) };
                Ok(())
            };
            candidates.push(Candidate::new(peer.name(), workload, Rounds::AlongK, run)?);
        }
    }
    Ok(candidates)
}

/// Checks each candidate's result, and then lets them take turns for that many `rounds`.
pub fn measure<T: Element, O: OutputOf<T>>(bench: &Bench, shape: &BenchShape, beta: f64, rounds: usize) -> Result<Row> {
    let workload = Workload::<T, O>::new(shape, beta);
    let ours = |c: &mut [O], calls| run_ours(&workload, c, calls, &bench.cpu);
    // None of these peers has `bf16` or a C of another type, so they get the nearest call that they have.
    let (in_f16, alike);
    let mut candidates = if T::ELEMENT_TYPE == ElementType::Bf16 {
        in_f16 = Workload::<f16, f16>::new(shape, beta);
        peers(bench, &in_f16)?
    } else if T::ELEMENT_TYPE == O::ELEMENT_TYPE {
        peers(bench, &workload)?
    } else {
        alike = Workload::<T, T>::new(shape, beta);
        peers(bench, &alike)?
    };
    if beta == 0.0 {
        candidates.extend(bench.python_peers(shape)?);
    }
    candidates.push(Candidate::new(Candidate::OURS, &workload, Rounds::Once, ours)?);
    let row = take_turns(bench, shape, candidates, rounds)?;
    let peak = row.peak.map(|peak| peak * 4.0 / align_of::<T::Scalar>() as f64);
    Ok(Row { operations: workload.operations(), bytes: workload.bytes() as f64, peak, ..row })
}

/// The times of some `candidates`, of which the last is ours and any others of ours are overrides, and the peak in `f32`. The row counts no work.
fn take_turns(bench: &Bench, shape: &BenchShape, mut candidates: Vec<Candidate<'_>>, rounds: usize) -> Result<Row> {
    let mut peak: f64 = 0.0;
    for round in 0..rounds {
        // One that is far behind cannot be the fastest peer.
        let best = |candidate: &Candidate<'_>| candidate.samples.iter().copied().fold(f64::MAX, f64::min);
        let fastest = candidates.iter().filter(|it| it.name != Candidate::OURS).map(best).fold(f64::MAX, f64::min);
        candidates
            .retain(|candidate| round < 2 || candidate.name == Candidate::OURS || best(candidate) < 1.5 * fastest);
        let count = candidates.len();
        for turn in 0..count {
            let candidate = &mut candidates[(round + turn) % count];
            if bench.threads > 1 {
                std::thread::sleep(PAUSE);
            }
            // The first call wakes its threads, and brings its memory back into the caches.
            if candidate.calls > 1 || candidate.samples.first().is_none_or(|&seconds| seconds < 0.02) {
                (candidate.run)(1)?;
            }
            let seconds = candidate.time()?;
            candidate.samples.push(seconds);
        }
        peak = peak.max(peak::single_precision(bench.threads));
    }
    let times = candidates.into_iter().map(|candidate| (candidate.name, median(candidate.samples)));
    let (mut own, times): (Vec<_>, Vec<_>) = times.partition(|(name, _)| *name == Candidate::OURS);
    let (_, ours) = own.pop().context("oxgemm was not timed")?;
    Ok(Row {
        shape: shape.clone(),
        operations: 0.0,
        bytes: 0.0,
        ours,
        peer: times.into_iter().min_by(|one, other| one.1.total_cmp(&other.1)),
        streaming: None,
        peak: Some(peak),
        overrides: own.into_iter().map(|(_, time)| time).collect(),
        errors: Vec::new(),
    })
}
