//! Solving with a triangular A, or multiplying by one.

use oxgemm::{Geam, Trmm, Trsm};

use crate::call::{Failure, Order, count, letter, triangle};
use crate::device::run;
use crate::number::Number;

pub unsafe fn triangular<T: Number, const SOLVES: bool>(
    order: Order,
    side: u8,
    uplo: u8,
    transa: u8,
    diag: u8,
    m: i64,
    n: i64,
    alpha: T,
    a: *const T,
    lda: i64,
    b: *mut T,
    ldb: i64,
) -> Result<(), Failure> {
    let (is_left, stored) = (letter(1, side, b"LR")? == b'L', triangle(2, uplo)?);
    let (transa, is_unit) = (letter(3, transa, b"NTC")?, letter(4, diag, b"NU")? == b'U');
    let (m, n) = (count(5, m)?, count(6, n)?);
    let (a, b) =
        (order.matrix(9, a, lda, transa, [if is_left { m } else { n }; 2])?, order.matrix(11, b, ldb, b'N', [m, n])?);
    if m == 0 || n == 0 {
        return Ok(());
    }
    if alpha.is(0.0) {
        return Ok(run!(Geam::scale(b.view_mut()?).beta(alpha), [m, n, 1])?);
    }
    let ((a, b), triangle) =
        (if is_left { (a, b) } else { (a.t(), b.t()) }, if is_left == (transa == b'N') { stored } else { stored.t() });
    macro_rules! with {
        ($builder:ident) => {{
            let builder = $builder::new(a.view()?, triangle, b.view_mut()?).alpha(alpha);
            run!(if is_unit { builder.unit_diagonal() } else { builder }, [m, n, a.shape[0]])
        }};
    }
    Ok(if SOLVES { with!(Trsm) } else { with!(Trmm) }?)
}
