//! The kernel that copies contiguous rows into panels of sums.

use std::marker::PhantomData;

use oxgemm_core::Element;

use super::factor::parts;
use crate::matrix::{Matrix, pieces};
use crate::simd::{Kernel, Lines, Vector, opaque, prefetch};

/// Copies `shape` from `from` to panels of `width` columns. The first is `to`, and each next one `panel_pitch` bytes on.
///
/// Elements are widened, but conjugates are left to whoever reads them. All must be valid to use, and `to` contiguous rows of sums.
pub struct Transfer {
    pub from: Matrix,
    pub to: Matrix,
    pub shape: [usize; 2],
    pub width: usize,
    pub panel_pitch: usize,
}

/// The kernel for contiguous rows. It writes whole vectors, so up to one past a panel's end.
pub struct CopyRows<T>(PhantomData<T>);

impl<T: Element> CopyRows<T> {
    /// Copies one vector down `ROWS` rows, and prefetches `ahead` bytes on. If `RAGGED`, only `lanes` may be read.
    #[inline(always)]
    unsafe fn column<V: Vector, const ROWS: usize, const RAGGED: bool>(
        from: Lines,
        to: Lines,
        lanes: usize,
        ahead: isize,
    ) {
        for row in 0..ROWS {
            let vector = if RAGGED { V::load_first::<T>(from.line(row), lanes) } else { V::load::<T>(from.line(row)) };
            prefetch(from.line(row).wrapping_offset(ahead));
            vector.store::<T::Scalar>(to.line(row));
        }
    }

    /// Copies the first `ROWS` rows. They are as many streams from memory, and a run in each panel.
    #[inline(always)]
    unsafe fn rows<V: Vector, const ROWS: usize>(
        &Transfer { from, to, shape, width, panel_pitch }: &Transfer,
        ahead: isize,
    ) {
        let (lanes, mut panel) = (shape[1] * parts::<T>(), to.corner);
        for (first, len) in pieces(lanes, width * parts::<T>()) {
            let from =
                |lane: usize| Lines::new(opaque(from.corner.add((first + lane) * align_of::<T>())), from.row_stride);
            let to = |lane: usize| Lines::new(opaque(panel.add(lane * align_of::<T::Scalar>())), to.row_stride);
            // The last vector goes first, since it may spill into the next row.
            let whole = len - len % V::LANES;
            if whole < len && first + whole + V::LANES <= lanes {
                Self::column::<V, ROWS, false>(from(whole), to(whole), V::LANES, ahead);
            } else if whole < len {
                Self::column::<V, ROWS, true>(from(whole), to(whole), len - whole, ahead);
            }
            for vector in 0..whole / V::LANES {
                Self::column::<V, ROWS, false>(from(vector * V::LANES), to(vector * V::LANES), V::LANES, ahead);
            }
            panel = panel.wrapping_add(panel_pitch);
        }
    }
}

impl<T: Element> Kernel for CopyRows<T> {
    type Job = Transfer;

    #[inline(always)]
    unsafe fn run<V: Vector>(job @ &Transfer { from, to, shape: [rows, _], .. }: &Transfer) {
        const GROUP: usize = 4;
        // Short rows defeat the processor's own prefetching.
        let (ahead, grouped) = (from.row_stride.wrapping_mul(GROUP as isize), rows - rows % GROUP);
        let from_row = |row: usize| Transfer { from: from.skip(row, 0), to: to.skip(row, 0), ..*job };
        for (row, _) in pieces(grouped, GROUP) {
            Self::rows::<V, GROUP>(&from_row(row), ahead);
        }
        for row in grouped..rows {
            Self::rows::<V, 1>(&from_row(row), ahead);
        }
    }
}
