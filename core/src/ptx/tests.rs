use super::*;
use crate::ElementType::{self, Bf16, F16, F32, F64};
use crate::kernel::VARIANTS;

/// `body` as a portable kernel's module, without the header.
fn specialised(body: &str, input: ElementType, arch: Arch, epilogue: EpilogueConfig) -> Result<String, String> {
    let variant =
        VARIANTS.iter().find(|variant| variant.family == Family::Gemv && variant.serves(Types::of(input))).unwrap();
    let library = "// A notice\n//define fused_add_one\n{add #0#,#1#,1;}\n//define fused_add\n{add #0#,#1#,#2#;}\n";
    let text = specialise(
        variant,
        &format!("#target\n{body}"),
        library,
        KernelKey {
            types: Types::of(input),
            arch,
            inputs: InputConfig::default(),
            epilogue,
            routing: RoutingConfig::default(),
        },
    )?;
    Ok(text.splitn(3, '\n').last().unwrap().into())
}

fn plain(body: &str, input: ElementType, arch: Arch) -> String {
    specialised(body, input, arch, EpilogueConfig::plain(F32)).unwrap()
}

#[test]
fn each_generation_gets_what_it_can_run() {
    let module = "#sm90 griddepcontrol.wait;\ncvt.rn.bf16.f32 %rs1,%r2;\n";
    let [turing, ampere, old_driver, hopper] = [(75, 13000), (89, 13000), (90, 12020), (120, 12080)]
        .map(|(capability, driver)| plain(module, F32, Arch::of(capability, driver)));
    assert!(!turing.contains("griddep") && !turing.contains("bf16") && turing.contains("%rs1,x;"), "{turing}");
    assert_eq!([ampere, old_driver], ["\ncvt.rn.bf16.f32 %rs1,%r2;\n"; 2]);
    assert_eq!(hopper, module[SM90_ONLY.len()..]);
}

#[test]
fn the_epilogue_becomes_a_constant_and_calls_their_functions() {
    let module = "mov.u32 r1,#epilogue;\n#call (c1),fused_add,(c2,d10);\n";
    assert_eq!(
        specialised(module, F32, Arch::Sm80, EpilogueConfig(773)).unwrap(),
        "mov.u32 r1,773;\n{add c1,c2,d10;}\n"
    );
    assert_eq!(plain(module, F32, Arch::Sm80), "mov.u32 r1,32768;\n");
}

#[test]
fn turing_copies_through_registers() {
    let module = "cp.async.cg.shared.global [%r1],[%rd2],16;\ncp.async.wait_all;\n";
    let copy = "{.reg .b32 w,x,y,z; ld.global.v4.b32 {w,x,y,z},[%rd2]; st.shared.v4.b32 [%r1],{w,x,y,z};}\n\n";
    assert_eq!(plain(module, F32, Arch::Sm75), copy);
}

#[test]
fn ampere_multiplies_f64_in_halves() {
    let product = |shape: &str, accumulators: &str, a: &str| {
        format!(
            "mma.sync.aligned.{shape}.row.col.f64.f64.f64.f64 {{{accumulators}}},{{{a}}},{{%b}},{{{accumulators}}};"
        )
    };
    let whole = product("m16n8k4", "%c0,%c1,%c2,%c3", "%a0,%a1") + "\n";
    let halves = product("m8n8k4", "%c0,%c1", "%a0") + &product("m8n8k4", "%c2,%c3", "%a1") + "\n";
    assert_eq!([plain(&whole, F64, Arch::Sm80), plain(&whole, F64, Arch::Sm90)], [halves, whole]);
}

#[test]
fn only_the_placeholder_takes_the_input_type() {
    let module = "cvt.f32.#half %r1,%rs1;\ncvt.rn.#halfx2.f32 %r3,%r2,%r1;\ncvt.f32.f16 %r4,%rs2;\n";
    assert_eq!(plain(module, F16, Arch::Sm80), module.replace(HALF, "f16"));
    let expected = "mov.b32 %r1,{0,%rs1};\ncvt.rn.bf16x2.f32 %r3,%r2,%r1;\ncvt.f32.f16 %r4,%rs2;\n";
    assert_eq!(plain(module, Bf16, Arch::Sm80), expected);
}

#[test]
fn an_edit_that_matches_nothing_is_an_error() {
    let fused = EpilogueConfig(1);
    for (body, input, arch, epilogue, words) in [
        ("cvt.f32.f16 %r1,%rs1;", Bf16, Arch::Sm80, EpilogueConfig::plain(F32), "no #half"),
        ("mov.u32 r1,0;", F32, Arch::Sm80, fused, "no #epilogue"),
        ("#epilogue\n#call (c1),subtract,(c2);", F32, Arch::Sm80, fused, "subtract"),
        ("#epilogue\n#call (c1),fused_add,(c2);", F32, Arch::Sm80, fused, "#2"),
        ("mov.u32 r1,#unknown;", F32, Arch::Sm90, EpilogueConfig::plain(F32), "#unknown"),
        ("cp.async.cg.shared.global [%r1];", F32, Arch::Sm75, EpilogueConfig::plain(F32), "on Sm75"),
        ("cvt.rn.bf16x2.f32 %r3,%r2,%r1;", F32, Arch::Sm75, EpilogueConfig::plain(F32), "on Sm75"),
    ] {
        assert!(specialised(body, input, arch, epilogue).unwrap_err().contains(words), "{body}");
    }
    let key = KernelKey {
        types: Types::of(F32),
        arch: Arch::Sm90,
        inputs: InputConfig::default(),
        epilogue: EpilogueConfig::plain(F32),
        routing: RoutingConfig::default(),
    };
    assert!(specialise(&VARIANTS[0], ".target sm_80\n", "", key).unwrap_err().contains("no #target"));
}
