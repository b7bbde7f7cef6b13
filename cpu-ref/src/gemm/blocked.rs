//! The blocks that a product is cut into, and which of its inputs are packed.
//!
//! A block of B stays in the second-level cache. An input is packed only where that pays: the microkernel reads contiguous
//! rows of A where they lie, and B too if few rows of A use it.

use super::nest::Nest;
use super::relief::{Board, Turns};
use crate::kernels::Library;
use crate::matrix::even_piece;
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::simd::CACHE_LINE;

/// Lines at most this many bytes apart are as good as packed.
pub const NEAR: usize = 512;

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
    pub whole_depth: usize,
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

    /// Computes `product`, with help from other threads if there is a `board`.
    ///
    /// # Safety
    /// The product's elements must be valid to use, and its C contiguous rows of sums.
    pub unsafe fn run(&self, library: Library, product: &Product, board: Option<&Board>) {
        let nest = Nest::new(library, self, product, board.is_some());
        match board {
            Some(board) => board.lead(nest),
            None => nest.run(Turns::default()),
        }
    }
}
