//! Times classes of shapes beside cuBLAS, and writes the data and plots of the docs.

use std::fs;
use std::io::{IsTerminal, stderr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use oxgemm::oxgemm_internal::element_type;
use oxgemm_benches::shapes::{self, BenchShape};
use oxgemm_benches::table::{self, Row};
use oxgemm_benches::{data, draw, plot};
use oxgemm_core::{ElementType, with_types};

/// Times classes of shapes on the GPU beside cuBLAS, and those named cpu* on the CPU beside its peers.
///
/// Every result is checked first. The CPU's Rust peers need feature `cpu-peers`.
#[derive(Parser)]
struct Options {
    /// The classes to run: those of the list, `grouped`, `grouped-w4`, `gated`, `sparse`, `skewed`, `cpu-grouped`, `syrk`, `trsm`, `emulated-f32`, `emulated-f64`, `emulated-fallback`, `cpu-level3`, `tokens`, `w-tokens`, `sizes`, `accuracy` or `accuracy-scaled` [default: the whole list]
    classes: Vec<String>,
    /// A list with the columns of benches/shapes.csv, to use in its place
    #[arg(long)]
    shapes: Option<PathBuf>,
    /// Routes those shapes in this way
    #[arg(long, requires = "shapes")]
    routing: Option<shapes::Routing>,
    /// Only the rows of these types, such as f16,bf16 [default: all]
    #[arg(long, value_delimiter = ',')]
    types: Vec<String>,
    /// Draws so many fresh shapes of each class: llm, layers, wild, update, narrow, deep, speech, random, round, any,
    /// square, fp8, fp8-decode, int8, scaled, decode, w4-decode, w8-decode, w-prefill, linear, grouped, grouped-w4, gated,
    /// syrk, trsm, emulated-f32, emulated-f64, cpu-level3, cpu-wild, cpu-bf16, cpu-int8 or cpu-weights
    #[arg(long, value_name = "COUNT", requires = "classes", conflicts_with = "shapes")]
    draw: Option<usize>,
    /// Gives another draw
    #[arg(long, default_value_t = 1, requires = "draw")]
    seed: u64,
    /// Draws class `sizes`, `tokens` or `w-tokens` into this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
    /// Writes the tables to this file too
    #[arg(long)]
    out: Option<PathBuf>,
    /// Adds the rows to this CSV file
    #[arg(long, conflicts_with_all = ["errors", "quantize", "pack"])]
    csv: Option<PathBuf>,
    /// Timings of each candidate, of which the median counts
    #[arg(long, default_value_t = 31, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The scalar of C's old value in products
    #[arg(long, default_value_t = 0.0)]
    beta: f64,
    /// Adds a bias and GeluTanh to products on the GPU, and takes cuBLASLt as the peer
    #[arg(long)]
    fused: bool,
    /// C's type [default: the inputs']
    #[arg(long, value_parser = element_type)]
    output: Option<ElementType>,
    /// Times PyTorch too, through `python3`, and takes the faster peer. It is the only peer for 8-bit inputs, and on the CPU brings MKL,
    /// oneDNN and NumPy
    #[arg(long)]
    torch: bool,
    /// Also shows the ratio with a plan forced, as [KERNEL][:CLUSTER[:PARTS[:swapped]]], such as hopper_128x192:1x1x2:4. Routed
    /// shapes also take `gather`, `scatter` and `interleaved`, and emulated ones `native` and `emulated`
    #[arg(long = "try", value_name = "TRIALS", value_delimiter = ',')]
    overrides: Vec<String>,
    /// Plans and loads our kernels as this GPU would: t4, a100, rtx4090, h100, h200, b200 or rtx5090
    #[arg(long)]
    like: Option<String>,
    /// Writes the chosen shapes to this CSV file, which oxgemm-tune reads, and times nothing
    #[arg(long)]
    list: Option<PathBuf>,
    /// Shows each product's error beside the peer's, in place of times
    #[arg(long, conflicts_with_all = ["plot", "beta", "fused", "overrides"])]
    errors: bool,
    /// Times `Quantize` on a square matrix of this side, in place of any class
    #[arg(long, value_name = "SIDE", conflicts_with = "classes")]
    quantize: Option<NonZeroUsize>,
    /// Times `Gpu::pack` on 14336×4096 weights in each format, in place of any class
    #[arg(long, conflicts_with_all = ["classes", "quantize"])]
    pack: bool,
    /// Measures the speed and error of emulation against n, in place of any class, for --plot and --csv
    #[arg(long, conflicts_with_all = ["classes", "quantize", "pack", "out"], requires = "csv")]
    emulation: bool,
    #[command(flatten)]
    cpu: oxgemm_benches::cpu::Settings,
}

impl Options {
    /// The types of a shape's inputs and of its C.
    fn types(&self, shape: &BenchShape) -> Result<[ElementType; 2]> {
        let input = shape.input();
        let output = self.output.unwrap_or(shape.output());
        ensure!(input.may_give(output), "{input} inputs cannot give {output}");
        let is_plain = self.beta == 0.0 && !self.fused;
        ensure!(is_plain || !input.is_quantized(), "8-bit products are timed with no beta or fused step");
        let is_linear = is_plain && !self.errors && output == input;
        ensure!(is_linear || shape.format().is_none(), "weights are timed with a C like X and no other option");
        ensure!(
            shape.routing.is_none() || (self.beta == 0.0 && !self.fused && !self.errors && self.output.is_none()),
            "routed products are timed with no other option"
        );
        ensure!(
            shape.routine.is_none() || (self.beta == 0.0 && !self.fused && !self.errors && self.output.is_none()),
            "triangular routines are timed with no other option"
        );
        Ok([input, output])
    }

    /// Those that change what a shape's figures mean.
    fn settings(&self) -> String {
        let all = [
            self.draw.map(|count| format!("--draw {count} --seed {}", self.seed)),
            (self.beta != 0.0).then(|| format!("--beta {}", self.beta)),
            self.fused.then(|| "--fused".into()),
            self.output.map(|output| format!("--output {output}")),
            self.like.as_ref().map(|gpu| format!("--like {gpu}")),
        ];
        Vec::from_iter(all.into_iter().flatten()).join(" ")
    }

    fn save(&self, text: &str) -> Result<()> {
        self.out
            .iter()
            .try_for_each(|path| fs::write(path, text).with_context(|| format!("cannot write {}", path.display())))
    }

    #[cfg(feature = "gpu")]
    fn open_gpu(&self) -> Result<oxgemm_benches::gpu::Bench> {
        oxgemm_benches::gpu::Bench::new(&self.overrides, self.torch, self.like.as_deref())
    }
}

#[cfg(feature = "gpu")]
fn show_errors(shapes: &[BenchShape], options: &Options) -> Result<()> {
    let mut bench = options.open_gpu()?;
    let row = |shape| {
        let errors @ [ours, theirs] = match options.types(shape)? {
            [input, _] if input.is_quantized() => oxgemm_benches::gpu::scaled_errors(&mut bench, shape)?,
            [input, output] => with_types!(input, output, oxgemm_benches::gpu::errors(&bench, shape))?,
        };
        // A log keeps what was measured, even if the run is stopped.
        eprintln!("{shape}: {ours:.2e}, and the peer {theirs:.2e}");
        Ok((shape, errors))
    };
    let rows = shapes.iter().map(row).collect::<Result<Vec<_>>>()?;
    let text = format!("{}\n\n{}", bench.describe()?, oxgemm_benches::accuracy::render(&rows));
    print!("{text}");
    options.save(&text)
}

#[cfg(not(feature = "gpu"))]
fn show_errors(_: &[BenchShape], _: &Options) -> Result<()> {
    anyhow::bail!("errors are measured on a GPU; build with `--features gpu`")
}

/// Does the work of `--quantize`, `--pack` or `--emulation`.
#[cfg(feature = "gpu")]
fn measure_without_classes(options: &Options) -> Result<()> {
    let mut bench = options.open_gpu()?;
    if options.emulation {
        let rows = oxgemm_benches::gpu::measure_emulation(&bench, options.rounds.into())?;
        options.csv.iter().try_for_each(|path| data::append_emulation(path, &rows))?;
        return options.plot.iter().try_for_each(|path| plot::draw_emulation(&rows, &bench.describe()?, path));
    }
    let table = match options.quantize {
        Some(side) => oxgemm_benches::gpu::quantize_table(&mut bench, side.get(), options.rounds.into())?,
        None => oxgemm_benches::gpu::pack_table(&bench, [14336, 4096])?,
    };
    let text = format!("{}\n\n{table}", bench.describe()?);
    print!("{text}");
    options.save(&text)
}

#[cfg(not(feature = "gpu"))]
fn measure_without_classes(_: &Options) -> Result<()> {
    anyhow::bail!("`Quantize`, `pack` and emulation are timed on a GPU; build with `--features gpu`")
}

/// The devices that the shapes need. The GPU is opened by the first that does.
#[derive(Default)]
struct Devices {
    cpu: Option<oxgemm_benches::cpu::Bench>,
    #[cfg(feature = "gpu")]
    gpu: Option<oxgemm_benches::gpu::Bench>,
    descriptions: Vec<String>,
}

impl Devices {
    fn measure(&mut self, shape: &BenchShape, options: &Options) -> Result<Row> {
        let ([input, output], beta, rounds) = (options.types(shape)?, options.beta, usize::from(options.rounds));
        if let Some(bench) = self.cpu.as_ref().filter(|_| shape.is_for_cpu()) {
            self.descriptions.push(bench.describe());
            if shape.routing.is_some() {
                return oxgemm_benches::cpu::measure_grouped(bench, shape, rounds);
            }
            if shape.format().is_some() {
                return oxgemm_benches::cpu::measure_linear(bench, shape, rounds);
            }
            if input.is_quantized() {
                return oxgemm_benches::cpu::measure_scaled(bench, shape, rounds);
            }
            return with_types!(input, output, oxgemm_benches::cpu::measure(bench, shape, beta, rounds));
        }
        #[cfg(not(feature = "gpu"))]
        anyhow::bail!("class `{}` runs on a GPU; build with `--features gpu`", shape.class);
        #[cfg(feature = "gpu")]
        {
            let bench = self.gpu.take().map_or_else(|| options.open_gpu(), Ok)?;
            let bench = self.gpu.insert(bench);
            self.descriptions.push(bench.describe()?);
            if let Some(routing) = shape.routing {
                return oxgemm_benches::gpu::measure_routed(bench, shape, routing, rounds);
            }
            if shape.format().is_some() {
                return oxgemm_benches::gpu::measure_linear(bench, shape, rounds);
            }
            if input.is_quantized() {
                return oxgemm_benches::gpu::measure_scaled(bench, shape, output, rounds);
            }
            with_types!(input, output, oxgemm_benches::gpu::measure(bench, shape, beta, options.fused, rounds))
        }
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.quantize.is_some() || options.pack || options.emulation {
        return measure_without_classes(&options);
    }
    let csv = match &options.shapes {
        Some(path) => fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?,
        None => shapes::BUILT_IN.to_owned(),
    };
    let drawn = |count| options.classes.iter().map(move |class| draw::shapes(class, count, options.seed));
    let mut shapes = match options.draw {
        Some(count) => drawn(count).collect::<Result<Vec<_>>>()?.concat(),
        None => shapes::select(&csv, &options.classes)?,
    };
    shapes.retain(|shape| options.types.is_empty() || options.types.contains(&shape.type_name()));
    shapes.iter_mut().for_each(|shape| shape.routing = shape.routing.or(options.routing));
    ensure!(!shapes.is_empty(), "no shape is of those classes and types");
    if let Some(path) = &options.list {
        ensure!(
            shapes.iter().all(|shape| shape.routing.is_none() && shape.routine.is_none()),
            "the tuner takes no routed or triangular products"
        );
        return shapes::save(&shapes, path).with_context(|| format!("cannot write {}", path.display()));
    }
    if options.errors {
        return show_errors(&shapes, &options);
    }

    let (mut devices, mut rows) = (Devices::default(), Vec::new());
    if shapes.iter().any(BenchShape::is_for_cpu) {
        // SAFETY: this is still the only thread.
        devices.cpu = Some(unsafe { oxgemm_benches::cpu::Bench::new(&options.cpu, options.torch) }?);
    }
    let (start_line, end_line) = if stderr().is_terminal() { ("\r\x1b[K", "") } else { ("", "\n") };
    let outcome: Result<()> = shapes.iter().try_for_each(|shape| {
        eprint!("{start_line}[{}/{}] {}: {shape}", rows.len() + 1, shapes.len(), shape.class);
        let row = devices.measure(shape, &options).with_context(|| shape.to_string())?;
        // A log keeps what was measured, even if the run is stopped.
        eprint!("{}{end_line}", row.peer.map_or(String::new(), |(_, time)| format!(": {:.3}", time / row.ours)));
        rows.push(row);
        Ok(())
    });
    eprint!("{start_line}");

    // What was measured before a failure is still shown.
    devices.descriptions.dedup();
    let text = format!("{}\n\n{}", devices.descriptions.join("; "), table::render(&rows, &options.overrides));
    print!("{text}");
    options.csv.iter().try_for_each(|path| data::append_times(path, &rows, &options.settings(), &options.overrides))?;
    outcome?;
    options.save(&text)?;
    if let Some(path) = &options.plot {
        plot::draw(&rows, &devices.descriptions.join("; "), path)
            .with_context(|| format!("cannot draw {}", path.display()))?;
    }
    Ok(())
}
