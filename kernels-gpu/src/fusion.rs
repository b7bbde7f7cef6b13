//! The epilogue's fused steps. A module that was loaded with the plain [`EpilogueConfig`] has none of this left in it.

use core::array::from_fn;
use core::mem::{transmute_copy, zeroed};

use oxgemm_core::kernel::{EpilogueConfig, EpilogueParams, Matrix};
use oxgemm_core::{ElementType, Scalar};

use crate::device::memory::global;
use crate::device::outlined;
use crate::tile::{Runs, entry_address};

/// Where some runs lie in their entry of C: the row and column of the first, and those between neighbours.
#[derive(Clone, Copy)]
pub struct Places {
    pub first: [u64; 2],
    pub step: [u32; 2],
}

/// A number that is linear in the row and the column: an address, or the dither's counter.
#[derive(Clone, Copy)]
pub struct Plane {
    first: u64,
    pub steps: [u64; 2],
    conjugate: bool,
}

impl Plane {
    /// # Safety
    /// The entry must exist.
    pub unsafe fn of(matrix: &Matrix, entry: u64, size: u32) -> Self {
        let steps = [matrix.row_stride, matrix.col_stride].map(|stride| stride as u64 * u64::from(size));
        Self { first: entry_address(matrix, entry), steps, conjugate: matrix.conjugate }
    }

    pub fn at(&self, [row, col]: [u64; 2]) -> u64 {
        self.first + row * self.steps[0] + col * self.steps[1]
    }

    /// Its value at the start of each run at `places`.
    fn starts<const COUNT: usize>(&self, places: Places) -> [u64; COUNT] {
        let (first, step) = (self.at(places.first), self.at(places.step.map(u64::from)) - self.first);
        from_fn(|i| first + i as u64 * step)
    }
}

/// One entry's fused steps.
#[derive(Clone, Copy)]
pub struct Fusion {
    pub recipe: EpilogueConfig,
    pub addend: Plane,
    pub bias: Plane,
    rng: Plane,
}

impl Fusion {
    // SAFETY: every field may be zero, and that is the plain recipe.
    pub const PLAIN: Self = unsafe { zeroed() };

    /// Those of an entry, which is asked for only if there are any, of a C with elements of `size`.
    ///
    /// # Safety
    /// The previous kernel must have ended, and the entry exist.
    pub unsafe fn new(epilogue: &EpilogueParams, entry: impl FnOnce() -> u64, size: u32) -> Self {
        let mut fusion = Self { recipe: outlined::recipe(), ..Self::PLAIN };
        if fusion.recipe.is_fused() {
            let (entry, [_, down, across]) = (entry(), epilogue.rng.steps);
            fusion.addend = Plane::of(&epilogue.addend, entry, size);
            fusion.bias = Plane::of(&epilogue.bias, entry, size);
            let mut first = epilogue.rng.skip([entry, 0, 0]).first;
            if fusion.recipe.is_stochastic() {
                first = outlined::add_seed(first, epilogue.rng.stored_seed);
            }
            fusion.rng = Plane { first, steps: [down, across], conjugate: false };
        }
        fusion
    }

    /// What beta multiplies, for the runs `c` at `places`.
    ///
    /// `read` gets the runs that hold it. They are as aligned as `c`'s.
    pub fn old<S: Scalar, const LEN: usize, const COUNT: usize>(
        &self,
        c: &Runs<COUNT>,
        places: Places,
        read: impl FnOnce(&Runs<COUNT>) -> [[S; LEN]; COUNT],
    ) -> [[S; LEN]; COUNT] {
        let addresses = if self.recipe.is_fused() { self.addend.starts(places) } else { c.addresses };
        // Copied whole, the flags would leave their predicate registers.
        let mut old = read(&Runs { addresses, inside: from_fn(|i| c.inside[i]), along: c.along });
        if self.recipe.is_fused() {
            for i in 0..COUNT {
                old[i] = from_fn(|j| old[i][j].conjugate_if(self.addend.conjugate));
            }
        }
        old
    }

    /// Adds the bias to the `results` for the runs `c` at `places`, activates them, and rounds them stochastically.
    ///
    /// # Safety
    /// Each run must be wholly inside the entry or outside it.
    pub unsafe fn finish<S: Scalar, const LEN: usize, const COUNT: usize>(
        &self,
        results: &mut [[S; LEN]; COUNT],
        c: &Runs<COUNT>,
        places: Places,
    ) {
        let is_single = S::ELEMENT_TYPE == ElementType::F32;
        let mut update = |plane: &Plane, new: &dyn Fn(S, bool, u64) -> S| {
            let starts: [u64; COUNT] = plane.starts(places);
            for i in 0..COUNT {
                for j in 0..LEN {
                    results[i][j] = new(results[i][j], c.inside[i], starts[i] + j as u64 * plane.steps[1]);
                }
            }
        };
        if self.recipe.has_bias() {
            update(&self.bias, &|result, is_inside, address| match is_single {
                true => result + transmute_copy(&outlined::load_like_c(is_inside.into(), address)),
                false => result + global::load_element_if::<S>(is_inside, address).conjugate_if(self.bias.conjugate),
            });
        }
        if self.recipe.activation().is_some() && !S::ELEMENT_TYPE.is_complex() {
            update(&self.bias, &|result, _, _| match is_single {
                true => transmute_copy(&outlined::activate(transmute_copy(&result))),
                false => transmute_copy(&outlined::activate_f64(transmute_copy(&result))),
            });
        }
        if self.recipe.is_stochastic() && is_single {
            update(&self.rng, &|result, _, counter| transmute_copy(&outlined::rng(transmute_copy(&result), counter)));
        }
    }
}
