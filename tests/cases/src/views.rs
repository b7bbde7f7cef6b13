//! Holds a placed operand on a device, and makes its view by whichever constructor its batching calls for.

use oxgemm::{Cpu, Device, Error, Host, Layout, MatMut, MatRef, OnGpu, Storable, StorageMut, Weights, WeightsRef};

use crate::Batching;
use crate::placement::Placed;

/// Where an operand's buffer is.
#[derive(Clone, Copy)]
pub struct Location {
    pub address: u64,
    /// The address of an array with a pointer for each listed offset, and what they are aligned to.
    pub pointers: (u64, usize),
}

/// The raw constructors for one kind of memory.
pub trait Memory: Sized {
    /// # Safety
    /// As for `MatRef`'s raw constructor.
    unsafe fn view<'a, T: Storable>(address: u64, layout: Layout) -> Result<MatRef<'a, T, Self>, Error>;
    /// # Safety
    /// As for `MatMut`'s raw constructor.
    unsafe fn view_mut<'a, T: Storable>(address: u64, layout: Layout) -> Result<MatMut<'a, T, Self>, Error>;

    /// `None` if this memory has no arrays of pointers.
    ///
    /// # Safety
    /// As for `MatRef::from_device_ptrs`.
    unsafe fn pointed<'a, T: Storable>(_: Location, _: usize, _: Layout) -> Option<Result<MatRef<'a, T, Self>, Error>> {
        None
    }

    /// `None` if this memory has no arrays of pointers.
    ///
    /// # Safety
    /// As for `MatMut::from_device_ptrs`.
    unsafe fn pointed_mut<'a, T: Storable>(
        _: Location,
        _: usize,
        _: Layout,
    ) -> Option<Result<MatMut<'a, T, Self>, Error>> {
        None
    }
}

impl Memory for Host {
    unsafe fn view<'a, T: Storable>(address: u64, layout: Layout) -> Result<MatRef<'a, T>, Error> {
        // SAFETY: the caller's.
        unsafe { MatRef::from_raw_parts(std::ptr::with_exposed_provenance(address as usize), layout) }
    }

    unsafe fn view_mut<'a, T: Storable>(address: u64, layout: Layout) -> Result<MatMut<'a, T>, Error> {
        // SAFETY: the caller's.
        unsafe { MatMut::from_raw_parts(std::ptr::with_exposed_provenance_mut(address as usize), layout) }
    }
}

impl Memory for OnGpu {
    unsafe fn view<'a, T: Storable>(address: u64, layout: Layout) -> Result<MatRef<'a, T, Self>, Error> {
        // SAFETY: the caller's.
        unsafe { MatRef::from_device_ptr(address, layout) }
    }

    unsafe fn view_mut<'a, T: Storable>(address: u64, layout: Layout) -> Result<MatMut<'a, T, Self>, Error> {
        // SAFETY: the caller's.
        unsafe { MatMut::from_device_ptr(address, layout) }
    }

    unsafe fn pointed<'a, T: Storable>(
        location: Location,
        count: usize,
        layout: Layout,
    ) -> Option<Result<MatRef<'a, T, Self>, Error>> {
        let (array, alignment) = location.pointers;
        // SAFETY: the caller's.
        Some(unsafe { MatRef::from_device_ptrs(array, count, alignment, layout) })
    }

    unsafe fn pointed_mut<'a, T: Storable>(
        location: Location,
        count: usize,
        layout: Layout,
    ) -> Option<Result<MatMut<'a, T, Self>, Error>> {
        let (array, alignment) = location.pointers;
        // SAFETY: the caller's.
        Some(unsafe { MatMut::from_device_ptrs(array, count, alignment, layout) })
    }
}

/// A device's way of holding operands.
pub trait Holder {
    type Memory: Memory;
    type Buffer<T: Storable>: StorageMut<T, Self::Memory>;

    fn device(&self) -> &dyn Device<Self::Memory>;

    fn pack(&self, weights: WeightsRef<'_>) -> Result<Weights<Self::Memory>, Error>;

    /// A buffer with a copy of `values`, and its address.
    fn upload<T: Storable>(&self, values: &[T]) -> Result<(Self::Buffer<T>, u64), Error>;

    fn download<T: Storable>(buffer: &Self::Buffer<T>, values: &mut [T]) -> Result<(), Error>;
}

impl Holder for Box<dyn Device> {
    type Memory = Host;
    type Buffer<T: Storable> = Vec<T>;

