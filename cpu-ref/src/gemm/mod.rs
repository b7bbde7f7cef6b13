//! GEMM, partitioned into tasks: a block of C, and with split-K a slice of k.
//!
//! A large task runs `loops` around the `macrokernel`, which loops around the microkernel. Only the blocks of C depend
//! on the number of threads, and they change no element's arithmetic.

mod batch;
mod blocking;
mod claims;
mod cost;
pub mod decoded;
mod dot;
pub mod interleaved;
mod loops;
mod macrokernel;
mod method;
mod pack;
mod partition;
mod prefetch;
mod scaled;
pub mod small;
mod stealing;
mod strided;
mod tiny;
mod weights;

use std::fmt;

use oxgemm_core::problem::{Operand, Problem, Trapezoid};

use self::batch::{Batch, shape_of};
use self::method::Method;
pub use self::method::multiply_small;
use self::partition::{MAX_WAVES, accumulator_bytes, block, split_k, stealing_pays};
use self::stealing::WorkStealing;
pub use self::strided::StridedBatch;
use crate::entries::has_uniform_entries;
use crate::epilogue::axpby_within;
use crate::grid::{Block, Grid};
use crate::kernels::{AxpbyArgs, Library};
use crate::matrix::Matrix;
use crate::product::{Product, SUM};
use crate::runtime::threads::Threads;
use crate::runtime::workspace::Workspace;

/// The most rows and columns of a task whose inputs are decoded, and values of k in a run. The microkernel reads so short
/// rows of B in place.
const DECODED_BLOCK: [usize; 3] = [256, 128, 256];

/// How a product is computed and partitioned.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Whether the rest is for `Cᵀ = Bᵀ·Aᵀ`.
    transposes: bool,
    method: Method,
    grid: Grid,
    /// The slices that k is split into, and the length of each but the last.
    split_k: usize,
    slice_depth: usize,
    /// Whether threads that have run out of tasks steal from the others.
    steals: bool,
    /// Whether each entry has a lane of the vectors, in place of the `method`.
    is_lanewise: bool,
    /// Whether tasks accumulate in a buffer, for the whole epilogue.
    is_fused: bool,
    pub workers: usize,
    pub needs_heap: bool,
}

impl Plan {
    pub fn new(problem: &Problem<'_>, inputs: [&Operand<'_>; 2], library: Library, threads: Threads<'_>) -> Self {
        let (product, entries) = (shape_of(problem, inputs), problem.c.batch.entries());
        let (method, transposes) = Method::choose(library, &product, entries);
        let product = if transposes { product.transposed() } else { product };
        let ([m, n, k], element) = (product.lens, product.a.element);
        let is_fused =
            problem.has_fused_steps() || (problem.triangle.is_some() && !method.keeps_to_triangles(&product));

