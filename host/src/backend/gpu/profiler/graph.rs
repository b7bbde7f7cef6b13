//! Captures queued work once, and times its replays on the GPU's own clock, where the host's speed plays no part.

use std::ptr;

use cust::sys::{CUgraphExec, CUstreamCaptureMode};

use crate::backend::gpu::Gpu;
use crate::backend::gpu::driver::call;
use crate::backend::gpu::driver::event::Event;
use crate::error::Error;

/// Work that the tuner or a benchmark times.
pub struct Graph<'g> {
    gpu: &'g Gpu,
    executable: CUgraphExec,
    marks: [Event; 2],
}

impl<'g> Graph<'g> {
    /// Captures what `work` queues on `gpu`'s stream, which no other thread may use.
    pub fn capture<E: From<Error>>(gpu: &'g Gpu, work: impl FnOnce() -> Result<(), E>) -> Result<Self, E> {
        let queue = gpu.stream.enter()?;
        let marks = [Event::timed(&queue.current)?, Event::timed(&queue.current)?];
        let (stream, mut graph, mut executable) = (gpu.stream.raw(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the driver writes the two handles, and the first is destroyed once, after its last use.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let queued = work().and(call!(cuStreamEndCapture(stream, &mut graph)).map_err(E::from));
            let made = queued.and_then(|()| Ok(call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0))?));
            drop(call!(cuGraphDestroy(graph)));
            made.map(|()| Self { gpu, executable, marks })
        }
    }

    /// Replays the work, and returns the seconds that it took.
    ///
    /// # Safety
    /// The memory that it uses must still be valid.
    pub unsafe fn replay(&self) -> Result<f64, Error> {
        let (_queue, stream, [start, end]) = (self.gpu.stream.enter()?, self.gpu.stream.raw(), &self.marks);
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
        let _queue = self.gpu.stream.enter();
        // SAFETY: the driver keeps it until any replay ends.
        drop(unsafe { call!(cuGraphExecDestroy(self.executable)) });
    }
}
