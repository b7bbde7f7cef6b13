//! Fits the GPU planner's cost model: `cargo xtask fit --help`.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

mod cases;
mod generate;
mod optimise;
mod quality;
#[cfg(test)]
mod tests;
mod timings;
mod train;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Parser, Subcommand};
use oxgemm::oxgemm_internal::cost::{Constants, TRAINED};

use crate::cases::Set;
use crate::quality::{Model, Quality};

const SHAPES: &str = "xtask/fit/shapes.csv";
const GENERATED: &str = "host/src/backend/gpu/plan/cost/fitted.rs";
const NETWORK: &str = "host/src/backend/gpu/plan/cost/network.f32le";

/// Fits the cost model's constants and network to the timings in xtask/fit/timings, and writes them into the library.
///
/// It starts from the present constants, and keeps the present model if the new one picks slower plans for the
/// shapes that are held out.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fit", args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// The rounds of optimisation of the constants
    #[arg(long, default_value_t = 5)]
    rounds: u32,
    /// The passes over the shapes that train the network
    #[arg(long, default_value_t = 150)]
    epochs: usize,
    /// Fits just the constants of the groups and kernels that have one of these words in their name, and no network
    #[arg(long, value_delimiter = ',', value_name = "WORDS")]
    only: Vec<String>,
    /// Writes the new model even if it is worse
    #[arg(long)]
    force: bool,
    /// Prints the quality, and writes nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Takes a GPU's timings from a log of `RUST_LOG=debug oxgemm-tune` on some or all of xtask/fit/shapes.csv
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
    let mut parameters = [optimise::shared(), optimise::of_kernels(cases::timed_kernels(&cases))].concat();
    let fits_all = options.only.is_empty();
    parameters.retain(|it| fits_all || options.only.iter().any(|word| it.owner().contains(word)));
    let constants = generate::rounded(optimise::fit(&cases, Constants::FITTED, &parameters, options.rounds)?);
    let network = if fits_all { train::train(&cases, &constants, options.epochs) } else { TRAINED.clone() };
    // A network for other layers than the library now has cannot be run.
    let present = Model(Constants::FITTED, Some(&*TRAINED).filter(|it| it.0.len() == network.0.len()));
    let new = Model(&constants, Some(&network));
    quality::print(&cases, present, new);

    let held_out = Vec::from_iter(cases.iter().filter(|case| case.set == Set::HeldOut));
    let [before, after] = [present, new].map(|model| Quality::of(&held_out, model).mean_regret);
    let keeps_present = after > before && !options.force;
    if keeps_present {
        println!("\nThe present model stays, since it is better on the shapes that are held out; --force replaces it.");
    }
    if !options.dry_run {
        // Even the present constants may lack a row for a new kernel.
        fs::write(in_repository(GENERATED), generate::source(if keeps_present { present.0 } else { new.0 }, &cases))?;
        if !keeps_present {
            fs::write(in_repository(NETWORK), Vec::from_iter(network.0.iter().flat_map(|it| it.to_le_bytes())))?;
            println!("\nwrote {GENERATED} and {NETWORK}");
        }
    }
    Ok(())
}