        let lanes = library.of(element).lanes as f64 / if element.is_complex() { 2.0 } else { 1.0 };
        let bytes = (m as f64 + n as f64) * k as f64 * f64::from(element.size())
            + m as f64 * n as f64 * f64::from(element.size());
        let cycles = problem.work() as f64 / (2.0 * lanes) + entries as f64 * (bytes / 16.0 + 30.0);
        if Product::is_small(product.lens.map(|len| len as u64)) {
            let grid = Grid { shape: [m, n], block: [m, n] };
            let workers = if entries == 1 { 1 } else { (threads.count_for(cycles) as u64).min(entries) as usize };
            let is_lanewise = entries > 1 && has_uniform_entries(problem) && tiny::suits(library, &product, entries);
            let needs_heap = entries > 1 || method.needs_heap(&product, is_fused);
            return Self {
                transposes,
                method,
                grid,
                split_k: 1,
                slice_depth: k,
                steals: false,
                is_lanewise,
                is_fused,
                workers,
                needs_heap,
            };
        }
        let workers = threads.count_for(cycles);
        let slice_depth = k.div_ceil(split_k(method, &product, entries)).next_multiple_of(64);
        let split_k = k.div_ceil(slice_depth);
        let (outputs, steals) = (entries * split_k as u64, stealing_pays(method, cycles, workers));
        // A triangle's tasks differ in length, and about half have nothing to do.
        let shares = if problem.triangle.is_some() && workers > 1 { 4 * workers } else { workers };
        let block = block(library, method, &product, is_fused, steals, outputs, shares);
        let grid = Grid { shape: [m, n], block };
        let steals = steals && outputs * grid.len() <= MAX_WAVES * workers as u64;
        let workers = (workers as u64).min(outputs * grid.len()) as usize;
        Self {
            transposes,
            method,
            grid,
            split_k,
            slice_depth,
            steals,
            is_lanewise: false,
            is_fused,
            workers,
            needs_heap: true,
        }
    }

    /// Has the workers `compute` each block of so many `outputs`: one matrix for each entry and slice of k.
    /// It gets the method for what the block has of any `triangle`.
    fn for_blocks(
        &self,
        threads: Threads<'_>,
        outputs: u64,
        triangle: Option<Trapezoid>,
        compute: impl Fn(Block, Method, Option<&WorkStealing>) + Sync,
    ) {
        let tasks = outputs * self.grid.len();
        let stealing = self.steals.then(|| WorkStealing::new(tasks as usize)).flatten();
        let work = |range| {
            for block in self.grid.blocks(range).filter(|block| !block.is_outside(triangle)) {
                compute(block, self.method.within(triangle.map(|it| block.part_of(it))), stealing.as_ref());
            }
        };
        threads.parallel_for_then(self.workers, tasks, &work, &|| stealing.iter().for_each(WorkStealing::steal));
    }

    /// # Safety
    /// As for [`crate::Plan::run`].
    pub unsafe fn run(&self, problem: &Problem<'_>, inputs: [&Operand<'_>; 2], library: Library, threads: Threads<'_>) {
        let (batch, count) = (Batch::new(problem, inputs, self.transposes), problem.c.batch.entries());
        if self.split_k > 1 {
            return self.run_split_k(&batch, count, library, threads);
        }
        let (Batch { first, strides, .. }, is_fused) = (&batch, self.is_fused);
        let is_small = Product::is_small(first.lens.map(|len| len as u64));
        if let Some(strides) = strides.filter(|_| is_small && !is_fused && first.scalars.uses_x() && count > 1) {
            let batch = StridedBatch { first: *first, strides };
            return threads.parallel_for(self.workers, count, &|entries| match self.is_lanewise {
                true => tiny::run(library, first, &strides, entries),
                false => batch.run(library, self.method, entries),
            });
        }
        self.for_blocks(threads, count, batch.triangle, |block, method, stealing| {
            let (product, [row, col], [rows, cols]) = (batch.get(block.entry), block.origin, block.shape);
            let task = product.block([row, col, 0], [rows, cols, product.lens[2]]);
            let epilogue = |acc| batch.epilogue(library, block, task.scalars, acc);
            if !task.scalars.uses_x() {
                epilogue(task.c);
            } else if is_fused {
                method.with_accumulators(library, &task, stealing, epilogue);
            } else {
                method.run(library, &task, stealing);
            }
        });
    }

    /// Accumulates each slice of k apart, and then reduces them in order.
    ///
    /// # Safety
    /// As for [`Plan::run`].
    unsafe fn run_split_k(&self, batch: &Batch<'_, '_>, count: u64, library: Library, threads: Threads<'_>) {
        let (Product { lens: [m, n, k], c, .. }, split_k) = (batch.first, self.split_k as u64);
        let outputs = (count * split_k) as usize;
        Workspace::SplitK.with_buffer(outputs * accumulator_bytes(&batch.first, [m, n]), |buffer| {
            let partials = Matrix::rows_at(buffer, c.element.scalar(), accumulator_bytes(&batch.first, [1, n]));
            self.for_blocks(threads, count * split_k, batch.triangle, |block, method, stealing| {
                let Block { entry, origin: [row, col], shape: [rows, cols] } = block;
                let (product, pc) = (batch.get(entry / split_k), (entry % split_k) as usize * self.slice_depth);
                if product.scalars.uses_x() {
                    let task = product.block([row, col, pc], [rows, cols, self.slice_depth.min(k - pc)]);
                    method.accumulate(library, &task, stealing, partials.skip(entry as usize * m + row, col));
                }
            });
            for entry in 0..count {
                let (scalars, acc) = (batch.get(entry).scalars, partials.skip((entry * split_k) as usize * m, 0));
                for slice in (1..self.split_k).filter(|_| scalars.uses_x()) {
                    axpby_within(
                        library,
                        batch.triangle,
                        AxpbyArgs::new([acc, acc.skip(slice * m, 0)], SUM, acc, [m, n]),
                    );
                }
                batch.epilogue(library, Block { entry, origin: [0; 2], shape: [m, n] }, scalars, acc);
            }
        });
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { method, grid: Grid { block: [rows, cols], .. }, .. } = self;
        if self.is_lanewise {
            return f.write_str("an entry in each lane");
        }
        write!(f, "{method}, {rows}×{cols} blocks")?;
        if self.transposes {
            f.write_str(" of the transpose")?;
        }
        if self.split_k > 1 {
            write!(f, ", k in {} parts", self.split_k)?;
        }
        Ok(())
    }
}
