//! The epilogue's fused steps. A module that was loaded with an unfused [`EpilogueConfig`] has none of this left in it.

use core::array::from_fn;
use core::mem::{transmute_copy, zeroed};

use oxgemm_core::kernel::{EpilogueConfig, EpilogueParams, Matrix};
use oxgemm_core::problem::Trapezoid;
use oxgemm_core::{ElementType, Scalar};

use crate::arch::memory::global;
use crate::arch::outlined;
use crate::tile::{Positions, entry_address};

/// A number that is linear in the row and the column: an address, or stochastic rounding's counter.
#[derive(Clone, Copy)]
pub struct AffineMap {
    first: u64,
    pub steps: [u64; 2],
    pub conjugate: bool,
}

impl AffineMap {
    /// # Safety
    /// The entry must exist.
    pub unsafe fn of(matrix: &Matrix, entry: u64, size: u32) -> Self {
        let steps = [matrix.row_stride, matrix.col_stride].map(|stride| stride as u64 * u64::from(size));
        Self { first: entry_address(matrix, entry), steps, conjugate: matrix.conjugate }
    }

    pub fn at(&self, [row, col]: [u64; 2]) -> u64 {
        self.first + row * self.steps[0] + col * self.steps[1]
    }

    /// Its value at the start of each vector at `positions`.
    pub fn starts<const COUNT: usize>(&self, positions: Positions) -> [u64; COUNT] {
        let (first, step) = (self.at(positions.first), self.at(positions.step.map(u64::from)) - self.first);
        from_fn(|i| first + i as u64 * step)
    }
}

/// One entry's fused steps.
#[derive(Clone, Copy)]
pub struct PostOps {
    pub config: EpilogueConfig,
    pub addend: AffineMap,
    pub bias: AffineMap,
    rng: AffineMap,
    trapezoid: Trapezoid,
}

impl PostOps {
    // SAFETY: every field may be zero, and then there is no step.
    pub const NONE: Self = unsafe { zeroed() };

    /// Those of an entry, which is asked for only if there are any, of a C with elements of `size`.
    ///
    /// # Safety
    /// The previous kernel must have ended, and the entry exist.
    pub unsafe fn new(params: &EpilogueParams, entry: impl FnOnce() -> u64, size: u32) -> Self {
        let mut post_ops = Self { config: outlined::epilogue_config(), ..Self::NONE };
        if post_ops.config.is_fused() {
            let (entry, [_, down, across]) = (entry(), params.rng.steps);
            post_ops.addend = AffineMap::of(&params.addend, entry, size);
            post_ops.bias = AffineMap::of(&params.bias, entry, size);
            let mut first = params.rng.skip([entry, 0, 0]).first;
            if post_ops.config.is_stochastic() {
                first = outlined::add_seed(first, params.rng.stored_seed);
            }
            post_ops.rng = AffineMap { first, steps: [down, across], conjugate: false };
            post_ops.trapezoid = params.triangle.trapezoid;
        }
        post_ops
    }

    /// Whether all elements count of the block with that `corner` and `shape`, as they do unless C has a triangle.
    pub fn covers(&self, corner: [u64; 2], shape: [u32; 2]) -> bool {
        !self.config.has_triangle() || self.trapezoid.skip(corner).covers(shape.map(u64::from))
    }

    /// The element of the bias at `address`, or zero unless it `is_inside`.
    ///
    /// # Safety
    /// `S` must be the accumulators' type, and an element that is inside must exist.
    pub unsafe fn load_bias<S: Scalar>(&self, is_inside: bool, address: u64) -> S {
        match S::ELEMENT_TYPE {
            ElementType::F32 => transmute_copy(&outlined::load_like_c(is_inside.into(), address)),
            _ => global::load_element_if::<S>(is_inside, address).conjugate_if(self.bias.conjugate),
        }
    }

    /// Activates the `results`.
    ///
    /// # Safety
    /// `S` must be the accumulators' type.
    pub unsafe fn activate<S: Scalar>(&self, results: &mut [S]) {
        if self.config.activation().is_some() && !S::ELEMENT_TYPE.is_complex() {
            for i in 0..results.len() {
                results[i] = match S::ELEMENT_TYPE {
                    ElementType::F32 => transmute_copy(&outlined::activate(transmute_copy(&results[i]))),
                    _ => transmute_copy(&outlined::activate_f64(transmute_copy(&results[i]))),
                };
            }
        }
    }

    /// The result for a `gate` and its `up` projection.
    ///
    /// # Safety
    /// The epilogue must be gated, and `S` the accumulators' type.
    pub unsafe fn gate<S: Scalar>(gate: S, up: S) -> S {
        match S::ELEMENT_TYPE {
            ElementType::F32 => transmute_copy(&outlined::apply_gate(transmute_copy(&gate), transmute_copy(&up))),
            _ => transmute_copy(&outlined::apply_gate_f64(transmute_copy(&gate), transmute_copy(&up))),
        }
    }

    /// Rounds the `results` at `positions` stochastically, if that is a step.
    ///
    /// # Safety
    /// `S` must be the accumulators' type.
    pub unsafe fn round<S: Scalar, const LEN: usize, const COUNT: usize>(
        &self,
        results: &mut [[S; LEN]; COUNT],
        positions: Positions,
    ) {
        let results = results.as_flattened_mut();
        if self.config.is_stochastic() && S::ELEMENT_TYPE == ElementType::F32 {
            let starts: [u64; COUNT] = self.rng.starts(positions);
            for i in 0..COUNT * LEN {
                let counter = starts[i / LEN] + (i % LEN) as u64 * self.rng.steps[1];
                results[i] = transmute_copy(&outlined::round_stochastically(transmute_copy(&results[i]), counter));
            }
        }
    }
}
