//! Times products with weights beside ggml's, both prepacked, and finds their errors.

use anyhow::{Context, Result, ensure};
use oxgemm::{Gemm, Layout, MatMut, MatRef, OutputOf, Precision, Weights, bf16, f16};
use oxgemm_core::ElementType;

use super::{Bench, Candidate, take_turns};
use crate::shapes::BenchShape;
use crate::table::Row;
use crate::weights::{error, expected, sample};
use crate::workload::{exact, random};

/// Rounding X to 8 bits leaves less than this, and a wrong product more.
const MOST_ERROR: f64 = 2e-2;

fn run<T: OutputOf<f32>>(bench: &Bench, x: &[T], weights: &Weights, c: &mut [T], precision: Precision) -> Result<()> {
    let (m, n, k) = (x.len() / weights.cols(), weights.rows(), weights.cols());
    let (x, c) = (MatRef::new(x, Layout::row_major(m, k))?, MatMut::new(c, Layout::row_major(m, n))?);
    Ok(Gemm::<T, T>::linear(x, weights, c).precision(precision).run(&bench.cpu)?)
}

fn time<T: OutputOf<f32>>(bench: &Bench, shape: &BenchShape, rounds: usize) -> Result<Row> {
    ensure!(shape.batch() == 1 && !shape.is_transposed(0), "weights are timed one at a time, in layout nt");
    let (lens @ [m, n, k], format) = ([shape.m(), shape.n(), shape.k()], shape.format().context("it has no weights")?);
    let (x, sample) = (random::<T>(m * k, 1), sample(format, [n, k])?);
    let (weights, expected) = (bench.cpu.pack(sample.as_ref()?)?, expected(&x, &sample, lens)?);
    let (mut candidates, mut errors) = (Vec::new(), Vec::new());
    let wide = Vec::from_iter(x.iter().map(|value| exact(*value).re as f32));
    let layers = bench.ggml.as_ref().map(|ggml| ggml.layers(format, &sample.arrays.bytes, &wide, lens)).transpose()?;
    for layer in layers.into_iter().flatten() {
        layer.run()?;
        errors.push(error(&layer.result()?, &expected));
        candidates.push(Candidate::checked("ggml", move |calls| (0..calls).try_for_each(|_| layer.run()))?);
    }
    // Its kinds of buffer round X alike.
    errors.truncate(1);
    for precision in [Precision::Full, Precision::Int8] {
        let (mut c, x, weights) = (vec![T::default(); m * n], &x, &weights);
        run(bench, x, weights, &mut c, precision)?;
        errors.insert(0, error(&c, &expected));
        let calls = move |calls| (0..calls).try_for_each(|_| run(bench, x, weights, &mut c, precision));
        candidates.push(Candidate::checked(Candidate::OURS, calls)?);
    }
    ensure!(errors.iter().all(|&error| error < MOST_ERROR), "a result is wrong: the errors are {errors:?}");
    let (operations, bytes) = (2.0 * (m * n * k) as f64, (weights.bytes() + (m * k + m * n) * size_of::<T>()) as f64);
    Ok(Row { operations, bytes, errors, ..take_turns(bench, shape, candidates, rounds)? })
}

/// As [`measure`](super::measure), for weights and a C of X's type. It has [`Precision::Int8`], and then the exact product's time.
pub fn measure_linear(bench: &Bench, shape: &BenchShape, rounds: usize) -> Result<Row> {
    match shape.input() {
        ElementType::F16 => time::<f16>(bench, shape, rounds),
        ElementType::Bf16 => time::<bf16>(bench, shape, rounds),
        _ => time::<f32>(bench, shape, rounds),
    }
}
