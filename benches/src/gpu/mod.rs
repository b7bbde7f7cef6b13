//! Times a shape on the GPU, beside cuBLAS and PyTorch.

mod cublas;
mod cublas_lt;
mod emulation;
mod linear;
mod routed;
mod scaled;
mod torch;

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdevice_attribute;
use oxgemm::oxgemm_internal::{DeviceProps, Graph, Overrides, force, impersonate};
use oxgemm::{Element, Geam, Gpu, GpuBuffer, Layout, MatMut, MatRef, OutputOf};
use oxgemm_core::kernel::VARIANTS;

use self::cublas::Cublas;
use self::cublas_lt::CublasLt;
pub use self::emulation::measure_emulation;
pub use self::linear::{measure_linear, pack_table};
pub use self::routed::measure_routed;
pub use self::scaled::{measure_scaled, quantize_table, scaled_errors};
use self::torch::Torch;
use crate::shapes::{BenchShape, Operation, Routine};
use crate::table::Row;
use crate::workload::{Rounds, Workload};
use crate::{accuracy, median};

/// A replay lasts about this long, so that starting it is a small part.
const REPLAY_SECONDS: f64 = 2e-3;
/// The scratch that either library may take for an emulated product.
const EMULATION_BYTES: usize = 16 << 30;
const MOST_CALLS: usize = 2048;

/// GPU 0, with cuBLAS on the same stream.
pub struct Bench {
    cublas: Cublas,
    torch: Option<Torch>,
    /// What [`streaming`] found.
    streaming: Option<f64>,
    gpu: Gpu,
    overrides: Vec<String>,
    cache_bytes: usize,
    _context: Arc<CudaContext>,
}

/// Copies of A, B and C, enough that taking them in turn leaves none in the L2 cache.
struct Sets<T, O> {
    inputs: [GpuBuffer<T>; 2],
    c: GpuBuffer<O>,
    /// The elements from one copy to the next, which keeps each as aligned as an allocation of its own.
    pitches: [usize; 3],
    count: usize,
}

impl<T: Element, O: OutputOf<T>> Sets<T, O> {
    fn new(bench: &Bench, workload: &Workload<'_, T, O>) -> Result<Self> {
        fn repeated<E: Element>(gpu: &Gpu, values: &[E], pitch: usize, count: usize) -> Result<GpuBuffer<E>> {
            let (first, mut buffer) = (gpu.upload(values)?, gpu.zeros(pitch * count)?);
            let sets = |pitch: usize| Layout::row_major(1, values.len()).batch(count, pitch as isize);
            Geam::copy(MatRef::new(&first, sets(0))?, MatMut::new(&mut buffer, sets(pitch))?).run(gpu)?;
            Ok(buffer)
        }
        let count = bench.sets_for(workload.bytes());
        let pitches = workload.shape.lens().map(|len| len.next_multiple_of(256));
        let input = |i: usize| repeated(&bench.gpu, &workload.inputs[i], pitches[i], count);
        Ok(Self {
            inputs: [input(0)?, input(1)?],
            c: repeated(&bench.gpu, &workload.old, pitches[2], count)?,
            pitches,
            count,
        })
    }
}

