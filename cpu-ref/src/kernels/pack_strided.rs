//! The packing kernel for a source with any strides. It transposes in registers where it can.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use oxgemm_core::{Element, Storable};

use super::pack_rows::{PackArgs, PackRows};
use crate::matrix::{Matrix, chunks};
use crate::runtime::caches::Caches;
use crate::simd::{CACHE_LINE, Kernel, Strided, Vector, is_widened, opaque, prefetch};

/// The kernel for a source of type `T`. It writes only the panels' own elements. Its vectors just move bits, with an
/// element to a lane.
pub struct PackStrided<T>(PhantomData<T>);

impl<T: Element> PackStrided<T> {
    /// Transposes the square at a row of the first columns.
    #[inline(always)]
    unsafe fn square<V: Vector>([from, to]: [Matrix; 2], row: usize) {
        let (from, to) = (Strided::new(from.at(row, 0), from.col_stride), Strided::new(to.at(row, 0), to.row_stride));
        V::transpose(from, to, [V::TRANSPOSE_DIM; 2]);
    }

    /// Transposes the first [`Vector::TRANSPOSE_DIM`] columns, which are at least as long. The last squares overlap.
    #[inline(always)]
    unsafe fn strip<V: Vector>(both @ [from, to]: [Matrix; 2], rows: usize, prefetches_rows: bool) {
        for (row, _) in chunks(rows, V::TRANSPOSE_DIM) {
            Self::square::<V>(both, row.min(rows - V::TRANSPOSE_DIM));
            if prefetches_rows {
                (0..V::TRANSPOSE_DIM).for_each(|i| prefetch(to.at(row + i, 0).wrapping_add(3 * CACHE_LINE / 2)));
            }
            if (row * size_of::<T::Scalar>()).is_multiple_of(CACHE_LINE) {
                (0..V::TRANSPOSE_DIM).for_each(|col| prefetch(from.at(row, 2 * V::TRANSPOSE_DIM + col)));
            }
        }
    }

    /// As [`Self::strip`], for elements that are widened first.
    #[inline(always)]
    unsafe fn widening_strip<V: Vector>([from, to]: [Matrix; 2], rows: usize) {
        const LEN: usize = 64;
        const { assert!(V::TRANSPOSE_DIM <= 8 && LEN.is_multiple_of(V::LANES)) };
        let mut buffer = MaybeUninit::<[[f32; LEN]; 8]>::uninit();
        let wide = Matrix::rows_at(buffer.as_mut_ptr().cast(), f32::ELEMENT_TYPE, size_of::<[f32; LEN]>());
        for (row, len) in chunks(rows, LEN) {
            let (row, len) = (row.min(rows - V::TRANSPOSE_DIM), len.max(V::TRANSPOSE_DIM));
            let from = from.skip(row, 0).transposed();
            let args = PackArgs { from, to: wide, shape: [V::TRANSPOSE_DIM, len], width: len, panel_pitch: 0 };
            PackRows::<T>::run::<V>(&args);
            for (square, _) in chunks(len, V::TRANSPOSE_DIM) {
                Self::square::<V>([wide.transposed(), to.skip(row, 0)], square.min(len - V::TRANSPOSE_DIM));
            }
        }
    }

    /// Transposes most of a matrix with a side too `short` for squares, and returns how much of the `long` one.
    ///
    /// Where the short lines have no gaps between them, a square can reach into the next ones. What it reads there is
    /// dropped, and what it writes there is overwritten by the next square.
    #[inline(always)]
    unsafe fn thin<V: Vector, const FEW_ROWS: bool>([from, to]: [Matrix; 2], short: usize, long: usize) -> usize {
        let (size, run) = (size_of::<T>(), CACHE_LINE / size_of::<T>());
        let (interleaved, planar) = if FEW_ROWS { (from, to) } else { (to.transposed(), from.transposed()) };
        if interleaved.col_stride != (short * size) as isize {
            return 0;
        }
        let (done, ahead) = (long.saturating_sub(V::TRANSPOSE_DIM) / run * run, 16 * run);
        for (first, _) in chunks(done, run) {
            let lines = Strided::new(opaque(planar.ptr.add(first * size)), planar.row_stride);
            let mut next = interleaved.at(0, first);
            for square in 0..run / V::TRANSPOSE_DIM {
                let interleaved = Strided::new(next, (short * size) as isize);
                let planar = Strided::new(lines.nth(0).add(square * V::TRANSPOSE_DIM * size), planar.row_stride);
                if FEW_ROWS {
                    V::transpose(interleaved, planar, [V::TRANSPOSE_DIM, short])
                } else {
                    V::transpose(planar, interleaved, [short, V::TRANSPOSE_DIM])
                }
                next = interleaved.nth(V::TRANSPOSE_DIM);
            }
            for line in 0..short {
                prefetch(lines.nth(line).wrapping_add(ahead * size));
                prefetch(next.wrapping_add(ahead * short * size + line * CACHE_LINE));
            }
        }
        done
    }

