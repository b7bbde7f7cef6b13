//! Stores a slab: rows of a tile, whose accumulators any thread of a warp or block can read.

use core::array::from_fn;

use oxgemm_core::kernel::{EpilogueConfig, MMA_COLS};
use oxgemm_core::{Element, ElementType, Scalar};

use super::Epilogue;
use super::post_ops::PostOps;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::{shared, shared_base};
use crate::arch::outlined::input_config;
use crate::arch::thread::opaque;
use crate::tile::{IN_FLIGHT, Iteration, SharedTile, Window};

/// Where a slab's accumulators are read from.
pub trait Source: Copy {
    /// Reads an iteration's vectors of `LEN`.
    ///
    /// # Safety
    /// The iteration must be over this slab, and `S` the accumulators' type.
    unsafe fn read<S: Scalar, const LEN: usize>(self, iteration: &Iteration) -> [[S; LEN]; IN_FLIGHT];
}

impl Source for SharedTile {
    unsafe fn read<S: Scalar, const LEN: usize>(self, iteration: &Iteration) -> [[S; LEN]; IN_FLIGHT] {
        iteration.map(|[row, col]| self.load(row, col))
    }
}

/// Accumulators in plain rows in shared memory. Warps that slice k leave a layer each, read as their sum.
#[derive(Clone, Copy)]
pub struct RowMajor {
    /// The bytes before the first.
    pub offset: u32,
    /// The bytes from one row to the next, and from one layer to the next.
    pub pitches: [u32; 2],
    pub layers: u32,
}

impl RowMajor {
    /// Reads `LEN` neighbours in a row.
    ///
    /// # Safety
    /// They must be in the slab, `col` a multiple of `LEN`, and `S` the accumulators' type.
    pub unsafe fn load<S: Scalar, const LEN: usize>(self, row: u32, col: u32) -> [S; LEN] {
        let at = shared_base() + self.offset + row * self.pitches[0] + col * size_of::<S>() as u32;
        let mut total: [S; LEN] = shared::load(at);
        for layer in 1..self.layers {
            let more: [S; LEN] = shared::load(at + layer * self.pitches[1]);
            total = from_fn(|i| total[i] + more[i]);
        }
        total
    }
}

impl Source for RowMajor {
    unsafe fn read<S: Scalar, const LEN: usize>(self, iteration: &Iteration) -> [[S; LEN]; IN_FLIGHT] {
        iteration.map(|[row, col]| self.load(row, col))
    }
}

/// A slab, as one of the `threads` that store it sees it. All sizes must be constants, and powers of two.
#[derive(Clone, Copy)]
pub struct Slab<X> {
    pub source: X,
    pub rows: u32,
    pub cols: u32,
    /// Where the slab goes. What falls outside is dropped.
    pub c: Window,
    pub thread: u32,
    pub threads: u32,
}

impl<X: Source> Slab<X> {
    /// Takes the slab through the `epilogue` to C.
    ///
    /// # Safety
    /// All the threads must call this, with the whole slab visible to them. The window must be on the epilogue's entry.
    pub unsafe fn store<T: DeviceElement, const VECTOR_LEN: usize>(self, epilogue: Epilogue<T>) {
        let [_, cols] = self.c.clip(self.rows, self.cols);
        let is_whole = epilogue.post_ops.covers(self.c.corner(), [self.rows, self.cols]);
        if self.c.vectorised && cols.is_multiple_of(VECTOR_LEN as u32) && is_whole {
            self.store_vectors::<T, VECTOR_LEN>(epilogue, true, self.width(cols));
        } else {
            // Where C has few columns, the threads take more rows at once.
            self.store_vectors::<T, 1>(epilogue, false, if self.rows == 1 { self.cols } else { cols.max(1) });
        }
    }

    /// [`Slab::store`], with its loops compiled again for the commonest calls: nothing fused, and a C of type `O`.
    ///
    /// # Safety
    /// As for [`Slab::store`].
    pub unsafe fn store_unfused<T: DeviceElement, O: Element, const VECTOR_LEN: usize>(self, epilogue: Epilogue<T>) {
        let (config, output, [_, cols]) = (epilogue.output, O::ELEMENT_TYPE, self.c.clip(0, self.cols));
        // Only `f32` accumulators have a choice of C's type, and `Half` stands for both 16-bit ones.
        let has_output = output.scalar() != ElementType::F32 || config.writes(ElementType::F32) != output.is_half();
        let (output, size) = (EpilogueConfig::plain(output), output.size());
        let plain = Epilogue::<T> { post_ops: PostOps::NONE, output, size, ..epilogue };
        if config.is_fused() || !has_output {
            self.store::<T, VECTOR_LEN>(epilogue);
        } else if self.c.vectorised && cols.is_multiple_of(VECTOR_LEN as u32) {
            self.store_vectors::<T, VECTOR_LEN>(plain, true, self.width(cols));
        } else if 4 * cols <= self.cols {
            self.store_vectors::<T, 1>(plain, false, cols.max(1));
        } else if VECTOR_LEN > 2 && self.c.has_pairs::<O>() && cols.is_multiple_of(2) {
            // Each store leaves two sectors part written, and those cost the most. So make half as many.
            self.store_vectors::<T, 2>(plain, true, self.width(cols));
        } else {
            self.store_vectors::<T, 1>(plain, false, self.cols);
        }
    }

    /// The columns to lay vectors over, where so many `exist`. Only after a cluster reduce are those often few.
    fn width(self, exist: u32) -> u32 {
        if input_config().shares_k() { exist.max(MMA_COLS) } else { self.cols }
    }

    /// Lays the threads side by side over up to `cols` columns, and takes each straight down its own, so that nothing
    /// but addresses changes on the way.
    ///
    /// # Safety
    /// As for [`Slab::store`]. Each vector of `LEN` must be wholly inside C or outside it, and aligned if `vectorised`.
    unsafe fn store_vectors<T: DeviceElement, const LEN: usize>(
        self,
        epilogue: Epilogue<T>,
        vectorised: bool,
        cols: u32,
    ) {
        let (slab, inside, at_once) =
            ([self.rows, self.cols], self.c.clip(self.rows, self.cols), self.threads * LEN as u32);
        let width = 1 << (u32::BITS - (cols - 1).leading_zeros()).min(at_once.ilog2());
        let step = if self.rows == 1 { [0, width] } else { [at_once / width, 0] };
        let [down, across] = [(IN_FLIGHT as u32 * step[0]).max(1), (IN_FLIGHT as u32 * step[1]).max(width)];
        // Down a column, the loop's own test is the only one that columns need.
        let bounds = if self.rows == 1 { inside } else { [inside[0], u32::MAX] };

        let first = self.thread % self.threads * LEN as u32;
        let mut col = first % width;
        while col < inside[1] {
            let iteration = |row: u32| Iteration { first: [row, col], step, slab, inside: bounds };
            let mut row = first / width;
            let mut address = self.c.address_of_size([row, col], epilogue.size);
            let ahead = i64::from(down * epilogue.size).wrapping_mul(self.c.row_stride);
            while row < opaque(inside[0]) {
                let c = self.c.vectors_from(address, &iteration(row), epilogue.size);
                let read = || self.source.read(&iteration(row));
                epilogue.store::<LEN, IN_FLIGHT>(read, &c, self.c.positions(&iteration(row)), vectorised);
                (row, address) = (row + down, address.wrapping_add_signed(ahead));
                if down >= self.rows {
                    break;
                }
            }
            col += across;
            if at_once * if self.rows == 1 { IN_FLIGHT as u32 } else { 1 } >= self.cols {
                break;
            }
        }
    }
}
