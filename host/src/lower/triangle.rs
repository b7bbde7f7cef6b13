//! The checks of a triangle of C, and of a triangular A.

use oxgemm_core::problem::{Operand, Problem};

use crate::error::{Error, require};

/// Refuses a triangle that C cannot have.
pub fn check_output(problem: &Problem<'_>) -> Result<(), Error> {
    let [rows, cols] = problem.c.shape();
    require!(
        problem.groups().is_none(),
        InvalidArgument,
        "a triangle has no meaning with groups; leave out `.triangle()` or `.groups()`"
    );
    require!(rows == cols, Mismatch, "C is {rows}×{cols}, but `.triangle()` needs a square one; split off the rest");
    Ok(())
}

/// Refuses a triangular `a` that does not go with its `b`.
pub fn check_triangular([a, b]: [&Operand<'_>; 2]) -> Result<(), Error> {
    let ([rows, cols], [m, n], element) = (a.shape(), b.shape(), a.element);
    require!(
        !element.is_half(),
        InvalidArgument,
        "`Trsm` and `Trmm` do not take {element}, since B could not hold their partial sums; use `f32`"
    );
    require!(rows == cols, Mismatch, "A is {rows}×{cols}, but a triangular matrix is square; take a submatrix of it");
    require!(
        rows == m,
        Mismatch,
        "A is {rows}×{cols} and B is {m}×{n}, but B needs as many rows; for A on the right, transpose both"
    );
    let [of_a, of_b] = [a, b].map(|operand| operand.batch.entries());
    require!(
        of_a == of_b || of_a == 1,
        Mismatch,
        "A has {of_a} batch entries but B has {of_b}; give A as many, or just one"
    );
    Ok(())
}
