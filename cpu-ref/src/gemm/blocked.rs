//! The loop nest of every type: blocks of k, of A's rows and of B's columns, around a [`Sweep`].
//!
//! A block of B stays in the second-level cache. An input is packed only where that pays: the microkernel reads contiguous
//! rows of A where they lie, and B too if few rows of A use it.

use oxgemm_core::c64;

use super::lookahead::Lookahead;
use super::panels::Panels;
use super::sweep::Sweep;
use crate::caches::Caches;
use crate::kernels::{Library, Tile};
use crate::matrix::{even_piece, pieces};
use crate::product::Product;
use crate::simd::CACHE_LINE;
use crate::workspace::Workspace;

/// Lines at most this many bytes apart are as good as packed.
const NEAR: usize = 512;

/// Wider blocks gain nothing, and their panels' padding would add up.
pub const MOST_COLS: usize = 4096;

/// The bytes in one way of a first-level cache.
const PAGE: usize = 4096;

/// The distant rows of B that are read side by side. The processor prefetches each, and all may share a set of the cache.
const STREAMS: usize = 8;

/// What follows from a product's own shape. So it is the same for any number of threads, and with it the order of each sum.
#[derive(Clone, Copy, Debug)]
pub struct Blocked {
    /// The values of k in a block.
    pub depth: usize,
    /// Whether A and B are packed.
    pub packs: [bool; 2],
    /// All of k. If that is long the inputs come from memory, however short a task's part of it is.
    whole_depth: usize,
}

impl Blocked {
    pub fn new(library: Library, product: &Product) -> Self {
        let (&Product { a, b, lens: [m, n, k], .. }, Caches { first, second, streams_want_hints, .. }) =
            (product, Caches::get());
        let (size, [height, width]) = (a.element.scalar().size() as usize, library.of(a.element).tile());
        let [a_pitch, b_pitch] = [a.col_stride, b.row_stride].map(isize::unsigned_abs);
        // Rows whole pages apart share a set of the first-level cache, and may leave B too few of its ways.
        let crowds = a.row_stride % PAGE as isize == 0 && height + 2 >= first / PAGE && m.min(n) >= 512;
        let packs_a = !a.is_wide() || if a.has_contiguous_rows() { crowds } else { a_pitch > NEAR || n > 4 * width };
        let packs_b = !b.has_contiguous_rows() || m > height * if b_pitch <= NEAR { 8 } else { 2 };

        // Deep blocks visit C less often, and wide ones A, which matters less once that is packed.
        let square = (second / 2 / size).isqrt();
        let most = match packs_b {
            true if packs_a || !a.has_contiguous_rows() => square * 3 / 2,
            true => square.max(second / 2 / size / n.next_multiple_of(width)),
            // Without hints, memory is only fast in long runs.
            false if b_pitch <= NEAR && !streams_want_hints && !packs_a => (second / 8 / b_pitch.max(1)).min(1024),
            false if b_pitch <= NEAR => (first / 8 / b_pitch.max(1)).clamp(32, square),
            false => STREAMS,
        };
        Self {
            depth: even_piece(k, most, (CACHE_LINE / size).min(most)).min(k),
            packs: [packs_a, packs_b],
            whole_depth: k,
        }
    }

    /// The most columns in a block of B. One that is not packed must stay near for the next panel of A.
    pub fn most_cols(&self, product: &Product) -> usize {
        let bytes = if self.packs[1] { Caches::get().second / 2 } else { Caches::get().first };
        (bytes / (self.depth * product.a.element.scalar().size() as usize)).min(MOST_COLS)
    }

    /// # Safety
    /// The product's elements must be valid to use, and its C contiguous rows of sums.
    pub unsafe fn run(&self, library: Library, product: &Product) {
        let (&Product { a, b, lens: [m, n, k], .. }, scalar) = (product, product.c.element);
        let (kernels, size) = (library.of(if self.packs[1] { scalar } else { b.element }), scalar.size() as usize);
        let (mut sweep, [_, width], caches) = (Sweep::in_place(kernels, product), kernels.tile(), Caches::get());
        // Either way, packing A needs no transpose.
        let lay_out = if a.has_contiguous_rows() { Panels::along_k } else { Panels::across };
        let a_panels = lay_out(a.transposed(), sweep.height, self.depth);
        let b_panels = Panels::across(b, width, self.depth);

        let cols = even_piece(n, self.most_cols(product), width).min(n);
        let b_bytes = if self.packs[1] { b_panels.bytes(cols) } else { 0 };
        // Packed rows are kept for each further block of B. With just one, they need not leave the caches.
        let a_room = if cols < n { Workspace::Panels.most_bytes() - b_bytes } else { caches.second / 8 };
        let rows =
            if self.packs[0] { even_piece(m, a_room / a_panels.pitch * sweep.height, sweep.height).min(m) } else { m };
        let a_bytes = if self.packs[0] { a_panels.bytes(rows) } else { 0 };
        for (i, panels) in [&a_panels, &b_panels].into_iter().enumerate().filter(|&(i, _)| self.packs[i]) {
            sweep.panel_pitches[i] = panels.pitch as isize;
        }

        let is_streamed = !self.packs[1] && b.row_stride.unsigned_abs() > NEAR;
        let looks_ahead =
            !is_streamed && m.saturating_mul(n.saturating_add(self.whole_depth)) > caches.second / 2 / size;
        let ahead = match (self.packs[1], is_streamed) {
            (true, _) => (8 * width * size) as isize,
            (false, true) => 8 * CACHE_LINE as isize,
            (false, false) if caches.streams_want_hints => b.row_stride * self.depth as isize,
            (false, false) => 0,
        };
        Workspace::Panels.lend(a_bytes + b_bytes, |room| {
            let (a_panels, b_panels) = (a_panels.at(room.add(b_bytes)), b_panels.at(room));
            for (first, depth) in pieces(k, self.depth) {
                for (row, own_rows) in pieces(m, rows) {
                    for (col, own_cols) in pieces(n, cols) {
                        let mut block = product.part([row, col, first], [own_rows, own_cols, depth]);
                        if self.packs[0] && col == 0 {
                            a_panels.pack(library, block.a.transposed(), [depth, own_rows]);
                        }
                        if self.packs[1] && (row == 0 || cols < n) {
                            b_panels.pack(library, block.b, [depth, own_cols]);
                        }
                        block.a = if self.packs[0] { a_panels.first.transposed() } else { block.a };
                        block.b = if self.packs[1] { b_panels.first } else { block.b };
                        block.weights.beta = if first == 0 { block.weights.beta } else { c64::ONE };
                        if looks_ahead {
                            let mut lookahead = Lookahead::new(&sweep, &block, width, self.packs[0]);
                            sweep.run(kernels, Tile::first(&block, ahead), |tile, col| lookahead.assign(tile, col));
                        } else {
                            sweep.run(kernels, Tile::first(&block, ahead), |_, _| {});
                        }
                    }
                }
            }
        });
    }
}
