//! An NVIDIA GPU as a device.

mod buffer;
pub mod driver;
mod jit;
mod launch;
pub(crate) mod plan;
mod profiler;
pub(crate) mod props;
mod scratch_layout;
mod staging;
mod tiling;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use oxgemm_core::problem::Problem;
use oxgemm_core::ptx::Arch;

pub use self::buffer::GpuBuffer;
use self::driver::context::Context;
use self::driver::library::check_not_inherited;
use self::driver::stream::{DEFAULT_SCRATCH_BYTES, Queue, Stream};
pub use self::plan::Overrides;
use self::plan::{KernelPlan, Planner, Table};
pub use self::profiler::{Graph, TuningReport};
pub use self::props::DeviceProps;
use self::staging::{Staging, execute};
use crate::backend::device::sealed::Execute;
use crate::backend::plan::Plan;
use crate::error::{Error, ErrorKind};
use crate::lower::check::Call;
use crate::tuning::{Model, Tuning};
use crate::view::storage::{Host, OnGpu};
use oxgemm_core::Storable;

/// The cap on the copies of host views, unless the user sets another or the GPU has less than twice as much.
const DEFAULT_STAGING_BYTES: u64 = 4 << 30;
/// A GPU that cannot spare this much for them counts as full.
const LEAST_STAGING_BYTES: u64 = 1 << 20;

/// An NVIDIA GPU of compute capability 7.5 or later, with one stream. Needs feature `gpu`.
///
/// It runs calls on views of its own [`GpuBuffer`]s by queueing them on the stream, and calls on host views by copying
/// there and back, in panels, so that they may be larger than its memory. Clones share the stream, and may be used from many threads.
///
/// It works in the device's primary context, which it keeps for the life of the process, and leaves each thread's
/// current context as it found it. Each kernel is compiled by the driver on its first use, and cached by the driver on
/// disk. The driver does not survive a `fork`: in the child, an inherited `Gpu` and its buffers give errors.
///
/// ```no_run
/// use oxgemm::{Gemm, Gpu, Layout, MatMut, MatRef, bf16};
///
/// let gpu = Gpu::new(0)?;
/// let square = Layout::row_major(1024, 1024);
/// let a = gpu.upload(&vec![bf16::ONE; 1024 * 1024])?;
/// let mut c = gpu.zeros::<bf16>(1024 * 1024)?;
/// let a = MatRef::new(&a, square)?;
/// Gemm::new(a, a.t(), MatMut::new(&mut c, square)?).run(&gpu)?;
/// assert_eq!(c.to_vec()?[0].to_f32(), 1024.0);
/// # Ok::<(), oxgemm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gpu {
    stream: Arc<Stream>,
    planner: Planner,
    staging_limit: u64,
    tuned: Arc<Table>,
}

impl Gpu {
    /// Opens GPU number `ordinal` with a new stream. With no driver or no such GPU, the error says what to do.
    ///
    /// If the environment variable `OXGEMM_TUNING` is set, it names a [`Tuning`] file to use. One that is missing or
    /// damaged is an error.
    pub fn new(ordinal: usize) -> Result<Self, Error> {
        Self::on(Stream::create(Context::get(ordinal)?, true)?)
    }

    /// Works on the caller's stream, a `CUstream` or `cudaStream_t`. Null is the legacy default stream.
    ///
    /// The stream may be capturing a graph, in any mode.
    /// The per-thread stream, and one outside that GPU's primary context, are errors. It reads `OXGEMM_TUNING` as [`Gpu::new`] does.
    ///
    /// # Safety
    /// `stream` must be valid, and outlive every clone and every buffer of the `Gpu`.
    pub unsafe fn from_raw_stream(ordinal: usize, stream: *mut c_void) -> Result<Self, Error> {
        // SAFETY: the caller's.
        Self::on(unsafe { Stream::borrow(Context::get(ordinal)?, stream.cast()) }?)
    }

