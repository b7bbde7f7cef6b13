//! Keeps `cust` from making the program need a driver to link or to start, and hides no driver from other crates.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const EMPTY_ARCHIVE: &str = "!<arch>\n";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(forward_driver)");
    let enabled = |feature: &str| env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    let target = |name: &str| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    let has_forwarders = target("OS") == "linux" && ["x86_64", "aarch64"].contains(&&*target("ARCH"));
    if !enabled("GPU") || enabled("LINK_DRIVER") || !has_forwarders {
        return Ok(());
    }
    // cust asks for `-lcuda`, which finds this linker script first. It passes the request on to a real `libcuda.so`, and
    // to an empty one only if the linker finds no other. Our own calls go to forwarders either way.
    let folder = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    let (script, last_resort) = (folder.join("libcuda.a"), folder.join("last-resort"));
    fs::create_dir_all(&last_resort)?;
    fs::write(last_resort.join("libcuda.so"), EMPTY_ARCHIVE)?;
    fs::write(&script, format!("SEARCH_DIR(\"{}\")\nINPUT(AS_NEEDED(libcuda.so))\n", last_resort.display()))?;
    // gold and mold do not take that script. With them, another crate's calls need feature `link-driver`.
    if !links_cleanly(&folder)? {
        fs::write(&script, EMPTY_ARCHIVE)?;
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
    println!("cargo::rustc-cfg=forward_driver");
    Ok(())
}

/// Whether the target's linker makes a program with the `-lcuda` in `folder`, and says nothing about it.
fn links_cleanly(folder: &Path) -> io::Result<bool> {
    let variable = |name: &str| env::var_os(name).ok_or(io::ErrorKind::NotFound);
    fs::write(folder.join("probe.rs"), "#![deny(linker_messages)]\nfn main() {}\n")?;
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.arg(folder.join("probe.rs")).arg("--out-dir").arg(folder).arg("--target").arg(variable("TARGET")?);
    rustc.arg("-L").arg(folder).arg("-lcuda");
    rustc.args(env::var_os("RUSTC_LINKER").map(|linker| OsString::from_iter(["-Clinker=".into(), linker])));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default().split_terminator('\x1f'));
    Ok(rustc.output()?.status.success())
}