    /// [`Self::thin`], compiled for each of the commonest short sides.
    #[inline(always)]
    unsafe fn any_thin<V: Vector, const FEW_ROWS: bool>(both: [Matrix; 2], short: usize, long: usize) -> usize {
        match short {
            _ if const { is_widened::<T>() } || short >= V::TRANSPOSE_DIM => 0,
            2 => Self::thin::<V, FEW_ROWS>(both, 2, long),
            3 => Self::thin::<V, FEW_ROWS>(both, 3, long),
            4 => Self::thin::<V, FEW_ROWS>(both, 4, long),
            _ => Self::thin::<V, FEW_ROWS>(both, short, long),
        }
    }

    /// One element at a time, in runs along the longer side.
    #[inline(always)]
    unsafe fn elementwise(both: [Matrix; 2], [rows, cols]: [usize; 2]) {
        let [from, to] = if rows > cols { [both[0].transposed(), both[1].transposed()] } else { both };
        let lines = rows.min(cols);
        // Each element of a run may be in a cache line of its own, and all of those in one set.
        for (first, len) in chunks(rows.max(cols), if lines < 16 { 32 } else { 8 }) {
            for line in 0..lines {
                let (mut from_at, mut to_at) = (from.at(line, first), to.at(line, first));
                for _ in 0..len {
                    to_at.cast::<T::Scalar>().write(from_at.cast::<T>().read().widen_to_scalar());
                    from_at = opaque(from_at.wrapping_offset(from.col_stride));
                    to_at = to_at.wrapping_offset(to.col_stride);
                }
            }
        }
    }
}

impl<T: Element> Kernel for PackStrided<T> {
    type Args = PackArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&PackArgs { from, mut to, shape: [rows, cols], width, panel_pitch }: &PackArgs) {
        let transposes = from.has_contiguous_cols() && size_of::<T::Scalar>() * V::LANES == size_of::<V>();
        // Asking for the next lines of long rows halves a Xeon's time.
        let prefetches_rows = width.min(cols) * size_of::<T>() > 8 * CACHE_LINE && Caches::get().streams_need_prefetch;
        for (first, cols) in chunks(cols, width) {
            let both = [from.skip(0, first), to];
            let past = |row: usize, col: usize| [both[0].skip(row, col), both[1].skip(row, col)];
            if transposes && rows.min(cols) >= V::TRANSPOSE_DIM {
                for (col, _) in chunks(cols, V::TRANSPOSE_DIM) {
                    let both = past(0, col.min(cols - V::TRANSPOSE_DIM));
                    if const { is_widened::<T>() } {
                        Self::widening_strip::<V>(both, rows)
                    } else {
                        Self::strip::<V>(
                            both,
                            rows,
                            prefetches_rows && (col * size_of::<T>()).is_multiple_of(CACHE_LINE),
                        )
                    }
                }
            } else {
                let [row, col] = match transposes {
                    true if rows < cols => [0, Self::any_thin::<V, true>(both, rows, cols)],
                    true => [Self::any_thin::<V, false>(both, cols, rows), 0],
                    false => [0, 0],
                };
                Self::elementwise(past(row, col), [rows - row, cols - col]);
            }
            to.ptr = to.ptr.wrapping_add(panel_pitch);
        }
    }
}