    /// The stream, for ordering other work with this `Gpu`'s or for capturing a graph.
    ///
    /// Buffers must outlive the graphs that capture them. During a capture only calls on GPU views are allowed.
    /// A call that takes [scratch](Gpu::with_scratch_limit) or has listed offsets adds allocation nodes, and the driver
    /// then lets the graph have one executable at a time, and be neither cloned nor made a child of another.
    pub fn raw_stream(&self) -> *mut c_void {
        self.stream.raw().cast()
    }

    /// A new buffer with a copy of `values`.
    pub fn upload<T: Storable>(&self, values: &[T]) -> Result<GpuBuffer<T>, Error> {
        GpuBuffer::upload(&self.stream, values)
    }

    /// A new buffer of `len` zeros.
    pub fn zeros<T: Storable>(&self, len: usize) -> Result<GpuBuffer<T>, Error> {
        GpuBuffer::zeros(&self.stream, len)
    }

    /// Waits for all queued work, and reports a failure in it, or in freeing a buffer that was dropped.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.stream.enter_uncaptured("synchronize")?.synchronize()
    }

    /// Caps the scratch that one call may take on the GPU, which is 1 GiB unless set. Zero forbids any.
    ///
    /// Scratch holds padded copies of misaligned inputs, and partial sums. A product whose copies exceed the cap is
    /// done in panels, or else by a slower kernel that needs none, as it also is if the GPU cannot spare the memory.
    /// The cap does not cover listed offsets, or the copies of host views: see [`Gpu::with_staging_limit`].
    ///
    /// The result shares this `Gpu`'s stream and buffers. Clones made earlier keep their own cap.
    #[must_use]
    pub fn with_scratch_limit(mut self, bytes: usize) -> Self {
        self.planner.scratch_limit = bytes as u64;
        self
    }

    /// The cap that [`Gpu::with_scratch_limit`] sets.
    pub fn scratch_limit(&self) -> usize {
        self.planner.scratch_limit as usize
    }

    /// Caps the GPU's memory that one call takes for copies of host views. Unless set, that is 4 GiB or half of the memory,
    /// whichever is less.
    ///
    /// Larger operands go in smaller panels, and may then be sent more than once. So they do if the GPU cannot spare the
    /// memory. A cap too low for an element of each operand, a few kilobytes, is an error from `run`.
    ///
    /// The result shares this `Gpu`'s stream and buffers. Clones made earlier keep their own cap.
    #[must_use]
    pub fn with_staging_limit(mut self, bytes: usize) -> Self {
        self.staging_limit = bytes as u64;
        self
    }

    /// The cap that [`Gpu::with_staging_limit`] sets.
    pub fn staging_limit(&self) -> usize {
        self.staging_limit as usize
    }

    /// Uses the plans that `tuning` has for this model of GPU, in place of any that it used before.
    ///
    /// The result shares this `Gpu`'s stream and buffers. Clones made earlier keep their own plans.
    #[must_use]
    pub fn with_tuning(self, tuning: &Tuning) -> Self {
        Self { tuned: Arc::new(Table::new(tuning, &self.model())), ..self }
    }

    fn on(stream: Stream) -> Result<Self, Error> {
        let Context { props, memory, .. } = *stream.context;
        let planner = Planner::new(props, DEFAULT_SCRATCH_BYTES);
        let staging_limit = DEFAULT_STAGING_BYTES.min(memory as u64 / 2);
        let gpu = Self { stream: Arc::new(stream), planner, staging_limit, tuned: Arc::default() };
        Ok(gpu.with_tuning(&Tuning::from_environment()?))
    }

    /// What a tuning file knows this GPU by.
    pub(crate) fn model(&self) -> Model {
        let DeviceProps { capability, multiprocessors, .. } = self.planner.props;
        Model { name: self.stream.context.name.clone(), capability, multiprocessors }
    }

    pub(crate) fn props(&self) -> &DeviceProps {
        &self.planner.props
    }

    /// Whether this process has opened GPU `ordinal`, so that another `Gpu` on it costs little.
    pub(crate) fn is_open(ordinal: usize) -> bool {
        Context::is_open(ordinal)
    }

    /// Its planner, with the limit on clusters that the driver gives.
    fn planner(&self) -> Result<Planner, Error> {
        let context = self.stream.context;
        let largest_cluster = match context.largest_cluster.get() {
            _ if self.planner.props.arch() != Arch::Sm90 => 1,
            Some(&known) => known,
            None => {
                let asked = jit::largest_cluster(&context.enter()?)?;
                *context.largest_cluster.get_or_init(|| asked)
            }
        };
        Ok(Planner { largest_cluster, ..self.planner })
    }

    fn plan<'a>(&self, planner: &Planner, problem: &Problem<'a>) -> Result<KernelPlan<'a>, Error> {
        self.tuned.plan(planner, problem).map_or_else(|| planner.plan(problem), Ok)
    }

    /// Makes an `attempt`, and another with a humbler planner if it finds no scratch or the driver refuses a tensor map.
    fn with_fallbacks(&self, attempt: impl Fn(&Planner) -> Result<(), Error>) -> Result<(), Error> {
        let mut planner = self.planner()?;
        loop {
            match attempt(&planner) {
                Err(why) if why.refused_tensor_map && !why.wrote_c && planner.permits_tma => {
                    log::info!("a call is planned again without TMA: {why}");
                    planner.permits_tma = false;
                }
                Err(why) if why.kind() == ErrorKind::OutOfMemory && planner.scratch_limit > 0 => {
                    planner.scratch_limit = 0
                }
                outcome => return outcome,
            }
        }
    }

    /// The lines of a [`Plan`] for a problem in the GPU's memory.
    fn describe(&self, problem: &Problem<'_>) -> Result<Vec<String>, Error> {
        let planner = self.planner()?;
        let plan = self.plan(&planner, problem)?;
        let scratch = Some(plan.workspace_bytes())
            .filter(|&bytes| bytes > 0)
            .map(|bytes| format!("take {bytes} bytes of scratch"));
        let panels =
            Some(plan.panels()).filter(|&panels| panels > 1).map(|panels| format!("in each of {panels} panels:"));
        let mut steps = plan.steps(0)?;
        steps.truncate(1 + steps.iter().take_while(|step| !step.writes_c).count());
        let steps = steps.iter().map(|step| Plan::step(&step.problem, step));
        let tuned = self.tuned.plan(&planner, problem).map(|_| "follow the tuned plan".to_owned());
        Ok(tuned.into_iter().chain(scratch).chain(panels).chain(steps).collect())
    }

    /// Plans a problem in the GPU's memory, takes its scratch, and queues it.
    ///
    /// # Safety
    /// The problem must be checked and normalised, and its operands valid until the work ends.
    unsafe fn compute(&self, queue: &Queue<'_>, problem: &Problem<'_>) -> Result<(), Error> {
        self.with_fallbacks(|planner| {
            let plan = self.plan(planner, problem)?;
            let scratch = queue.scratch(plan.scratch_bytes() as usize)?;
            // SAFETY: the caller's. The scratch is freed in stream order, after the work.
            unsafe { launch::run(queue, &plan, scratch.address) }?;
            scratch.free().map_err(|why| why.with_wrote_c(true))
        })
    }

    /// Runs the steps of `staging`, whose panels go at that address. All kernels and scratch are had before the first.
    ///
    /// # Safety
    /// As for [`execute::run`].
    unsafe fn compute_staged(&self, queue: &Queue<'_>, staging: &Staging<'_>, panels: u64) -> Result<(), Error> {
        self.with_fallbacks(|planner| {
            let problems = staging.tiling.distinct_panels().flat_map(|panel| staging.problems(panel, panels));
            let plans = problems.map(|problem| self.plan(planner, &problem)).collect::<Result<Vec<_>, _>>()?;
            let bytes = plans.iter().map(KernelPlan::scratch_bytes).fold(0, u64::max);
            let scratch = queue.scratch(bytes as usize)?;
            // A single step is all queued before any of C comes back.
            for plan in plans.iter().filter(|_| staging.tiling.count() > 1) {
                launch::prepare(queue, &plan.steps(scratch.address)?)?;
            }
            let compute = |problem: &Problem<'_>| {
                let plan = self.plan(planner, problem)?;
                assert!(plan.scratch_bytes() <= bytes, "every step is like one of the distinct ones");
                // SAFETY: a staged problem is normalised, and lies in the panels.
                unsafe { launch::run(queue, &plan, scratch.address) }
            };
            // SAFETY: the caller's.
            unsafe { execute::run(staging, queue, panels, compute) }?;
            scratch.free().map_err(|why| why.with_wrote_c(true))
        })
    }
}

