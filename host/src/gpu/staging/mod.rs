//! Runs a problem in host memory on the GPU, in as many steps as fit there and keep it busy.
//!
//! [`Staging`] is the plan, which needs no GPU. A [`voyage`] carries it out.

mod cargo;
mod chunk;
mod ferry;
mod grid;
#[cfg(test)]
mod tests;
pub mod voyage;

use oxgemm_core::problem::{Axis, Batch, Operand, Problem, Weight};

use self::cargo::Cargo;
use self::grid::{DEPTH, Grid, Step};
use crate::cut::{by_way_of, extent};
use crate::error::{Error, error};
use crate::normalise::normalise;

/// The most steps that are queued and not yet back, if their panels share slots. They keep the GPU busy while the host
/// moves a large panel.
const STEPS_UNDER_WAY: u64 = 4;

/// A product is cut for overlap alone into about this many steps at most, of at least these sides and bytes.
const OVERLAPPING_STEPS: u64 = 64;
const OVERLAPPING_SIDE: u64 = 2048;
const OVERLAPPING_BYTES: u64 = 16 << 20;

/// The steps of a problem, and where its operands go in one block of scratch.
pub struct Staging<'a> {
    problem: Problem<'a>,
    grid: Grid,
    /// The stored weights, and then the operands, of which C is the last.
    cargo: Vec<Cargo<'a>>,
    /// Where k is cut, the sums so far. They never leave the GPU.
    sums: Option<Cargo<'a>>,
}

/// The values of one of `problem`'s weights as a batch, if they are stored.
fn stored<'a>(weight: &Weight, problem: &Problem<'a>) -> Option<Operand<'a>> {
    let Weight::Stored { address, per_entry } = *weight else { return None };
    let batch = Batch::strided(if per_entry { Axis { len: problem.c.batch.entries(), stride: 1 } } else { Axis::UNIT });
    let element = problem.c.element.scalar();
    Some(Operand { address, element, rows: Axis::UNIT, cols: Axis::UNIT, batch, conjugate: false })
}

impl<'a> Staging<'a> {
    /// The plan for a normalised `problem` that takes at most `limit` bytes.
    pub fn new(problem: &Problem<'a>, limit: u64) -> Result<Self, Error> {
        let [entries, rows, cols] = extent(problem);
        let extent = [entries, rows, cols, problem.depth().unwrap_or(1)];
        let mut staging = Self::on(problem, Grid { extent, panel: extent, in_shells: false });
        while let Some(axis) = staging.axis_to_cut(limit)? {
            staging.grid.halve(axis);
            staging = Self::on(problem, staging.grid);
        }
        if let Some(whole) = staging.kept_whole().filter(|whole| whole.bytes() <= limit) {
            staging = whole;
        }
        let (mut spare, mut free) = (limit - staging.bytes(), 0);
        for cargo in staging.cargo.iter_mut() {
            let before = cargo.bytes();
            cargo.stay(&staging.grid, spare);
            spare -= cargo.bytes() - before;
        }
        for cargo in staging.cargo.iter_mut().chain(&mut staging.sums) {
            (cargo.at, free) = (free, free + cargo.bytes());
        }
        Ok(staging)
    }

    fn on(problem: &Problem<'a>, grid: Grid) -> Self {
        let mut weighted = *problem;
        let weights = weighted.weights_mut().filter_map(|weight| stored(weight, problem));
        let axes = |role: usize| match (role, problem.depth()) {
            (0, Some(_)) => [1, DEPTH],
            (1, Some(_)) => [DEPTH, 2],
            _ => [1, 2],
        };
        let operands = (0..).zip(problem.roles()).filter_map(|(role, operand)| Some((*operand?, axes(role))));
        let all = weights.map(|weight| (weight, [1, 2])).chain(operands);
        let sums = Operand { element: problem.c.element.scalar(), ..problem.c };
        let sums = grid.cuts_depth().then(|| Cargo::new(sums, [1, 2], &grid).in_one_slot());
        let cargo = all.map(|(host, axes)| Cargo::new(host, axes, &grid)).collect();
        Self { problem: *problem, grid, cargo, sums }
    }

    /// The same steps with a slot for every panel, if they are few. The host then sends all before it fetches any, so
    /// the GPU only waits at the start.
    fn kept_whole(&self) -> Option<Self> {
        let grid = Grid { in_shells: true, ..self.grid };
        (!grid.cuts_depth() && grid.steps() <= 2 * OVERLAPPING_STEPS).then(|| {
            let cargo = self.cargo.iter().map(|cargo| cargo.kept_whole(&grid)).collect();
            Self { grid, cargo, ..*self }
        })
    }

