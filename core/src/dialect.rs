//! The small edits that fit one module of PTX to each generation of GPU, and to `bf16`, as the host loads it.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;

use crate::ElementType;

/// A way to load a module. Modules are written for Ampere, unless they are for Hopper alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// Rounds to `bf16` in integer arithmetic, and copies through registers, since Turing has no instruction for either.
    Turing,
    /// The module as it is.
    Ampere,
    /// Enables the instructions that stand in comments: those for clusters of blocks, and those that let a kernel start
    /// before the stream's previous one ends.
    Clustered,
}

impl Dialect {
    /// Starts a line that only [`Dialect::Clustered`] runs.
    pub const MARKER: &str = "//sm_90:";

    /// The richest dialect for a compute capability and a driver, numbered as in [`Target`](crate::variants::Target).
    pub const fn of(capability: u32, driver: u32) -> Self {
        match (capability, driver) {
            // Older drivers cannot capture an early start in a graph.
            (90.., 12030..) => Self::Clustered,
            (80.., _) => Self::Ampere,
            _ => Self::Turing,
        }
    }

    /// `module` in this dialect, for inputs of type `input`.
    pub fn translate(self, module: &str, input: ElementType) -> String {
        let retyped = (input == ElementType::Bf16).then(|| module.replace(".f16", ".bf16"));
        let mut text = String::with_capacity(module.len());
        for line in retyped.as_deref().unwrap_or(module).lines() {
            text += &match (self, line, operands(line, "cvt.f32.bf16 ", ";")) {
                (_, _, Some((to, from))) => format!("mov.b32 {to},{{0,{from}}};").into(),
                (Self::Turing, ..) => for_turing(line),
                (Self::Ampere, ..) => line.into(),
                (Self::Clustered, ".target sm_80", _) => ".target sm_90".into(),
                (Self::Clustered, ".version 7.0", _) => ".version 8.1".into(),
                (Self::Clustered, ..) => line.strip_prefix(Self::MARKER).unwrap_or(line).into(),
            };
            text.push('\n');
        }
        text
    }
}

/// The two operands of `line`, if it has that `start` and `end`.
fn operands<'a>(line: &'a str, start: &str, end: &str) -> Option<(&'a str, &'a str)> {
    line.strip_prefix(start)?.strip_suffix(end)?.split_once(',')
}

fn for_turing(line: &str) -> Cow<'_, str> {
    match (line, operands(line, "cvt.rn.bf16.f32 ", ";"), operands(line, "cp.async.cg.shared.global ", ",16;")) {
        (_, Some((to, from)), _) => format!(
            "{{.reg .b32 x,y; .reg .pred p; mov.b32 x,{from}; testp.notanumber.f32 p,x; bfe.u32 y,x,16,1; \
             add.u32 x,x,y; add.u32 x,x,0x7FFF; shr.u32 x,x,16; @p mov.b32 x,0x7FFF; cvt.u16.u32 {to},x;}}"
        )
        .into(),
        (_, _, Some((to, from))) => {
            format!("{{.reg .b64 x,y; ld.global.v2.b64 {{x,y}},{from}; st.shared.v2.b64 {to},{{x,y}};}}").into()
        }
        ("cp.async.wait_all;", ..) => "".into(),
        // It holds half as many warps, and the longer code needs more registers.
        (".minnctapersm 3" | ".minnctapersm 4", ..) => ".minnctapersm 2".into(),
        (".target sm_80", ..) => ".target sm_75".into(),
        _ => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_generation_gets_what_it_can_run() {
        let module = ".version 7.0\n.target sm_80\n//sm_90:griddepcontrol.wait;\ncvt.rn.bf16.f32 %rs1,%r2;\n";
        let [turing, ampere, old_driver, clustered] = [(75, 13000), (89, 13000), (90, 12020), (120, 12080)]
            .map(|(capability, driver)| Dialect::of(capability, driver).translate(module, ElementType::F32));
        assert!(turing.contains("sm_75\n//") && !turing.contains("bf16") && turing.contains("%rs1,x;"), "{turing}");
        assert_eq!([ampere, old_driver], [module; 2]);
        assert!(clustered.starts_with(".version 8.1\n.target sm_90\ngriddepcontrol.wait;\ncvt.rn"), "{clustered}");
    }

    #[test]
    fn turing_copies_through_registers() {
        let module = "cp.async.cg.shared.global [%r1],[%rd2],16;\ncp.async.wait_all;\n";
        let copy = "{.reg .b64 x,y; ld.global.v2.b64 {x,y},[%rd2]; st.shared.v2.b64 [%r1],{x,y};}\n\n";
        assert_eq!(Dialect::Turing.translate(module, ElementType::F32), copy);
    }

    #[test]
    fn a_module_for_f16_becomes_one_for_bf16() {
        let module = "cvt.f32.f16 %r1,%rs1;\ncvt.rn.f16x2.f32 %r3,%r2,%r1;\n";
        assert_eq!(Dialect::Ampere.translate(module, ElementType::F16), module);
        let retyped = Dialect::Ampere.translate(module, ElementType::Bf16);
        assert_eq!(retyped, "mov.b32 %r1,{0,%rs1};\ncvt.rn.bf16x2.f32 %r3,%r2,%r1;\n");
    }
}
