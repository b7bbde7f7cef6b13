//! Cuts one kernel out of rustc's output and makes it a module that the driver can load alone.

use anyhow::{Context, Result, ensure};
use oxgemm_core::dialect::Dialect;
use oxgemm_core::params::TensorMaps;
use oxgemm_core::variants::{Family, Variant};
use regex_lite::{Captures, Regex};

/// The module for `variant`, with what rustc cannot write: its target, launch bounds and parameter alignment.
pub fn extract(all: &str, variant: &Variant) -> Result<String> {
    let Variant { name, target, threads, resident_blocks, .. } = variant;
    ensure!(!all.contains(".func"), "the PTX has a `.func`: a call was not inlined, or a panic is reachable");
    let start = all.find(&format!(".visible .entry {name}(")).with_context(|| format!("{name} has no entry point"))?;
    let len = all[start..].find("\n}\n").with_context(|| format!("{name} has no end"))?;
    let (signature, body) =
        all[start..start + len].split_once("\n{\n").with_context(|| format!("{name} has no body"))?;

    let mut signature = signature.to_owned();
    if variant.family == Family::Hopper {
        let maps = format!(".b8 {name}_param_0[{}]", size_of::<TensorMaps>());
        ensure!(signature.contains(&format!(".align 8 {maps}")), "{name} does not start with its tensor maps");
        signature = signature.replace(&format!(".align 8 {maps}"), &format!(".align 64 {maps}"));
    }
    // Before Hopper fewer threads fit on a multiprocessor, and the `Mma` kernel needs more registers.
    let only_if_clustered =
        if variant.family == Family::Mma || threads * resident_blocks > 1024 { Dialect::MARKER } else { "" };
    Ok(format!(
        "// Generated from kernels-gpu by `cargo xtask ptx`. Do not edit.\n\
         .version {}\n.target {}\n.address_size 64\n\
         .extern .shared .align 1024 .b8 smem[];\n\
         {signature}\n.maxntid {threads}, 1, 1\n{only_if_clustered}.minnctapersm {resident_blocks}\n{{\n{}}}\n",
        target.ptx_version,
        target.name,
        compact(body)?,
    )
    .replace(&format!("{name}_param_"), "p"))
}

/// Drops comments and padding, and the function's number from its labels, so that one kernel's text never depends on
/// which others exist. Gives each kind of register a single letter, which saves an eighth.
fn compact(body: &str) -> Result<String> {
    let body = Regex::new(r"// .*|/\*.*\*/")?.replace_all(body, "");
    let body = Regex::new(r"\$L__BB\d+_")?.replace_all(&body, "$$L");
    let body = Regex::new(r"%(rd|rs|r|p)([0-9<])")?.replace_all(&body, |found: &Captures<'_>| {
        let letter = match &found[1] {
            "rd" => "d",
            "rs" => "h",
            "p" => "c",
            word => word,
        };
        format!("{letter}{}", &found[2])
    });
    let lines = body.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").replace(", ", ","));
    Ok(lines.filter(|line| !line.is_empty()).map(|line| line + "\n").collect())
}

#[cfg(test)]
mod tests {
    use oxgemm_core::variants::VARIANTS;

    use super::*;

    fn listing(name: &str) -> String {
        format!(
            ".visible .entry other(\n)\n{{\n\ttrap;\n}}\n.visible .entry {name}(\n\t.param .align 8 .b8 {name}_param_0[384]\n)\n\
             {{\n\t// begin inline asm\n\t/* %r1 */\n$L__BB7_2:\n\t@%p1 bra \t$L__BB7_2;\n\n}}\n"
        )
    }

    #[test]
    fn a_module_gets_its_target_bounds_and_alignment() {
        let variant = VARIANTS.iter().find(|variant| variant.name == "hopper_half_128x256").unwrap();
        let module = extract(&listing(variant.name), variant).unwrap();
        assert!(module.contains(".target sm_90a\n") && module.contains(".param .align 64 .b8"), "{module}");
        assert!(module.ends_with(")\n.maxntid 384, 1, 1\n.minnctapersm 1\n{\n$L2:\n@c1 bra $L2;\n}\n"), "{module}");
        assert!(!module.contains("trap"));
    }

    #[test]
    fn calls_and_missing_kernels_are_refused() {
        let variant = &VARIANTS[0];
        assert!(extract(&listing("another"), variant).is_err());
        assert!(extract(&(listing(variant.name) + ".extern .func panic"), variant).is_err());
    }
}
