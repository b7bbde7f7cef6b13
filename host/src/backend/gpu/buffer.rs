//! Owned memory on a GPU.

use std::marker::PhantomData;
use std::sync::Arc;

use oxgemm_core::Storable;

use super::driver::call;
use super::driver::stream::{Queue, Stream};
use crate::error::{Error, require, try_filled};
use crate::view::storage::{OnGpu, Region, sealed};

/// Elements in a GPU's memory, from [`Gpu::upload`](crate::Gpu::upload) or [`Gpu::zeros`](crate::Gpu::zeros).
///
/// Reading, writing and dropping it are ordered after the calls queued on its `Gpu`'s stream, which it keeps alive.
#[derive(Debug)]
pub struct GpuBuffer<T> {
    stream: Arc<Stream>,
    /// Zero if the buffer is empty.
    address: u64,
    len: usize,
    elements: PhantomData<T>,
}

impl<T: Storable> GpuBuffer<T> {
    /// A buffer that must be filled before it reaches a user.
    pub(super) fn uninitialised(stream: &Arc<Stream>, len: usize) -> Result<(Self, Queue<'_>), Error> {
        require!(
            len <= isize::MAX as usize / size_of::<T>(),
            TooLarge,
            "{len} elements of {} are more than any memory holds; check the length",
            T::ELEMENT_TYPE
        );
        let queue = stream.enter_uncaptured("making a buffer")?;
        let address = if len == 0 { 0 } else { queue.allocate(len * size_of::<T>())? };
        Ok((Self { stream: Arc::clone(stream), address, len, elements: PhantomData }, queue))
    }

    pub(super) fn upload(stream: &Arc<Stream>, values: &[T]) -> Result<Self, Error> {
        let (mut buffer, _queue) = Self::uninitialised(stream, values.len())?;
        buffer.write(0, values).map(|()| buffer)
    }

    pub(super) fn zeros(stream: &Arc<Stream>, len: usize) -> Result<Self, Error> {
        let (buffer, _queue) = Self::uninitialised(stream, len)?;
        if len > 0 {
            // SAFETY: the range is the buffer's, and zero bytes are zero in every element type.
            unsafe { call!(cuMemsetD8Async(buffer.address, 0, len * size_of::<T>(), stream.raw())) }?;
        }
        Ok(buffer)
    }

    /// Copies `values` into the buffer from index `at`, and is done with them on return.
    ///
    /// A range past the end is an error, and nothing is written.
    pub fn write(&mut self, at: usize, values: &[T]) -> Result<(), Error> {
        let Some(to) = self.locate(at, values.len())? else { return Ok(()) };
        let queue = self.stream.enter_uncaptured("writing a buffer")?;
        // SAFETY: both ranges are checked.
        unsafe { queue.upload(to, values.as_ptr().cast(), size_of_val(values)) }
    }

    /// Waits for the queued work, and fills `values` from index `at`. A range past the end is an error.
    pub fn read(&self, at: usize, values: &mut [T]) -> Result<(), Error> {
        let Some(from) = self.locate(at, values.len())? else { return Ok(()) };
        let queue = self.stream.enter_uncaptured("reading a buffer")?;
        // SAFETY: both ranges are checked, and any bits are a valid element.
        unsafe { queue.download(values.as_mut_ptr().cast(), from, size_of_val(values)) }
    }

    /// Waits for the queued work, and copies the whole buffer to the host.
    pub fn to_vec(&self) -> Result<Vec<T>, Error> {
        let mut values = try_filled(self.len, "for a copy of the buffer")?;
        self.read(0, &mut values).map(|()| values)
    }

    /// The address of `count` elements from `at`, unless there are none.
    fn locate(&self, at: usize, count: usize) -> Result<Option<u64>, Error> {
        require!(
            at <= self.len && count <= self.len - at,
            OutOfBounds,
            "{count} elements from index {at} do not fit in a buffer of {}; shorten the slice, or start earlier",
            self.len
        );
        Ok((count > 0).then(|| self.address + (at * size_of::<T>()) as u64))
    }
}

impl<T> GpuBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first element's address on the GPU, a `CUdeviceptr`, or zero for an empty buffer.
    ///
    /// Other code that uses it must order its work with [`Gpu::raw_stream`](crate::Gpu::raw_stream).
    pub fn raw_ptr(&self) -> u64 {
        self.address
    }
}

impl<T> Drop for GpuBuffer<T> {
    fn drop(&mut self) {
        if self.address != 0 {
            // SAFETY: the address is from this stream, and goes with the buffer.
            unsafe { self.stream.free(self.address) };
        }
    }
}

impl<T: Storable> sealed::Lend<T, OnGpu> for GpuBuffer<T> {
    fn lend_region(&self) -> Region {
        Region { address: self.address, len: self.len, stream: Some(self.stream.id()) }
    }
}

impl<T: Storable> sealed::LendMut<T, OnGpu> for GpuBuffer<T> {
    fn lend_region_mut(&mut self) -> Region {
        sealed::Lend::lend_region(self)
    }
}
