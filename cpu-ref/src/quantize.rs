//! The work that writes 8-bit matrices: quantising, and copies.

use std::fmt;

use oxgemm_core::epilogue::{scale_for, scaled_down};
use oxgemm_core::problem::{Blocks, Problem, Scales};
use oxgemm_core::{ElementType, Quantized, with_quantized};

use crate::grid::{Block, Grid};
use crate::kernels::Library;
use crate::matrix::{Matrix, chunks};
use crate::runtime::threads::Threads;

/// The most elements that are widened at a time, and the most blocks across a task.
const PIECE: usize = 1024;
/// About the elements in a task, unless a block has more. They stay in the cache from one pass to the next.
const TASK: usize = 1 << 15;

/// How the work is partitioned: into tasks that are a row of whole blocks, or several such rows.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    grid: Grid,
    /// The rows and columns of a block.
    block: [usize; 2],
    pub workers: usize,
}

/// Calls `visit` on each piece of `x` that lies in one row and one block of `width`, with its block, its place and its
/// values.
///
/// # Safety
/// `x` must be readable, and have that `shape`.
unsafe fn for_each_piece(
    library: Library,
    x: Matrix,
    [rows, cols]: [usize; 2],
    width: usize,
    mut visit: impl FnMut(usize, [usize; 2], &[f32]),
) {
    // Packing may write a cache line past the end.
    let mut wide = [0.0f32; PIECE + 16];
    for (row, (first, len)) in (0..rows).flat_map(|row| chunks(cols, PIECE).map(move |chunk| (row, chunk))) {
        let to = Matrix::rows_at(wide.as_mut_ptr().cast(), ElementType::F32, size_of_val(&wide));
        library.pack(x.skip(row, first), to, [1, len]);
        let (mut block, mut col) = (first / width, first);
        while col < first + len {
            let end = ((block + 1) * width).min(first + len);
            visit(block, [row, col], &wide[col - first..end - first]);
            (block, col) = (block + 1, end);
        }
    }
}

/// Quantises one row of blocks of that `width`, which make up that `shape`.
///
/// # Safety
/// `x` must be readable and the others writable, `values` hold `Q`, and the blocks be at most a [`PIECE`].
unsafe fn quantize<Q: Quantized>(library: Library, [x, values, scales]: [Matrix; 3], shape: [usize; 2], width: usize) {
    let mut table = [0u32; PIECE];
    let table = &mut table[..shape[1].div_ceil(width)];
    // Magnitudes are compared as bits, so a NaN beats all.
    for_each_piece(library, x, shape, width, |block, _, piece| {
        table[block] = piece.iter().map(|value| value.abs().to_bits()).fold(table[block], u32::max);
    });
    for (block, word) in table.iter_mut().enumerate() {
        *word = scale_for::<Q>(*word).to_bits();
        scales.at(0, block).cast::<u32>().write(*word);
    }
    for_each_piece(library, x, shape, width, |block, [row, first], piece| {
        let bytes = piece.iter().map(|&value| Q::round_saturating(scaled_down(value, f32::from_bits(table[block]))));
        if values.has_contiguous_rows() {
            let to = values.at(row, first);
            bytes.enumerate().for_each(|(col, byte)| to.add(col).write(byte));
        } else {
            bytes.enumerate().for_each(|(col, byte)| values.at(row, first + col).write(byte));
        }
    });
}

/// # Safety
/// `from` must be readable and `to` writable, and both hold bytes and have that `shape`.
unsafe fn copy(from: Matrix, to: Matrix, [rows, cols]: [usize; 2]) {
    for row in 0..rows {
        if from.has_contiguous_rows() && to.has_contiguous_rows() {
            to.at(row, 0).copy_from_nonoverlapping(from.at(row, 0), cols);
        } else {
            (0..cols).for_each(|col| to.at(row, col).write(from.at(row, col).read()));
        }
    }
}

impl Plan {
    pub fn new(problem: &Problem<'_>, threads: Threads<'_>) -> Self {
        let (shape, entries) = (problem.c.shape(), problem.c.batch.entries());
        // A copy can be cut anywhere.
        let blocks = problem.scales[0].map_or([Blocks::SINGLES, Blocks::of(TASK as u64)], |scales| scales.blocks);
        let (block @ [rows, cols], shape) =
            ([0, 1].map(|axis| blocks[axis].len.min(shape[axis]) as usize), shape.map(|len| len as usize));
        // A narrow task would use little of each cache line.
        let width = (cols * (TASK / (rows * cols)).clamp(64usize.div_ceil(cols), PIECE)).min(shape[1]);
        let grid = Grid { shape, block: [(rows * (TASK / (rows * width)).max(1)).min(shape[0]), width] };
        let cycles = problem.c.elements() as f64 * if problem.scales[0].is_some() { 2.0 } else { 0.2 };
        Self { grid, block, workers: (threads.count_for(cycles) as u64).min(entries * grid.len()) as usize }
    }

    /// # Safety
    /// As for [`crate::Plan::run`]. The scales must be as C is.
    pub unsafe fn run(&self, problem: &Problem<'_>, library: Library, threads: Threads<'_>) {
        let (Some(x), [height, width]) = (&problem.a, self.block) else { unreachable!("8-bit values have a source") };
        threads.parallel_for(self.workers, problem.c.batch.entries() * self.grid.len(), &|tasks| {
            for Block { entry, origin: [row, col], shape } in self.grid.blocks(tasks) {
                let [x, values] = [x, &problem.c].map(|operand| Matrix::entry(operand, entry).skip(row, col));
                let Some(Scales { operand, .. }) = &problem.scales[0] else {
                    copy(x, values, shape);
                    continue;
                };
                for (first, rows) in chunks(shape[0], height) {
                    let scales = Matrix::entry(operand, entry).skip((row + first) / height, col / width);
                    let matrices = [x.skip(first, 0), values.skip(first, 0), scales];
                    with_quantized!(values.element, quantize(library, matrices, [rows, shape[1]], width));
                }
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{} blocks", self.grid.block[0], self.grid.block[1])
    }
}
