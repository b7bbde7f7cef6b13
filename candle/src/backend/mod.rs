//! Joins each of candle's devices to one of oxgemm's, and its tensors to views of their memory.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;

use std::marker::PhantomData;

#[cfg(feature = "cuda")]
use candle_core::cuda::{CudaDType, cudarc::driver::DeviceRepr};
use candle_core::{Device, Error, Result, Storage, StorageRef, Tensor, WithDType};
use oxgemm::{Layout, MatMut, MatRef, Precision, Storable, Weights, WeightsRef};

#[cfg(feature = "cuda")]
pub use self::cuda::Cuda;

/// An element that both libraries have, on every device.
#[cfg(feature = "cuda")]
pub trait Number: WithDType + Storable + CudaDType + DeviceRepr {}
#[cfg(feature = "cuda")]
impl<T: WithDType + Storable + CudaDType + DeviceRepr> Number for T {}

/// An element that both libraries have.
#[cfg(not(feature = "cuda"))]
pub trait Number: WithDType + Storable {}
#[cfg(not(feature = "cuda"))]
impl<T: WithDType + Storable> Number for T {}

/// What differs between devices.
pub trait Backend: Send + Sync + Sized + 'static {
    /// oxgemm's marker of the device's memory.
    type Memory: Send + Sync + 'static;

    fn device(&self) -> &impl oxgemm::Device<Self::Memory>;

    /// What candle's own settings permit in a dense product.
    fn dense_precision(&self) -> Precision;

    fn pack(&self, weights: WeightsRef<'_>) -> std::result::Result<Weights<Self::Memory>, oxgemm::Error>;

    /// Views a `storage` of this device, whose tensors must hold the `layout`.
    fn view<'a, T: Number>(&self, storage: &'a Storage, layout: Layout) -> Result<MatRef<'a, T, Self::Memory>>;

    /// Tells candle that all reads of a `storage` have been queued.
    fn mark_read<T: Number>(&self, storage: &Storage);

    /// A new storage of `len` elements. `write` gets the address of the first.
    ///
    /// # Safety
    /// If `write` succeeds, it must have written them all, or queued that on the device.
    unsafe fn fill<T: Number>(&self, len: usize, write: impl FnOnce(*mut T) -> Result<()>) -> Result<Storage>;

    /// # Safety
    /// `first` must be what [`Backend::fill`] is lending, and have room for the `layout`. The view may only be overwritten.
    unsafe fn view_mut<'a, T: Number>(first: *mut T, layout: Layout) -> Result<MatMut<'a, T, Self::Memory>>;
}

/// Evaluates the `body`, a `Result`, with the backend of one of candle's devices.
macro_rules! with_backend {
    ($device:expr, |$backend:ident| $body:expr) => {
        match $device {
            candle_core::Device::Cpu => {
                let $backend = oxgemm::Cpu::new();
                $body
            }
            #[cfg(feature = "cuda")]
            candle_core::Device::Cuda(device) => {
                let $backend = $crate::backend::Cuda::of(device)?;
                $body
            }
            other => Err($crate::backend::unsupported(other)),
        }
    };
}
pub(crate) use with_backend;

pub fn unsupported(device: &Device) -> Error {
    let remedy = if device.is_cuda() { "turn on its feature `cuda`" } else { "use the CPU or CUDA" };
    Error::msg(format!("oxgemm-candle cannot run on device {:?}; {remedy}", device.location())).bt()
}

/// Refuses an `op` on tensors of two devices.
pub fn check_device(op: &'static str, lhs: &Device, rhs: &Device) -> Result<()> {
    match lhs.same_device(rhs) {
        true => Ok(()),
        false => Err(Error::DeviceMismatchBinaryOp { lhs: lhs.location(), rhs: rhs.location(), op }.bt()),
    }
}

/// A tensor's storage, borrowed until the calls that read it have been made.
pub struct Input<'a, B: Backend, T: Number> {
    backend: &'a B,
    storage: StorageRef<'a>,
    pub layout: &'a candle_core::Layout,
    element: PhantomData<T>,
}

impl<'a, B: Backend, T: Number> Input<'a, B, T> {
    pub fn new(backend: &'a B, tensor: &'a Tensor) -> Self {
        let (storage, layout) = tensor.storage_and_layout();
        Self { backend, storage, layout, element: PhantomData }
    }

    /// Views some of the tensor's elements. The `layout`'s offset counts from the start of the storage.
    pub fn view(&self, layout: Layout) -> Result<MatRef<'_, T, B::Memory>> {
        self.backend.view(&self.storage, layout)
    }

    /// Views a tensor of one to three axes as a row, a matrix or a batch of them.
    pub fn whole(&self) -> Result<MatRef<'_, T, B::Memory>> {
        let mut axes = self.layout.dims().iter().zip(self.layout.stride()).rev();
        let [cols, rows, entries] = [(); 3].map(|()| axes.next().map_or((1, 0), |(&len, &step)| (len, step as isize)));
        let matrix = Layout::strided(rows.0, cols.0, rows.1, cols.1);
        self.view(matrix.batch(entries.0, entries.1).with_offset(self.layout.start_offset()))
    }
}

impl<B: Backend, T: Number> Drop for Input<'_, B, T> {
    fn drop(&mut self) {
        self.backend.mark_read::<T>(&self.storage);
    }
}
