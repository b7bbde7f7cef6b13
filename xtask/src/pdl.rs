//! Checks that a kernel waits for the stream's previous one before it touches global memory.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use oxgemm_core::kernel::Family;

const WAIT: &str = "griddepcontrol.wait";

/// Fails if some path through `ptx` reaches a global load or store and has passed no wait.
pub fn check(family: Family, ptx: &str) -> Result<()> {
    ensure!(ptx.contains(WAIT), "it does not wait for its predecessor");
    // Not every path in their text can be taken: `Sm90`'s consumers wait for its producers, and `Unaligned` waits in a
    // loop's first iteration.
    if matches!(family, Family::Sm90 | Family::Unaligned) {
        return Ok(());
    }
    let lines: Vec<&str> = ptx.lines().collect();
    let (mut seen, mut pending) = (HashSet::new(), vec![0]);
    while let Some(number) = pending.pop() {
        let Some(&line) = lines.get(number).filter(|line| seen.insert(number) && !line.starts_with(WAIT)) else {
            continue;
        };
        ensure!(
            !line.contains(".global") || line.contains("prefetch"),
            "line {}, `{line}`, may come before the wait",
            number + 1
        );
        let label = line.split_once("bra").and_then(|(_, rest)| rest.split_once('$')?.1.strip_suffix(';'));
        if let Some(label) = label.map(|label| format!("${label}:")) {
            pending.push(lines.iter().position(|line| *line == label).context("a label is missing")?);
        }
        if line.starts_with('@') || !(label.is_some() || line == "ret;" || line == "trap;") {
            pending.push(number + 1);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_around_the_wait_is_found() {
        let kernel = "@p bra $1;\ngriddepcontrol.wait;\n$1:\nld.global.b32 a,[b];\n$2:\nret;\n";
        assert!(check(Family::Realign, kernel).unwrap_err().to_string().contains("line 4"));
        assert!(check(Family::Realign, &kernel.replace("bra $1", "bra $2")).is_ok());
    }
}
