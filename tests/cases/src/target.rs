//! A device, and the memory that the operands are in.

use oxgemm::{Device, Geam, Layout, MatMut, MatRef, OutputOf, Rounding};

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

    /// `values`, as a matrix of so many `cols`, in type `O`.
    ///
    /// # Panics
    /// If the call fails.
    pub fn round<O: OutputOf<f32>>(&self, values: &[f32], cols: usize, rounding: Rounding) -> Vec<O> {
        let (layout, mut c) = (Layout::row_major(values.len() / cols, cols), vec![O::default(); values.len()]);
        let mut run = || match self {
            Self::Host(device) => {
                Geam::copy(MatRef::new(values, layout)?, MatMut::new(&mut c, layout)?).rounding(rounding).run(device)
            }
            #[cfg(feature = "gpu")]
            Self::Resident(gpu) => {
                let (a, mut result) = (gpu.upload(values)?, gpu.upload(&c)?);
                Geam::copy(MatRef::new(&a, layout)?, MatMut::new(&mut result, layout)?).rounding(rounding).run(gpu)?;
                result.read(0, &mut c)
            }
        };
        run().unwrap();
        c
    }
}

/// Evaluates `$body` with `$holder` as the [`Holder`](crate::views::Holder) of a [`Target`].
macro_rules! with_holder {
    ($target:expr, |$holder:ident| $body:expr) => {
        match $target {
            $crate::Target::Host($holder) => $body,
            #[cfg(feature = "gpu")]
            $crate::Target::Resident($holder) => $body,
        }
    };
}
pub(crate) use with_holder;
