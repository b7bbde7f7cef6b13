//! A block of an input, packed as the micro-panels that the microkernel takes one at a time.

use crate::kernels::{Library, PackArgs};
use crate::matrix::{Matrix, chunks};
use crate::runtime::workspace::padded;
use crate::simd::CACHE_LINE;

/// The panels of B or of Aᵀ, so that k runs down the rows.
#[derive(Clone, Copy)]
pub struct Panels {
    pub first: Matrix,
    /// The columns of each.
    width: usize,
    /// The bytes from one to the next.
    pub pitch: usize,
}

impl Panels {
    /// Panels of `input`, `kc` deep and as yet without memory. Rows are contiguous, or columns if `col_major`.
    pub fn new(input: Matrix, width: usize, kc: usize, col_major: bool) -> Self {
        let (scalar, size) = (input.element.scalar(), input.element.scalar().size() as usize);
        let (lines, line_bytes) = if col_major { (width, padded(kc * size)) } else { (kc, width * size) };
        let first = Matrix { conjugate: input.conjugate, ..Matrix::rows_at(std::ptr::null_mut(), scalar, line_bytes) };
        // Packing may write a vector past a panel's end.
        let pitch = (lines * line_bytes).next_multiple_of(CACHE_LINE) + CACHE_LINE;
        Self { first: if col_major { first.transposed() } else { first }, width, pitch }
    }

    /// The memory for so many `cols`.
    pub fn bytes(&self, cols: usize) -> usize {
        cols.div_ceil(self.width) * self.pitch
    }

    /// The same panels in the memory at `ptr`.
    pub fn at(&self, ptr: *mut u8) -> Self {
        Self { first: Matrix { ptr, ..self.first }, ..*self }
    }

    /// Fills the panels from a `block` of that shape.
    ///
    /// # Safety
    /// Its elements must be valid to read, and the panels have their [memory](Panels::bytes).
    pub unsafe fn pack(&self, library: Library, block: Matrix, shape @ [kc, cols]: [usize; 2]) {
        if self.first.has_contiguous_rows() {
            let Self { first: to, width, pitch: panel_pitch } = *self;
            return library.pack_panels(&PackArgs { from: block, to, shape, width, panel_pitch });
        }
        for (panel, (col, len)) in chunks(cols, self.width).enumerate() {
            let to = self.at(self.first.ptr.add(panel * self.pitch)).first;
            library.pack(block.skip(0, col).transposed(), to.transposed(), [len, kc]);
        }
    }
}
