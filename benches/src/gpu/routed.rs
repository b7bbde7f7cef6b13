//! Times grouped products beside PyTorch's, and gated ones beside cuBLAS's bare product.

use anyhow::{Result, bail, ensure};
use oxgemm::oxgemm_internal::{SampleWeights, force};
use oxgemm::{
    Activation, Cpu, Element, Gate, Gemm, Gpu, GpuBuffer, Layout, MatMut, MatRef, OnGpu, Scaled, Storable, Weights,
    WeightsRef, bf16, f8e4m3,
};
use oxgemm_core::ElementType;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::{Bench, Sets, parse_overrides, replay_in_turn};
use crate::shapes::{BenchShape, Routing, product};
use crate::table::Row;
use crate::weights::{sample, spread};
use crate::workload::{Workload, filled_groups, group_ends, random};

/// FP8 values are so many times the numbers that they stand for.
const FP8_GAIN: f32 = 80.0;
/// Experts take their weights in turn from so many matrices.
const DISTINCT: usize = 3;

/// A and the experts' n×k matrices, in host memory.
enum HostInputs {
    Dense(Vec<bf16>, Vec<bf16>),
    Scaled(Vec<f8e4m3>, Vec<f8e4m3>),
    Weights(Vec<bf16>, Box<SampleWeights>),
}

/// The same on the GPU, with the scales of FP8's rows.
enum Inputs {
    Dense([GpuBuffer<bf16>; 2]),
    Scaled([GpuBuffer<f8e4m3>; 2], GpuBuffer<f32>),
    Weights(GpuBuffer<bf16>, Weights<OnGpu>),
}

/// A copy of the operands on the GPU.
struct Set {
    inputs: Inputs,
    /// The rows in a random order, to gather or scatter by.
    order: GpuBuffer<u32>,
    c: GpuBuffer<bf16>,
}

/// A way to make the call: the GPU as it plans, and any word of `--try` that changes the settings.
type Candidate<'a> = (Gpu, &'a str);

struct Layer {
    routing: Routing,
    experts: usize,
    /// The product's m, n and k.
    lens: [usize; 3],
    inputs: HostInputs,
    order: Vec<u32>,
}

impl Layer {
    fn new(shape: &BenchShape, routing: Routing) -> Result<Self> {
        ensure!(!shape.is_transposed(0) && shape.is_transposed(1), "routed products are timed in layout nt");
        ensure!(routing != Routing::Gated || shape.batch() == 1, "gated products are timed one at a time");
        let lens @ [m, n, k] = [shape.m(), shape.n() * if routing == Routing::Gated { 2 } else { 1 }, shape.k()];
        let fp8 = |len, seed| random::<f32>(len, seed).iter().map(|value| f8e4m3::from_f32(FP8_GAIN * value)).collect();
        let (experts, distinct) = (shape.batch(), shape.batch().min(DISTINCT) * n);
        let inputs = match (shape.input(), shape.format()) {
            (ElementType::Bf16, Some(format)) => HostInputs::Weights(random(m * k, 1), sample(format, [n, k])?.into()),
            (ElementType::Bf16, None) => HostInputs::Dense(random(m * k, 1), random(distinct * k, 2)),
            (ElementType::F8E4M3, _) if shape.columns()[0] == "scaled-row" => {
                HostInputs::Scaled(fp8(m * k, 1), fp8(distinct * k, 2))
            }
            _ => bail!("routed products are timed in bf16, with weights, or in e4m3 with a scale for each row"),
        };
        let mut order = Vec::from_iter(0..m as u32);
        order.shuffle(&mut SmallRng::seed_from_u64(3));
        Ok(Self { routing, experts, lens, inputs, order })
    }

    fn upload(&self, gpu: &Gpu) -> Result<Set> {
        fn stacked<T: Storable>(layer: &Layer, gpu: &Gpu, matrices: &[T]) -> Result<GpuBuffer<T>> {
            let len = layer.lens[1] * layer.lens[2];
            let mut all = gpu.zeros(layer.experts * len)?;
            (0..layer.experts).zip(matrices.chunks(len).cycle()).try_for_each(|(i, it)| all.write(i * len, it))?;
            Ok(all)
        }
        let [m, n, _] = self.lens;
        let inputs = match &self.inputs {
            HostInputs::Dense(a, b) => Inputs::Dense([gpu.upload(a)?, stacked(self, gpu, b)?]),
            HostInputs::Scaled(a, b) => {
                let scales = gpu.upload(&vec![1.0 / FP8_GAIN; m.max(self.experts * n)])?;
                Inputs::Scaled([gpu.upload(a)?, stacked(self, gpu, b)?], scales)
            }
            HostInputs::Weights(x, sample) => Inputs::Weights(
                gpu.upload(x)?,
                gpu.pack(WeightsRef::stack(&vec![SampleWeights::as_ref(sample)?; self.experts])?)?,
            ),
        };
        Ok(Set { inputs, order: gpu.upload(&self.order)?, c: gpu.zeros(m * self.cols_of_c())? })
    }

