//! Times products of 8-bit inputs beside PyTorch, and `Quantize` beside the memory's bandwidth.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use oxgemm::{
    Cpu, Gemm, Gpu, GpuBuffer, Layout, MatMut, MatRef, OutputOf, Quantize, Quantized, Scaled, bf16, c64, f8e4m3,
};
use oxgemm_core::{ElementType, with_quantized};
use oxgemm_cpu::reference::Expected;

use super::{Bench, parse_overrides, replay_in_turn, streaming};
use crate::shapes::BenchShape;
use crate::table::Row;
use crate::workload::{exact, random};

/// The elements of C that are checked.
const SAMPLES: usize = 200;

/// Normally distributed values that have been quantised: A, or the transpose of B.
struct Input<Q> {
    values: Vec<Q>,
    scales: Vec<f32>,
    shape: [usize; 2],
    block: [usize; 2],
}

impl<Q: Quantized> Input<Q> {
    /// `x`, as the CPU quantises it.
    fn of<T: OutputOf<f32>>(x: &[T], shape @ [rows, cols]: [usize; 2], block: [usize; 2]) -> Result<Self> {
        let [down, across] = [rows.div_ceil(block[0]), cols.div_ceil(block[1])];
        let (mut values, mut scales) = (vec![Q::default(); x.len()], vec![0.0; down * across]);
        let (layout, of_scales) = (Layout::row_major(rows, cols), Layout::row_major(down, across));
        Quantize::new(
            MatRef::new(x, layout)?,
            MatMut::new(&mut values, layout)?,
            MatMut::new(&mut scales, of_scales)?,
            block,
        )
        .run(&Cpu::new())?;
        Ok(Self { values, scales, shape, block })
    }
}

impl<Q: Quantized + Into<f32>> Input<Q> {
    fn new(shape: [usize; 2], block: [usize; 2], seed: u64) -> Result<Self> {
        Self::of(&random::<f32>(shape[0] * shape[1], seed), shape, block)
    }

    fn scales_layout(&self) -> Layout {
        Layout::row_major(self.shape[0].div_ceil(self.block[0]), self.shape[1].div_ceil(self.block[1]))
    }

    fn element(&self, row: usize, col: usize) -> c64 {
        let scale = self.scales[row / self.block[0] * self.shape[1].div_ceil(self.block[1]) + col / self.block[1]];
        (f64::from(self.values[row * self.shape[1] + col].into()) * f64::from(scale)).into()
    }
}

/// A shape's inputs, and the elements of C that are checked, each with its place.
struct Workload<'a, Q> {
    shape: &'a BenchShape,
    inputs: [Input<Q>; 2],
    expected: Vec<(usize, Expected)>,
}

/// A copy of the operands on the GPU.
struct Set<Q, O> {
    inputs: [(GpuBuffer<Q>, GpuBuffer<f32>); 2],
    c: GpuBuffer<O>,
}

impl<'a, Q: Quantized + Into<f32>> Workload<'a, Q> {
    fn new(shape: &'a BenchShape) -> Result<Self> {
        let is_layer = shape.batch() == 1 && !shape.is_transposed(0) && shape.is_transposed(1);
        ensure!(is_layer, "8-bit products are timed as the peer takes them: one at a time, in layout nt");
        let ([of_a, [depth, width]], [m, n, k]) =
            (shape.blocks().context("it has no scales")?, [shape.m(), shape.n(), shape.k()]);
        let [a, b] = [Input::new([m, k], of_a, 1)?, Input::new([n, k], [width, depth], 2)?];
        let dot = |index: usize| Expected::dot((0..k).map(|l| (a.element(index / n, l), b.element(index % n, l))));
        let expected =
            (0..SAMPLES).map(|sample| (m * n - 1) * sample / (SAMPLES - 1)).map(|index| (index, dot(index))).collect();
        Ok(Self { shape, inputs: [a, b], expected })
    }

