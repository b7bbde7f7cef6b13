//! From the kernel crate to the committed PTX.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use oxgemm_core::kernel::{VARIANTS, Variant};
use rayon::prelude::*;

use crate::{committed, fingerprint, module, ptxas, run};

/// PTX is reproducible on one compiler version only.
const TOOLCHAIN: &str = "1.95.0";
const TARGET: &str = "nvptx64-nvidia-cuda";
const WORK: &str = "target/kernels";
/// The module with the functions that the kernels call.
const LIBRARY: &str = "functions";

const FLAGS: [&str; 10] = [
    // rustc passes `asm!` through unchecked, so one build serves all targets. Each module gets its own header.
    "-Ctarget-cpu=sm_75",
    // Jump threading would copy a barrier into both arms of a branch, which can hang.
    "-Zmir-enable-passes=-JumpThreading",
    // Register arrays need constant indices: inline everything, unroll constant loops, and leave other loops alone.
    "-Cllvm-args=-inline-threshold=1000000",
    "-Cllvm-args=-unroll-threshold=20000",
    "-Cllvm-args=-unroll-runtime=false",
    "-Cllvm-args=-unroll-allow-partial=false",
    "-Cllvm-args=-unroll-peel-max-count=0",
    // A `match` on a module's configuration must become comparisons, which the host and `ptxas` work out.
    "-Cjump-tables=no",
    // Any other panic leaves a call to a function that the driver cannot find.
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
];

/// A cargo command on the kernel crate, for the GPU's target.
fn cargo_on_kernels(subcommand: &str) -> Result<Command> {
    let version = run(Command::new("rustc").arg("--version"))?;
    let mut command = Command::new("cargo");
    if version.split(' ').nth(1) != Some(TOOLCHAIN) {
        command = Command::new("rustup");
        command.args(["run", TOOLCHAIN, "cargo"]);
    }
    command
        .args([subcommand, "--package", "oxgemm-kernels", "--profile", "ptx", "--target-dir", WORK])
        .args(["--target", TARGET, "-Zbuild-std=core"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"));
    Ok(command)
}

/// Lints the code that only the GPU's target compiles.
pub fn clippy() -> Result<()> {
    run(cargo_on_kernels("clippy")?.args(["--", "-Dwarnings"])).map(drop)
}

/// Compiles all kernels into one text.
fn compile() -> Result<String> {
    let raw = std::path::absolute(Path::new(WORK).join("all.ptx"))?;
    let emit = format!("--emit=asm={}", raw.display());
    // The PTX is written before linking, so `true` stands in for a linker.
    run(cargo_on_kernels("rustc")?.args(["--crate-type", "cdylib", "--", "-Clinker=true", &emit]))
        .with_context(|| format!("the kernels need Rust {TOOLCHAIN} with its rust-src component"))?;
    Ok(fs::read_to_string(raw)?)
}

/// Brings the committed PTX up to date, or with `check` fails if it is not.
pub fn generate(check: bool) -> Result<()> {
    let all = (!check || !fingerprint::is_current()?).then(compile).transpose()?;
    let library = all.as_deref().map_or_else(|| committed::text(LIBRARY), module::library)?;
    let text = |variant: &Variant| match &all {
        Some(all) => module::extract(all, variant),
        None => committed::text(variant.name),
    };
    let mut modules: Vec<(&str, String)> =
        VARIANTS.par_iter().map(|variant| Ok((variant.name, text(variant)?))).collect::<Result<_>>()?;
    fs::create_dir_all(WORK)?;

    // All were assembled when they were written. A check only has to see that each kind still specialises.
    let is_first_of_kind = |variant: &Variant| {
        VARIANTS.iter().find(|other| (other.family, other.types) == (variant.family, variant.types)) == Some(variant)
    };
    let reports: Vec<Result<String>> = VARIANTS
        .par_iter()
        .zip(&modules)
        .filter(|(variant, _)| !check || is_first_of_kind(variant))
        .map(|(variant, (_, text))| ptxas::check(variant, text, &library, Path::new(WORK), if check { 5 } else { 1 }))
        .collect();
    for report in &reports {
        println!("{}", report.as_ref().map_or_else(|error| format!("{error:#}"), String::clone));
    }
    ensure!(reports.iter().all(Result::is_ok), "ptxas refused some kernels; they are in {WORK}");
    modules.push((LIBRARY, library));
    let bytes = committed::update(Path::new(committed::FOLDER), &modules, check)?;
    let plain: usize = modules.iter().map(|(_, text)| text.len()).sum();
    println!("{} kernels, {plain} bytes of PTX, {bytes} compressed", VARIANTS.len());
    if check { Ok(()) } else { fingerprint::record() }
}
