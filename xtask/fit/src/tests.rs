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
        let [mean, worst] = if class == "all" { [1.025, 1.5] } else { [1.04, 1.5] };
        let is_good = quality.mean_regret < mean && quality.worst_regret < worst && quality.untimed_picks == 0;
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
fn a_log_gives_each_plan_its_last_time() {
    let log = "[DEBUG oxgemm] screening of f16 nn 2 of 8x8x9: hopper_half_64x32:1x2x1:3 on copies took 2.500 µs\n\
               [DEBUG oxgemm] screening of f16 nn 2 of 8x8x9: dot_half_1x8:1x1x1:1 took 2.250 µs\n\
               [DEBUG oxgemm] final of f16 nn 2 of 8x8x9: dot_half_1x8:1x1x1:1 took 2.000 µs\n";
    let plans = [("hopper_half_64x32:1x2x1:3 on copies".into(), 2.5), ("dot_half_1x8:1x1x1:1".into(), 2.0)];
    assert_eq!(timings::parse_log(log).unwrap(), [("f16 nn 2 of 8x8x9".into(), plans.into())].into());
    assert!(timings::parse_log("gain: mean 1.000").is_err());
}