/// Reads `[KERNEL][:CLUSTER[:PARTS[:swapped]]]`, such as `hopper_128x192:1x1x2:4`. The kernel's name leaves out its type.
///
/// For a product that permits emulation it is `native`, `emulated`, or the whole name of the kernel for the pieces.
fn parse_overrides(text: &str, input: oxgemm_core::ElementType) -> Result<Overrides> {
    let for_pieces = VARIANTS.iter().find(|variant| variant.takes_pieces() && variant.name == text);
    if for_pieces.is_some() || ["native", "emulated"].contains(&text) {
        return Ok(Overrides { variant: for_pieces, emulates: Some(text != "native"), ..Overrides::default() });
    }
    let mut fields = text.split(':').map(|field| Some(field).filter(|field| !field.is_empty()));
    let mut next = || fields.next().flatten();
    let variant = next().map(|kernel| {
        let own = match input.size() {
            _ if input == oxgemm_core::ElementType::Weight => "_weights_".into(),
            1 => "_byte_".into(),
            2 => "_half_".into(),
            _ => format!("_{input}_"),
        };
        let name = kernel.replacen('_', &own, 1);
        VARIANTS.iter().find(|variant| variant.name == name).with_context(|| format!("there is no kernel `{name}`"))
    });
    let cluster = next().map(|cluster| -> Result<[u32; 3]> {
        let lens: Vec<u32> = cluster.split('x').map(str::parse).collect::<Result<_, _>>()?;
        lens.try_into().ok().context("a cluster is written like 2x1x1")
    });
    let split_k = next().map(str::parse).transpose()?;
    let swaps = next()
        .map(|word| (word == "swapped").then_some(true).context("the last field is `swapped`"))
        .transpose()?
        .or(variant.is_some().then_some(false));
    Ok(Overrides {
        variant: variant.transpose()?,
        cluster: cluster.transpose()?,
        split_k,
        swaps,
        ..Overrides::default()
    })
}

/// The bytes a second, read and written, at which the fastest candidate adds two long `f32` vectors.
fn streaming(bench: &mut Bench) -> Result<f64> {
    if let Some(known) = bench.streaming {
        return Ok(known);
    }
    let shape = BenchShape::parse("", "f32 nn 8192x8192 sum")?;
    let Row { bytes, ours, peer, .. } = time(bench, &Workload::<f32, f32>::new(&shape, 0.0), 9, &[])?;
    Ok(*bench.streaming.insert(bytes / peer.map_or(ours, |(_, time)| time.min(ours))))
}

impl Bench {
    /// Opens the GPU and cuBLAS, and PyTorch if asked. Each of `overrides` forces a plan that is timed as well.
    /// We plan and load kernels `like` the GPU of that name, if one is given.
    pub fn new(overrides: &[String], with_torch: bool, like: Option<&str>) -> Result<Self> {
        let mut gpu = Gpu::new(0)?;
        if let Some(like) = like {
            let (_, props) = DeviceProps::NAMED.into_iter().find(|(name, _)| *name == like).with_context(|| {
                format!("there is no GPU `{like}`; choose from {}", DeviceProps::NAMED.map(|(name, _)| name).join(", "))
            })?;
            gpu = impersonate(&gpu, props);
        }
        let context = CudaContext::new(0)?;
        let cache_bytes = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        let (cublas, torch) = (Cublas::new(&gpu)?, with_torch.then(Torch::start).transpose()?);
        Ok(Self { cublas, torch, streaming: None, gpu, overrides: overrides.to_vec(), cache_bytes, _context: context })
    }

    /// The copies of operands of so many `bytes` that leave none in the L2 cache, if calls take them in turn.
    fn sets_for(&self, bytes: usize) -> usize {
        (4 * self.cache_bytes).div_ceil(bytes).clamp(2, MOST_CALLS)
    }

    /// The GPU as it plans, and with each of the `overrides`.
    fn candidates(&self, overrides: &[Overrides]) -> Vec<Gpu> {
        [self.gpu.clone()].into_iter().chain(overrides.iter().map(|&it| force(&self.gpu, it))).collect()
    }

    /// The hardware and the peers.
    pub fn describe(&self) -> Result<String> {
        let torch = self.torch.as_ref().map_or(String::new(), |torch| format!(", PyTorch {}", torch.0.version));
        Ok(format!("{}, cuBLAS {}{torch}", self.gpu, self.cublas.version()?))
    }
}

/// Our [error](accuracy::errors) in a product, and cuBLAS's.
pub fn errors<T: Element, O: OutputOf<T>>(bench: &Bench, shape: &BenchShape) -> Result<[f64; 2]> {
    let has_peer = Cublas::supports(shape, T::ELEMENT_TYPE, O::ELEMENT_TYPE);
    ensure!(shape.op() == Operation::Gemm && has_peer, "errors are measured for products that cuBLAS has too");
    let (workload, gpu) = (Workload::<T, O>::new(shape, 0.0), &with_scratch_for(shape, bench.gpu.clone()));
    let inputs = [gpu.upload(&workload.inputs[0])?, gpu.upload(&workload.inputs[1])?];
    let [mut ours, mut theirs] = [gpu.upload(&workload.old)?, gpu.upload(&workload.old)?];
    workload.run(inputs.each_ref(), &mut ours, [0; 3], None, gpu)?;
    bench.cublas.run(&workload, &inputs, &mut theirs, [0; 3])?;
    Ok(accuracy::errors(&workload, &[ours.to_vec()?, theirs.to_vec()?]))
}

