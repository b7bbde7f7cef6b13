//! Cuts one kernel out of rustc's output and makes it a module that the driver can load alone.

use anyhow::{Context, Result, ensure};
use oxgemm_core::kernel::{Family, Sm90Params, Variant};
use oxgemm_core::ptx::{DEFINE, SM90_ONLY, TARGET};
use regex_lite::Regex;

use crate::compact::compact;

const NOTICE: &str = "// Generated from kernels-gpu by `cargo xtask ptx`. Do not edit.\n";

/// The functions that kernels call from `asm!`, as the blocks that the host puts in place of the calls.
pub fn library(all: &str) -> Result<String> {
    let start = Regex::new(r"\.visible \.func +\(\.param [^)]*\) (\w+)\(")?;
    let load = Regex::new(r"ld\.param\.(b\d+) (\w+),\[\w+_param_(\d+)\];")?;
    let store = Regex::new(r"st\.param\.(b\d+) \[func_retval0(?:\+(\d+))?\],(\w+);")?;
    let mut library = NOTICE.to_owned();
    for found in start.captures_iter(all) {
        let (heading, [name]) = found.extract();
        let body = all.split_once(heading).and_then(|(_, rest)| definition(rest)).context("no body")?.1;
        let body = compact(body)?;
        // The body's registers hide the caller's of the same names, so values pass through a scope in between.
        let (mut before, mut after, results) = (String::new(), String::new(), store.find_iter(&body).count());
        for (_, [bits, _, number]) in load.captures_iter(&body).map(|found| found.extract()) {
            before +=
                &format!(".reg .{bits} in{number}; mov.{bits} in{number},#{}#;", number.parse::<usize>()? + results);
        }
        for found in store.captures_iter(&body) {
            let (bits, offset) = (&found[1], found.get(2).map_or("", |it| it.as_str()));
            before += &format!(".reg .{bits} out{offset};");
            after += &format!("mov.{bits} #{}#,out{offset};", offset.parse().unwrap_or(0) / 4);
        }
        let body = store.replace_all(&load.replace_all(&body, "mov.$1 $2,in$3;"), "mov.$1 out$2,$3;").into_owned();
        let body = body.strip_suffix("ret;\n").filter(|body| !body.contains("param") && !body.contains("ret;"));
        let body = body.with_context(|| format!("{name} does not return in one place"))?;
        library += &format!("{DEFINE}{name}\n{{{before}\n{{\n{body}}}\n{after}}}\n");
    }
    Ok(library)
}

/// The module for `variant`, with what rustc cannot write: its target, launch bounds and parameter alignment.
pub fn extract(all: &str, variant: &Variant) -> Result<String> {
    let Variant { name, threads, resident_blocks, .. } = variant;
    let is_inlined = !all.contains("call.uni") && !all.contains(".extern .func");
    ensure!(is_inlined, "a call in the PTX was not inlined, or a panic is reachable");
    let start = all.find(&format!(".visible .entry {name}(")).with_context(|| format!("{name} has no entry point"))?;
    let (signature, body) = definition(&all[start..]).with_context(|| format!("{name} has no body"))?;

    let mut signature = signature.to_owned();
    if variant.family == Family::Sm90 {
        let maps = format!(".b8 {name}_param_0[{}]", size_of::<Sm90Params>());
        ensure!(signature.contains(&format!(".align 8 {maps}")), "{name} does not start with its tensor maps");
        signature = signature.replace(&format!(".align 8 {maps}"), &format!(".align 64 {maps}"));
    }
    // Before Hopper fewer threads fit on a multiprocessor, and these kernels need more registers.
    let needs_more = variant.family == Family::Unaligned || (variant.family == Family::Gemv && variant.has_weights());
    let only_if_clustered = if needs_more || threads * resident_blocks > 1024 { SM90_ONLY } else { "" };
    Ok(format!(
        "{NOTICE}{TARGET}\n.address_size 64\n\
         .extern .shared .align 1024 .b8 smem[];\n\
         {signature}\n.maxntid {threads}, 1, 1\n{only_if_clustered}.minnctapersm {resident_blocks}\n{{\n{}}}\n",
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
    use oxgemm_core::kernel::VARIANTS;

    use super::*;

    fn listing(name: &str) -> String {
        let bytes = size_of::<Sm90Params>();
        format!(
            ".visible .entry other(\n)\n{{\n\ttrap;\n}}\n.visible .entry {name}(\n\t.param .align 8 .b8 {name}_param_0[{bytes}]\n)\n\
             {{\n\t// begin inline asm\n\t.reg .pred \t%p<2>;\n\t/* %r1 */\n$L__BB7_2:\n\t@%p1 bra \t$L__BB7_2;\n\n}}\n"
        )
    }

    #[test]
    fn a_module_gets_its_target_bounds_and_alignment() {
        let variant = VARIANTS.iter().find(|variant| variant.name == "hopper_half_128x256").unwrap();
        let module = extract(&listing(variant.name), variant).unwrap();
        assert!(module.contains("\n#target\n") && module.contains(".param .align 64 .b8"), "{module}");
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
