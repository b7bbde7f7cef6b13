//! Lists of rows and gates in every kernel that takes them.

use oxgemm::{Activation, Gate};
use oxgemm_cases::strategies::routed;
use oxgemm_cases::{Batching, Bias, GroupList, Linear, Routing, Spread};
use oxgemm_core::weights::Format;

use super::*;

/// What a kernel is compiled for: whether there are groups, a gather and a scatter, the gate, and the other steps.
type Settings = ([bool; 3], Option<Gate>, Fused);

/// The two products of an expert layer, and a third that has what else there is.
fn settings(variant: &'static Variant) -> [Settings; 3] {
    let [all, stochastic] = fused::settings(variant);
    let activation = [Activation::Silu, Activation::SwigluClamped].map(Some)[variant.index() % 2];
    let bias = Some((Bias::Row, Placement::DENSE));
    let third = match variant.index() % 3 {
        0 => ([false, true, true], None, all),
        1 => ([true, false, false], None, Fused { activation: all.activation, ..stochastic }),
        _ => ([false, false, true], Some(Gate::Halves), stochastic),
    };
    [
        ([true, true, false], Some(Gate::Halves), Fused { bias, activation, ..Fused::default() }),
        match variant.index() / 2 % 2 {
            0 => ([true, false, true], None, Fused::default()),
            _ => ([true; 3], Some(Gate::Interleaved), Fused { bias, ..Fused::default() }),
        },
        third,
    ]
}

/// Cases that a `variant` takes with these settings. If they `are_dense`, C and the bias have aligned rows.
fn cases(variant: &'static Variant, (lists, gate, like): Settings, are_dense: bool) -> impl Strategy<Value = Case> {
    let format = Format::ALL[variant.index() % Format::F16 as usize];
    let own = if variant.has_weights() { weights::space(variant, &[format]) } else { space(variant) };
    let (input, is_sm90) = (own.inputs[variant.index() % own.inputs.len()], variant.family == Family::Sm90);
    let output = if input.is_quantized() { ElementType::Bf16 } else { input };
    let own = Space { inputs: vec![input], most_entries: 5, most: own.most.map(|most| most.min(700)), ..own };
    own.cases_like([input, output], like).prop_flat_map(move |mut case| {
        case.fused.bias = case.fused.bias.zip(like.bias).map(|((_, at), (shape, _))| (shape, at));
        if are_dense {
            case.placements[2] = Placement { batching: Batching::Flat, ..Placement::DENSE };
            case.fused.bias = like.bias;
        }
        if are_dense || variant.has_weights() {
            case.n = case.n.next_multiple_of(16);
        }
        if is_sm90 && !variant.has_weights() {
            // Each orientation is compiled anew, and only some tiles can halve a B that does not lie along k.
            let is_k_major = input.is_quantized() || variant.tile[..2] != [128; 2];
            (case.placements[1].column_major, case.k) = (is_k_major, case.k.next_multiple_of(16));
            let blocks = [Scaling::PER_ROW, Scaling::PER_BLOCK][variant.index() % 2].blocks;
            case.scaling = Scaling { blocks, mixes_types: false, ..case.scaling };
        }
        if let Some(weights) = case.weights {
            case = case.with_weights(Linear { block: [128; 2], list: GroupList::None, ..weights });
        }
        routed(case, lists, gate)
    })
}

fn run(variant: &'static Variant, cases: impl Strategy<Value = Case>, overrides: Overrides) -> Vec<String> {
    let target = Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..overrides }));
    let plans = check_all(cases, 12, &target);
    assert_ran(variant, &plans);
    plans
}

sharded!(all every_portable_gemm, "needs a Hopper GPU", |it| it.takes_routed() && it.family != Family::Sm90, portable);

fn portable(variant: &'static Variant) {
    for (number, settings) in settings(variant).into_iter().enumerate() {
        run(variant, cases(variant, settings, number == variant.index() % 3), schedule([1; 3], 1, 3));
    }
}

sharded!(all every_sm90_gemm, "needs a Hopper GPU", |it| it.takes_routed() && it.family == Family::Sm90, sm90);

