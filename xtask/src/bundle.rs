//! Gathers everything that needs a GPU into one folder that needs no Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::run;

const FOLDER: &str = "bundle";
const MOST_BYTES: u64 = 40_000_000;
/// The script unpacks it.
const ARCHIVE: &str = "programs.tar.xz";
/// Each program holds the same PTX, so the dictionary must reach back to the program before.
const COMPRESSOR: &str = "xz --threads=1 --lzma2=preset=1,dict=32MiB";
const SCRIPT: &str = "xtask/run-bundle.sh";
const FIGURES: &str = "benches/figures";
const BLAS: &str = "liboxgemm_blas.so";
/// What `.ci/linking` has built, if it has run.
const LINKED: &str = "target/linking/out";

/// Each executable's target name, which it keeps in the bundle, and the flag that selects it.
const EXECUTABLES: [(&str, &str); 11] = [
    ("suite", "--test"),
    ("stress", "--test"),
    ("quickstart", "--example"),
    ("expert_layer", "--example"),
    ("mlp_graph", "--example"),
    ("with_cudarc", "--example"),
    ("compare", "--bin"),
    ("overhead", "--bin"),
    ("hosted", "--bin"),
    ("oxgemm-tune", "--bin"),
    ("devices", "--bench"),
];

/// Builds the bundle afresh.
pub fn build() -> Result<()> {
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--workspace", "--no-default-features", "--features", "gpu", "--profile", "bundle", "--lib"]);
    cargo.args(["--exclude", "oxgemm-candle"]);
    cargo.args(EXECUTABLES.iter().flat_map(|(name, flag)| [flag, name]));
    let messages = run(cargo.arg("--message-format=json-render-diagnostics"))?;
    let artifacts: Vec<Value> = messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;

    let folder = Path::new(FOLDER);
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    fs::create_dir(folder)?;
    let mut files = Vec::new();
    for (name, _) in EXECUTABLES {
        let named = artifacts.iter().filter(|artifact| artifact["target"]["name"] == name);
        let built = named.filter_map(|artifact| artifact["executable"].as_str()).next_back();
        files.push((PathBuf::from(built.with_context(|| format!("cargo built no {name}"))?), name.into()));
    }
    let mut built =
        artifacts.iter().filter_map(|artifact| artifact["filenames"].as_array()).flatten().filter_map(Value::as_str);
    let blas = built.find(|path| path.ends_with(BLAS)).with_context(|| format!("cargo built no {BLAS}"))?;
    files.push((blas.into(), BLAS.into()));
    for file in fs::read_dir(LINKED).into_iter().flatten().flatten() {
        files.push((file.path(), file.file_name()));
    }
    let mut archive = Command::new("tar");
    archive.args(["--create", "--remove-files", "--use-compress-program", COMPRESSOR, "--file", ARCHIVE]);
    for (from, name) in files {
        fs::copy(from, folder.join(&name))?;
        archive.arg(name);
    }
    run(archive.current_dir(folder))?;
    fs::copy(SCRIPT, folder.join("run"))?;
    fs::copy(FIGURES, folder.join("figures"))?;
    let bytes = fs::metadata(folder.join(ARCHIVE))?.len();
    ensure!(bytes <= MOST_BYTES, "the bundle has outgrown {MOST_BYTES} bytes: {bytes}");
    println!("{FOLDER}/ holds {:.1} MB. Copy it to the GPU machine and start {FOLDER}/run there.", bytes as f64 / 1e6);
    Ok(())
}
