//! The routines, for any type and order. Each checks its arguments in Netlib's order, and takes Netlib's quick returns.

pub mod general;
pub mod rank_k;
pub mod symmetric;
pub mod triangular;

use oxgemm::{Error, Gemm, Triangle};

use crate::device::{precision, run};
use crate::matrix::{Matrix, factors};
use crate::number::Number;

/// `C = alpha·A·B + beta·C`, within any `triangle`.
#[inline(always)]
unsafe fn multiply<T: Number>(
    alpha: T,
    [a, b]: [Matrix<T>; 2],
    beta: T,
    c: Matrix<T>,
    triangle: Option<Triangle>,
) -> Result<(), Error> {
    let [a, b] = factors(alpha, a, b);
    if a.shape[1] == 0 && beta.is(1.0) || c.shape.contains(&0) {
        return Ok(());
    }
    let gemm = Gemm::new(a.view()?, b.view()?, c.view_mut()?).alpha(alpha).beta(beta).precision(precision());
    run!(
        if let Some(triangle) = triangle { gemm.triangle(triangle) } else { gemm },
        [c.shape[0], c.shape[1], a.shape[1]]
    )
}
