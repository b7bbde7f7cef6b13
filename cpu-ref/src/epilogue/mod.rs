//! The epilogue: from a block's two terms to C, through the bias and the post-ops (activation, gate,
//! stochastic rounding).

pub mod axpby;

use oxgemm_core::epilogue::{PostOps, RngCounter, gate_steps};
use oxgemm_core::problem::{Problem, Trapezoid};

use crate::grid::Block;
use crate::kernels::{AxpbyArgs, Library, PostOpArgs};
use crate::matrix::{Matrix, chunks, even_chunk};
use crate::product::{SUM, UNSCALED};
use crate::runtime::workspace::Workspace;

/// The size of a tile that goes through all the fused steps before the next does, so that it stays in L1.
const TILE_BYTES: usize = 16 << 10;

/// Runs `problem`'s epilogue on what any triangle has of a `block` of C. The matrices of `args` start at the block's origin.
/// With a gate the block must have all of C's columns, and the first term all of the product's.
///
/// # Safety
/// As for [`axpby::run`]. Any bias and stored seed must be valid to read.
#[inline]
pub unsafe fn apply(library: Library, problem: &Problem<'_>, block: Block, args: AxpbyArgs) {
    let Some(triangle) = problem.triangle else { return apply_to_all(library, problem, block, args) };
    let [step, _] = steps_in_product(problem);
    for_rectangles(block.part_of(triangle), block.shape, |[row, col], shape| {
        let (terms, c) = ([args.terms[0].skip(row, col * step), args.terms[1].skip(row, col)], args.c.skip(row, col));
        let block = Block { origin: [block.origin[0] + row, block.origin[1] + col], shape, ..block };
        apply_to_all(library, problem, block, AxpbyArgs { terms, c, shape, ..args });
    });
}

/// Computes what a `trapezoid` has of `args`, or all if there is none.
///
/// # Safety
/// As for [`axpby::run`], for those elements.
pub unsafe fn axpby_within(library: Library, trapezoid: Option<Trapezoid>, args: AxpbyArgs) {
    let Some(trapezoid) = trapezoid else { return axpby::run(library, args) };
    for_rectangles(trapezoid, args.shape, |[row, col], shape| {
        let (terms, c) = (args.terms.map(|term| term.skip(row, col)), args.c.skip(row, col));
        axpby::run(library, AxpbyArgs { terms, c, shape, ..args });
    });
}

fn for_rectangles(trapezoid: Trapezoid, shape: [usize; 2], mut each: impl FnMut([usize; 2], [usize; 2])) {
    let narrow = |both: [u64; 2]| both.map(|it| it as usize);
    trapezoid.for_rectangles(shape.map(|len| len as u64), |origin, shape| each(narrow(origin), narrow(shape)));
}

/// The product's columns from one of C's to the next, and from a gate to its up projection.
fn steps_in_product(problem: &Problem<'_>) -> [usize; 2] {
    problem.post_ops.gate.map_or([1, 0], |gate| gate_steps(gate, problem.c.cols.len as usize))
}

/// # Safety
/// As for [`apply`].
#[inline]
unsafe fn apply_to_all(library: Library, problem: &Problem<'_>, block: Block, args: AxpbyArgs) {
    if problem.bias.is_none() && problem.post_ops == PostOps::default() {
        axpby::run(library, args);
    } else {
        apply_fused(library, problem, block, &args);
    }
}

/// # Safety
/// As for [`apply`].
unsafe fn apply_fused(library: Library, problem: &Problem<'_>, block: Block, args: &AxpbyArgs) {
    let (Block { entry, origin, shape: [rows, cols] }, scalar) = (block, args.c.element.scalar());
    let [step, apart] = steps_in_product(problem);
    let bias = problem.bias.as_ref().map(|bias| Matrix::entry(bias, entry).skip(origin[0], origin[1] * step));
    let (size, elements) = (scalar.size() as usize, TILE_BYTES / scalar.size() as usize);
    let (width, post_ops) = (even_chunk(cols, elements / rows.min(16), 16).min(cols), &problem.post_ops);
    let of_c = |matrix: Matrix, first: usize| Matrix {
        col_stride: matrix.col_stride * step as isize,
        ..matrix.skip(0, first)
    };
    Workspace::Terms.with_buffer(2 * TILE_BYTES, |buffer| {
        for (row, rows) in chunks(rows, elements / width) {
            for (col, cols) in chunks(cols, width) {
                let (tile, shape) = (Matrix::rows_at(buffer, scalar, cols * size), [rows, cols]);
                let up = Matrix { ptr: buffer.add(TILE_BYTES), ..tile };
                let combine = |terms, scalars, c| axpby::run(library, AxpbyArgs::new(terms, scalars, c, shape));
                for (tile, first) in [(tile, 0), (up, apart)].into_iter().take(1 + usize::from(apart > 0)) {
                    combine(args.terms.map(|term| of_c(term, first).skip(row, col)), args.scalars, tile);
                    if let Some(bias) = bias {
                        combine([tile, of_c(bias, first).skip(row, col)], SUM, tile);
                    }
                }
                let first = [entry, (origin[0] + row) as u64, (origin[1] + col) as u64];
                let post_ops = PostOps { rng: post_ops.rng.map(|rng| seeded(rng).skip(first)), ..*post_ops };
                (library.of(args.c.element).post_ops)(&PostOpArgs { tile: buffer, up: up.ptr, shape, post_ops });
                combine([tile, tile], UNSCALED, args.c.skip(row, col));
            }
        }
    });
}

/// `rng`, with any stored seed added.
///
/// # Safety
/// That seed must be valid to read.
pub unsafe fn seeded(rng: RngCounter) -> RngCounter {
    std::ptr::with_exposed_provenance::<u64>(rng.stored_seed as usize).as_ref().map_or(rng, |&seed| rng.seeded(seed))
}
