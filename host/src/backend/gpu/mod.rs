//! An NVIDIA GPU as a device.

mod buffer;
mod dispatch;
pub mod driver;
mod jit;
mod launch;
mod pack;
mod plan;
mod profiler;
mod props;
mod scratch_layout;
mod staging;
mod tiling;

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use oxgemm_core::Storable;

pub use self::buffer::GpuBuffer;
use self::driver::context::Context;
use self::driver::stream::{DEFAULT_SCRATCH_BYTES, Stream};
pub use self::plan::{Overrides, hook};
use self::plan::{Planner, Table};
pub use self::profiler::{Graph, TuningReport};
pub use self::props::DeviceProps;
use crate::error::Error;
use crate::tuning::{Model, Tuning};

/// The cap on the copies of host views, unless the user sets another or the GPU has less than twice as much.
const DEFAULT_STAGING_BYTES: u64 = 4 << 30;

/// An NVIDIA GPU of compute capability 7.5 or later, with one stream. Needs feature `gpu`.
///
/// It queues calls on views of its own [`GpuBuffer`]s on the stream. For calls on host views it copies there and back,
/// in panels, so they may be larger than its memory. Clones share the stream, and may be used from many threads.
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
    /// The stream may be capturing a graph, in any mode. The [per-thread stream](Gpu::on_per_thread_stream), and one outside that GPU's primary
    /// context, are errors. It reads `OXGEMM_TUNING` as [`Gpu::new`] does.
    ///
    /// # Safety
    /// `stream` must be valid, and outlive every clone and every buffer of the `Gpu`.
    pub unsafe fn from_raw_stream(ordinal: usize, stream: *mut c_void) -> Result<Self, Error> {
        // SAFETY: the caller's.
        Self::on(unsafe { Stream::borrow(Context::get(ordinal)?, stream.cast()) }?)
    }

    /// Works on the default stream of whichever thread makes the call, `cudaStreamPerThread`, as candle does.
    ///
    /// It reads `OXGEMM_TUNING` as [`Gpu::new`] does.
    ///
    /// # Safety
    /// Nothing orders the work that different threads queue. Before a thread uses or drops a buffer or weights of this
    /// `Gpu`, or drops its last clone, any other thread's work that conflicts with that must have ended.
    pub unsafe fn on_per_thread_stream(ordinal: usize) -> Result<Self, Error> {
        Self::on(Stream::per_thread(Context::get(ordinal)?))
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
    /// Scratch holds padded copies of misaligned inputs, and the accumulators of split-K. A product whose copies exceed
    /// the cap is done in panels, or else by a slower kernel that needs none, as it also is if the GPU cannot spare the
    /// memory. The cap does not cover listed offsets, or the copies of host views: see [`Gpu::with_staging_limit`].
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

    /// Caps the GPU's memory that one call takes for copies of host views. Unless set, that is 4 GiB or half of the
    /// memory, whichever is less.
    ///
    /// Larger operands go in smaller panels, and may then be sent more than once. So they do if the GPU cannot spare
    /// the memory. A cap too low for an element of each operand, a few kilobytes, is an error from `run`. So is
    /// one too low for all the operands of a product with lists or a gate, which is never cut.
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
    fn model(&self) -> Model {
        let DeviceProps { capability, multiprocessors, .. } = self.planner.props;
        Model { name: self.stream.context.name.clone(), capability, multiprocessors }
    }

    pub(crate) fn props(&self) -> &DeviceProps {
        &self.planner.props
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

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (GPU {})", self.stream.context.name, self.stream.context.ordinal)
    }
}
