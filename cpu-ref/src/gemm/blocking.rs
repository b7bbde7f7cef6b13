//! The cache block sizes of a product, and which of its inputs are packed.
//!
//! A block of B stays in L2. An input is packed only where that pays: the microkernel reads contiguous rows of A in
//! place, and B too if few rows of A use it.

use oxgemm_core::problem::Trapezoid;

use crate::kernels::Library;
use crate::matrix::even_chunk;
use crate::product::Product;
use crate::runtime::caches::Caches;
use crate::simd::CACHE_LINE;

/// Rows or columns at most this many bytes apart are as good as packed.
pub const NEAR_PITCH: usize = 512;

/// Wider blocks gain nothing, and their panels' padding would add up.
pub const MAX_NC: usize = 4096;

/// With more values of k than this, the accumulators' way through L2 hardly counts.
const MAX_SHALLOW_DEPTH: usize = 64;

/// The bytes in one way of L1.
const L1_WAY: usize = 4096;

/// The distant rows of B that are read side by side. The processor prefetches each, and all may share a cache set.
const STREAMS: usize = 8;

/// Block sizes that follow from the whole product's shape, so that threads never change the order of accumulation.
#[derive(Clone, Copy, Debug)]
pub struct Blocking {
    /// The values of k in a block.
    pub kc: usize,
    /// Whether A and B are packed.
    pub packs: [bool; 2],
    /// All of k. If that is long the inputs come from memory, however short a task's slice of it is.
    pub whole_k: usize,
    /// The part of a task's C that is computed.
    pub triangle: Option<Trapezoid>,
}

impl Blocking {
    pub fn new(library: Library, product: &Product) -> Self {
        let &Product { a, b, lens: [m, n, k], .. } = product;
        let Caches { l1, l2, streams_need_prefetch, .. } = Caches::get();
        let (size, [mr, nr]) = (a.element.scalar().size() as usize, library.of(a.element).tile());
        let [a_pitch, b_pitch] = [a.col_stride, b.row_stride].map(isize::unsigned_abs);
        // Rows a multiple of a way apart share a set of L1, and may leave B too few of its ways.
        let conflicts = a.row_stride % L1_WAY as isize == 0 && mr + 2 >= l1 / L1_WAY && m.min(n) >= 512;
        let packs_a = !a.has_accumulator_type()
            || if a.has_contiguous_rows() {
                conflicts
            } else {
                // Each panel of B reads the same lines of A again, which must lie in many of L1's sets.
                let is_far = a_pitch > NEAR_PITCH && k > 2 * STREAMS;
                n > 4 * nr || (is_far && (n > 2 * nr || a_pitch.is_multiple_of(NEAR_PITCH)))
            };
        let packs_b = !b.has_contiguous_rows() || m > mr * if b_pitch <= NEAR_PITCH { 8 } else { 3 };

        // Deep blocks visit C less often, and wide ones A, which matters less once that is packed.
        let square = (l2 / 2 / size).isqrt();
        let max_kc = match packs_b {
            true if packs_a || !a.has_contiguous_rows() => square * 3 / 2,
            true => square.max(l2 / 2 / size / n.next_multiple_of(nr)),
            // Without software prefetch, memory is only fast in long runs.
            false if b_pitch <= NEAR_PITCH && !streams_need_prefetch && !packs_a => (l2 / 8 / b_pitch.max(1)).min(1024),
            false if b_pitch <= NEAR_PITCH => (l1 / 8 / b_pitch.max(1)).clamp(32, square),
            false if b_pitch.is_multiple_of(L1_WAY / 4) => STREAMS,
            false if k.saturating_mul(b_pitch) <= l2 => 6 * STREAMS,
            false if m > mr => 2 * STREAMS,
            false => STREAMS,
        };
        let kc = even_chunk(k, max_kc, (CACHE_LINE / size).min(max_kc)).min(k);
        Self { kc, packs: [packs_a, packs_b], whole_k: k, triangle: None }
    }

    /// Whether k is so short that accumulators must not leave L1 on their way to C.
    pub fn is_shallow(&self) -> bool {
        self.whole_k <= self.kc.min(MAX_SHALLOW_DEPTH)
    }

    /// The most columns in a block of B. One that is not packed must stay in L1 for the next panel of A.
    pub fn max_nc(&self, product: &Product) -> usize {
        let bytes = if self.packs[1] { Caches::get().l2 / 2 } else { Caches::get().l1 };
        (bytes / (self.kc * product.a.element.scalar().size() as usize)).min(MAX_NC)
    }
}
