//! Products, cut into tasks: a block of C, or for a deep product a part of k too.
//!
//! Only the blocks depend on the number of threads, and they change no element's arithmetic.

mod blocked;
mod dots;
mod entries;
mod lookahead;
mod method;
mod nest;
mod panels;
mod relief;
mod small;
mod sweep;
mod tasks;

use std::fmt;

use oxgemm_core::c64;
use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Operand, Problem};

use self::entries::{Entries, shape_of};
use self::method::Method;
pub use self::method::multiply_small;
use self::relief::Board;
use self::tasks::{MOST_WAVES, block, parts, sums_bytes, welcomes_help};
use crate::geam;
use crate::grid::{Block, Grid};
use crate::kernels::{Library, Mixture};
use crate::matrix::Matrix;
use crate::product::Product;
use crate::runtime::threads::Threads;
use crate::runtime::workspace::Workspace;

/// How a product is computed and shared out.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Whether the rest is for `Cᵀ = Bᵀ·Aᵀ`.
    transposes: bool,
    method: Method,
    grid: Grid,
    /// The parts that k is split into, and the values in each but the last.
    parts: usize,
    part_depth: usize,
    /// Whether threads that have run out of tasks join the others.
    is_helped: bool,
    pub workers: usize,
    pub needs_heap: bool,
}

impl Plan {
    pub fn new(problem: &Problem<'_>, inputs: [&Operand<'_>; 2], library: Library, threads: Threads<'_>) -> Self {
        let (product, entries) = (shape_of(problem, inputs), problem.c.batch.entries());
        let (method, transposes) = Method::choose(library, &product);
        let product = if transposes { product.transposed() } else { product };
        let ([m, n, k], element) = (product.lens, product.a.element);

        let lanes = library.of(element).lanes as f64 / if element.is_complex() { 2.0 } else { 1.0 };
        let bytes = (m as f64 + n as f64) * k as f64 * f64::from(element.size())
            + m as f64 * n as f64 * f64::from(element.size());
        let clocks = problem.work() as f64 / (2.0 * lanes) + entries as f64 * (bytes / 16.0 + 30.0);
        if Product::is_small(product.lens.map(|len| len as u64)) {
            let grid = Grid { shape: [m, n], block: [m, n] };
            let workers = if entries == 1 { 1 } else { (threads.worth(clocks) as u64).min(entries) as usize };
            let needs_heap = method.needs_heap(&product, problem.is_fused());
            return Self { transposes, method, grid, parts: 1, part_depth: k, is_helped: false, workers, needs_heap };
        }
        let workers = threads.worth(clocks);
        let part_depth = k.div_ceil(parts(method, &product, entries)).next_multiple_of(64);
        let parts = k.div_ceil(part_depth);
        let (planes, is_helped) = (entries * parts as u64, welcomes_help(method, clocks, workers));
        let block = block(library, method, &product, problem.is_fused(), is_helped, planes, workers);
        let grid = Grid { shape: [m, n], block };
        let is_helped = is_helped && planes * grid.len() <= MOST_WAVES * workers as u64;
        let workers = (workers as u64).min(planes * grid.len()) as usize;
        Self { transposes, method, grid, parts, part_depth, is_helped, workers, needs_heap: true }
    }

    /// Has the workers `compute` each block of so many `planes`.
    fn share(&self, threads: Threads<'_>, planes: u64, compute: impl Fn(Block, Option<&Board>) + Sync) {
        let tasks = planes * self.grid.len();
        let board = self.is_helped.then(|| Board::new(tasks as usize)).flatten();
        let work = |own| self.grid.blocks(own).for_each(|block| compute(block, board.as_ref()));
        threads.share_and_then(self.workers, tasks, &work, &|| board.iter().for_each(Board::help));
    }

    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(&self, problem: &Problem<'_>, inputs: [&Operand<'_>; 2], library: Library, threads: Threads<'_>) {
        let (entries, count) = (Entries::new(problem, inputs, self.transposes), problem.c.batch.entries());
        if self.parts > 1 {
            return self.run_in_parts(&entries, count, library, threads);
        }
        let (Entries { first, strides, .. }, is_fused) = (&entries, problem.is_fused());
        let is_plain =
            !is_fused && first.scalars.uses_x() && first.c.is_rows_of_sums() && small::copies(first) == [false; 2];
        if let (Method::Small, Some(strides), true) = (self.method, strides, is_plain) {
            return threads.share(self.workers, count, &|own| small::run_batch(library, first, *strides, own));
        }
        self.share(threads, count, |block @ Block { plane, corner: [row, col], shape: [rows, cols] }, board| {
            let product = entries.get(plane);
            let own = product.part([row, col, 0], [rows, cols, product.lens[2]]);
            if !own.scalars.uses_x() {
                entries.finish(library, block, own.scalars, own.c);
            } else if is_fused {
                self.method.with_sums(library, &own, board, |sums| entries.finish(library, block, own.scalars, sums));
            } else {
                self.method.run(library, &own, board);
            }
        });
    }

    /// Keeps each part's sums apart, and then adds them in order.
    ///
    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn run_in_parts(&self, entries: &Entries<'_, '_>, count: u64, library: Library, threads: Threads<'_>) {
        let (Product { lens: [m, n, k], c, .. }, parts) = (entries.first, self.parts as u64);
        let planes = (count * parts) as usize;
        Workspace::Parts.lend(planes * sums_bytes(&entries.first, [m, n]), |room| {
            let all = Matrix::rows_at(room, c.element.scalar(), sums_bytes(&entries.first, [1, n]));
            self.share(threads, count * parts, |Block { plane, corner: [row, col], shape: [rows, cols] }, board| {
                let (product, first) = (entries.get(plane / parts), (plane % parts) as usize * self.part_depth);
                if product.scalars.uses_x() {
                    let own = product.part([row, col, first], [rows, cols, self.part_depth.min(k - first)]);
                    self.method.sum(library, &own, board, all.skip(plane as usize * m + row, col));
                }
            });
            for entry in 0..count {
                let (scalars, sums) = (entries.get(entry).scalars, all.skip((entry * parts) as usize * m, 0));
                for part in (1..self.parts).filter(|_| scalars.uses_x()) {
                    let (terms, scalars) = ([sums, sums.skip(part * m, 0)], Axpby { alpha: c64::ONE, beta: c64::ONE });
                    geam::add(library, Mixture { terms, scalars, c: sums, shape: [m, n], streams: false });
                }
                entries.finish(library, Block { plane: entry, corner: [0; 2], shape: [m, n] }, scalars, sums);
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, grid: Grid { block: [rows, cols], .. }, .. } = self;
        write!(f, "{method}, {rows}×{cols} blocks")?;
        if self.transposes {
            f.write_str(" of the transpose")?;
        }
        if self.parts > 1 {
            write!(f, ", k in {} parts", self.parts)?;
        }
        Ok(())
    }
}
