//! The tuner as a command: `oxgemm-tune --help`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use oxgemm::{Gpu, Shape, Tuning, TuningReport};

/// Times oxgemm's plans for some shapes on a GPU, checks each result, and saves the fastest.
///
/// To use them, name the file in the environment variable OXGEMM_TUNING. RUST_LOG=debug shows every plan's time.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// CSV files with the columns type,layout,batch,m,n,k
    #[arg(required_unless_present = "shapes")]
    lists: Vec<PathBuf>,
    /// A shape, such as "bf16 nt 128x4096x1024"; may be repeated
    #[arg(short, long = "shape", value_name = "SHAPE")]
    shapes: Vec<Shape>,
    /// The tuning file; any plans that it has for other shapes and GPUs stay
    #[arg(short, long, value_name = "FILE", required_unless_present = "dry_run")]
    out: Option<PathBuf>,
    /// The GPU's number
    #[arg(long, default_value_t = 0)]
    gpu: usize,
    /// Prints the shapes as they were read, and times and writes nothing
    #[arg(long)]
    dry_run: bool,
}

fn run(options: &Options) -> Result<()> {
    let lists = options.lists.iter().map(Shape::load_list).collect::<Result<Vec<_>, _>>()?;
    let (mut shapes, mut seen) = ([lists.concat(), options.shapes.clone()].concat(), HashSet::new());
    shapes.retain(|shape| seen.insert(*shape));
    match &options.out {
        Some(out) if !options.dry_run => tune(&shapes, options.gpu, out),
        _ => Ok(shapes.iter().try_for_each(|shape| writeln!(io::stdout(), "{shape}"))?),
    }
}

/// Saves after each shape, so that stopping loses none. One that fails is reported, and the rest go on.
fn tune(shapes: &[Shape], ordinal: usize, out: &Path) -> Result<()> {
    // A damaged file is reported before any time is spent.
    out.exists().then(|| Tuning::load(out)).transpose()?;
    let gpu = Gpu::new(ordinal)?;
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
    let bar = ProgressBar::new(shapes.len() as u64).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(250));
    let show = |line: String| bar.suspend(|| writeln!(io::stdout(), "{line}"));
    show(format!("{gpu}\n{:<36} {:>5} {:>12} {:>12} {:>6}", "shape", "plans", "untuned µs", "tuned µs", "gain"))?;

    let mut gains = Vec::new();
    for shape in bar.wrap_iter(shapes.iter()) {
        bar.set_message(shape.to_string());
        let mut tuning = Tuning::new();
        match tuning.tune(&gpu, shape) {
            Ok(TuningReport { plans, untuned, tuned, .. }) => {
                tuning.merge_into(out)?;
                let [untuned, tuned] = [untuned, tuned].map(|time| time.as_secs_f64() * 1e6);
                gains.push(untuned / tuned);
                show(format!(
                    "{:<36} {plans:>5} {untuned:>12.2} {tuned:>12.2} {:>6.3}",
                    shape.to_string(),
                    untuned / tuned
                ))?;
            }
            Err(why) => bar.suspend(|| eprintln!("error: {why}")),
        }
    }
    bar.finish_and_clear();
    if let Some(most) = gains.iter().copied().reduce(f64::max) {
        let mean = (gains.iter().map(|gain| gain.ln()).sum::<f64>() / gains.len() as f64).exp();
        show(format!("gain: mean {mean:.3}, most {most:.3}\nto use the plans, set OXGEMM_TUNING={}", out.display()))?;
    }
    ensure!(gains.len() == shapes.len(), "{} of {} shapes were not tuned", shapes.len() - gains.len(), shapes.len());
    Ok(())
}

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet. The variable may name the file that is about to be made.
    unsafe { std::env::remove_var("OXGEMM_TUNING") };
    env_logger::init();
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("error: {why}");
            ExitCode::FAILURE
        }
    }
}
