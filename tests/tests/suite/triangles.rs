//! Triangles of C, and triangular As.

use oxgemm::{Cpu, ErrorKind, Gate, Gemm, Layout, MatMut, MatRef, Triangle, Trmm, Trsm, f16};
use oxgemm_cases::strategies::{Space, on_triangles, routed, triangular_cases};
use oxgemm_cases::{Case, Placement, check, check_all, check_triangular, on_every_device};
use oxgemm_core::ElementType;
use proptest::prelude::*;

on_every_device! {
    fn products(target) {
        check_all(on_triangles(Space::gemm().cases()), 200, target);
    }

    fn large_and_deep_products(target) {
        for (number, placements) in Placement::LAYOUTS.into_iter().enumerate() {
            let (element, triangle) = (ElementType::ALL[2 + number], [Triangle::Lower, Triangle::Upper][number % 2]);
            check(&Case { placements, beta: 1.0.into(), ..Case::gemm(element, [0, 1100, 70]) }.on(triangle), target);
            check(&Case { placements, ..Case::gemm(element, [0, 150, 9000]) }.on(triangle.t()), target);
        }
    }

    fn with_every_other_setting(target) {
        let small = |space: Space| Space { most: [150, 150, 150], ..space };
        let gate = proptest::option::of(proptest::sample::select(vec![Gate::Halves, Gate::Interleaved]));
        let cases = (small(Space::gemm()).fused_cases(), any::<[bool; 2]>(), gate)
            .prop_flat_map(|(case, [gathers, scatters], gate)| routed(case, [false, gathers, scatters], gate));
        check_all(on_triangles(cases), 80, target);
        check_all(on_triangles(small(Space::scaled()).cases()), 30, target);
    }

    fn triangular_inputs(target) {
        check_triangular(triangular_cases([40, 80]), 400, target);
        check_triangular(triangular_cases([400, 70]), 80, target);
    }
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn host_views_go_in_panels_and_blocks() {
    let target = oxgemm_cases::Target::host(oxgemm_cases::gpu().with_staging_limit(200_000));
    let wide = Space { inputs: ElementType::ALL[2..4].to_vec(), most: [400; 3], ..Space::gemm() };
    for plans in [
        check_all(on_triangles(wide.cases()), 40, &target),
        check_triangular(triangular_cases([200, 300]), 40, &target),
    ] {
        assert!(plans.len() < 40 || plans.iter().any(|plan| plan.contains("meanwhile")));
    }
}

#[test]
fn zeros_and_subnormals_on_the_diagonal_divide_as_in_blas() {
    let (a, mut b) = ([1e-310, 0.0, 0.0, 0.0], [3e-310f64, 1.0]);
    let a = MatRef::new(&a, Layout::row_major(2, 2)).unwrap();
    Trsm::new(a, Triangle::Lower, MatMut::new(&mut b, Layout::row_major(2, 1)).unwrap()).run(&Cpu::new()).unwrap();
    assert_eq!(b, [3e-310 / 1e-310, f64::INFINITY]);
}

#[test]
fn what_has_no_meaning_is_refused_by_name() {
    let (values, cpu, mut c) = ([1.0f32; 24], Cpu::new(), [7.0f32; 24]);
    let input = |rows, cols, entries| MatRef::new(&values, Layout::row_major(rows, cols).batch(entries, 6)).unwrap();
    let refused = |outcome: Result<(), oxgemm::Error>, kind, words: &str| {
        let error = outcome.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    };
    fn output(c: &mut [f32], rows: usize, cols: usize) -> MatMut<'_, f32> {
        MatMut::new(c, Layout::row_major(rows, cols)).unwrap()
    }
    let product = Gemm::new(input(2, 2, 1), input(2, 3, 1), output(&mut c, 2, 3));
    refused(product.triangle(Triangle::Lower).run(&cpu), ErrorKind::Mismatch, "`.triangle()` needs a square");
    let product = Gemm::new(input(2, 2, 1), input(2, 2, 1), output(&mut c, 2, 2)).triangle(Triangle::Upper);
    let ends = MatRef::new(&[2], Layout::row_major(1, 1)).unwrap();
    refused(product.groups(ends).run(&cpu), ErrorKind::InvalidArgument, "`.triangle()` or `.groups()`");
    for (a, words) in
        [(input(2, 3, 1), "is square"), (input(3, 3, 1), "transpose both"), (input(2, 2, 2), "batch entries")]
    {
        refused(Trsm::new(a, Triangle::Lower, output(&mut c, 2, 3)).run(&cpu), ErrorKind::Mismatch, words);
        refused(Trmm::new(a, Triangle::Upper, output(&mut c, 2, 3)).prepare(&cpu), ErrorKind::Mismatch, words);
    }
    assert_eq!(c, [7.0; 24]);
    let (one, mut b, single) = ([f16::ONE], [f16::ONE], Layout::row_major(1, 1));
    let narrow = Trsm::new(MatRef::new(&one, single).unwrap(), Triangle::Lower, MatMut::new(&mut b, single).unwrap());
    refused(narrow.run(&cpu), ErrorKind::InvalidArgument, "do not take f16");
}
