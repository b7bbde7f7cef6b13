//! Products whose inputs are decoded to `f32` one by one: [`scaled`] 8-bit ones, and [`weights`], that cannot be
//! [interleaved](super::interleaved).

use std::fmt;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::weights::StoredWeights;

use super::batch::Batch;
use super::scaled::{self, InputScales};
use super::{DECODED_BLOCK, weights};
use crate::grid::{Block, Grid};
use crate::kernels::Library;
use crate::matrix::{Matrix, even_chunk};
use crate::runtime::threads::Threads;
use crate::runtime::workspace::{Workspace, padded};
use crate::weights::first_row;

/// How such a product is partitioned.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    grid: Grid,
    pub workers: usize,
}

impl Plan {
    pub fn new(problem: &Problem<'_>, library: Library, threads: Threads<'_>) -> Self {
        let (shape, entries) = (problem.c.shape().map(|len| len as usize), problem.c.batch.entries());
        let grid =
            Grid { shape, block: [0, 1].map(|axis| even_chunk(shape[axis], DECODED_BLOCK[axis], 16).min(shape[axis])) };
        let decoding = grid.block.map(|len| 2.0 / len as f64).iter().sum::<f64>();
        let cycles = problem.work() as f64 * (1.0 / library.multiply_adds(ElementType::F32) + decoding);
        Self { grid, workers: (threads.count_for(cycles) as u64).min(entries * grid.len()) as usize }
    }

    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(&self, problem: &Problem<'_>, inputs: [&Operand<'_>; 2], library: Library, threads: Threads<'_>) {
        let batch = Batch::new(problem, inputs, false);
        threads.parallel_for(self.workers, problem.c.batch.entries() * self.grid.len(), &|tasks| {
            for block @ Block { entry, origin: [row, col], shape: [m, n] } in
                self.grid.blocks(tasks).filter(|it| !it.is_outside(batch.triangle))
            {
                let (product, pitch) = (batch.get(entry), padded(n * size_of::<f32>()));
                let task = product.block([row, col, 0], [m, n, product.lens[2]]);
                Workspace::Accumulators.with_buffer(m * pitch, |buffer| {
                    let acc = Matrix::rows_at(buffer, ElementType::F32, pitch);
                    match (problem.scales, problem.weights) {
                        _ if !task.scalars.uses_x() => {}
                        ([Some(of_a), Some(of_b)], _) => {
                            let scales = [of_a.transposed(), of_b].map(|scales| InputScales::new(scales, entry));
                            scaled::accumulate(library, &task, scales, block.origin, acc);
                        }
                        (_, Some(StoredWeights::Source(source))) => {
                            let first = first_row(source.cols, inputs[1], entry) + col as u64;
                            weights::accumulate(library, &task, source, first, acc);
                        }
                        _ => unreachable!("8-bit inputs have scales, and other weights other plans"),
                    }
                    batch.epilogue(library, block, task.scalars, acc);
                });
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tiles of decoded inputs, {}×{} blocks", self.grid.block[0], self.grid.block[1])
    }
}
