//! Chooses how a problem runs. This is a pure function of the problem and the [`DeviceProps`], so it needs no GPU.
//!
//! It lists the [`Candidate`]s that can run the problem, estimates each one's time ([`cost`]) and takes the lowest. The
//! resulting [`KernelPlan`] unfolds into steps: repacking copies, the product, and split-K's reduction. An [`Emulation`]
//! has steps of its own.

mod access;
mod candidate;
mod cost;
mod emulation;
mod gather;
mod lists;
mod memo;
mod packed;
mod placement;
mod quantize;
mod recent;
mod repack;
mod routing;
mod scaling;
mod schedule;
mod sm90;
mod smem;
mod step;
mod steps;
mod tensor;
#[cfg(test)]
mod tests;
mod tuned;
mod weights;

use std::num::NonZeroU32;

use oxgemm_core::Types;
use oxgemm_core::kernel::{Access, Family, Sm90, Target, VARIANTS, Variant};
use oxgemm_core::problem::{Operation, Problem};

use self::candidate::Candidate;
pub use self::candidate::KernelConfig;
pub use self::cost::hook;
use self::emulation::Emulation;
use self::packed::Packed;
pub use self::recent::Repeatable;
use self::repack::Repack;
use self::scaling::Scaling;
pub use self::step::{FamilyParams, Step};
pub use self::steps::KernelPlan;
pub use self::tensor::Tensor;
pub use self::tuned::Table;
use super::props::DeviceProps;
use crate::error::{Error, error};

/// Choices that a test, a benchmark or a tuned plan makes for the planner. Each holds wherever it gives a valid plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    /// The kernel.
    pub variant: Option<&'static Variant>,
    /// A cluster's blocks down, across and along k.
    pub cluster: Option<[u32; 3]>,
    /// The splits of k, whose accumulators go through scratch.
    pub split_k: Option<NonZeroU32>,
    /// The widest access, where a kernel has a choice.
    pub widest_access: Option<Access>,
    /// The most clusters to launch, so that a small problem still gives each several tiles or slabs.
    pub most_clusters: Option<NonZeroU32>,
    /// Whether inputs are copied to scratch.
    pub repacks: Option<bool>,
    /// Whether the sm90 kernel swaps its inputs.
    pub swaps: Option<bool>,
    /// Whether a product that permits it is emulated.
    pub emulates: Option<bool>,
}

/// Everything but the problem that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Planner {
    pub props: DeviceProps,
    /// The most bytes of scratch that a plan may take.
    pub scratch_limit: u64,
    /// The most blocks in a cluster.
    pub largest_cluster: u32,
    /// Whether operands may go by TMA, which they may not once the driver has refused a tensor map.
    pub permits_tma: bool,
    pub overrides: Overrides,
}

impl Planner {
    /// One for a whole GPU, with no overrides.
    pub fn new(props: DeviceProps, scratch_limit: u64) -> Self {
        Self { props, scratch_limit, largest_cluster: 8, permits_tma: true, overrides: Overrides::default() }
    }

