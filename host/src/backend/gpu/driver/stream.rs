//! A stream, and the memory and copies that are ordered on it.

use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::{mem, ptr};

use cust::sys::{self, CUgraph, CUmemoryPool, CUstream, CUstream_flags, CUstreamCaptureStatus};

use super::call;
use super::context::{Context, Current};
use super::library::check_not_inherited;
use crate::error::{Error, error, require};
use crate::view::storage::StreamId;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

/// The cap on a call's scratch unless the user sets another. A stream keeps up to this much once it is freed, because
/// mapping it again would cost milliseconds.
pub const DEFAULT_SCRATCH_BYTES: u64 = 1 << 30;

/// The most scratch that a stream holds on to between calls. A call that needs more hides the time to take it.
const MOST_KEPT_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub struct Stream {
    pub context: &'static Context,
    raw: CUstream,
    /// Whether it is ours to destroy, and not the caller's.
    is_owned: bool,
    memory: Mutex<Memory>,
    kept: Mutex<KeptScratch>,
    /// The blocks of our last launch on it, if that was a product. This only bears on the speed of the next.
    pub last_product_blocks: AtomicU32,
}

/// Scratch that one call after another uses. Its address is zero if there is none.
#[derive(Debug, Default)]
struct KeptScratch {
    address: u64,
    bytes: usize,
    /// The thread whose stream orders it, if each has its own.
    thread: Option<ThreadId>,
}

#[derive(Debug, Default)]
struct Memory {
    /// A pool of our own, because the default one's settings belong to the application. It is made on first use.
    scratch_pool: Option<CUmemoryPool>,
    /// Buffers dropped during a graph capture, when only the graph's own memory may be freed.
    deferred: Vec<u64>,
    /// What a `drop` could not report. The next wait for the stream does.
    failed_free: Option<Error>,
}

// SAFETY: the driver is thread-safe, and each use makes the context current first.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// A new stream. One that `waits_for_legacy` is ordered with the legacy default stream, like the runtime's.
    pub fn create(context: &'static Context, waits_for_legacy: bool) -> Result<Self, Error> {
        let (_current, mut raw) = (context.enter()?, ptr::null_mut());
        let flags =
            if waits_for_legacy { CUstream_flags::CU_STREAM_DEFAULT } else { CUstream_flags::CU_STREAM_NON_BLOCKING };
        // SAFETY: the driver writes one handle.
        unsafe { call!(cuStreamCreate(&mut raw, flags as u32)) }?;
        Ok(Self::new(context, raw, true))
    }

    /// The default stream of whichever thread uses it. The caller must order those threads' work.
    pub fn per_thread(context: &'static Context) -> Self {
        Self::new(context, ptr::without_provenance_mut(PER_THREAD), false)
    }

    /// # Safety
    /// `raw` must be a valid stream that outlives the result.
    pub unsafe fn borrow(context: &'static Context, raw: CUstream) -> Result<Self, Error> {
        require!(
            raw.addr() != PER_THREAD,
            InvalidArgument,
            "the per-thread stream is a different one on each thread, so it cannot order buffers; \
             create a stream, or use `Gpu::on_per_thread_stream`"
        );
        let _current = context.enter()?;
        let mut owner = ptr::null_mut();
        // SAFETY: the caller's.
        unsafe { call!(cuStreamGetCtx(raw, &mut owner)) }?;
        require!(
            owner == context.primary,
            InvalidArgument,
            "stream {raw:p} is not in the primary context of GPU {}; pass its own GPU's number, or create it there",
            context.ordinal
        );
        Ok(Self::new(context, raw, false))
    }

    fn new(context: &'static Context, raw: CUstream, is_owned: bool) -> Self {
        Self { context, raw, is_owned, memory: Mutex::default(), kept: Mutex::default(), last_product_blocks: 0.into() }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn raw(&self) -> CUstream {
        self.raw
    }

    pub fn id(&self) -> StreamId {
        StreamId { ordinal: self.context.ordinal, handle: self.raw.addr() }
    }

    fn capture(&self) -> Result<Option<CUgraph>, Error> {
        let (mut status, mut graph) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, ptr::null_mut());
        let (id, nodes, count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the driver writes the two outputs that are not null.
        unsafe { call!(cuStreamGetCaptureInfo_v2(self.raw, &mut status, id, &mut graph, nodes, count)) }?;
        Ok((status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE).then_some(graph))
    }

    /// Gets ready to queue work from this thread.
    pub fn enter(&self) -> Result<Queue<'_>, Error> {
        Ok(Queue { stream: self, current: self.context.enter()? })
    }

    /// As [`Stream::enter`], for an `action` that a graph cannot hold. Trying it would spoil the caller's capture.
    pub fn enter_uncaptured(&self, action: &str) -> Result<Queue<'_>, Error> {
        let queue = self.enter()?;
        require!(
            queue.capture()?.is_none(),
            InvalidArgument,
            "{action} cannot be part of the graph that {} is capturing; do it before or after",
            self.id()
        );
        Ok(queue)
    }

    /// Frees a buffer's memory after the work that is queued.
    ///
    /// # Safety
    /// `address` must come from [`Queue::allocate`] on this stream, and not be used again.
    pub unsafe fn free(&self, address: u64) {
        if check_not_inherited().is_ok() {
            self.memory().deferred.push(address);
            self.enter_uncaptured("freeing").iter().for_each(Queue::free_deferred);
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A child of a `fork` owns none of this.
        if check_not_inherited().is_err() {
            return;
        }
        self.enter_uncaptured("freeing").iter().for_each(Queue::free_deferred);
        let (_current, kept) =
            (self.context.enter(), self.kept.get_mut().unwrap_or_else(PoisonError::into_inner).address);
        // SAFETY: the driver keeps the scratch, the pool and the stream until the queued work is done with them.
        unsafe {
            // A graph may free none but its own memory.
            if kept != 0 && !matches!(self.capture(), Ok(Some(_))) {
                drop(call!(cuMemFreeAsync(kept, self.raw)));
            }
            drop(self.memory().scratch_pool.map(|pool| call!(cuMemPoolDestroy(pool))));
            drop(self.is_owned.then(|| call!(cuStreamDestroy_v2(self.raw))));
        }
    }
}

