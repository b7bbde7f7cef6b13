//! Matrix products.

use std::marker::PhantomData;

use oxgemm_core::epilogue::{Activation, Gate};
use oxgemm_core::problem::{Operation, Triangle};
use oxgemm_core::weights::StoredWeights;
use oxgemm_core::{Element, OutputOf, Quantized};

use super::settings::{Precision, Rounding, Settings};
use crate::backend::auto::Auto;
use crate::backend::cpu::no_workspace;
use crate::backend::device::Device;
use crate::backend::plan::Plan;
use crate::error::Error;
use crate::lower::check::{Call, Request};
use crate::lower::routing::{ListView, ListViews};
use crate::lower::scalar::ScalarSetting;
use crate::lower::small::{small_batch, small_product};
use crate::view::erased::View;
use crate::view::mat::{MatMut, MatRef};
use crate::view::scaled::{BlockScales, Scaled};
use crate::view::storage::{Host, Storage};
use crate::view::weights::Weights;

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
/// Further settings make it `C = activation(alpha·A·B + beta·addend + bias)`, still in one pass and with one rounding:
///
/// ```
/// use oxgemm::{Activation, Auto, Gemm, Layout, MatMut, MatRef};
///
/// let (x, weights, bias, mut y) = ([1.0f32, 2.0], [1.0, -1.0, 1.0, -1.0], [0.5, 0.5], [0.0; 2]);
/// let row = Layout::row_major(1, 2);
/// Gemm::new(MatRef::new(&x, row)?, MatRef::new(&weights, Layout::row_major(2, 2))?, MatMut::new(&mut y, row)?)
///     .bias(MatRef::new(&bias, row)?)
///     .activation(Activation::Relu)
///     .run(&Auto::new())?;
/// assert_eq!(y, [3.5, 0.0]);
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
    a: View<'a>,
    b: View<'a>,
    /// Theirs, if they hold 8-bit values in place of `T`.
    scales: Option<[BlockScales<'a>; 2]>,
    /// Those that B is the transpose of, in a linear layer.
    weights: Option<&'a StoredWeights>,
    c: MatMut<'a, O, S>,
    alpha: ScalarSetting,
    beta: Option<ScalarSetting>,
    precision: Precision,
    settings: Settings<'a>,
    lists: ListViews,
    inputs: PhantomData<MatRef<'a, T, S>>,
}

impl<'a, T: Element, O: OutputOf<T>, S> Gemm<'a, T, O, S> {
    /// Multiplies the m×k `a` by the k×n `b` into the m×n `c`.
    pub fn new(a: MatRef<'a, T, S>, b: MatRef<'a, T, S>, c: MatMut<'a, O, S>) -> Self {
        Self::of([a.view, b.view], None, c)
    }
}

impl<'a, O: OutputOf<f32>, S> Gemm<'a, f32, O, S> {
    /// Multiplies 8-bit matrices with scales: the m×k `a` by the k×n `b`, into an m×n `c` of `f16`, `bf16` or `f32`.
    ///
    /// Both are `i8`, or each is either kind of FP8. One of each is an error from `run`. Every setting works as it does
    /// after [`Gemm::new`].
    ///
    /// ```
    /// use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef, Scaled, f8e4m3};
    ///
    /// let (values, scales, mut c) = ([f8e4m3::from_f32(3.0); 4], [0.5, 2.0], [0.0f32; 4]);
    /// let square = Layout::row_major(2, 2);
    /// let a = Scaled::new(MatRef::new(&values, square)?, MatRef::new(&scales, Layout::row_major(2, 1))?, [1, 2])?;
    /// Gemm::scaled(a, a.t(), MatMut::new(&mut c, square)?).run(&Cpu::new())?;
    /// assert_eq!(c, [4.5, 18.0, 18.0, 72.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    ///
    /// Sums of `i8` are exact between two changes of a scale, in runs short enough that they never wrap. Hopper's tensor
    /// cores keep about 14 bits of a sum of FP8, so those move to `f32` accumulators after every 128 values of k.
    ///
    /// Any blocks and strides work. A GPU is fastest where both inputs are contiguous along k, in rows that start on 16
    /// bytes, and each block spans all of k or a multiple of 128.
    pub fn scaled<A: Quantized, B: Quantized>(a: Scaled<'a, A, S>, b: Scaled<'a, B, S>, c: MatMut<'a, O, S>) -> Self {
        Self::of([a.values, b.values], Some([a.scales, b.scales]), c)
    }
}

