//! The fused steps in every kernel. Each recipe is compiled anew, so the kernels are dealt out to several tests.

use oxgemm::Rounding;
use oxgemm_core::epilogue::ACTIVATIONS;
use oxgemm_tests::Bias;

use super::*;

/// Two sets of settings that have every step between them. The activation, like the types, goes by the variant's number.
pub fn settings(variant: &'static Variant) -> [Fused; 2] {
    let (addend, activation) = (Some(Placement::DENSE), Some(ACTIVATIONS[variant.index() % 4]));
    let [row, column] = [Bias::Row, Bias::Column].map(|bias| Some((bias, Placement::DENSE)));
    let rounding = Rounding::Stochastic { seed: variant.index() as u64 };
    [Fused { addend, bias: row, activation, ..Fused::default() }, Fused { bias: column, rounding, ..Fused::default() }]
}

fn takes_the_fused_steps(variant: &'static Variant) {
    let mut space = space(variant);
    let input = space.inputs[variant.index() % space.inputs.len()];
    let narrow =
        if input == ElementType::F32 { [ElementType::F16, ElementType::Bf16][variant.index() % 2] } else { input };
    let wide = if variant.index().is_multiple_of(3) { input.scalar() } else { input };
    let (mut split_k, is_sum) = (1, space.operations != [Operation::Gemm]);
    if variant.family == Family::Reduce {
        (split_k, space.least_depth) = (3, 800);
    }
    let target = Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..forced([1; 3], split_k, 2) }));
    let [all, stochastic] = settings(variant);
    // A sum has no more than rounding, but the same kernels finish a product with no k.
    let products = Space { operations: vec![Operation::Gemm], ..space.clone() }
        .cases_like([input, if is_sum { input } else { wide }], all);
    let products = products.prop_map(|case| Case { k: if is_sum { 0 } else { case.k }, ..case });
    assert_ran(variant, &check_all(products, 40, &target));
    space.operations.retain(|&operation| operation != Operation::Scale);
    assert_ran(variant, &check_all(space.cases_like([input, narrow], stochastic), 40, &target));
}

fn leave_by_the_outbox_and_from_clusters(variant: &'static Variant) {
    let types = [[ElementType::F16, ElementType::Bf16][variant.index() % 2]; 2];
    let target = |forced| Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..forced }));
    let [all, stochastic] = settings(variant);
    for (like, cluster) in [(all, [2, 1, 1]), (Fused { rounding: Rounding::Nearest, ..stochastic }, [1; 3])] {
        let in_pairs = space(variant).cases_like(types, like).prop_map(|mut case| {
            let (column_major, is_aligned) = (case.placements[2].column_major, case.seed % 2 == 0);
            let (multiple, margin) = if is_aligned { (8, 8) } else { (2, 2) };
            let in_lines = |at: &mut Placement| {
                *at = Placement { column_major, batching: at.batching, margin, ..Placement::DENSE };
            };
            case.fused.addend.iter_mut().chain([&mut case.placements[2]]).for_each(in_lines);
            case.fused.bias.iter_mut().for_each(|(_, at)| in_lines(at));
            Case { m: case.m.next_multiple_of(multiple), n: case.n.next_multiple_of(multiple), ..case }
        });
        assert_some_take(&check_all(in_pairs, 40, &target(forced(cluster, 1, 2))), &["C by TMA", "C in peeled rows"]);
    }
    if allows_cluster_k([variant.tile[0], variant.tile[1]]) {
        let plans = check_all(space(variant).cases_like(types, all), 20, &target(forced([1, 1, 2], 1, 2)));
        assert_some_take(&plans, &["of 2 that"]);
    }
}

macro_rules! shares {
    ($($name:ident)*) => {
        const SHARES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            #[ignore = "needs a Hopper GPU"]
            fn $name() {
                for variant in VARIANTS.iter().filter(|it| SHARES[it.index() % SHARES.len()] == stringify!($name)) {
                    if variant.family != Family::Realign {
                        takes_the_fused_steps(variant);
                    }
                    if variant.family == Family::Sm90 && !variant.rounds_to_tf32() {
                        leave_by_the_outbox_and_from_clusters(variant);
                    }
                }
            }
        )*
    };
}
shares!(first second third fourth fifth sixth seventh eighth);
