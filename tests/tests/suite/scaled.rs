//! Products of 8-bit inputs, on whichever path the planner picks.

use oxgemm::{Cpu, Error, ErrorKind, Gemm, Layout, MatMut, MatRef, Quantized, Scaled, f8e4m3, f8e5m2};
use oxgemm_cases::strategies::{Inputs, Space};
use oxgemm_cases::{Case, Data, Placement, Scaling, Target, check, check_all, on_every_device};
use oxgemm_core::ElementType;

on_every_device! {
    fn any_blocks_and_strides(target) {
        check_all(Space::scaled().cases(), 200, target);
    }

    fn every_setting(target) {
        check_all(Space { most: [140, 140, 300], ..Space::scaled() }.fused_cases(), 60, target);
    }

    fn many_tiny_matrices(target) {
        check_all(Space::scaled().tiny().cases(), 40, target);
    }

    fn layers_as_checkpoints_hold_them(target) {
        let space = Space { inputs_are: Inputs::Aligned, block_depths: vec![usize::MAX, 128], ..Space::scaled() };
        check_all(space.cases(), 40, target);
        for (scaling, input) in [Scaling::PER_BLOCK, Scaling::PER_TENSOR, Scaling::PER_ROW].into_iter().zip(ElementType::QUANTIZED) {
            for shape in [[1, 1024, 2048], [1100, 2304, 384]] {
                let (types, placements) = ([input, ElementType::Bf16], Placement::LAYOUTS[2]);
                check(&Case { types, scaling, placements, ..Case::gemm(input, shape) }, target);
            }
        }
    }

    fn long_sums_keep_their_precision(target) {
        for input in ElementType::QUANTIZED {
            let case = Case { placements: Placement::LAYOUTS[2], ..Case::gemm(input, [9, 16, 65_536]) };
            check(&Case { data: Data::Random, ..case }, target);
            check(&case, target);
        }
        // In 14 bits, a sum of ones would stop growing long before.
        assert_eq!(sum_of_squares(f8e4m3::ONE, 1 << 20, target).0, (1 << 20) as f32);
    }

    fn sums_of_i8_are_exact_and_never_wrap(target) {
        assert_eq!(sum_of_squares(127i8, 1039, target).0, 127.0 * 127.0 * 1039.0);
        assert_eq!(sum_of_squares(i8::MIN, 1 << 19, target).0, (1u64 << 33) as f32);
    }

    fn every_byte_has_its_value(target) {
        check_every_byte(target);
    }
}

/// The m×n product of `a` and `bᵀ`, whose rows have `k` values and whose scales are one, and its plan.
fn product<Q: Quantized>(a: &[Q], b: &[Q], k: usize, target: &Target) -> (Vec<f32>, String) {
    let (m, n) = (a.len() / k, b.len() / k);
    let mut c = vec![0.0f32; m * n];
    macro_rules! run {
        ($a:expr, $b:expr, $one:expr, $c:expr, $device:expr) => {{
            let scaled = |values, rows| {
                let one = MatRef::new($one, Layout::row_major(1, 1)).unwrap();
                Scaled::new(MatRef::new(values, Layout::row_major(rows, k)).unwrap(), one, [rows, k]).unwrap()
            };
            let gemm =
                Gemm::scaled(scaled($a, m), scaled($b, n).t(), MatMut::new($c, Layout::row_major(m, n)).unwrap());
            let plan = gemm.plan($device).unwrap().to_string();
            gemm.run($device).map(|()| plan).unwrap()
        }};
    }
    let plan = match target {
        Target::Host(device) => run!(a, b, &[1.0], &mut c, &**device),
        #[cfg(feature = "gpu")]
        Target::Resident(gpu) => {
            let (a, b, one) = (gpu.upload(a).unwrap(), gpu.upload(b).unwrap(), gpu.upload(&[1.0]).unwrap());
            let mut result = gpu.upload(&c).unwrap();
            let plan = run!(&a, &b, &one, &mut result, gpu);
            result.read(0, &mut c).map(|()| plan).unwrap()
        }
    };
    (c, plan)
}

