//! The part of a matrix on one side of a diagonal.

use core::ops::Range;

/// One half of a square matrix, with its diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Triangle {
    /// The elements whose row is at least their column.
    Lower,
    /// Those whose row is at most their column.
    Upper,
}

impl Triangle {
    /// The one that holds the same elements in the matrix's transpose.
    #[inline]
    #[must_use]
    pub fn t(self) -> Self {
        if self == Self::Lower { Self::Upper } else { Self::Lower }
    }
}

/// What a block of a matrix has of a [`Triangle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Trapezoid {
    /// The side of the diagonal.
    pub triangle: Triangle,
    /// The column at which that crosses the block's first row. It may lie outside the block.
    pub diagonal: i64,
}

impl From<Triangle> for Trapezoid {
    fn from(triangle: Triangle) -> Self {
        Self { triangle, diagonal: 0 }
    }
}

impl Trapezoid {
    /// The same without its diagonal.
    pub fn strict(self) -> Self {
        Self { diagonal: self.diagonal + if self.triangle == Triangle::Lower { -1 } else { 1 }, ..self }
    }

    /// The same elements of the transpose.
    #[inline]
    pub fn transposed(self) -> Self {
        Self { triangle: self.triangle.t(), diagonal: -self.diagonal }
    }

    /// That of the block from this row and column on.
    #[inline]
    pub fn skip(self, [row, col]: [u64; 2]) -> Self {
        Self { diagonal: self.diagonal + row as i64 - col as i64, ..self }
    }

    /// Whether it has the element at this row and column.
    #[inline]
    pub fn contains(self, place: [u64; 2]) -> bool {
        let diagonal = self.skip(place).diagonal;
        if self.triangle == Triangle::Lower { diagonal >= 0 } else { diagonal <= 0 }
    }

    /// Whether it has all of a block with that shape, which is not empty.
    #[inline]
    pub fn covers(self, [rows, cols]: [u64; 2]) -> bool {
        self.contains([0, cols - 1]) & self.contains([rows - 1, 0])
    }

    /// Whether it has none of it.
    #[inline]
    pub fn misses(self, [rows, cols]: [u64; 2]) -> bool {
        !(self.contains([0, cols - 1]) | self.contains([rows - 1, 0]))
    }

    /// Those of so many `cols` that it has in a `row`.
    #[inline]
    pub fn cols_in(self, row: u64, cols: u64) -> Range<u64> {
        let clamped = |past_diagonal: i64| (self.diagonal + row as i64 + past_diagonal).clamp(0, cols as i64) as u64;
        if self.triangle == Triangle::Lower { 0..clamped(1) } else { clamped(0)..cols }
    }

    /// Calls `each` with the origin and the shape of some rectangles that make up what it has of a block with that `shape`.
    pub fn for_rectangles(self, shape: [u64; 2], mut each: impl FnMut([u64; 2], [u64; 2])) {
        self.halve([0, 0], shape, &mut each);
    }

    /// Takes the columns that all rows have, and then the rest of each half of the rows.
    fn halve(self, [row, col]: [u64; 2], [rows, cols]: [u64; 2], each: &mut impl FnMut([u64; 2], [u64; 2])) {
        let own = self.skip([row, col]);
        let (top, bottom) = (own.cols_in(0, cols), own.cols_in(rows - 1, cols));
        let (common, rest) = match self.triangle {
            Triangle::Lower => (top.clone(), top.end..bottom.end),
            Triangle::Upper => (bottom.clone(), top.start..bottom.start),
        };
        if !common.is_empty() {
            each([row, col + common.start], [rows, common.end - common.start]);
        }
        if !rest.is_empty() {
            self.halve([row, col + rest.start], [rows / 2, rest.end - rest.start], each);
            self.halve([row + rows / 2, col + rest.start], [rows - rows / 2, rest.end - rest.start], each);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_description_has_the_same_elements() {
        for (triangle, diagonal) in
            [Triangle::Lower, Triangle::Upper].into_iter().flat_map(|it| (-8..9).map(move |at| (it, at)))
        {
            let (own, shape) = (Trapezoid { triangle, diagonal }, [7, 5]);
            let all = || (0..7).flat_map(|row| (0..5).map(move |col| [row, col]));
            let expected: Vec<_> = all().filter(|&place| own.contains(place)).collect();
            let mut found = Vec::new();
            own.for_rectangles(shape, |[row, col], [rows, cols]| {
                found.extend((row..row + rows).flat_map(|row| (col..col + cols).map(move |col| [row, col])));
            });
            found.sort_unstable();
            assert_eq!(found, expected);
            assert_eq!([own.misses(shape), own.covers(shape)], [expected.is_empty(), expected.len() == 35]);
            assert!(
                all().all(|[row, col]| own.transposed().contains([col, row]) == own.cols_in(row, 5).contains(&col))
            );
        }
        let lower = Trapezoid::from(Triangle::Lower);
        assert!(lower.contains([1, 0]) && lower.contains([1, 1]) && !lower.strict().contains([1, 1]));
    }
}
