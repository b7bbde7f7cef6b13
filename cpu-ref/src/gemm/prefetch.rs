//! What a macrokernel's tiles prefetch into L2: each the next tile of C, and a share of the next panel of A.

use super::macrokernel::Macrokernel;
use crate::kernels::{MicroTile, Prefetches};
use crate::product::Product;
use crate::simd::CACHE_LINE;

/// The most cache lines of A in one go. More would hold up the tile's own loads.
const MAX_LINES: usize = 8;

/// Assigns the prefetches of one call of the macrokernel.
pub struct Prefetcher {
    /// The columns of a tile, and of the block.
    nr: usize,
    cols: usize,
    /// The bytes from one tile of C to the next one across, and from one row of tiles to the next.
    c_steps: [isize; 2],
    /// Where the next row of tiles starts in C.
    c_below: *mut u8,
    last: Prefetches,
    /// What the next row of tiles fetches of A, and the bytes from there to what the one after does.
    panel: *mut u8,
    panel_pitch: isize,
}

impl Prefetcher {
    /// For `block`, with tiles `nr` wide.
    pub fn new(macrokernel: &Macrokernel, block: &Product, nr: usize, packs_a: bool) -> Self {
        let (&Product { a, lens: [m, n, kc], .. }, mr) = (block, macrokernel.mr);
        let row_bytes = kc * block.c.element.size() as usize;
        // A packed column-major panel is contiguous. In place, only a whole block is, so the next block is fetched.
        let a_pitch = if a.has_contiguous_rows() { a.row_stride } else { row_bytes as isize };
        let (panel, panel_pitch) = match m > 2 * mr && (packs_a || a.has_contiguous_rows()) {
            true => (a.ptr.wrapping_offset(macrokernel.panel_pitches[0]), macrokernel.panel_pitches[0]),
            false => (a.at(0, kc), a_pitch.wrapping_mul(mr as isize)),
        };
        let a_lines = row_bytes.div_ceil(CACHE_LINE * (n / nr).max(1)).min(MAX_LINES);
        let c_steps = [block.c.col_stride * nr as isize, block.c.row_stride.wrapping_mul(mr as isize)];
        let last = Prefetches { c: panel, a: panel, a_lines, a_pitch };
        Self { nr, cols: n, c_steps, c_below: block.c.ptr, last, panel, panel_pitch }
    }

    /// Sets the prefetches of `tile`, which starts at column `jr` of the block.
    #[inline(always)]
    pub fn assign(&mut self, tile: &mut MicroTile, jr: usize) {
        if jr == 0 {
            self.c_below = tile.c.wrapping_offset(self.c_steps[1]);
            (self.last.a, self.panel) = (self.panel, self.panel.wrapping_offset(self.panel_pitch));
        } else {
            self.last.a = self.last.a.wrapping_add(self.last.a_lines * CACHE_LINE);
        }
        self.last.c = if jr + self.nr < self.cols { tile.c.wrapping_offset(self.c_steps[0]) } else { self.c_below };
        tile.prefetches = Some(self.last);
    }
}
