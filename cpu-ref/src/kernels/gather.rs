//! The kernel that brings any matrix into contiguous rows of sums, transposing it in registers if it can.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use oxgemm_core::{Element, Storable};

use super::copy::{CopyRows, Transfer};
use crate::matrix::{Matrix, pieces};
use crate::simd::{CACHE_LINE, Kernel, Lines, Vector, opaque, prefetch};

/// The kernel for a source of type `T`. It writes nothing but the transfer's elements. Its vectors only move bits, with an element to a lane.
pub struct Gather<T>(PhantomData<T>);

impl<T: Element> Gather<T> {
    /// Transposes the square at a row of the first columns.
    #[inline(always)]
    unsafe fn square<V: Vector>([from, to]: [Matrix; 2], row: usize) {
        V::transpose(
            Lines::new(from.at(row, 0), from.col_stride),
            Lines::new(to.at(row, 0), to.row_stride),
            [V::SIDE; 2],
        );
    }

    /// Transposes the first [`Vector::SIDE`] columns, which are at least as long. The last square overlaps the one before.
    #[inline(always)]
    unsafe fn strip<V: Vector>(both @ [from, _]: [Matrix; 2], rows: usize) {
        for (row, _) in pieces(rows, V::SIDE) {
            Self::square::<V>(both, row.min(rows - V::SIDE));
            if (row * size_of::<T::Scalar>()).is_multiple_of(CACHE_LINE) {
                (0..V::SIDE).for_each(|col| prefetch(from.at(row, 2 * V::SIDE + col)));
            }
        }
    }

    /// As [`Gather::strip`], for 16-bit elements, which are widened first.
    #[inline(always)]
    unsafe fn narrow_strip<V: Vector>([from, to]: [Matrix; 2], rows: usize) {
        const LEN: usize = 64;
        const { assert!(V::SIDE <= 8 && LEN.is_multiple_of(V::LANES)) };
        let mut room = MaybeUninit::<[[f32; LEN]; 8]>::uninit();
        let wide = Matrix::rows_at(room.as_mut_ptr().cast(), f32::ELEMENT_TYPE, size_of::<[f32; LEN]>());
        for (row, len) in pieces(rows, LEN) {
            let (row, len) = (row.min(rows - V::SIDE), len.max(V::SIDE));
            let from = from.skip(row, 0).transposed();
            CopyRows::<T>::run::<V>(&Transfer { from, to: wide, shape: [V::SIDE, len], width: len, panel_pitch: 0 });
            for (square, _) in pieces(len, V::SIDE) {
                Self::square::<V>([wide.transposed(), to.skip(row, 0)], square.min(len - V::SIDE));
            }
        }
    }

    /// Transposes most of a matrix that has one side too `short` for squares, its rows if `FLAT`, and returns how much of
    /// the `long` one.
    ///
    /// Where the short lines follow on without a gap, a square can reach into the next ones. What it reads there is dropped,
    /// and what it writes there is put right by the next.
    #[inline(always)]
    unsafe fn thin<V: Vector, const FLAT: bool>([from, to]: [Matrix; 2], short: usize, long: usize) -> usize {
        let (size, run) = (size_of::<T>(), CACHE_LINE / size_of::<T>());
        let (dense, planar) = if FLAT { (from, to) } else { (to.transposed(), from.transposed()) };
        if dense.col_stride != (short * size) as isize {
            return 0;
        }
        let (done, ahead) = (long.saturating_sub(V::SIDE) / run * run, 16 * run);
        for (first, _) in pieces(done, run) {
            let (lines, mut next) =
                (Lines::new(opaque(planar.corner.add(first * size)), planar.row_stride), dense.at(0, first));
            for square in 0..run / V::SIDE {
                let (dense, planar) = (
                    Lines::new(next, (short * size) as isize),
                    Lines::new(lines.line(0).add(square * V::SIDE * size), planar.row_stride),
                );
                if FLAT {
                    V::transpose(dense, planar, [V::SIDE, short])
                } else {
                    V::transpose(planar, dense, [short, V::SIDE])
                }
                next = dense.line(V::SIDE);
            }
            for line in 0..short {
                prefetch(lines.line(line).wrapping_add(ahead * size));
                prefetch(next.wrapping_add(ahead * short * size + line * CACHE_LINE));
            }
        }
        done
    }

    /// [`Gather::thin`], compiled for each of the commonest short sides.
    #[inline(always)]
    unsafe fn any_thin<V: Vector, const FLAT: bool>(both: [Matrix; 2], short: usize, long: usize) -> usize {
        match short {
            _ if size_of::<T>() == 2 || short >= V::SIDE => 0,
            2 => Self::thin::<V, FLAT>(both, 2, long),
            3 => Self::thin::<V, FLAT>(both, 3, long),
            4 => Self::thin::<V, FLAT>(both, 4, long),
            _ => Self::thin::<V, FLAT>(both, short, long),
        }
    }

    /// One element at a time, in runs along the longer side.
    #[inline(always)]
    unsafe fn singly(both: [Matrix; 2], [rows, cols]: [usize; 2]) {
        let ([from, to], lines) =
            (if rows > cols { [both[0].transposed(), both[1].transposed()] } else { both }, rows.min(cols));
        // Each element of a run may be in a cache line of its own, and all of those in one set.
        for (first, len) in pieces(rows.max(cols), if lines < 16 { 32 } else { 8 }) {
            for line in 0..lines {
                let (mut from_at, mut to_at) = (from.at(line, first), to.at(line, first));
                for _ in 0..len {
                    to_at.cast::<T::Scalar>().write(from_at.cast::<T>().read().widen_to_scalar());
                    (from_at, to_at) =
                        (opaque(from_at.wrapping_offset(from.col_stride)), to_at.wrapping_offset(to.col_stride));
                }
            }
        }
    }
}

impl<T: Element> Kernel for Gather<T> {
    type Job = Transfer;

    #[inline(always)]
    unsafe fn run<V: Vector>(&Transfer { from, mut to, shape: [rows, cols], width, panel_pitch }: &Transfer) {
        let transposes = from.has_contiguous_cols() && size_of::<T::Scalar>() * V::LANES == size_of::<V>();
        for (first, cols) in pieces(cols, width) {
            let both = [from.skip(0, first), to];
            let past = |row: usize, col: usize| [both[0].skip(row, col), both[1].skip(row, col)];
            if transposes && rows.min(cols) >= V::SIDE {
                for (col, _) in pieces(cols, V::SIDE) {
                    let both = past(0, col.min(cols - V::SIDE));
                    if size_of::<T>() == 2 { Self::narrow_strip::<V>(both, rows) } else { Self::strip::<V>(both, rows) }
                }
            } else {
                let [row, col] = match transposes {
                    true if rows < cols => [0, Self::any_thin::<V, true>(both, rows, cols)],
                    true => [Self::any_thin::<V, false>(both, cols, rows), 0],
                    false => [0, 0],
                };
                Self::singly(past(row, col), [rows - row, cols - col]);
            }
            to.corner = to.corner.wrapping_add(panel_pitch);
        }
    }
}
