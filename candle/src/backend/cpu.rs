//! candle's CPU.

use candle_core::{Error, Result, Storage, bail};
use oxgemm::{Cpu, Host, Layout, MatMut, MatRef, Precision, Weights, WeightsRef};

use super::{Backend, Number};

impl Backend for Cpu {
    type Memory = Host;

    fn device(&self) -> &impl oxgemm::Device<Host> {
        self
    }

    fn dense_precision(&self) -> Precision {
        Precision::Full
    }

    fn pack(&self, weights: WeightsRef<'_>) -> std::result::Result<Weights, oxgemm::Error> {
        Cpu::pack(self, weights)
    }

    fn view<'a, T: Number>(&self, storage: &'a Storage, layout: Layout) -> Result<MatRef<'a, T>> {
        let Storage::Cpu(storage) = storage else { bail!("a tensor is not on device Cpu") };
        MatRef::new(storage.as_slice::<T>()?, layout).map_err(Error::wrap)
    }

    fn mark_read<T: Number>(&self, _: &Storage) {}

    unsafe fn fill<T: Number>(&self, len: usize, write: impl FnOnce(*mut T) -> Result<()>) -> Result<Storage> {
        let mut values = Vec::new();
        values.try_reserve_exact(len).map_err(|why| Error::msg(format!("a result of {len} elements: {why}")))?;
        write(values.as_mut_ptr())?;
        // SAFETY: the caller's.
        unsafe { values.set_len(len) };
        Ok(Storage::Cpu(T::to_cpu_storage_owned(values)))
    }

    unsafe fn view_mut<'a, T: Number>(first: *mut T, layout: Layout) -> Result<MatMut<'a, T>> {
        // SAFETY: the caller's.
        unsafe { MatMut::from_raw_parts(first, layout) }.map_err(Error::wrap)
    }
}
