//! The loops around the [`Macrokernel`], for every type: over blocks of k, of A's rows and of B's columns.
//!
//! C is row-major, so A and B swap the roles that BLIS gives them. For stealing, blocks are cut into strips of rows.

use std::ops::Range;

use oxgemm_core::c64;
use oxgemm_core::problem::Trapezoid;

use super::blocking::{Blocking, NEAR_PITCH};
use super::claims::Claims;
use super::macrokernel::Macrokernel;
use super::pack::Panels;
use super::prefetch::Prefetcher;
use crate::epilogue::axpby_within;
use crate::kernels::{AxpbyArgs, Kernels, Library, MicroTile};
use crate::matrix::{Matrix, chunks, even_chunk};
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;

/// The panels of A in a strip. With fewer, the [`Prefetcher`] would not fetch the next panel.
const STRIP_PANELS: usize = 3;
/// Each strip of a block has a bit that says whether it is packed.
const MAX_STRIPS: usize = u32::BITS as usize;

/// How the loops cut one task's product.
pub struct Loops {
    library: Library,
    kernels: &'static Kernels,
    product: Product,
    macrokernel: Macrokernel,
    /// Those of A and of B, if they are packed.
    panels: [Option<Panels>; 2],
    /// `mc`, `nc` and `kc`.
    block: [usize; 3],
    /// The rows in a strip.
    strip_rows: usize,
    /// As in [`MicroTile`].
    prefetch_offset: isize,
    /// Whether tiles also prefetch A and C for later ones.
    prefetches: bool,
    triangle: Option<Trapezoid>,
}

impl Loops {
    /// A block is one strip, unless the product `is_shared`.
    pub fn new(library: Library, blocking: &Blocking, product: &Product, is_shared: bool) -> Self {
        let (&Product { a, b, lens: [m, n, _], .. }, scalar) = (product, product.c.element.scalar());
        let (&Blocking { kc, packs: [packs_a, packs_b], whole_k, triangle }, caches) = (blocking, Caches::get());
        let (kernels, size) = (library.of(if packs_b { scalar } else { b.element }), scalar.size() as usize);
        let mut macrokernel = Macrokernel::in_place(kernels, product);
        let Macrokernel { mr, panel_pitches } = macrokernel;
        let [_, nr] = kernels.tile();
        // A's panels keep its orientation, so that packing it needs no transpose.
        let panels = [
            packs_a.then(|| Panels::new(a.transposed(), mr, kc, a.has_contiguous_rows())),
            packs_b.then(|| Panels::new(b, nr, kc, false)),
        ];
        macrokernel.panel_pitches = [0, 1].map(|i| panels[i].map_or(panel_pitches[i], |input| input.pitch as isize));

        let nc = even_chunk(n, blocking.max_nc(product), nr).min(n);
        let b_bytes = panels[1].map_or(0, |input| input.bytes(nc));
        // Packed rows are kept for each further block of B. With just one, they need not leave the caches.
        let a_budget = if nc < n { Workspace::Panels.max_bytes() - b_bytes } else { caches.l2 / 8 };
        let mc = panels[0].map_or(m, |input| even_chunk(m, a_budget / input.pitch * mr, mr).min(m));
        let strip_panels = STRIP_PANELS.max(mc.div_ceil(MAX_STRIPS * mr));
        let strip_rows = if is_shared { even_chunk(mc, strip_panels * mr, mr) } else { mc };

        let is_streamed = !packs_b && b.row_stride.unsigned_abs() > NEAR_PITCH;
        // A short tile has no steps to spread them over.
        let prefetches = kc >= 32 && !is_streamed && m.saturating_mul(n.saturating_add(whole_k)) > caches.l2 / 2 / size;
        let prefetch_offset = match (packs_b, is_streamed) {
            (true, _) => (8 * nr * size) as isize,
            (false, true) => 8 * CACHE_LINE as isize,
            (false, false) if caches.streams_need_prefetch => b.row_stride * kc as isize,
            (false, false) => 0,
        };
        let (product, block) = (*product, [mc, nc, kc]);
        Self {
            library,
            kernels,
            product,
            macrokernel,
            panels,
            block,
            strip_rows,
            prefetch_offset,
            prefetches,
            triangle,
        }
    }

