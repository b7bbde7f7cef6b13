//! Products of `bf16`, of `i8` and with weights, on every unit that the processor has.

use oxgemm::oxgemm_internal::{SampleWeights, force_instruction_set};
use oxgemm::{Cpu, Gemm, Layout, MatMut, MatRef, OutputOf, Precision, Weights, WeightsRef, bf16};
use oxgemm_cases::strategies::Space;
use oxgemm_cases::{Case, Data, GroupList, Linear, Placement, Scaling, Target, check, check_all, decoded};
use oxgemm_core::ElementType::{Bf16, F32, I8};
use oxgemm_core::weights::Format;
use oxgemm_cpu::InstructionSet::{self, Amx, Avx512Bf16};
use proptest::strategy::Strategy;

use super::with_every_set;

/// The sets that multiply `bf16` as it is.
fn with_pairs(cpu: &Cpu) -> impl Iterator<Item = (&'static str, Cpu)> {
    let units = [(Amx, "the bf16 matrix unit"), (Avx512Bf16, "bf16 vectors")];
    units.into_iter().filter_map(|(set, unit)| Some((unit, force_instruction_set(cpu.clone(), set)?)))
}

fn unit_for_bytes(set: InstructionSet) -> &'static str {
    if set == Amx { "the i8 matrix unit" } else { "i8 vectors" }
}

/// Runs `count` cases, and fails unless each of `wanted` is in some plan.
fn force(cpu: Cpu, cases: impl Strategy<Value = Case>, count: u32, wanted: &[&str]) {
    let plans = check_all(cases, count, &Target::host(cpu));
    for words in wanted.iter().filter(|_| plans.len() >= count as usize) {
        assert!(plans.iter().any(|plan| plan.contains(words)), "no plan has `{words}`, as in {}", plans[0]);
    }
}

#[test]
fn products_of_bf16() {
    let space = Space { inputs: vec![Bf16], most: [150, 200, 700], least_depth: 60, ..Space::gemm() };
    for (unit, cpu) in with_pairs(&Cpu::new()) {
        force(cpu.clone(), space.clone().cases(), 100, &[unit, "of the transpose"]);
        force(cpu, space.clone().fused_cases(), 30, &[unit]);
    }
}

#[test]
fn products_of_i8() {
    let block_depths = vec![usize::MAX, usize::MAX, 2048, 256, 128, 64, 32, 48];
    let space = Space { inputs: vec![I8], most: [80, 100, 1300], most_entries: 2, block_depths, ..Space::scaled() };
    for (set, cpu) in with_every_set(&Cpu::new()) {
        force(cpu, space.clone().cases(), 50, &[unit_for_bytes(set), "i8 vectors", "of the transpose"]);
    }
}

/// Weights of each format whose panels take little padding, with any X, for a few rows and for more.
fn layers(precision: Precision) -> impl Iterator<Item = Case> {
    let shapes = [[1, 96, 1280], [7, 80, 256], [3, 64, 540], [37, 94, 1100]].into_iter().enumerate();
    Format::ALL.into_iter().flat_map(move |format| {
        shapes.clone().map(move |(number, lens)| {
            let (number, a) =
                (number + format as usize, [Placement::DENSE, Placement::TRANSPOSED][format as usize % 2]);
            let input = if lens[0] > 3 && number % 4 != 0 { Bf16 } else { oxgemm_core::ElementType::ALL[number % 3] };
            let weights = Linear { block: [16, [32, 128, 64, 48][number % 4]], ..Linear::of(format) };
            let placements = [a, Placement::DENSE, Placement::DENSE];
            Case { types: [input, F32], precision, placements, data: Data::Random, ..Case::gemm(input, lens) }
                .with_weights(weights)
        })
    })
}

#[test]
fn weights_of_every_format() {
    for (set, cpu) in with_every_set(&Cpu::new()) {
        let target = Target::host(cpu);
        for case in layers(Precision::Full).chain(layers(Precision::Int8)) {
            let (plan, Linear { format, block, .. }) = (check(&case, &target), case.weights.unwrap());
            let are_integers = format <= Format::I8;
            // Shorter groups can take more memory than weights may.
            if block[1] > 48 || format.gguf_block().is_some() {
                assert!(plan.contains("on panels"), "{plan}: {case:?}");
                assert_eq!(plan.contains("X rounded"), case.precision == Precision::Int8 && are_integers, "{plan}");
                assert!(!plan.contains("X rounded") || case.m < 16 || plan.contains(unit_for_bytes(set)), "{plan}");
            }
        }
    }
}

