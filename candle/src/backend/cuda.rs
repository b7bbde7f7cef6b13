//! candle's CUDA devices, each on its own stream.

use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
use candle_core::cuda::gemm_reduced_precision_f32;
use candle_core::{CudaDevice, Error, Result, Storage, bail};
use oxgemm::{Gpu, Layout, MatMut, MatRef, OnGpu, Precision, Weights, WeightsRef};

use super::{Backend, Number};

/// `CU_STREAM_PER_THREAD`, which `Device::new_cuda` uses.
const PER_THREAD: usize = 2;

/// One for each stream that has been met, since a `Gpu` keeps its scratch from call to call.
static KNOWN: Mutex<Vec<(Gpu, Arc<CudaStream>)>> = Mutex::new(Vec::new());

pub struct Cuda {
    /// It comes first, and so is dropped before the stream.
    gpu: Gpu,
    stream: Arc<CudaStream>,
    device: CudaDevice,
}

impl Cuda {
    pub fn of(device: &CudaDevice) -> Result<Self> {
        let (stream, mut known) = (device.cuda_stream(), KNOWN.lock().unwrap_or_else(PoisonError::into_inner));
        let place = |stream: &CudaStream| (stream.context().ordinal(), stream.cu_stream());
        if let Some((gpu, _)) = known.iter().find(|(_, other)| place(other) == place(&stream)) {
            return Ok(Self { gpu: gpu.clone(), stream, device: device.clone() });
        }
        // Those that candle has dropped go. The per-thread stream's stays, as other threads' work may use its scratch.
        known.retain(|(_, stream)| Arc::strong_count(stream) > 1 || stream.cu_stream().addr() == PER_THREAD);
        // SAFETY: each clone is held with the stream. candle leaves the order of threads' work to its user, and a
        // layer's weights need no more of that than a tensor does.
        let gpu = unsafe {
            match place(&stream) {
                (ordinal, raw) if raw.addr() == PER_THREAD => Gpu::on_per_thread_stream(ordinal),
                (ordinal, raw) => Gpu::from_raw_stream(ordinal, raw.cast()),
            }
        };
        let gpu = gpu.map_err(Error::wrap)?;
        known.push((gpu.clone(), stream.clone()));
        Ok(Self { gpu, stream, device: device.clone() })
    }
}

impl Backend for Cuda {
    type Memory = OnGpu;

    fn device(&self) -> &impl oxgemm::Device<OnGpu> {
        &self.gpu
    }

    fn dense_precision(&self) -> Precision {
        if gemm_reduced_precision_f32() { Precision::Tf32 } else { Precision::Full }
    }

    fn pack(&self, weights: WeightsRef<'_>) -> std::result::Result<Weights<OnGpu>, oxgemm::Error> {
        self.gpu.pack(weights)
    }

    fn view<'a, T: Number>(&self, storage: &'a Storage, layout: Layout) -> Result<MatRef<'a, T, OnGpu>> {
        let Storage::Cuda(storage) = storage else { bail!("a tensor is not on a CUDA device") };
        let (address, read) = storage.as_cuda_slice::<T>()?.device_ptr(&self.stream);
        // `mark_read` records it, after the launch.
        mem::forget(read);
        // SAFETY: the storage holds the layout, and candle writes and frees it in the order of this stream.
        unsafe { MatRef::from_device_ptr(address, layout) }.map_err(Error::wrap)
    }

    fn mark_read<T: Number>(&self, storage: &Storage) {
        if let Storage::Cuda(storage) = storage {
            drop(storage.as_cuda_slice::<T>().map(|slice| slice.device_ptr(&self.stream)));
        }
    }

    unsafe fn fill<T: Number>(&self, len: usize, write: impl FnOnce(*mut T) -> Result<()>) -> Result<Storage> {
        // SAFETY: the caller's.
        let mut slice = unsafe { self.device.alloc::<T>(len) }?;
        let (address, written) = slice.device_ptr_mut(&self.stream);
        write(ptr::without_provenance_mut(address as usize))?;
        drop(written);
        Ok(Storage::Cuda(T::wrap_cuda_slice(slice, self.device.clone())))
    }

    unsafe fn view_mut<'a, T: Number>(first: *mut T, layout: Layout) -> Result<MatMut<'a, T, OnGpu>> {
        // SAFETY: the caller's.
        unsafe { MatMut::from_device_ptr(first.addr() as u64, layout) }.map_err(Error::wrap)
    }
}