    /// The calls of the macrokernel that make up the product: one for each strip of each block.
    pub fn steps(&self) -> usize {
        let ([m, n, k], [mc, nc, kc]) = (self.product.lens, self.block);
        let strips: usize = chunks(m, mc).map(|(_, mb)| mb.div_ceil(self.strip_rows)).sum();
        strips * n.div_ceil(nc) * k.div_ceil(kc)
    }

    /// Runs the steps that `claims` grants, and packs what they need in this thread's own memory.
    ///
    /// # Safety
    /// During those steps the product's elements must be valid to use. C must have contiguous rows of the accumulator
    /// type, unless the product is [shallow](Blocking::is_shallow).
    pub unsafe fn run(&self, mut claims: Claims<'_>) {
        let (&Self { library, product, panels, block: [mc, nc, kc], .. }, [m, n, k]) = (self, self.product.lens);
        let [a_bytes, b_bytes] = [0, 1].map(|i| panels[i].map_or(0, |input| input.bytes(self.block[i])));
        Workspace::Panels.with_buffer(a_bytes + b_bytes, |buffer| {
            for (pc, kb) in chunks(k, kc) {
                claims.start_k_block();
                let mut packed_jc = None;
                for (ic, mb) in chunks(m, mc) {
                    let mut packed_strips = 0u32;
                    for (jc, nb) in chunks(n, nc) {
                        for (strip, (row, rows)) in chunks(mb, self.strip_rows).enumerate() {
                            let Some(claim) = claims.next() else { continue };
                            let triangle = self.triangle.map(|it| it.skip([(ic + row) as u64, jc as u64]));
                            if triangle.is_some_and(|it| it.misses([rows as u64, nb as u64])) {
                                claim.run(|| {});
                                continue;
                            }
                            let mut block = product.block([ic + row, jc, pc], [rows, nb, kb]);
                            if let Some(a) = panels[0].map(|input| input.at(buffer.add(b_bytes + input.bytes(row)))) {
                                if packed_strips >> strip & 1 == 0 {
                                    a.pack(library, block.a.transposed(), [kb, rows]);
                                }
                                (block.a, packed_strips) = (a.first.transposed(), packed_strips | 1 << strip);
                            }
                            if let Some(b) = panels[1].map(|input| input.at(buffer)) {
                                if packed_jc != Some(jc) {
                                    b.pack(library, block.b, [kb, nb]);
                                }
                                (block.b, packed_jc) = (b.first, Some(jc));
                            }
                            block.scalars.beta = if pc == 0 { block.scalars.beta } else { c64::ONE };
                            claim.run(|| {
                                triangle.map_or_else(|| self.multiply(&block), |it| self.multiply_within(&block, it))
                            });
                        }
                    }
                }
            }
        });
    }

    /// Some `rows` and `cols` of a `block`. The rows must start a panel, and the columns either do or lie in one.
    fn part(&self, block: &Product, rows: Range<usize>, cols: Range<usize>) -> Product {
        let (Macrokernel { mr, panel_pitches: [a_pitch, b_pitch] }, [_, nr]) = (self.macrokernel, self.kernels.tile());
        let (a, b) =
            (block.a.nth(rows.start / mr, a_pitch), block.b.nth(cols.start / nr, b_pitch).skip(0, cols.start % nr));
        Product {
            a,
            b,
            c: block.c.skip(rows.start, cols.start),
            lens: [rows.len(), cols.len(), block.lens[2]],
            ..*block
        }
    }