/// The product of a row of `k` such values with itself, and its plan.
pub fn sum_of_squares<Q: Quantized>(value: Q, k: usize, target: &Target) -> (f32, String) {
    let (c, plan) = product(&vec![value; k], &vec![value; k], k, target);
    (c[0], plan)
}

/// Multiplies each of the 256 values of each type by one, as A and as B: subnormals, infinities and NaNs too.
pub fn check_every_byte(target: &Target) {
    fn check<Q: Quantized + Into<f32>>(target: &Target, from_bits: fn(u8) -> Q, one: Q) {
        // The tensor cores take the longer rows in place.
        for k in [1, 2048] {
            let row = |first: Q| [first].into_iter().chain(vec![Q::default(); k - 1]);
            let (all, one) = (Vec::from_iter((0..=255).map(from_bits).flat_map(row)), Vec::from_iter(row(one)));
            for (c, plan) in [product(&all, &one, k, target), product(&one, &all, k, target)] {
                for (found, value) in c.into_iter().zip((0..=255).map(|bits| from_bits(bits).into())) {
                    assert!(found == value || (found.is_nan() && f32::is_nan(value)), "{found}, not {value}: {plan}");
                }
            }
        }
    }
    check(target, f8e4m3::from_bits, f8e4m3::ONE);
    check(target, f8e5m2::from_bits, f8e5m2::ONE);
    check(target, |bits| bits as i8, 1);
}

#[test]
fn a_refusal_names_its_cause_and_leaves_c() -> Result<(), Error> {
    let (floats, integers, scales, mut c) = ([f8e4m3::ONE; 24], [1i8; 24], [1.0; 24], [7.0f32; 48]);
    let of = Layout::row_major;
    let (values, scales_of) = (MatRef::new(&floats, of(4, 6))?, |layout| MatRef::new(&scales, layout).unwrap());
    let assert_refused =
        |why: Error, kind, words: &str| assert!(why.kind() == kind && why.to_string().contains(words), "{why}");
    for (layout, block, kind, words) in [
        (of(4, 1), [0, 6], ErrorKind::InvalidArgument, "block size is 0×6"),
        (of(4, 1), [1, 4], ErrorKind::Mismatch, "scales are 4×1, but 4×6 values in blocks of 1×4 need 4×2"),
        (of(1, 4), [1, 6], ErrorKind::Mismatch, "`.t()` missing"),
    ] {
        assert_refused(Scaled::new(values, scales_of(layout), block).unwrap_err(), kind, words);
    }

    let a = Scaled::new(values, scales_of(of(4, 1)), [1, 6])?;
    let int8 = Scaled::new(MatRef::new(&integers, of(6, 4))?, scales_of(of(1, 1)), [6, 4])?;
    let why = Gemm::scaled(a, int8, MatMut::new(&mut c, of(4, 4))?).alpha(0.0).run(&Cpu::new()).unwrap_err();
    assert_refused(why, ErrorKind::InvalidArgument, "A holds f8e4m3 and B holds i8, but FP8 and int8 do not mix");
    let why = Gemm::scaled(a, a, MatMut::new(&mut c, of(4, 4))?).run(&Cpu::new()).unwrap_err();
    assert_refused(why, ErrorKind::Mismatch, "A is 4×6 and B is 4×6");
    let two = Scaled::new(values, scales_of(of(4, 1).batch(2, 4)), [1, 6])?;
    let why = Gemm::scaled(a, two.t(), MatMut::new(&mut c, of(4, 4).batch(3, 16))?).run(&Cpu::new()).unwrap_err();
    assert_refused(why, ErrorKind::Mismatch, "B's scales has 2 batch entries but C has 3");
    assert_eq!(c, [7.0; 48]);
    Ok(())
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn scales_follow_the_panels_of_host_views() {
    let plans = check_all(Space::scaled().cases(), 40, &Target::host(oxgemm_cases::gpu().with_staging_limit(60_000)));
    assert!(plans.iter().any(|plan| plan.contains("meanwhile")));
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn any_call_runs_with_no_scratch() {
    let plans = check_all(Space::scaled().cases(), 40, &Target::Resident(oxgemm_cases::gpu().with_scratch_limit(0)));
    assert!(plans.iter().all(|plan| !plan.contains("scratch")));
}
