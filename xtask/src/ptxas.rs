//! Assembles a module, to catch what rustc cannot see and what would silently be slow.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use oxgemm_core::ElementType::{Bf16, F8E4M3, I8};
use oxgemm_core::epilogue::Gate;
use oxgemm_core::kernel::{Access, EpilogueConfig, Family, InputConfig, RoutingConfig, Sm90, Target, Variant};
use oxgemm_core::ptx::{Arch, KernelKey, specialise};
use oxgemm_core::weights::{Format, StoredWeights, TileFormat, Tiles};
use oxgemm_core::{ElementType, Types};

use crate::pdl;

/// What the richest epilogue may spill. Its steps come after the main loop, so that costs less than fewer resident blocks.
const FUSED_STACK_BYTES: u32 = 192;

/// The configurations that between them take every path through `variant`, each with a suffix for its files.
fn configs(variant: &Variant, input: ElementType) -> Vec<(&'static str, InputConfig, EpilogueConfig)> {
    let (usual, plain) =
        (InputConfig::default(), EpilogueConfig::plain(if input.is_quantized() { Bf16 } else { input }));
    let (swapped, transposed) =
        (InputConfig::sm90(true, [true; 2]), InputConfig::sm90(true, [false, !input.is_half()]));
    if variant.has_weights() || variant.family == Family::Reorder {
        return configs_for_weights(variant, plain, input);
    }
    let mut configs = match variant.family {
        Family::Sm90 if input.is_half() => vec![
            ("", usual, plain.stored_by(Access::Tma)),
            (".swapped", swapped, plain.stored_by(Access::Tma)),
            (".fused", usual, plain.stored_by(Access::Peeled).richest(input)),
            (".swapped.fused", swapped, plain.stored_by(Access::Tma).richest(input)),
            (".wide", transposed, EpilogueConfig::plain(ElementType::F32)),
        ],
        Family::Sm90 if input.is_quantized() => {
            let stored = plain.stored_by(Access::Tma);
            vec![
                ("", usual, stored),
                (".rows", usual.scaled(false, false, true), stored),
                (".blocks", usual.scaled(false, true, false), stored),
                (".swapped.blocks", swapped.scaled(false, true, true), stored),
                (".fused", usual.scaled(false, true, false), stored.richest(Bf16)),
                (".i8", usual.scaled(true, false, true), stored),
                (".i8.blocks", usual.scaled(true, true, true), EpilogueConfig::plain(ElementType::F32)),
            ]
        }
        Family::Imma | Family::Decode => {
            vec![
                ("", usual.scaled(true, false, false), plain),
                (".blocks", usual.scaled(false, true, false), plain),
                (".fused", usual, plain.richest(Bf16)),
            ]
        }
        Family::Quantize => vec![
            ("", usual, EpilogueConfig::plain(F8E4M3)),
            (".short", InputConfig::quantize([true; 2], true, false), EpilogueConfig::plain(I8)),
            (".columns", InputConfig::quantize([true; 2], true, true), EpilogueConfig::plain(I8)),
            (".strided", InputConfig::quantize([false; 2], false, false), EpilogueConfig::plain(I8)),
        ],
        Family::Stream | Family::Transpose if input.is_quantized() => vec![("", usual, EpilogueConfig::plain(input))],
        Family::Sm90 => {
            vec![("", usual, plain), (".swapped", transposed, plain), (".fused", usual, plain.richest(input))]
        }
        Family::Realign | Family::Triangular | Family::Measure | Family::Split => vec![("", usual, plain)],
        Family::Gather => vec![("", usual, EpilogueConfig::plain(input))],
        Family::Hmma | Family::Tmma | Family::Dmma => {
            vec![
                ("", usual, plain),
                (".fused", InputConfig::multistage([false; 2], input.is_complex()), plain.richest(input)),
            ]
        }
        _ => vec![("", usual, plain), (".fused", usual, plain.richest(input))],
    };
    if variant.family == Family::Dmma {
        configs.push((".triangle", usual, plain.with_beta().with_triangle()));
    }
    if matches!(variant.family, Family::Dmma | Family::Fma) && !input.is_half() {
        configs.push((".guarded", usual, plain.guarded()));
    }
    if variant.takes_pieces() {
        let halves = usual.scaled(false, false, variant.family == Family::Sm90).with_half_bytes(true);
        configs.extend([
            (".halves", halves, EpilogueConfig::plain(ElementType::F32).guarded()),
            (".residues", usual.scaled(true, false, false), EpilogueConfig::plain(I8).guarded()),
        ]);
    }
    if matches!(variant.family, Family::Sm90 | Family::Unaligned) {
        let inputs = if variant.family == Family::Sm90 { swapped } else { usual };
        configs.push((".cluster", inputs.with_cluster_k(2), plain));
    }
    if variant.family == Family::Sm90 && Sm90::stores_f32_async([variant.tile[0], variant.tile[1]]) {
        let update = EpilogueConfig::plain(ElementType::F32).stored_by(Access::Tma).with_beta();
        configs.extend([
            (".update", usual, update),
            (".swapped.update", if input.is_quantized() { swapped } else { transposed }, update),
        ]);
    }
    configs
}

