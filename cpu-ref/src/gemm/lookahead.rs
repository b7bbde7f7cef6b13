//! What a sweep's tiles bring into the caches for later: the next tile of C, and between them the next panel of A.

use super::sweep::Sweep;
use crate::kernels::{Errands, Tile};
use crate::product::Product;
use crate::simd::CACHE_LINE;

/// The most cache lines of A in one go. More would hold up the tile's own loads.
const MOST_LINES: usize = 8;

/// Hands out the errands of one sweep.
pub struct Lookahead {
    /// The columns of a tile, and of the sweep.
    width: usize,
    cols: usize,
    /// The bytes from one tile of C to the next one across, and from one row of tiles to the next.
    c_steps: [isize; 2],
    /// Where the next row of tiles starts in C.
    c_below: *mut u8,
    last: Errands,
    /// What the next row of tiles fetches of A, and the bytes from there to what the one after does.
    panel: *mut u8,
    panel_pitch: isize,
}

impl Lookahead {
    /// For a sweep over `block`, with tiles `width` wide.
    pub fn new(sweep: &Sweep, block: &Product, width: usize, packs_a: bool) -> Self {
        let (&Product { a, lens: [m, n, depth], .. }, height) = (block, sweep.height);
        let row_bytes = depth * block.c.element.size() as usize;
        // A packed panel of columns is contiguous. Columns in place are so as a whole block, and then the next block is due.
        let a_pitch = if a.has_contiguous_rows() { a.row_stride } else { row_bytes as isize };
        let (panel, panel_pitch) = match m > 2 * height && (packs_a || a.has_contiguous_rows()) {
            true => (a.corner.wrapping_offset(sweep.panel_pitches[0]), sweep.panel_pitches[0]),
            false => (a.at(0, depth), a_pitch.wrapping_mul(height as isize)),
        };
        let a_lines = row_bytes.div_ceil(CACHE_LINE * (n / width).max(1)).min(MOST_LINES);
        let c_steps = [block.c.col_stride * width as isize, block.c.row_stride.wrapping_mul(height as isize)];
        Self {
            width,
            cols: n,
            c_steps,
            c_below: block.c.corner,
            last: Errands { c: panel, a: panel, a_lines, a_pitch },
            panel,
            panel_pitch,
        }
    }

    /// Gives errands to `tile`, which has `col` columns of the sweep before it.
    #[inline(always)]
    pub fn assign(&mut self, tile: &mut Tile, col: usize) {
        if col == 0 {
            self.c_below = tile.c.wrapping_offset(self.c_steps[1]);
            (self.last.a, self.panel) = (self.panel, self.panel.wrapping_offset(self.panel_pitch));
        } else {
            self.last.a = self.last.a.wrapping_add(self.last.a_lines * CACHE_LINE);
        }
        self.last.c = if col + self.width < self.cols { tile.c.wrapping_offset(self.c_steps[0]) } else { self.c_below };
        tile.errands = Some(self.last);
    }
}
