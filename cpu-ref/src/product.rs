//! One product, or a block of one.

use oxgemm_core::c64;
use oxgemm_core::epilogue::Axpby;

use crate::matrix::Matrix;

/// The scalars that leave the first term as it is, and drop the second.
pub const UNSCALED: Axpby<c64> = Axpby { alpha: c64::ONE, beta: c64::ZERO };
/// The scalars that add both terms as they are.
pub const SUM: Axpby<c64> = Axpby { alpha: c64::ONE, beta: c64::ONE };

/// `c = alpha·a·b + beta·c`. No side is empty, and alpha is not zero.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Product {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    /// m, n and k.
    pub lens: [usize; 3],
    pub scalars: Axpby<c64>,
}

impl Product {
    /// Whether products of these sides stay in the caches without blocking, and are not worth a second thread.
    #[inline]
    pub fn is_small(lens: [u64; 3]) -> bool {
        let [m, n, k] = lens;
        (m.wrapping_sub(1) | n.wrapping_sub(1) | k.wrapping_sub(1)) < 4096
            && m * n * k <= 1 << 18
            && (m * n).max(m * k).max(n * k) <= 1 << 16
    }

    /// The product that computes `Cᵀ` in the same memory.
    #[inline]
    #[must_use]
    pub fn transposed(&self) -> Self {
        let (Self { a, b, c, scalars, .. }, [m, n, k]) = (self, self.lens);
        Self { a: b.transposed(), b: a.transposed(), c: c.transposed(), lens: [n, m, k], scalars: *scalars }
    }

    /// The block with these `lens`, from a first row, column and index along k on.
    #[inline]
    pub(crate) fn block(&self, [row, col, pc]: [usize; 3], lens: [usize; 3]) -> Self {
        let (a, b, c) = (self.a.skip(row, pc), self.b.skip(pc, col), self.c.skip(row, col));
        Self { a, b, c, lens, scalars: self.scalars }
    }

    /// Whether C becomes just `A·B`.
    #[inline]
    pub(crate) fn is_unscaled(&self) -> bool {
        self.scalars == UNSCALED
    }

    /// Just `A·B`, written to `acc` in place of C.
    pub(crate) fn accumulated_in(&self, acc: Matrix) -> Self {
        Self { c: acc, scalars: UNSCALED, ..*self }
    }
}
