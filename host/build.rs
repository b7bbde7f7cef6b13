//! Keeps `cust` from making the program need a driver to start.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(forward_driver)");
    let enabled = |feature: &str| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    if enabled("GPU") && !enabled("LINK_DRIVER") && env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // cust asks for `-lcuda`. An empty archive answers that, and `gpu::forwarders` defines the functions.
        let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
        fs::write(folder.join("libcuda.a"), "!<arch>\n")?;
        println!("cargo::rustc-link-search=native={}", folder.display());
        println!("cargo::rustc-cfg=forward_driver");
    }
    Ok(())
}
