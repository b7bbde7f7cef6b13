//! A blocked Cholesky factorisation, `A = L·Lᵀ`, in one buffer.
//!
//! Splitting a view lets a call read one part of the buffer while it writes another, with no `unsafe`.

use std::error::Error;

use oxgemm::{Auto, Gemm, Layout, MatMut, Triangle, Trsm};

const SIDE: usize = 600;
const BLOCK: usize = 48;

/// Replaces the lower triangle of the column-major `a` with L, and leaves the rest alone.
fn factorise(a: &mut [f64]) -> Result<(), Box<dyn Error>> {
    let device = Auto::new();
    for first in (0..SIDE).step_by(BLOCK) {
        let width = BLOCK.min(SIDE - first);
        factorise_block(&mut a[first * SIDE + first..], width)?;
        let unfinished = MatMut::new(a, Layout::col_major(SIDE, SIDE))?.submatrix(first.., first..)?;
        let (left, right) = unfinished.split_at_col(width)?;
        let (block, mut below) = left.split_at_row(width)?;
        // below = below·block⁻ᵀ, which has the triangle on the right, so all is transposed.
        Trsm::new(block.as_ref(), Triangle::Lower, below.reborrow().t()).run(&device)?;
        // Nearly all the work: take those columns' share out of the rest.
        let update = Gemm::new(below.as_ref(), below.as_ref().t(), right.submatrix(width.., ..)?);
        update.triangle(Triangle::Lower).alpha(-1.0).beta(1.0).run(&device)?;
    }
    Ok(())
}

/// The plain algorithm, on the square of that `width` at the start of `a`.
fn factorise_block(a: &mut [f64], width: usize) -> Result<(), Box<dyn Error>> {
    for col in 0..width {
        for row in col..width {
            let rest = a[col * SIDE + row] - (0..col).map(|l| a[l * SIDE + row] * a[l * SIDE + col]).sum::<f64>();
            if row == col && rest <= 0.0 {
                return Err("the matrix is not positive definite".into());
            }
            a[col * SIDE + row] = if row == col { rest.sqrt() } else { rest / a[col * SIDE + col] };
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    // The covariance of points on a line, which is positive definite.
    let covariance = |i: usize, j: usize| 1.0 / (1.0 + i.abs_diff(j) as f64);
    let mut a: Vec<f64> = (0..SIDE * SIDE).map(|index| covariance(index % SIDE, index / SIDE)).collect();
    factorise(&mut a)?;

    let rebuilt = |i: usize, j: usize| (0..=j).map(|l| a[l * SIDE + i] * a[l * SIDE + j]).sum::<f64>();
    let errors = (0..SIDE).flat_map(|i| (0..=i).map(move |j| (rebuilt(i, j) - covariance(i, j)).abs()));
    let error = errors.max_by(f64::total_cmp).unwrap_or_default();
    println!("{SIDE}×{SIDE} in blocks of {BLOCK}: L·Lᵀ differs from A by at most {error:.1e}");
    if error < 1e-13 { Ok(()) } else { Err("the result is wrong".into()) }
}
