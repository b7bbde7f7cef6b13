//! Captures queued work once, and times its replays on the GPU's own clock.

use anyhow::Result;
use cudarc::driver::result::{event, graph, stream};
use cudarc::driver::sys::{self, CUevent, CUevent_flags, CUgraphExec, CUstream, CUstreamCaptureMode};
use oxgemm::Gpu;

/// A graph on a stream whose context is current on this thread.
pub struct Graph {
    executable: CUgraphExec,
    stream: CUstream,
    events: [CUevent; 2],
}

impl Graph {
    /// Captures what `queue` puts on `gpu`'s stream. The buffers that it uses must outlive the replays.
    pub fn capture(gpu: &Gpu, queue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (stream, mut executable) = (gpu.raw_stream().cast(), std::ptr::null_mut());
        // SAFETY: the stream is valid, and the graph is destroyed once, after it is instantiated.
        unsafe {
            stream::begin_capture(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
            let queued = queue();
            let captured = stream::end_capture(stream);
            let captured = queued.and(captured.map_err(Into::into))?;
            sys::cuGraphInstantiateWithFlags(&mut executable, captured, 0).result()?;
            graph::destroy(captured)?;
        }
        let timer = || event::create(CUevent_flags::CU_EVENT_DEFAULT);
        Ok(Self { executable, stream, events: [timer()?, timer()?] })
    }

    /// Replays the graph, and returns the seconds that it took.
    pub fn replay(&self) -> Result<f64> {
        let [start, end] = self.events;
        // SAFETY: the handles are this graph's own.
        unsafe {
            event::record(start, self.stream)?;
            graph::launch(self.executable, self.stream)?;
            event::record(end, self.stream)?;
            event::synchronize(end)?;
            Ok(f64::from(event::elapsed(start, end)?) * 1e-3)
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are this graph's own, and no replay is under way.
        let _ = unsafe { (graph::exec_destroy(self.executable), self.events.map(|timer| event::destroy(timer))) };
    }
}
