//! The kernels that read weights.

use oxgemm::oxgemm_internal::{DeviceProps, impersonate};
use oxgemm_core::weights::Format;

use super::*;

/// The cases of a `variant` that multiplies by weights in these `formats`.
pub fn space(variant: &'static Variant, formats: &[Format]) -> Space {
    let [m, n, k] = variant.tile.map(|len| len as usize);
    let [m, n] = if variant.family == Family::Sm90 { [n, m] } else { [m, n] };
    let inputs = if variant.types.a.is_half() {
        [ElementType::F16, ElementType::Bf16][variant.index() % 2]
    } else {
        ElementType::F32
    };
    let space = Space {
        inputs: vec![inputs],
        formats: formats.to_vec(),
        most: [2 * m + 9, 3 * n, (8 * k).min(4000)],
        ..Space::linear()
    };
    Space { degenerate: false, has_tiles: variant.family != Family::Gemv, ..space }
}

sharded!(every_product, "needs a Hopper GPU", weights, product);

fn product(variant: &'static Variant) {
    // Each format is compiled apart, and its decoder is the same in every kernel. So they take a few each.
    let mut formats = [0, 4, 9].map(|ahead| Format::ALL[(variant.index() + ahead) % Format::F16 as usize]);
    if variant.family == Family::Gemv {
        // Dense weights of another type than X's.
        formats[2] = if variant.types.a.is_half() { Format::F32 } else { Format::Bf16 };
    }
    let mut schedules = vec![(schedule([1; 3], 1, 2), "C scalar"), (schedule([1; 3], 3, 0), "3 parts")];
    if variant.family == Family::Sm90 {
        schedules.extend([(schedule([2, 1, 1], 1, 1), "in pairs"), (schedule([1, 1, 3], 1, 0), "of 3 that")]);
    }
    for (overrides, words) in schedules {
        // Each block of a cluster needs a step.
        let least_depth = if words == "of 3 that" { 2 * variant.tile[2] as usize + 1 } else { 0 };
        let space = Space { least_depth, ..space(variant, &formats) };
        assert_some_plan_has(&exercise_variant(variant, space, overrides, 24), &[words]);
    }
    let space = space(variant, &formats[..1]);
    let [all, _] = fused::settings(variant);
    let target = Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..schedule([1; 3], 1, 2) }));
    assert_ran(variant, &check_all(space.clone().cases_like([space.inputs[0]; 2], all), 24, &target));
    if variant.family == Family::Gemv {
        // It has no predicates where k is whole tiles.
        let whole = space.clone().cases().prop_map(|case| Case { k: case.k.next_multiple_of(256), ..case });
        assert_ran(variant, &check_all(whole, 24, &target));
    }
    let dense = space.cases().prop_map(|case| {
        let placements = [Placement::DENSE, case.placements[1], Placement::DENSE];
        Case { types: [case.types[0]; 2], n: case.n.next_multiple_of(8), placements, ..case }
    });
    assert_some_plan_has(
        &check_all(dense, 24, &target),
        &[if variant.family == Family::Sm90 { "C by TMA" } else { "C vectorised" }],
    );
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn many_rows_take_unpacked_panels() {
    let mut plans = Vec::new();
    for (input, name) in [(ElementType::Bf16, "hopper_half_128x128"), (ElementType::F32, "fma_f32_64x64")] {
        let overrides = Overrides { variant: VARIANTS.iter().find(|it| it.name == name), ..Overrides::default() };
        let formats = vec![Format::Gptq, Format::Gptq, Format::Q6K, Format::F16];
        let space = Space { inputs: vec![input], formats, most: [300, 900, 600], has_tiles: true, ..Space::linear() };
        plans.extend(
            [1 << 30, 600_000].map(|limit| exercise(space.clone(), &gpu().with_scratch_limit(limit), overrides, 40)),
        );
    }
    assert_some_plan_has(&plans.concat(), &["unpack_weights", "reorder_half", "reorder_f32", "panels"]);
}

#[test]
#[ignore = "needs a GPU"]
fn any_call_runs_with_no_scratch() {
    let plans = exercise(Space::linear(), &gpu().with_scratch_limit(0), Overrides::default(), 60);
    assert!(plans.iter().all(|plan| !plan.contains("scratch")));
}

#[test]
#[ignore = "needs a GPU with the shared memory of an A100"]
fn older_gpus_take_every_format() {
    for props in [DeviceProps::T4, DeviceProps::A100] {
        exercise(Space::linear(), &impersonate(&gpu(), props), Overrides::default(), 60);
    }
}
