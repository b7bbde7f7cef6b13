//! A stream, and the memory and copies that are ordered on it.

use std::ptr;
use std::sync::{Mutex, PoisonError};

use cust::stream::StreamFlags;
use cust::sys::{self, CUgraph, CUmemoryPool, CUstream, CUstreamCaptureStatus};

use super::context::{Context, Current};
use super::driver::{call, during};
use crate::error::{Error, require};
use crate::storage::StreamId;

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

/// The cap on a call's scratch unless the user sets another. A stream keeps up to this much once it is freed, because
/// mapping it again would cost milliseconds.
pub const DEFAULT_SCRATCH_BYTES: u64 = 1 << 30;

#[derive(Debug)]
pub struct Stream {
    pub context: &'static Context,
    raw: CUstream,
    /// The stream itself, unless it is the caller's.
    owned: Option<cust::stream::Stream>,
    /// A pool of our own, because the default one's settings belong to the application.
    scratch_pool: CUmemoryPool,
    /// Buffers dropped during a graph capture, when only the graph's own memory may be freed.
    parked: Mutex<Vec<u64>>,
}

// SAFETY: the driver is thread-safe, and each use makes the context current first.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn create(context: &'static Context) -> Result<Self, Error> {
        let _current = context.enter()?;
        let stream = cust::stream::Stream::new(StreamFlags::DEFAULT, None).map_err(during("creating a stream"))?;
        Self::with_pool(context, stream.as_inner(), Some(stream))
    }

    /// # Safety
    /// `raw` must be a valid stream that outlives the result.
    pub unsafe fn borrow(context: &'static Context, raw: CUstream) -> Result<Self, Error> {
        require!(
            raw.addr() != PER_THREAD,
            InvalidArgument,
            "the per-thread stream is a different one on each thread, so it cannot order buffers; create a stream"
        );
        let _current = context.enter()?;
        let mut owner = ptr::null_mut();
        // SAFETY: the caller's.
        unsafe { call!(cuStreamGetCtx(raw, &mut owner)) }?;
        require!(
            owner == context.raw(),
            InvalidArgument,
            "stream {raw:p} is not in the primary context of GPU {}; pass its own GPU's number, or create it there",
            context.ordinal
        );
        Self::with_pool(context, raw, None)
    }

    fn with_pool(context: &'static Context, raw: CUstream, owned: Option<cust::stream::Stream>) -> Result<Self, Error> {
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: sys::CUmemLocation {
                type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                id: context.device.as_raw(),
            },
            win32SecurityAttributes: ptr::null_mut(),
            reserved: [0; 64],
        };
        let (mut scratch_pool, mut kept) = (ptr::null_mut(), DEFAULT_SCRATCH_BYTES);
        // SAFETY: the driver reads the properties and writes one handle.
        unsafe { call!(cuMemPoolCreate(&mut scratch_pool, &properties)) }?;
        let stream = Self { context, raw, owned, scratch_pool, parked: Mutex::default() };
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: this attribute is a `u64`.
        unsafe { call!(cuMemPoolSetAttribute(scratch_pool, threshold, (&raw mut kept).cast())) }?;
        Ok(stream)
    }

    pub fn raw(&self) -> CUstream {
        self.raw
    }

    pub fn id(&self) -> StreamId {
        StreamId { ordinal: self.context.ordinal, handle: self.raw.addr() }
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
        self.parked.lock().unwrap_or_else(PoisonError::into_inner).push(address);
        if let Ok(queue) = self.enter_uncaptured("freeing") {
            queue.free_parked();
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Ok(queue) = self.enter_uncaptured("freeing") {
            queue.free_parked();
        }
        let _current = self.context.enter();
        // SAFETY: the driver keeps the pool, and the stream, until the queued work is done with them.
        drop(unsafe { call!(cuMemPoolDestroy(self.scratch_pool)) });
        self.owned = None;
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
        let (mut status, mut graph) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, ptr::null_mut());
        let (id, nodes, count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the driver writes the two outputs that are not null.
        unsafe { call!(cuStreamGetCaptureInfo_v2(self.stream.raw, &mut status, id, &mut graph, nodes, count)) }?;
        Ok((status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE).then_some(graph))
    }

    /// Waits for the queued work. The stream must not be capturing.
    pub fn synchronize(&self) -> Result<(), Error> {
        self.free_parked();
        // SAFETY: the stream is valid.
        unsafe { call!(cuStreamSynchronize(self.stream.raw)) }
    }

    fn free_parked(&self) {
        let parked = std::mem::take(&mut *self.stream.parked.lock().unwrap_or_else(PoisonError::into_inner));
        for address in parked {
            // SAFETY: `Stream::free` was promised this. A failure means that the context is lost, and its memory too.
            drop(unsafe { call!(cuMemFreeAsync(address, self.stream.raw)) });
        }
    }

    /// Uninitialised memory for a buffer, to be given to [`Stream::free`]. `bytes` must not be zero.
    pub fn allocate(&self, bytes: usize) -> Result<u64, Error> {
        let mut address = 0;
        // SAFETY: the driver writes one address.
        self.ask_for(bytes, || unsafe { call!(cuMemAllocAsync(&mut address, bytes, self.stream.raw)) })?;
        Ok(address)
    }

    /// Uninitialised memory for one call, aligned to 256 bytes. `bytes` must not be zero.
    pub fn scratch(&self, bytes: usize) -> Result<Scratch<'_>, Error> {
        let (mut address, Stream { raw, scratch_pool, .. }) = (0, self.stream);
        // SAFETY: the driver writes one address.
        self.ask_for(bytes, || unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes, *scratch_pool, *raw)) })?;
        Ok(Scratch { queue: self, address })
    }

    /// Has the driver `allocate`, unless that is hopeless: it might take all free memory, from other threads too, to find out.
    fn ask_for(&self, bytes: usize, allocate: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let memory = self.stream.context.memory;
        require!(
            bytes <= memory,
            OutOfMemory,
            "cannot get {bytes} bytes on a GPU that has {memory}; work in smaller parts"
        );
        allocate().map_err(|why| Error::new(why.kind(), format_args!("cannot get {bytes} bytes on the GPU: {why}")))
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

/// Memory that is freed, in stream order, when this is dropped.
pub struct Scratch<'a> {
    queue: &'a Queue<'a>,
    pub address: u64,
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        // SAFETY: the memory was allocated on this stream. A failure means that the context is lost.
        drop(unsafe { call!(cuMemFreeAsync(self.address, self.queue.stream.raw)) });
    }
}
