//! Fits the constants of the GPU planner's cost model: `cargo xtask fit --help`.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

mod cases;
mod generate;
mod optimise;
mod quality;
#[cfg(test)]
mod tests;
mod timings;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Parser, Subcommand};
use oxgemm::oxgemm_internal::Constants;
use oxgemm_core::kernel::VARIANTS;

use crate::optimise::Parameter;

const GENERATED: &str = "host/src/backend/gpu/plan/cost/fitted.rs";

/// Fits the cost model's constants to the timings in xtask/fit/timings, and writes them into the library.
///
/// It starts from the present constants, and keeps them if the new ones pick slower plans for some class of shapes.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fit", args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// The rounds of optimisation; 0 writes the present constants, with a row for each kernel
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// Writes the new constants even if a class gets slower
    #[arg(long)]
    force: bool,
    /// Prints the quality, and writes nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Replaces a GPU's timings with those in a log of `RUST_LOG=debug oxgemm-tune xtask/fit/shapes.csv`
    Import {
        /// The GPU, by its name in `DeviceProps::NAMED`, such as h100
        gpu: String,
        /// The tuner's standard output and standard error
        log: PathBuf,
    },
}

/// A path in the repository.
fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Command::Import { gpu, log }) = &options.command {
        return timings::import(gpu, log);
    }
    let cases = cases::load()?;
    let untimed = cases::untimed_kernels(&cases).join(", ");
    if !untimed.is_empty() {
        println!("These have no timings, and keep their constants or, if new, take their family's: {untimed}\n");
    }
    let (path, timed) = (in_repository(GENERATED), cases::timed_kernels(&cases));
    let source = fs::read_to_string(&path)?;
    let fit = |start: &Constants, parameters: &[Parameter]| {
        optimise::fit(&cases, start, parameters, options.rounds).map(generate::rounded)
    };

    // New kernels are fitted first and alone, so that they get their constants even if the rest are kept.
    let is_new = |&row: &usize| !source.split([' ', ':', '\n']).any(|word| word == VARIANTS[row].name);
    let present = fit(Constants::FITTED, &optimise::of_kernels(timed.iter().copied().filter(is_new)))?;
    let fitted = fit(&present, &[optimise::shared(), optimise::of_kernels(timed)].concat())?;
    let losers = quality::compare(&cases, &present, &fitted).join(", ");
    let keeps_present = !losers.is_empty() && !options.force;
    if keeps_present {
        println!("\nThe present constants stay (--force replaces them), since the new ones lose on: {losers}");
    }
    if !options.dry_run {
        fs::write(path, generate::source(if keeps_present { &present } else { &fitted }, &cases))?;
        println!("\nwrote {GENERATED}");
    }
    Ok(())
}