    fn upload<O: OutputOf<f32>>(&self, gpu: &Gpu) -> Result<Set<Q, O>> {
        let upload = |input: &Input<Q>| anyhow::Ok((gpu.upload(&input.values)?, gpu.upload(&input.scales)?));
        Ok(Set {
            inputs: [upload(&self.inputs[0])?, upload(&self.inputs[1])?],
            c: gpu.zeros(self.shape.m() * self.shape.n())?,
        })
    }

    fn run<O: OutputOf<f32>>(&self, set: &mut Set<Q, O>, gpu: &Gpu) -> Result<()> {
        let view = |number: usize| {
            let (input @ Input { shape: [rows, cols], block, .. }, (values, scales)) =
                (&self.inputs[number], &set.inputs[number]);
            Scaled::new(
                MatRef::new(values, Layout::row_major(*rows, *cols))?,
                MatRef::new(scales, input.scales_layout())?,
                *block,
            )
        };
        let c = MatMut::new(&mut set.c, Layout::row_major(self.shape.m(), self.shape.n()))?;
        Ok(Gemm::scaled(view(0)?, view(1)?.t(), c).run(gpu)?)
    }

    /// The norm of the errors in `c` over that of the true values.
    fn error<O: OutputOf<f32>>(&self, c: &[O]) -> f64 {
        let norm = |of: &dyn Fn(usize, c64) -> c64| {
            self.expected.iter().map(|(index, it)| of(*index, it.value).norm_sqr()).sum::<f64>().sqrt()
        };
        norm(&|index, value| exact(c[index]) - value) / norm(&|_, value| value)
    }

    fn time<O: OutputOf<f32>>(&self, bench: &mut Bench, rounds: usize) -> Result<Row> {
        let bytes = self.inputs.iter().map(|input| input.values.len() + size_of_val(&input.scales[..])).sum::<usize>()
            + self.shape.m() * self.shape.n() * size_of::<O>();
        let mut sets = (0..bench.sets_for(bytes)).map(|_| self.upload::<O>(&bench.gpu)).collect::<Result<Vec<_>>>()?;
        let overrides = bench.overrides.iter().map(|text| parse_overrides(text, Q::ELEMENT_TYPE));
        let candidates = bench.candidates(&overrides.collect::<Result<Vec<_>>>()?);
        for gpu in &candidates {
            sets[0].c = gpu.zeros(sets[0].c.len())?;
            self.run(&mut sets[0], gpu)?;
            let error = self.error(&sets[0].c.to_vec()?);
            ensure!(error < 4e-3, "oxgemm is wrong: its error is {error}");
        }
        let count = sets.len();
        let call = |candidate: usize, number: usize| self.run(&mut sets[number % count], &candidates[candidate]);
        // SAFETY: the sets outlive the call.
        let mut times = unsafe { replay_in_turn(&bench.gpu, candidates.len(), count, rounds, call) }?;
        let peer = bench.torch.as_mut().map(|torch| torch.measure(self.shape, count, rounds)).transpose()?;
        Ok(Row {
            shape: self.shape.clone(),
            operations: 2.0 * (self.shape.m() * self.shape.n()) as f64 * self.shape.k() as f64,
            bytes: bytes as f64,
            ours: times.remove(0),
            peer: peer.map(|time| ("PyTorch", time)),
            streaming: None,
            peak: None,
            errors: Vec::new(),
            overrides: times,
        })
    }
}

/// As [`measure`](super::measure), for 8-bit inputs and that `output` type. The peer is PyTorch, if it was asked for.
pub fn measure_scaled(bench: &mut Bench, shape: &BenchShape, output: ElementType, rounds: usize) -> Result<Row> {
    fn measure<Q: Quantized + Into<f32>>(
        bench: &mut Bench,
        shape: &BenchShape,
        output: ElementType,
        rounds: usize,
    ) -> Result<Row> {
        let workload = Workload::<Q>::new(shape)?;
        match output {
            ElementType::F16 => workload.time::<oxgemm::f16>(bench, rounds),
            ElementType::Bf16 => workload.time::<bf16>(bench, rounds),
            _ => workload.time::<f32>(bench, rounds),
        }
    }
    with_quantized!(shape.input(), measure(bench, shape, output, rounds))
}

