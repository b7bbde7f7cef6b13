//! GEMM with a tile of sums in each thread's registers, fed through two buffers in shared memory.
//!
//! Both inputs are stored k by k, A transposed, so a thread reads its values of either as 16-byte runs.

use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::geometry::{PORTABLE_THREADS, RegisterTiled};
use oxgemm_core::params::Params;
use oxgemm_core::schedule::Tile;

use super::fetch::Fetch;
use crate::device::arithmetic::{DeviceElement, Fma};
use crate::device::memory::shared_base;
use crate::device::stream::{admit_next_kernel, wait_for_previous_kernel};
use crate::device::thread::{block_idx_x, grid_dim_x, opaque, sync_threads, thread_idx_x};
use crate::epilogue::{Ending, Slab};
use crate::tile::{SharedTile, Window};

/// The most runs that a thread owns along one axis.
const MOST_RUNS: usize = 4;

fn add_outer_product<S: Scalar, const RUN: usize>(square: &mut [[S; RUN]; RUN], column: [S; RUN], row: [S; RUN]) {
    for i in 0..RUN {
        for j in 0..RUN {
            square[i][j] = square[i][j].plus_product::<Fma>(column[i], row[j]);
        }
    }
}

/// One thread's sums. They are `RUN`×`RUN` squares, a whole grid of threads apart.
struct ThreadTile<T: DeviceElement, const RUN: usize, const M: u32, const N: u32, const K: u32> {
    squares: [[[[T::Scalar; RUN]; RUN]; MOST_RUNS]; MOST_RUNS],
    thread: u32,
}

impl<T: DeviceElement, const RUN: usize, const M: u32, const N: u32, const K: u32> ThreadTile<T, RUN, M, N, K> {
    const GEOMETRY: RegisterTiled = RegisterTiled::new(T::ELEMENT_TYPE, [M, N, K]);
    const DOWN: usize = Self::GEOMETRY.runs[0] as usize;
    const ACROSS: usize = Self::GEOMETRY.runs[1] as usize;

    /// The first row of this thread's `i`th squares down.
    fn row(&self, i: usize) -> u32 {
        let [down, across] = Self::GEOMETRY.threads;
        (i as u32 * down + self.thread / across) * RUN as u32
    }

    /// The first column of this thread's `j`th squares across.
    fn col(&self, j: usize) -> u32 {
        let [_, across] = Self::GEOMETRY.threads;
        (j as u32 * across + self.thread % across) * RUN as u32
    }

    /// Sums the products for one tile of C.
    ///
    /// # Safety
    /// The whole block must call this together, with shared memory free.
    unsafe fn multiply(params: &Params, Tile { entry, row, col }: Tile) -> Self {
        const { assert!(Self::DOWN <= MOST_RUNS && Self::ACROSS <= MOST_RUNS, "the tile is too large for the block") };
        let (a, b) = (&params.a.transposed(), &params.b);
        let (entry, slice) = params.split.slice(entry, 0);
        let (first, end) = (slice.start * u64::from(K), params.k.min(slice.end * u64::from(K)));
        let mut a_window = Window::new(a, [end, params.m], Tile { entry, row: first, col: row });
        let mut b_window = Window::new(b, [end, params.n], Tile { entry, row: first, col });
        let buffer = |step: u64| {
            let base = shared_base() + step as u32 % 2 * Self::GEOMETRY.buffer_bytes;
            (SharedTile::<M>(base), SharedTile::<N>(base + Self::GEOMETRY.a_bytes))
        };

        // Each turn multiplies the previous step's buffer while this step's loads are under way.
        let mut tile = Self { squares: zeroed(), thread: thread_idx_x() };
        for step in 0..slice.end - slice.start + 1 {
            let rows = (end - first).saturating_sub(step * u64::from(K)).min(K.into()) as u32;
            (a_window, b_window) = (a_window.with_rows(rows), b_window.with_rows(rows));
            let next = (Fetch::<T, RUN, K, M>::load(a, &a_window), Fetch::<T, RUN, K, N>::load(b, &b_window));
            (a_window, b_window) = (a_window.skip(K, 0), b_window.skip(K, 0));
            if step > 0 {
                tile.accumulate(buffer(step - 1));
            }
            next.0.deposit(buffer(step).0);
            next.1.deposit(buffer(step).1);
            sync_threads();
        }
        tile
    }

    /// Adds the products of one buffer.
    ///
    /// # Safety
    /// The buffer must be filled.
    unsafe fn accumulate(&mut self, (a, b): (SharedTile<M>, SharedTile<N>)) {
        for group in 0..opaque(K / RUN as u32) {
            for within in 0..RUN as u32 {
                let k = group * RUN as u32 + within;
                let mut from_b: [[T::Scalar; RUN]; MOST_RUNS] = zeroed();
                for j in 0..Self::ACROSS {
                    from_b[j] = b.load(k, self.col(j));
                }
                for i in 0..Self::DOWN {
                    let from_a: [T::Scalar; RUN] = a.load(k, self.row(i));
                    for j in 0..Self::ACROSS {
                        add_outer_product(&mut self.squares[i][j], from_a, from_b[j]);
                    }
                }
            }
        }
    }

    /// Sends the sums to C through shared memory, one row of squares at a time.
    ///
    /// # Safety
    /// The whole block must call this together, with shared memory free.
    unsafe fn write(&self, params: &Params, tile: Tile) {
        let (sums, rows) = (SharedTile::<N>(shared_base()), Self::GEOMETRY.slab_rows);
        let mut c = Window::new(&params.epilogue.c, [params.m, params.n], tile);
        let ending = Ending::new(&params.epilogue, || tile.entry);
        for slab in 0..opaque(Self::DOWN as u32) {
            unroll!(I in [0 1 2 3] {
                if slab == I && (I as usize) < Self::DOWN {
                    for j in 0..Self::ACROSS {
                        for line in 0..RUN {
                            sums.store(self.row(0) + line as u32, self.col(j), self.squares[I as usize][j][line]);
                        }
                    }
                }
            });
            sync_threads();
            Slab { sums, rows, cols: N, c, thread: thread_idx_x(), threads: PORTABLE_THREADS }.write::<T, RUN>(ending);
            sync_threads();
            c = c.skip(rows, 0);
        }
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement, const RUN: usize, const M: u32, const N: u32, const K: u32>(params: &Params) {
    admit_next_kernel();
    wait_for_previous_kernel();
    for index in params.schedule.share(block_idx_x(), grid_dim_x()) {
        let tile = params.schedule.locate(index);
        ThreadTile::<T, RUN, M, N, K>::multiply(params, tile).write(params, tile);
    }
}
