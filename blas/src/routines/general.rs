//! Products and copies of general matrices.

use oxgemm::{ErrorKind, Geam, Gemm, MatMut};

use super::multiply;
use crate::call::{Failure, Order, count, letter, triangle};
use crate::device::{precision, run};
use crate::matrix::{Matrix, factors};
use crate::number::Number;

pub unsafe fn gemm<T: Number>(
    order: Order,
    transa: u8,
    transb: u8,
    m: i64,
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
    let (transa, transb) = (letter(1, transa, b"NTC")?, letter(2, transb, b"NTC")?);
    let (m, n, k) = (count(3, m)?, count(4, n)?, count(5, k)?);
    let inputs = [order.matrix(8, a, lda, transa, [m, k])?, order.matrix(10, b, ldb, transb, [k, n])?];
    Ok(multiply(alpha, inputs, beta, order.matrix(13, c, ldc, b'N', [m, n])?, None)?)
}

pub unsafe fn gemmt<T: Number>(
    order: Order,
    uplo: u8,
    transa: u8,
    transb: u8,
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
    let (triangle, transa, transb) = (triangle(1, uplo)?, letter(2, transa, b"NTC")?, letter(3, transb, b"NTC")?);
    let (n, k) = (count(4, n)?, count(5, k)?);
    let inputs = [order.matrix(8, a, lda, transa, [n, k])?, order.matrix(10, b, ldb, transb, [k, n])?];
    Ok(multiply(alpha, inputs, beta, order.matrix(13, c, ldc, b'N', [n, n])?, Some(triangle))?)
}

/// MKL's, which also takes a stride of zero for A or B.
pub unsafe fn gemm_batch_strided<T: Number>(
    order: Order,
    transa: u8,
    transb: u8,
    m: i64,
    n: i64,
    k: i64,
    alpha: T,
    a: *const T,
    lda: i64,
    stridea: i64,
    b: *const T,
    ldb: i64,
    strideb: i64,
    beta: T,
    c: *mut T,
    ldc: i64,
    stridec: i64,
    batch_size: i64,
) -> Result<(), Failure> {
    let (transa, transb) = (letter(1, transa, b"NTC")?, letter(2, transb, b"NTC")?);
    let (m, n, k) = (count(3, m)?, count(4, n)?, count(5, k)?);
    let (a, stridea) = (order.matrix(8, a, lda, transa, [m, k])?, count(9, stridea)?);
    let (b, strideb) = (order.matrix(11, b, ldb, transb, [k, n])?, count(12, strideb)?);
    let (c, stridec, entries) = (order.matrix(15, c, ldc, b'N', [m, n])?, count(16, stridec)?, count(17, batch_size)?);
    let (batch, [a, b]) =
        (|matrix: Matrix<T>, stride: usize| matrix.layout().batch(entries, stride as isize), factors(alpha, a, b));
    let c = match MatMut::from_raw_parts(c.first, batch(c, stridec)) {
        Err(why) if why.kind() == ErrorKind::Overlap => return Err(Failure::Argument(16)),
        c => c?,
    };
    let gemm = Gemm::new(a.view_as(batch(a, stridea))?, b.view_as(batch(b, strideb))?, c);
    Ok(run!(gemm.alpha(alpha).beta(beta).precision(precision()), [m.saturating_mul(entries), n, k])?)
}

/// OpenBLAS's: `B = alpha·op(A)`, for an A of so many `rows` and `cols`.
pub unsafe fn omatcopy<T: Number>(
    order: Order,
    trans: u8,
    rows: i64,
    cols: i64,
    alpha: T,
    a: *const T,
    lda: i64,
    b: *mut T,
    ldb: i64,
) -> Result<(), Failure> {
    let (trans, rows, cols) = (letter(1, trans, b"NTCR")?, count(2, rows)?, count(3, cols)?);
    let shape = if matches!(trans, b'T' | b'C') { [cols, rows] } else { [rows, cols] };
    let (a, b) = (order.matrix(6, a, lda, trans, shape)?, order.matrix(8, b, ldb, b'N', shape)?.view_mut()?);
    let geam = if alpha.is(0.0) { Geam::scale(b).beta(alpha) } else { Geam::copy(a.view()?, b).alpha(alpha) };
    // Moving an element takes as long as several multiply-adds.
    Ok(run!(geam, [rows, cols, 8])?)
}