    /// The plan for a normalised problem.
    pub fn plan<'a>(&self, problem: &Problem<'a>) -> Result<KernelPlan<'a>, Error> {
        self.emulated(problem).map_or_else(|| self.native(problem), Ok)
    }

    /// An emulated plan, if that is quicker. Where its guard fails, it falls back on a single launch of a multistage kernel.
    fn emulated<'a>(&self, problem: &Problem<'a>) -> Option<KernelPlan<'a>> {
        let emulation = Some(Emulation::new(self, problem)?);
        let native = Self { scratch_limit: 0, ..*self }.native(problem).ok()?;
        native.candidate.variant.multistage().map(|_| KernelPlan { emulation, ..native })
    }

    fn native<'a>(&self, problem: &Problem<'a>) -> Result<KernelPlan<'a>, Error> {
        let choice = match problem.depth() {
            Some(_) => memo::recall(self, problem, || self.for_product(problem)),
            None => self.for_geam(problem, 1).map(|candidate| (candidate, Repack::none(problem))),
        };
        let (candidate, repack) = choice.ok_or_else(|| no_kernel(problem))?;
        Ok(KernelPlan { planner: *self, problem: *problem, candidate, repack, emulation: None })
    }

    /// Every way to run a normalised problem that it would consider, with an estimate that ranks it among them.
    pub fn options(&self, problem: &Problem<'_>) -> Vec<(KernelConfig, f64)> {
        let mut options = Vec::new();
        let mut add =
            |candidate, repack: &Repack, estimate| options.push((KernelConfig::new(candidate, repack), estimate));
        match problem.depth() {
            Some(_) => self.each_product(problem, add),
            None => {
                self.geam_candidates(problem, 1).for_each(|(geam, work)| add(geam, &Repack::none(problem), work as f64))
            }
        }
        options
    }

    fn for_product(&self, problem: &Problem<'_>) -> Option<memo::Choice> {
        // Of those that differ least from the overrides.
        let (mut choices, mut least) = (Vec::new(), ([true; 4], true));
        self.each_product(problem, |candidate, repack, clocks| {
            let repack_differs = self.overrides.repacks.is_some_and(|repacks| repacks != (repack.bytes() > 0));
            let rank = (self.mismatches(&candidate), repack_differs);
            if rank < least {
                (choices, least) = (Vec::new(), rank);
            }
            choices.extend((rank == least).then_some(((candidate, *repack), clocks)));
        });
        cost::Model::new(problem, &self.props).pick(choices)
    }

    /// Calls `consider` with each candidate for a product, its repacking, and its clocks.
    fn each_product(&self, problem: &Problem<'_>, mut consider: impl FnMut(Candidate, &Repack, f64)) {
        if problem.weights.is_some() {
            return self.each_with_weights(problem, consider);
        }
        let needed = routing::needs_k_major(problem);
        let to_tensors =
            |[a, b]: [bool; 2]| Repack::to_tensors(problem, [a || needed[0], b || needed[1]], self.scratch_limit);
        let scaling = Scaling::of(problem);
        let (in_place, aligned) = (Repack::none(problem), to_tensors([scaling.is_some(); 2]));
        // For TF32, `wgmma`'s B must lie along k. Its A is quicker so, which may repay a copy if nothing else has one.
        let [for_tf32, for_swapped_tf32, k_major] = [[false, true], [true, false], [true; 2]]
            .map(|along_k| problem.permits_tf32().then(|| to_tensors(along_k)).flatten());
        let k_major = k_major.filter(|both| both.bytes() > 0 && for_tf32.is_some_and(|one| one.bytes() == 0));
        let lacks_chunks = problem.types().a.is_half() && aligned.is_none_or(|repack| repack.bytes() > 0);
        let in_pairs = (lacks_chunks && access::reads_in_place(Family::Hmma, problem)).then_some(&in_place);
        let gathered = aligned.and_then(|repack| repack.gathered(problem, self.scratch_limit));
        // The repacks for each variant as it is, and with its inputs swapped.
        let repacks = |variant: &Variant| match variant.family {
            _ if variant.rounds_to_tf32() && !problem.permits_tf32() => [None; 4],
            _ if problem.is_routed() && !variant.takes_routed() => [None; 4],
            Family::Sm90 | Family::Imma if scaling.is_some_and(|it| !it.suits_steps(variant.tile[2])) => [None; 4],
            Family::Sm90 if !self.permits_tma => [None; 4],
            Family::Sm90 if variant.rounds_to_tf32() => {
                [for_tf32.as_ref(), k_major.as_ref(), for_swapped_tf32.as_ref(), None]
            }
            Family::Sm90 => [aligned.as_ref(), gathered.as_ref(), aligned.as_ref(), gathered.as_ref()],
            Family::Hmma => [in_pairs, aligned.as_ref().filter(|_| !self.omits(variant, problem)), None, None],
            Family::Imma => {
                let is_omitted =
                    self.omits(variant, problem) && scaling.is_some_and(|it| it.suits_steps(Sm90::LINE_BYTES));
                [aligned.as_ref().filter(|_| !is_omitted), None, None, None]
            }
            // It counts the values of k in 32 bits.
            Family::Unaligned if problem.depth() < Some(1 << 30) => [Some(&in_place), None, None, None],
            Family::Dmma if !self.props.has_fast_f64() => [None; 4],
            Family::Tmma | Family::Dmma => [Some(&in_place), aligned.as_ref().filter(|it| it.bytes() > 0), None, None],
            Family::Gemv | Family::Fma | Family::Decode | Family::Tiny => [Some(&in_place), None, None, None],
            _ => [None; 4],
        };
        let model = cost::Model::new(problem, &self.props);
        for variant in self.variants(problem.types()) {
            for (repack, is_swapped) in repacks(variant).into_iter().zip([false, false, true, true]) {
                let (Some(repack), plain) = (repack, Candidate { is_swapped, ..Candidate::plain(variant) }) else {
                    continue;
                };
                if variant.family != Family::Tiny {
                    let (copying, handicap) = (model.copying(repack), self.handicap(variant, problem));
                    plain.for_each(self, problem, repack, |candidate| {
                        consider(candidate, repack, copying + handicap * model.multiplying(&candidate, repack));
                    });
                } else if let Some(packed) = Packed::new(problem, variant, self) {
                    consider(plain, repack, model.packing(variant, &packed));
                }
            }
        }
    }

    /// The same for a product with weights, which a kernel decodes as it multiplies, or else first to scratch.
    fn each_with_weights(&self, problem: &Problem<'_>, mut consider: impl FnMut(Candidate, &Repack, f64)) {
        let [packed, unpacked] = [false, true].map(|unpacks| Repack::for_weights(problem, unpacks, self.scratch_limit));
        let has_tiles = problem.weights.is_some_and(|weights| weights.tiles().is_some());
        let (model, dense) = (cost::Model::new(problem, &self.props), Types::of(problem.types().a));
        for variant in self.variants(problem.types()).chain(self.variants(dense)) {
            let repack = match (variant.family, variant.has_weights()) {
                (Family::Sm90, _) if !self.permits_tma => None,
                (Family::Gemv, true) => Some(Repack::none(problem)),
                (Family::Sm90, true) => packed.filter(|_| weights::tensor(problem).is_some()),
                (Family::Hmma, true) => packed.filter(|_| has_tiles),
                _ if variant.rounds_to_tf32() && !problem.permits_tf32() => None,
                (Family::Hmma, _) if self.omits(variant, problem) => None,
                (Family::Dmma, _) if !self.props.has_fast_f64() => None,
                (Family::Sm90 | Family::Hmma | Family::Tmma | Family::Dmma | Family::Fma, _) => unpacked,
                _ => None,
            };
            let is_sm90 = variant.family == Family::Sm90;
            let gathered = repack.filter(|_| is_sm90).and_then(|it| it.gathered(problem, self.scratch_limit));
            let swaps =
                [false, true].into_iter().filter(|&it| if it { is_sm90 } else { !(is_sm90 && variant.has_weights()) });
            for (is_swapped, repack) in
                swaps.flat_map(|it| repack.iter().chain(&gathered).map(move |repack| (it, repack)))
            {
                let (copying, handicap) = (model.copying(repack), self.handicap(variant, problem));
                Candidate { is_swapped, ..Candidate::plain(variant) }.for_each(self, problem, repack, |candidate| {
                    consider(candidate, repack, copying + handicap * model.multiplying(&candidate, repack));
                });
            }
        }
    }

    /// The kernel for a problem with no product: a GEAM, or with a `split_k` above 1 the reduction of so many splits.
    fn for_geam(&self, problem: &Problem<'_>, split_k: u32) -> Option<Candidate> {
        Some(self.geam_candidates(problem, split_k).min_by_key(|(it, work)| (self.mismatches(it), *work))?.0)
    }

    /// The candidates for such a problem, each with its work.
    fn geam_candidates(&self, problem: &Problem<'_>, split_k: u32) -> impl Iterator<Item = (Candidate, u64)> {
        let reduces = split_k > 1;
        let can_run = move |candidate: &Candidate| {
            let suits = match candidate.variant.family {
                family if problem.operation == Operation::Quantize => return family == Family::Quantize,
                family if problem.triangular().is_some() => family == Family::Triangular,
                Family::Unpack | Family::Reorder => problem.weights.is_some(),
                _ if problem.weights.is_some() => false,
                family if problem.routing.gather.is_some() => family == Family::Gather,
                Family::Realign => !reduces && access::is_realignment(problem),
                Family::Stream | Family::Transpose | Family::Packed => !reduces,
                Family::Reduce => reduces,
                _ => false,
            };
            let extent = candidate.covering_extent(problem);
            suits && (candidate.variant.family == Family::Packed || candidate.fits_grid(extent))
        };
        let candidates =
            self.variants(problem.types()).map(move |variant| Candidate { split_k, ..Candidate::plain(variant) });
        candidates.filter(can_run).filter_map(|candidate| Some((candidate, cost::summing(&candidate, problem, self)?)))
    }

    fn variants(&self, types: Types) -> impl Iterator<Item = &'static Variant> {
        VARIANTS.iter().filter(move |variant| variant.serves(types) && self.props.supports(variant))
    }

    /// Whether `variant` is always slower on aligned inputs than the sm90 kernel, if that runs here. Smaller tiles than its own may not be.
    fn is_outclassed(&self, variant: &Variant) -> bool {
        self.permits_tma
            && matches!(variant.family, Family::Hmma | Family::Imma)
            && !variant.has_weights()
            && self.props.runs(&Target::HOPPER)
            && variant.tile[0] >= Sm90::GROUP_ROWS
            && variant.tile[1] >= 32
            && self.overrides.variant.is_none()
    }

    /// Whether it is left out for that reason. The sm90 kernel cannot take every routed `problem`.
    fn omits(&self, variant: &Variant, problem: &Problem<'_>) -> bool {
        self.is_outclassed(variant) && !problem.is_routed()
    }

    /// What its estimate is multiplied by where it is kept. The fit never saw it, and it runs at 0.6 of the sm90 kernel's speed.
    fn handicap(&self, variant: &Variant, problem: &Problem<'_>) -> f64 {
        if problem.is_routed() && self.is_outclassed(variant) { 1.0 / 0.6 } else { 1.0 }
    }

    /// A sort key that puts candidates that follow the overrides first.
    fn mismatches(&self, candidate: &Candidate) -> [bool; 4] {
        [
            self.overrides.variant.is_some_and(|variant| !std::ptr::eq(variant, candidate.variant)),
            self.overrides.swaps.is_some_and(|swaps| swaps != candidate.is_swapped),
            self.overrides.cluster.is_some_and(|cluster| cluster != candidate.cluster),
            self.overrides.split_k.is_some_and(|split_k| split_k.get() != candidate.split_k),
        ]
    }
}

/// The error for a call, or a step of one, that no kernel takes.
#[cold]
fn no_kernel(problem: &Problem<'_>) -> Error {
    let [m, n] = problem.c.shape();
    error!(TooLarge, "no kernel on this GPU takes a {m}×{n} result of {}; use the CPU", problem.c.element)
}
