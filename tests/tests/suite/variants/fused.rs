//! The post-ops in every kernel.

use oxgemm::Rounding;
use oxgemm_cases::{Bias, PostOp, check_each, fails_without};
use oxgemm_core::epilogue::ACTIVATIONS;

use super::*;

/// Two sets of settings that have every step between them. The activation, like the types, goes by the variant's number.
pub fn settings(variant: &'static Variant) -> [Fused; 2] {
    let (addend, activation) = (Some(Placement::DENSE), Some(ACTIVATIONS[variant.index() % 4]));
    let [row, column] = [Bias::Row, Bias::Column].map(|bias| Some((bias, Placement::DENSE)));
    let rounding = Rounding::Stochastic { seed: variant.index() as u64 };
    [Fused { addend, bias: row, activation, ..Fused::default() }, Fused { bias: column, rounding, ..Fused::default() }]
}

/// `case`, with inputs that the sm90 kernel takes in one orientation even where C is column-major. Each orientation
/// would be compiled anew for each epilogue.
pub fn oriented(variant: &'static Variant, mut case: Case) -> Case {
    if variant.types.a.is_quantized() {
        case.scaling = Scaling {
            placements: case.scaling.placements,
            ..[Scaling::PER_ROW, Scaling::PER_BLOCK][variant.index() / 2 % 2]
        };
    } else if variant.family == Family::Sm90 {
        let is_k_major = !variant.index().is_multiple_of(3) || variant.rounds_to_tf32();
        (case.placements[0].column_major, case.placements[1].column_major) = (!is_k_major, is_k_major);
    }
    case
}

/// Fails unless `variant` wrote C in nearly all of these checked cases, and on each of the `paths` applied each of
/// their post-ops in a case that would fail without it.
fn assert_applied(variant: &Variant, checked: &[(Case, String)], paths: &[&str]) {
    // A plan's last step writes C. An earlier one has no post-ops, whichever kernel runs it.
    let last_steps: Vec<String> = checked.iter().map(|(_, plan)| plan.lines().last().unwrap().to_owned()).collect();
    assert_ran(variant, &last_steps);
    if is_short_run() {
        return;
    }
    let post_ops = PostOp::ALL.into_iter().filter(|post_op| checked.iter().any(|(case, _)| post_op.is_in(case)));
    for (post_op, path) in post_ops.flat_map(|post_op| paths.iter().map(move |path| (post_op, path))) {
        let mut on_path =
            checked.iter().zip(&last_steps).filter(|(_, step)| runs(variant, step) && step.contains(path));
        let is_shown = on_path.any(|((case, _), _)| fails_without(case, post_op));
        assert!(is_shown, "no case of {} with `{path}` would fail without {post_op:?}", variant.name);
    }
}

fn applies_every_post_op(variant: &'static Variant) {
    let mut space = space(variant);
    let input = space.inputs[variant.index() % space.inputs.len()];
    let narrow = if input == ElementType::F32 || input.is_quantized() {
        [ElementType::F16, ElementType::Bf16][variant.index() % 2]
    } else {
        input
    };
    let wide = if variant.index().is_multiple_of(3) || input.is_quantized() { input.scalar() } else { input };
    let (mut split_k, is_sum) = (1, space.operations != [Operation::Gemm]);
    if variant.family == Family::Reduce {
        (split_k, space.least_depth) = (3, 800);
    }
    let swaps = Some(variant.family == Family::Sm90 && variant.index() % 4 < 2);
    let overrides = Overrides { variant: Some(variant), swaps, ..schedule([1; 3], split_k, 2) };
    let target = Target::Resident(force(&gpu(), overrides));
    let [all, stochastic] = settings(variant);
    // A sum has no more than rounding, but the same kernels run the epilogue of a product with no k.
    let products = Space { operations: vec![Operation::Gemm], ..space.clone() }
        .cases_like([input, if is_sum { input } else { wide }], all);
    let products = products.prop_map(|case| oriented(variant, Case { k: if is_sum { 0 } else { case.k }, ..case }));
    assert_applied(variant, &check_each(products, 40, &target), &[", C "]);
    space.operations.retain(|&operation| operation != Operation::Scale);
    let rounded = space.cases_like([input, narrow], stochastic).prop_map(|case| oriented(variant, case));
    assert_applied(variant, &check_each(rounded, 40, &target), &[", C "]);
}

fn applies_them_in_async_stores_and_cluster_reduces(variant: &'static Variant) {
    let (inputs, output) = (space(variant).inputs, [ElementType::F16, ElementType::Bf16][variant.index() % 2]);
    let types = [if variant.types.a.is_half() { output } else { inputs[variant.index() % inputs.len()] }, output];
    let target = |overrides| Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..overrides }));
    let [all, stochastic] = settings(variant);
    let column_bias = Fused { rounding: Rounding::Nearest, ..stochastic };
    for (like, cluster, swaps) in [(all, [2, 1, 1], false), (column_bias, [1; 3], false), (all, [1; 3], true)] {
        let in_pairs = space(variant).cases_like(types, like).prop_map(|mut case| {
            let (column_major, is_aligned) = (case.placements[2].column_major, case.seed % 2 == 0);
            let (multiple, margin) = if is_aligned { (8, 8) } else { (2, 2) };
            let in_lines = |at: &mut Placement| {
                *at = Placement { column_major, batching: at.batching, margin, ..Placement::DENSE };
            };
            case.fused.addend.iter_mut().chain([&mut case.placements[2]]).for_each(in_lines);
            case.fused.bias.iter_mut().for_each(|(_, at)| in_lines(at));
            oriented(
                variant,
                Case { m: case.m.next_multiple_of(multiple), n: case.n.next_multiple_of(multiple), ..case },
            )
        });
        let checked = check_each(in_pairs, 40, &target(Overrides { swaps: Some(swaps), ..schedule(cluster, 1, 2) }));
        assert_applied(variant, &checked, &["C by TMA", "C in peeled rows"][..if swaps { 1 } else { 2 }]);
    }
    for (cluster_k, swaps, words) in [(2, false, "of 2 that"), (3, true, "of 3 that")] {
        let cases = space(variant).cases_like(types, all).prop_map(|case| oriented(variant, case));
        let checked =
            check_each(cases, 20, &target(Overrides { swaps: Some(swaps), ..schedule([1, 1, cluster_k], 1, 2) }));
        assert_applied(variant, &checked, &[words]);
    }
}

fn applies_them_everywhere(variant: &'static Variant) {
    let only_copies = matches!(variant.family, Family::Realign | Family::Reorder | Family::Gather)
        || (matches!(variant.family, Family::Stream | Family::Transpose) && variant.types.a.is_quantized());
    // `emulation/` tests the epilogue of `Join`.
    let emulates = matches!(variant.family, Family::Measure | Family::Split | Family::Join);
    if !only_copies && !emulates && !matches!(variant.family, Family::Quantize | Family::Triangular) {
        applies_every_post_op(variant);
    }
    if variant.family == Family::Sm90 && !variant.rounds_to_tf32() {
        applies_them_in_async_stores_and_cluster_reduces(variant);
    }
}

sharded!(in_every_kernel, "needs a Hopper GPU", _, applies_them_everywhere);
