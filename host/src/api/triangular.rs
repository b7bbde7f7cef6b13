//! The builders for a triangular A.

use std::marker::PhantomData;

use oxgemm_core::Element;
use oxgemm_core::problem::{Operation, Triangle, Triangular};

use super::settings::Settings;
use crate::backend::device::Device;
use crate::backend::plan::Plan;
use crate::error::Error;
use crate::lower::check::Call;
use crate::lower::scalar::ScalarSetting;
use crate::lower::small::small_triangular;
use crate::view::erased::View;
use crate::view::mat::{MatMut, MatRef};
use crate::view::storage::Host;

/// What both builders hold.
#[derive(Debug)]
struct Builder<'a> {
    kind: Triangular,
    a: View<'a>,
    b: View<'a>,
    alpha: ScalarSetting,
}

impl Builder<'_> {
    fn check<R>(&self, then: impl FnOnce(&Call<'_>) -> Result<R, Error>) -> Result<R, Error> {
        let (operation, scalars) = (Operation::Triangular(self.kind), [self.alpha, ScalarSetting::ZERO]);
        Settings::NONE.request(operation, [Some(&self.a), None], &self.b, scalars)?.check(then)
    }

    #[inline]
    fn run<S, D: Device<S> + ?Sized>(&self, device: &D) -> Result<(), Error> {
        if let Some(library) = device.shortcut()
            && let Some(block) = small_triangular(self.kind, [&self.a, &self.b], &self.alpha)
        {
            // SAFETY: the views are of host memory, and borrowed for the call.
            unsafe { block.run(library) };
            return Ok(());
        }
        self.check(|call| device.run_call(call))
    }
}

macro_rules! builder {
    ($(#[$doc:meta])* $name:ident, solves: $solves:literal) => {
        $(#[$doc])*
        ///
        /// It takes `f32`, `f64`, `c32` and `c64`; a 16-bit type is an error from `run`. A's other triangle is never read. In a batch,
        /// A has an entry for each of B's, or just one. To have A on the right, transpose both views and the [triangle](Triangle::t).
        #[derive(Debug)]
        #[must_use = "nothing happens until `run`"]
        pub struct $name<'a, T: Element, S = Host>(Builder<'a>, PhantomData<MatMut<'a, T, S>>);

        impl<'a, T: Element, S> $name<'a, T, S> {
            /// Takes that `triangle` of the m×m `a`, as the view shows it, and overwrites the m×n `b`.
            pub fn new(a: MatRef<'a, T, S>, triangle: Triangle, b: MatMut<'a, T, S>) -> Self {
                let kind = Triangular { solves: $solves, triangle, has_unit_diagonal: false };
                Self(Builder { kind, a: a.view, b: b.view, alpha: ScalarSetting::ONE }, PhantomData)
            }

            /// Sets the scalar, which is 1 unless set. With zero, nothing is read and B becomes zero.
            pub fn alpha(mut self, alpha: T::Scalar) -> Self {
                self.0.alpha = ScalarSetting::fixed(alpha);
                self
            }

            /// Takes A's diagonal to be ones, without reading it.
            pub fn unit_diagonal(mut self) -> Self {
                self.0.kind.has_unit_diagonal = true;
                self
            }

            /// Computes B. With host views the result is in place on return; with GPU views the work is queued.
            ///
            /// Shapes or batches that disagree are an error, and B is then as it was.
            #[inline]
            pub fn run<D: Device<S> + ?Sized>(self, device: &D) -> Result<(), Error> {
                self.0.run(device)
            }

            /// As [`Gemm::prepare`](crate::Gemm::prepare): loads what [`run`](Self::run) would need, and computes nothing.
            pub fn prepare<D: Device<S> + ?Sized>(&self, device: &D) -> Result<(), Error> {
                self.0.check(|call| device.prepare_call(call))
            }

            /// Says what [`run`](Self::run) would do, or why it would refuse, and does nothing.
            pub fn plan<D: Device<S> + ?Sized>(&self, device: &D) -> Result<Plan, Error> {
                self.0.check(|call| device.plan_call(call))
            }
        }
    };
}

builder! {
    /// `B = alpha·A⁻¹·B` for a triangular A.
    ///
    /// ```
    /// use oxgemm::{Cpu, Layout, MatMut, MatRef, Triangle, Trsm};
    ///
    /// let (a, mut b) = ([2.0f64, f64::NAN, 1.0, 4.0], [6.0, 11.0]);
    /// let a = MatRef::new(&a, Layout::row_major(2, 2))?;
    /// Trsm::new(a, Triangle::Lower, MatMut::new(&mut b, Layout::row_major(2, 1))?).run(&Cpu::new())?;
    /// assert_eq!(b, [3.0, 2.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    ///
    /// It substitutes, and inverts no block, so it is backward stable: `|A·X − alpha·B| ≤ m·eps·|A|·|X|`. A zero on the diagonal
    /// gives infinities or NaN, as in BLAS.
    Trsm, solves: true
}

builder! {
    /// `B = alpha·A·B` for a triangular A.
    ///
    /// ```
    /// use oxgemm::{Cpu, Layout, MatMut, MatRef, Triangle, Trmm};
    ///
    /// let (a, mut b) = ([f32::NAN, 5.0, f32::NAN, f32::NAN], [1.0, 2.0]);
    /// let a = MatRef::new(&a, Layout::row_major(2, 2))?;
    /// Trmm::new(a, Triangle::Upper, MatMut::new(&mut b, Layout::row_major(2, 1))?).unit_diagonal().run(&Cpu::new())?;
    /// assert_eq!(b, [11.0, 2.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    Trmm, solves: false
}