/// The host's microseconds for one call on `gpu`'s stream, in bursts too short to fill the driver's queue.
pub fn microseconds_each(gpu: &Gpu, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    const BURST: u32 = 100;
    let burst = |_| {
        gpu.synchronize()?;
        let start = Instant::now();
        (0..BURST).try_for_each(|_| call())?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(BURST))
    };
    Ok(median((0..51).map(burst).collect::<Result<_>>()?))
}

/// Those of our call, which makes its views anew, and of cuBLAS's.
pub fn host_times<T: Element, O: OutputOf<T>>(bench: &Bench, shape: &BenchShape) -> Result<[f64; 2]> {
    let (workload, gpu) = (Workload::<T, O>::new(shape, 0.0), &bench.gpu);
    let inputs = [gpu.upload(&workload.inputs[0])?, gpu.upload(&workload.inputs[1])?];
    let mut c = gpu.upload(&workload.old)?;
    Ok([
        microseconds_each(gpu, || workload.run(inputs.each_ref(), &mut c, [0; 3], None, gpu))?,
        microseconds_each(gpu, || bench.cublas.run(&workload, &inputs, &mut c, [0; 3]))?,
    ])
}

/// Checks each candidate's result, then replays their graphs in turn `rounds` times and takes the medians.
///
/// A product that `is_fused` has a bias and `GeluTanh`, and its peer is cuBLASLt.
pub fn measure<T: Element, O: OutputOf<T>>(
    bench: &mut Bench,
    shape: &BenchShape,
    beta: f64,
    is_fused: bool,
    rounds: usize,
) -> Result<Row> {
    let streaming = (shape.op() != Operation::Gemm).then(|| streaming(bench)).transpose()?;
    let overrides =
        bench.overrides.iter().map(|text| parse_overrides(text, T::ELEMENT_TYPE)).collect::<Result<Vec<_>>>()?;
    let workload = Workload::<T, O>::new(shape, beta);
    Ok(Row { streaming, ..time(bench, &if is_fused { workload.fused() } else { workload }, rounds, &overrides)? })
}

/// The median seconds of a call for each of so many `candidates`. `call` takes one's number and that of the call, and a
/// graph has a multiple of `sets` calls.
///
/// # Safety
/// What the calls use must stay valid until this returns.
unsafe fn replay_in_turn(
    gpu: &Gpu,
    candidates: usize,
    sets: usize,
    rounds: usize,
    mut call: impl FnMut(usize, usize) -> Result<()>,
) -> Result<Vec<f64>> {
    // SAFETY: the caller's.
    let replay = |graph: &Graph<'_>| unsafe { graph.replay() };
    let mut graphs = Vec::new();
    for candidate in 0..candidates {
        let mut capture = |calls: usize| Graph::capture(gpu, || (0..calls).try_for_each(|i| call(candidate, i)));
        let one_pass = capture(sets)?;
        let passes = (REPLAY_SECONDS / replay(&one_pass).and_then(|_| replay(&one_pass))?).ceil() as usize;
        let calls = sets * passes.clamp(1, MOST_CALLS / sets);
        let graph = if calls == sets { one_pass } else { capture(calls)? };
        replay(&graph)?;
        graphs.push((graph, calls as f64, Vec::new()));
    }
    // Rotating the order gives nobody the cooler GPU.
    for turn in (0..rounds).flat_map(|round| round..round + candidates) {
        let (graph, calls, samples) = &mut graphs[turn % candidates];
        samples.push(replay(graph)? / *calls);
    }
    Ok(graphs.into_iter().map(|(_, _, samples)| median(samples)).collect())
}

