//! Times products of `i8` with a scale for each row and column.

use anyhow::{Result, ensure};
use oxgemm::{Gemm, Layout, MatMut, MatRef, Scaled};

use super::{Bench, Candidate, peer, take_turns};
use crate::shapes::BenchShape;
use crate::table::Row;
use crate::weights::spread;
use crate::workload::random;

/// As [`measure`](super::measure), for such a product with a C of `f32`.
pub fn measure_scaled(bench: &Bench, shape: &BenchShape, rounds: usize) -> Result<Row> {
    let is_by_row = shape.type_name() == "i8" && shape.columns()[0] == "scaled-row";
    ensure!(is_by_row && shape.batch() == 1, "the CPU's 8-bit products are timed in i8, scaled by row, one at a time");
    let ([m, n, k], lines) = ([shape.m(), shape.n(), shape.k()], peer::lines(shape));
    let values = [(m * k, 1), (k * n, 2)]
        .map(|(len, seed)| Vec::from_iter(random::<f32>(len, seed).iter().map(|it| (30.0 * it) as i8)));
    let scales = [random::<f32>(m, 3), random::<f32>(n, 4)];
    let run = |c: &mut [f32]| {
        let [a_at, b_at, c_at] = lines.map(|([rows, cols], [down, along])| Layout::strided(rows, cols, down, along));
        let a = Scaled::new(MatRef::new(&values[0], a_at)?, MatRef::new(&scales[0], Layout::row_major(m, 1))?, [1, k])?;
        let b = Scaled::new(MatRef::new(&values[1], b_at)?, MatRef::new(&scales[1], Layout::row_major(1, n))?, [k, 1])?;
        anyhow::Ok(Gemm::scaled(a, b, MatMut::new(c, c_at)?).run(&bench.cpu)?)
    };
    let mut c = vec![0.0; m * n];
    run(&mut c)?;
    let at = |input: usize, row: usize, col: usize| {
        let [down, along] = lines[input].1.map(isize::unsigned_abs);
        f64::from(values[input][row * down + col * along])
    };
    for (row, col) in spread(m).into_iter().flat_map(|row| spread(n).map(|col| (row, col))) {
        let (sum, scale) =
            ((0..k).map(|i| at(0, row, i) * at(1, i, col)).sum::<f64>(), f64::from(scales[0][row] * scales[1][col]));
        ensure!(
            (f64::from(c[row * n + col]) / scale - sum).abs() < 0.01 * (k as f64).sqrt(),
            "oxgemm is wrong at ({row}, {col})"
        );
    }
    let mut candidates = bench.python_peers(shape)?;
    candidates.push(Candidate::checked(Candidate::OURS, |calls| (0..calls).try_for_each(|_| run(&mut c)))?);
    let (operations, bytes) = (2.0 * (m * n * k) as f64, ((m + n) * k + 4 * m * n) as f64);
    Ok(Row { operations, bytes, ..take_turns(bench, shape, candidates, rounds)? })
}
