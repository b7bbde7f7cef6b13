//! Rounding to 8 bits.

use oxgemm_core::problem::Operation;
use oxgemm_core::{OutputOf, Quantized};

use super::settings::Settings;
use crate::backend::device::Device;
use crate::backend::plan::Plan;
use crate::error::Error;
use crate::lower::check::{Call, Request};
use crate::lower::scalar::ScalarSetting;
use crate::view::mat::{MatMut, MatRef};
use crate::view::scaled::BlockScales;
use crate::view::storage::Host;

/// Rounds a matrix of `f16`, `bf16` or `f32` to 8 bits, and finds the scales that make a [`Scaled`](crate::Scaled) of it.
///
/// A block's scale is its largest magnitude, over the type's largest number: 448, 57,344, or 127 for `i8`. Each value
/// is its element over that scale, rounded to the nearest with ties to even. A block of zeros has a scale of zero. One
/// with a NaN or an infinity has a scale of NaN, so all of it decodes to NaN.
///
/// ```
/// use oxgemm::{Cpu, Layout, MatMut, MatRef, Quantize};
///
/// let (x, mut values, mut scales) = ([254.0f32, -3.0, 0.5, 63.5], [0i8; 4], [0.0; 2]);
/// let square = Layout::row_major(2, 2);
/// let per_row = MatMut::new(&mut scales, Layout::row_major(2, 1))?;
/// Quantize::new(MatRef::new(&x, square)?, MatMut::new(&mut values, square)?, per_row, [1, 2]).run(&Cpu::new())?;
/// assert_eq!((values, scales), ([127, -2, 1, 127], [2.0, 0.5]));
/// # Ok::<(), oxgemm::Error>(())
/// ```
///
/// A GPU reads the matrix once if a block has at most 16,384 elements and 512 rows, and otherwise twice. Views in host
/// memory are quantised on the CPU whichever device is named, since copying them would take longer.
#[derive(Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Quantize<'a, T, Q, S = Host> {
    x: MatRef<'a, T, S>,
    values: MatMut<'a, Q, S>,
    scales: MatMut<'a, f32, S>,
    block: [usize; 2],
}

impl<'a, T: OutputOf<f32>, Q: Quantized, S> Quantize<'a, T, Q, S> {
    /// Writes `values` with the shape of `x`, and one of the `scales` for each `block` of `[rows, cols]`.
    ///
    /// In a batch, each entry has scales of its own.
    pub fn new(x: MatRef<'a, T, S>, values: MatMut<'a, Q, S>, scales: MatMut<'a, f32, S>, block: [usize; 2]) -> Self {
        Self { x, values, scales, block }
    }
}

impl<T, Q, S> Quantize<'_, T, Q, S> {
    /// Writes the values and the scales. With host views they are in place on return; with GPU views the work is queued.
    ///
    /// A block with a side of zero, or shapes or batches that disagree, are an error, and nothing is then written.
    pub fn run<D: Device<S> + ?Sized>(self, device: &D) -> Result<(), Error> {
        self.check(|call| device.run_call(call))
    }

    /// As [`Gemm::prepare`](crate::Gemm::prepare): loads what [`run`](Self::run) would need, and writes nothing.
    pub fn prepare<D: Device<S> + ?Sized>(&self, device: &D) -> Result<(), Error> {
        self.check(|call| device.prepare_call(call))
    }

    /// Says what [`run`](Self::run) would do, or why it would refuse, and does nothing.
    pub fn plan<D: Device<S> + ?Sized>(&self, device: &D) -> Result<Plan, Error> {
        self.check(|call| device.plan_call(call))
    }

    fn check<R>(&self, then: impl FnOnce(&Call<'_>) -> Result<R, Error>) -> Result<R, Error> {
        let (scales, scalars) =
            (BlockScales { view: self.scales.view, block: self.block }, [ScalarSetting::ONE, ScalarSetting::ZERO]);
        let request =
            Settings::NONE.request(Operation::Quantize, [Some(&self.x.view), None], &self.values.view, scalars)?;
        Request { scales: [Some(&scales), None], ..request }.check(then)
    }
}
