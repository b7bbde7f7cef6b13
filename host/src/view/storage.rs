//! The memory that views can borrow.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use oxgemm_core::Storable;

/// Marks a view of host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host;

/// Marks a view of a GPU's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OnGpu;

/// Elements of type `T` that a [`MatRef`](crate::MatRef) can borrow: a slice, an array or a `Vec` on the [`Host`], a
/// `GpuBuffer` [`OnGpu`], or a reference or smart pointer to one. Sealed.
pub trait Storage<T, S = Host>: sealed::Lend<T, S> {}

/// [`Storage`] that a [`MatMut`](crate::MatMut) can borrow. Sealed.
pub trait StorageMut<T, S = Host>: Storage<T, S> + sealed::LendMut<T, S> {}

impl<T, S, D: sealed::Lend<T, S> + ?Sized> Storage<T, S> for D {}
impl<T, S, D: sealed::LendMut<T, S> + ?Sized> StorageMut<T, S> for D {}

/// Names the stream that orders all use of a GPU buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamId {
    pub ordinal: usize,
    pub handle: usize,
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {:#x} of GPU {}", self.handle, self.ordinal)
    }
}

/// A borrowed buffer, with its type erased.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub address: u64,
    pub len: usize,
    pub stream: Option<StreamId>,
}

impl Region {
    fn of_slice<T>(slice: *const [T]) -> Self {
        Self { address: slice.expose_provenance() as u64, len: slice.len(), stream: None }
    }
}

pub(crate) mod sealed {
    use super::Region;

    pub trait Lend<T, S> {
        fn lend_region(&self) -> Region;
    }

    pub trait LendMut<T, S>: Lend<T, S> {
        fn lend_region_mut(&mut self) -> Region;
    }
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Storable, $($generics)*> sealed::Lend<T, Host> for $type {
            fn lend_region(&self) -> Region {
                Region::of_slice::<T>(&self[..])
            }
        }

        impl<T: Storable, $($generics)*> sealed::LendMut<T, Host> for $type {
            fn lend_region_mut(&mut self) -> Region {
                Region::of_slice::<T>((&raw mut self[..]).cast_const())
            }
        }
    )*};
}
slices!([] [T], [] Vec<T>, [const LEN: usize] [T; LEN]);

macro_rules! pointers {
    (shared: $($shared:ty),*; exclusive: $($exclusive:ty),*) => {
        $(impl<T, S, D: sealed::Lend<T, S> + ?Sized> sealed::Lend<T, S> for $shared {
            fn lend_region(&self) -> Region {
                D::lend_region(self)
            }
        })*

        $(impl<T, S, D: sealed::LendMut<T, S> + ?Sized> sealed::LendMut<T, S> for $exclusive {
            fn lend_region_mut(&mut self) -> Region {
                D::lend_region_mut(self)
            }
        })*
    };
}
pointers!(shared: &D, &mut D, Box<D>, Rc<D>, Arc<D>; exclusive: &mut D, Box<D>);
