//! A device, and the memory that the operands are in.

use oxgemm::{Device, Element, Error, OutputOf, Plan};

use crate::Case;
use crate::placement::Placed;

/// Where a case runs.
#[derive(Debug)]
pub enum Target {
    /// On views of host memory.
    Host(Box<dyn Device>),
    /// On views of the GPU's own buffers.
    #[cfg(feature = "gpu")]
    Resident(oxgemm::Gpu),
}

/// GPU 0, with a stream of its own.
///
/// # Panics
/// If there is none: a GPU test that was asked for must not pass without one.
#[cfg(feature = "gpu")]
pub fn gpu() -> oxgemm::Gpu {
    oxgemm::Gpu::new(0).unwrap_or_else(|error| panic!("this test needs a GPU: {error}"))
}

impl Target {
    /// `device`, on views of host memory.
    pub fn host(device: impl Device + 'static) -> Self {
        Self::Host(Box::new(device))
    }

    pub(crate) fn run<T: Element, O: OutputOf<T>>(
        &self,
        case: &Case,
        [a_at, b_at, c_at]: &[Placed; 3],
        [a, b]: [&[T]; 2],
        c: &mut [O],
    ) -> Result<Plan, Error> {
        match self {
            Self::Host(device) => case.run([a_at.view(a)?, b_at.view(b)?], c_at.view_mut(c)?, device),
            #[cfg(feature = "gpu")]
            Self::Resident(gpu) => {
                let (a, b, mut result) = (gpu.upload(a)?, gpu.upload(b)?, gpu.upload(c)?);
                let plan = case.run([a_at.view(&a)?, b_at.view(&b)?], c_at.view_mut(&mut result)?, gpu)?;
                result.read(0, c).map(|()| plan)
            }
        }
    }
}