#[test]
fn random_layers_with_x_rounded() {
    let space = Space { precision: Precision::Int8, most: [60, 200, 700], ..Space::linear() };
    let in_order = |case: Case| Case {
        data: Data::Random,
        weights: case.weights.map(|it| Linear { list: GroupList::None, ..it }),
        ..case
    };
    force(Cpu::new(), space.clone().fused_cases().prop_map(in_order), 100, &["X rounded"]);
}

#[test]
fn several_slabs_and_blocks() {
    let dense = |input, lens| Case { placements: Placement::LAYOUTS[2], ..Case::gemm(input, lens) };
    let cases = [
        dense(Bf16, [150, 70, 17_000]),
        dense(Bf16, [1100, 1100, 40]),
        Case { types: [I8, F32], scaling: Scaling::PER_ROW, ..dense(I8, [40, 40, 140_000]) },
        dense(F32, [90, 64, 14_336]).with_weights(Linear::of(Format::Q4K)),
        dense(Bf16, [200, 64, 512]).with_weights(Linear::of(Format::Q6K)),
    ];
    cases.iter().for_each(|case| _ = check(case, &Target::host(Cpu::new())));
}

fn linear<T: OutputOf<f32>, O: OutputOf<T>>(x: &[T], weights: &Weights, precision: Precision, cpu: &Cpu) -> Vec<O> {
    let (m, n, k) = (x.len() / weights.cols(), weights.rows(), weights.cols());
    let mut c = vec![O::default(); m * n];
    let (x, out) =
        (MatRef::new(x, Layout::row_major(m, k)).unwrap(), MatMut::new(&mut c, Layout::row_major(m, n)).unwrap());
    Gemm::linear(x, weights, out).precision(precision).run(cpu).unwrap();
    c
}

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i as f32 * 0.77).sin()).collect()
}

#[test]
fn rounding_x_follows_a_shuffled_order_and_keeps_its_bound() {
    let ([n, k], cpu) = ([64, 1536], Cpu::new());
    let sample = Linear { list: GroupList::Shuffled, ..Linear::of(Format::Gptq) }.sample([n, k], Data::Random, 1);
    let (weights, x) = (cpu.pack(sample.as_ref().unwrap()).unwrap(), wave(20 * k));
    let [exact, rounded] =
        [Precision::Full, Precision::Int8].map(|precision| linear::<_, f32>(&x, &weights, precision, &cpu));
    let bounds =
        Vec::from_iter(decoded(&weights).chunks(k).map(|row| row.iter().map(|it| it.abs() / 254.0).sum::<f32>()));
    assert!(exact != rounded && (0..exact.len()).all(|i| (exact[i] - rounded[i]).abs() < bounds[i % n] / 4.0));
}

#[test]
fn rounding_x_keeps_zeros_and_shows_what_is_not_finite() {
    let ([n, k], cpu) = ([32, 256], Cpu::new());
    let weights = cpu.pack(Linear::of(Format::Q4K).sample([n, k], Data::Random, 1).as_ref().unwrap()).unwrap();
    let mut x = wave(12 * k);
    x[..k].fill(0.0);
    (x[k + 5], x[2 * k + 200], x[3 * k]) = (f32::NAN, f32::NEG_INFINITY, 1e30);
    x[4 * k..5 * k].fill(1e-44);
    for (_, cpu) in with_every_set(&cpu) {
        let c = linear::<_, f32>(&x, &weights, Precision::Int8, &cpu);
        assert!(c[..n].iter().all(|&it| it == 0.0) && c[n..3 * n].iter().all(|it| !it.is_finite()));
        assert!(c[3 * n..].iter().all(|it| it.is_finite()));
    }
}

