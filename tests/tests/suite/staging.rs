//! Host views on a GPU whose memory is capped, so that they pass in panels.

use oxgemm::{ErrorKind, Geam, Layout, MatMut, Rounding, c64};
use oxgemm_cases::strategies::Space;
use oxgemm_cases::{Batching, Bias, Case, Fused, Placement, Target, check, check_all, gpu};
use oxgemm_core::ElementType::{Bf16, F16, F32};

use crate::refusals::assert_refused;

fn assert_most_are_cut(plans: &[String]) {
    assert!(plans.iter().filter(|plan| plan.contains("steps that hold")).count() > plans.len() / 4, "{}", plans[0]);
}

#[test]
#[ignore = "needs a GPU"]
fn any_call_fits_in_little_memory() {
    std::thread::scope(|scope| {
        for limit in [30_000, 100_000] {
            for space in [Space::gemm(), Space { most_entries: 40, most: [90; 3], ..Space::gemm() }, Space::geam()] {
                let target = Target::host(gpu().with_staging_limit(limit));
                scope.spawn(move || assert_most_are_cut(&check_all(space.cases(), 120, &target)));
            }
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn fused_steps_follow_their_panels() {
    let (addend, rounding) = (Some(Placement::DENSE), Rounding::Stochastic { seed: 3 });
    for bias in [Bias::Row, Bias::Column] {
        let fused = Fused { addend, bias: Some((bias, Placement::DENSE)), activation: None, rounding };
        let cases = Space { degenerate: false, ..Space::gemm() }.cases_like([F16; 2], fused);
        assert_most_are_cut(&check_all(cases, 60, &Target::host(gpu().with_staging_limit(20_000))));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn panels_of_many_chunks_overlap() {
    let listed = Placement { batching: Batching::Listed, ..Placement::TRANSPOSED };
    let cases = [
        Case { beta: c64::ONE, placements: Placement::LAYOUTS[1], ..Case::gemm(F32, [4100, 4200, 40]) },
        Case::gemm(F32, [1, 2, 2_500_000]),
        Case::geam(F32, [4300, 4400]),
        Case { batch: [2, 50_000, 1], placements: [listed; 3], ..Case::gemm(Bf16, [7, 7, 7]) },
    ];
    std::thread::scope(|scope| {
        for case in &cases {
            scope.spawn(move || check(case, &Target::host(gpu())));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_limit_that_holds_nothing_is_refused() {
    let mut c = [1.0f32; 4];
    let scale = Geam::scale(MatMut::new(&mut c, Layout::row_major(2, 2)).unwrap()).beta(2.0);
    assert_refused(scale.run(&gpu().with_staging_limit(0)), ErrorKind::OutOfMemory, "raise the staging limit");
    assert_eq!(c, [1.0; 4]);
}
