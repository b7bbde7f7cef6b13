//! Moves panels through a ring of pinned buffers, on a stream of its own. The CPU packs one while the link carries another.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cust::stream::StreamFlags;

use super::cargo::Panel;
use super::chunk::{Chunk, chunks};
use crate::Error;
use crate::gpu::driver::{call, during};
use crate::gpu::event::Event;
use crate::gpu::stream::Queue;

const BERTHS: usize = 4;
/// The CPU writes so many past its caches, and then fills them twice as fast as smaller ones.
const BERTH_BYTES: u64 = 16 << 20;

/// Equipment that no call is using, with its GPU's number. Pinning takes milliseconds, and unpinning waits for the whole
/// GPU, so it is kept for the life of the process.
static IDLE: Mutex<Vec<(usize, Equipment)>> = Mutex::new(Vec::new());

struct Equipment {
    stream: cust::stream::Stream,
    /// The address of the berths.
    pinned: u64,
    /// The end of the last copy from or to each.
    copied: Vec<Event>,
    handover: Event,
}

// SAFETY: the driver is thread-safe, and each use has the context current.
unsafe impl Send for Equipment {}

impl Equipment {
    fn new(queue: &Queue<'_>) -> Result<Self, Error> {
        let stream = cust::stream::Stream::new(StreamFlags::NON_BLOCKING, None).map_err(during("creating a stream"))?;
        let copied = (0..BERTHS).map(|_| Event::new(&queue.current)).collect::<Result<_, _>>()?;
        let (handover, mut pinned) = (Event::new(&queue.current)?, ptr::null_mut());
        // SAFETY: the driver writes one address.
        unsafe { call!(cuMemHostAlloc(&mut pinned, BERTHS * BERTH_BYTES as usize, 0)) }?;
        Ok(Self { stream, pinned: pinned.expose_provenance() as u64, copied, handover })
    }

    fn berth(&self, berth: usize) -> u64 {
        self.pinned + berth as u64 * BERTH_BYTES
    }

    fn pointer(&self, berth: usize) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.berth(berth) as usize)
    }
}

/// One call's use of some equipment. Dropping it waits for its copies.
pub struct Ferry<'q> {
    queue: &'q Queue<'q>,
    equipment: Option<Equipment>,
    /// The chunks that it has moved.
    trips: usize,
    /// Whether it has written to the user's memory.
    pub has_delivered: bool,
}

impl<'q> Ferry<'q> {
    /// A ferry whose copies come after the work in `queue`, which includes taking the scratch.
    pub fn new(queue: &'q Queue<'q>) -> Result<Self, Error> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle.iter().rposition(|(ordinal, _)| *ordinal == queue.stream.context.ordinal);
        let found = found.map(|position| idle.remove(position).1);
        drop(idle);
        let equipment = Some(found.map_or_else(|| Equipment::new(queue), Ok)?);
        let ferry = Self { queue, equipment, trips: 0, has_delivered: false };
        let Equipment { stream, handover, .. } = ferry.equipment();
        // SAFETY: both streams are in the current context.
        unsafe { handover.order(queue.stream.raw(), stream.as_inner()) }?;
        Ok(ferry)
    }

    fn equipment(&self) -> &Equipment {
        self.equipment.as_ref().expect("only `drop` takes it")
    }

    fn next_berth(&mut self) -> usize {
        self.trips += 1;
        self.trips % BERTHS
    }

    /// Starts to copy `panel` to address `to`, and is done with the user's memory on return.
    ///
    /// # Safety
    /// Its elements must be readable, and its layout fit there, in memory that no queued work uses.
    pub unsafe fn upload(&mut self, panel: Panel<'_>, to: u64) -> Result<(), Error> {
        for chunk in chunks(panel, BERTH_BYTES) {
            let (berth, own) = (self.next_berth(), self.equipment());
            own.copied[berth].wait()?;
            // SAFETY: the caller's, and the berth is free.
            unsafe {
                chunk.pack(own.berth(berth));
                call!(cuMemcpyHtoDAsync_v2(to + chunk.offset, own.pointer(berth), chunk.bytes, own.stream.as_inner()))?;
                own.copied[berth].record(own.stream.as_inner())?;
            }
        }
        Ok(())
    }

    /// Holds back the queue's later work until the uploads so far have arrived.
    pub fn hand_over(&self) -> Result<(), Error> {
        let Equipment { stream, handover, .. } = self.equipment();
        // SAFETY: both streams are in the current context.
        unsafe { handover.order(stream.as_inner(), self.queue.stream.raw()) }
    }

    /// Copies `panel` back from address `from`, and waits for that.
    ///
    /// # Safety
    /// Its elements must be C's, and the work that writes them there must have ended.
    pub unsafe fn download(&mut self, panel: Panel<'_>, from: u64) -> Result<(), Error> {
        let (mut waiting, mut under_way) = (chunks(panel, BERTH_BYTES), VecDeque::<(Chunk<'_>, usize)>::new());
        loop {
            for chunk in waiting.by_ref().take(BERTHS - under_way.len()) {
                let (berth, own) = (self.next_berth(), self.equipment());
                let stream = own.stream.as_inner();
                // SAFETY: the caller's. Any upload from the berth is earlier in the same stream.
                unsafe {
                    call!(cuMemcpyDtoHAsync_v2(own.pointer(berth), from + chunk.offset, chunk.bytes, stream))?;
                    own.copied[berth].record(stream)?;
                }
                under_way.push_back((chunk, berth));
            }
            let Some((chunk, berth)) = under_way.pop_front() else { return Ok(()) };
            self.equipment().copied[berth].wait()?;
            self.has_delivered = true;
            // SAFETY: the caller's.
            unsafe { chunk.unpack(self.equipment().berth(berth)) };
        }
    }
}

impl Drop for Ferry<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream is valid. A failure means that the context is lost, and no copy runs.
        drop(unsafe { call!(cuStreamSynchronize(self.equipment().stream.as_inner())) });
        let own = self.equipment.take().map(|equipment| (self.queue.stream.context.ordinal, equipment));
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
    }
}
