//! The loop nest of every type: blocks of k, of A's rows and of B's columns, and strips of those rows, around a [`Sweep`].

use oxgemm_core::c64;

use super::blocked::{Blocked, NEAR};
use super::lookahead::Lookahead;
use super::panels::Panels;
use super::relief::Turns;
use super::sweep::Sweep;
use crate::kernels::{Kernels, Library, Tile};
use crate::matrix::{even_piece, pieces};
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::runtime::workspace::Workspace;
use crate::simd::CACHE_LINE;

/// The panels of A in a strip that threads can share. With fewer, the lookahead would not fetch A.
const STRIP_PANELS: usize = 3;
/// Each strip of a block has a bit that says whether it is packed.
const MOST_STRIPS: usize = u32::BITS as usize;

/// How the loops cut one task's product.
pub struct Nest {
    library: Library,
    kernels: &'static Kernels,
    product: Product,
    sweep: Sweep,
    /// Those of A and of B, if they are packed.
    panels: [Option<Panels>; 2],
    /// The rows, columns and values of k in a block.
    block: [usize; 3],
    /// The rows in a strip.
    strip: usize,
    /// As in [`Tile`].
    ahead: isize,
    looks_ahead: bool,
}

impl Nest {
    /// A block is one strip, unless the product `is_shared`.
    pub fn new(library: Library, blocked: &Blocked, product: &Product, is_shared: bool) -> Self {
        let (&Product { a, b, lens: [m, n, _], .. }, scalar) = (product, product.c.element);
        let (&Blocked { depth, packs: [packs_a, packs_b], whole_depth }, caches) = (blocked, Caches::get());
        let (kernels, size) = (library.of(if packs_b { scalar } else { b.element }), scalar.size() as usize);
        let (mut sweep, [_, width]) = (Sweep::in_place(kernels, product), kernels.tile());
        // Either way, packing A needs no transpose.
        let lay_out = if a.has_contiguous_rows() { Panels::along_k } else { Panels::across };
        let panels = [
            packs_a.then(|| lay_out(a.transposed(), sweep.height, depth)),
            packs_b.then(|| Panels::across(b, width, depth)),
        ];
        sweep.panel_pitches = [0, 1].map(|i| panels[i].map_or(sweep.panel_pitches[i], |own| own.pitch as isize));

        let cols = even_piece(n, blocked.most_cols(product), width).min(n);
        let b_bytes = panels[1].map_or(0, |own| own.bytes(cols));
        // Packed rows are kept for each further block of B. With just one, they need not leave the caches.
        let a_room = if cols < n { Workspace::Panels.most_bytes() - b_bytes } else { caches.second / 8 };
        let rows = panels[0].map_or(m, |own| even_piece(m, a_room / own.pitch * sweep.height, sweep.height).min(m));
        let strip_panels = STRIP_PANELS.max(rows.div_ceil(MOST_STRIPS * sweep.height));
        let strip = if is_shared { even_piece(rows, strip_panels * sweep.height, sweep.height) } else { rows };

        let is_streamed = !packs_b && b.row_stride.unsigned_abs() > NEAR;
        let looks_ahead = !is_streamed && m.saturating_mul(n.saturating_add(whole_depth)) > caches.second / 2 / size;
        let ahead = match (packs_b, is_streamed) {
            (true, _) => (8 * width * size) as isize,
            (false, true) => 8 * CACHE_LINE as isize,
            (false, false) if caches.streams_want_hints => b.row_stride * depth as isize,
            (false, false) => 0,
        };
        let block = [rows, cols, depth];
        Self { library, kernels, product: *product, sweep, panels, block, strip, ahead, looks_ahead }
    }

    /// The sweeps that make up the product: one for each strip of each block.
    pub fn sweeps(&self) -> usize {
        let ([m, n, k], [rows, cols, depth]) = (self.product.lens, self.block);
        let strips: usize = pieces(m, rows).map(|(_, own)| own.div_ceil(self.strip)).sum();
        strips * n.div_ceil(cols) * k.div_ceil(depth)
    }

    /// Makes the sweeps that `turns` grants, and packs what they need in this thread's own memory.
    ///
    /// # Safety
    /// During those turns the product's elements must be valid to use. Its C must be contiguous rows of sums.
    pub unsafe fn run(&self, mut turns: Turns<'_>) {
        let (&Self { library, product, panels, block: [rows, cols, depth], .. }, [m, n, k]) = (self, self.product.lens);
        let [a_bytes, b_bytes] = [0, 1].map(|i| panels[i].map_or(0, |own| own.bytes(self.block[i])));
        Workspace::Panels.lend(a_bytes + b_bytes, |room| {
            for (first, own_depth) in pieces(k, depth) {
                turns.go_deeper();
                let mut packed_col = None;
                for (top, own_rows) in pieces(m, rows) {
                    let mut packed_strips = 0u32;
                    for (col, own_cols) in pieces(n, cols) {
                        for (number, (row, height)) in pieces(own_rows, self.strip).enumerate() {
                            let Some(turn) = turns.next() else { continue };
                            let mut part = product.part([top + row, col, first], [height, own_cols, own_depth]);
                            if let Some(a) = panels[0].map(|own| own.at(room.add(b_bytes + own.bytes(row)))) {
                                if packed_strips >> number & 1 == 0 {
                                    a.pack(library, part.a.transposed(), [own_depth, height]);
                                }
                                (part.a, packed_strips) = (a.first.transposed(), packed_strips | 1 << number);
                            }
                            if let Some(b) = panels[1].map(|own| own.at(room)) {
                                if packed_col != Some(col) {
                                    b.pack(library, part.b, [own_depth, own_cols]);
                                }
                                (part.b, packed_col) = (b.first, Some(col));
                            }
                            part.scalars.beta = if first == 0 { part.scalars.beta } else { c64::ONE };
                            turn.take(|| self.multiply(&part));
                        }
                    }
                }
            }
        });
    }

    /// # Safety
    /// As for [`Sweep::run`].
    unsafe fn multiply(&self, part: &Product) {
        let (Self { sweep, kernels, .. }, first) = (self, Tile::first(part, self.ahead));
        if self.looks_ahead {
            let mut lookahead = Lookahead::new(sweep, part, kernels.tile()[1], self.panels[0].is_some());
            sweep.run(kernels, first, |tile, col| lookahead.assign(tile, col));
        } else {
            sweep.run(kernels, first, |_, _| {});
        }
    }
}
