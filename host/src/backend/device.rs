//! What a builder runs on.

use std::fmt::{Debug, Display};
use std::sync::Arc;

use oxgemm_cpu::Library;

use super::plan::Plan;
use crate::error::Error;
use crate::lower::check::Call;
use crate::view::storage::Host;

/// Something that computes on views of memory `S`: [`Cpu`](crate::Cpu), [`Auto`](crate::Auto) and `Gpu` for [`Host`]
/// views, and `Gpu` alone for views [`OnGpu`](crate::OnGpu). It prints as a description of the hardware. Sealed.
///
/// ```
/// use oxgemm::{Auto, Cpu, Device};
///
/// let devices: [Box<dyn Device>; 2] = [Box::new(Cpu::with_threads(1)), Box::new(Auto::new())];
/// assert_eq!(devices[0].to_string(), "CPU (1 thread)");
/// ```
pub trait Device<S = Host>: sealed::Execute<S> + Debug + Display + Send + Sync {}

impl<S, D: sealed::Execute<S> + Debug + Display + Send + Sync + ?Sized> Device<S> for D {}

pub(crate) mod sealed {
    use super::{Call, Error, Library, Plan};

    pub trait Execute<S> {
        fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error>;

        /// Loads what `run_call` would have to. The CPU has nothing to load.
        fn prepare_call(&self, _call: &Call<'_>) -> Result<(), Error> {
            Ok(())
        }

        /// The views that `call` came from are in memory `S`, and are borrowed until this returns.
        fn run_call(&self, call: &Call<'_>) -> Result<(), Error>;

        /// Whether `S` is host memory, in which a check can read lists.
        #[inline]
        fn takes_host_views(&self) -> bool {
            true
        }

        /// The kernels that it would run every small product with, if those are the CPU's. `S` is then host memory.
        #[inline]
        fn shortcut(&self) -> Option<Library> {
            None
        }
    }
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<S, D: sealed::Execute<S> + ?Sized> sealed::Execute<S> for $pointer {
            fn plan_call(&self, call: &Call<'_>) -> Result<Plan, Error> {
                D::plan_call(self, call)
            }

            fn prepare_call(&self, call: &Call<'_>) -> Result<(), Error> {
                D::prepare_call(self, call)
            }

            fn run_call(&self, call: &Call<'_>) -> Result<(), Error> {
                D::run_call(self, call)
            }

            #[inline]
            fn takes_host_views(&self) -> bool {
                D::takes_host_views(self)
            }

            #[inline]
            fn shortcut(&self) -> Option<Library> {
                D::shortcut(self)
            }
        }
    )*};
}
pointers!(&D, Box<D>, Arc<D>);
