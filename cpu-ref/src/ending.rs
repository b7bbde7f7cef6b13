//! The way from a block's terms to C, with whatever is fused: the bias, the activation and stochastic rounding.

use oxgemm_core::c64;
use oxgemm_core::dither::Dither;
use oxgemm_core::epilogue::Weights;
use oxgemm_core::fusion::Fusion;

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
pub unsafe fn finish(library: Library, fusion: &Fusion<'_>, block: Block, sum: Mixture) {
    if fusion.bias.is_none() && fusion.activation.is_none() && fusion.dither.is_none() {
        add(library, sum);
    } else {
        through_tiles(library, fusion, block, &sum);
    }
}

/// # Safety
/// As for [`finish`].
unsafe fn through_tiles(library: Library, fusion: &Fusion<'_>, block: Block, sum: &Mixture) {
    let (Block { plane, corner, shape: [rows, cols] }, scalar) = (block, sum.c.element.scalar());
    let bias = fusion.bias.as_ref().map(|bias| Matrix::entry(bias, plane).skip(corner[0], corner[1]));
    let (size, elements) = (scalar.size() as usize, TILE_BYTES / scalar.size() as usize);
    let width = even_piece(cols, elements / rows.min(16), 16).min(cols);
    Workspace::Terms.lend(TILE_BYTES, |room| {
        for (row, rows) in pieces(rows, elements / width) {
            for (col, cols) in pieces(cols, width) {
                let (tile, shape) = (Matrix::rows_at(room, scalar, cols * size), [rows, cols]);
                let mix = |terms, weights, c| add(library, Mixture { terms, weights, c, shape, streams: false });
                mix(sum.terms.map(|term| term.skip(row, col)), sum.weights, tile);
                if let Some(bias) = bias {
                    mix([tile, bias.skip(row, col)], Weights { alpha: c64::ONE, beta: c64::ONE }, tile);
                }
                let first = [plane, (corner[0] + row) as u64, (corner[1] + col) as u64];
                let (activation, dither) = (fusion.activation, fusion.dither.map(|dither| seeded(dither).skip(first)));
                (library.of(sum.c.element).polish)(&Results { sums: room, shape, activation, dither });
                mix([tile, tile], UNWEIGHTED, sum.c.skip(row, col));
            }
        }
    });
}

/// `dither`, with any stored seed added.
///
/// # Safety
/// That must be valid to read.
pub unsafe fn seeded(dither: Dither) -> Dither {
    std::ptr::with_exposed_provenance::<u64>(dither.stored_seed as usize)
        .as_ref()
        .map_or(dither, |&seed| dither.seeded(seed))
}
