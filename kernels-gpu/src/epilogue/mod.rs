//! The one epilogue: `C = post_ops(alpha·accumulators + beta·addend + bias)`.
//!
//! [`Epilogue::apply`] does the arithmetic on whatever a thread holds. The modules below bring results to it and store
//! them: from a [`slab`] in shared memory, from a [`warp`]'s tensor-core registers, and from a [`packed`] tile.
//! A slab that is gated or scattered takes the way in [`routed`], and sums of [`residues`] have no epilogue but their own.

pub mod cluster_reduce;
pub mod packed;
pub mod post_ops;
pub mod residues;
pub mod routed;
pub mod slab;
pub mod warp;

use core::mem::zeroed;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::kernel::{EpilogueConfig, EpilogueParams, ScalarParam};
use oxgemm_core::{Element, ElementType, Scalar, bf16, c64, f16};

use self::post_ops::PostOps;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::global;
use crate::arch::outlined::epilogue_config;
use crate::tile::{Positions, Vectors};

/// Multiplying so many results by one takes less time than a branch around that.
const FEW_RESULTS: usize = 16;

/// Calls `$vectors.$method` for C's type, which `$config` has. Only the types that `$input` may be written as are compiled in.
macro_rules! in_output_type {
    ($input:ty, $config:expr, $vectors:ident.$method:ident $arguments:tt) => {{
        let input = <$input>::ELEMENT_TYPE;
        let is = |output: ElementType| output != input && input.may_output(output) && $config.writes(output);
        if is(ElementType::F16) {
            $vectors.$method::<f16, _, _> $arguments
        } else if is(ElementType::Bf16) {
            $vectors.$method::<bf16, _, _> $arguments
        } else if is(ElementType::F32) {
            $vectors.$method::<f32, _, _> $arguments
        } else {
            $vectors.$method::<$input, _, _> $arguments
        }
    }};
}

/// The values that `scalars` have for an entry of C, which is asked for only if they are stored.
///
/// # Safety
/// The previous kernel must have ended, the entry must exist, and `S` be the type of the accumulators.
pub unsafe fn load_scalars<S: Scalar>(scalars: &Axpby<ScalarParam>, entry: impl FnOnce() -> u64) -> Axpby<S> {
    let fixed = scalars.map(|scalar| S::from_c64(scalar.value));
    if scalars.alpha.address | scalars.beta.address == 0 {
        return fixed;
    }
    let bytes = entry() * size_of::<S>() as u64;
    let value = |scalar: ScalarParam, fixed: S| {
        let stored =
            global::load_element_if(scalar.address != 0, scalar.address + if scalar.per_entry { bytes } else { 0 });
        if scalar.address != 0 { stored } else { fixed }
    };
    Axpby { alpha: value(scalars.alpha, fixed.alpha), beta: value(scalars.beta, fixed.beta) }
}

/// The bytes in an element of C, for inputs of type `T`.
pub fn output_size<T: Element>() -> u32 {
    match T::ELEMENT_TYPE.scalar() {
        _ if T::ELEMENT_TYPE.is_quantized() => 1,
        ElementType::F32 if !epilogue_config().writes(ElementType::F32) => ElementType::F16.size(),
        scalar => scalar.size(),
    }
}

/// The elements of C that a thread holds results for. It knows the quickest way to read their addend and bias.
pub trait Fragment<S> {
    /// Calls `add` with the number of each result, and what beta multiplies there.
    ///
    /// # Safety
    /// The fragment must be in the entry that `post_ops` is for.
    unsafe fn read_addend(&self, post_ops: &PostOps, add: impl FnMut(usize, S));

    /// The same for the bias.
    ///
    /// # Safety
    /// As for [`Fragment::read_addend`], and there must be a bias.
    unsafe fn read_bias(&self, post_ops: &PostOps, add: impl FnMut(usize, S));
}

/// The epilogue of one entry, for inputs of type `T`.
#[derive(Clone, Copy)]
pub struct Epilogue<T: Element> {
    pub scalars: Axpby<T::Scalar>,
    pub post_ops: PostOps,
    /// What has C's type, and its size.
    output: EpilogueConfig,
    size: u32,
}

impl<T: DeviceElement> Epilogue<T> {
    /// # Safety
    /// As for [`load_scalars`].
    pub unsafe fn new(params: &EpilogueParams, entry: impl Fn() -> u64) -> Self {
        let (scalars, size) = (load_scalars(&params.scalars, &entry), output_size::<T>());
        Self { scalars, post_ops: PostOps::new(params, entry, size), output: epilogue_config(), size }
    }

    /// The same epilogue, for code that a fused call never reaches.
    pub fn without_post_ops(self) -> Self {
        Self { post_ops: PostOps::NONE, ..self }
    }

