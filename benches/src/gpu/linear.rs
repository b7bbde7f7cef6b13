//! Times products with quantised weights, beside cuBLAS on dense ones and PyTorch on its 4-bit ones, and times `pack`.

use std::fmt::Write;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use oxgemm::{Gemm, Gpu, Layout, MatMut, MatRef, OutputOf, bf16, f16};
use oxgemm_core::ElementType;
use oxgemm_core::weights::Format;

use super::{Bench, Sets, parse_overrides, replay_in_turn};
use crate::median;
use crate::shapes::{BenchShape, product};
use crate::table::Row;
use crate::weights::{error, expected, sample};
use crate::workload::Workload;

fn time<T: OutputOf<f32>>(bench: &mut Bench, shape: &BenchShape, rounds: usize) -> Result<Row> {
    ensure!(shape.batch() == 1 && !shape.is_transposed(0), "weights are timed one at a time, in layout nt");
    let (lens @ [m, n, k], gpu) = ([shape.m(), shape.n(), shape.k()], &bench.gpu);
    let dense_shape = product("", &T::ELEMENT_TYPE.to_string(), "nt", lens);
    let (dense, sample) =
        (Workload::<T, T>::new(&dense_shape, 0.0), sample(shape.format().context("it has no weights")?, [n, k])?);
    let set = |_| anyhow::Ok((gpu.upload(&dense.inputs[0])?, gpu.pack(sample.as_ref()?)?, gpu.zeros::<T>(m * n)?));
    let (mut sets, mut dense_sets) = (vec![set(0)?], Sets::new(bench, &dense)?);
    let bytes = sets[0].1.bytes() + (m * k + m * n) * size_of::<T>();
    sets.extend((1..bench.sets_for(bytes)).map(set).collect::<Result<Vec<_>>>()?);
    let overrides = bench.overrides.iter().map(|text| parse_overrides(text, ElementType::Weight));
    let (candidates, count) = (bench.candidates(&overrides.collect::<Result<Vec<_>>>()?), sets.len());

    let run = |(x, weights, c): &mut (_, _, _), gpu: &Gpu| {
        let x = MatRef::new(x, Layout::row_major(m, k))?;
        anyhow::Ok(
            Gemm::<T, T, _>::linear(x, weights, MatMut::new(c, Layout::row_major(m, n))?)
                .precision(shape.precision())
                .run(gpu)?,
        )
    };
    let expected = expected(&dense.inputs[0], &sample, lens)?;
    for candidate in &candidates {
        sets[0].2 = gpu.zeros(m * n)?;
        run(&mut sets[0], candidate)?;
        let error = error(&sets[0].2.to_vec()?, &expected);
        ensure!(error < 6e-3, "oxgemm is wrong: its error is {error}");
    }

    let mut call = |candidate: usize, number: usize| match candidates.get(candidate) {
        Some(gpu) => run(&mut sets[number % count], gpu),
        None => {
            let offsets = dense_sets.pitches.map(|pitch| pitch * (number % dense_sets.count));
            bench.cublas.run(&dense, &dense_sets.inputs, &mut dense_sets.c, offsets)
        }
    };
    call(candidates.len(), 0)?;
    // SAFETY: the sets outlive the call.
    let mut times = unsafe { replay_in_turn(gpu, candidates.len() + 1, count, rounds, call) }?;
    let cublas = ("cuBLAS", times.remove(candidates.len()));
    let torch = bench.torch.as_mut().map(|torch| torch.measure(shape, count, rounds)).transpose()?;
    Ok(Row {
        shape: shape.clone(),
        operations: dense.operations(),
        bytes: bytes as f64,
        ours: times.remove(0),
        peer: Some(torch.filter(|&time| time < cublas.1).map_or(cublas, |time| ("PyTorch", time))),
        streaming: None,
        peak: None,
        errors: Vec::new(),
        overrides: times,
    })
}

/// As [`measure`](super::measure), for weights and a C of X's type.
pub fn measure_linear(bench: &mut Bench, shape: &BenchShape, rounds: usize) -> Result<Row> {
    match shape.input() {
        ElementType::F16 => time::<f16>(bench, shape, rounds),
        ElementType::Bf16 => time::<bf16>(bench, shape, rounds),
        _ => time::<f32>(bench, shape, rounds),
    }
}

/// A Markdown table of how quickly `Gpu::pack` takes in weights of that `shape`, in each format.
pub fn pack_table(bench: &Bench, shape: [usize; 2]) -> Result<String> {
    let mut text = "| format | GB/s | bytes on the GPU, over the source's |\n|---|--:|--:|\n".to_owned();
    for format in Format::ALL {
        let sample = sample(format, shape)?;
        let [source, packed] = [sample.arrays.bytes(), bench.gpu.pack(sample.as_ref()?)?.bytes()];
        let seconds = |_| {
            let start = Instant::now();
            let _weights = bench.gpu.pack(sample.as_ref()?)?;
            bench.gpu.synchronize()?;
            Ok(start.elapsed().as_secs_f64())
        };
        let rate = source as f64 / median((0..5).map(seconds).collect::<Result<_>>()?) / 1e9;
        writeln!(text, "| {format} | {rate:.1} | {:.2} |", packed as f64 / source as f64)?;
    }
    Ok(text)
}
