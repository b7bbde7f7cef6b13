//! Batches of products too small to fill a vector. Some entries at a time are transposed, so that each has a lane.

use std::ops::Range;

use super::cost::Cost;
use super::method::Method;
use crate::epilogue::axpby;
use crate::kernels::{AxpbyArgs, LanewiseArgs, Library};
use crate::matrix::{Matrix, chunks};
use crate::product::Product;
use crate::runtime::workspace::Workspace;
use crate::simd::CACHE_LINE;

/// About the bytes that are transposed at a time, which stay in L1.
const BUFFER_BYTES: usize = 16 << 10;

fn elements(&Product { lens: [m, n, k], .. }: &Product) -> [usize; 3] {
    [m * k, k * n, m * n]
}

/// Whether this is the quickest way for so many `entries` like a small `product`.
pub fn suits(library: Library, product: &Product, entries: u64) -> bool {
    const MOST_BYTES: usize = 1536;
    let (element, elements) = (product.a.element, elements(product).iter().sum::<usize>());
    let is_possible =
        !element.is_complex() && entries >= 16 && elements * element.scalar().size() as usize <= MOST_BYTES;
    is_possible && Cost::of_lanes(product) < Method::cheapest(library, product, true).0
}

/// One operand, with its elements numbered in the order of its memory.
struct Lines {
    /// Its first entry, with the contiguous or closer axis along the rows, and that shape. Rows that follow on are joined.
    matrix: Matrix,
    shape: [usize; 2],
    /// The bytes from one entry to the next.
    stride: isize,
    /// The operand in the buffer, where element number i has row i of the `packed` matrix.
    in_buffer: Matrix,
    packed: Matrix,
}

impl Lines {
    fn new(operand: Matrix, [rows, cols]: [usize; 2], stride: isize, packed: Matrix) -> Self {
        let is_transposed = cols == 1 || (rows > 1 && operand.is_column_major());
        let (matrix, [lines, len]) =
            if is_transposed { (operand.transposed(), [cols, rows]) } else { (operand, [rows, cols]) };
        let in_buffer =
            Matrix { row_stride: len as isize * packed.row_stride, col_stride: packed.row_stride, ..packed };
        let follows_on = matrix.row_stride == matrix.col_stride.wrapping_mul(len as isize);
        let shape = if follows_on { [1, lines * len] } else { [lines, len] };
        Self {
            matrix,
            shape,
            stride,
            in_buffer: if is_transposed { in_buffer.transposed() } else { in_buffer },
            packed,
        }
    }

    /// For each line, the matrix with a row for each entry from the `first` on, and its transpose in the buffer.
    fn of_entries(&self, first: u64) -> impl Iterator<Item = [Matrix; 2]> {
        (0..self.shape[0]).map(move |line| {
            let ptr = self.matrix.at(line, 0).wrapping_offset(self.stride.wrapping_mul(first as isize));
            [Matrix { ptr, row_stride: self.stride, ..self.matrix }, self.packed.skip(line * self.shape[1], 0)]
        })
    }
}

/// Computes some `entries` of a batch.
///
/// # Safety
/// Their elements must be valid to use, and this thread hold a reservation. The product must [suit](suits).
pub unsafe fn run(library: Library, first: &Product, strides: &[isize; 3], entries: Range<u64>) {
    let (&Product { a, b, c, lens: lens @ [m, n, k], scalars }, [of_a, of_b, of_c]) = (first, elements(first));
    let (scalar, all) = (a.element.scalar(), of_a + of_b + of_c);
    let bytes = (BUFFER_BYTES / all / LanewiseArgs::STEP_BYTES).max(1) * LanewiseArgs::STEP_BYTES;
    // Packing may write a cache line past the end of a row.
    let pitch = bytes + CACHE_LINE;
    Workspace::Panels.with_buffer(all * pitch, |buffer| {
        // Lanes past the last entry must hold numbers.
        buffer.write_bytes(0, all * pitch);
        let packed = |before: usize| Matrix::rows_at(buffer.add(before * pitch), scalar, pitch);
        let inputs = [Lines::new(a, [m, k], strides[0], packed(0)), Lines::new(b, [k, n], strides[1], packed(of_a))];
        let output = Lines::new(c, [m, n], strides[2], packed(of_a + of_b));
        let [a, b, c] = [&inputs[0], &inputs[1], &output].map(|it| it.in_buffer);
        for (done, count) in chunks((entries.end - entries.start) as usize, bytes / scalar.size() as usize) {
            let first = entries.start + done as u64;
            for input in &inputs {
                input
                    .of_entries(first)
                    .for_each(|[from, to]| _ = library.pack(from.transposed(), to, [input.shape[1], count]));
            }
            let bytes = (count * scalar.size() as usize).next_multiple_of(LanewiseArgs::STEP_BYTES);
            (library.of(scalar).lanewise)(&LanewiseArgs { a, b, c, lens, bytes });
            for [c, sums] in output.of_entries(first) {
                axpby::run(library, AxpbyArgs::new([sums.transposed(), c], scalars, c, [count, output.shape[1]]));
            }
        }
    });
}
