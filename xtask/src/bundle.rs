//! Gathers everything that needs a GPU into one folder that needs no Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::Value;

use crate::run;

const FOLDER: &str = "bundle";
const MOST_BYTES: u64 = 40_000_000;
const SCRIPT: &str = "xtask/run-bundle.sh";
/// What `.ci/linking` has built, if it has run.
const LINKED: &str = "target/linking/out";

/// Each executable's target name, which it keeps in the bundle, and the flag that selects it.
const EXECUTABLES: [(&str, &str); 10] = [
    ("suite", "--test"),
    ("stress", "--test"),
    ("quickstart", "--example"),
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
    cargo.args(["build", "--workspace", "--no-default-features", "--features", "gpu", "--profile", "bundle"]);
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
        files.push((PathBuf::from(built.with_context(|| format!("cargo built no {name}"))?), folder.join(name)));
    }
    for file in fs::read_dir(LINKED).into_iter().flatten().flatten() {
        files.push((file.path(), folder.join(file.file_name())));
    }
    fs::copy(SCRIPT, folder.join("run"))?;
    // The script unpacks them.
    files.par_iter().try_for_each(|(from, to)| {
        fs::copy(from, to)?;
        run(Command::new("gzip").arg(to)).map(drop)
    })?;
    let bytes = fs::read_dir(folder)?.map(|file| Ok(file?.metadata()?.len())).sum::<Result<u64>>()?;
    ensure!(bytes <= MOST_BYTES, "the bundle has outgrown {MOST_BYTES} bytes: {bytes}");
    println!("{FOLDER}/ holds {:.1} MB. Copy it to the GPU machine and start {FOLDER}/run there.", bytes as f64 / 1e6);
    Ok(())
}
