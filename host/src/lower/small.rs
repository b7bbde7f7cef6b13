//! The fast path for one small product on the CPU, where checking, normalising and planning would take longer than it.
//!
//! It is inlined into the caller, and takes only calls that are plainly right. The rest go the whole way.

use oxgemm_core::c64;
use oxgemm_core::epilogue::Axpby;
use oxgemm_cpu::{Matrix, Product};

use super::scalar::ScalarSetting;
use crate::view::erased::View;

/// The product of these views, as `normalise` would leave it, if it is small, valid and alone.
#[inline(always)]
pub fn small_product([a, b, c]: [&View<'_>; 3], scalars: [&ScalarSetting; 2]) -> Option<Product> {
    let [&ScalarSetting::Fixed(alpha), &ScalarSetting::Fixed(beta)] = scalars else { return None };
    let (are_single, aliased) = (a.is_single() && b.is_single() && c.is_single(), c.aliased);
    let (a, b, c) = (&a.operand, &b.operand, &c.operand);
    let [m, n, k] = [a.rows.len, b.cols.len, a.cols.len];
    let agree = b.rows.len == k && c.rows.len == m && c.cols.len == n;
    if !(are_single && agree && !aliased && Product::is_small([m, n, k]) && alpha != c64::ZERO) {
        return None;
    }
    let (lens, scalars) = ([m as usize, n as usize, k as usize], Axpby { alpha, beta });
    let product = Product { a: Matrix::new(a), b: Matrix::new(b), c: Matrix::new(c), lens, scalars };
    Some(if c.is_column_major() { product.transposed() } else { product })
}