/// A stream whose context is current on this thread.
pub struct Queue<'a> {
    pub stream: &'a Stream,
    pub current: Current,
}

impl Queue<'_> {
    /// The graph that the stream is capturing, if any.
    pub fn capture(&self) -> Result<Option<CUgraph>, Error> {
        self.stream.capture()
    }

    /// Waits for the queued work. The stream must not be capturing.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.free_deferred();
        // SAFETY: the stream is valid.
        unsafe { call!(cuStreamSynchronize(self.stream.raw)) }?;
        self.stream.memory().failed_free.take().map_or(Ok(()), Err)
    }

    fn free_deferred(&self) {
        let deferred = mem::take(&mut self.stream.memory().deferred);
        // SAFETY: `Stream::free` was promised this.
        deferred.into_iter().for_each(|address| unsafe { self.free_in_drop(address) });
    }

    /// # Safety
    /// `address` must be an allocation of this stream's, which is not used again.
    unsafe fn free_in_drop(&self, address: u64) {
        // SAFETY: the caller's.
        if let Err(why) = unsafe { call!(cuMemFreeAsync(address, self.stream.raw)) } {
            log::warn!("memory on the GPU could not be freed: {why}");
            let failure = error!(Driver, "memory that was dropped earlier could not be freed: {why}");
            self.stream.memory().failed_free.get_or_insert(failure);
        }
    }

    /// Uninitialised memory for a buffer, to be given to [`Stream::free`]. `bytes` must not be zero.
    pub fn allocate(&self, bytes: usize) -> Result<u64, Error> {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        self.ask_for(bytes, || unsafe { call!(cuMemAllocAsync(&mut address, bytes, self.stream.raw)) })?;
        Ok(address)
    }

    /// Uninitialised memory for one call, aligned to 256 bytes.
    pub fn scratch(&self, bytes: usize) -> Result<Scratch<'_>, Error> {
        if bytes == 0 {
            return Ok(Scratch { queue: self, address: 0, kept: None });
        }
        // A graph's memory is its own, and needs no pool.
        if self.capture()?.is_some() {
            return self.allocate(bytes).map(|address| Scratch { queue: self, address, kept: None });
        }
        let (mut address, pool) = (0, self.scratch_pool()?);
        // SAFETY: the driver writes one address.
        self.ask_for(bytes, || unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, self.stream.raw)) })?;
        Ok(Scratch { queue: self, address, kept: None })
    }

    /// The same, for a call that queues all its work at once. It is the last such call's where that is safe: the stream
    /// orders the two, unless another thread is still queueing its own or has another stream, or a graph is to run it later.
    pub fn reused_scratch(&self, bytes: usize) -> Result<Scratch<'_>, Error> {
        let may_reuse = (1..=MOST_KEPT_BYTES).contains(&bytes) && self.capture()?.is_none();
        let thread = (self.stream.raw.addr() == PER_THREAD).then(|| thread::current().id());
        let kept = may_reuse.then(|| self.stream.kept.try_lock().ok()).flatten();
        let Some(mut kept) = kept.filter(|kept| kept.address == 0 || kept.thread == thread) else {
            return self.scratch(bytes);
        };
        if kept.bytes < bytes {
            drop(Scratch { queue: self, address: mem::take(&mut *kept).address, kept: None });
            *kept = KeptScratch { address: mem::take(&mut self.scratch(bytes)?.address), bytes, thread };
        }
        Ok(Scratch { queue: self, address: kept.address, kept: Some(kept) })
    }

    fn scratch_pool(&self) -> Result<CUmemoryPool, Error> {
        let mut memory = self.stream.memory();
        if let Some(pool) = memory.scratch_pool {
            return Ok(pool);
        }
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: self.stream.context.device,
            },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; 64],
        };
        let (mut pool, mut kept) = (ptr::null_mut(), DEFAULT_SCRATCH_BYTES);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the driver reads the properties and writes one handle. The attribute is a `u64`.
        unsafe {
            call!(cuMemPoolCreate(&mut pool, &properties))?;
            call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut kept).cast()))
                .inspect_err(|_| drop(call!(cuMemPoolDestroy(pool))))?;
        }
        Ok(*memory.scratch_pool.insert(pool))
    }

    /// Has the driver `allocate`, unless that must fail: to find out, it might take all that other threads need.
    fn ask_for(&self, bytes: usize, allocate: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let memory = self.stream.context.memory;
        require!(
            bytes <= memory,
            OutOfMemory,
            "cannot get {bytes} bytes on a GPU that has {memory}; work in smaller parts"
        );
        allocate().map_err(|why| why.within(format_args!("cannot get {bytes} bytes on the GPU")))
    }

    /// Copies to the GPU after the queued work, and is done with the host's memory on return.
    ///
    /// # Safety
    /// Both ranges must be valid, and the stream must not be capturing.
    pub unsafe fn upload(&self, to: u64, from: *const u8, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.stream.raw)) }?;
        self.synchronize()
    }

    /// Copies from the GPU after the queued work, and waits for that.
    ///
    /// # Safety
    /// As for [`Queue::upload`].
    pub unsafe fn download(&self, to: *mut u8, from: u64, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.stream.raw)) }?;
        self.synchronize()
    }
}

/// Memory that is freed in stream order, or left to the next call, when this is dropped. Its address is zero if there is none.
pub struct Scratch<'a> {
    queue: &'a Queue<'a>,
    pub address: u64,
    kept: Option<MutexGuard<'a, KeptScratch>>,
}

impl Scratch<'_> {
    /// Frees it after C is written, and reports a failure at once. A graph that kept it could only be launched once.
    pub fn free(mut self) -> Result<(), Error> {
        let (address @ 1.., None) = (mem::take(&mut self.address), &self.kept) else { return Ok(()) };
        // SAFETY: the memory was allocated on this stream.
        unsafe { call!(cuMemFreeAsync(address, self.queue.stream.raw)) }.map_err(|why| why.with_wrote_c(true))
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if self.address != 0 && self.kept.is_none() {
            // SAFETY: the memory was allocated on this stream.
            unsafe { self.queue.free_in_drop(self.address) };
        }
    }
}
