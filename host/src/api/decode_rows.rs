//! Looking up rows of weights.

use oxgemm_core::OutputOf;
use oxgemm_core::problem::Operation;

use super::settings::Settings;
use crate::backend::device::Device;
use crate::backend::plan::Plan;
use crate::error::Error;
use crate::lower::check::{Call, Request};
use crate::lower::scalar::ScalarSetting;
use crate::view::mat::{MatMut, MatRef};
use crate::view::storage::Host;
use crate::view::weights::Weights;

/// Decodes some rows of [`Weights`], as an embedding's lookup does. See [`Weights::decode_rows`].
#[derive(Debug)]
#[must_use = "nothing happens until `run`"]
pub struct DecodeRows<'a, T, S = Host> {
    weights: &'a Weights<S>,
    rows: MatRef<'a, u32, S>,
    out: MatMut<'a, T, S>,
}

impl<S> Weights<S> {
    /// Sets row `i` of `out` to row `rows[i]` of the weights, rounded once to `f16`, `bf16` or `f32`. So an embedding
    /// that is tied to a model's last layer is held once.
    ///
    /// `rows` is one row of any length. In a batch, the list and the weights each have one entry or as many as `out`.
    ///
    /// ```
    /// use oxgemm::{Cpu, Layout, MatMut, MatRef, WeightsRef};
    ///
    /// let (cpu, table, tokens, mut out) = (Cpu::new(), [1.0f32, 2.0, 3.0, 4.0], [1, 1, 0], [0.0f32; 6]);
    /// let embedding = cpu.pack(WeightsRef::dense(MatRef::new(&table, Layout::row_major(2, 2))?))?;
    /// let tokens = MatRef::new(&tokens, Layout::row_major(1, 3))?;
    /// embedding.decode_rows(tokens, MatMut::new(&mut out, Layout::row_major(3, 2))?).run(&cpu)?;
    /// assert_eq!(out, [3.0, 4.0, 3.0, 4.0, 1.0, 2.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    ///
    /// In host memory, a row that does not exist is an error from `run`. A GPU reads the list when the call's turn
    /// comes, and leaves unspecified values in such a row of `out`.
    pub fn decode_rows<'a, T: OutputOf<f32>>(
        &'a self,
        rows: MatRef<'a, u32, S>,
        out: MatMut<'a, T, S>,
    ) -> DecodeRows<'a, T, S> {
        DecodeRows { weights: self, rows, out }
    }
}

impl<T, S> DecodeRows<'_, T, S> {
    /// Writes the rows. With host views they are in place on return; with GPU views the work is queued.
    ///
    /// Shapes or batches that disagree are an error, and nothing is then written.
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
        let (weights, scalars) = (self.weights.view(None), [ScalarSetting::ONE, ScalarSetting::ZERO]);
        let request = Settings::NONE.request(
            Operation::Decode,
            [Some(&weights), Some(&self.rows.view)],
            &self.out.view,
            scalars,
        )?;
        Request { weights: Some(&self.weights.stored), ..request }.check(then)
    }
}
