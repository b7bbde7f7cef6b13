//! Moves a tile of any matrix through registers into shared memory.

use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{BLOCK_THREADS, Matrix};

use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::global;
use crate::arch::thread::thread_idx_x;
use crate::tile::{SharedTile, Window};

const MOST_VECTORS: usize = 8;

/// One thread's share of a `ROWS`×`COLS` tile, between global and shared memory.
///
/// Vectors follow whichever axis is nearer in memory, so a warp's loads coalesce in either orientation.
pub struct TileLoader<T, const VECTOR_LEN: usize, const ROWS: u32, const COLS: u32> {
    vectors: [[T; VECTOR_LEN]; MOST_VECTORS],
    thread: u32,
    downward: bool,
    conjugate: bool,
}

impl<T: DeviceElement, const VECTOR_LEN: usize, const ROWS: u32, const COLS: u32>
    TileLoader<T, VECTOR_LEN, ROWS, COLS>
{
    const TILE_VECTORS: u32 = ROWS * COLS / VECTOR_LEN as u32;
    const OWN_VECTORS: usize = Self::TILE_VECTORS.div_ceil(BLOCK_THREADS) as usize;

    /// The first element of this thread's `i`th vector, unless the tile has fewer vectors than the block has threads.
    fn place(&self, i: usize) -> Option<(u32, u32)> {
        let vector = self.thread + i as u32 * BLOCK_THREADS;
        let first = vector * VECTOR_LEN as u32;
        let place = if self.downward { (first % ROWS, first / ROWS) } else { (first / COLS, first % COLS) };
        (Self::TILE_VECTORS >= BLOCK_THREADS || vector < Self::TILE_VECTORS).then_some(place)
    }

    /// Starts to load the tile at the corner of `window`, with zeros for what is outside.
    ///
    /// # Safety
    /// `window` must be on `matrix`, which must hold `T`, and its corner a whole number of tiles from the first.
    pub unsafe fn load(matrix: &Matrix, window: &Window) -> Self {
        const { assert!(Self::OWN_VECTORS <= MOST_VECTORS, "the tile is too large for the block") };
        const { assert!((COLS as usize * size_of::<T::Scalar>()).is_multiple_of(128), "the swizzle spans 128 bytes") };
        let downward = matrix.column_major;
        let mut loader = Self { vectors: zeroed(), thread: thread_idx_x(), downward, conjugate: matrix.conjugate };
        let [rows, cols] = window.clip(ROWS, COLS);
        if window.vectorised && rows == ROWS && cols == COLS {
            for i in 0..Self::OWN_VECTORS {
                let (row, col) = loader.place(i).unwrap_or((ROWS, COLS));
                loader.vectors[i] = global::load_if(loader.place(i).is_some(), window.address::<T>(row, col));
            }
        } else {
            let step = if downward { window.row_stride } else { window.col_stride } * size_of::<T>() as i64;
            for i in 0..Self::OWN_VECTORS {
                let (row, col) = loader.place(i).unwrap_or((ROWS, COLS));
                let left = if downward { rows - row } else { cols - col };
                let inside = if row < rows && col < cols { left } else { 0 };
                for j in 0..VECTOR_LEN {
                    let address = window.address::<T>(row, col).wrapping_add_signed(j as i64 * step);
                    loader.vectors[i][j] = global::load_element_if((j as u32) < inside, address);
                }
            }
        }
        loader
    }

    /// Widens the elements, conjugates them if asked, and stores them.
    ///
    /// # Safety
    /// `tile` must have `ROWS`×`COLS` of `T::Scalar` that nobody is reading.
    pub unsafe fn store(self, tile: SharedTile) {
        for i in 0..Self::OWN_VECTORS {
            let Some((row, col)) = self.place(i) else { continue };
            let vector = self.vectors[i].map(|element| element.widen().conjugate_if(self.conjugate));
            if self.downward {
                for j in 0..VECTOR_LEN {
                    tile.store(row + j as u32, col, [vector[j]]);
                }
            } else {
                tile.store(row, col, vector);
            }
        }
    }
}
