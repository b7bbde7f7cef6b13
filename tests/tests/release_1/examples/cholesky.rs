//! A blocked Cholesky factorisation, `A = L·Lᵀ`, in one buffer.
//!
//! Splitting a view lets a call read some columns of the buffer while it writes others, with no `unsafe`.

use std::error::Error;

use oxgemm::{Auto, Gemm, Layout, MatMut};

const SIDE: usize = 600;
const BLOCK: usize = 48;

/// Replaces the lower triangle of the column-major `a` with L.
fn factorise(a: &mut [f64]) -> Result<(), Box<dyn Error>> {
    let device = Auto::new();
    for first in (0..SIDE).step_by(BLOCK) {
        let width = BLOCK.min(SIDE - first);
        // Nearly all the work: take the finished columns' share out of this block of them.
        let lower = MatMut::new(a, Layout::col_major(SIDE, SIDE))?.submatrix(first.., ..first + width)?;
        let (finished, block) = lower.split_at_col(first)?;
        let level = finished.as_ref().submatrix(..width, ..)?;
        Gemm::new(finished.as_ref(), level.t(), block).alpha(-1.0).beta(1.0).run(&device)?;
        factorise_block(&mut a[first * SIDE..][..width * SIDE], first)?;
    }
    Ok(())
}

/// The plain algorithm, on a few `columns` whose diagonal starts in row `first`.
fn factorise_block(mut columns: &mut [f64], first: usize) -> Result<(), Box<dyn Error>> {
    for diagonal in first..first + columns.len() / SIDE {
        let column;
        (column, columns) = columns.split_at_mut(SIDE);
        if column[diagonal] <= 0.0 {
            return Err(format!("the matrix is not positive definite, at column {diagonal}").into());
        }
        let root = column[diagonal].sqrt();
        column[diagonal..].iter_mut().for_each(|value| *value /= root);
        for (row, later) in (diagonal + 1..).zip(columns.chunks_mut(SIDE)) {
            later[row..].iter_mut().zip(&column[row..]).for_each(|(value, own)| *value -= own * column[row]);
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
