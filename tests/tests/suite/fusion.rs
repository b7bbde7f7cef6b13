//! The addend, the bias, activations and stochastic rounding.

use oxgemm::*;
use oxgemm_cases::strategies::plain_activations;
use oxgemm_cases::{Bias, Case, Data, Fused, Placement, PostOp, Target, check, fails_without, on_every_device, to_c64};
use oxgemm_core::ElementType::{Bf16, C32, F16, F32, F64};
use oxgemm_cpu::reference::Expected;

use crate::refusals::assert_refused;

const STOCHASTIC: Rounding = Rounding::Stochastic { seed: 7 };

on_every_device! {
    fn with_no_product_the_rest_applies(target) {
        let bias = Some((Bias::Row, Placement::DENSE));
        let fused = Fused { addend: Some(Placement::TRANSPOSED), bias, activation: Some(Activation::Relu), rounding: STOCHASTIC };
        for (k, alpha) in [(0, c64::ONE), (5, c64::ZERO)] {
            for [m, n] in [[130, 264], [3, 5]] {
                check(&Case { alpha, beta: c64::ONE, fused, ..Case::gemm(F16, [m, n, k]) }, target);
            }
        }
    }

    fn large_products_take_every_step(target) {
        let (addend, bias) = (Some(Placement::DENSE), Some((Bias::Row, Placement::DENSE)));
        for (element, activation) in [(Bf16, Some(Activation::GeluTanh)), (F64, Some(Activation::Gelu)), (C32, None)] {
            let fused = Fused { addend, bias, activation, ..Fused::default() };
            let case = Case { beta: c64::ONE, data: Data::Random, fused, ..Case::gemm(element, [1160, 2568, 72]) };
            check(&case, target);
        }
    }

    fn rounding_follows_the_entry_row_and_column(target) {
        let (alpha, fused) = (c64::from(513.0 / 512.0), Fused { rounding: STOCHASTIC, ..Fused::default() });
        for c in [Placement::DENSE, Placement::TRANSPOSED] {
            let placements = [Placement::DENSE, Placement::DENSE, c];
            check(&Case { alpha, fused, placements, batch: [3, 1, 1], ..Case::gemm(Bf16, [70, 90, 40]) }, target);
            check(&Case { alpha, fused, placements, types: [F32, F16], batch: [3, 1, 1], ..Case::geam(F32, [70, 90]) }, target);
        }
    }

    fn stochastic_rounding_is_unbiased(target) {
        // The numbers on either side, and how far the value lies from the first to the second.
        let tiny = 2f32.powi(-24);
        for (low, high, share) in [(1.0, 1.0009766, 0.25), (-2048.0, -2050.0, 0.875), (0.0, tiny, 0.125), (5.0 * tiny, 6.0 * tiny, 0.5)] {
            assert_unbiased::<f16>(target, [low, high], share);
        }
        for (low, high, share) in [(1.0, 1.0078125, 1.0 / 64.0), (-255.0, -256.0, 0.75)] {
            assert_unbiased::<bf16>(target, [low, high], share);
        }
    }

    fn stochastic_rounding_leaves_what_the_type_holds(target) {
        fn check_every_value<O: OutputOf<f32>>(target: &Target, of_bits: fn(u16) -> O) {
            let values: Vec<f32> = (0..=u16::MAX).map(|bits| to_c64(of_bits(bits)).re as f32).collect();
            for (found, value) in target.round::<O>(&values, 256, STOCHASTIC).into_iter().zip(values) {
                let found = to_c64(found).re as f32;
                assert!(found.to_bits() == value.to_bits() || (found.is_nan() && value.is_nan()), "{value}: {found}");
            }
        }
        check_every_value(target, f16::from_bits);
        check_every_value(target, bf16::from_bits);
        let awkward = [f32::from_bits(0x7FFF_FFFF), f32::from_bits(0xFF80_0001)];
        assert!(target.round::<bf16>(&awkward, 2, STOCHASTIC).iter().all(|value| value.is_nan()));
        assert_eq!(target.round::<f32>(&[0.1; 64], 8, STOCHASTIC), [0.1; 64]);
    }
}

