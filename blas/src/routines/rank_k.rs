//! Updates of one triangle of a symmetric or Hermitian C.

use super::multiply;
use crate::call::{Failure, Order, count, letter, triangle};
use crate::number::Number;

pub unsafe fn rank_k<T: Number, const IS_HERMITIAN: bool>(
    order: Order,
    uplo: u8,
    trans: u8,
    n: i64,
    k: i64,
    alpha: T,
    a: *const T,
    lda: i64,
    beta: T,
    c: *mut T,
    ldc: i64,
) -> Result<(), Failure> {
    update::<T, IS_HERMITIAN>(order, [uplo, trans], [n, k], alpha, (a, lda), None, beta, (c, ldc))
}

pub unsafe fn rank_2k<T: Number, const IS_HERMITIAN: bool>(
    order: Order,
    uplo: u8,
    trans: u8,
    n: i64,
    k: i64,
    alpha: T,
    a: *const T,
    lda: i64,
    b: *const T,
    ldb: i64,
    beta: T,
    c: *mut T,
    ldc: i64,
) -> Result<(), Failure> {
    update::<T, IS_HERMITIAN>(order, [uplo, trans], [n, k], alpha, (a, lda), Some((b, ldb)), beta, (c, ldc))
}

unsafe fn update<T: Number, const IS_HERMITIAN: bool>(
    order: Order,
    [uplo, trans]: [u8; 2],
    [n, k]: [i64; 2],
    alpha: T,
    (a, lda): (*const T, i64),
    b: Option<(*const T, i64)>,
    beta: T,
    (c, ldc): (*mut T, i64),
) -> Result<(), Failure> {
    let allowed: &[u8] = if IS_HERMITIAN {
        b"NC"
    } else if T::IS_COMPLEX {
        b"NT"
    } else {
        b"NTC"
    };
    let (triangle, trans, n, k) = (Some(triangle(1, uplo)?), letter(2, trans, allowed)?, count(3, n)?, count(4, k)?);
    let a = order.matrix(7, a, lda, trans, [n, k])?;
    let b = b.map(|(b, ldb)| order.matrix(9, b, ldb, trans, [n, k])).transpose()?;
    let c = order.matrix(if b.is_some() { 12 } else { 10 }, c, ldc, b'N', [n, n])?;
    if (alpha.is(0.0) || k == 0) && beta.is(1.0) {
        return Ok(());
    }
    // A Hermitian diagonal's imaginary parts need not be set, and end as zero.
    let make_real = || (0..n).map(|i| c.at(i, i)).for_each(|element| element.write(element.read().real_part()));
    if IS_HERMITIAN && !beta.is(0.0) {
        make_real();
    }
    multiply(alpha, [a, b.unwrap_or(a).t().conjugated_if(IS_HERMITIAN)], beta, c, triangle)?;
    if let Some(b) = b {
        let alpha = if IS_HERMITIAN { alpha.conjugate() } else { alpha };
        multiply(alpha, [b, a.t().conjugated_if(IS_HERMITIAN)], T::scalar(1.0), c, triangle)?;
    }
    if IS_HERMITIAN {
        make_real();
    }
    Ok(())
}