    /// Turns `results` from accumulators into `alpha·accumulators + beta·addend + bias`, as [`Axpby::combine`] would.
    ///
    /// # Safety
    /// They must be the `fragment`'s, which must be in this epilogue's entry.
    pub unsafe fn apply(&self, results: &mut [T::Scalar], fragment: &impl Fragment<T::Scalar>) {
        let scalars @ Axpby { alpha, beta } = self.scalars;
        let uses_addend = epilogue_config().uses_beta() && scalars.uses_y();
        if !scalars.uses_x() {
            // Adding to -0 changes no bit.
            let dropped = Scalar::from_c64(if uses_addend { -c64::ZERO } else { c64::ZERO });
            (0..results.len()).for_each(|i| results[i] = dropped);
        } else if results.len() <= FEW_RESULTS || alpha != T::scalar(1.0) {
            (0..results.len()).for_each(|i| results[i] = results[i].scaled_by(alpha));
        }
        if uses_addend {
            fragment.read_addend(&self.post_ops, |i, addend| results[i] = results[i] + addend.scaled_by(beta));
        }
        if self.post_ops.config.has_bias() {
            fragment.read_bias(&self.post_ops, |i, bias| results[i] = results[i] + bias);
        }
    }

    /// Takes the accumulators of the vectors `c`, which lie at `positions`, all the way to C.
    ///
    /// # Safety
    /// Each vector must be wholly inside the entry or outside it: aligned if `vectorised`, and one element if not. Only
    /// single elements may lie outside any triangle.
    pub unsafe fn store<const LEN: usize, const COUNT: usize>(
        self,
        read: impl FnOnce() -> [[T::Scalar; LEN]; COUNT],
        c: &Vectors<COUNT>,
        positions: Positions,
        vectorised: bool,
    ) {
        let counts = |i: usize| {
            let place = [0, 1].map(|axis| positions.first[axis] + i as u64 * u64::from(positions.step[axis]));
            LEN > 1 || self.post_ops.covers(place, [1, 1])
        };
        let c = &Vectors { inside: core::array::from_fn(|i| c.inside[i] & counts(i)), ..*c };
        let mut results = if self.scalars.uses_x() { read() } else { zeroed() };
        let fragment = VectorFragment::<T, LEN, COUNT> { epilogue: &self, c, positions, vectorised };
        self.apply(results.as_flattened_mut(), &fragment);
        self.post_ops.activate(results.as_flattened_mut());
        self.write(results, c, positions, vectorised);
    }

    /// Rounds finished `results`, and writes them to the vectors `c`.
    ///
    /// # Safety
    /// As for [`Epilogue::store`].
    unsafe fn write<const LEN: usize, const COUNT: usize>(
        &self,
        mut results: [[T::Scalar; LEN]; COUNT],
        c: &Vectors<COUNT>,
        positions: Positions,
        vectorised: bool,
    ) {
        self.post_ops.round(&mut results, positions);
        in_output_type!(T, self.output, c.write(&results, vectorised));
    }
}

/// `COUNT` vectors of `LEN` elements along the rows of C.
struct VectorFragment<'a, T: Element, const LEN: usize, const COUNT: usize> {
    epilogue: &'a Epilogue<T>,
    c: &'a Vectors<COUNT>,
    positions: Positions,
    vectorised: bool,
}

impl<T: DeviceElement, const LEN: usize, const COUNT: usize> Fragment<T::Scalar> for VectorFragment<'_, T, LEN, COUNT> {
    unsafe fn read_addend(&self, post_ops: &PostOps, mut add: impl FnMut(usize, T::Scalar)) {
        let is_fused = post_ops.config.is_fused();
        // The host sees that a separate addend is as aligned as C.
        let addresses = if is_fused { post_ops.addend.starts(self.positions) } else { self.c.addresses };
        // Copied whole, the flags would leave their predicate registers.
        let vectors = Vectors { addresses, inside: core::array::from_fn(|i| self.c.inside[i]), along: self.c.along };
        let addend: [[T::Scalar; LEN]; COUNT] = in_output_type!(T, self.epilogue.output, vectors.read(self.vectorised));
        for i in 0..COUNT * LEN {
            add(i, addend[i / LEN][i % LEN].conjugate_if(is_fused && post_ops.addend.conjugate));
        }
    }

    unsafe fn read_bias(&self, post_ops: &PostOps, mut add: impl FnMut(usize, T::Scalar)) {
        let starts: [u64; COUNT] = post_ops.bias.starts(self.positions);
        for i in 0..COUNT * LEN {
            let address = starts[i / LEN] + (i % LEN) as u64 * post_ops.bias.steps[1];
            add(i, post_ops.load_bias(self.c.inside[i / LEN], address));
        }
    }
}