/// Such units take subnormal inputs and results for zero.
#[test]
fn tiny_bf16_are_not_lost() {
    let ([m, n, k], power) = ([40, 80, 1100], |exponent: i32| bf16::from_f64(2f64.powi(exponent)));
    // A subnormal input, a subnormal product, and normal products that nearly cancel.
    let near = bf16::from_f64(2f64.powi(-60) * (1.0 + 1.0 / 128.0));
    let terms: [&[[bf16; 2]]; 4] = [
        &[[power(-130), power(20)]],
        &[[power(20), power(-133)]],
        &[[power(-70), power(-70)]],
        &[[near, power(-62)], [-power(-60), power(-62)]],
    ];
    for ((unit, cpu), terms) in with_pairs(&Cpu::new()).flat_map(|each| terms.map(|terms| (each.clone(), terms))) {
        let (mut a, mut b, mut c) = (vec![bf16::ZERO; m * k], vec![bf16::ZERO; n * k], vec![1.0f32; m * n]);
        // They lie in the first block of k, and later ones must not flush the sum.
        terms.iter().enumerate().for_each(|(i, term)| [a[33 * k + 7 * i], b[70 * k + 7 * i]] = *term);
        let mut expected = vec![0.0; m * n];
        expected[33 * n + 70] = terms.iter().map(|[a, b]| a.to_f64() * b.to_f64()).sum::<f64>() as f32;
        let [of_a, of_b] =
            [(&a, m), (&b, n)].map(|(data, rows)| MatRef::new(data, Layout::row_major(rows, k)).unwrap());
        let call = Gemm::new(of_a, of_b.t(), MatMut::new(&mut c, Layout::row_major(m, n)).unwrap());
        assert!(call.plan(&cpu).unwrap().to_string().contains(unit));
        call.run(&cpu).unwrap();
        assert!(expected[33 * n + 70] > 0.0 && c == expected, "{unit}: {terms:?} gave {}", c[33 * n + 70]);
        assert!(linear::<_, f32>(&a, &cpu.pack(WeightsRef::dense(of_b)).unwrap(), Precision::Full, &cpu) == expected);
    }
}

#[test]
fn bits_do_not_depend_on_the_threads() {
    let [n, k] = [400, 1280];
    let mut x = Vec::from_iter(wave(70 * k).into_iter().map(bf16::from_f32));
    x[99] = bf16::from_f32(1e-25);
    for (format, precision) in
        [(Format::Q4K, Precision::Int8), (Format::Q5_0, Precision::Full), (Format::Bf16, Precision::Full)]
    {
        let sample = SampleWeights::new(format, [n, k], [1, 32], false, 3).unwrap();
        let results = [1, 2, 7]
            .map(Cpu::with_threads)
            .map(|cpu| linear::<_, f32>(&x, &cpu.pack(sample.as_ref().unwrap()).unwrap(), precision, &cpu));
        assert!(results[0] == results[1] && results[0] == results[2], "{format}");
    }
}

/// Linux refuses AMX to a process that has a small stack for signals. Only a new one has not been granted it already.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn the_next_best_unit_serves_if_the_matrix_unit_is_refused() {
    const NAME: &str = "cpu::interleaved::the_next_best_unit_serves_if_the_matrix_unit_is_refused";
    if std::env::var_os("OXGEMM_TEST_IS_CHILD").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", NAME]).env("OXGEMM_TEST_IS_CHILD", "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let memory = vec![0u8; 6000].leak();
    let small = libc::stack_t { ss_sp: memory.as_mut_ptr().cast(), ss_flags: 0, ss_size: memory.len() };
    let mut usual = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the memory is never freed.
    assert_eq!(unsafe { libc::sigaltstack(&small, &mut usual) }, 0);
    let plans = [[Bf16; 2], [I8, F32]]
        .map(|types| check(&Case { types, ..Case::gemm(types[0], [90; 3]) }, &Target::host(Cpu::new())));
    // SAFETY: it is the thread's own, which AddressSanitizer unmaps as that ends.
    assert_eq!(unsafe { libc::sigaltstack(&usual, std::ptr::null_mut()) }, 0);
    assert!(plans.iter().all(|plan| !plan.contains("matrix unit")), "{plans:?}");
}

/// Other libraries set theirs once on each thread, and fault if they find them gone.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_shapes_of_the_tiles_stay_as_they_were() {
    let (case, target) = (Case::gemm(Bf16, [90; 3]), Target::host(Cpu::with_threads(1)));
    if check(&case, &target).contains("matrix unit") {
        let (mut own, mut found) = ([0u8; 64], [0u8; 64]);
        (own[0], own[16], own[48]) = (1, 8, 3);
        // SAFETY: the unit has been permitted, and that is a valid configuration.
        unsafe { std::arch::asm!("ldtilecfg [{}]", in(reg) &own) };
        check(&case, &target);
        // SAFETY: it writes 64 bytes.
        unsafe { std::arch::asm!("sttilecfg [{}]", "tilerelease", in(reg) &mut found) };
        assert_eq!(found, own);
    }
}
