//! Copies to the GPU that wait for nothing. From pageable memory, the driver may first wait for earlier work.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use cust::sys::{CUgraph, CUuserObject_flags, CUuserObjectRetain_flags};

use super::call;
use super::context::Current;
use super::event::Event;
use super::stream::Queue;
use crate::error::Error;
use crate::view::storage::StreamId;

/// A copy waits for an earlier one once its stream has so many bytes of like ones queued.
const MOST_QUEUED_BYTES: usize = 64 << 20;

/// The buffers of all GPUs, least recently used first.
static BUFFERS: Mutex<Vec<Buffer>> = Mutex::new(Vec::new());

/// The address of so many `bytes` of pinned host memory. It is never freed, since that waits for the whole GPU.
pub fn allocate(bytes: usize, _: &Current) -> Result<u64, Error> {
    let mut pointer = ptr::null_mut();
    // SAFETY: the driver writes one address.
    unsafe { call!(cuMemHostAlloc(&mut pointer, bytes, 0)) }
        .map_err(|why| why.within(format_args!("cannot pin {bytes} bytes of host memory")))?;
    Ok(pointer.expose_provenance() as u64)
}

struct Buffer {
    address: u64,
    /// A power of two.
    bytes: usize,
    /// The stream of its last copy, and the end of that.
    stream: StreamId,
    copied: Event,
    /// Has a clone in any graph that copies from it.
    graphs: Arc<()>,
}

impl Buffer {
    /// One of that size that nothing reads.
    fn take(queue: &Queue<'_>, bytes: usize) -> Result<Self, Error> {
        let (mut buffers, stream) = (BUFFERS.lock().unwrap_or_else(PoisonError::into_inner), queue.stream.id());
        let suits =
            |it: &Self| it.bytes == bytes && it.stream.ordinal == stream.ordinal && Arc::strong_count(&it.graphs) == 1;
        // A stream's copies end in order, so only its oldest is worth asking about.
        let (mut busy_streams, mut own_queued) = (Vec::new(), Vec::new());
        for (position, buffer) in buffers.iter().enumerate().filter(|(_, buffer)| suits(buffer)) {
            if !busy_streams.contains(&buffer.stream) {
                if buffer.copied.is_reached()? {
                    return Ok(buffers.remove(position));
                }
                busy_streams.push(buffer.stream);
            }
            own_queued.extend((buffer.stream == stream).then_some(position));
        }
        let oldest = (own_queued.len() * bytes >= MOST_QUEUED_BYTES).then(|| buffers.remove(own_queued[0]));
        drop(buffers);
        if let Some(oldest) = oldest {
            return oldest.copied.wait().map(|()| oldest);
        }
        let copied = Event::new(&queue.current)?;
        Ok(Self { address: allocate(bytes, &queue.current)?, bytes, stream, copied, graphs: Arc::default() })
    }

    /// Keeps the buffer from being taken until `graph`, and all that is made of it, is destroyed.
    ///
    /// # Safety
    /// The graph must be valid.
    unsafe fn lend_to(&self, graph: CUgraph) -> Result<(), Error> {
        /// # Safety
        /// `clone` must be the one below, and this the only call for it.
        unsafe extern "C" fn release(clone: *mut c_void) {
            // SAFETY: the caller's.
            drop(unsafe { Arc::from_raw(clone.cast::<()>()) });
        }
        let (clone, mut object) = (Arc::into_raw(Arc::clone(&self.graphs)).cast_mut().cast(), ptr::null_mut());
        let unsynchronised = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        // SAFETY: the caller's. On every path `release` is called once.
        unsafe {
            call!(cuUserObjectCreate(&mut object, clone, Some(release), 1, unsynchronised))
                .inspect_err(|_| release(clone))?;
            call!(cuGraphRetainUserObject(graph, object, 1, CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32))
                .inspect_err(|_| drop(call!(cuUserObjectRelease(object, 1))))
        }
    }
}

/// Queues a copy of the first `len` of `words` to address `to`. In a capture, the graph keeps them.
///
/// # Safety
/// They must fit there.
pub unsafe fn upload(queue: &Queue<'_>, to: u64, words: impl Iterator<Item = u64>, len: usize) -> Result<(), Error> {
    let (bytes, stream, capture) = (len * size_of::<u64>(), queue.stream.raw(), queue.capture()?);
    let buffer = Buffer { stream: queue.stream.id(), ..Buffer::take(queue, bytes.next_power_of_two().max(4096))? };
    let from = ptr::with_exposed_provenance_mut::<u64>(buffer.address as usize);
    // SAFETY: the caller's. The buffer is long enough, and is not taken again while a copy may read it.
    let outcome = unsafe {
        (0..len).zip(words).for_each(|(index, word)| from.add(index).write(word));
        let copy = || call!(cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, stream));
        match capture {
            Some(graph) => buffer.lend_to(graph).and_then(|()| copy()),
            // If the wait fails too the context is lost, and no copy runs.
            None => copy().and_then(|()| buffer.copied.record(stream)).inspect_err(|_| drop(queue.synchronize())),
        }
    };
    BUFFERS.lock().unwrap_or_else(PoisonError::into_inner).push(buffer);
    outcome
}