    fn cols_of_c(&self) -> usize {
        self.lens[1] / if self.routing == Routing::Gated { 2 } else { 1 }
    }

    fn run(&self, Set { inputs, order, c }: &mut Set, ends: &GpuBuffer<u32>, candidate: &Candidate<'_>) -> Result<()> {
        let [m, n, k] = self.lens;
        let for_each_expert = |cols: usize| Layout::row_major(n, cols).batch(self.experts, (n * cols) as isize);
        let (of_a, c) = (Layout::row_major(m, k), MatMut::new(c, Layout::row_major(m, self.cols_of_c()))?);
        let lists =
            [MatRef::new(ends, Layout::row_major(1, self.experts))?, MatRef::new(order, Layout::row_major(1, m))?];
        match inputs {
            Inputs::Dense([a, b]) => self.route(
                Gemm::new(MatRef::new(a, of_a)?, MatRef::new(b, for_each_expert(k))?.t(), c),
                lists,
                candidate,
            ),
            Inputs::Scaled([a, b], scales) => {
                let a = Scaled::new(MatRef::new(a, of_a)?, MatRef::new(scales, Layout::row_major(m, 1))?, [1, k])?;
                let b =
                    Scaled::new(MatRef::new(b, for_each_expert(k))?, MatRef::new(scales, for_each_expert(1))?, [1, k])?;
                self.route(Gemm::scaled(a, b.t(), c), lists, candidate)
            }
            Inputs::Weights(x, weights) => {
                self.route(Gemm::linear(MatRef::new(x, of_a)?, weights, c), lists, candidate)
            }
        }
    }

    fn route<'a, T: Element>(
        &self,
        call: Gemm<'a, T, bf16, OnGpu>,
        [ends, order]: [MatRef<'a, u32, OnGpu>; 2],
        (gpu, word): &Candidate<'_>,
    ) -> Result<()> {
        let gate = if *word == "interleaved" { Gate::Interleaved } else { Gate::Halves };
        let call = if self.routing == Routing::Gated {
            call.gated(gate).activation(Activation::Silu)
        } else {
            call.groups(ends)
        };
        Ok(match *word {
            "gather" => call.gather(order).run(gpu),
            "scatter" => call.scatter(order).run(gpu),
            _ => call.run(gpu),
        }?)
    }

    /// The norm of the errors in some elements of a `c` that was made with those `ends` and that `word`, over theirs.
    fn error(&self, c: &[bf16], ends: &[u32], word: &str) -> Result<f64> {
        let ([m, n, k], cols, cpu) = (self.lens, self.cols_of_c(), Cpu::new());
        let widen = |row: &[bf16]| Vec::from_iter(row[..k].iter().map(|value| value.to_f32()));
        let decode = |row: &[f8e4m3]| Vec::from_iter(row[..k].iter().map(|value| value.to_f32() / FP8_GAIN));
        let weights = if let HostInputs::Weights(_, sample) = &self.inputs {
            Some(cpu.pack(SampleWeights::as_ref(sample)?)?)
        } else {
            None
        };
        let dot = |row: usize, expert: usize, col: usize| {
            let (of_a, of_b) = (row * k, (expert % DISTINCT * n + col) * k);
            let (a, mut b) = match &self.inputs {
                HostInputs::Dense(a, b) => (widen(&a[of_a..]), widen(&b[of_b..])),
                HostInputs::Scaled(a, b) => (decode(&a[of_a..]), decode(&b[of_b..])),
                HostInputs::Weights(x, _) => (widen(&x[of_a..]), vec![0.0; k]),
            };
            if let (Some(weights), list) = (&weights, [col as u32]) {
                let out = MatMut::new(&mut b, Layout::row_major(1, k))?;
                weights.decode_rows(MatRef::new(&list, Layout::row_major(1, 1))?, out).run(&cpu)?;
            }
            anyhow::Ok(a.iter().zip(b).map(|(&a, b)| f64::from(a) * f64::from(b)).sum::<f64>())
        };
        let (mut errors, mut values) = (0.0, 0.0);
        for (row, col) in spread(m).into_iter().flat_map(|row| spread(cols).map(|col| (row, col))) {
            let [from, to] = ["gather", "scatter"].map(|own| if word == own { self.order[row] as usize } else { row });
            let value = if self.routing == Routing::Gated {
                let [gate, up] = if word == "interleaved" { [2 * col, 2 * col + 1] } else { [col, cols + col] };
                let gate = dot(from, 0, gate)?;
                gate / (1.0 + (-gate).exp()) * dot(from, 0, up)?
            } else {
                dot(from, ends.partition_point(|&end| end as usize <= row), col)?
            };
            (errors, values) = (errors + (c[to * cols + col].to_f64() - value).powi(2), values + value * value);
        }
        Ok((errors / values).sqrt())
    }
}

