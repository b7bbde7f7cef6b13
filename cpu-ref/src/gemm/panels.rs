//! A block of an input, packed as the panels that the microkernel takes one at a time.

use crate::kernels::{Library, Transfer};
use crate::matrix::{Matrix, pieces};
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
    fn new(input: Matrix, first: Matrix, width: usize, bytes: usize) -> Self {
        // A copy may write a vector past a panel's end.
        let pitch = bytes.next_multiple_of(CACHE_LINE) + CACHE_LINE;
        Self { first: Matrix { conjugate: input.conjugate, ..first }, width, pitch }
    }

    /// Panels of `input` whose rows are contiguous. They lie nowhere yet.
    pub fn across(input: Matrix, width: usize, depth: usize) -> Self {
        let (scalar, row_bytes) = (input.element.scalar(), width * input.element.scalar().size() as usize);
        Self::new(input, Matrix::rows_at(std::ptr::null_mut(), scalar, row_bytes), width, depth * row_bytes)
    }

    /// As [`Panels::across`], but with contiguous columns.
    pub fn along_k(input: Matrix, width: usize, depth: usize) -> Self {
        let (scalar, col_bytes) = (input.element.scalar(), padded(depth * input.element.scalar().size() as usize));
        Self::new(
            input,
            Matrix::rows_at(std::ptr::null_mut(), scalar, col_bytes).transposed(),
            width,
            width * col_bytes,
        )
    }

    /// The memory for so many `cols`.
    pub fn bytes(&self, cols: usize) -> usize {
        cols.div_ceil(self.width) * self.pitch
    }

    /// The same panels in the memory at `corner`.
    pub fn at(&self, corner: *mut u8) -> Self {
        Self { first: Matrix { corner, ..self.first }, ..*self }
    }

    /// Fills the panels from a `block` of that shape.
    ///
    /// # Safety
    /// Its elements must be valid to read, and the panels have their [memory](Panels::bytes).
    pub unsafe fn pack(&self, library: Library, block: Matrix, shape @ [depth, cols]: [usize; 2]) {
        if self.first.has_contiguous_rows() {
            return library.copy(&Transfer {
                from: block,
                to: self.first,
                shape,
                width: self.width,
                panel_pitch: self.pitch,
            });
        }
        for (panel, (col, len)) in pieces(cols, self.width).enumerate() {
            let to = self.at(self.first.corner.add(panel * self.pitch)).first;
            library.stage(block.skip(0, col).transposed(), to.transposed(), [len, depth]);
        }
    }
}