    /// The axis along which the steps should be shorter, to fit in `limit` bytes or else to overlap better.
    fn axis_to_cut(&self, limit: u64) -> Result<Option<usize>, Error> {
        let (Grid { panel, .. }, side) = (self.grid, self.grid.longer_side());
        if self.bytes() > limit {
            // Cutting the batch repeats no work, and cutting k adds a pass over the sums.
            let preferred = [(0, true), (DEPTH, panel[DEPTH] > panel[side]), (side, true)];
            let axis = preferred.into_iter().find(|&(axis, is_wanted)| is_wanted && panel[axis] > 1);
            return axis.map(|(axis, _)| Some(axis)).ok_or_else(|| {
                error!(
                    OutOfMemory,
                    "{limit} bytes on the GPU cannot hold an element of each operand; raise the staging limit"
                )
            });
        }
        let step_bytes: u64 = self.cargo.iter().map(|cargo| cargo.bytes() / cargo.slots).sum();
        let is_coarse = self.grid.steps() < OVERLAPPING_STEPS && step_bytes >= 2 * OVERLAPPING_BYTES;
        let axis = if panel[0] > 1 { Some(0) } else { Some(side).filter(|&side| panel[side] >= 2 * OVERLAPPING_SIDE) };
        Ok(axis.filter(|_| is_coarse && self.problem.depth().is_some()))
    }

    /// The bytes of scratch that it takes. Saturates.
    pub fn bytes(&self) -> u64 {
        self.cargo.iter().chain(&self.sums).map(Cargo::bytes).fold(0, u64::saturating_add)
    }

    pub fn steps(&self) -> u64 {
        self.grid.steps()
    }

    /// The most steps that are queued and not yet back. Only panels that are kept whole go in shells.
    fn lead(&self) -> u64 {
        if self.grid.in_shells { self.steps() } else { self.steps().min(STEPS_UNDER_WAY) }
    }

    /// All the cargo, but C only if its old value counts.
    fn uploads(&self) -> &[Cargo<'a>] {
        let reads_c = self.problem.beta != Weight::ZERO && self.problem.fusion.addend.is_none();
        &self.cargo[..self.cargo.len() - usize::from(!reads_c)]
    }

    fn result(&self) -> &Cargo<'a> {
        &self.cargo[self.cargo.len() - 1]
    }

    /// The bytes that go to the GPU, and those that come back.
    pub fn traffic(&self) -> [u64; 2] {
        let there = self.uploads().iter().map(|cargo| cargo.traffic(&self.grid)).fold(0, u64::saturating_add);
        [there, self.result().traffic(&self.grid)]
    }

    /// What the GPU computes in step `number`, with scratch at that address. Each problem is normalised.
    pub fn problems(&self, number: u64, scratch: u64) -> impl Iterator<Item = Problem<'a>> + use<'a> {
        self.problems_of(self.grid.step(number), scratch)
    }

    /// Some of all the steps' problems. Every other differs from one of these in its addresses alone.
    pub fn distinct_problems(&self, scratch: u64) -> impl Iterator<Item = Problem<'a>> {
        self.grid.distinct_steps().flat_map(move |step| self.problems_of(step, scratch))
    }

    fn problems_of(&self, step: Step, scratch: u64) -> impl Iterator<Item = Problem<'a>> + use<'a> {
        let mut staged = self.problem;
        let mut on_gpu = self.cargo.iter().map(|cargo| cargo.on_gpu(&self.grid, &step, scratch));
        let stored = staged.weights_mut().filter(|weight| matches!(weight, Weight::Stored { .. }));
        for (weight, values) in stored.zip(&mut on_gpu) {
            *weight = Weight::Stored { address: values.address, per_entry: values.batch.entries() > 1 };
        }
        staged.operands_mut().zip(on_gpu).for_each(|(operand, staged)| *operand = staged);
        staged.fusion.dither = staged.fusion.dither.map(|dither| dither.skip([0, 1, 2].map(|axis| step.start[axis])));

        let problems = match self.sums.and_then(|sums| by_way_of(&staged, sums.on_gpu(&self.grid, &step, scratch))) {
            None => [Some(staged), None],
            Some([summing, finishing]) => {
                let beta = if step.place[DEPTH] == 0 { Weight::ZERO } else { Weight::ONE };
                [Some(Problem { beta, ..summing }), step.finishes.then_some(finishing)]
            }
        };
        problems.into_iter().flatten().filter_map(normalise)
    }
}
