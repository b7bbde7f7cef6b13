//! Cuts one kernel out of rustc's output and makes it a module that the driver can load alone.

use anyhow::{Context, Result, ensure};
use oxgemm_core::dialect::Dialect;
use oxgemm_core::params::TensorMaps;
use oxgemm_core::variants::{Family, Variant};
use regex_lite::{Captures, Regex};

use crate::compact::compact;

const NOTICE: &str = "// Generated from kernels-gpu by `cargo xtask ptx`. Do not edit.\n";

/// A function that kernels call from `asm!`.
struct Function {
    name: String,
    signature: String,
    body: String,
}

fn functions(all: &str) -> Result<Vec<Function>> {
    // Once they are not visible, the driver drops those that a recipe does not call.
    let start = Regex::new(r"\.visible (\.func [^)]*\) (\w+))\(")?;
    let function = |found: Captures<'_>| {
        let (signature, body) = definition(&all[found.get(1).map_or(0, |it| it.start())..]).context("no body")?;
        let short = |text: &str| Ok::<_, anyhow::Error>(compact(text)?.replace(&format!("{}_param_", &found[2]), "a"));
        Ok(Function { name: found[2].into(), signature: short(signature)?.replace('\n', ""), body: short(body)? })
    };
    start.captures_iter(all).map(function).collect()
}

/// The definitions of the functions, which follow every module when it is loaded.
pub fn library(all: &str) -> Result<String> {
    let define = |Function { signature, body, .. }| format!("{signature}\n{{\n{body}}}\n");
    Ok(functions(all)?.into_iter().map(define).fold(NOTICE.into(), |text: String, function| text + &function))
}

/// The module for `variant`, with what rustc cannot write: its target, launch bounds and parameter alignment.
pub fn extract(all: &str, variant: &Variant) -> Result<String> {
    let Variant { name, target, threads, resident_blocks, .. } = variant;
    let is_inlined = !all.contains("call.uni") && !all.contains(".extern .func");
    ensure!(is_inlined, "a call in the PTX was not inlined, or a panic is reachable");
    let start = all.find(&format!(".visible .entry {name}(")).with_context(|| format!("{name} has no entry point"))?;
    let (signature, body) = definition(&all[start..]).with_context(|| format!("{name} has no body"))?;

    let called = functions(all)?.into_iter().filter(|function| body.contains(&format!(" {},", function.name)));
    let functions: String = called.map(|function| function.signature + ";\n").collect();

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
        "{NOTICE}.version {}\n.target {}\n.address_size 64\n\
         .extern .shared .align 1024 .b8 smem[];\n\
         {functions}{signature}\n.maxntid {threads}, 1, 1\n{only_if_clustered}.minnctapersm {resident_blocks}\n{{\n{}}}\n",
        target.ptx_version,
        target.name,
        compact(body)?,
    )
    .replace(&format!("{name}_param_"), "p"))
}

/// The signature and the body of the function that `text` starts with.
fn definition(text: &str) -> Option<(&str, &str)> {
    text[..text.find("\n}\n")?].split_once("\n{\n")
}

#[cfg(test)]
mod tests {
    use oxgemm_core::variants::VARIANTS;

    use super::*;

    fn listing(name: &str) -> String {
        format!(
            ".visible .entry other(\n)\n{{\n\ttrap;\n}}\n.visible .entry {name}(\n\t.param .align 8 .b8 {name}_param_0[384]\n)\n\
             {{\n\t// begin inline asm\n\t.reg .pred \t%p<2>;\n\t/* %r1 */\n$L__BB7_2:\n\t@%p1 bra \t$L__BB7_2;\n\n}}\n"
        )
    }

    #[test]
    fn a_module_gets_its_target_bounds_and_alignment() {
        let variant = VARIANTS.iter().find(|variant| variant.name == "hopper_half_128x256").unwrap();
        let module = extract(&listing(variant.name), variant).unwrap();
        assert!(module.contains(".target sm_90a\n") && module.contains(".param .align 64 .b8"), "{module}");
        assert!(
            module.ends_with(")\n.maxntid 384, 1, 1\n.minnctapersm 1\n{\n.reg .pred b<1>;\n$2:\n@b0 bra $2;\n}\n"),
            "{module}"
        );
        assert!(!module.contains("trap"));
    }

    #[test]
    fn calls_and_missing_kernels_are_refused() {
        let variant = &VARIANTS[0];
        assert!(extract(&listing("another"), variant).is_err());
        assert!(extract(&(listing(variant.name) + ".extern .func panic"), variant).is_err());
    }
}
