//! A device, and the memory that the operands are in.

use oxgemm::{Device, Element, Error, Geam, Layout, MatMut, MatRef, OutputOf, Plan, Rounding};

use crate::Case;
use crate::placement::Placed;
use crate::views::{Location, with_views};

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

    pub(crate) fn run<T: Element, O: OutputOf<T>>(
        &self,
        case: &Case,
        placed: &[Placed; 5],
        [a, b]: [&[T]; 2],
        c: &mut [O],
        [addend, bias]: [&[O]; 2],
    ) -> Result<Plan, Error> {
        let scalars = case.stored::<T::Scalar>();
        match self {
            Self::Host(device) => {
                let addresses = [
                    a.as_ptr().cast::<u8>(),
                    b.as_ptr().cast(),
                    c.as_mut_ptr().cast(),
                    addend.as_ptr().cast(),
                    bias.as_ptr().cast(),
                ];
                let locations =
                    addresses.map(|address| Location { address: address.expose_provenance() as u64, pointers: None });
                with_views(placed, locations, [a, b], c, [addend, bias], |inputs, c, fused| {
                    case.run(inputs, c, fused, &scalars, device)
                })
            }
            #[cfg(feature = "gpu")]
            Self::Resident(gpu) => {
                let (a, b, mut result) = (gpu.upload(a)?, gpu.upload(b)?, gpu.upload(c)?);
                let (addend, bias) = (gpu.upload(addend)?, gpu.upload(bias)?);
                let (scalars, mut arrays) = ([gpu.upload(&scalars[0])?, gpu.upload(&scalars[1])?], Vec::new());
                let mut location = |address: u64, placed: &Placed, size: usize| -> Result<Location, Error> {
                    let pointers = placed.list.iter().flatten().map(|offset| address + (offset * size) as u64);
                    let alignment = 1 << pointers.clone().fold(256, |bits, pointer| bits | pointer).trailing_zeros();
                    arrays.push(gpu.upload(&pointers.map(f64::from_bits).collect::<Vec<_>>())?);
                    Ok(Location { address, pointers: arrays.last().map(|array| (array.raw_ptr(), alignment)) })
                };
                let locations = [
                    location(a.raw_ptr(), &placed[0], size_of::<T>())?,
                    location(b.raw_ptr(), &placed[1], size_of::<T>())?,
                    location(result.raw_ptr(), &placed[2], size_of::<O>())?,
                    location(addend.raw_ptr(), &placed[3], size_of::<O>())?,
                    location(bias.raw_ptr(), &placed[4], size_of::<O>())?,
                ];
                let plan =
                    with_views(placed, locations, [&a, &b], &mut result, [&addend, &bias], |inputs, c, fused| {
                        case.run(inputs, c, fused, &scalars, gpu)
                    })?;
                result.read(0, c).map(|()| plan)
            }
        }
    }
}
