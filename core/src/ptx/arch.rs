//! The small edits that fit one module of PTX to each generation of GPU, to `bf16` and to a recipe, as the host loads it.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use crate::ElementType;
use crate::fusion::Recipe;

/// A way to load a module. Modules are written for Ampere, unless they are for Hopper alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    /// Rounds to `bf16` in integer arithmetic, and copies through registers, since Turing has no instruction for either.
    Turing,
    /// The module as it is, but for the `f64` instructions, which Ampere does in smaller pieces.
    Ampere,
    /// Enables the instructions that stand in comments: those for clusters of blocks, and those that let a kernel start
    /// before the stream's previous one ends.
    Clustered,
}

impl Dialect {
    /// Starts a line that only [`Dialect::Clustered`] runs.
    pub const MARKER: &str = "//sm_90:";
    /// Ends a line that sets a register to the [`Recipe`].
    pub const RECIPE: &str = "0;//recipe";

    /// The richest dialect for a compute capability and a driver, numbered as in [`Target`](crate::variants::Target).
    pub const fn of(capability: u32, driver: u32) -> Self {
        match (capability, driver) {
            // Older drivers cannot capture an early start in a graph.
            (90.., 12030..) => Self::Clustered,
            (80.., _) => Self::Ampere,
            _ => Self::Turing,
        }
    }

    /// `module` in this dialect, for inputs of type `input`, and with an epilogue that follows `recipe`.
    pub fn translate(self, module: &str, input: ElementType, recipe: Recipe) -> String {
        let module = module.replace(Self::RECIPE, &format!("{};", recipe.0));
        let retyped = (input == ElementType::Bf16).then(|| module.replace(".f16", ".bf16"));
        let mut text = String::with_capacity(module.len());
        for line in retyped.as_deref().unwrap_or(&module).lines() {
            text += &match (self, line, operands(line, "cvt.f32.bf16 ", ";")) {
                (_, _, Some((to, from))) => format!("mov.b32 {to},{{0,{from}}};").into(),
                (Self::Turing, ..) => for_turing(line),
                (Self::Ampere, ..) => for_ampere(line),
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
        let (sums, a, b) = (lists[0][i % 2 * 2..][..2].join(","), lists[1][i], lists[2][i / 2]);
        format!("mma.sync.aligned.m8n8k4{TYPES} {{{sums}}},{{{a}}},{{{b}}},{{{sums}}};")
    };
    (0..lists[1].len()).map(piece).collect()
}

fn for_turing(line: &str) -> Cow<'_, str> {
    if let Some((to, from)) = operands(line, "cvt.rn.bf16.f32 ", ";") {
        return format!(
            "{{.reg .b32 x,y; .reg .pred p; mov.b32 x,{from}; testp.notanumber.f32 p,x; bfe.u32 y,x,16,1; \
             add.u32 x,x,y; add.u32 x,x,0x7FFF; shr.u32 x,x,16; @p mov.b32 x,0x7FFF; cvt.u16.u32 {to},x;}}"
        )
        .into();
    }
    // It holds half as many warps, and the longer code needs more registers.
    if let Some(blocks @ 3..) = line.strip_prefix(".minnctapersm ").and_then(|blocks| blocks.parse::<u32>().ok()) {
        return format!(".minnctapersm {}", blocks.div_ceil(2)).into();
    }
    match (line, line.split_once("cp.async.")) {
        // What is left waits for copies, which have all ended.
        (_, Some((guard, rest))) => copy_through_registers(guard, rest).unwrap_or_default().into(),
        (".target sm_80", _) => ".target sm_75".into(),
        _ => line.into(),
    }
}

/// The loads and stores that do what `cp.async.` does between `guard` and `rest`, if that is a copy.
fn copy_through_registers(guard: &str, rest: &str) -> Option<String> {
    let operands: Vec<&str> = rest.split_once(' ')?.1.split([',', '[', ']', ';']).filter(|it| !it.is_empty()).collect();
    let [to, from, len, ref exist @ ..] = operands[..] else { return None };
    let (form, words) = match len {
        "4" => ("b32", "w"),
        "8" => ("v2.b32", "{w,x}"),
        _ => ("v4.b32", "{w,x,y,z}"),
    };
    let (load, store) = (format!("ld.global.{form} {words},[{from}];"), format!("st.shared.{form} [{to}],{words};"));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_generation_gets_what_it_can_run() {
        let module = ".version 7.0\n.target sm_80\n//sm_90:griddepcontrol.wait;\ncvt.rn.bf16.f32 %rs1,%r2;\n";
        let [turing, ampere, old_driver, clustered] =
            [(75, 13000), (89, 13000), (90, 12020), (120, 12080)].map(|(capability, driver)| {
                Dialect::of(capability, driver).translate(module, ElementType::F32, Recipe::PLAIN)
            });
        assert!(turing.contains("sm_75\n//") && !turing.contains("bf16") && turing.contains("%rs1,x;"), "{turing}");
        assert_eq!([ampere, old_driver], [module; 2]);
        assert!(clustered.starts_with(".version 8.1\n.target sm_90\ngriddepcontrol.wait;\ncvt.rn"), "{clustered}");
    }

    #[test]
    fn the_recipe_becomes_a_constant() {
        let text = Dialect::Ampere.translate("mov.u32 r1,0;//recipe\n", ElementType::F32, Recipe(773));
        assert_eq!(text, "mov.u32 r1,773;\n");
    }

    #[test]
    fn turing_copies_through_registers() {
        let module = "cp.async.cg.shared.global [%r1],[%rd2],16;\ncp.async.wait_all;\n";
        let copy = "{.reg .b32 w,x,y,z; ld.global.v4.b32 {w,x,y,z},[%rd2]; st.shared.v4.b32 [%r1],{w,x,y,z};}\n\n";
        assert_eq!(Dialect::Turing.translate(module, ElementType::F32, Recipe::PLAIN), copy);
    }

    #[test]
    fn ampere_multiplies_f64_in_halves() {
        let product = |shape: &str, sums: &str, a: &str| {
            format!("mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64 {{{sums}}},{{{a}}},{{%b}},{{{sums}}};")
        };
        let whole = product("m16n8k4", "%c0,%c1,%c2,%c3", "%a0,%a1") + "\n";
        let halves = product("m8n8k4", "%c0,%c1", "%a0") + &product("m8n8k4", "%c2,%c3", "%a1") + "\n";
        assert_eq!(Dialect::Ampere.translate(&whole, ElementType::F64, Recipe::PLAIN), halves);
        assert_eq!(Dialect::Clustered.translate(&whole, ElementType::F64, Recipe::PLAIN), whole);
    }

    #[test]
    fn a_module_for_f16_becomes_one_for_bf16() {
        let module = "cvt.f32.f16 %r1,%rs1;\ncvt.rn.f16x2.f32 %r3,%r2,%r1;\n";
        assert_eq!(Dialect::Ampere.translate(module, ElementType::F16, Recipe::PLAIN), module);
        let retyped = Dialect::Ampere.translate(module, ElementType::Bf16, Recipe::PLAIN);
        assert_eq!(retyped, "mov.b32 %r1,{0,%rs1};\ncvt.rn.bf16x2.f32 %r3,%r2,%r1;\n");
    }
}
