//! The packing kernel for a source with contiguous rows.

use std::marker::PhantomData;

use oxgemm_core::Element;

use crate::matrix::{Matrix, chunks};
use crate::simd::{Kernel, Strided, Vector, lane_bytes, lanes_of, opaque, prefetch};

/// Packs `shape` from `from` into panels of `width` columns: the first at `to`, and the rest `panel_pitch` bytes apart.
///
/// Elements are widened, but conjugates are left to whoever reads them. All must be valid to use, and `to` must have
/// contiguous rows of the accumulator type.
pub struct PackArgs {
    pub from: Matrix,
    pub to: Matrix,
    pub shape: [usize; 2],
    pub width: usize,
    pub panel_pitch: usize,
}

/// The kernel for a source of type `T`. It writes whole vectors, so up to one past a panel's end.
pub struct PackRows<T>(PhantomData<T>);

impl<T: Element> PackRows<T> {
    /// Copies one vector down `ROWS` rows, and prefetches `ahead` bytes on. If `PARTIAL`, only `lanes` may be read.
    #[inline(always)]
    unsafe fn column<V: Vector, const ROWS: usize, const PARTIAL: bool>(
        [from, to]: [Strided; 2],
        lanes: usize,
        ahead: isize,
    ) {
        for row in 0..ROWS {
            let at = from.nth(row);
            let vector = if PARTIAL { V::load_partial::<T>(at, lanes) } else { V::load::<T>(at) };
            prefetch(at.wrapping_offset(ahead));
            vector.store::<T::Scalar>(to.nth(row));
        }
    }

    /// Copies the first `ROWS` rows. They are as many streams from memory, and a run in each panel.
    #[inline(always)]
    unsafe fn rows<V: Vector, const ROWS: usize>(args: &PackArgs, ahead: isize) {
        let &PackArgs { from, to, shape, width, panel_pitch } = args;
        let (lanes, mut panel) = (shape[1] * lanes_of::<T>(), to.ptr);
        for (first, len) in chunks(lanes, width * lanes_of::<T>()) {
            let at = |lane: usize| {
                let source = Strided::new(opaque(from.ptr.add((first + lane) * lane_bytes::<T>())), from.row_stride);
                [source, Strided::new(opaque(panel.add(lane * lane_bytes::<T::Scalar>())), to.row_stride)]
            };
            // The last vector goes first, since it may spill into the next row.
            let whole = len - len % V::LANES;
            if whole < len && first + whole + V::LANES <= lanes {
                Self::column::<V, ROWS, false>(at(whole), V::LANES, ahead);
            } else if whole < len {
                Self::column::<V, ROWS, true>(at(whole), len - whole, ahead);
            }
            for vector in 0..whole / V::LANES {
                Self::column::<V, ROWS, false>(at(vector * V::LANES), V::LANES, ahead);
            }
            panel = panel.wrapping_add(panel_pitch);
        }
    }
}

impl<T: Element> Kernel for PackRows<T> {
    type Args = PackArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args @ &PackArgs { from, to, shape: [rows, _], .. }: &PackArgs) {
        const GROUP: usize = 4;
        // Short rows defeat the processor's own prefetching.
        let (ahead, grouped) = (from.row_stride.wrapping_mul(GROUP as isize), rows - rows % GROUP);
        let from_row = |row: usize| PackArgs { from: from.skip(row, 0), to: to.skip(row, 0), ..*args };
        for (row, _) in chunks(grouped, GROUP) {
            Self::rows::<V, GROUP>(&from_row(row), ahead);
        }
        for row in grouped..rows {
            Self::rows::<V, 1>(&from_row(row), ahead);
        }
    }
}
