//! What each generation of GPU runs in place of the instructions that it lacks.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::SM90_ONLY;
use crate::kernel::Target;

/// The instruction set that a module is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arch {
    /// Turing, which rounds to `bf16` in integer arithmetic, and copies through registers.
    Sm75,
    /// Ampere, which does the `f64` matrix instruction in smaller pieces.
    Sm80,
    /// Hopper and later, with clusters and PDL.
    Sm90,
}

impl Arch {
    /// The richest for a compute capability and a driver, numbered as in [`Target`].
    pub const fn of(capability: u32, driver: u32) -> Self {
        match (capability, driver) {
            // Older drivers cannot capture PDL in a graph.
            (90.., 12030..) => Self::Sm90,
            (80.., _) => Self::Sm80,
            _ => Self::Sm75,
        }
    }

    /// The name of the PTX target for a kernel that runs on `target`.
    pub fn name(self, target: &Target) -> &'static str {
        match self {
            Self::Sm75 => "sm_75",
            Self::Sm80 => "sm_80",
            Self::Sm90 if *target == Target::HOPPER => "sm_90a",
            Self::Sm90 => "sm_90",
        }
    }

    pub(super) fn header(self, target: &Target) -> String {
        format!(".version {}\n.target {}", if self == Self::Sm90 { "8.1" } else { "7.0" }, self.name(target))
    }

    /// What does the work of `line`, unless nothing can.
    pub(super) fn lower(self, line: &str) -> Option<Cow<'_, str>> {
        match (self, line.strip_prefix(SM90_ONLY), operands(line, "cvt.f32.bf16 ", ";")) {
            (_, _, Some((to, from))) => Some(format!("mov.b32 {to},{{0,{from}}};").into()),
            (Self::Sm90, rest, _) => Some(rest.unwrap_or(line).into()),
            (_, Some(_), _) => Some("".into()),
            (Self::Sm80, ..) => Some(widen_fp8(line).unwrap_or_else(|| for_ampere(line))),
            (Self::Sm75, ..) => widen_fp8(line).or_else(|| for_turing(line)),
        }
    }
}

/// The two operands of `line`, if it has that `start` and `end`.
fn operands<'a>(line: &'a str, start: &str, end: &str) -> Option<(&'a str, &'a str)> {
    line.strip_prefix(start)?.strip_suffix(end)?.split_once(',')
}

/// The conversion of a pair of FP8 to `f16`, if `line` is one.
///
/// An `e5m2` is the high byte of an `f16`. An `e4m3` is that with a shorter exponent, and only all ones are a NaN.
fn widen_fp8(line: &str) -> Option<Cow<'_, str>> {
    let (format, (to, from)) = ["e5m2", "e4m3"].into_iter().find_map(|format| {
        Some((format, operands(line.strip_prefix("cvt.rn.f16x2.")?.strip_prefix(format)?, "x2 ", ";")?))
    })?;
    let rest = match format {
        "e5m2" => format!("mov.b32 {to},x;"),
        _ => format!(
            "shr.u32 y,x,1; and.b32 y,y,0x3F803F80; add.u32 z,y,0x800080; lop3.b32 y,y,z,0x40004000,0xF8; \
             lop3.b32 y,y,x,0x80008000,0xF8; mov.b32 z,0x5C005C00; mul.f16x2 {to},y,z;"
        ),
    };
    Some(format!("{{.reg .b32 x,y,z; cvt.u32.u16 x,{from}; prmt.b32 x,x,0,0x1404; {rest}}}").into())
}

/// Hopper's `f64` product of 16 rows as several of 8, each with 4 values of k.
fn for_ampere(line: &str) -> Cow<'_, str> {
    const TYPES: &str = ".row.col.f64.f64.f64.f64";
    let Some((_, operands)) = line.strip_prefix("mma.sync.aligned.m16n8").and_then(|rest| rest.split_once(TYPES))
    else {
        return line.into();
    };
    let lists: Vec<Vec<&str>> =
        operands.split(['{', '}']).skip(1).step_by(2).map(|list| list.split(',').collect()).collect();
    let piece = |i: usize| {
        let (accumulators, a, b) = (lists[0][i % 2 * 2..][..2].join(","), lists[1][i], lists[2][i / 2]);
        format!("mma.sync.aligned.m8n8k4{TYPES} {{{accumulators}}},{{{a}}},{{{b}}},{{{accumulators}}};")
    };
    (0..lists[1].len()).map(piece).collect()
}

fn for_turing(line: &str) -> Option<Cow<'_, str>> {
    if let Some((to, from)) = operands(line, "cvt.rn.bf16.f32 ", ";") {
        return Some(
            format!(
                "{{.reg .b32 x,y; .reg .pred p; mov.b32 x,{from}; testp.notanumber.f32 p,x; bfe.u32 y,x,16,1; \
             add.u32 x,x,y; add.u32 x,x,0x7FFF; shr.u32 x,x,16; @p mov.b32 x,0x7FFF; cvt.u16.u32 {to},x;}}"
            )
            .into(),
        );
    }
    // It holds half as many warps, and the longer code needs more registers.
    if let Some(blocks @ 3..) = line.strip_prefix(".minnctapersm ").and_then(|blocks| blocks.parse::<u32>().ok()) {
        return Some(format!(".minnctapersm {}", blocks.div_ceil(2)).into());
    }
    match line.split_once("cp.async.") {
        // Copies have all ended by then.
        Some((_, rest)) if rest.starts_with("wait_") || rest.starts_with("commit_group") => Some("".into()),
        Some((guard, rest)) => copy_through_registers(guard, rest).map(Cow::from),
        None => (!line.contains(".bf16")).then_some(line.into()),
    }
}

/// The loads and stores that do what `cp.async.` does between `guard` and `rest`, if that is a copy.
fn copy_through_registers(guard: &str, rest: &str) -> Option<String> {
    let operands: Vec<&str> = rest.split_once(' ')?.1.split([',', '[', ']', ';']).filter(|it| !it.is_empty()).collect();
    let [to, from, len, ref exist @ ..] = operands[..] else { return None };
    let (vector, words) = match len {
        "4" => ("b32", "w"),
        "8" => ("v2.b32", "{w,x}"),
        _ => ("v4.b32", "{w,x,y,z}"),
    };
    let (load, store) =
        (format!("ld.global.{vector} {words},[{from}];"), format!("st.shared.{vector} [{to}],{words};"));
    let [exist] = exist else { return Some(format!("{{.reg .b32 w,x,y,z; {guard}{load} {guard}{store}}}")) };
    let part = |at: u32| {
        format!("setp.gt.and.u32 q,{exist},{at},!p; @q ld.global.u16 w,[{from}+{at}]; @q st.shared.u16 [{to}+{at}],w;")
    };
    let parts: String = (0..if len == "16" { 14 } else { 0 }).step_by(2).map(part).collect();
    Some(format!(
        "{{.reg .b32 w,x,y,z; .reg .pred p,q; mov.b32 w,0; mov.b32 x,0; mov.b32 y,0; mov.b32 z,0; \
         setp.eq.u32 p,{exist},{len}; @p {load} {store}{parts}}}"
    ))
}
