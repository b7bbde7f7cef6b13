//! What each generation of GPU is asked to run.

use oxgemm_core::epilogue::RngCounter;
use oxgemm_core::kernel::{EpilogueConfig, InputConfig, SYSTEM_BYTES};
use oxgemm_core::problem::{Operation, Triangle, Triangular};
use oxgemm_core::ptx::{Arch, KernelKey};
use oxgemm_core::weights::{StoredWeights, Tiles};
use proptest::prelude::{ProptestConfig, Strategy as _, prop, prop_assert, proptest};

use super::*;
use crate::backend::gpu::jit;

#[test]
fn each_gpu_multiplies_with_its_fastest_unit() {
    use Family::*;
    let table = [
        (DeviceProps::T4, [Fma, Fma, Fma, Fma]),
        (DeviceProps::A100, [Hmma, Tmma, Dmma, Dmma]),
        (DeviceProps::RTX_4090, [Hmma, Tmma, Fma, Fma]),
        (H100, [Sm90, Sm90, Dmma, Dmma]),
        (DeviceProps::B200, [Hmma, Tmma, Fma, Dmma]),
        (DeviceProps::RTX_5090, [Hmma, Tmma, Fma, Fma]),
    ];
    for (props, expected) in table {
        let family = |element, permits_tf32| {
            planned(permitting(laid_out(element, [8192; 3], [false, true]), permits_tf32), &props).variant.family
        };
        assert_eq!(
            [family(Bf16, true), family(F32, true), family(F32, false), family(F64, true)],
            expected,
            "{props:?}"
        );
        assert_eq!([family(C32, true), family(C64, true)], expected[2..], "{props:?}");
    }
}

#[test]
fn no_gpu_is_offered_an_instruction_that_it_lacks() {
    const HOPPER_ALONE: [&str; 2] = ["wgmma", "setmaxnreg"];
    let since: [(u32, &[&str]); 2] = [
        (80, &["cp.async", "mma.sync", "bf16", "tf32"]),
        (
            90,
            &[
                "cp.async.bulk",
                "mbarrier",
                "cluster",
                "griddepcontrol",
                "elect",
                "stmatrix",
                "m16n8k4",
                "k8.row.col.f64",
            ],
        ),
    ];
    for (name, props) in DeviceProps::NAMED {
        let newer = since.iter().filter(|(capability, _)| *capability > props.capability).flat_map(|(_, words)| *words);
        let lacking: Vec<_> = newer.chain(HOPPER_ALONE.iter().filter(|_| props.capability != 90)).collect();
        for variant in VARIANTS.iter().filter(|variant| props.supports(variant)) {
            let input = if variant.serves(Types::of(Bf16)) { Bf16 } else { variant.types.a };
            let plain = EpilogueConfig::plain(input);
            let epilogue = if matches!(
                variant.family,
                Family::Realign
                    | Family::Quantize
                    | Family::Unpack
                    | Family::Reorder
                    | Family::Gather
                    | Family::Triangular
                    | Family::Measure
                    | Family::Split
            ) {
                plain
            } else {
                plain.richest(input)
            };
            let weights = "e4m3 nt 1x8x8 linear".parse::<Shape>().unwrap().weights(0).filter(|_| variant.has_weights());
            let inputs = weights.iter().fold(InputConfig::default(), |inputs, it| inputs.with_weights(it, true));
            let key = KernelKey {
                types: Types::of(input),
                arch: props.arch(),
                inputs,
                epilogue,
                routing: Default::default(),
            };
            let module = jit::ptx(variant, key).unwrap();
            let code = module.lines().filter(|line| !line.starts_with("//")).collect::<Vec<_>>().join("\n");
            let target = code.split_once(".target sm_").unwrap().1[..2].parse::<u32>().unwrap();
            assert!(target <= props.capability, "{} on {name}", variant.name);
            assert_eq!(lacking.iter().find(|word| code.contains(**word)), None, "{} on {name}", variant.name);
        }
    }
}

#[test]
fn only_hopper_with_a_recent_driver_gets_its_kernel() {
    assert_plan(product(dense(F16, [4096; 3])), &DeviceProps::T4, &["fma_half_128x128"]);
    for props in [
        DeviceProps::A100,
        DeviceProps::RTX_4090,
        DeviceProps::B200,
        DeviceProps::RTX_5090,
        DeviceProps { driver: 11080, ..H100 },
    ] {
        assert_plan(product(dense(F16, [4096; 3])), &props, &["hmma_half"]);
    }
    assert_eq!(planned(product(dense(F16, [16, 64, 1 << 14])), &DeviceProps::A100).params.cluster, [1; 3]);
}

