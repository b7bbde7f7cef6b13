//! Products with a symmetric or Hermitian A, of which one triangle is stored. Blocks on its diagonal are copied out in full.

use std::ops::Range;

use oxgemm::{Error, Geam, Triangle};

use super::multiply;
use crate::call::{Failure, Order, count, letter, triangle};
use crate::device::run;
use crate::matrix::Matrix;
use crate::number::Number;

/// The rows of a block that is copied element by element, and needs no heap.
const LEAST_ROWS: usize = 32;
/// The most of any block, which keep a GPU busy.
const MOST_ROWS: usize = 4096;

pub unsafe fn symm<T: Number, const IS_HERMITIAN: bool>(
    order: Order,
    side: u8,
    uplo: u8,
    m: i64,
    n: i64,
    alpha: T,
    a: *const T,
    lda: i64,
    b: *const T,
    ldb: i64,
    beta: T,
    c: *mut T,
    ldc: i64,
) -> Result<(), Failure> {
    let (is_left, triangle, m, n) = (letter(1, side, b"LR")? == b'L', triangle(2, uplo)?, count(3, m)?, count(4, n)?);
    let a = order.matrix(7, a, lda, b'N', [if is_left { m } else { n }; 2])?;
    let (b, c) = (order.matrix(9, b, ldb, b'N', [m, n])?, order.matrix(12, c, ldc, b'N', [m, n])?);
    let ([a, b, c], triangle) = if is_left { ([a, b, c], triangle) } else { ([a, b, c].map(Matrix::t), triangle.t()) };
    if alpha.is(0.0) || m == 0 || n == 0 {
        return Ok(multiply(alpha, [a, b], beta, c, None)?);
    }
    let a = Lower::<T, IS_HERMITIAN>(a);
    Ok(if triangle == Triangle::Lower { a } else { Lower(a.mirror(a.0)) }.multiply(alpha, b, beta, c)?)
}

/// A matrix of which the lower triangle is stored.
#[derive(Clone, Copy)]
struct Lower<T, const IS_HERMITIAN: bool>(Matrix<T>);

impl<T: Number, const IS_HERMITIAN: bool> Lower<T, IS_HERMITIAN> {
    /// What lies across the diagonal from a `block`.
    fn mirror(self, block: Matrix<T>) -> Matrix<T> {
        block.t().conjugated_if(IS_HERMITIAN)
    }

    /// The rows of each half, with its block on the diagonal and the one beside that.
    fn halves(self) -> [(Range<usize>, Self, Matrix<T>); 2] {
        let (rows, middle) = (self.0.shape[0], (self.0.shape[0] / 2).next_multiple_of(LEAST_ROWS / 2));
        let below = self.0.block(&(middle..rows), &(0..middle));
        [(0..middle, self.mirror(below)), (middle..rows, below)]
            .map(|(own, beside)| (own.clone(), Self(self.0.block(&own, &own)), beside))
    }

    /// Writes both triangles `to` a matrix.
    unsafe fn expand(self, to: Matrix<T>) -> Result<(), Error> {
        let rows = self.0.shape[0];
        if rows > LEAST_ROWS {
            let halves = self.halves();
            for ((own, diagonal, beside), (other, ..)) in halves.iter().zip(halves.iter().rev()) {
                diagonal.expand(to.block(own, own))?;
                run!(Geam::copy(beside.view()?, to.block(own, other).view_mut()?), [own.len(), other.len(), 8])?;
            }
            return Ok(());
        }
        for (row, col) in (0..rows).flat_map(|row| (0..=row).map(move |col| (row, col))) {
            let stored = self.0.at(row, col).read();
            let value = if self.0.is_conjugated { stored.conjugate() } else { stored };
            to.at(col, row).write(if IS_HERMITIAN { value.conjugate() } else { value });
            to.at(row, col).write(if IS_HERMITIAN && row == col { value.real_part() } else { value });
        }
        Ok(())
    }

    unsafe fn multiply(self, alpha: T, b: Matrix<T>, beta: T, c: Matrix<T>) -> Result<(), Error> {
        let ([rows, cols], mut on_heap) = (c.shape, Vec::<T>::new());
        let mut on_stack = std::mem::MaybeUninit::<[T; LEAST_ROWS * LEAST_ROWS]>::uninit();
        // A copy repays itself only over enough columns. Without the memory, smaller blocks do.
        if rows <= LEAST_ROWS || (rows <= (4 * cols).min(MOST_ROWS) && on_heap.try_reserve_exact(rows * rows).is_ok()) {
            let first = if rows <= LEAST_ROWS { on_stack.as_mut_ptr().cast() } else { on_heap.as_mut_ptr() };
            let full = Matrix { first, shape: [rows; 2], strides: [1, rows as isize], is_conjugated: false };
            self.expand(full)?;
            return multiply(alpha, [full, b], beta, c, None);
        }
        let (halves, rows_of) = (self.halves(), |matrix: Matrix<T>, rows| matrix.block(rows, &(0..cols)));
        for ((own, diagonal, beside), (other, ..)) in halves.iter().zip(halves.iter().rev()) {
            diagonal.multiply(alpha, rows_of(b, own), beta, rows_of(c, own))?;
            multiply(alpha, [*beside, rows_of(b, other)], T::scalar(1.0), rows_of(c, own), None)?;
        }
        Ok(())
    }
}