impl<'a, T: Element + OutputOf<f32>, O: OutputOf<T>, S> Gemm<'a, T, O, S> {
    /// A linear layer: multiplies the m×k `x` by the transpose of the n×k `weights`, into the m×n `c`.
    ///
    /// `x` holds `f16`, `bf16` or `f32`, whatever the weights' format. Every setting works as it does after [`Gemm::new`].
    ///
    /// ```
    /// use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef, WeightsRef};
    ///
    /// // Two rows of MXFP4: one of ones, and one of sixes with a scale of a half.
    /// let (cpu, blocks, scales) = (Cpu::new(), [[0x22; 16], [0x77; 16]].concat(), [127, 126]);
    /// let weights = cpu.pack(WeightsRef::mxfp4(&blocks, &scales, 2, 32)?)?;
    /// let (x, mut y) = ([1.0f32; 32], [0.0f32; 2]);
    /// let x = MatRef::new(&x, Layout::row_major(1, 32))?;
    /// Gemm::linear(x, &weights, MatMut::new(&mut y, Layout::row_major(1, 2))?).run(&cpu)?;
    /// assert_eq!(y, [32.0, 96.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    ///
    /// It is as accurate as decoding the weights to `x`'s type and calling [`Gemm::new`]. They are rounded to that type
    /// once or not at all, and `x` is not rounded unless [`Precision::Int8`] permits it.
    pub fn linear(x: MatRef<'a, T, S>, weights: &'a Weights<S>, c: MatMut<'a, O, S>) -> Self {
        let b = weights.view(Some(T::ELEMENT_TYPE)).transposed();
        Self { weights: Some(&weights.stored), ..Self::of([x.view, b], None, c) }
    }
}

// A pair of types that `new` has refused should not bring an error from each later method too.
impl<'a, T: Element, O, S> Gemm<'a, T, O, S> {
    #[inline(always)]
    fn of([a, b]: [View<'a>; 2], scales: Option<[BlockScales<'a>; 2]>, c: MatMut<'a, O, S>) -> Self {
        let (alpha, precision, settings) = (ScalarSetting::ONE, Precision::Full, Settings::NONE);
        Self {
            a,
            b,
            scales,
            weights: None,
            c,
            alpha,
            beta: None,
            precision,
            settings,
            lists: ListViews::NONE,
            inputs: PhantomData,
        }
    }

    /// Sets the scalar that multiplies the product. With zero, A and B are not read.
    ///
    /// A complex product takes a complex one. Write a real one as `1.0.into()`, or in generic code `T::scalar(1.0)`.
    pub fn alpha(self, alpha: T::Scalar) -> Self {
        Self { alpha: ScalarSetting::fixed(alpha), ..self }
    }

    /// Sets the scalar that multiplies C's old value, or the [addend](Self::addend). With zero, that is not read.
    pub fn beta(self, beta: T::Scalar) -> Self {
        Self { beta: Some(ScalarSetting::fixed(beta)), ..self }
    }

    /// As [`alpha`](Self::alpha), with one value for the whole batch or one for each entry, stored where the views are.
    ///
    /// A GPU reads them when the call's turn comes, so earlier work in the stream may write them. Another number of
    /// values is an error from `run`. This and `alpha` replace each other.
    pub fn alphas<D: Storage<T::Scalar, S> + ?Sized>(self, values: &'a D) -> Self {
        Self { alpha: ScalarSetting::Stored(values.lend_region()), ..self }
    }

    /// As [`beta`](Self::beta), with one value for the whole batch or one for each entry, stored where the views are.
    ///
    /// A GPU reads them when the call's turn comes, so earlier work in the stream may write them. Another number of
    /// values is an error from `run`. This and `beta` replace each other.
    pub fn betas<D: Storage<T::Scalar, S> + ?Sized>(self, values: &'a D) -> Self {
        Self { beta: Some(ScalarSetting::Stored(values.lend_region())), ..self }
    }

    /// Has beta multiply this m×n matrix in place of C's old value, which is then not read. Beta now defaults to 1.
    pub fn addend(mut self, addend: MatRef<'a, O, S>) -> Self {
        self.settings.addend = Some(addend.view);
        self
    }

    /// Adds a 1×n row to each row of the result, or an m×1 column to each column. Another shape is an error from `run`.
    ///
    /// Like any input, it has one batch entry or as many as C. With [groups](Self::groups) it has one, or one for each
    /// group. With a [gate](Self::gated) it is 1×2n.
    pub fn bias(mut self, bias: MatRef<'a, O, S>) -> Self {
        self.settings.bias = Some(bias.view);
        self
    }