/// A clone of `gpu` whose planner makes the choices in `overrides`.
pub fn force(gpu: &Gpu, overrides: Overrides) -> Gpu {
    Gpu { planner: Planner { overrides, ..gpu.planner }, ..gpu.clone() }
}

/// A clone of `gpu` that plans, and loads its kernels, as the GPU of `props` would with as many multiprocessors.
///
/// Calls fail if `gpu` has less shared memory than that one, or lacks an instruction that it would use.
pub fn impersonate(gpu: &Gpu, props: DeviceProps) -> Gpu {
    let DeviceProps { multiprocessors, driver, .. } = gpu.planner.props;
    let props = DeviceProps { multiprocessors, driver: driver.min(props.driver), ..props };
    Gpu { planner: Planner { props, ..gpu.planner }, ..gpu.clone() }
}

impl Execute<OnGpu> for Gpu {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        check_not_inherited()?;
        call.check_stream(self.stream.id())?;
        let Some(problem) = &call.problem else { return Ok(Plan::default()) };
        Ok(Plan { steps: self.describe(problem)? })
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        check_not_inherited()?;
        call.check_stream(self.stream.id())?;
        let Some(problem) = &call.problem else { return Ok(()) };
        // SAFETY: a `Call` is checked. Its buffers are read and freed on this stream alone, so after this work.
        unsafe { self.compute(&self.stream.enter()?, problem) }
    }
}

