//! The kernels for 8-bit inputs.

use super::*;

/// Each way of scaling is compiled apart, so a variant's cases take these in turn.
const SCALINGS: [Scaling; 4] =
    [Scaling::PER_TENSOR, Scaling::PER_ROW, Scaling::PER_BLOCK, Scaling::of([[5, 256], [128, 3]])];

sharded!(all every_sm90_gemm, "needs a Hopper GPU", |it| is_sm90(it) && it.types.a.is_quantized(), sm90);

fn sm90(variant: &'static Variant) {
    let gpu = gpu();
    let schedules = [([1, 1, 1], 2), ([2, 1, 1], 1), ([1, 2, 1], 0)].map(|(cluster, most)| schedule(cluster, 1, most));
    for (turn, (scaling, is_i8)) in SCALINGS.into_iter().flat_map(|it| [(it, false), (it, true)]).enumerate() {
        let input = if is_i8 { ElementType::I8 } else { ElementType::QUANTIZED[turn / 2 % 2] };
        let output = [ElementType::Bf16, ElementType::F32, ElementType::F16][(turn + variant.index()) % 3];
        let cases = || {
            space(variant).cases().prop_map(move |case| {
                let ([a, b, c], n) = (case.placements, case.n.next_multiple_of(8));
                let c = Placement { batching: c.batching, ..Placement::DENSE };
                let scaling = Scaling { placements: case.scaling.placements, mixes_types: turn % 3 == 0, ..scaling };
                let given = [case.given[0], Given::Plain];
                Case { types: [input, output], scaling, placements: [a, b, c], n, beta: c64::ZERO, given, ..case }
            })
        };
        let run = |overrides, count| {
            let target = Target::Resident(force(&gpu, Overrides { variant: Some(variant), ..overrides }));
            let plans = check_all(cases(), count, &target);
            assert_ran(variant, &plans);
            plans
        };
        for (overrides, swaps) in schedules.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            run(Overrides { swaps: Some(swaps), ..overrides }, 12);
        }
        let (cluster_k, swaps) = (2 + turn as u32 / 2 % 2, turn % 3 == 1);
        let split_k = if swaps { 1 } else { 1 + turn as u32 % 2 };
        let plans = run(Overrides { swaps: Some(swaps), ..schedule([1, 1, cluster_k], split_k, 0) }, 12);
        assert_some_plan_has(&plans, if scaling.blocks[0][1] == usize::MAX { &[] } else { &["scaled at each step"] });
    }
    let any_strides = Space { inputs_are: Inputs::Anything, ..space(variant) };
    assert_some_plan_has(&exercise_variant(variant, any_strides, Overrides::default(), 12), &["scratch\nadd"]);
    wide_results(variant);
    sums_of_i8_never_wrap(variant);
}

sharded!(every_portable_gemm, "needs an Ampere or later GPU", Family::Imma | Family::Decode, portable);

fn portable(variant: &'static Variant) {
    let plans = exercise_variant(variant, space(variant), schedule([1; 3], 1, 0), 60);
    assert_some_plan_has(&plans, &["C vectorised", "C scalar", "i8 →", "f8e4m3 and f8e5m2"]);
    let any_strides = Space { inputs_are: Inputs::Anything, ..space(variant) };
    assert_some_plan_has(&exercise_variant(variant, any_strides, schedule([1; 3], 3, 0), 30), &["3 parts"]);
    sums_of_i8_never_wrap(variant);
}

fn sums_of_i8_never_wrap(variant: &'static Variant) {
    let gpu = force(&gpu(), Overrides { variant: Some(variant), ..schedule([1; 3], 1, 0) });
    for k in [(1 << 17) - 128, 1 << 17, 3 << 17] {
        let (sum, plan) = crate::scaled::sum_of_squares(i8::MIN, k, &Target::Resident(gpu.clone()));
        assert!(sum == (k << 14) as f32 && runs(variant, &plan), "{sum} for a k of {k}: {plan}");
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn every_copy_of_bytes() {
    let copies = VARIANTS.iter().filter(|variant| matches!(variant.family, Family::Stream | Family::Transpose));
    for variant in copies.filter(|variant| variant.types.a.is_quantized()) {
        let overrides = Overrides { variant: Some(variant), repacks: Some(true), ..Overrides::default() };
        let space = Space {
            inputs: vec![ElementType::I8],
            block_depths: vec![usize::MAX],
            degenerate: false,
            ..Space::scaled()
        };
        assert_some_plan_has(&exercise(space, &gpu(), overrides, 30), &[&format!("kernel {},", variant.name)]);
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn scales_follow_the_panels_of_a_repacked_product() {
    let space =
        Space { most: [700, 700, 300], block_depths: vec![usize::MAX, 128], degenerate: false, ..Space::scaled() };
    let overrides = Overrides { repacks: Some(true), ..Overrides::default() };
    assert_some_plan_has(&exercise(space, &gpu().with_scratch_limit(100_000), overrides, 40), &["panels"]);
}
