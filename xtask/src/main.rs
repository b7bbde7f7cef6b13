//! The project's own commands: `cargo xtask --help`.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

mod bundle;
mod committed;
mod compact;
mod fingerprint;
mod fit;
mod module;
mod pdl;
mod ptx;
mod ptxas;

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Commands for working on oxgemm.
#[derive(Parser)]
enum Task {
    /// Compiles every kernel into host/ptx, and checks each with ptxas ($PTXAS, or the one on the path).
    Ptx {
        /// Writes nothing, and fails if host/ptx is stale. It compiles only if something has changed since that was generated.
        #[arg(long)]
        check: bool,
    },
    /// Prints a module of host/ptx, with its placeholders.
    Print {
        /// A kernel's name, or `functions` for what the kernels call.
        kernel: String,
    },
    /// Runs clippy on the kernels for the GPU's target, with warnings denied.
    ClippyKernels,
    /// Builds the tests, benchmarks and examples into bundle/, for a GPU machine without Rust.
    Bundle,
    /// Fits the GPU planner's cost model to the recorded timings.
    #[command(disable_help_flag = true)]
    Fit {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<std::ffi::OsString>,
    },
}

fn main() -> Result<()> {
    std::env::set_current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))?;
    match Task::parse() {
        Task::Ptx { check } => ptx::generate(check),
        Task::Print { kernel } => committed::print(&kernel),
        Task::ClippyKernels => ptx::clippy(),
        Task::Bundle => bundle::build(),
        Task::Fit { arguments } => fit::run(&arguments),
    }
}

/// Runs a command to its end and returns its standard output. Its standard error is ours.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