impl Execute<Host> for Gpu {
    fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
        check_not_inherited()?;
        let Some(problem) = &call.problem else { return Ok(Plan::default()) };
        let staging = Staging::new(problem, self.staging_limit)?;
        let ([there, back], count) = (staging.traffic(), staging.tiling.count());
        let mut steps = vec![format!("copy {there} bytes to the GPU")];
        steps.extend((count > 1).then(|| format!("meanwhile, in {count} steps that hold {} bytes:", staging.bytes())));
        for staged in staging.problems(staging.tiling.panel(0), 0) {
            steps.extend(self.describe(&staged)?);
        }
        steps.push(format!("copy {back} bytes back"));
        Ok(Plan { steps })
    }

    fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
        check_not_inherited()?;
        let Some(problem) = &call.problem else { return Ok(()) };
        // SAFETY: this call's views are of host memory.
        let problem = &unsafe { oxgemm_cpu::with_seed_read(problem) };
        let queue = self.stream.enter_uncaptured("a call on host views")?;
        let mut staging = Staging::new(problem, self.staging_limit)?;
        let scratch = loop {
            match queue.scratch(staging.bytes() as usize) {
                Err(why) if why.kind() == ErrorKind::OutOfMemory && staging.bytes() > LEAST_STAGING_BYTES => {
                    staging = Staging::new(problem, staging.bytes() / 2)?;
                }
                scratch => break scratch?,
            }
        };
        // SAFETY: a `Call` is checked, and this one's views are of host memory.
        unsafe { self.compute_staged(&queue, &staging, scratch.address) }?;
        scratch.free().map_err(|why| why.with_wrote_c(true))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (GPU {})", self.stream.context.name, self.stream.context.ordinal)
    }
}