/// The same for a kernel that reads weights: in the commonest format, in that which takes the most registers, and others.
fn configs_for_weights(
    variant: &Variant,
    plain: EpilogueConfig,
    input: ElementType,
) -> Vec<(&'static str, InputConfig, EpilogueConfig)> {
    let base = InputConfig::sm90(variant.family == Family::Sm90, [true; 2]);
    let of = |source_format: Format, is_folded: bool, order: u64| {
        let format = TileFormat {
            is_folded,
            ..TileFormat::of(source_format, if source_format == Format::Awq { 128 } else { 32 }).expect("it has tiles")
        };
        let tiles = Tiles { order, ..Tiles::new(source_format, format, [1; 2]) };
        let takes_pairs = matches!(variant.family, Family::Sm90 | Family::Hmma);
        base.with_weights(&StoredWeights::Tiles(tiles), true).with_pairs(takes_pairs && format.has_pairs(input))
    };
    if variant.family == Family::Reorder {
        return vec![("", of(Format::Gptq, true, 8), plain)];
    }
    let stored = if variant.family == Family::Sm90 { plain.stored_by(Access::Tma) } else { plain };
    let mut configs = vec![
        ("", of(Format::Q4K, true, 0), stored),
        (".awq", of(Format::Awq, true, 0), stored),
        (".q6_k", of(Format::Q6K, true, 0), stored),
        (".i8", of(Format::I8, false, 0), stored),
    ];
    if variant.family != Family::Unpack {
        configs.push((".fused", of(Format::Mxfp4, true, 0), stored.richest(input)));
    }
    match variant.family {
        Family::Sm90 => {
            let narrowest = variant.trims().iter().copied().fold(0, u32::max);
            configs.push((".cluster", of(Format::Awq, true, 0).with_cluster_k(2).with_trim(narrowest), plain));
            configs.push((".narrow", of(Format::Q4K, true, 0).with_trim(narrowest), stored));
        }
        Family::Gemv | Family::Unpack => {
            configs.extend([(".ordered", of(Format::Gptq, true, 8), plain), (".source", base, plain)])
        }
        _ => {}
    }
    if variant.family == Family::Gemv {
        let q8_0 = of(Format::Q8_0, true, 0).0;
        let ragged = |has_pairs: bool| InputConfig(q8_0 | InputConfig::weight_dots(has_pairs, false).0);
        configs.extend([(".ragged", ragged(true), plain), (".strided", ragged(false), plain)]);
    }
    configs
}

/// The same for routed products. They have every list, and the gate that loaders must know of.
fn routed_configs(variant: &Variant, input: ElementType) -> Vec<(&'static str, InputConfig, EpilogueConfig)> {
    let (_, inputs, _) = configs(variant, input)[0];
    let output = if input.is_quantized() { Bf16 } else { input };
    let (plain, gate) = (EpilogueConfig::plain(output), Some(Gate::Halves).filter(|_| !input.is_complex()));
    let (gated, in_chunks) = (plain.with_gate(gate).activated(output), plain.stored_by(Access::Chunks));
    match variant.family {
        Family::Reorder => vec![(".routed", inputs, plain)],
        _ if !variant.takes_routed() => Vec::new(),
        Family::Sm90 if variant.has_weights() => vec![(".routed", inputs, in_chunks), (".gated", inputs, gated)],
        Family::Sm90 => {
            let scaled = |inputs: InputConfig| inputs.scaled(false, input.is_quantized(), input.is_quantized());
            vec![
                (".routed", inputs, in_chunks),
                (".gated", scaled(inputs), gated.stored_by(Access::Chunks)),
                (".swapped.gated", scaled(InputConfig::sm90(true, [true; 2])), gated),
            ]
        }
        _ => vec![(".routed", inputs, gated)],
    }
}