fn sm90(variant: &'static Variant) {
    for swaps in [false, true].into_iter().filter(|&swaps| swaps || !variant.has_weights()) {
        let with = |cluster, most_clusters| Overrides { swaps: Some(swaps), ..schedule(cluster, 1, most_clusters) };
        // Pairs share B unless it is weights, and A unless it is gathered. Only weights have pairs with groups.
        let [shares_b, shares_a] = if swaps { [[1, 2, 1], [2, 1, 1]] } else { [[2, 1, 1], [1, 2, 1]] };
        let all @ [up, second, _] = settings(variant);
        for (number, settings @ ([has_groups, gathers, _], gate, _)) in all.into_iter().enumerate() {
            let pairs = [(!variant.has_weights()).then_some(shares_b), (!gathers).then_some(shares_a)];
            for cluster in pairs.into_iter().flatten().filter(|_| variant.has_weights() || !has_groups).chain([[1; 3]])
            {
                let plans = run(variant, cases(variant, settings, number < 2), with(cluster, 1 + number as u32 % 2));
                if number < 2 {
                    assert_some_plan_has(
                        &plans,
                        &[if swaps && gate.is_some() { "C vectorised" } else { "C in chunks" }],
                    );
                }
                assert_eq!(plans.iter().any(|plan| plan.contains("in pairs")), cluster != [1; 3]);
            }
        }
        let split = if swaps { up } else { second };
        assert_some_plan_has(&run(variant, cases(variant, split, false), with([1, 1, 2], 0)), &["share k"]);
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn more_tiles_than_a_block_can_list() {
    let variant = VARIANTS.iter().find(|it| it.name == "hopper_half_64x32").unwrap();
    let case =
        Case { batch: [70, 1, 1], placements: Placement::LAYOUTS[2], ..Case::gemm(ElementType::F16, [900, 256, 64]) };
    let routing = Routing { groups: Some(Spread::Random), ..Routing::default() };
    let overrides = Overrides { variant: Some(variant), swaps: Some(false), ..schedule([1; 3], 1, 2) };
    assert_some_plan_has(&[check(&case.routed(routing), &Target::Resident(force(&gpu(), overrides)))], &["6 blocks"]);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn experts_with_orders_of_their_own_take_one_copy_of_x() {
    let weights = Linear { list: GroupList::Shuffled, ..Linear::of(Format::Gptq) };
    let placements = [Placement::DENSE, Placement { batching: Batching::Listed, ..Placement::DENSE }, Placement::DENSE];
    for (input, name) in [(ElementType::F16, "hopper_weights_128x64"), (ElementType::F32, "fma_f32_64x64")] {
        let case = Case { batch: [7, 1, 1], placements, ..Case::gemm(input, [150, 96, 384]) }.with_weights(weights);
        let (variant, lists) = (VARIANTS.iter().find(|it| it.name == name).unwrap(), [[true; 3], [true, false, false]]);
        for lists in lists {
            assert_some_plan_has(&run(variant, routed(case.clone(), lists, None), Overrides::default()), &["reorder_"]);
        }
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn rows_are_gathered_to_scratch_with_their_scales() {
    let names = ["hopper_half_128x96", "hopper_half_64x32", "hopper_byte_64x64", "hopper_weights_128x64"];
    for variant in VARIANTS.iter().filter(|it| names.contains(&it.name)) {
        let kernel = if variant.types.a.is_quantized() { "gather_byte" } else { "gather_half" };
        let scalings = [Scaling::PER_ROW, Scaling::PER_BLOCK, Scaling::PER_TENSOR, Scaling::of([[5, 128], [128; 2]])]
            .map(|it| it.blocks);
        let blocks = &scalings[..if variant.types.a.is_quantized() { scalings.len() } else { 1 }];
        for (&blocks, has_groups) in blocks.iter().flat_map(|blocks| [(blocks, true), (blocks, false)]) {
            let cases =
                cases(variant, ([has_groups, true, false], None, Fused::default()), true).prop_map(move |mut case| {
                    case.scaling.blocks = blocks;
                    Case { batch: if has_groups { case.batch } else { [1; 3] }, ..case }
                });
            assert_some_plan_has(
                &run(variant, cases, Overrides { repacks: Some(true), ..Overrides::default() }),
                &[kernel],
            );
        }
    }
}

/// Under `compute-sanitizer`, this also shows that nothing outside the operands is read.
#[test]
#[ignore = "needs a Hopper GPU"]
fn invalid_lists_stay_within_the_operands() {
    let names = ["hopper_half_128x128", "hopper_byte_128x128", "hopper_weights_64x32x256", "hmma_half_64x64"];
    let more = ["hmma_weights_16x64", "imma_byte_64x64", "decode_byte_64x64", "fma_f32_32x32", "dot_weights_half_4x16"];
    for variant in VARIANTS.iter().filter(|it| names.contains(&it.name) || more.contains(&it.name)) {
        for (gate, are_dense, repacks) in
            [(None, true, None), (None, true, Some(true)), (Some(Gate::Halves), false, None)]
        {
            let cases = cases(variant, ([true; 3], gate, Fused::default()), are_dense);
            let invalid = cases.prop_map(|case| Case { routing: Routing { is_invalid: true, ..case.routing }, ..case });
            run(variant, invalid, Overrides { repacks, ..Overrides::default() });
        }
    }
}
