//! The two loops around the microkernel. A panel of A's rows stays near while all of B's panels pass it.

use crate::kernels::{Kernels, Tile};
use crate::matrix::pieces;
use crate::product::Product;

/// How the microkernel goes over a block of a product.
pub struct Sweep {
    /// The rows in a panel of A.
    pub height: usize,
    /// The bytes from one panel to the next, in A and in B.
    pub panel_pitches: [isize; 2],
}

impl Sweep {
    /// For inputs that are not packed.
    #[inline(always)]
    pub fn in_place(kernels: &Kernels, product: &Product) -> Self {
        let ([m, n, _], [_, width]) = (product.lens, kernels.tile());
        let most = kernels.rows[kernels.vectors_in(n)];
        // A tile with few rows has too few sums to keep the multipliers busy.
        let height = if most < m && m < 2 * most { m.div_ceil(2) } else { most };
        let (a, b) = (product.a.row_stride, product.b.col_stride);
        Self { height, panel_pitches: [a.wrapping_mul(height as isize), b.wrapping_mul(width as isize)] }
    }

    /// Computes all of `tile`'s product, from its corners on. `before` sees each tile, and the columns to its left.
    ///
    /// # Safety
    /// As for [`Tile`], with `kernels` those of B's type. The height must suit the product's widest tile.
    #[inline(always)]
    pub unsafe fn run(&self, kernels: &Kernels, mut tile: Tile, mut before: impl FnMut(&mut Tile, usize)) {
        let (product, [_, width], [_, b, c]) = (&*tile.product, kernels.tile(), [tile.a, tile.b, tile.c]);
        let [m, n, _] = product.lens;
        for (row, rows) in pieces(m, self.height) {
            (tile.b, tile.c) = (b, c.wrapping_offset(product.c.row_stride.wrapping_mul(row as isize)));
            let mut col = 0;
            while n - col >= width {
                before(&mut tile, col);
                kernels.outer[kernels.vectors][rows - 1](&tile);
                tile.b = tile.b.wrapping_offset(self.panel_pitches[1]);
                (tile.c, col) = (tile.c.wrapping_offset(product.c.col_stride * width as isize), col + width);
            }
            // The last panel may have whole vectors, and then part of one.
            while col < n {
                let vectors = kernels.vectors_in(n - col);
                before(&mut tile, col);
                kernels.outer[vectors][rows - 1](&tile);
                let cols = vectors.max(1) * kernels.lanes;
                tile.b = tile.b.wrapping_offset(product.b.col_stride * cols as isize);
                (tile.c, col) = (tile.c.wrapping_offset(product.c.col_stride * cols as isize), col + cols);
            }
            tile.a = tile.a.wrapping_offset(self.panel_pitches[0]);
        }
    }
}
