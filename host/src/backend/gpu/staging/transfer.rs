//! Moves slices through pinned buffers, on a stream of its own. The CPU packs one while the link carries another.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr, slice};

use oxgemm_cpu::Reservation;

use super::chunk::{Chunk, MOST_ENTRIES, chunks};
use super::operand::HostSlice;
use crate::backend::cpu::no_workspace;
use crate::backend::gpu::driver::event::Event;
use crate::backend::gpu::driver::stream::{Queue, Stream};
use crate::backend::gpu::driver::{call, pinned};
use crate::error::{Error, try_filled};

const BUFFERS: usize = 4;
/// The CPU writes so many past its caches, and then fills them twice as fast as smaller ones.
const BUFFER_BYTES: u64 = 16 << 20;

/// Those that no call is using, with their GPU's number. Pinning takes milliseconds, and unpinning waits for the whole
/// GPU, so they are kept for the life of the process.
static IDLE: Mutex<Vec<(usize, PinnedBuffers)>> = Mutex::new(Vec::new());

struct PinnedBuffers {
    stream: Stream,
    /// The address of the first.
    pinned: u64,
    /// The end of the last copy from or to each.
    copied: Vec<Event>,
    handover: Event,
}

impl PinnedBuffers {
    fn new(queue: &Queue<'_>) -> Result<Self, Error> {
        let stream = Stream::create(queue.stream.context, false)?;
        let copied = (0..BUFFERS).map(|_| Event::new(&queue.current)).collect::<Result<_, _>>()?;
        let handover = Event::new(&queue.current)?;
        let pinned = pinned::allocate(BUFFERS * BUFFER_BYTES as usize, &queue.current)?;
        Ok(Self { stream, pinned, copied, handover })
    }

    fn address(&self, buffer: usize) -> u64 {
        self.pinned + buffer as u64 * BUFFER_BYTES
    }

    fn pointer(&self, buffer: usize) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.address(buffer) as usize)
    }
}

/// One call's use of a set of pinned buffers. Dropping it waits for its copies.
pub struct Transfer<'q> {
    queue: &'q Queue<'q>,
    buffers: Option<PinnedBuffers>,
    /// Room for the addresses of a chunk's entries.
    addresses: Vec<usize>,
    /// The chunks that it has moved.
    chunks_moved: usize,
    /// Whether it has written to the user's memory.
    pub wrote_c: bool,
}

impl<'q> Transfer<'q> {
    /// One whose copies come after the work in `queue`, which includes taking the scratch.
    ///
    /// It gets all the host's memory for so many `entries` now, so that none is lacking once some of C is written.
    pub fn new(queue: &'q Queue<'q>, entries: u64) -> Result<Self, Error> {
        Reservation::new_if(true).map_err(no_workspace)?;
        let addresses = try_filled(entries.min(MOST_ENTRIES) as usize, "to list a batch's entries")?;
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle.iter().rposition(|(ordinal, _)| *ordinal == queue.stream.context.ordinal);
        let found = found.map(|position| idle.remove(position).1);
        drop(idle);
        let buffers = Some(found.map_or_else(|| PinnedBuffers::new(queue), Ok)?);
        let transfer = Self { queue, buffers, addresses, chunks_moved: 0, wrote_c: false };
        let PinnedBuffers { stream, handover, .. } = transfer.buffers();
        // SAFETY: both streams are in the current context.
        unsafe { handover.order(queue.stream.raw(), stream.raw()) }?;
        Ok(transfer)
    }

    fn buffers(&self) -> &PinnedBuffers {
        self.buffers.as_ref().expect("only `drop` takes it")
    }

    fn next_buffer(&mut self) -> usize {
        self.chunks_moved += 1;
        self.chunks_moved % BUFFERS
    }

    /// Starts to copy `slice` to address `to`, and is done with the user's memory on return.
    ///
    /// # Safety
    /// Its elements must be readable, and its layout fit there, in memory that no queued work uses.
    pub unsafe fn upload(&mut self, slice: HostSlice<'_>, to: u64) -> Result<(), Error> {
        for chunk in chunks(slice, BUFFER_BYTES) {
            let mut addresses = mem::take(&mut self.addresses);
            // SAFETY: the caller's, and a chunk fits in a buffer.
            let sent = unsafe {
                self.upload_with(to + chunk.offset, chunk.bytes, |bytes| {
                    chunk.pack(bytes.as_mut_ptr().expose_provenance() as u64, &mut addresses)
                })
            };
            self.addresses = addresses;
            sent?;
        }
        Ok(())
    }

    /// Has `fill` write `len` bytes, at most a buffer's, and starts to copy them to address `to`.
    ///
    /// # Safety
    /// They must fit there, in memory that no queued work uses.
    pub unsafe fn upload_with(
        &mut self,
        to: u64,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        assert!(len as u64 <= BUFFER_BYTES, "{len} bytes do not fit in a pinned buffer");
        let (buffer, own) = (self.next_buffer(), self.buffers());
        own.copied[buffer].wait()?;
        // SAFETY: the caller's, and the buffer is free.
        unsafe {
            fill(slice::from_raw_parts_mut(own.pointer(buffer).cast(), len))?;
            call!(cuMemcpyHtoDAsync_v2(to, own.pointer(buffer), len, own.stream.raw()))?;
            own.copied[buffer].record(own.stream.raw())
        }
    }

    /// Waits until the uploads so far have arrived.
    pub fn finish(&self) -> Result<(), Error> {
        // SAFETY: the stream is valid.
        unsafe { call!(cuStreamSynchronize(self.buffers().stream.raw())) }
    }

    /// Holds back the queue's later work until the uploads so far have arrived.
    pub fn hand_over(&self) -> Result<(), Error> {
        let PinnedBuffers { stream, handover, .. } = self.buffers();
        // SAFETY: both streams are in the current context.
        unsafe { handover.order(stream.raw(), self.queue.stream.raw()) }
    }

    /// Copies `slice` back from address `from`, and waits for that.
    ///
    /// # Safety
    /// Its elements must be C's, and the work that writes them there must have ended.
    pub unsafe fn download(&mut self, slice: HostSlice<'_>, from: u64) -> Result<(), Error> {
        let (mut waiting, mut in_flight) = (chunks(slice, BUFFER_BYTES), VecDeque::<(Chunk<'_>, usize)>::new());
        loop {
            for chunk in waiting.by_ref().take(BUFFERS - in_flight.len()) {
                let (buffer, own) = (self.next_buffer(), self.buffers());
                let stream = own.stream.raw();
                // SAFETY: the caller's. Any upload from the buffer is earlier in the same stream.
                unsafe {
                    call!(cuMemcpyDtoHAsync_v2(own.pointer(buffer), from + chunk.offset, chunk.bytes, stream))?;
                    own.copied[buffer].record(stream)?;
                }
                in_flight.push_back((chunk, buffer));
            }
            let Some((chunk, buffer)) = in_flight.pop_front() else { return Ok(()) };
            self.buffers().copied[buffer].wait()?;
            self.wrote_c = true;
            // SAFETY: the caller's.
            unsafe { chunk.unpack(self.buffers().address(buffer), &mut self.addresses) }?;
        }
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        // A failure means that the context is lost, and no copy runs.
        drop(self.finish());
        let own = self.buffers.take().map(|buffers| (self.queue.stream.context.ordinal, buffers));
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
    }
}
