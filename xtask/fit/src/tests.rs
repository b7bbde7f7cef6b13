use std::sync::LazyLock;

use oxgemm_core::kernel::VARIANTS;

use super::*;
use crate::cases::Case;
use crate::optimise::Parameter;

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| cases::load().unwrap());

#[test]
fn the_committed_model_picks_fast_plans() {
    for ((set, gpu, class), cases) in quality::groups(&CASES) {
        let quality = Quality::of(&cases, Model(Constants::FITTED, Some(&TRAINED)));
        // A small class's mean is mostly noise.
        let mean = match cases.len() {
            _ if class == "all" => 1.028,
            30.. => 1.045,
            _ => 1.06,
        };
        // The H200 has no timings for some clusters along k.
        let most_untimed = 1 + cases.len() / if gpu == "h200" { 5 } else { 30 };
        let is_good = quality.mean_regret < mean && quality.worst_regret < 1.9 && quality.untimed_picks <= most_untimed;
        assert!(is_good, "{class} ({set:?}, {gpu}): {quality:?}; record timings and refit, as docs/tuning.md says");
    }
}

#[test]
fn the_committed_constants_have_a_row_for_each_kernel() {
    let committed = fs::read_to_string(in_repository(GENERATED)).unwrap();
    assert_eq!(committed, generate::source(Constants::FITTED, &CASES), "run `cargo xtask fit`");
}

#[test]
fn the_fit_repairs_a_kernel_with_wrong_constants() {
    let row = VARIANTS.iter().position(|variant| variant.name == "hopper_half_128x256").unwrap();
    let wrong = optimise::shifted(Constants::FITTED, [(Parameter::Kernel { row, slot: 0 }, -0.7)]);
    let fitted = optimise::fit(&CASES, &wrong, &optimise::of_kernels([row]), 2).unwrap();
    let held_out = Vec::from_iter(CASES.iter().filter(|case| case.set == Set::HeldOut));
    let [right, wrong, fitted] =
        [Constants::FITTED, &wrong, &fitted].map(|it| Quality::of(&held_out, Model(it, None)).mean_regret);
    assert!(wrong > 1.005 * right && fitted < 1.002 * right, "{right} {wrong} {fitted}");
}

#[test]
fn a_briefly_trained_network_improves_on_the_formulas() {
    let network = train::train(&CASES, Constants::FITTED, 5);
    let held_out = Vec::from_iter(CASES.iter().filter(|case| case.set == Set::HeldOut));
    let [alone, corrected] = [None, Some(&network)].map(|it| Quality::of(&held_out, Model(Constants::FITTED, it)));
    assert!(corrected.mean_regret < alone.mean_regret, "{alone:?} {corrected:?}");
}

#[test]
fn a_log_gives_finalists_their_later_times_on_the_scale_of_the_screening() {
    let log = "[DEBUG oxgemm] screening of f16 nn 2 of 8x8x9: hopper_half_64x32:1x2x1:3 on copies took 2.500 µs\n\
               [DEBUG oxgemm] screening of f16 nn 2 of 8x8x9: dot_half_1x8:1x1x1:1 took 2.000 µs\n\
               [DEBUG oxgemm] screening of f16 nn 2 of 8x8x9: dot_half_1x8:1x1x1:2 took 2.000 µs\n\
               [DEBUG oxgemm] final of f16 nn 2 of 8x8x9: dot_half_1x8:1x1x1:1 took 1.280 µs\n\
               [DEBUG oxgemm] final of f16 nn 2 of 8x8x9: dot_half_1x8:1x1x1:2 took 2.000 µs\n";
    let plans =
        [("hopper_half_64x32:1x2x1:3 on copies", 2.5), ("dot_half_1x8:1x1x1:1", 1.6), ("dot_half_1x8:1x1x1:2", 2.5)];
    let plans = plans.map(|(plan, time)| (plan.to_owned(), time));
    assert_eq!(timings::parse_log(log).unwrap(), [("f16 nn 2 of 8x8x9".into(), plans.into())].into());
    assert!(timings::parse_log("gain: mean 1.000").is_err());
}

#[test]
fn an_import_replaces_whole_shapes_and_keeps_the_other_listed_ones() {
    let [kept, retimed, unlisted] = ["f16 nn 8x8x1", "f16 nn 8x8x2", "f16 nn 8x8x3"];
    let timed = |shape: &str, plan: &str| (shape.to_owned(), [(plan.to_owned(), 1.0)].into());
    let old = [kept, retimed, unlisted].map(|shape| timed(shape, "old")).into();
    let merged = timings::merged(&[kept, retimed].map(|it| it.parse().unwrap()), old, [timed(retimed, "new")].into());
    assert_eq!(merged, [timed(kept, "old"), timed(retimed, "new")].into());
}
