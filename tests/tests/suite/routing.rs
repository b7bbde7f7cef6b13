//! Groups, gathering, scattering and gates.

use oxgemm::{Activation, Cpu, ErrorKind, Gate, Gemm, Layout, MatMut, MatRef, WeightsRef, c32};
use oxgemm_cases::strategies::Space;
use oxgemm_cases::{
    Bias, Case, Fused, GroupList, Linear, Placement, Routing, Spread, Target, check, check_all, on_every_device,
};
use oxgemm_core::ElementType::{self, Bf16, F8E4M3, F32};
use oxgemm_core::weights::Format;

use crate::refusals::assert_refused;

/// Both products of an expert layer, with so many `groups` and those sizes.
fn layer(element: ElementType, groups: usize, spread: Spread, lens: [usize; 3]) -> [Case; 2] {
    let output = if element.is_quantized() { Bf16 } else { element };
    let (types, batch, placements) = ([element, output], [groups, 1, 1], Placement::LAYOUTS[2]);
    let case = Case { types, batch, placements, ..Case::gemm(element, lens) };
    let routing = Routing { groups: Some(spread), ..Routing::default() };
    let (bias, activation) = (Some((Bias::Row, Placement::DENSE)), Some(Activation::SwigluClamped));
    let up = Case { fused: Fused { bias, activation, ..Fused::default() }, ..case.clone() };
    let up = up.routed(Routing { gathers_from: Some(lens[0].div_ceil(4)), gate: Some(Gate::Interleaved), ..routing });
    [up, case.routed(Routing { spare_rows: Some(0), ..routing })]
}

on_every_device! {
    fn any_settings(target) {
        check_all(Space { most: [150, 150, 160], ..Space::gemm() }.routed_cases(), cases(target), target);
    }

    fn any_settings_with_8_bits(target) {
        check_all(Space { most: [150, 150, 300], ..Space::scaled() }.routed_cases(), cases(target) / 3, target);
    }

    fn many_groups_with_few_rows_and_one_with_all(target) {
        for (groups, spread, m) in [(256, Spread::Random, 8), (300, Spread::Short, 700), (9, Spread::Skewed, 1100)] {
            for case in [Bf16, F8E4M3].into_iter().flat_map(|element| layer(element, groups, spread, [m, 80, 128])) {
                check(&case, target);
            }
        }
    }
}

/// A GPU compiles a kernel for nearly each, and the forced variants have more.
fn cases(target: &Target) -> u32 {
    if format!("{target:?}").contains("Cpu") { 600 } else { 60 }
}

fn check_weights(target: &Target, cases: u32) {
    check_all(Space { most: [60, 100, 300], ..Space::linear() }.routed_cases(), cases, target);
    for weights in [Linear::of(Format::Mxfp4), Linear { list: GroupList::Shuffled, ..Linear::of(Format::Gptq) }] {
        for mut case in layer(Bf16, 5, Spread::Random, [90, 256, 256]) {
            // Each expert is then a checkpoint's own, with an order of its own.
            case.placements[1].batching = oxgemm_cases::Batching::Listed;
            check(&case.with_weights(weights), target);
        }
    }
}