/// Assembles `module` with the `library` of functions in `folder`, where it stays for `nvdisasm`, and returns a line about it.
///
/// Of its configurations for each GPU, it takes one in every `step`.
pub fn check(variant: &Variant, module: &str, library: &str, folder: &Path, step: usize) -> Result<String> {
    let archs: &[_] = match variant.target {
        Target::HOPPER => &[Arch::Sm90],
        Target::AMPERE => &[Arch::Sm80, Arch::Sm90],
        _ => &[Arch::Sm75, Arch::Sm80, Arch::Sm90],
    };
    // `bf16` takes every edit that `f16` does, and some more instructions.
    let input = if variant.types.a.is_half() { Bf16 } else { variant.types.a };
    let mut line = format!("{:<22}{:>7} bytes, registers:", variant.name, module.len());
    let routed = routed_configs(variant, input).into_iter().map(|config| (config, RoutingConfig::ALL));
    let configs = configs(variant, input).into_iter().map(|config| (config, RoutingConfig::default())).chain(routed);
    let builds = configs.flat_map(|config| archs.iter().map(move |&arch| (arch, config)));
    for (arch, ((suffix, inputs, epilogue), routing)) in
        builds.filter(|(arch, (config, _))| *arch == Arch::Sm90 || !config.1.shares_k()).step_by(step)
    {
        let gpu = arch.name(&variant.target);
        let other_bytes = if inputs.are_half_bytes() { ElementType::HalfByte } else { F8E4M3 };
        let types = Types::of(if input.is_quantized() && !inputs.are_integers() { other_bytes } else { input });
        let text = specialise(variant, module, library, KernelKey { types, arch, inputs, epilogue, routing })
            .map_err(|why| anyhow!("{} for {gpu}{suffix}: {why}", variant.name))?;
        if arch == Arch::Sm90 {
            pdl::check(variant.family, &text).with_context(|| format!("{}{suffix}", variant.name))?;
        }
        let source = folder.join(format!("{}.{gpu}{suffix}.ptx", variant.name));
        fs::write(&source, text)?;
        let output = Command::new(env::var_os("PTXAS").unwrap_or("ptxas".into()))
            .args(["--verbose", "--gpu-name", gpu, "--output-file"])
            .args([source.with_extension("cubin"), source.clone()])
            .output()
            .context("cannot start ptxas: put CUDA 13's on the path, or name it in PTXAS")?;
        let report = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} for {gpu}: {report}", variant.name);
        // `Imma`'s widest tile is just short of registers where it both widens FP8 and scales each step.
        // So are some for weights, where those take two multiply-adds each.
        // And so is the widest for halves, as it scales a finished tile.
        let may_spill = epilogue.is_fused()
            || types.a == ElementType::HalfByte
            || routing != RoutingConfig::default()
            || (variant.family == Family::Imma && inputs.scales_each_step())
            || (inputs.has_tiles() && !inputs.is_folded());
        let most_stack = if may_spill { FUSED_STACK_BYTES } else { 0 };
        let registers =
            registers_in(&report, most_stack).with_context(|| format!("{} for {gpu}{suffix}", variant.name))?;
        line += &format!(" {registers:>3} {gpu}{suffix}");
    }
    Ok(line)
}

/// The number of registers in a report, unless it shows any warning, or a stack frame of more than `most_stack` bytes.
fn registers_in(report: &str, most_stack: u32) -> Result<u32> {
    // A serialised `wgmma` and an ignored `setmaxnreg` are reported as mere information.
    let complaint = |line: &&str| ["warning", "Performance Loss", "(C75"].iter().any(|word| line.contains(word));
    if let Some(line) = report.lines().find(complaint) {
        bail!("{line}");
    }
    let frame = report.lines().map(str::trim).find(|line| line.contains("stack frame")).context("no report")?;
    ensure!(frame.split(' ').next().unwrap_or(frame).parse::<u32>()? <= most_stack, "{frame}");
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
        assert_eq!(registers_in(CLEAN, 0).unwrap(), 168);
        assert!(registers_in(&CLEAN.replace("0 bytes stack", "80 bytes stack"), 0).is_err());
        assert!(registers_in(&CLEAN.replace("0 bytes stack", "80 bytes stack"), 80).is_ok());
        let serialised =
            "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized";
        assert!(registers_in(&format!("{serialised}\n{CLEAN}"), 0).is_err());
        assert!(registers_in("", 0).is_err());
    }
}