/// As [`measure`](super::measure), for a product with that `routing`. Groups have a peer only with PyTorch.
pub fn measure_routed(bench: &mut Bench, shape: &BenchShape, routing: Routing, rounds: usize) -> Result<Row> {
    let (layer, gpu) = (Layer::new(shape, routing)?, &bench.gpu);
    let (lens @ [m, n, k], size) = (layer.lens, shape.input().size() as usize);
    let ends = |number: usize| group_ends(shape, number as u64);
    let mut sets = vec![layer.upload(gpu)?];
    let expert_bytes =
        if let Inputs::Weights(_, all) = &sets[0].inputs { all.bytes() / layer.experts } else { n * k * size };
    let bytes = |ends: &Vec<u32>| filled_groups(ends) * expert_bytes + m * (k * size + 2 * layer.cols_of_c());
    // Where few experts have rows, it takes many routings to leave none in the cache.
    let routings = (0..bench.sets_for(bytes(&ends(0)))).map(ends).collect::<Vec<_>>();
    let copies = bench.sets_for(layer.experts * expert_bytes).min(routings.len());
    sets.extend((1..copies).map(|_| layer.upload(gpu)).collect::<Result<Vec<_>>>()?);
    let all_ends = routings.iter().map(|ends| gpu.upload(ends)).collect::<Result<Vec<_>, _>>()?;

    let mut candidates: Vec<Candidate<'_>> = vec![(gpu.clone(), "")];
    for word in &bench.overrides {
        let input = if shape.format().is_some() { ElementType::Weight } else { shape.input() };
        let is_setting = ["gather", "scatter", "interleaved"].contains(&word.as_str());
        candidates.push((if is_setting { gpu.clone() } else { force(gpu, parse_overrides(word, input)?) }, word));
    }
    for candidate in &candidates {
        sets[0].c = gpu.zeros(sets[0].c.len())?;
        layer.run(&mut sets[0], &all_ends[0], candidate)?;
        let error = layer.error(&sets[0].c.to_vec()?, &routings[0], candidate.1)?;
        ensure!(error < 6e-3, "oxgemm is wrong: its error is {error}");
    }

    let bare_shape = product("", "bf16", "nt", lens);
    let bare = (routing == Routing::Gated).then(|| Workload::<bf16, bf16>::new(&bare_shape, 0.0));
    let mut bare = bare.map(|bare| Sets::new(bench, &bare).map(|sets| (bare, sets))).transpose()?;
    let contenders = candidates.len() + usize::from(bare.is_some());
    let mut call = |contender: usize, number: usize| match (candidates.get(contender), &mut bare) {
        (Some(candidate), _) => layer.run(&mut sets[number % copies], &all_ends[number % all_ends.len()], candidate),
        (None, Some((bare, sets))) => {
            let offsets = sets.pitches.map(|pitch| pitch * (number % sets.count));
            bench.cublas.run(bare, &sets.inputs, &mut sets.c, offsets)
        }
        (None, None) => unreachable!("only cuBLAS follows the candidates"),
    };
    call(contenders - 1, 0)?;
    // SAFETY: the sets outlive the call.
    let mut times = unsafe { replay_in_turn(gpu, contenders, routings.len(), rounds, call) }?;
    let peer = match &mut bench.torch {
        _ if routing == Routing::Gated => times.pop().map(|time| ("cuBLAS", time)),
        Some(torch) => Some(("PyTorch", torch.measure_grouped(shape, &routings, rounds)?)),
        None => None,
    };
    Ok(Row {
        shape: shape.clone(),
        operations: 2.0 * (m * n * k) as f64,
        bytes: routings.iter().map(bytes).sum::<usize>() as f64 / routings.len() as f64,
        ours: times.remove(0),
        peer,
        streaming: None,
        peak: None,
        errors: Vec::new(),
        overrides: times,
    })
}