    fn device(&self) -> &dyn Device {
        &**self
    }

    fn pack(&self, weights: WeightsRef<'_>) -> Result<Weights, Error> {
        Cpu::new().pack(weights)
    }

    fn upload<T: Storable>(&self, values: &[T]) -> Result<(Vec<T>, u64), Error> {
        let mut buffer = values.to_vec();
        let address = buffer.as_mut_ptr().expose_provenance() as u64;
        Ok((buffer, address))
    }

    fn download<T: Storable>(buffer: &Vec<T>, values: &mut [T]) -> Result<(), Error> {
        values.copy_from_slice(buffer);
        Ok(())
    }
}

#[cfg(feature = "gpu")]
impl Holder for oxgemm::Gpu {
    type Memory = OnGpu;
    type Buffer<T: Storable> = oxgemm::GpuBuffer<T>;

    fn device(&self) -> &dyn Device<OnGpu> {
        self
    }

    fn pack(&self, weights: WeightsRef<'_>) -> Result<Weights<OnGpu>, Error> {
        self.pack(weights)
    }

    fn upload<T: Storable>(&self, values: &[T]) -> Result<(Self::Buffer<T>, u64), Error> {
        let buffer = self.upload(values)?;
        let address = buffer.raw_ptr();
        Ok((buffer, address))
    }

    fn download<T: Storable>(buffer: &Self::Buffer<T>, values: &mut [T]) -> Result<(), Error> {
        buffer.read(0, values)
    }
}

/// An operand in a device's memory.
pub struct Held<'p, T: Storable, H: Holder> {
    placed: &'p Placed,
    buffer: H::Buffer<T>,
    location: Location,
    /// What `location` has the address of.
    _pointers: H::Buffer<u64>,
}

/// Makes the view of a held operand. `$members` keeps the separate views, if there are any.
macro_rules! view {
    ($held:ident, $type:ident, $raw:ident, $pointed:ident, $members:ident, $($borrow:tt)*) => {{
        let (placed, location, layout) = ($held.placed, $held.location, $held.placed.layout());
        match (&placed.list, placed.batching) {
            (None, _) => $type::new($($borrow)* $held.buffer, layout),
            (Some(list), Batching::Listed) => $type::at_offsets($($borrow)* $held.buffer, layout, list),
            (Some(list), batching) => {
                // SAFETY: a placement keeps its entries inside the buffer, which is borrowed, and an output's apart.
                let pointed = unsafe { H::Memory::$pointed(location, list.len(), layout) };
                // SAFETY: as above.
                let member = |at: &usize| unsafe { H::Memory::$raw(location.address + (at * size_of::<T>()) as u64, layout) };
                *$members = list.iter().map(member).collect::<Result<Vec<_>, _>>()?;
                pointed.filter(|_| batching == Batching::Pointers).unwrap_or($type::from_views($members))
            }
        }
    }};
}

impl<'p, T: Storable, H: Holder> Held<'p, T, H> {
    /// A copy of the buffer that has `values`, in which it is `placed` so.
    pub fn new(holder: &H, placed: &'p Placed, values: &[T]) -> Result<Self, Error> {
        let (buffer, address) = holder.upload(values)?;
        let pointers =
            Vec::from_iter(placed.list.iter().flatten().map(|offset| address + (offset * size_of::<T>()) as u64));
        let alignment = 1 << pointers.iter().fold(256, |bits, pointer| bits | pointer).trailing_zeros();
        let (_pointers, array) = holder.upload(&pointers)?;
        Ok(Self { placed, buffer, location: Location { address, pointers: (array, alignment) }, _pointers })
    }

    pub fn view<'a>(
        &'a self,
        members: &'a mut Vec<MatRef<'a, T, H::Memory>>,
    ) -> Result<MatRef<'a, T, H::Memory>, Error> {
        let view = view!(self, MatRef, view, pointed, members, &)?;
        Ok(if self.placed.conjugate { view.conj() } else { view })
    }

    pub fn view_mut<'a>(
        &'a mut self,
        members: &'a mut Vec<MatMut<'a, T, H::Memory>>,
    ) -> Result<MatMut<'a, T, H::Memory>, Error> {
        view!(self, MatMut, view_mut, pointed_mut, members, &mut)
    }

    /// Copies its whole buffer to `values`.
    pub fn read(&self, values: &mut [T]) -> Result<(), Error> {
        H::download(&self.buffer, values)
    }
}
