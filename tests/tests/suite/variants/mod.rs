//! Forces every kernel in the variant table, and every path, through random cases, and fails if one did not run them.

mod fused;
mod routed;
mod scaled;
mod triangles;
mod weights;

use std::num::NonZeroU32;

use oxgemm::oxgemm_internal::{Overrides, force};
use oxgemm::{Gpu, Precision, c64};
use oxgemm_cases::strategies::{Inputs, Space};
use oxgemm_cases::{Case, Data, Fused, Given, Operation, Pitch, Placement, Scaling, Target, check, check_all, gpu};
use oxgemm_core::kernel::{Access, Family, Sm90, VARIANTS, Variant};
use oxgemm_core::{ElementType, Types};
use proptest::strategy::Strategy;

pub fn space(variant: &'static Variant) -> Space {
    let [m, n, k] = variant.tile.map(|len| len as usize);
    let along_k = Space { inputs_are: Inputs::Aligned, block_depths: vec![usize::MAX, k, 2 * k], ..Space::gemm() };
    let space = match variant.family {
        // Several tiles each way, and more steps than the pipeline has stages.
        Family::Sm90 if variant.types.a.is_quantized() => Space { most: [4 * m + 9, 3 * n, 9 * k], ..along_k },
        Family::Imma => Space { most: [2 * m + 9, 2 * n + 9, 9 * k], ..along_k },
        Family::Decode => Space { most: [2 * m + 9, 2 * n + 9, 20 * k], ..Space::gemm() },
        Family::Quantize
        | Family::Unpack
        | Family::Reorder
        | Family::Gather
        | Family::Triangular
        | Family::Measure
        | Family::Split
        | Family::Join => {
            unreachable!("it has cases of its own")
        }
        Family::Sm90 => Space { most: [4 * m + 9, 3 * n, 12 * k], inputs_are: Inputs::Aligned, ..Space::gemm() },
        Family::Unaligned => Space { most: [2 * m + 9, 2 * n + 9, 12 * k], ..Space::gemm() },
        Family::Gemv => Space { most: [9, 3 * n, 4 * k], ..Space::gemm() },
        Family::Hmma => Space { most: [2 * m + 9, 2 * n + 9, 9 * k], inputs_are: Inputs::Aligned, ..Space::gemm() },
        Family::Tmma | Family::Dmma | Family::Fma => Space { most: [2 * m + 9, 2 * n + 9, 9 * k], ..Space::gemm() },
        Family::Stream | Family::Transpose => Space { most: [2 * m + 9, 2 * n + 9, 1], ..Space::geam() },
        Family::Realign => Space { most: [2 * m + 9, 2 * n + 9, 1], inputs_are: Inputs::InLines, ..Space::geam() },
        Family::Tiny => Space::gemm().tiny(),
        Family::Packed => Space::geam().tiny(),
        Family::Reduce => Space { most: [20, 70, 2000], ..Space::gemm() },
    };
    let inputs = ElementType::ALL.into_iter().chain(ElementType::QUANTIZED);
    let mut inputs = Vec::from_iter(inputs.filter(|&input| variant.serves(Types::of(input))));
    // Its many configurations each take a compilation, so neighbouring tiles share the 16-bit types between them.
    if variant.family == Family::Sm90 && !variant.types.a.is_quantized() {
        inputs = vec![inputs[variant.index() % inputs.len()]];
    }
    Space {
        inputs,
        degenerate: false,
        precision: if variant.rounds_to_tf32() { Precision::Tf32 } else { Precision::Full },
        ..space
    }
}

/// Runs cases from `space` on `gpu` with `overrides`, and returns their plans.
fn exercise(space: Space, gpu: &Gpu, overrides: Overrides, cases: u32) -> Vec<String> {
    // Scaling has no input, so C's type alone picks its kernel.
    let strategy = space.cases().prop_filter("runs another kernel, or none", |case| {
        case.operation != Operation::Scale || (case.types[1] == case.types[0] && case.beta.re != 1.0)
    });
    let plans = check_all(strategy, cases, &Target::Resident(force(gpu, overrides)));
    assert!(!plans.is_empty());
    plans
}

fn exercise_variant(variant: &'static Variant, space: Space, overrides: Overrides, cases: u32) -> Vec<String> {
    let plans = exercise(space, &gpu(), Overrides { variant: Some(variant), ..overrides }, cases);
    assert_ran(variant, &plans);
    plans
}

fn runs(variant: &Variant, plan: &str) -> bool {
    plan.contains(&format!("kernel {},", variant.name))
}

/// A short run, as under a sanitizer, cannot be expected to meet everything.
fn is_short_run() -> bool {
    std::env::var_os("PROPTEST_CASES").is_some()
}

