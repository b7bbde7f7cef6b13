//! Moves panels through a ring of pinned buffers, on a stream of its own. The CPU packs one while the link carries another.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use oxgemm_cpu::Reservation;

use super::cargo::Panel;
use super::chunk::{Chunk, MOST_ENTRIES, chunks};
use crate::cpu::no_workspace;
use crate::error::{Error, try_filled};
use crate::gpu::driver::event::Event;
use crate::gpu::driver::stream::{Queue, Stream};
use crate::gpu::driver::{call, pinned};

const BERTHS: usize = 4;
/// The CPU writes so many past its caches, and then fills them twice as fast as smaller ones.
const BERTH_BYTES: u64 = 16 << 20;

/// Equipment that no call is using, with its GPU's number. Pinning takes milliseconds, and unpinning waits for the whole
/// GPU, so it is kept for the life of the process.
static IDLE: Mutex<Vec<(usize, Equipment)>> = Mutex::new(Vec::new());

struct Equipment {
    stream: Stream,
    /// The address of the berths.
    pinned: u64,
    /// The end of the last copy from or to each.
    copied: Vec<Event>,
    handover: Event,
}

impl Equipment {
    fn new(queue: &Queue<'_>) -> Result<Self, Error> {
        let stream = Stream::create(queue.stream.context, false)?;
        let copied = (0..BERTHS).map(|_| Event::new(&queue.current)).collect::<Result<_, _>>()?;
        let handover = Event::new(&queue.current)?;
        Ok(Self { stream, pinned: pinned::allocate(BERTHS * BERTH_BYTES as usize, &queue.current)?, copied, handover })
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
    /// Room for the addresses of a chunk's entries.
    addresses: Vec<usize>,
    /// The chunks that it has moved.
    trips: usize,
    /// Whether it has written to the user's memory.
    pub has_delivered: bool,
}

impl<'q> Ferry<'q> {
    /// A ferry whose copies come after the work in `queue`, which includes taking the scratch.
    ///
    /// It gets all the host's memory for so many `entries` now, so that none is lacking once some of C is written.
    pub fn new(queue: &'q Queue<'q>, entries: u64) -> Result<Self, Error> {
        Reservation::new_if(true).map_err(no_workspace)?;
        let addresses = try_filled(entries.min(MOST_ENTRIES) as usize, "to list a batch's entries")?;
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle.iter().rposition(|(ordinal, _)| *ordinal == queue.stream.context.ordinal);
        let found = found.map(|position| idle.remove(position).1);
        drop(idle);
        let equipment = Some(found.map_or_else(|| Equipment::new(queue), Ok)?);
        let ferry = Self { queue, equipment, addresses, trips: 0, has_delivered: false };
        let Equipment { stream, handover, .. } = ferry.equipment();
        // SAFETY: both streams are in the current context.
        unsafe { handover.order(queue.stream.raw(), stream.raw()) }?;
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
            let berth = self.next_berth();
            self.equipment().copied[berth].wait()?;
            // SAFETY: the caller's, and the berth is free.
            unsafe {
                chunk.pack(self.equipment().berth(berth), &mut self.addresses)?;
                let own = self.equipment();
                call!(cuMemcpyHtoDAsync_v2(to + chunk.offset, own.pointer(berth), chunk.bytes, own.stream.raw()))?;
                own.copied[berth].record(own.stream.raw())?;
            }
        }
        Ok(())
    }

    /// Holds back the queue's later work until the uploads so far have arrived.
    pub fn hand_over(&self) -> Result<(), Error> {
        let Equipment { stream, handover, .. } = self.equipment();
        // SAFETY: both streams are in the current context.
        unsafe { handover.order(stream.raw(), self.queue.stream.raw()) }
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
                let stream = own.stream.raw();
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
            unsafe { chunk.unpack(self.equipment().berth(berth), &mut self.addresses) }?;
        }
    }
}

impl Drop for Ferry<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream is valid. A failure means that the context is lost, and no copy runs.
        drop(unsafe { call!(cuStreamSynchronize(self.equipment().stream.raw())) });
        let own = self.equipment.take().map(|equipment| (self.queue.stream.context.ordinal, equipment));
        IDLE.lock().unwrap_or_else(PoisonError::into_inner).extend(own);
    }
}