#[test]
fn weights_on_the_cpu() {
    check_weights(&Target::host(Cpu::new()), 200);
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn weights_on_the_gpu() {
    check_weights(&Target::Resident(oxgemm_cases::gpu()), 40);
}

#[test]
fn a_group_larger_than_the_cpus_buffers_is_cut() {
    for case in layer(F32, 2, Spread::Skewed, [1100, 8192, 2]) {
        let plan = check(&case, &Target::host(Cpu::with_threads(3)));
        assert!(plan.contains("up to 10"), "{plan}");
    }
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn a_layer_is_two_launches_and_host_views_must_fit() {
    for case in layer(Bf16, 8, Spread::Random, [300, 512, 256]) {
        assert_eq!(check(&case, &Target::Resident(oxgemm_cases::gpu())).lines().count(), 1);
    }
    let (a, mut c, square) = ([1.0f32; 4096], [7.0; 2048], Layout::row_major(64, 64));
    let (a, c) = (MatRef::new(&a, square).unwrap(), MatMut::new(&mut c, Layout::row_major(64, 32)).unwrap());
    let outcome = Gemm::new(a, a, c).gated(Gate::Halves).run(&oxgemm_cases::gpu().with_staging_limit(20_000));
    assert_refused(outcome, ErrorKind::OutOfMemory, "all its operands on the GPU at once");
}

#[test]
fn the_clamped_gate_has_gpt_osss_values() {
    let (x, weights) = ([1.0f64], [9.0, -1.0, -20.0, f64::NAN, 1.0, 9.0, 0.5, -9.0, 1.0, f64::NAN]);
    let (mut y, row) = ([0.0; 5], |len| Layout::row_major(1, len));
    let (x, weights) = (MatRef::new(&x, row(1)).unwrap(), MatRef::new(&weights, row(10)).unwrap());
    let call = Gemm::new(x, weights, MatMut::new(&mut y, row(5)).unwrap());
    call.gated(Gate::Halves).activation(Activation::SwigluClamped).run(&Cpu::new()).unwrap();
    let glu = |gate: f64| gate / (1.0 + (-1.702 * gate).exp());
    for (found, expected) in y.into_iter().zip([glu(7.0) * 8.0, glu(-1.0) * 1.5, glu(-20.0) * -6.0]) {
        assert!((found / expected - 1.0).abs() < 1e-13, "{found} is not {expected}");
    }
    assert!(y[3].is_nan() && y[4].is_nan());
}

#[test]
fn mistakes_are_refused_by_name_and_change_nothing() {
    use ErrorKind::{InvalidArgument, Mismatch, OutOfBounds, TooLarge};
    let (ones, mut c, cpu) = ([1.0f32; 64], [7.0f32; 64], Cpu::new());
    let view = |rows, cols, entries| MatRef::new(&ones, Layout::row_major(rows, cols).batch(entries, 8)).unwrap();
    fn list(numbers: &[u32]) -> MatRef<'_, u32> {
        MatRef::new(numbers, Layout::row_major(1, numbers.len())).unwrap()
    }
    // A is 3×2, and B has so many entries of 2×4.
    macro_rules! refused {
        ($entries:literal, [$m:literal, $n:literal] $(.$setting:ident($value:expr))*, $kind:ident, $words:literal) => {
            let c = MatMut::new(&mut c, Layout::row_major($m, $n)).unwrap();
            let call = Gemm::new(view(3, 2, 1), view(2, 4, $entries), c)$(.$setting($value))*;
            assert_refused(call.prepare(&cpu), $kind, $words);
            assert_refused(call.run(&cpu), $kind, $words);
        };
    }
    refused!(2, [3, 4].groups(list(&[2, 1])), InvalidArgument, "end 1 of `.groups()` falls from 2 to 1");
    refused!(2, [3, 4].groups(list(&[1, 4])), OutOfBounds, "end 1 of `.groups()` is 4, but there are 3 rows");
    refused!(2, [3, 4].groups(list(&[1, 2, 3])), Mismatch, "B has 2 batch entries but `.groups()` lists 3 ends");
    refused!(2, [3, 4].groups(list(&[1, 3])).bias(view(1, 4, 3)), Mismatch, "the bias has 3 batch entries");
    refused!(2, [3, 4].groups(list(&[1, 3])).addend(view(3, 4, 2)), Mismatch, "it is one matrix for all");
    refused!(2, [3, 4].groups(list(&[1, 3])).alphas(&ones[..3]), Mismatch, "3 values but there are 2 groups");
    refused!(2, [3, 4].gather(list(&[0, 1, 2])), Mismatch, "B has 2 batch entries but C has 1");
    refused!(1, [2, 4].gather(list(&[0, 3])), OutOfBounds, "number 1 of `.gather()` is 3, but A has 3 rows");
    refused!(1, [3, 4].gather(list(&[0, 1])), Mismatch, "`.gather()` lists 2 rows but C has 3");
    refused!(1, [5, 4].scatter(list(&[0, 1])), Mismatch, "A has 3 rows but `.scatter()` lists 2");
    refused!(1, [5, 4].scatter(list(&[0, 5, 1])), OutOfBounds, "number 1 of `.scatter()` is 5, but C has 5 rows");
    refused!(1, [0, 4].scatter(list(&[0, 1, 2])), OutOfBounds, "C has 0 rows");
    refused!(1, [5, 4].scatter(list(&[4, 1, 4])), InvalidArgument, "number 2 of `.scatter()` repeats row 4");
    let column = MatRef::new(&[0, 1, 2], Layout::row_major(3, 1)).unwrap();
    refused!(1, [3, 4].gather(column), Mismatch, "the list for `.gather()` is 3×1; give one row");
    refused!(1, [3, 4].gated(Gate::Halves), Mismatch, "a gate takes two for each of C's");
    refused!(1, [3, 2].scatter(list(&[0, 1, 2])), Mismatch, "`.gated()` missing");
    refused!(1, [3, 2].gated(Gate::Halves).bias(view(1, 2, 1)), Mismatch, "before the gate; make it 1×4");
    refused!(1, [3, 2].gated(Gate::Halves).addend(view(3, 2, 1)), InvalidArgument, "addend has no meaning with a gate");
    refused!(1, [3, 2].gated(Gate::Interleaved).beta(1.0), InvalidArgument, "beta has no meaning with a gate");
    refused!(1, [3, 4].activation(Activation::SwigluClamped), InvalidArgument, "without `.gated()`");
    let endless = MatRef::new(&[0], Layout::strided(1, 1 << 31, 0, 0)).unwrap();
    refused!(1, [3, 4].groups(endless), TooLarge, "2³⁰");

    let weights = cpu.pack(WeightsRef::dense(view(8, 2, 1)).batch(2).unwrap()).unwrap();
    let call = Gemm::linear(view(3, 2, 1), &weights, MatMut::new(&mut c, Layout::row_major(3, 4)).unwrap());
    assert_refused(call.groups(list(&[1, 2, 3])).run(&cpu), Mismatch, "the batch of weights has 2 batch entries");
    assert_eq!(c, [7.0; 64]);

    let (z, mut y, row) = ([c32::ONE; 2], [c32::ZERO], |len| Layout::row_major(1, len));
    let (x, b) = (MatRef::new(&z, row(1)).unwrap(), MatRef::new(&z, row(2)).unwrap());
    let call = Gemm::new(x, b, MatMut::new(&mut y, row(1)).unwrap()).gated(Gate::Halves);
    assert_refused(call.run(&cpu), InvalidArgument, "a gate has no meaning for c32");
}