/// Each count of elements that went up must be within five standard deviations: of all, of each row and column, and of those
/// whose neighbour, or whose twin under the next seed, went up too.
fn assert_unbiased<O: OutputOf<f32>>(target: &Target, [low, high]: [f32; 2], share: f64) {
    const SIDE: usize = 1024;
    let values = vec![low + (high - low) * share as f32; SIDE * SIDE];
    let [up, twin] = [1, 2].map(|seed| {
        let rounded = target.round::<O>(&values, SIDE, Rounding::Stochastic { seed });
        let rounded = rounded.into_iter().map(|value| to_c64(value).re as f32);
        rounded.inspect(|value| assert!([low, high].contains(value))).map(|value| value == high).collect::<Vec<_>>()
    });
    let assert_fair = |sample: Vec<bool>| {
        let (count, len) = (sample.iter().filter(|&&went_up| went_up).count() as f64, sample.len() as f64);
        let deviation = (len * share * (1.0 - share)).sqrt();
        assert!((count - len * share).abs() < 5.0 * deviation + 2.0, "{count} of {len} went up to {high}");
    };
    assert_fair(up.clone());
    for line in 0..SIDE {
        assert_fair(up[line * SIDE..][..SIDE].to_vec());
        assert_fair(up[line..].iter().step_by(SIDE).copied().collect());
    }
    for other in [&up[1..], &up[SIDE..], &up[SIDE + 1..], &twin[..]] {
        assert_fair(up.iter().zip(other).filter(|(_, other)| **other).map(|(own, _)| *own).collect());
    }
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn both_devices_round_to_the_same_bits() {
    let values: Vec<f32> = (0..1 << 20)
        .map(|i: u32| f32::from_bits(i.wrapping_mul(0x9E37_79B9)))
        .filter(|x| !x.is_nan())
        .take(999 * 1000)
        .collect();
    let targets = [Target::host(Cpu::new()), Target::Resident(oxgemm_cases::gpu())];
    let [cpu, gpu] = targets.each_ref().map(|target| target.round::<f16>(&values, 1000, STOCHASTIC));
    assert!(bytemuck::cast_slice::<_, u16>(&cpu) == bytemuck::cast_slice::<_, u16>(&gpu));
    let [cpu, gpu] = targets.each_ref().map(|target| target.round::<bf16>(&values, 1000, STOCHASTIC));
    assert!(bytemuck::cast_slice::<_, u16>(&cpu) == bytemuck::cast_slice::<_, u16>(&gpu));
}

/// `activation` of each of `values`, through a product with 1.
fn activated<T: Element>(values: &[T], one: T, activation: Activation, device: &dyn Device) -> Vec<T> {
    let (one, row, mut c) = ([one], Layout::row_major(1, values.len()), values.to_vec());
    let (a, b) = (MatRef::new(&one, Layout::row_major(1, 1)).unwrap(), MatRef::new(values, row).unwrap());
    Gemm::new(a, b, MatMut::new(&mut c, row).unwrap()).activation(activation).run(device).unwrap();
    c
}

/// Errors are relative even where results are tiny. They grow with the exponent, as its own rounding does.
fn assert_activations_are_precise(device: &dyn Device) {
    let values: Vec<f32> = (-8000..8000).map(|i| i as f32 / 997.0).chain([1e-20, -1e-20, 1e20, 3e38]).collect();
    let doubles: Vec<f64> = values.iter().map(|&x| x.into()).collect();
    for activation in plain_activations() {
        let (single, double) =
            (activated(&values, 1.0, activation, device), activated(&doubles, 1.0, activation, device));
        for (i, &x) in doubles.iter().enumerate() {
            let exact = Expected::element(x.into()).activated(activation).value.re;
            let bound = exact.abs() * (6.0 + 2.0 * x.min(0.0).powi(2));
            assert!((f64::from(single[i]) - exact).abs() <= bound * f64::from(f32::EPSILON), "{activation:?} of {x}");
            assert!((double[i] - exact).abs() <= bound * f64::EPSILON, "{activation:?} of {x}");
        }
        let ends = activated(&[f32::NAN, f32::INFINITY, -1e30, f32::MIN], 1.0, activation, device);
        assert!(ends[0].is_nan() && ends[1..] == [f32::INFINITY, 0.0, 0.0], "{activation:?}: {ends:?}");
    }
}

#[test]
fn activations_are_precise_on_the_cpu() {
    assert_activations_are_precise(&Cpu::new());
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn activations_are_precise_on_the_gpu() {
    assert_activations_are_precise(&oxgemm_cases::gpu());
}

#[test]
fn beta_defaults_to_one_with_an_addend_in_either_order() {
    let (one, mut c) = (Layout::row_major(1, 1), [f32::NAN]);
    let [a, addend] = [&[3.0f32], &[100.0]].map(|data| MatRef::new(data, one).unwrap());
    Gemm::new(a, a, MatMut::new(&mut c, one).unwrap()).addend(addend).run(&Cpu::new()).unwrap();
    assert_eq!(c, [109.0]);
    Gemm::new(a, a, MatMut::new(&mut c, one).unwrap()).beta(2.0).addend(addend).run(&Cpu::new()).unwrap();
    assert_eq!(c, [209.0]);
}

#[test]
fn settings_that_do_not_fit_are_refused() {
    let (data, mut c, cpu) = ([c32::ONE; 64], [c32::I; 6], Cpu::new());
    let view = |layout| MatRef::new(&data, layout).unwrap();
    let matrix = |rows, cols| view(Layout::row_major(rows, cols));
    macro_rules! run {
        ($setting:ident($value:expr)) => {{
            let c = MatMut::new(&mut c, Layout::row_major(2, 3)).unwrap();
            Gemm::new(matrix(2, 4), matrix(4, 3), c).$setting($value).run(&cpu)
        }};
    }
    assert_refused(run!(activation(Activation::Relu)), ErrorKind::InvalidArgument, "no meaning for c32");
    assert_refused(run!(addend(matrix(3, 2))), ErrorKind::Mismatch, "the addend is 3×2 but C is 2×3");
    for [rows, cols] in [[3, 1], [1, 2], [1, 1], [2, 3]] {
        assert_refused(run!(bias(matrix(rows, cols))), ErrorKind::Mismatch, "make it 1×3 or 2×1");
    }
    assert_refused(run!(bias(view(Layout::row_major(1, 3).batch(2, 3)))), ErrorKind::Mismatch, "the bias has 2 batch");
    assert_eq!(c, [c32::I; 6]);
}

#[test]
fn a_case_shows_a_post_op_only_if_that_changes_its_result() {
    let (addend, bias) = (Some(Placement::DENSE), Some((Bias::Row, Placement::DENSE)));
    let rounding = Rounding::Stochastic { seed: 1 };
    let fused = Fused { addend, bias, activation: Some(Activation::Relu), rounding };
    let shown = |alpha: f64, beta: f64| {
        let case = Case { alpha: alpha.into(), beta: beta.into(), fused, ..Case::gemm(Bf16, [20, 20, 2]) };
        PostOp::ALL.map(|post_op| fails_without(&case, post_op))
    };
    assert_eq!(shown(513.0 / 512.0, 1.0), [true; 4]);
    // Small integers need no rounding, and a zero beta drops the addend.
    assert_eq!(shown(1.0, 0.0), [false, true, true, false]);
}
