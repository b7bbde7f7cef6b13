//! Moves a tile of any matrix through registers into shared memory.

use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Matrix};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::global;
use crate::device::thread::thread_idx_x;
use crate::tile::{SharedTile, Window};

const MOST_RUNS: usize = 8;

/// One thread's share of a `ROWS`×`COLS` tile, between global and shared memory.
///
/// Runs follow whichever axis is nearer in memory, so a warp's loads coalesce in either orientation.
pub struct Fetch<T, const RUN: usize, const ROWS: u32, const COLS: u32> {
    runs: [[T; RUN]; MOST_RUNS],
    thread: u32,
    downward: bool,
    conjugate: bool,
}

impl<T: DeviceElement, const RUN: usize, const ROWS: u32, const COLS: u32> Fetch<T, RUN, ROWS, COLS> {
    const TILE_RUNS: u32 = ROWS * COLS / RUN as u32;
    const OWN_RUNS: usize = Self::TILE_RUNS.div_ceil(BLOCK_THREADS) as usize;

    /// The first element of this thread's `i`th run, unless the tile has too few runs to go round.
    fn place(&self, i: usize) -> Option<(u32, u32)> {
        let run = self.thread + i as u32 * BLOCK_THREADS;
        let first = run * RUN as u32;
        let place = if self.downward { (first % ROWS, first / ROWS) } else { (first / COLS, first % COLS) };
        (Self::TILE_RUNS >= BLOCK_THREADS || run < Self::TILE_RUNS).then_some(place)
    }

    /// Starts to load the tile at the corner of `window`, with zeros for what is outside.
    ///
    /// # Safety
    /// `window` must be on `matrix`, which must hold `T`, and its corner a whole number of tiles from the first.
    pub unsafe fn load(matrix: &Matrix, window: &Window) -> Self {
        const { assert!(Self::OWN_RUNS <= MOST_RUNS, "the tile is too large for the block") };
        let downward = matrix.column_major;
        let mut fetch = Self { runs: zeroed(), thread: thread_idx_x(), downward, conjugate: matrix.conjugate };
        let [rows, cols] = window.clip(ROWS, COLS);
        if window.vectorised && rows == ROWS && cols == COLS {
            for i in 0..Self::OWN_RUNS {
                let (row, col) = fetch.place(i).unwrap_or((ROWS, COLS));
                fetch.runs[i] = global::load_if(fetch.place(i).is_some(), window.address::<T>(row, col));
            }
        } else {
            let step = if downward { window.row_stride } else { window.col_stride } * size_of::<T>() as i64;
            for i in 0..Self::OWN_RUNS {
                let (row, col) = fetch.place(i).unwrap_or((ROWS, COLS));
                let left = if downward { rows - row } else { cols - col };
                let inside = if row < rows && col < cols { left } else { 0 };
                for j in 0..RUN {
                    let address = window.address::<T>(row, col).wrapping_add_signed(j as i64 * step);
                    fetch.runs[i][j] = global::load_element_if((j as u32) < inside, address);
                }
            }
        }
        fetch
    }

    /// Widens the elements, conjugates them if asked, and stores them.
    ///
    /// # Safety
    /// `tile` must have `ROWS` rows of `T::Scalar` that nobody is reading.
    pub unsafe fn deposit(self, tile: SharedTile<COLS>) {
        for i in 0..Self::OWN_RUNS {
            let Some((row, col)) = self.place(i) else { continue };
            let run = self.runs[i].map(|element| element.widen().conjugate_if(self.conjugate));
            if self.downward {
                for j in 0..RUN {
                    tile.store(row + j as u32, col, [run[j]]);
                }
            } else {
                tile.store(row, col, run);
            }
        }
    }
}
