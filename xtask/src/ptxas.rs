//! Assembles a module, to catch what rustc cannot see and what would silently be slow.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use oxgemm_core::ElementType::Bf16;
use oxgemm_core::dialect::Dialect;
use oxgemm_core::variants::{Target, Variant};

/// Assembles `module` in `folder`, where it stays for `nvdisasm`, and returns a line about it.
pub fn check(variant: &Variant, module: &str, folder: &Path) -> Result<String> {
    let waits = module.contains(&format!("{}griddepcontrol.wait", Dialect::MARKER));
    ensure!(waits, "{} does not wait for its predecessor", variant.name);
    // The oldest GPU that runs it, and one with clusters.
    let forms: &[_] = match variant.target {
        Target::HOPPER => &[("sm_90a", Dialect::Clustered)],
        Target::AMPERE => &[("sm_80", Dialect::Ampere), ("sm_90", Dialect::Clustered)],
        _ => &[("sm_75", Dialect::Turing), ("sm_90", Dialect::Clustered)],
    };
    let mut line = format!("{:<22}{:>7} bytes", variant.name, module.len());
    for (gpu, dialect) in forms {
        // `bf16` takes every edit that `f16` does, and some more instructions.
        let text = dialect.translate(module, if variant.serves(Bf16) { Bf16 } else { variant.input });
        let source = folder.join(format!("{}.{gpu}.ptx", variant.name));
        fs::write(&source, text)?;
        let output = Command::new(env::var_os("PTXAS").unwrap_or("ptxas".into()))
            .args(["--verbose", "--gpu-name", gpu, "--output-file"])
            .args([source.with_extension("cubin"), source.clone()])
            .output()
            .context("cannot start ptxas: put CUDA 13's on the path, or name it in PTXAS")?;
        let report = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} for {gpu}: {report}", variant.name);
        let registers = judge(&report).with_context(|| format!("{} for {gpu}", variant.name))?;
        line += &format!(", {registers:>3} registers on {gpu}");
    }
    Ok(line)
}

/// The number of registers in a report, unless it shows a stack frame, a spill or any warning.
fn judge(report: &str) -> Result<u32> {
    // A serialised `wgmma` and an ignored `setmaxnreg` are reported as mere information.
    let complaint = |line: &&str| ["warning", "Performance Loss", "(C75"].iter().any(|word| line.contains(word));
    if let Some(line) = report.lines().find(complaint) {
        bail!("{line}");
    }
    let frame = report.lines().map(str::trim).find(|line| line.contains("stack frame")).context("no report")?;
    ensure!(frame == "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads", "{frame}");
    let used = report.split("Used ").nth(1).and_then(|rest| rest.split(' ').next());
    Ok(used.context("no count of registers")?.parse()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n\
                         ptxas info    : Used 168 registers, used 1 barriers\n";

    #[test]
    fn only_a_clean_report_passes() {
        assert_eq!(judge(CLEAN).unwrap(), 168);
        assert!(judge(&CLEAN.replace("0 bytes stack", "80 bytes stack")).is_err());
        assert!(judge(&CLEAN.replace("0 bytes spill stores", "40 bytes spill stores")).is_err());
        let serialised =
            "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized";
        assert!(judge(&format!("{serialised}\n{CLEAN}")).is_err());
        assert!(judge("").is_err());
    }
}
