//! Forces every kernel in the variant table through random cases, and fails if one did not run them.

use std::num::NonZeroU32;

use oxgemm::oxgemm_internal::{Forced, force};
use oxgemm_core::params::Access;
use oxgemm_core::variants::{Family, VARIANTS, Variant};
use oxgemm_tests::strategies::Space;
use oxgemm_tests::{Operation, Target, check_all, gpu};
use proptest::strategy::Strategy;

fn space(variant: &Variant) -> Space {
    let [m, n, k] = variant.tile.map(|len| len as usize);
    let space = match variant.family {
        // Several tiles each way, and more than a lap of the ring.
        Family::Hopper => Space { most: [4 * m + 9, 3 * n, 10 * k], aligned_inputs: true, ..Space::gemm() },
        Family::Gemm => Space { most: [2 * m + 9, 2 * n + 9, 5 * k], ..Space::gemm() },
        Family::Geam => Space { most: [2 * m + 9, 2 * n + 9, 1], ..Space::geam() },
    };
    Space { inputs: vec![variant.input], degenerate: false, ..space }
}

fn exercise(variant: &'static Variant, forced: Forced, cases: u32) -> Vec<String> {
    let target = Target::Resident(force(&gpu(), Forced { variant: Some(variant), ..forced }));
    // Scaling has no input, so C's type alone picks its kernel.
    let strategy = space(variant).cases().prop_filter("runs another kernel, or none", |case| {
        case.operation != Operation::Scale || (case.types[1] == variant.input && case.beta.re != 1.0)
    });
    let plans = check_all(strategy, cases, &target);
    let name = format!("kernel {},", variant.name);
    assert!(!plans.is_empty());
    assert_eq!(plans.iter().find(|plan| !plan.contains(&name)), None, "{} did not run", variant.name);
    plans
}

fn each_of(family: Family, test: impl Fn(&'static Variant) + Sync) {
    let test = &test;
    std::thread::scope(|scope| {
        for variant in VARIANTS.iter().filter(|variant| variant.family == family) {
            scope.spawn(move || test(variant));
        }
    });
}

fn assert_some_take(plans: &[String], routes: &[&str]) {
    // A short run, as under a sanitizer, cannot be expected to meet everything.
    if std::env::var_os("PROPTEST_CASES").is_none() {
        for route in routes {
            assert!(plans.iter().any(|plan| plan.contains(route)), "no case had {route}: {}", plans[0]);
        }
    }
}

fn portable(variant: &'static Variant) {
    let plans = exercise(variant, Forced::default(), 100);
    assert_some_take(&plans, &["A vectorised", "A scalar", "B vectorised", "B scalar", "C vectorised", "C scalar"]);
    let two_blocks =
        Forced { most_clusters: NonZeroU32::new(2), widest_access: Some(Access::Scalar), ..Forced::default() };
    exercise(variant, two_blocks, 20);
}

#[test]
#[ignore = "needs a GPU"]
fn every_portable_gemm() {
    each_of(Family::Gemm, portable);
}

#[test]
#[ignore = "needs a GPU"]
fn every_geam() {
    each_of(Family::Geam, portable);
}

#[test]
#[ignore = "needs a Hopper GPU"]
fn every_hopper_gemm() {
    each_of(Family::Hopper, |variant| {
        // With one or two clusters, each takes many tiles, so results are still leaving when the next tile starts.
        for (cluster, most_clusters) in [([1, 1], 2), ([2, 1], 1), ([1, 2], 2), ([2, 1], 1000)] {
            let forced =
                Forced { cluster: Some(cluster), most_clusters: NonZeroU32::new(most_clusters), ..Forced::default() };
            let plans = exercise(variant, forced, 60);
            assert_some_take(&plans, &["C by TMA", "C vectorised", "C scalar"]);
        }
    });
}