/// As [`errors`](super::errors), for 8-bit inputs and a C of `f32`. PyTorch gets the same values and scales.
pub fn scaled_errors(bench: &mut Bench, shape: &BenchShape) -> Result<[f64; 2]> {
    fn errors<Q: Quantized + Into<f32>>(bench: &mut Bench, shape: &BenchShape) -> Result<[f64; 2]> {
        let workload = Workload::<Q>::new(shape)?;
        let mut set = workload.upload::<f32>(&bench.gpu)?;
        workload.run(&mut set, &bench.gpu)?;
        let numbers = workload
            .inputs
            .iter()
            .flat_map(|input| input.values.iter().map(|&it| it.into()).chain(input.scales.clone()));
        let theirs =
            bench.torch.as_mut().context("errors of 8-bit products need `--torch`")?.multiply(shape, numbers)?;
        Ok([set.c.to_vec()?, theirs].map(|c| workload.error(&c)))
    }
    with_quantized!(shape.input(), errors(bench, shape))
}

/// A Markdown table of `Quantize`'s speed on a square matrix of that `side`, for the usual types and blocks.
pub fn quantize_table(bench: &mut Bench, side: usize, rounds: usize) -> Result<String> {
    let streaming = streaming(bench)?;
    let mut text = "| from, to | block | µs | TB/s | of streaming |\n|---|---|--:|--:|--:|\n".to_owned();
    for block @ [rows, cols] in [[1, 128], [128, 128], [1, side], [128, 1], [side, 1], [side, side]] {
        let timers = [time_quantizing::<bf16, f8e4m3>, time_quantizing::<bf16, i8>, time_quantizing::<f32, f8e4m3>];
        for (types, time) in ["bf16 → e4m3", "bf16 → i8", "f32 → e4m3"].into_iter().zip(timers) {
            let (bytes, seconds) = time(bench, side, block, rounds)?;
            let (rate, microseconds) = (bytes as f64 / seconds, seconds * 1e6);
            writeln!(
                text,
                "| {types} | {rows}×{cols} | {microseconds:.1} | {:.2} | {:.0}% |",
                rate / 1e12,
                100.0 * rate / streaming
            )?;
        }
    }
    Ok(text)
}

/// The bytes of x, the values and the scales, and the seconds of a call.
fn time_quantizing<T: OutputOf<f32>, Q: Quantized>(
    bench: &Bench,
    side: usize,
    block: [usize; 2],
    rounds: usize,
) -> Result<(usize, f64)> {
    let (gpu, x, [down, across]) = (&bench.gpu, random::<T>(side * side, 1), block.map(|len| side.div_ceil(len)));
    let (layout, of_scales) = (Layout::row_major(side, side), Layout::row_major(down, across));
    let Input::<Q> { values, scales, .. } = Input::of(&x, [side; 2], block)?;
    let bytes = size_of_val(&x[..]) + values.len() + size_of_val(&scales[..]);
    let set = |_| anyhow::Ok((gpu.upload(&x)?, gpu.zeros::<Q>(values.len())?, gpu.zeros::<f32>(scales.len())?));
    let mut sets = (0..bench.sets_for(bytes)).map(set).collect::<Result<Vec<_>>>()?;
    let count = sets.len();
    let mut call = |_, number: usize| {
        let (x, values, scales) = &mut sets[number % count];
        Ok(Quantize::new(MatRef::new(x, layout)?, MatMut::new(values, layout)?, MatMut::new(scales, of_scales)?, block)
            .run(gpu)?)
    };
    call(0, 0)?;
    // SAFETY: the sets outlive the call.
    let times = unsafe { replay_in_turn(gpu, 1, count, rounds, call) }?;
    ensure!(sets[0].1.to_vec()? == values && sets[0].2.to_vec()? == scales, "the GPU and the CPU quantise differently");
    Ok((bytes, times[0]))
}
