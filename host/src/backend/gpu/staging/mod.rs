//! Runs a problem in host memory on the GPU, in as many panels as fit there and keep it busy.
//!
//! [`Staging`] is the plan, which needs no GPU. [`execute`] carries it out.

mod chunk;
pub mod execute;
mod operand;
#[cfg(test)]
mod tests;
pub mod transfer;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::RoutingConfig;
use oxgemm_core::problem::{Axis, Batch, Blocks, Operand, Problem, RowList, ScalarArg, dim};

use self::operand::{PANELS_IN_FLIGHT, StagedOperand};
use super::tiling::{Order, Panel, Tiling};
use crate::error::{Error, require};
use crate::lower::normalise::normalise;

/// A product is cut for overlap alone into about this many panels at most, of at least these sides and bytes.
const OVERLAPPING_PANELS: u64 = 64;
const OVERLAPPING_SIDE: u64 = 2048;
const OVERLAPPING_BYTES: u64 = 16 << 20;

/// The panels of a problem, and where its operands go in one block of scratch.
pub struct Staging<'a> {
    problem: Problem<'a>,
    pub tiling: Tiling,
    /// The stored scalars, the lists of rows, and then the operands, of which C is the last.
    operands: Vec<StagedOperand<'a>>,
    /// Where k is cut, the accumulators so far. They never leave the GPU.
    accumulators: Option<StagedOperand<'a>>,
}

/// The values of one of `problem`'s scalars as a batch, if they are stored.
fn stored<'a>(scalar: ScalarArg, problem: &Problem<'a>) -> Option<Operand<'a>> {
    let ScalarArg::Stored { address, per_entry } = scalar else { return None };
    let batch = Batch::strided(if per_entry { Axis { len: problem.products(), stride: 1 } } else { Axis::UNIT });
    let element = problem.types().accumulator;
    Some(Operand { address, element, rows: Axis::UNIT, cols: Axis::UNIT, batch, conjugate: false })
}

/// A `list` as a row of bytes for each number, which a copy keeps as they are.
fn as_bytes<'a>(RowList { address, axis }: RowList) -> Operand<'a> {
    let size = size_of::<u32>() as i64;
    let rows = if axis.len == 1 { Axis::UNIT } else { Axis { stride: axis.stride * size, ..axis } };
    let cols = Axis { len: size as u64, stride: 1 };
    Operand { address, element: ElementType::I8, rows, cols, batch: Batch::SINGLE, conjugate: false }
}

impl<'a> Staging<'a> {
    /// The plan for a normalised `problem` that takes at most `limit` bytes.
    pub fn new(problem: &Problem<'a>, limit: u64) -> Result<Self, Error> {
        let mut staging = Self::tiled(problem, Tiling::whole(problem, Order::RowMajor));
        while let Some(dim) = staging.dim_to_cut(limit)? {
            // Long panels stay whole tiles.
            staging.tiling.halve(dim, if staging.tiling.panel_len[dim] > 1024 { 256 } else { 1 });
            staging = Self::tiled(problem, staging.tiling);
        }
        if let Some(resident) = staging.all_resident().filter(|resident| resident.bytes() <= limit) {
            staging = resident;
        }
        let (mut spare, mut free) = (limit - staging.bytes(), 0);
        for operand in staging.operands.iter_mut() {
            let before = operand.bytes();
            operand.keep_for_reuse(&staging.tiling, spare);
            spare -= operand.bytes() - before;
        }
        for operand in staging.operands.iter_mut().chain(&mut staging.accumulators) {
            (operand.at, free) = (free, free + operand.bytes());
        }
        Ok(staging)
    }

    fn tiled(problem: &Problem<'a>, tiling: Tiling) -> Self {
        let like_c = |operand| StagedOperand::new(operand, None, [dim::M, dim::N], [Blocks::SINGLES; 2], &tiling);
        let scalars = [problem.alpha, problem.beta].into_iter().filter_map(|scalar| stored(scalar, problem));
        if problem.is_routed() {
            let lists = problem.routing.lists().map(as_bytes);
            let operands = problem.operands().map(|(role, it)| StagedOperand::whole(*it, problem.trapezoid(role)));
            return Self {
                problem: *problem,
                tiling,
                operands: scalars.chain(lists).map(|it| StagedOperand::whole(it, None)).chain(operands).collect(),
                accumulators: None,
            };
        }
        let operands = problem.operands().map(|(role, operand)| {
            StagedOperand::new(*operand, problem.trapezoid(role), problem.dims(role), problem.blocks(role), &tiling)
        });
        let accumulators = Operand { element: problem.types().accumulator, ..problem.c };
        let accumulators = (tiling.counts()[dim::K] > 1).then(|| like_c(accumulators).in_one_slot());
        Self { problem: *problem, tiling, operands: scalars.map(like_c).chain(operands).collect(), accumulators }
    }