    /// Computes what a `trapezoid` has of a `block`. Tiles on the diagonal go through a buffer.
    ///
    /// # Safety
    /// As for [`Loops::multiply`].
    unsafe fn multiply_within(&self, block: &Product, trapezoid: Trapezoid) {
        let ([m, n, _], [_, nr], lanes) = (block.lens, self.kernels.tile(), self.kernels.lanes);
        let cols_in = |row: usize| {
            let Range { start, end } = trapezoid.cols_in(row as u64, n as u64);
            start as usize..end as usize
        };
        let mut whole_rows: Option<Range<usize>> = None;
        for (row, rows) in chunks(m, self.macrokernel.mr) {
            let (top, bottom) = (cols_in(row), cols_in(row + rows - 1));
            let (common, any) = (
                top.start.max(bottom.start)..top.end.min(bottom.end),
                top.start.min(bottom.start)..top.end.max(bottom.end),
            );
            if common.len() == n {
                whole_rows = Some(whole_rows.map_or(row, |it| it.start)..row + rows);
                continue;
            }
            let whole =
                common.start.next_multiple_of(nr).min(n)..if common.end == n { n } else { common.end / nr * nr };
            if !whole.is_empty() {
                self.multiply(&self.part(block, row..row + rows, whole.clone()));
            }
            for first in
                (any.start / nr * nr..any.end).step_by(nr).filter(|first| !any.is_empty() && !whole.contains(first))
            {
                let cols =
                    first.max(any.start / lanes * lanes)..(first + nr).min(any.end.next_multiple_of(lanes)).min(n);
                let own = trapezoid.skip([row as u64, cols.start as u64]);
                self.multiply_through_l1(&self.part(block, row..row + rows, cols), Some(own));
            }
        }
        if let Some(rows) = whole_rows {
            self.multiply(&self.part(block, rows, 0..n));
        }
    }

    /// # Safety
    /// As for [`Macrokernel::run`], but the C of a shallow product may have any type and strides.
    unsafe fn multiply(&self, block: &Product) {
        let (Self { macrokernel, kernels, .. }, first) = (self, MicroTile::first(block, self.prefetch_offset));
        if !block.c.has_accumulator_rows() {
            self.multiply_through_l1(block, None);
        } else if self.prefetches {
            let mut prefetcher = Prefetcher::new(macrokernel, block, kernels.tile()[1], self.panels[0].is_some());
            macrokernel.run(kernels, first, |tile, jr| prefetcher.assign(tile, jr));
        } else {
            macrokernel.run(kernels, first, |_, _| {});
        }
    }

    /// Computes some tiles at a time in a buffer, and writes to C what any `trapezoid` has of them.
    ///
    /// # Safety
    /// As for [`Macrokernel::run`], but C may have any type and strides.
    unsafe fn multiply_through_l1(&self, block: &Product, trapezoid: Option<Trapezoid>) {
        const BYTES: usize = 16 << 10;
        let (Self { macrokernel, kernels, .. }, [m, n, _]) = (self, block.lens);
        let (scalar, mr, nr) = (block.c.element.scalar(), macrokernel.mr, kernels.tile()[1]);
        let (size, least_rows) = (scalar.size() as usize, if block.c.is_column_major() { m.min(32) } else { mr });
        let width = if n <= nr { n } else { even_chunk(n, BYTES / size / least_rows, nr).min(n) };
        let pitch = padded(width * size);
        let height =
            if m <= mr { m } else { even_chunk(m, (BYTES / pitch).max(least_rows.next_multiple_of(mr)), mr).min(m) };
        let is_on_stack = height * pitch <= Workspace::STACK_BYTES;
        assert!(is_on_stack || !cfg!(feature = "assertions"), "the task may hold the heap's accumulators");
        Workspace::Accumulators.with_buffer(height * pitch, |buffer| {
            let acc = Matrix::rows_at(buffer, scalar, pitch);
            for (row, rows) in chunks(m, height) {
                for (col, cols) in chunks(n, width) {
                    let part @ Product { c, scalars, .. } = self.part(block, row..row + rows, col..col + cols);
                    macrokernel.run(
                        kernels,
                        MicroTile::first(&part.accumulated_in(acc), self.prefetch_offset),
                        |_, _| {},
                    );
                    let own = trapezoid.map(|it| it.skip([row as u64, col as u64]));
                    axpby_within(self.library, own, AxpbyArgs::new([acc, c], scalars, c, [rows, cols]));
                }
            }
        });
    }
}
