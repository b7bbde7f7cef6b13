//! Products on the kernels for an [interleaved](crate::kernels::interleaved) B: those of `bf16`, of `i8`, and with weights.
//!
//! Such units are so quick that packing A for each task would take as long as multiplying. So the threads first pack a *slab*
//! of A's rows together. Each task then takes a block of C, and packs or decodes a panel of B at a time.

mod panel;
mod plan;
mod slab;

use std::cell::Cell;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Operand, Problem, Trapezoid};

use self::panel::PanelBuffer;
pub use self::plan::{Plan, rounding_block};
use self::slab::Slab;
use super::batch::Batch;
use super::scaled::InputScales;
use crate::grid::{Block, Grid};
use crate::kernels::Library;
use crate::kernels::interleaved::{BlockArgs, TILE_LEN, Unit};
use crate::matrix::{Matrix, chunks};
use crate::product::Product;
use crate::runtime::threads::Threads;
use crate::runtime::workspace::{Workspace, padded};
use crate::weights::first_row;
use crate::weights::layout::EntryWeights;

/// The most columns in a task.
const MAX_COLS: usize = 1024;

/// What the inputs of one entry are, beside their matrices.
#[derive(Clone, Copy)]
enum Inputs<'w> {
    Plain,
    /// The scales of Aᵀ and of B.
    Scaled([InputScales; 2]),
    Weights(EntryWeights<'w>),
}

/// One entry of a batch, under way.
struct Entry<'p> {
    plan: &'p Plan,
    library: Library,
    product: Product,
    inputs: Inputs<'p>,
    triangle: Option<Trapezoid>,
}

/// Whether two `bf16` with at least these biased `exponents` are normal, and multiples of their product too. Then no sum of such
/// products is subnormal, and a unit that takes those for zero changes nothing.
fn stay_normal(exponents: [u8; 2]) -> bool {
    const LEAST_SUM: u32 = 2 * (127 + 7) - 126;
    exponents[0].min(exponents[1]) > 0 && u32::from(exponents[0]) + u32::from(exponents[1]) >= LEAST_SUM
}

impl Plan {
    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(
        &self,
        problem: &Problem<'_>,
        factors: [&Operand<'_>; 2],
        library: Library,
        threads: Threads<'_>,
    ) {
        let batch = Batch::new(problem, factors, self.transposes);
        let run_entry = |number: u64, threads: Threads<'_>, workers: usize| {
            let inputs = match (problem.scales, &self.weights) {
                ([Some(of_a), Some(of_b)], _) => {
                    let both = if self.transposes { [of_b, of_a.transposed()] } else { [of_a.transposed(), of_b] };
                    Inputs::Scaled(both.map(|scales| InputScales::new(scales, number)))
                }
                (_, Some(layout)) => Inputs::Weights(layout.entry(first_row(layout.weights.cols, factors[1], number))),
                _ => Inputs::Plain,
            };
            let entry = Entry { plan: self, library, product: batch.get(number), inputs, triangle: batch.triangle };
            let scalars = entry.product.scalars;
            entry.run(threads, workers, &|origin, shape, acc| {
                batch.epilogue(library, Block { entry: number, origin, shape }, scalars, acc);
            });
        };
        let entries = problem.c.batch.entries();
        if self.shares_entries {
            threads.parallel_for(self.workers, entries, &|own| own.for_each(|it| run_entry(it, Threads::Caller, 1)));
        } else {
            (0..entries).for_each(|number| run_entry(number, threads, self.workers));
        }
    }
}

impl Entry<'_> {
    /// Passes the origin, the shape and the accumulators of each block of C to the `epilogue`.
    ///
    /// # Safety
    /// The inputs must be valid to read, and this thread hold a reservation.
    unsafe fn run(
        &self,
        threads: Threads<'_>,
        workers: usize,
        epilogue: &(dyn Fn([usize; 2], [usize; 2], Matrix) + Sync),
    ) {
        let (plan, [m, n, _], uses_inputs) = (self.plan, self.product.lens, self.product.scalars.uses_x());
        for (first, rows) in chunks(m, plan.slab_rows) {
            Workspace::Rows.with_buffer(Slab::bytes(plan, rows), |buffer| {
                let slab = Slab::new(self, buffer, first..first + rows);
                if uses_inputs {
                    slab.pack(threads, workers);
                }
                let (grid, triangle) =
                    (Grid { shape: [rows, n], block: plan.block }, self.triangle.map(|it| it.skip([first as u64, 0])));
                threads.parallel_for(workers, grid.len(), &|tasks| {
                    let pitch = padded(plan.block[1].next_multiple_of(TILE_LEN) * size_of::<f32>());
                    Workspace::Accumulators.with_buffer(plan.padded_rows(plan.block[0]) * pitch, |buffer| {
                        let acc = Matrix::rows_at(buffer, ElementType::F32, pitch);
                        for block @ Block { origin: [row, col], shape, .. } in
                            grid.blocks(tasks.clone()).filter(|it| !it.is_outside(triangle))
                        {
                            if uses_inputs {
                                PanelBuffer::with(|panel| self.accumulate(&slab, block, panel, acc));
                            }
                            epilogue([first + row, col], shape, acc);
                        }
                    });
                });
            });
        }
    }

    /// Sets `acc` to a `block` of the product of a `slab`. These are the loops over k and over B's columns.
    ///
    /// # Safety
    /// The slab must be packed, and `acc` have room for the block in whole tiles.
    unsafe fn accumulate(&self, slab: &Slab<'_>, block: Block, buffer: PanelBuffer, acc: Matrix) {
        let (plan, Block { origin: [row, col], shape: [rows, cols], .. }) = (self.plan, block);
        let (nr, a_exponent) = (self.library.tile_of(plan.unit)[1], slab.least_exponent());
        // Once accumulators may be subnormal, they must not pass through such a unit again.
        let b_exponents = [const { Cell::new(u8::MAX) }; MAX_COLS / TILE_LEN];
        for (number, (pc, kb)) in chunks(plan.depth, plan.kc).enumerate() {
            for ((jr, nb), b_exponent) in chunks(cols, nr).zip(&b_exponents) {
                let next = match (jr + nb < cols, pc + kb < plan.depth) {
                    (true, _) => [pc, col + jr + nb],
                    (false, true) => [pc + kb, col],
                    (false, false) => [0, col + cols],
                };
                let (b, runs, upcoming) = self.panel(buffer, [[pc, col + jr], next], [rows, kb, nb], b_exponent);
                let unit = match plan.unit {
                    Unit::Pairs | Unit::PairTiles if !stay_normal([a_exponent, b_exponent.get()]) => Unit::WidenedPairs,
                    unit => unit,
                };
                let args = BlockArgs {
                    a: slab.row(number, row),
                    a_pitch: plan.row_pitch,
                    a_scales: plan.row_bytes(),
                    b,
                    runs,
                    c: acc.at(0, jr),
                    c_pitch: acc.row_stride as usize,
                    rows: plan.padded_rows(rows),
                    words: kb / unit.word_len(),
                    adds: pc > 0,
                    upcoming,
                };
                self.library.multiply(unit, &args);
            }
        }
    }
}