/// A `gpu` with the scratch that a `shape`'s class is measured with.
fn with_scratch_for(shape: &BenchShape, gpu: Gpu) -> Gpu {
    if shape.precision() == oxgemm::Precision::Emulated { gpu.with_scratch_limit(EMULATION_BYTES) } else { gpu }
}

/// What is timed.
enum Candidate {
    Ours(Gpu),
    Cublas,
    /// Its `syrk` or `trsm`.
    CublasRoutine,
}

fn time<T: Element, O: OutputOf<T>>(
    bench: &mut Bench,
    workload: &Workload<'_, T, O>,
    rounds: usize,
    overrides: &[Overrides],
) -> Result<Row> {
    let (shape, mut sets) = (workload.shape, Sets::new(bench, workload)?);
    let bias = workload.bias.as_ref().map(|bias| bench.gpu.upload(bias)).transpose()?;
    let fused_peer = bias.as_ref().map(|bias| CublasLt::new(&bench.gpu, workload, bias)).transpose()?;
    let bias = bias.as_ref().map(|bias| MatRef::new(bias, Layout::row_major(1, shape.n()))).transpose()?;
    let mut candidates = Vec::from_iter(
        bench.candidates(overrides).into_iter().map(|gpu| Candidate::Ours(with_scratch_for(shape, gpu))),
    );
    let own = candidates.len();
    let has_plain = Cublas::supports(shape, T::ELEMENT_TYPE, O::ELEMENT_TYPE) && shape.routine != Some(Routine::Trsm);
    candidates.extend(
        has_plain.then_some(Candidate::Cublas).into_iter().chain(shape.routine.map(|_| Candidate::CublasRoutine)),
    );

    let call = |candidate: &Candidate, sets: &mut Sets<T, O>, number: usize| {
        let offsets = sets.pitches.map(|pitch| pitch * (number % sets.count));
        match (candidate, &fused_peer) {
            (Candidate::Ours(gpu), _) => workload.run(sets.inputs.each_ref(), &mut sets.c, offsets, bias, gpu),
            (Candidate::CublasRoutine, _) => bench.cublas.run_routine(workload, &sets.inputs[0], &mut sets.c, offsets),
            (Candidate::Cublas, Some(peer)) => peer.run(workload, &sets.inputs, &mut sets.c, offsets),
            (Candidate::Cublas, None) => bench.cublas.run(workload, &sets.inputs, &mut sets.c, offsets),
        }
    };
    let mut result = workload.old.clone();
    for candidate in &candidates {
        sets.c.write(0, &workload.old)?;
        call(candidate, &mut sets, 0)?;
        sets.c.read(0, &mut result)?;
        match candidate {
            Candidate::Ours(_) => workload.verify(&result, Rounds::Once).context("oxgemm is wrong")?,
            _ => workload.verify(&result, Rounds::BeforeBeta).context("cuBLAS is wrong")?,
        }
    }

    let count = sets.count;
    let numbered = |candidate: usize, number: usize| call(&candidates[candidate], &mut sets, number);
    // SAFETY: the sets and the bias outlive the call.
    let mut times = unsafe { replay_in_turn(&bench.gpu, candidates.len(), count, rounds, numbered) }?;
    let (cublas, ours) = (times.split_off(own).into_iter().reduce(f64::min), times.remove(0));
    let is_plain =
        workload.beta == 0.0 && bias.is_none() && T::ELEMENT_TYPE == O::ELEMENT_TYPE && shape.routine.is_none();
    let torch = bench.torch.as_mut().filter(|_| is_plain).map(|torch| torch.measure(shape, sets.count, rounds));
    let peers = [("cuBLAS", cublas), ("PyTorch", torch.transpose()?)];
    let peer = peers.into_iter().filter_map(|(name, time)| Some((name, time?))).min_by(|a, b| a.1.total_cmp(&b.1));
    Ok(Row {
        shape: shape.clone(),
        operations: workload.operations(),
        bytes: workload.bytes() as f64,
        ours,
        peer,
        streaming: None,
        peak: None,
        errors: Vec::new(),
        overrides: times,
    })
}
