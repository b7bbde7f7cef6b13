//! Decodes the rows of weights that a list names.

use std::fmt;
use std::mem::MaybeUninit;

use oxgemm_core::ElementType;
use oxgemm_core::problem::{Operand, Problem};
use oxgemm_core::weights::StoredWeights;

use super::layout::PanelLayout;
use super::{decode, first_row};
use crate::epilogue::axpby;
use crate::grid::{Block, Grid};
use crate::kernels::interleaved::{DecodeArgs, Decoded, MAX_WORDS, TILE_LEN};
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::{Matrix, chunks};
use crate::product::UNSCALED;
use crate::runtime::threads::Threads;
use crate::runtime::workspace::Workspace;

/// The weights of a source in a task.
const PIECE: usize = 1024;

/// Number `place` of an entry of a `list`, or of its only entry.
///
/// # Safety
/// It must be one row of `u32` in host memory, which has that number.
pub unsafe fn listed(list: &Operand<'_>, entry: u64, place: u64) -> u32 {
    Matrix::entry(list, entry % list.batch.entries()).at(0, place as usize).cast::<u32>().read()
}

/// Sets `to` to a `row` of interleaved weights. It decodes 16 rows, in vectors, which is as quick as one alone.
///
/// # Safety
/// They must have that row, and `to` have a number for each of its columns.
unsafe fn decode_interleaved(library: Library, layout: &PanelLayout, row: u64, to: &mut [f32]) {
    let (entry, row) = (layout.entry(row), (row % layout.weights.entry_rows) as usize);
    let (first_row, lane) = (row - row % TILE_LEN, row % TILE_LEN);
    // Its runs have at least 16 columns, and two lines of scales.
    let mut lines = MaybeUninit::<[[f32; TILE_LEN]; MAX_WORDS + MAX_WORDS / 8]>::uninit();
    let lines = lines.as_mut_ptr().cast::<[f32; TILE_LEN]>();
    for (first, len) in chunks(layout.depth, MAX_WORDS) {
        let places = [[first_row, first], [first_row, first + len]];
        let ((from, runs), words) = (entry.part(places, TILE_LEN), layout.words(len));
        let runs = library.decode_scales(runs, &from, words, lines.add(MAX_WORDS).cast());
        library.decode(&DecodeArgs { from, runs, words, to: lines.cast(), decoded: Decoded::Singles });
        for place in first..to.len().min(first + len) {
            to[entry.order.col_at(place as u64) as usize] = (*lines.add(place - first))[lane];
        }
    }
}

/// How the work is partitioned: into rows, or pieces of them if they are in their source.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    grid: Grid,
    pub workers: usize,
    pub needs_heap: bool,
}

impl Plan {
    pub fn new(problem: &Problem<'_>, threads: Threads<'_>) -> Self {
        let shape = problem.c.shape().map(|len| len as usize);
        let width = if matches!(problem.weights, Some(StoredWeights::Interleaved(_))) { shape[1] } else { PIECE };
        let grid = Grid { shape, block: [1, width] };
        let tasks = problem.c.batch.entries() * grid.len();
        let workers = (threads.count_for(2.0 * problem.c.elements() as f64) as u64).min(tasks) as usize;
        Self { grid, workers, needs_heap: width * size_of::<f32>() > Workspace::STACK_BYTES }
    }

    /// # Safety
    /// As for [`crate::Plan::run`]. The rows in the list must exist.
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) {
        let (Some(stored), Some(weights), Some(list)) = (problem.weights, &problem.a, &problem.b) else {
            unreachable!("the CPU decodes listed rows of weights");
        };
        let bytes = self.grid.block[1] * size_of::<f32>();
        threads.parallel_for(self.workers, problem.c.batch.entries() * self.grid.len(), &|tasks| {
            Workspace::Accumulators.with_buffer(bytes, |buffer| {
                buffer.write_bytes(0, bytes);
                for Block { entry, origin: [place, col], shape } in self.grid.blocks(tasks.clone()) {
                    let row =
                        first_row(weights.cols.len, weights, entry) + u64::from(listed(list, entry, place as u64));
                    let piece = std::slice::from_raw_parts_mut(buffer.cast(), shape[1]);
                    match stored {
                        StoredWeights::Source(source) => decode(source, row, col as u64, piece),
                        StoredWeights::Interleaved(it) => {
                            decode_interleaved(library, &PanelLayout::new(it), row, piece)
                        }
                        StoredWeights::Tiles(_) => unreachable!("the CPU's weights have no tiles"),
                    }
                    let from = Matrix::rows_at(buffer, ElementType::F32, bytes);
                    let to = Matrix::entry(&problem.c, entry).skip(place, col);
                    axpby::run(library, AxpbyArgs::new([from; 2], UNSCALED, to, shape));
                }
            });
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pieces of {} weights", self.grid.block[1])
    }
}
