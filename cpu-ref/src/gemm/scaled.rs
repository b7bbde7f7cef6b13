//! Products of 8-bit inputs, on the `f32` microkernel.
//!
//! A task decodes its inputs one *run* of k at a time, over which no scale changes. It multiplies the values as they
//! are, which for `i8` is exact, and adds the scaled sums to its accumulators.

use oxgemm_core::problem::{Blocks, Scales};
use oxgemm_core::{ElementType, Quantized, with_quantized};

use super::{DECODED_BLOCK, small};
use crate::kernels::Library;
use crate::matrix::Matrix;
use crate::product::{Product, UNSCALED};
use crate::runtime::workspace::{Workspace, padded};

const SIZE: usize = size_of::<f32>();

/// The scales of one entry of Aᵀ or of B, which have k down their rows.
#[derive(Clone, Copy)]
pub struct InputScales {
    matrix: Matrix,
    blocks: [Blocks; 2],
}

impl InputScales {
    pub fn new(Scales { operand, blocks }: Scales<'_>, entry: u64) -> Self {
        Self { matrix: Matrix::entry(&operand, entry), blocks }
    }

    /// Calls `set` with each number under `count`, and the scale at that `k` of the column so far past the `first`.
    ///
    /// # Safety
    /// Those must exist, and be readable.
    #[inline]
    pub unsafe fn for_each(&self, k: usize, first: usize, count: usize, mut set: impl FnMut(usize, f32)) {
        let [along_k, across] = self.blocks;
        let mut at = self.matrix.at(along_k.block_of(k as u64) as usize, across.block_of(first as u64) as usize);
        let mut left = across.left_from(first as u64);
        for number in 0..count {
            set(number, at.cast::<f32>().read());
            (at, left) =
                if left > 1 { (at, left - 1) } else { (at.wrapping_offset(self.matrix.col_stride), across.len) };
        }
    }
}

/// Sets `to` to the values of `from`, for that `shape`.
///
/// # Safety
/// `from` must hold `Q` and be readable, and `to` hold `f32` and be writable.
unsafe fn decode<Q: Quantized>(from: Matrix, to: Matrix, [rows, cols]: [usize; 2]) {
    let (from, to, [rows, cols]) = if from.is_column_major() {
        (from.transposed(), to.transposed(), [cols, rows])
    } else {
        (from, to, [rows, cols])
    };
    for row in 0..rows {
        (0..cols).for_each(|col| to.at(row, col).cast::<f32>().write(Q::VALUES[usize::from(from.at(row, col).read())]));
    }
}

/// Sets `acc` to the scaled `A·B` of a task's `product`, whose C starts at that `origin`.
///
/// # Safety
/// The inputs and their scales must be readable, and `acc` have contiguous rows of `f32`.
pub unsafe fn accumulate(
    library: Library,
    product: &Product,
    scales: [InputScales; 2],
    origin: [usize; 2],
    acc: Matrix,
) {
    let [m, n, k] = product.lens;
    let (depth, pitch) = (k.min(DECODED_BLOCK[2]), padded(n * SIZE));
    let a_pitch = padded(depth * SIZE);
    Workspace::Panels.with_buffer((depth + m) * pitch + m * a_pitch, |buffer| {
        let at = |offset: usize, pitch| Matrix::rows_at(buffer.add(offset), ElementType::F32, pitch);
        let (b, sums, a) = (at(0, pitch), at(depth * pitch, pitch), at((depth + m) * pitch, a_pitch));
        let (mut row_scales, mut col_scales, mut first) = ([0.0; DECODED_BLOCK[0]], [0.0; DECODED_BLOCK[1]], 0);
        (0..m).for_each(|row| acc.at(row, 0).write_bytes(0, n * SIZE));
        while first < k {
            let [of_a, of_b] = scales.each_ref().map(|scales| scales.blocks[0].left_from(first as u64));
            let run = of_a.min(of_b).min(depth.min(k - first) as u64) as usize;
            with_quantized!(product.a.element, decode(product.a.skip(0, first), a, [m, run]));
            with_quantized!(product.b.element, decode(product.b.skip(first, 0), b, [run, n]));
            small::run(library, &Product { a, b, c: sums, lens: [m, n, run], scalars: UNSCALED });
            scales[0].for_each(first, origin[0], m, |row, scale| row_scales[row] = scale);
            scales[1].for_each(first, origin[1], n, |col, scale| col_scales[col] = scale);
            for (row, row_scale) in row_scales[..m].iter().enumerate() {
                let [acc, sums] = [acc, sums].map(|it| std::slice::from_raw_parts_mut(it.at(row, 0).cast::<f32>(), n));
                for ((acc, sum), col_scale) in acc.iter_mut().zip(sums).zip(&col_scales) {
                    *acc += *sum * (row_scale * col_scale);
                }
            }
            first += run;
        }
    });
}