#[test]
fn every_variant_is_selected_for_something() {
    let mut unselected: HashSet<&str> = VARIANTS.iter().map(|variant| variant.name).collect();
    for seed in 0..70_000 {
        let mut draws = (0..).map(|draw| RngCounter::new(32 * seed + draw).first >> 8);
        let mut below = |end: u64| draws.next().unwrap() % end;
        let (element, props) = (ElementType::ALL[below(6) as usize], DeviceProps::NAMED[below(7) as usize].1);
        let multiple = [1, 8][below(2) as usize];
        let shape = [(); 3].map(|()| ((below(1500) as f64 / 100.0).exp2() as u64).next_multiple_of(multiple));
        let operands @ [a, ..] = laid_out(element, shape, [below(2) == 0, below(2) == 0]);
        let copy = Problem::copy(
            Operand { rows: Axis { stride: a.rows.stride * 2, ..a.rows }, ..a },
            dense(element, shape)[0],
        );
        let [m, n, k] = [shape[0], shape[1].next_multiple_of(8), shape[2].next_multiple_of(256)];
        let linear = format!(
            "{}*{} nt {m}x{n}x{k} linear",
            ["bf16", "f32"][below(2) as usize],
            ["gptq", "q6_k"][below(2) as usize]
        );
        let linear: Shape = linear.parse().unwrap();
        let tiles = *linear.weights(0).unwrap().tiles().unwrap();
        let weights = StoredWeights::Tiles(Tiles { order: below(9) / 8, ..tiles });
        let mut problem = match below(14) {
            12.. => linear.problem_with([0; 3], Some(&weights)),
            0 => {
                let (layout, by) =
                    (["nt", "nt", "nn"][below(3) as usize], ["tensor", "row", "block"][below(3) as usize]);
                let [m, n, k] = shape.map(|len| len.next_multiple_of(2 * multiple));
                // A dense input at an odd address is copied as one line.
                let (name, address) = (["e4m3", "i8"][below(2) as usize], below(9) / 8);
                format!("{name} {layout} {m}x{n}x{k} scaled-{by}").parse::<Shape>().unwrap().problem([address; 3])
            }
            1 if element.scalar() == F32 => quantizing(a, [1, 128]),
            2 if element == element.scalar() && below(20) == 0 => {
                let [a, _, c] = dense(element, [m.min(300), n, m.min(300)]);
                let kind = Triangular { solves: true, triangle: Triangle::Lower, has_unit_diagonal: false };
                Problem { operation: Operation::Triangular(kind), ..Problem::copy(a, c) }
            }
            3 if below(20) == 0 => super::emulation::emulable(operands),
            kind => [permitting(operands, true), product(operands), copy][kind as usize % 3],
        };
        if problem.depth().is_some() && below(8) == 0 {
            problem.routing.gather = super::routing::list(problem.c.rows.len);
        }
        steps_of(problem, &planner(&props, GIB)).iter().for_each(|step| _ = unselected.remove(step.variant.name));
    }
    assert_eq!(unselected, HashSet::new());
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn every_product_gets_a_launch_that_fits(
        element in prop::sample::select(ElementType::ALL.to_vec()),
        shape in [0..34u32, 0..20, 0..20].prop_map(|[m, n, k]| [m, n.min(35 - m), k]).prop_flat_map(|powers| powers.map(|power| (1u64 << power)..=(1 << power) + 1)),
        props in prop::sample::select(DeviceProps::NAMED.map(|(_, props)| props).to_vec()),
        transposed in [prop::bool::ANY; 2],
        permits_tf32 in prop::bool::ANY,
    ) {
        let problem = permitting(laid_out(element, shape, transposed), permits_tf32);
        for step in steps_of(problem, &planner(&props, if shape[0] < 1 << 24 { GIB } else { 0 })) {
            prop_assert!(props.supports(step.variant) && step.params.smem.shared_bytes <= props.shared_bytes);
            // Only a multistage kernel under PDL asks for more than it needs, to keep other blocks away.
            let may_pad = step.variant.multistage().is_some() && props.arch() == Arch::Sm90;
            let padded = if may_pad { (props.shared_bytes + SYSTEM_BYTES) / 2 } else { 0 };
            prop_assert!(step.params.smem.shared_bytes <= step.variant.shared_bytes.max(padded));
            prop_assert!((step.params.cluster == [1; 3] || props.capability >= 90) && step.grid[1] <= 65_535);
            prop_assert!(!step.variant.rounds_to_tf32() || (permits_tf32 && element == F32));
            prop_assert!((1..=i32::MAX as u32).contains(&step.grid[0]));
        }
    }
}

/// Smaller tiles are a third slower where lines straddle the cache's.
#[test]
fn large_16_bit_products_get_the_largest_portable_tiles() {
    for props in [DeviceProps::A100, DeviceProps { multiprocessors: 132, ..DeviceProps::B200 }] {
        for shape in [[3000, 5000, 2504], [8192; 3], [4096, 14336, 4096]] {
            let [m, n, _] = planned(product(dense(Bf16, shape)), &props).variant.tile;
            assert_eq!(m * n, 256 * 128, "{shape:?} on {props:?}");
        }
    }
}
