//! The two loops around the microkernel. A panel of A stays in L1 while all of B's panels pass it.

use crate::kernels::{Kernels, MicroTile};
use crate::matrix::chunks;
use crate::product::Product;

/// How the macrokernel moves from panel to panel.
#[derive(Clone, Copy)]
pub struct Macrokernel {
    /// The rows in a panel of A.
    pub mr: usize,
    /// The bytes from one panel to the next, in A and in B.
    pub panel_pitches: [isize; 2],
}

impl Macrokernel {
    /// For inputs that are not packed.
    #[inline(always)]
    pub fn in_place(kernels: &Kernels, product: &Product) -> Self {
        let ([m, n, _], [_, nr]) = (product.lens, kernels.tile());
        let max = kernels.max_rows[kernels.vectors_in(n)];
        // A tile with few rows has too few accumulators to hide the latency of the multiply-adds.
        let mr = if max < m && m < 2 * max { m.div_ceil(2) } else { max };
        let (a, b) = (product.a.row_stride, product.b.col_stride);
        Self { mr, panel_pitches: [a.wrapping_mul(mr as isize), b.wrapping_mul(nr as isize)] }
    }

    /// Computes all of the product whose first tile is `tile`. `before` sees each tile, and its first column.
    ///
    /// # Safety
    /// As for [`MicroTile`], with `kernels` those of B's type. `mr` must suit the product's widest tile.
    #[inline(always)]
    pub unsafe fn run(&self, kernels: &Kernels, mut tile: MicroTile, mut before: impl FnMut(&mut MicroTile, usize)) {
        let (product, [_, nr], [_, b, c]) = (&*tile.product, kernels.tile(), [tile.a, tile.b, tile.c]);
        let [m, n, _] = product.lens;
        for (ir, rows) in chunks(m, self.mr) {
            (tile.b, tile.c) = (b, c.wrapping_offset(product.c.row_stride.wrapping_mul(ir as isize)));
            let mut jr = 0;
            while n - jr >= nr {
                before(&mut tile, jr);
                kernels.micro[kernels.vectors][rows - 1](&tile);
                tile.b = tile.b.wrapping_offset(self.panel_pitches[1]);
                (tile.c, jr) = (tile.c.wrapping_offset(product.c.col_stride * nr as isize), jr + nr);
            }
            // The last panel may have whole vectors, and then part of one.
            while jr < n {
                let vectors = kernels.vectors_in(n - jr);
                before(&mut tile, jr);
                kernels.micro[vectors][rows - 1](&tile);
                let cols = vectors.max(1) * kernels.lanes;
                tile.b = tile.b.wrapping_offset(product.b.col_stride * cols as isize);
                (tile.c, jr) = (tile.c.wrapping_offset(product.c.col_stride * cols as isize), jr + cols);
            }
            tile.a = tile.a.wrapping_offset(self.panel_pitches[0]);
        }
    }
}
