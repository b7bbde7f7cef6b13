//! Matrix products.

use crate::call::Request;
use crate::factor::Factor;
use crate::shortcut::small_product;
use crate::{Auto, Device, Element, Error, Host, MatMut, MatRef, OutputOf, Plan, Precision, Storage};

/// `C = alpha·A·B + beta·C`, for one matrix or a batch. Alpha defaults to 1 and beta to 0.
///
/// ```
/// use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef, f16};
///
/// // 16-bit inputs may have an `f32` result.
/// let (a, mut c) = ([f16::from_f32(3.0); 4], [1.0f32; 4]);
/// let square = Layout::row_major(2, 2);
/// let a = MatRef::new(&a, square)?;
/// Gemm::new(a, a, MatMut::new(&mut c, square)?).alpha(0.5).beta(1.0).run(&Cpu::new())?;
/// assert_eq!(c, [10.0; 4]);
/// # Ok::<(), oxgemm::Error>(())
/// ```
///
/// Views in host memory and on a GPU do not mix:
///
/// ```compile_fail,E0308
/// # use oxgemm::*;
/// fn mixed(a: MatRef<'_, f32, OnGpu>, b: MatRef<'_, f32>, c: MatMut<'_, f32>) {
///     Gemm::new(a, b, c);
/// }
/// ```
#[derive(Debug)]
#[must_use = "nothing happens until `run`"]
pub struct Gemm<'a, T: Element, O = T, S = Host> {
    a: MatRef<'a, T, S>,
    b: MatRef<'a, T, S>,
    c: MatMut<'a, O, S>,
    alpha: Factor,
    beta: Factor,
    precision: Precision,
}

impl<'a, T: Element, O: OutputOf<T>, S> Gemm<'a, T, O, S> {
    /// Multiplies the m×k `a` by the k×n `b` into the m×n `c`.
    pub fn new(a: MatRef<'a, T, S>, b: MatRef<'a, T, S>, c: MatMut<'a, O, S>) -> Self {
        Self { a, b, c, alpha: Factor::ONE, beta: Factor::ZERO, precision: Precision::Full }
    }

    /// Sets the factor of the product. With zero, A and B are not read.
    pub fn alpha(self, alpha: T::Scalar) -> Self {
        Self { alpha: Factor::fixed(alpha), ..self }
    }

    /// Sets the factor of C's old value. With zero, that value is not read.
    pub fn beta(self, beta: T::Scalar) -> Self {
        Self { beta: Factor::fixed(beta), ..self }
    }

    /// As [`alpha`](Self::alpha), with one value for the whole batch or one for each entry, stored where the views are.
    ///
    /// A GPU reads them when the call's turn comes, so earlier work in the stream may write them. Another number of values
    /// is an error from `run`. This and `alpha` replace each other.
    pub fn alphas<D: Storage<T::Scalar, S> + ?Sized>(self, values: &'a D) -> Self {
        Self { alpha: Factor::Stored(values.lend_region()), ..self }
    }

    /// As [`beta`](Self::beta), with one value for the whole batch or one for each entry, stored where the views are.
    ///
    /// A GPU reads them when the call's turn comes, so earlier work in the stream may write them. Another number of values
    /// is an error from `run`. This and `beta` replace each other.
    pub fn betas<D: Storage<T::Scalar, S> + ?Sized>(self, values: &'a D) -> Self {
        Self { beta: Factor::Stored(values.lend_region()), ..self }
    }

    /// Sets how many bits of A and B must be kept, which is all of them unless set.
    ///
    /// ```
    /// use oxgemm::{Auto, Gemm, Layout, MatMut, MatRef, Precision};
    ///
    /// let (a, mut c, square) = ([1.0f32; 4], [0.0; 4], Layout::row_major(2, 2));
    /// let a = MatRef::new(&a, square)?;
    /// Gemm::new(a, a, MatMut::new(&mut c, square)?).precision(Precision::Tf32).run(&Auto::new())?;
    /// assert_eq!(c, [2.0; 4]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Computes C. With host views the result is in place on return; with GPU views the work is queued.
    ///
    /// Shapes or batches that disagree are an error, and C is then as it was.
    #[inline]
    pub fn run<D: Device<S> + ?Sized>(self, device: &D) -> Result<(), Error> {
        if let Some(library) = device.shortcut()
            && let Some(product) = small_product([&self.a.view, &self.b.view, &self.c.view], [&self.alpha, &self.beta])
        {
            // SAFETY: the views are of host memory, and borrowed for the call.
            unsafe { oxgemm_cpu::multiply_small(library, &product) };
            return Ok(());
        }
        self.request().check(|call| device.run_call(call))
    }

    /// Says what [`run`](Self::run) would do, or why it would refuse, and does nothing.
    pub fn plan<D: Device<S> + ?Sized>(&self, device: &D) -> Result<Plan, Error> {
        self.request().check(|call| device.plan_call(call))
    }

    #[inline]
    fn request(&self) -> Request<'a> {
        let inputs = [Some(self.a.view), Some(self.b.view)];
        Request { product: Some(self.precision), inputs, c: self.c.view, alpha: self.alpha, beta: self.beta }
    }
}

/// `C = alpha·A·B + beta·C` in host memory, on whichever device [`Auto`] picks. See [`Gemm`].
pub fn gemm<T: Element, O: OutputOf<T>>(
    alpha: T::Scalar,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    beta: T::Scalar,
    c: MatMut<'_, O>,
) -> Result<(), Error> {
    Gemm::new(a, b, c).alpha(alpha).beta(beta).run(&Auto::new())
}
