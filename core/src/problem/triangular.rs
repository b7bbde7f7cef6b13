//! Solving with a triangular matrix, or multiplying by one, as a recursion onto plain products.

use core::ops::Range;

use super::{Axis, Operand, Operation, Problem, ScalarArg, Trapezoid, Triangle};
use crate::c64;

/// What is done with a triangular A.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Triangular {
    /// Whether C becomes `alpha·A⁻¹·C`, and not `alpha·A·C`.
    pub solves: bool,
    /// The elements of A that count.
    pub triangle: Triangle,
    /// Whether ones stand in for its diagonal.
    pub has_unit_diagonal: bool,
}

impl Triangular {
    /// The elements of A that are read.
    pub fn stored(self) -> Trapezoid {
        let whole = Trapezoid::from(self.triangle);
        if self.has_unit_diagonal { whole.strict() } else { whole }
    }
}

fn block<'a>(operand: Operand<'a>, rows: &Range<u64>, cols: &Range<u64>) -> Operand<'a> {
    let narrow = |axis: Axis, to: &Range<u64>| match to.end - to.start {
        1 => Axis::UNIT,
        len => Axis { len, ..axis },
    };
    let address = operand.address_at(rows.start as i64 * operand.rows.stride + cols.start as i64 * operand.cols.stride);
    Operand { address, rows: narrow(operand.rows, rows), cols: narrow(operand.cols, cols), ..operand }
}

/// `operand` with its rows in reverse.
fn upside_down(operand: Operand<'_>) -> Operand<'_> {
    let Axis { len, stride } = operand.rows;
    Operand { address: operand.address_at((len - 1) as i64 * stride), rows: Axis { len, stride: -stride }, ..operand }
}

impl<'a> Problem<'a> {
    /// What it does with a triangular A, and that A.
    #[inline]
    pub fn triangular(&self) -> Option<(Triangular, &Operand<'a>)> {
        let Operation::Triangular(kind) = self.operation else { return None };
        Some((kind, self.a.as_ref()?))
    }

    /// Calls `each` with problems that together are this one, in order. A triangular one is halved until it has at most `leaf`
    /// rows, and the blocks in between become products with a row-major C.
    ///
    /// # Errors
    /// The first of `each`.
    pub fn try_for_blocks<E>(&self, leaf: u64, each: &mut impl FnMut(&Self) -> Result<(), E>) -> Result<(), E> {
        let [m, n] = self.c.shape();
        let Some((kind, &a)) = self.triangular().filter(|_| m > leaf) else { return each(self) };
        let middle = m.div_ceil(2 * leaf) * leaf;
        // The second rows of the result depend on the first.
        let (first, second) =
            if kind.triangle == Triangle::Lower { (0..middle, middle..m) } else { (middle..m, 0..middle) };
        let of_c = |rows: &Range<u64>| block(self.c, rows, &(0..n));
        let half = |rows: &Range<u64>, alpha| Self { a: Some(block(a, rows, rows)), c: of_c(rows), alpha, ..*self };
        let (halves, alpha, beta) = match kind.solves {
            true => {
                ([(&first, self.alpha), (&second, ScalarArg::ONE)], ScalarArg::Fixed(c64::new(-1.0, 0.0)), self.alpha)
            }
            false => ([(&second, self.alpha), (&first, self.alpha)], self.alpha, ScalarArg::ONE),
        };
        let update = Self { alpha, beta, ..Self::gemm(block(a, &second, &first), of_c(&first), of_c(&second)) };
        half(halves[0].0, halves[0].1).try_for_blocks(leaf, each)?;
        each(&if update.c.is_column_major() { update.transposed() } else { update })?;
        half(halves[1].0, halves[1].1).try_for_blocks(leaf, each)
    }

    /// The same problem with a lower triangle, if it has an upper one: all its rows, and A's columns, go in reverse.
    pub fn with_lower_triangle(&self) -> Self {
        match self.triangular() {
            Some((kind @ Triangular { triangle: Triangle::Upper, .. }, &a)) => Self {
                operation: Operation::Triangular(Triangular { triangle: Triangle::Lower, ..kind }),
                a: Some(upside_down(upside_down(a).transposed()).transposed()),
                c: upside_down(self.c),
                ..*self
            },
            _ => *self,
        }
    }
}
