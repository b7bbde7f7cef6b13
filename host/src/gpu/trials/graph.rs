//! Captures queued work once, and times its replays on the GPU's own clock, where the host's speed plays no part.

use std::ptr;

use cust::sys::{CUgraphExec, CUstreamCaptureMode};

use crate::Error;
use crate::gpu::driver::call;
use crate::gpu::event::Event;
use crate::gpu::stream::Queue;

pub struct Graph<'q> {
    queue: &'q Queue<'q>,
    executable: CUgraphExec,
    marks: [Event; 2],
}

impl<'q> Graph<'q> {
    /// Captures what `work` puts in `queue`, which no other thread may use.
    pub fn capture(queue: &'q Queue<'q>, work: impl FnOnce() -> Result<(), Error>) -> Result<Self, Error> {
        let marks = [Event::timed(&queue.current)?, Event::timed(&queue.current)?];
        let (stream, mut graph, mut executable) = (queue.stream.raw(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the driver writes the two handles, and the first is destroyed once, after its last use.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let queued = work().and(call!(cuStreamEndCapture(stream, &mut graph)));
            let made = queued.and_then(|()| call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            drop(call!(cuGraphDestroy(graph)));
            made.map(|()| Self { queue, executable, marks })
        }
    }

    /// Replays the work, and returns the seconds that it took.
    ///
    /// # Safety
    /// The memory that it uses must still be valid.
    pub unsafe fn replay(&self) -> Result<f64, Error> {
        let ([start, end], stream) = (&self.marks, self.queue.stream.raw());
        // SAFETY: the caller's.
        unsafe {
            start.record(stream)?;
            call!(cuGraphLaunch(self.executable, stream))?;
            end.record(stream)?;
        }
        end.wait()?;
        end.seconds_since(start)
    }
}

impl Drop for Graph<'_> {
    fn drop(&mut self) {
        // SAFETY: the driver keeps it until any replay ends.
        drop(unsafe { call!(cuGraphExecDestroy(self.executable)) });
    }
}
