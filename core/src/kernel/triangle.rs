//! The scheduler for a triangle of C, and the shared memory of the kernel for a triangular A.

use super::block::{BLOCK_THREADS, CHUNK, WARP};
use super::scheduler::Coord;
use crate::problem::{Trapezoid, Triangle};

/// Maps the tiles of a rectangle to those that a triangle has, so that a grid has few blocks without work.
///
/// C is cut into squares of the tile's longer side. Each row of the rectangle is a long row of those squares, followed by a
/// short one.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct TriangleScheduler {
    /// The elements of C that count.
    pub trapezoid: Trapezoid,
    /// The squares along a side, or zero if each tile keeps its place.
    squares: u64,
    side_log2: u32,
}

impl TriangleScheduler {
    /// One with which each tile keeps its place.
    pub fn unfolded(trapezoid: Trapezoid) -> Self {
        Self { trapezoid, squares: 0, side_log2: 0 }
    }

    /// That for a C of this shape, and a `tile` whose sides are powers of two.
    pub fn new(trapezoid: Trapezoid, [rows, cols]: [u64; 2], tile: [u32; 2]) -> Self {
        let side = tile[0].max(tile[1]);
        let folds = trapezoid.diagonal == 0 && rows == cols && rows > side.into();
        Self { trapezoid, squares: if folds { rows.div_ceil(side.into()) } else { 0 }, side_log2: side.ilog2() }
    }

    /// The shape of the rectangle, unless that is C's own.
    pub fn rectangle(&self) -> Option<[u64; 2]> {
        (self.squares > 0).then(|| [self.squares.div_ceil(2), self.squares + 1].map(|len| len << self.side_log2))
    }

    /// The corner in C for a `corner` in the rectangle. One that stands for no tile lies outside C.
    #[inline]
    pub fn unfold(&self, corner: Coord) -> Coord {
        let (row, col) = (corner.row >> self.side_log2, corner.col >> self.side_log2);
        let long = self.squares.wrapping_sub(row);
        let [down, across] = match self.squares {
            0 => return corner,
            _ if col < long => [long - 1, col],
            // The middle row has no partner.
            _ if long - 1 == row => [self.squares; 2],
            _ => [row, col - long],
        };
        let [down, across] = if self.trapezoid.triangle == Triangle::Lower { [down, across] } else { [across, down] };
        let within = (1 << self.side_log2) - 1;
        Coord {
            row: down << self.side_log2 | corner.row & within,
            col: across << self.side_log2 | corner.col & within,
            ..corner
        }
    }
}

/// The shared memory of the kernel for a triangular A. Each warp has a square of A and its own pivots, and two strips of C
/// take turns to pass from one warp to the later ones.
#[derive(Clone, Copy)]
pub struct TriangularSmem {
    /// The rows of a warp.
    pub rows: u32,
    /// The bytes of an element.
    pub size: u32,
}

impl TriangularSmem {
    /// The warps of a block.
    pub const WARPS: u32 = BLOCK_THREADS / WARP;

    /// The offset of an element in a `warp`'s square, whose columns are contiguous and padded.
    pub const fn of_a(self, warp: u32, [row, col]: [u32; 2]) -> u32 {
        (warp * self.rows + col) * (self.rows * self.size + CHUNK) + row * self.size
    }

    /// That of a `part` of the pivot of a `row` of the block.
    pub const fn of_pivot(self, row: u32, part: u32) -> u32 {
        self.of_a(Self::WARPS, [0, 0]) + (3 * row + part) * self.size
    }

    /// That of an element in the strip of a `warp`.
    pub const fn of_c(self, warp: u32, [row, col]: [u32; 2]) -> u32 {
        self.of_pivot(Self::WARPS * self.rows, 0) + ((warp % 2 * self.rows + row) * WARP + col) * self.size
    }

    /// The bytes of it all.
    pub const fn bytes(self) -> u32 {
        self.of_c(1, [self.rows, 0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tile_that_has_part_of_the_triangle_comes_once() {
        for (triangle, tile) in [(Triangle::Lower, [4, 2]), (Triangle::Upper, [2, 8]), (Triangle::Upper, [4, 4])] {
            let corners = |[rows, cols]: [u64; 2]| {
                let rows = (0..rows).step_by(tile[0] as usize);
                rows.flat_map(move |row| {
                    (0..cols).step_by(tile[1] as usize).map(move |col| Coord { entry: 0, row, col })
                })
            };
            for side in 1..50 {
                let scheduler = TriangleScheduler::new(triangle.into(), [side; 2], tile);
                let has_work = |it: &Coord| {
                    it.row.max(it.col) < side && !scheduler.trapezoid.skip([it.row, it.col]).misses(tile.map(u64::from))
                };
                let all = corners(scheduler.rectangle().unwrap_or([side; 2])).map(|corner| scheduler.unfold(corner));
                let mut found: Vec<_> = all.filter(has_work).collect();
                found.sort();
                assert!(found.into_iter().eq(corners([side; 2]).filter(has_work)), "{side} {tile:?}");
            }
        }
    }
}
