//! Random calls of every kind, on whichever path the planner picks.

use oxgemm::Precision;
use oxgemm_cases::strategies::Space;
use oxgemm_cases::{Case, Data, Placement, check, check_all, on_every_device};
use oxgemm_core::ElementType;

on_every_device! {
    fn gemm(target) {
        check_all(Space::gemm().cases(), 600, target);
    }

    fn tf32_is_only_permitted(target) {
        check_all(Space { precision: Precision::Tf32, ..Space::gemm() }.cases(), 150, target);
    }

    fn geam(target) {
        check_all(Space::geam().cases(), 1000, target);
    }

    fn many_tiny_matrices(target) {
        check_all(Space::gemm().tiny().cases(), 200, target);
        check_all(Space::geam().tiny().cases(), 300, target);
    }

    fn thin_matrices(target) {
        for long in 0..2 {
            check_all(Space::gemm().thin(long).cases(), 100, target);
            check_all(Space::geam().thin(long).cases(), 150, target);
        }
    }

    fn long_sums_keep_their_precision(target) {
        for element in ElementType::ALL {
            check(&Case { data: Data::Random, ..Case::gemm(element, [9, 16, 20_000]) }, target);
            check(&Case::gemm(element, [9, 16, 20_001]), target);
        }
    }

    fn large_products_in_all_four_layouts(target) {
        for (layout, placements) in Placement::LAYOUTS.into_iter().enumerate() {
            let element = [ElementType::F16, ElementType::Bf16][layout % 2];
            check(&Case { placements, ..Case::gemm(element, [2312, 2568, 200]) }, target);
            let element = ElementType::ALL[2 + layout];
            check(&Case { placements, ..Case::gemm(element, [1160, 776, 72]) }, target);
        }
    }
}