pub fn assert_ran(variant: &Variant, plans: &[String]) {
    // Now and then, merging axes leaves strides that the variant cannot take.
    let ran = plans.iter().filter(|plan| runs(variant, plan)).count();
    let others = Vec::from_iter(plans.iter().filter(|plan| !runs(variant, plan)));
    assert!(ran > 0 && ran + 1 >= plans.len() * 9 / 10, "{} ran {ran} cases, but not {others:#?}", variant.name);
}

fn schedule(cluster: [u32; 3], split_k: u32, most_clusters: u32) -> Overrides {
    let (split_k, most_clusters) = (NonZeroU32::new(split_k), NonZeroU32::new(most_clusters));
    Overrides { cluster: Some(cluster), split_k, most_clusters, ..Overrides::default() }
}

/// Runs `test` on each variant of a `family` that takes neither 8-bit inputs nor weights.
fn each_of(family: Family, test: impl Fn(&'static Variant) + Sync) {
    let test = &test;
    std::thread::scope(|scope| {
        for variant in VARIANTS
            .iter()
            .filter(|variant| variant.family == family && !variant.types.a.is_quantized() && !variant.has_weights())
        {
            scope.spawn(move || test(variant));
        }
    });
}

fn assert_some_plan_has(plans: &[String], paths: &[&str]) {
    if !is_short_run() {
        for path in paths {
            assert!(plans.iter().any(|plan| plan.contains(path)), "no case had {path}: {}", plans[0]);
        }
    }
}

fn portable(variant: &'static Variant) {
    let in_place = |overrides| Overrides { repacks: Some(false), ..overrides };
    let plans = exercise_variant(variant, space(variant), in_place(schedule([1; 3], 1, 0)), 100);
    assert_some_plan_has(&plans, &["A scalar", "B scalar", "C vectorised", "C scalar"]);
    if variant.family != Family::Fma {
        assert_some_plan_has(&plans, &["A vectorised", "B vectorised"]);
    }
    exercise_variant(
        variant,
        space(variant),
        Overrides { widest_access: Some(Access::Scalar), ..in_place(schedule([1; 3], 3, 2)) },
        20,
    );
    if matches!(variant.family, Family::Tmma | Family::Dmma) {
        let copies = Overrides { repacks: Some(true), ..Overrides::default() };
        assert_some_plan_has(&exercise_variant(variant, space(variant), copies, 20), &["scratch\nadd"]);
    }
}

/// Cluster reduces, split-K through scratch, and both.
fn split_k(variant: &'static Variant) {
    let is_sm90 = variant.family == Family::Sm90;
    let of_3 = is_sm90.then_some((3, 1, "of 3 that"));
    let usual = [(2, 1, "of 2 that"), (4, 1, "of 4 that"), (8, 1, "of 8 that"), (1, 3, "3 parts"), (2, 2, "k, k in 2")];
    for (cluster_k, split_k, words) in usual.into_iter().chain(of_3) {
        for swaps in [false, true].into_iter().filter(|&swaps| !swaps || (is_sm90 && split_k == 1)) {
            let overrides = Overrides { swaps: Some(swaps), ..schedule([1, 1, cluster_k], split_k, 2) };
            let plans = exercise_variant(variant, space(variant), overrides, 24);
            assert_some_plan_has(&plans, &[words, if swaps { "swapped" } else { words }]);
        }
    }
}

sharded!(every_fma_gemm, "needs a GPU", Family::Fma, portable);
sharded!(every_dmma_gemm, "needs a GPU with fast f64 tensor cores", Family::Dmma, portable);
sharded!(every_tmma_gemm, "needs an Ampere or later GPU", Family::Tmma, portable);

sharded!(every_hmma_gemm, "needs an Ampere or later GPU", Family::Hmma, hmma);

fn hmma(variant: &'static Variant) {
    let plans = exercise_variant(variant, space(variant), schedule([1; 3], 1, 0), 100);
    assert_some_plan_has(&plans, &["C vectorised", "C scalar"]);
    let any_strides = Space { inputs_are: Inputs::Anything, ..space(variant) };
    assert_some_plan_has(
        &exercise_variant(variant, any_strides, schedule([1; 3], 3, 0), 30),
        &["scratch\nadd", "3 parts"],
    );
    let even = space(variant).cases().prop_map(|case| {
        let [a, b, c] = case.placements;
        let in_pairs = |at: Placement| Placement { column_major: at.column_major, margin: 2, ..Placement::DENSE };
        let [m, n, k] = [case.m, case.n, case.k].map(|len| len.next_multiple_of(2));
        Case { m, n, k, placements: [in_pairs(a), if case.seed % 3 == 0 { b } else { in_pairs(b) }, c], ..case }
    });
    let overrides = Overrides { variant: Some(variant), repacks: Some(false), ..schedule([1; 3], 1, 0) };
    assert_some_plan_has(
        &check_all(even, 60, &Target::Resident(force(&gpu(), overrides))),
        &["A in pairs", "B in pairs"],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn every_gemv() {
    each_of(Family::Gemv, |variant| {
        exercise_variant(variant, space(variant), schedule([1; 3], 1, 0), 200);
        assert_some_plan_has(&exercise_variant(variant, space(variant), schedule([1; 3], 3, 0), 50), &["3 parts"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_geam() {
    each_of(Family::Stream, portable);
    each_of(Family::Transpose, portable);
}

#[test]
#[ignore = "needs a GPU"]
fn every_packed_kernel() {
    for family in [Family::Tiny, Family::Packed] {
        each_of(family, |variant| {
            let plans = exercise_variant(variant, space(variant), Overrides::default(), 150);
            assert_some_plan_has(
                &plans,
                &["A vectorised", "A scalar", "B vectorised", "B scalar", "C vectorised", "C scalar"],
            );
            // With few blocks, each takes many tiles.
            exercise_variant(variant, space(variant), schedule([1; 3], 1, 1), 100);
            for long in 0..2 {
                exercise_variant(
                    variant,
                    Space { most_entries: 3, ..space(variant).thin(long) },
                    schedule([1; 3], 1, 3),
                    50,
                );
            }
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_realignment() {
    each_of(Family::Realign, |variant| {
        let copies = space(variant).cases().prop_map(|case| {
            let [a, b, _] = case.placements.map(|placement| Placement { column_major: false, ..placement });
            let placements = [a, b, Placement { pitch: Pitch::Aligned, ..Placement::DENSE }];
            Case {
                operation: Operation::Update,
                types: [case.types[0]; 2],
                alpha: c64::ONE,
                beta: c64::ZERO,
                given: [Given::Plain; 2],
                placements,
                ..case
            }
        });
        let target = Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..Overrides::default() }));
        assert_ran(variant, &check_all(copies.prop_filter("is no row", |case| case.n > 1), 300, &target));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_reduction() {
    each_of(Family::Reduce, |variant| {
        // Fewer splits than warps, and more than they load at once.
        for split_k in [2, 13, 100] {
            // Some kernel must have a step for each split.
            let space = Space { least_depth: 800, ..space(variant) };
            exercise_variant(variant, space, schedule([1; 3], split_k, 3), 30);
        }
    });
}

sharded!(all every_sm90_gemm, "needs a Hopper GPU", |it| is_sm90(it) && !it.types.a.is_quantized(), sm90);
sharded!(every_sm90_width, "needs a Hopper GPU", Family::Sm90, sm90_widths);

fn is_sm90(variant: &Variant) -> bool {
    variant.family == Family::Sm90 && !variant.has_weights()
}

fn sm90(variant: &'static Variant) {
    // With one or two clusters, each takes many tiles, so stores are still in flight when the next tile starts.
    let schedules = [([1, 1, 1], 2), ([2, 1, 1], 1), ([1, 2, 1], 2), ([2, 1, 1], 0)];
    for ((cluster, most_clusters), swaps) in schedules.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let overrides = Overrides { swaps: Some(swaps), ..schedule(cluster, 1, most_clusters) };
        let plans = exercise_variant(variant, space(variant), overrides, 40);
        let is_async = Sm90::stores_f32_async([variant.tile[0], variant.tile[1]]);
        assert_some_plan_has(&plans, if is_async { &["C scalar"] } else { &["C vectorised", "C scalar"] });
        if variant.rounds_to_tf32() {
            continue;
        }
        // Few random cases have a C that the async store can write.
        let plain = space(variant).cases().prop_map(|case| {
            let [a, b, c] = case.placements;
            let placements = [a, b, Placement { step: 1, backward: false, ..c }];
            let (types, given) = ([case.types[0]; 2], [case.given[0], Given::Plain]);
            let aligned = Placement { pitch: Pitch::Aligned, margin: 8, ..placements[2] };
            let case = Case { types, given, beta: c64::ZERO, placements, ..case };
            let [m, n] = [case.m, case.n].map(|len| len.next_multiple_of(8));
            if case.seed.is_multiple_of(2) { Case { m, n, placements: [a, b, aligned], ..case } } else { case }
        });
        let plans =
            check_all(plain, 30, &Target::Resident(force(&gpu(), Overrides { variant: Some(variant), ..overrides })));
        assert_some_plan_has(&plans, &["C by TMA", if swaps { "swapped" } else { "C in peeled rows" }]);
    }
    wide_results(variant);
    split_k(variant);
    let any_strides = Space { inputs_are: Inputs::Anything, ..space(variant) };
    assert_some_plan_has(&exercise_variant(variant, any_strides, Overrides::default(), 20), &["scratch\nadd"]);
}

/// A C of `f32` in aligned rows, which narrow tiles store asynchronously, with and without its old value or an addend.
fn wide_results(variant: &'static Variant) {
    let is_async = Sm90::stores_f32_async([variant.tile[0], variant.tile[1]]);
    for swaps in [false, true] {
        let cases = space(variant).cases().prop_map(|case| {
            let [a, b, c] = case.placements;
            let aligned = Placement { pitch: Pitch::Aligned, batching: c.batching, ..Placement::DENSE };
            let fused = Fused { addend: case.seed.is_multiple_of(3).then_some(aligned), ..case.fused };
            let placements = [Placement { column_major: false, ..a }, Placement { column_major: true, ..b }, aligned];
            let (types, n) = ([case.types[0], ElementType::F32], case.n.next_multiple_of(4));
            Case { types, n, placements, fused, scaling: Scaling::PER_ROW, ..case }
        });
        let overrides = Overrides { variant: Some(variant), swaps: Some(swaps), ..schedule([1; 3], 1, 2) };
        let plans = check_all(cases, 20, &Target::Resident(force(&gpu(), overrides)));
        assert_ran(variant, &plans);
        assert_some_plan_has(&plans, &[if is_async { "C by TMA" } else { "C vectorised" }]);
    }
}

fn sm90_widths(variant: &'static Variant) {
    let overrides = Overrides { variant: Some(variant), swaps: Some(true), ..schedule([1; 3], 1, 0) };
    let (target, [m, n, k]) = (Target::Resident(force(&gpu(), overrides)), variant.tile.map(|len| len as usize));
    let (precision, placements) = (space(variant).precision, Placement::LAYOUTS[2]);
    for width in Sm90::trims(variant.types.a).iter().map(|&trim| n - trim as usize) {
        // So wide a C has no idle multiprocessor for a second, narrower row of tiles.
        let case = Case { precision, placements, ..Case::gemm(variant.types.a, [width - 3, 300 * m - 8, 2 * k]) };
        let plan = check(&case, &target);
        assert!(plan.contains(&format!("swapped inputs, {width} rows")), "{plan}");
    }
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn every_unaligned_gemm() {
    each_of(Family::Unaligned, |variant| {
        let plans = exercise_variant(variant, space(variant), schedule([1; 3], 1, 0), 200);
        assert_some_plan_has(
            &plans,
            &["A vectorised", "A realigned", "A scalar", "B realigned", "B scalar", "C scalar"],
        );
        split_k(variant);
    });
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn repacking_in_panels() {
    let in_panels = |family: Family, input: ElementType| {
        let variant = VARIANTS.iter().find(|variant| variant.family == family && variant.types.a == input).unwrap();
        let most = [700, 700, 140 / input.size() as usize];
        let large = Space { inputs_are: Inputs::Anything, most, ..space(variant) };
        let overrides = Overrides { variant: Some(variant), repacks: Some(true), ..Overrides::default() };
        let plans = [30_000, 100_000, 300_000]
            .map(|limit| exercise(large.clone(), &gpu().with_scratch_limit(limit), overrides, 40));
        assert_some_plan_has(&plans.concat(), &["panels"]);
        let fused = Fused { addend: Some(Placement::DENSE), ..fused::settings(variant)[1] };
        let target = Target::Resident(force(&gpu().with_scratch_limit(100_000), overrides));
        assert_some_plan_has(&check_all(large.cases_like([input; 2], fused), 40, &target), &["panels"]);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| in_panels(Family::Sm90, ElementType::F16));
        scope.spawn(|| in_panels(Family::Sm90, ElementType::F32));
        scope.spawn(|| in_panels(Family::Dmma, ElementType::C32));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn with_no_scratch_allowed_none_is_taken() {
    let space = Space { most: [100, 100, 3000], ..Space::gemm() };
    let plans = exercise(space, &gpu().with_scratch_limit(0), schedule([1; 3], 4, 0), 100);
    assert!(plans.iter().all(|plan| !plan.contains("scratch")));
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn tf32_runs_on_wgmma_in_every_layout_and_never_unasked() {
    let target = Target::Resident(gpu());
    for placements in Placement::LAYOUTS {
        let case = Case { placements, data: Data::Random, ..Case::gemm(ElementType::F32, [1536, 1280, 512]) };
        let [unasked, asked] =
            [Precision::Full, Precision::Tf32].map(|precision| check(&Case { precision, ..case }, &target));
        assert!(
            !unasked.contains("TF32") && asked.contains("hopper_f32") && asked.contains("TF32"),
            "{unasked}\n{asked}"
        );
    }
}
