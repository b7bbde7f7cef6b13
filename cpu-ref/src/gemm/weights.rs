//! Products with weights, on the `f32` microkernel. A task decodes them one run of k at a time, and rounds nothing.

use oxgemm_core::ElementType;
use oxgemm_core::weights::Source;

use super::{DECODED_BLOCK, small};
use crate::kernels::Library;
use crate::matrix::{Matrix, chunks};
use crate::product::{Product, SUM, UNSCALED};
use crate::runtime::workspace::{Workspace, padded};
use crate::simd::CACHE_LINE;
use crate::weights::decode;

/// Sets `acc` to `A·B` of a task's `product`, whose B is the transpose of the `source`'s rows from the `first` on.
///
/// # Safety
/// A and those rows must be readable, and `acc` have contiguous rows of `f32`.
pub unsafe fn accumulate(library: Library, product: &Product, source: &Source, first: u64, acc: Matrix) {
    let [m, n, k] = product.lens;
    let depth = k.min(DECODED_BLOCK[2]);
    let (long_pitch, pitch) = (padded(depth * size_of::<f32>()), padded(n * size_of::<f32>()));
    // Packing may write a cache line past the end.
    let [a_bytes, rows_bytes, b_bytes] =
        [m * long_pitch, n * long_pitch, depth * pitch].map(|bytes| bytes.next_multiple_of(CACHE_LINE) + CACHE_LINE);
    Workspace::Panels.with_buffer(a_bytes + rows_bytes + b_bytes, |buffer| {
        let at = |offset: usize, pitch| Matrix::rows_at(buffer.add(offset), ElementType::F32, pitch);
        let (a, rows, b) = (at(0, long_pitch), at(a_bytes, long_pitch), at(a_bytes + rows_bytes, pitch));
        rows.ptr.write_bytes(0, rows_bytes);
        for (col, run) in chunks(k, depth) {
            for row in 0..n {
                let to = std::slice::from_raw_parts_mut(rows.at(row, 0).cast(), run);
                decode(source, first + row as u64, col as u64, to);
            }
            let a = library.pack(product.a.skip(0, col), a, [m, run]);
            let (b, scalars) = (library.pack(rows.transposed(), b, [run, n]), if col == 0 { UNSCALED } else { SUM });
            small::run(library, &Product { a, b, c: acc, lens: [m, n, run], scalars });
        }
    });
}
