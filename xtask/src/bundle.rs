//! Gathers everything that needs a GPU into one folder that needs no Rust.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::run;

const FOLDER: &str = "bundle";
const MOST_BYTES: u64 = 40_000_000;
const SCRIPT: &str = "xtask/run-bundle.sh";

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
    let mut bytes = fs::copy(SCRIPT, folder.join("run"))?;
    for (name, _) in EXECUTABLES {
        let named = artifacts.iter().filter(|artifact| artifact["target"]["name"] == name);
        let built = named.filter_map(|artifact| artifact["executable"].as_str()).next_back();
        fs::copy(built.with_context(|| format!("cargo built no {name}"))?, folder.join(name))?;
        // Each holds all the PTX, which shrinks to a fifth. The script unpacks them.
        run(Command::new("gzip").arg(folder.join(name)))?;
        bytes += fs::metadata(folder.join(name).with_extension("gz"))?.len();
    }
    ensure!(bytes <= MOST_BYTES, "the bundle has outgrown {MOST_BYTES} bytes: {bytes}");
    println!("{FOLDER}/ holds {:.1} MB. Copy it to the GPU machine and start {FOLDER}/run there.", bytes as f64 / 1e6);
    Ok(())
}