    /// Applies a function to each element, after the bias. With a complex type that is an error from `run`.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.settings.activation = Some(activation);
        self
    }

    /// Makes it a gated layer: B has 2n columns, and C is `activation(gate)·up`. With no activation, it is `gate·up`.
    ///
    /// Alpha and any bias come before the gate. A beta, an addend or a complex type is an error from `run`.
    ///
    /// ```
    /// use oxgemm::{Activation, Cpu, Gate, Gemm, Layout, MatMut, MatRef};
    ///
    /// let (x, weights, mut y) = ([1.0f32], [2.0, -2.0, 3.0, 5.0], [0.0; 2]);
    /// let row = |len| Layout::row_major(1, len);
    /// Gemm::new(MatRef::new(&x, row(1))?, MatRef::new(&weights, row(4))?, MatMut::new(&mut y, row(2))?)
    ///     .gated(Gate::Halves)
    ///     .activation(Activation::Relu)
    ///     .run(&Cpu::new())?;
    /// assert_eq!(y, [6.0, 0.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    pub fn gated(mut self, gate: Gate) -> Self {
        self.settings.gate = Some(gate);
        self
    }

    /// Gives each group of the product's rows an entry of B of its own, as the experts of a layer have: rows
    /// `ends[g - 1]..ends[g]` use entry `g`, and the first group starts at row 0.
    ///
    /// A and C are single matrices. B, its scales, the bias, `alphas` and `betas` each have an entry for every group, or
    /// just one. An empty group's entries are not read, and rows past the last end are left as they are.
    ///
    /// ```
    /// use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef};
    ///
    /// // Three experts of 1×1. The second has no rows, and the first takes token 1.
    /// let (x, experts, mut y) = ([1.0f32, 2.0], [10.0, 20.0, 30.0], [0.0; 3]);
    /// let (ends, tokens, slots) = ([1, 1, 3], [1, 0, 1], [2, 0, 1]);
    /// let (column, list) = (|len| Layout::row_major(len, 1), Layout::row_major(1, 3));
    /// let experts = MatRef::new(&experts, column(1).batch(3, 1))?;
    /// Gemm::new(MatRef::new(&x, column(2))?, experts, MatMut::new(&mut y, column(3))?)
    ///     .groups(MatRef::new(&ends, list)?)
    ///     .gather(MatRef::new(&tokens, list)?)
    ///     .scatter(MatRef::new(&slots, list)?)
    ///     .run(&Cpu::new())?;
    /// assert_eq!(y, [30.0, 60.0, 20.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    ///
    /// Each list is one row. A GPU reads it when the call's turn comes, so a captured graph follows new contents. In host
    /// memory, an end that falls or lies past the rows is an error from `run`. On a GPU it gives unspecified values in C,
    /// and no access outside the operands.
    pub fn groups(mut self, ends: MatRef<'a, u32, S>) -> Self {
        self.lists.ends = Some(ListView::of(&ends.view));
        self
    }

    /// Has row `i` of the product read row `rows[i]` of A, and its scales. The product then has a row for each number in
    /// the list, which serves every entry of a batch.
    ///
    /// A row that A lacks is treated like a bad [end](Self::groups), unless it is listed past the last of those.
    pub fn gather(mut self, rows: MatRef<'a, u32, S>) -> Self {
        self.lists.gather = Some(ListView::of(&rows.view));
        self
    }

    /// Has row `i` of the product go to row `rows[i]` of C, in every entry of a batch. C's other rows are left as they are.
    ///
    /// An addend, a bias of one column, and stochastic rounding all go by C's rows. A row that C lacks or that is listed
    /// twice is treated like a bad [end](Self::groups), unless it is listed past the last of those.
    pub fn scatter(mut self, rows: MatRef<'a, u32, S>) -> Self {
        self.lists.scatter = Some(ListView::of(&rows.view));
        self
    }

    /// Reads and writes only that triangle of C, with its diagonal, which about halves the work. Of any addend, only that is read.
    ///
    /// ```
    /// use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef, Triangle};
    ///
    /// let (a, mut c) = ([1.0f32, 2.0], [-1.0; 4]);
    /// let a = MatRef::new(&a, Layout::row_major(2, 1))?;
    /// Gemm::new(a, a.t(), MatMut::new(&mut c, Layout::row_major(2, 2))?).triangle(Triangle::Lower).run(&Cpu::new())?;
    /// assert_eq!(c, [1.0, -1.0, 2.0, 4.0]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    ///
    /// A C that is not square is an error from `run`, and so are [groups](Self::groups).
    pub fn triangle(mut self, triangle: Triangle) -> Self {
        self.settings.triangle = Some(triangle);
        self
    }

    /// Sets how a 16-bit C is rounded, which is to the nearest number unless set.
    pub fn rounding(mut self, rounding: Rounding) -> Self {
        self.settings.rounding = Some(rounding);
        self
    }

    /// Rounds a 16-bit C [stochastically](Rounding::Stochastic) with the seed in this 1×1 view, not a fixed one.
    ///
    /// A GPU reads it when the call's turn comes. So each replay of a graph can have a new seed, where a fixed one
    /// would repeat its errors. Another shape is an error from `run`, and so is asking for [`Rounding::Nearest`] too.
    pub fn seed(mut self, seed: MatRef<'a, u64, S>) -> Self {
        self.settings.seed = Some(seed.view);
        self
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
            && self.scales.is_none()
            && self.weights.is_none()
            && self.settings.are_none()
            && self.lists.are_none()
        {
            let scalars = [&self.alpha, self.beta.as_ref().unwrap_or(&ScalarSetting::ZERO)];
            let views = [&self.a, &self.b, &self.c.view];
            if let Some(product) = small_product(views, scalars) {
                // SAFETY: the views are of host memory, and borrowed for the call.
                return unsafe { oxgemm_cpu::multiply_small(library, &product) }.map_err(no_workspace);
            }
            if let Some((batch, entries)) = small_batch(views, scalars) {
                // SAFETY: as above.
                return unsafe { batch.multiply_small(library, entries) }.map_err(no_workspace);
            }
        }
        self.check(device.takes_host_views(), |call| device.run_call(call))
    }

    /// Loads what [`run`](Self::run) would need, or says why it would refuse, and computes nothing.
    ///
    /// A GPU compiles each kernel on its first use, which takes some tenths of a second unless the driver has it in its
    /// cache. After this, no call with the same shapes, layouts, alignments and settings waits for that. Alpha and beta
    /// may differ, unless one is zero. On the CPU it only checks the call.
    ///
    /// ```
    /// use oxgemm::{Auto, Gemm, Layout, MatMut, MatRef};
    ///
    /// let (a, mut c, square) = ([1.0f32; 4], [7.0; 4], Layout::row_major(2, 2));
    /// let a = MatRef::new(&a, square)?;
    /// Gemm::new(a, a, MatMut::new(&mut c, square)?).prepare(&Auto::new())?;
    /// assert_eq!(c, [7.0; 4]);
    /// # Ok::<(), oxgemm::Error>(())
    /// ```
    pub fn prepare<D: Device<S> + ?Sized>(&self, device: &D) -> Result<(), Error> {
        self.check(device.takes_host_views(), |call| device.prepare_call(call))
    }

    /// Says what [`run`](Self::run) would do, or why it would refuse, and does nothing.
    pub fn plan<D: Device<S> + ?Sized>(&self, device: &D) -> Result<Plan, Error> {
        self.check(device.takes_host_views(), |call| device.plan_call(call))
    }

    #[inline(always)]
    fn check<R>(&self, is_on_host: bool, then: impl FnOnce(&Call<'_>) -> Result<R, Error>) -> Result<R, Error> {
        // Lending copies lets the builder stay in registers on the fast path. Storing it costs a 4×4 product.
        let (a, b, scales, c, settings) = &(self.a, self.b, self.scales, self.c.view, self.settings);
        let beta =
            self.beta.unwrap_or(if settings.addend.is_some() { ScalarSetting::ONE } else { ScalarSetting::ZERO });
        let operation = Operation::Gemm { permits: self.precision.permits() };
        let request = settings.request(operation, [Some(a), Some(b)], c, [self.alpha, beta])?;
        let scales = [0, 1].map(|input| scales.as_ref().map(|both| &both[input]));
        let lists = &ListViews { is_on_host, ..self.lists };
        Request { scales, weights: self.weights, lists: Some(lists), ..request }.check(then)
    }
}

/// `C = alpha·A·B + beta·C` in host memory, on whichever device [`Auto`] selects. See [`Gemm`].
pub fn gemm<T: Element, O: OutputOf<T>>(
    alpha: T::Scalar,
    a: MatRef<'_, T>,
    b: MatRef<'_, T>,
    beta: T::Scalar,
    c: MatMut<'_, O>,
) -> Result<(), Error> {
    Gemm::new(a, b, c).alpha(alpha).beta(beta).run(&Auto::new())
}