    /// The same panels with a slot for each slice, if they are few. The host then sends all before it fetches any, so
    /// the GPU only waits at the start.
    fn all_resident(&self) -> Option<Self> {
        let tiling = Tiling { order: Order::Shells, ..self.tiling };
        (self.accumulators.is_none() && tiling.count() <= 2 * OVERLAPPING_PANELS).then(|| {
            let operands = self.operands.iter().map(|operand| operand.all_resident(&tiling)).collect();
            Self { tiling, operands, ..*self }
        })
    }

    /// The dimension along which the panels should be shorter, to fit in `limit` bytes or else to overlap better.
    fn dim_to_cut(&self, limit: u64) -> Result<Option<usize>, Error> {
        if self.problem.is_routed() {
            require!(
                self.bytes() <= limit,
                OutOfMemory,
                "a product with lists or a gate needs all its operands on the GPU at once, which take {} bytes and not \
                 {limit}; raise the staging limit, or use the CPU",
                self.bytes()
            );
            return Ok(None);
        }
        let len = self.tiling.panel_len;
        // With a triangular A, each row of C depends on others.
        let is_triangular = self.problem.triangular().is_some();
        let side = if len[dim::M] > len[dim::N] && !is_triangular { dim::M } else { dim::N };
        if self.bytes() > limit {
            // Cutting the batch repeats no work, and cutting k adds a pass over the accumulators.
            let preferred = [(dim::BATCH, true), (dim::K, len[dim::K] > len[side]), (side, true)];
            let dim = preferred.into_iter().find(|&(dim, is_wanted)| is_wanted && len[dim] > 1).map(|(dim, _)| dim);
            require!(
                dim.is_some(),
                OutOfMemory,
                "{limit} bytes on the GPU cannot hold an element of each operand; raise the staging limit"
            );
            return Ok(dim);
        }
        let panel_bytes: u64 = self.operands.iter().map(|operand| operand.bytes() / operand.slots).sum();
        let is_coarse = self.tiling.count() < OVERLAPPING_PANELS && panel_bytes >= 2 * OVERLAPPING_BYTES;
        let dim = (len[dim::BATCH] > 1).then_some(dim::BATCH).or((len[side] >= 2 * OVERLAPPING_SIDE).then_some(side));
        Ok(dim.filter(|_| is_coarse && (self.problem.depth().is_some() || is_triangular)))
    }

    /// The bytes of scratch that it takes. Saturates.
    pub fn bytes(&self) -> u64 {
        self.operands.iter().chain(&self.accumulators).map(StagedOperand::bytes).fold(0, u64::saturating_add)
    }

    /// The most panels that are queued and not yet back. They go in shells only if all are resident.
    fn in_flight(&self) -> u64 {
        self.tiling.count().min(if self.tiling.order == Order::Shells { u64::MAX } else { PANELS_IN_FLIGHT })
    }

    /// All the operands, but C only if its old value counts, or some of its rows may keep that.
    fn uploads(&self) -> &[StagedOperand<'a>] {
        let reads_c = self.problem.epilogue_scalars().beta != ScalarArg::ZERO && self.problem.addend.is_none();
        let reads_c = reads_c || self.problem.triangular().is_some();
        let keeps_rows = RoutingConfig::of(&self.problem.routing).moves_rows_of_c();
        &self.operands[..self.operands.len() - usize::from(!reads_c && !keeps_rows)]
    }

    fn result(&self) -> &StagedOperand<'a> {
        &self.operands[self.operands.len() - 1]
    }

    /// The bytes that go to the GPU, and those that come back.
    pub fn traffic(&self) -> [u64; 2] {
        let there = self.uploads().iter().map(|operand| operand.traffic(&self.tiling)).fold(0, u64::saturating_add);
        [there, self.result().traffic(&self.tiling)]
    }

    /// What the GPU computes for `panel`, with scratch at that address. Each problem is normalised.
    pub fn problems(&self, panel: Panel, scratch: u64) -> impl Iterator<Item = Problem<'a>> + use<'a> {
        let mut staged = panel.cut(&self.problem);
        let mut on_gpu = self.operands.iter().map(|operand| operand.on_gpu(&self.tiling, &panel, scratch));
        let stored =
            [&mut staged.alpha, &mut staged.beta].into_iter().filter(|it| matches!(it, ScalarArg::Stored { .. }));
        for (scalar, values) in stored.zip(&mut on_gpu) {
            *scalar = ScalarArg::Stored { address: values.address, per_entry: values.batch.entries() > 1 };
        }
        for (list, bytes) in staged.routing.lists_mut().zip(&mut on_gpu) {
            (list.address, list.axis.stride) = (bytes.address, bytes.rows.stride.min(1));
        }
        staged.operands_mut().zip(on_gpu).for_each(|((_, operand), staged)| *operand = staged);

        let problems = self.accumulators.map_or([Some(staged), None], |accumulators| {
            let [product, epilogue] = staged.split_epilogue(accumulators.on_gpu(&self.tiling, &panel, scratch));
            let beta = if panel.place[dim::K] == 0 { ScalarArg::ZERO } else { ScalarArg::ONE };
            [Some(Problem { beta, ..product }), self.tiling.is_last_along_k(&panel).then_some(epilogue)]
        });
        problems.into_iter().flatten().filter_map(normalise)
    }
}
