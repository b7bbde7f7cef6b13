//! Starts the fit of the cost model. It is a crate of its own, so that the other commands need not build the library.

use std::ffi::OsString;
use std::process::Command;

use anyhow::{Result, ensure};

/// Builds `xtask/fit` and runs it with these `arguments`.
pub fn run(arguments: &[OsString]) -> Result<()> {
    let cargo = ["run", "--quiet", "--release", "--package", "oxgemm-fit", "--features", "gpu", "--"];
    let status = Command::new(env!("CARGO")).args(cargo).args(arguments).status()?;
    ensure!(status.success(), "the fit failed ({status})");
    Ok(())
}
