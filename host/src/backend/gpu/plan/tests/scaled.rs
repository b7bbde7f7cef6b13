//! Plans for 8-bit products, and for quantising.

use super::*;

fn scaled(text: &str) -> Problem<'static> {
    text.parse::<Shape>().unwrap().problem([1 << 40; 3])
}

#[test]
fn the_tensor_cores_take_what_lies_along_k_in_whole_steps() {
    use Family::*;
    let with_depth = |len| {
        let mut problem = scaled("e4m3 nt 4096x4096x4096 scaled-block");
        problem.scales[0].as_mut().unwrap().blocks[1] = Blocks::of(len);
        problem
    };
    assert_families(with_depth(256), GIB, &[Sm90]);
    assert_families(with_depth(64), GIB, &[Imma]);
    assert_families(with_depth(32), GIB, &[Decode]);
    assert_families(scaled("i8 nn 4096x4096x4096 scaled-row"), GIB, &[Transpose, Sm90]);
    assert_families(scaled("i8 nn 4096x4096x4096 scaled-row"), 0, &[Decode]);
    assert_plan(with_depth(128), &DeviceProps::RTX_4090, &["imma_byte"]);
    assert_plan(with_depth(128), &DeviceProps::T4, &["decode_byte"]);
}

#[test]
fn sums_of_i8_are_scaled_at_each_step_just_where_they_could_wrap() {
    for (k, could_wrap) in [((1 << 17) - 128, false), ((1 << 17) - 112, true)] {
        for props in [H100, DeviceProps::A100] {
            let step = planned(scaled(&format!("i8 nt 8192x8192x{k} scaled-tensor")), &props);
            let terms = u64::next_multiple_of(k, step.variant.tile[2].into());
            assert_eq!(step.key.inputs.scales_each_step(), could_wrap && terms == 1 << 17, "{step}");
        }
    }
}

#[test]
fn the_widest_tile_keeps_its_four_stages_beside_the_scales() {
    let variant = VARIANTS.iter().find(|variant| variant.name == "hopper_byte_128x256");
    let overrides = Overrides { variant, swaps: Some(false), ..Overrides::default() };
    for by in ["tensor", "row", "block"] {
        let problem = scaled(&format!("e4m3 nt 4096x4096x4096 scaled-{by}"));
        let step = steps_of(problem, &Planner { overrides, ..planner(&H100, 0) }).remove(0);
        let (smem, stages) = (step.params.smem, step.scales.unwrap().stages);
        assert!(smem.stages == 4 && smem.shared_bytes <= H100.shared_bytes, "{smem:?}");
        assert!(stages.first % 16 == 0 && stages.first > smem.reduce_barriers && stages.end == smem.shared_bytes);
        assert_eq!(step.key.inputs.has_column_scales(), by == "row");
    }
}

#[test]
fn a_block_larger_than_a_tile_takes_two_passes_and_no_scratch() {
    use Family::*;
    let x = row_major(Bf16, 8192, 8192);
    assert_families(quantizing(x, [128, 128]), 0, &[Quantize]);
    assert_families(quantizing(x, [8192, 1]), 0, &[Stream, Quantize, Quantize]);
    assert_plan(quantizing(x, [1, 8192]), &DeviceProps::T4, &["A vectorised, C vectorised"]);
}

#[test]
fn swapped_inputs_take_their_types_along() {
    let mut problem = scaled("e4m3 nt 64x4096x4096 scaled-row");
    problem.b.as_mut().unwrap().element = F8E5M2;
    let overrides = Overrides { swaps: Some(true), ..Overrides::default() };
    let key = steps_of(problem, &Planner { overrides, ..planner(&H100, 0) })[0].key;
    assert!(key.inputs.is_swapped() && [key.types.a, key.types.b] == [F8E5M2, F8E4M3], "{key:?}");
}
