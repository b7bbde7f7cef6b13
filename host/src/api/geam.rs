//! Sums, copies, transposes and scaling.

use oxgemm_core::problem::Operation;
use oxgemm_core::{Element, OutputOf};

use super::settings::{Rounding, Settings};
use crate::backend::auto::Auto;
use crate::backend::device::Device;
use crate::backend::plan::Plan;
use crate::error::{Error, require};
use crate::lower::check::Request;
use crate::lower::scalar::ScalarSetting;
use crate::view::mat::{MatMut, MatRef};
use crate::view::storage::{Host, Storage};

/// `C = alpha·A + beta·B`, for one matrix or a batch, and the forms of it in which B is C itself.
///
/// Views transpose and conjugate, and C may have another type, so this also transposes and converts:
///
/// ```
/// use oxgemm::{Cpu, Geam, Layout, MatMut, MatRef, bf16};
///
/// let (a, mut c) = ([1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [bf16::ZERO; 6]);
/// let a = MatRef::new(&a, Layout::row_major(2, 3))?;
/// Geam::copy(a.t(), MatMut::new(&mut c, Layout::row_major(3, 2))?).run(&Cpu::new())?;
/// assert_eq!(c.map(bf16::to_f32), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), oxgemm::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Geam<'a, T: Element, O = T, S = Host> {
    a: Option<MatRef<'a, T, S>>,
    /// Where there is none, beta applies to C.
    b: Option<MatRef<'a, T, S>>,
    c: MatMut<'a, O, S>,
    alpha: Option<ScalarSetting>,
    beta: ScalarSetting,
    settings: Settings<'a>,
}

impl<'a, T: Element, S> Geam<'a, T, T, S> {
    /// `C = beta·C`. Beta defaults to 1, and zero fills C with zeros. Setting alpha is an error from `run`.
    pub fn scale(c: MatMut<'a, T, S>) -> Self {
        Self { a: None, b: None, c, alpha: None, beta: ScalarSetting::ONE, settings: Settings::NONE }
    }
}

impl<'a, T: Element, O: OutputOf<T>, S> Geam<'a, T, O, S> {
    /// `C = alpha·A + beta·B`. Both default to 1, and C's old value is not read.
    pub fn new(a: MatRef<'a, T, S>, b: MatRef<'a, T, S>, c: MatMut<'a, O, S>) -> Self {
        Self { b: Some(b), ..Self::update(a, c) }
    }

    /// `C = alpha·A + beta·C`. Both default to 1.
    pub fn update(a: MatRef<'a, T, S>, c: MatMut<'a, O, S>) -> Self {
        Self { a: Some(a), b: None, c, alpha: None, beta: ScalarSetting::ONE, settings: Settings::NONE }
    }

    /// `C = alpha·A`: [`update`](Self::update), with beta defaulting to 0.
    pub fn copy(a: MatRef<'a, T, S>, c: MatMut<'a, O, S>) -> Self {
        Self::update(a, c).beta(T::scalar(0.0))
    }
}

impl<'a, T: Element, O, S> Geam<'a, T, O, S> {
    /// Sets the scalar that multiplies A. With zero, A is not read.
    pub fn alpha(self, alpha: T::Scalar) -> Self {
        Self { alpha: Some(ScalarSetting::fixed(alpha)), ..self }
    }

    /// Sets the scalar that multiplies B, or C's old value where there is no B. With zero, that is not read.
    pub fn beta(self, beta: T::Scalar) -> Self {
        Self { beta: ScalarSetting::fixed(beta), ..self }
    }

    /// As [`alpha`](Self::alpha), with one value for the whole batch or one for each entry, stored where the views are.
    ///
    /// A GPU reads them when the call's turn comes, so earlier work in the stream may write them. Another number of
    /// values is an error from `run`. This and `alpha` replace each other.
    pub fn alphas<D: Storage<T::Scalar, S> + ?Sized>(self, values: &'a D) -> Self {
        Self { alpha: Some(ScalarSetting::Stored(values.lend_region())), ..self }
    }

    /// As [`beta`](Self::beta), with one value for the whole batch or one for each entry, stored where the views are.
    ///
    /// A GPU reads them when the call's turn comes, so earlier work in the stream may write them. Another number of
    /// values is an error from `run`. This and `beta` replace each other.
    pub fn betas<D: Storage<T::Scalar, S> + ?Sized>(self, values: &'a D) -> Self {
        Self { beta: ScalarSetting::Stored(values.lend_region()), ..self }
    }

    /// Sets how a 16-bit C is rounded, which is to the nearest number unless set.
    ///
    /// ```
    /// use oxgemm::{Cpu, Geam, Layout, MatMut, MatRef, Rounding, bf16};
    ///
    /// // Rounded to the nearest, each of these updates would be lost.
    /// let (step, mut weights, row) = ([0.001f32; 1000], [bf16::ONE; 1000], Layout::row_major(1, 1000));
    /// for seed in 0..100 {
    ///     let update = Geam::update(MatRef::new(&step, row)?, MatMut::new(&mut weights, row)?);
    ///     update.rounding(Rounding::Stochastic { seed }).run(&Cpu::new())?;
    /// }
    /// let mean = weights.iter().map(|weight| weight.to_f32()).sum::<f32>() / 1000.0;
    /// assert!((mean - 1.1).abs() < 0.005);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.settings.rounding = Some(rounding);
        self
    }

    /// As [`Gemm::seed`](crate::Gemm::seed): rounds stochastically, with a seed read when the call's turn comes.
    pub fn seed(mut self, seed: MatRef<'a, u64, S>) -> Self {
        self.settings.seed = Some(seed.view);
        self
    }

    /// Computes C. With host views the result is in place on return; with GPU views the work is queued.
    ///
    /// Shapes or batches that disagree are an error, and C is then as it was.
    pub fn run<D: Device<S> + ?Sized>(self, device: &D) -> Result<(), Error> {
        self.request()?.check(|call| device.run_call(call))
    }

    /// As [`Gemm::prepare`](crate::Gemm::prepare): loads what [`run`](Self::run) would need, and computes nothing.
    pub fn prepare<D: Device<S> + ?Sized>(&self, device: &D) -> Result<(), Error> {
        self.request()?.check(|call| device.prepare_call(call))
    }

    /// Says what [`run`](Self::run) would do, or why it would refuse, and does nothing.
    pub fn plan<D: Device<S> + ?Sized>(&self, device: &D) -> Result<Plan, Error> {
        self.request()?.check(|call| device.plan_call(call))
    }

    fn request(&self) -> Result<Request<'_, 'a>, Error> {
        require!(
            self.a.is_some() || self.alpha.is_none(),
            InvalidArgument,
            "`Geam::scale` has no A for alpha to multiply; set its factor with `.beta()`"
        );
        let inputs = [&self.a, &self.b].map(|input| input.as_ref().map(|input| &input.view));
        let scalars = [self.alpha.unwrap_or(ScalarSetting::ONE), self.beta];
        self.settings.request(Operation::Geam, inputs, &self.c.view, scalars)
    }
}

/// `C = alpha·A + beta·B` in host memory, on whichever device [`Auto`] selects. See [`Geam`].
pub fn geam<T: Element, O: OutputOf<T>>(
    alpha: T::Scalar,
    a: MatRef<'_, T>,
    beta: T::Scalar,
    b: MatRef<'_, T>,
    c: MatMut<'_, O>,
) -> Result<(), Error> {
    Geam::new(a, b, c).alpha(alpha).beta(beta).run(&Auto::new())
}
