//! Chooses how a problem runs. This is a pure function of the problem and the GPU's facts, so it needs no GPU.
//!
//! It lists the [`Candidate`]s that can run the problem, estimates each one's time ([`cost`]) and takes the lowest. The
//! resulting [`Strategy`] unfolds into steps: copies to scratch, the product, and the sum of its parts.

mod candidate;
mod cost;
mod indirect;
mod launch;
mod memo;
mod packed;
mod route;
mod strategy;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;

use oxgemm_core::dialect::Dialect;
use oxgemm_core::params::Access;
use oxgemm_core::problem::Problem;
use oxgemm_core::variants::{Family, Target, VARIANTS, Variant};

use self::candidate::Candidate;
use self::indirect::{Indirect, extent};
pub use self::launch::Launch;
use self::packed::Packed;
pub use self::route::{Route, Tensor};
pub use self::strategy::Strategy;

/// What the planner knows of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// The compute capability, as 10·major + minor.
    pub capability: u32,
    /// The driver's CUDA version, as 1000·major + 10·minor.
    pub driver: u32,
    pub multiprocessors: u32,
    /// The most shared memory that one block may have.
    pub shared_bytes: u32,
}

impl Facts {
    /// The form in which modules are loaded.
    pub fn dialect(&self) -> Dialect {
        Dialect::of(self.capability, self.driver)
    }

    /// Whether this GPU and its driver run PTX for `target`.
    pub fn runs(&self, target: &Target) -> bool {
        let [lowest, highest] = target.capabilities;
        (lowest..=highest).contains(&self.capability) && self.driver >= target.driver
    }

    /// Whether `variant` runs on this GPU at all.
    pub fn supports(&self, variant: &Variant) -> bool {
        self.runs(&variant.target) && self.shared_bytes >= variant.shared_bytes
    }
}

/// Choices that a test or a benchmark makes for the planner. Each holds wherever it gives a valid plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forced {
    /// The kernel.
    pub variant: Option<&'static Variant>,
    /// A cluster's blocks down, across and along k.
    pub cluster: Option<[u32; 3]>,
    /// The parts that k is split into through scratch.
    pub parts: Option<NonZeroU32>,
    /// The widest access, where a kernel has a choice.
    pub widest_access: Option<Access>,
    /// The most clusters to launch, so that a small problem still gives each several tiles or slabs.
    pub most_clusters: Option<NonZeroU32>,
}

/// Everything but the problem that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planner {
    pub facts: Facts,
    /// The most bytes of scratch that a plan may take.
    pub scratch_limit: u64,
    pub forced: Forced,
}

impl Planner {
    /// The strategy for a normalised problem, or `None` if C is larger than any GPU's memory.
    pub fn plan<'a>(&self, problem: &Problem<'a>) -> Option<Strategy<'a>> {
        let (candidate, indirect) = match problem.depth() {
            Some(_) => memo::recall(self, problem, || self.for_product(problem))?,
            None => (self.for_sum(problem, 1)?, Indirect::none(problem)),
        };
        Some(Strategy::new(self, problem, candidate, indirect))
    }

    fn for_product(&self, problem: &Problem<'_>) -> Option<memo::Choice> {
        let (in_place, through_copies) =
            (Indirect::none(problem), Indirect::for_copy_engine(problem, self.scratch_limit));
        let path = |family: Family| match family {
            Family::Hopper => through_copies.as_ref(),
            // It counts the values of k in 32 bits.
            Family::Mma => (problem.depth() < Some(1 << 30)).then_some(&in_place),
            Family::Dot | Family::Gemm | Family::Tiny => Some(&in_place),
            Family::Realign | Family::Stream | Family::Transpose | Family::Packed | Family::Reduce => None,
        };
        let model = cost::Model::new(problem, &self.facts);
        let mut best = None;
        for variant in self.variants(problem) {
            let Some(indirect) = path(variant.family) else { continue };
            let mut consider = |candidate: Candidate, clocks: f64| {
                let rank = (self.disobeys(&candidate), clocks);
                if best.as_ref().is_none_or(|(best_rank, _, _)| rank < *best_rank) {
                    best = Some((rank, candidate, indirect));
                }
            };
            if variant.family != Family::Tiny {
                let copying = model.copying(indirect);
                Candidate::for_each(self, problem, variant, indirect, |candidate| {
                    consider(candidate, copying + model.multiplying(&candidate, indirect));
                });
            } else if let Some(packed) = Packed::new(problem, variant, self) {
                consider(Candidate::plain(variant), model.packing(variant, &packed));
            }
        }
        best.map(|(_, candidate, indirect)| (candidate, *indirect))
    }

    /// The kernel for a problem with no product: a GEAM, or the sum of the several `parts` that a split product left.
    fn for_sum(&self, problem: &Problem<'_>, parts: u32) -> Option<Candidate> {
        let of_parts = parts > 1;
        let can_run = |candidate: &Candidate| {
            let suits = match candidate.variant.family {
                Family::Realign => !of_parts && route::is_realignment(problem),
                Family::Stream | Family::Transpose | Family::Packed => !of_parts,
                Family::Reduce => of_parts,
                Family::Hopper | Family::Mma | Family::Dot | Family::Gemm | Family::Tiny => false,
            };
            suits && (candidate.variant.family == Family::Packed || candidate.fits_grid(extent(problem)))
        };
        let candidates =
            self.variants(problem).map(|variant| Candidate { parts, ..Candidate::plain(variant) }).filter(can_run);
        let ranked = candidates.filter_map(|candidate| Some((candidate, cost::summing(&candidate, problem, self)?)));
        ranked.min_by_key(|(candidate, work)| (self.disobeys(candidate), *work)).map(|(candidate, _)| candidate)
    }

    fn variants(&self, problem: &Problem<'_>) -> impl Iterator<Item = &'static Variant> {
        let input = problem.input_type();
        VARIANTS.iter().filter(move |variant| variant.serves(input) && self.facts.supports(variant))
    }

    /// A sort key that puts candidates with the forced choices first.
    fn disobeys(&self, candidate: &Candidate) -> [bool; 3] {
        [
            self.forced.variant.is_some_and(|variant| !std::ptr::eq(variant, candidate.variant)),
            self.forced.cluster.is_some_and(|cluster| cluster != candidate.cluster),
            self.forced.parts.is_some_and(|parts| parts.get() != candidate.parts),
        ]
    }
}
