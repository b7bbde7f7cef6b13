//! Decodes the rows of weights that a list names.

use std::fmt;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::weights::StoredWeights;

use super::{decode, first_row};
use crate::epilogue::axpby;
use crate::grid::{Block, Grid};
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::Matrix;
use crate::product::UNSCALED;
use crate::runtime::threads::Threads;

/// The weights in a task.
const PIECE: usize = 1024;

/// Number `place` of an entry of a `list`, or of its only entry.
///
/// # Safety
/// It must be one row of `u32` in host memory, which has that number.
pub unsafe fn listed(list: &Operand<'_>, entry: u64, place: u64) -> u32 {
    Matrix::entry(list, entry % list.batch.entries()).at(0, place as usize).cast::<u32>().read()
}

/// How the work is partitioned: into pieces of rows.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    grid: Grid,
    pub workers: usize,
}

impl Plan {
    pub fn new(problem: &Problem<'_>, threads: Threads<'_>) -> Self {
        let grid = Grid { shape: problem.c.shape().map(|len| len as usize), block: [1, PIECE] };
        let tasks = problem.c.batch.entries() * grid.len();
        Self { grid, workers: (threads.count_for(2.0 * problem.c.elements() as f64) as u64).min(tasks) as usize }
    }

    /// # Safety
    /// As for [`crate::Plan::run`]. The rows in the list must exist.
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) {
        let (Some(StoredWeights::Source(source)), Some(weights), Some(list)) =
            (problem.weights, &problem.a, &problem.b)
        else {
            unreachable!("the CPU decodes listed rows of a source");
        };
        threads.parallel_for(self.workers, problem.c.batch.entries() * self.grid.len(), &|tasks| {
            let mut piece = [0.0f32; PIECE];
            for Block { entry, origin: [place, col], shape } in self.grid.blocks(tasks) {
                let row = first_row(source, weights, entry) + u64::from(listed(list, entry, place as u64));
                decode(source, row, col as u64, &mut piece[..shape[1]]);
                let from = Matrix::rows_at(piece.as_mut_ptr().cast(), ElementType::F32, size_of_val(&piece));
                let to = Matrix::entry(&problem.c, entry).skip(place, col);
                axpby::run(library, AxpbyArgs::new([from; 2], UNSCALED, to, shape));
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pieces of {PIECE} weights")
    }
}
