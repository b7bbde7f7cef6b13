//! The way from a block's terms to C, with whatever is fused: the bias, the activation and stochastic rounding.

use oxgemm_core::c64;
use oxgemm_core::epilogue::{Axpby, RngCounter};
use oxgemm_core::problem::Problem;

use crate::geam::add;
use crate::grid::Block;
use crate::kernels::{Library, Mixture, Results};
use crate::matrix::{Matrix, even_piece, pieces};
use crate::product::UNWEIGHTED;
use crate::runtime::workspace::Workspace;

/// The results that take all the steps together, so that they stay in the first-level cache.
const TILE_BYTES: usize = 16 << 10;

/// Sets a `block` of C to `sum`, whose matrices start at its corner, after the steps of `fusion`.
///
/// # Safety
/// As for [`add`]. Any bias and stored seed must be valid to read.
#[inline]
pub unsafe fn finish(library: Library, problem: &Problem<'_>, block: Block, sum: Mixture) {
    if problem.bias.is_none() && problem.post_ops.activation.is_none() && problem.post_ops.rng.is_none() {
        add(library, sum);
    } else {
        through_tiles(library, problem, block, &sum);
    }
}

/// # Safety
/// As for [`finish`].
unsafe fn through_tiles(library: Library, problem: &Problem<'_>, block: Block, sum: &Mixture) {
    let (Block { plane, corner, shape: [rows, cols] }, scalar) = (block, sum.c.element.scalar());
    let bias = problem.bias.as_ref().map(|bias| Matrix::entry(bias, plane).skip(corner[0], corner[1]));
    let (size, elements) = (scalar.size() as usize, TILE_BYTES / scalar.size() as usize);
    let width = even_piece(cols, elements / rows.min(16), 16).min(cols);
    Workspace::Terms.lend(TILE_BYTES, |room| {
        for (row, rows) in pieces(rows, elements / width) {
            for (col, cols) in pieces(cols, width) {
                let (tile, shape) = (Matrix::rows_at(room, scalar, cols * size), [rows, cols]);
                let mix = |terms, scalars, c| add(library, Mixture { terms, scalars, c, shape, streams: false });
                mix(sum.terms.map(|term| term.skip(row, col)), sum.scalars, tile);
                if let Some(bias) = bias {
                    mix([tile, bias.skip(row, col)], Axpby { alpha: c64::ONE, beta: c64::ONE }, tile);
                }
                let first = [plane, (corner[0] + row) as u64, (corner[1] + col) as u64];
                let (activation, rng) =
                    (problem.post_ops.activation, problem.post_ops.rng.map(|rng| seeded(rng).skip(first)));
                (library.of(sum.c.element).polish)(&Results { sums: room, shape, activation, rng });
                mix([tile, tile], UNWEIGHTED, sum.c.skip(row, col));
            }
        }
    });
}

/// `rng`, with any stored seed added.
///
/// # Safety
/// That must be valid to read.
pub unsafe fn seeded(rng: RngCounter) -> RngCounter {
    std::ptr::with_exposed_provenance::<u64>(rng.stored_seed as usize).as_ref().map_or(rng, |&seed| rng.seeded(seed))
}
