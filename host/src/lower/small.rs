//! The fast path for small products on the CPU, where checking, normalising and planning would take longer than it.
//!
//! It is inlined into the caller, and takes only calls that are plainly right. The rest go the whole way.

use oxgemm_core::c64;
use oxgemm_core::epilogue::Axpby;
use oxgemm_core::problem::{Operand, Triangular};
use oxgemm_cpu::{DiagonalBlock, Matrix, Product, StridedBatch};

use super::scalar::ScalarSetting;
use crate::view::erased::View;

/// The most multiply-adds in a batch, with some more for each entry, that are not worth a second thread.
const MOST_WORK: u64 = 1 << 18;
const WORK_OF_AN_ENTRY: u64 = 256;

/// The product of these views, as `normalise` would leave it, if it is small, valid and alone.
#[inline(always)]
pub fn small_product(views @ [a, b, c]: [&View<'_>; 3], scalars: [&ScalarSetting; 2]) -> Option<Product> {
    let product = (a.is_single() && b.is_single() && c.is_single()).then(|| first_product(views, scalars))??;
    Some(if c.operand.is_column_major() { product.transposed() } else { product })
}

/// The same for a short batch of those, if each view has evenly spaced entries of its own, and their number.
#[inline(always)]
pub fn small_batch(views @ [_, _, c]: [&View<'_>; 3], scalars: [&ScalarSetting; 2]) -> Option<(StridedBatch, u64)> {
    let entries = c.operand.batch.axes[0].len;
    let stride = |view: &View<'_>| {
        let Operand { batch, element, .. } = &view.operand;
        let is_plain = view.members.is_none() && batch.axes[0].len == entries;
        Some(batch.stride().filter(|&it| is_plain && it != 0)?.wrapping_mul(element.size().into()) as isize)
    };
    (2..=MOST_WORK / WORK_OF_AN_ENTRY).contains(&entries).then_some(())?;
    let (strides, first) = ([stride(views[0])?, stride(views[1])?, stride(c)?], first_product(views, scalars)?);
    let (batch, work) = (StridedBatch { first, strides }, first.lens.iter().product::<usize>() as u64);
    (entries * (work + WORK_OF_AN_ENTRY) <= MOST_WORK)
        .then(|| (if c.operand.is_column_major() { batch.transposed() } else { batch }, entries))
}

#[inline(always)]
fn first_product([a, b, c]: [&View<'_>; 3], scalars: [&ScalarSetting; 2]) -> Option<Product> {
    let [&ScalarSetting::Fixed(alpha), &ScalarSetting::Fixed(beta)] = scalars else { return None };
    let (aliased, a, b, c) = (c.aliased, &a.operand, &b.operand, &c.operand);
    let [m, n, k] = [a.rows.len, b.cols.len, a.cols.len];
    let agree = b.rows.len == k && c.rows.len == m && c.cols.len == n;
    if !(agree && !aliased && Product::is_small([m, n, k]) && alpha != c64::ZERO) {
        return None;
    }
    let (lens, scalars) = ([m as usize, n as usize, k as usize], Axpby { alpha, beta });
    Some(Product { a: Matrix::new(a), b: Matrix::new(b), c: Matrix::new(c), lens, scalars })
}

/// The same for a small triangular A and its B.
#[inline(always)]
pub fn small_triangular(kind: Triangular, [a, b]: [&View<'_>; 2], alpha: &ScalarSetting) -> Option<DiagonalBlock> {
    let (&ScalarSetting::Fixed(alpha), [m, n]) = (alpha, b.operand.shape()) else { return None };
    let is_valid =
        a.is_single() && b.is_single() && !b.aliased && a.operand.shape() == [m, m] && !a.operand.element.is_half();
    (is_valid && m <= DiagonalBlock::MOST_ROWS && Product::is_small([m, n, m]) && alpha != c64::ZERO).then(|| {
        DiagonalBlock {
            kind,
            a: Matrix::new(&a.operand),
            c: Matrix::new(&b.operand),
            shape: [m as usize, n as usize],
            alpha,
        }
    })
}
