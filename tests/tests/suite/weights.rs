//! Weights in every format: decoding them, multiplying by them, and refusing what does not fit.

use oxgemm::{
    Auto, Cpu, Error, ErrorKind, Gemm, GgufType, Layout, MatMut, MatRef, OutputOf, Scaled, Storable, Weights,
    WeightsRef, bf16, f8e4m3, f16,
};
use oxgemm_cases::strategies::{Inputs, Space, on_triangles};
use oxgemm_cases::{Case, Data, GroupList, Linear, Target, check, check_all, config, decoded, from_c64, to_c64};
use oxgemm_core::ElementType::{Bf16, F16, F32};
use oxgemm_core::weights::Format;
use proptest::prelude::*;
use safetensors::SafeTensors;

/// Defines a test for the CPU and one for the GPU. Neither takes the other's weights.
macro_rules! on_both_devices {
    ($(fn $name:ident($target:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn body($target: &Target) $body

            #[test]
            fn cpu() {
                body(&Target::host(Cpu::new()));
            }

            #[cfg(feature = "gpu")]
            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                body(&Target::Resident(oxgemm_cases::gpu()));
            }
        }
    )*};
}

/// What the `target` decodes these `rows` of each entry to.
fn looked_up<T: OutputOf<f32>>(source: WeightsRef<'_>, rows: &[u32], target: &Target) -> Vec<T> {
    let (entries, k) = (Cpu::new().pack(source).unwrap().entries(), source.cols());
    let (list, layout) =
        (Layout::row_major(1, rows.len()), Layout::row_major(rows.len(), k).batch(entries, (rows.len() * k) as isize));
    let mut out = vec![T::default(); entries * rows.len() * k];
    let mut run = || match target {
        Target::Host(device) => {
            Cpu::new().pack(source)?.decode_rows(MatRef::new(rows, list)?, MatMut::new(&mut out, layout)?).run(device)
        }
        #[cfg(feature = "gpu")]
        Target::Resident(gpu) => {
            let (rows, mut result) = (gpu.upload(rows)?, gpu.upload(&out)?);
            gpu.pack(source)?.decode_rows(MatRef::new(&rows, list)?, MatMut::new(&mut result, layout)?).run(gpu)?;
            result.read(0, &mut out)
        }
    };
    run().unwrap();
    out
}

/// The weights, as a product with the identity gives them.
fn multiplied<T: OutputOf<f32>, O: OutputOf<T>>(source: WeightsRef<'_>, target: &Target) -> Vec<O> {
    let (n, k) = (source.rows(), source.cols());
    let identity = Vec::from_iter((0..k * k).map(|i| from_c64::<T>(f64::from(i % (k + 1) == 0).into())));
    let (square, transposed, mut c) = (Layout::row_major(k, k), Layout::col_major(k, n), vec![O::default(); n * k]);
    let mut run = || match target {
        Target::Host(device) => {
            Gemm::linear(MatRef::new(&identity, square)?, &Cpu::new().pack(source)?, MatMut::new(&mut c, transposed)?)
                .run(device)
        }
        #[cfg(feature = "gpu")]
        Target::Resident(gpu) => {
            let (identity, mut result) = (gpu.upload(&identity)?, gpu.upload(&c)?);
            Gemm::linear(MatRef::new(&identity, square)?, &gpu.pack(source)?, MatMut::new(&mut result, transposed)?)
                .run(gpu)?;
            result.read(0, &mut c)
        }
    };
    run().unwrap();
    c
}

/// Fails unless each of `found` is that of `exact`, rounded once.
#[track_caller]
fn assert_rounded<T: OutputOf<f32>>(found: &[T], exact: &[f32], what: impl std::fmt::Debug) {
    assert_eq!(found.len(), exact.len());
    for (i, (&found, &exact)) in found.iter().zip(exact).enumerate() {
        let is_right = found == from_c64(f64::from(exact).into()) || (exact.is_nan() && to_c64(found).is_nan());
        assert!(is_right, "weight {i} of {what:?} is {found:?}, not {exact:e}");
    }
}

/// `make_weights.py` wrote it, with the decoders of the formats' makers.
const FIXTURES: &[u8] = include_bytes!("../fixtures/weights.safetensors");

fn for_each_fixture(visit: impl Fn(&str, WeightsRef<'_>, &[f32])) {
    fn array<T: bytemuck::Pod>(file: &SafeTensors<'_>, name: &str, part: &str) -> Option<Vec<T>> {
        Some(bytemuck::pod_collect_to_vec(file.tensor(&format!("{name}.{part}")).ok()?.data()))
    }
    let file = SafeTensors::deserialize(FIXTURES).unwrap();
    let names = Vec::from_iter(file.names().into_iter().filter_map(|name| name.strip_suffix(".decoded")));
    assert_eq!(names.len(), 14);
    for name in names {
        let &[n, k] = file.tensor(&format!("{name}.decoded")).unwrap().shape() else { panic!("{name} is no matrix") };
        let [qweight, qzeros, g_idx] = ["qweight", "qzeros", "g_idx"].map(|part| array::<i32>(&file, name, part));
        let (qweight, qzeros) = (qweight.unwrap_or_default(), qzeros.unwrap_or_default());
        // A byte comes first, so that they are not aligned.
        let [bytes, blocks, exponents] = ["bytes", "blocks", "scales"]
            .map(|part| [vec![0], array::<u8>(&file, name, part).unwrap_or_default()].concat());
        let scales = array::<f16>(&file, name, "scales").unwrap_or_default();
        let source = match Format::ALL.into_iter().find(|format| name.starts_with(format.name())).unwrap() {
            Format::Awq => WeightsRef::awq(&qweight, &qzeros, &scales, n, k),
            Format::Gptq => WeightsRef::gptq(&qweight, &qzeros, &scales, g_idx.as_deref(), n, k),
            Format::Mxfp4 => WeightsRef::mxfp4(&blocks[1..], &exponents[1..], n, k),
            format => WeightsRef::gguf(GgufType::ALL[format as usize], &bytes[1..], n, k),
        };
        visit(name, source.unwrap(), &array(&file, name, "decoded").unwrap());
    }
}

/// Weights of any format and a small shape, whose every array holds any bits.
pub fn wild_weights() -> impl Strategy<Value = oxgemm::oxgemm_internal::SampleWeights> {
    (oxgemm_cases::strategies::weights(Format::ALL.to_vec()), 1..40usize, 1..600usize, any::<u64>()).prop_map(
        |(weights, n, k, seed)| {
            fn scramble<T: Storable>(values: &mut [T], rng: &mut rand::rngs::SmallRng) {
                // SAFETY: any bits are such an element.
                rand::Rng::fill_bytes(rng, unsafe {
                    std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values))
                });
            }
            let mut sample = weights.sample(weights.fit([n, k]), Data::Random, seed);
            let (it, rng) = (&mut sample.arrays, &mut rand::SeedableRng::seed_from_u64(seed));
            [&mut it.bytes, &mut it.exponents].into_iter().for_each(|bytes| scramble(bytes, rng));
            scramble(&mut it.halves, rng);
            scramble(&mut it.brains, rng);
            scramble(&mut it.singles, rng);
            scramble(&mut it.integers, rng);
            scramble(&mut it.e4m3, rng);
            scramble(&mut it.e5m2, rng);
            sample
        },
    )
}

on_both_devices! {
    fn rows_decode_as_their_makers_have_it(target) {
        for_each_fixture(|name, source, exact| {
            let rows = Vec::from_iter(0..source.rows() as u32);
            assert_rounded::<f32>(&looked_up(source, &rows, target), exact, name);
            assert_rounded::<f16>(&looked_up(source, &rows, target), exact, name);
            assert_rounded::<bf16>(&looked_up(source, &rows, target), exact, name);
        });
    }

    fn a_product_has_those_weights(target) {
        for_each_fixture(|name, source, exact| {
            assert_rounded(&multiplied::<f32, f32>(source, target), exact, name);
            assert_rounded(&multiplied::<bf16, bf16>(source, target), exact, name);
        });
    }

    fn any_bits_decode_alike_in_any_rows(target) {
        proptest!(config(150), |(sample in wild_weights(), picks in prop::collection::vec(any::<u32>(), 0..20))| {
            let source = sample.as_ref().unwrap();
            let (all, k) = (decoded(&Cpu::new().pack(source).unwrap()), source.cols());
            let rows = Vec::from_iter(picks.iter().map(|pick| pick % source.rows() as u32));
            let exact = Vec::from_iter(rows.iter().flat_map(|&row| &all[row as usize * k..][..k]).copied());
            assert_rounded::<f32>(&looked_up(source, &rows, target), &exact, source);
            // Its values mean nothing, since a NaN spreads.
            multiplied::<bf16, bf16>(source, target);
        });
    }

    fn any_format_strides_and_batch(target) {
        check_all(Space::linear().cases(), 250, target);
    }

    fn triangles(target) {
        check_all(on_triangles(Space { inputs_are: Inputs::InLines, ..Space::linear() }.cases()), 30, target);
    }

    fn every_setting(target) {
        check_all(Space { formats: vec![Format::Q4K, Format::Awq, Format::Bf16], ..Space::linear() }.fused_cases(), 60, target);
    }

    fn a_layer_in_every_format_for_any_number_of_rows(target) {
        for (turn, format) in Format::ALL.into_iter().enumerate() {
            for m in [1, 7, 33, 272, 4096] {
                let (element, n) = ([Bf16, F16, F32][turn % 3], if m > 1000 { 72 } else { 579 });
                let weights = Linear { list: [GroupList::None, GroupList::Shuffled][m % 2], ..Linear::of(format) };
                check(&Case { data: Data::Random, ..Case::gemm(element, [m, n, 576]) }.with_weights(weights), target);
            }
        }
    }

    fn views_may_have_any_strides_and_be_batches(target) {
        let values = Vec::from_iter((0..240).map(|i| f8e4m3::from_f32((i % 13) as f32)));
        let (scales, wide) = ([1.0, 2.0, 4.0, 8.0], Vec::from_iter(values.iter().map(|&it| f16::from_f32(it.into()))));
        let layout = Layout::col_major(3, 40).batch(2, 120);
        let scaled = Scaled::new(MatRef::new(&values, layout).unwrap(), MatRef::new(&scales, Layout::col_major(2, 2)).unwrap(), [2, 32]);
        let place = |i: usize| i / 120 * 120 + i % 40 * 3 + i / 40 % 3;
        let plain = Vec::from_iter((0..240).map(|i| f32::from(values[place(i)])));
        let exact = Vec::from_iter((0..240).map(|i| plain[i] * scales[i / 40 % 3 / 2 + i % 40 / 32 * 2]));
        assert_rounded::<f32>(&looked_up(WeightsRef::scaled(scaled.unwrap()), &[0, 1, 2], target), &exact, "scaled");
        assert_rounded::<f32>(&looked_up(WeightsRef::dense(MatRef::new(&wide, layout).unwrap()), &[0, 1, 2], target), &plain, "dense");
    }

    fn a_stack_may_mix_gptq_with_and_without_a_list(target) {
        let of = |list| Linear { block: [1, 32], list, ..Linear::of(Format::Gptq) }.sample([16, 256], Data::Random, 5);
        let samples = [GroupList::None, GroupList::Shuffled].map(of);
        let sources = samples.each_ref().map(|sample| sample.as_ref().unwrap());
        let exact = sources.map(|source| decoded(&Cpu::new().pack(source).unwrap())).concat();
        let stack = WeightsRef::stack(&sources).unwrap().batch(2).unwrap();
        assert_rounded::<f32>(&looked_up(stack, &Vec::from_iter(0..8), target), &exact, stack);
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let why = outcome.unwrap_err();
    assert!(why.kind() == kind && why.to_string().contains(words), "{why}");
}

#[test]
fn lengths_that_do_not_fit_are_refused_by_name() {
    use ErrorKind::*;
    let (bytes, words, halves) = ([0; 600], [0; 600], [f16::ONE; 600]);
    let gptq = |[weights, zeros, scales]: [usize; 3], g_idx, n, k| {
        WeightsRef::gptq(&words[..weights], &words[..zeros], &halves[..scales], g_idx, n, k)
    };
    let q4 = WeightsRef::gguf(GgufType::Q4_0, &bytes[..108], 6, 32).unwrap();
    let (mut beyond, mut negative) = ([0; 64], [0; 64]);
    (beyond[9], negative[63]) = (2, -1);
    for (outcome, kind, words) in [
        (
            WeightsRef::gguf(GgufType::Q4K, &bytes[..144], 256, 1),
            Mismatch,
            "k is 1, but q4_k weights need a multiple of 256",
        ),
        (
            WeightsRef::gguf(GgufType::Q8_0, &bytes[..67], 2, 32),
            Mismatch,
            "`bytes` has a length of 67, but 2×32 q8_0 weights need 2×34",
        ),
        (WeightsRef::gguf(GgufType::Q8_0, &bytes, usize::MAX, 1 << 62), Mismatch, "`bytes`"),
        (WeightsRef::awq(&words[..64], &words[..2], &halves[..14], 7, 64), Mismatch, "n is 7"),
        (
            WeightsRef::awq(&words[..64], &words[..3], &halves[..24], 8, 64),
            Mismatch,
            "3 groups, which do not divide a k of 64",
        ),
        (WeightsRef::awq(&words[..64], &words[..3], &halves[..16], 8, 64), Mismatch, "`qzeros` has a length of 3"),
        (WeightsRef::awq(&words[..63], &words[..2], &halves[..16], 8, 64), Mismatch, "`qweight`"),
        (WeightsRef::awq(&words[..64], &[], &[], 8, 64), Mismatch, "`scales` has a length of 0"),
        (gptq([60, 1, 8], None, 8, 60), Mismatch, "k is 60"),
        (gptq([64, 3, 24], None, 8, 64), Mismatch, "give `g_idx`"),
        (gptq([64, 2, 16], Some(&words[..63]), 8, 64), Mismatch, "`g_idx` has a length of 63"),
        (gptq([64, 2, 16], Some(&beyond), 8, 64), OutOfBounds, "`g_idx[9]` is 2, but `scales` has 2 groups"),
        (gptq([64, 2, 16], Some(&negative), 8, 64), OutOfBounds, "`g_idx[63]` is -1"),
        (WeightsRef::mxfp4(&bytes[..32], &bytes[..3], 2, 32), Mismatch, "`scales` has a length of 3"),
        (q4.batch(4), Mismatch, "6 rows do not split into 4"),
        (q4.batch(0), Mismatch, "into 0"),
        (WeightsRef::stack(&[]), InvalidArgument, "no weights"),
        (
            WeightsRef::stack(&[q4, q4.batch(2).unwrap()]),
            Mismatch,
            "entry 1 of the stack is 6×32 q4_0 split in 2, but entry 0 is 6×32",
        ),
    ] {
        assert_refused(outcome, kind, words);
    }
    let endless = MatRef::new(&halves, Layout::strided(1 << 40, 1 << 40, 0, 0)).unwrap();
    assert_refused(Cpu::new().pack(WeightsRef::dense(endless)), TooLarge, "more weights than any memory holds");
}

#[test]
fn a_refused_call_names_its_cause_and_writes_nothing() {
    use ErrorKind::*;
    let (cpu, x, mut c, of) = (Cpu::new(), [1.0f32; 256], [7.0f32; 256], Layout::row_major);
    let weights = cpu.pack(WeightsRef::gguf(GgufType::Q4_0, &[0; 108], 6, 32).unwrap().batch(2).unwrap()).unwrap();
    for (x_at, c_at, words) in [
        (
            of(2, 3),
            of(2, 32),
            "X is 2×3 and the weights are 3×32, but X needs a column for each of theirs; are their n and k",
        ),
        (of(2, 32), of(3, 2), "C is 3×2, but X (2×32) with 3×32 weights gives 2×3"),
        (of(2, 32), of(2, 3), "the weights have 2 batch entries but C has 1"),
    ] {
        assert_refused(
            Gemm::linear(MatRef::new(&x, x_at).unwrap(), &weights, MatMut::new(&mut c, c_at).unwrap()).run(&cpu),
            Mismatch,
            words,
        );
    }
    for (rows_at, out_at, kind, words) in [
        (of(2, 1), of(2, 32).batch(2, 64), Mismatch, "the list of rows is 2×1"),
        (of(1, 2), of(2, 31).batch(2, 64), Mismatch, "`out` is 2×31, but 2 rows of 3×32 weights are 2×32"),
        (
            of(1, 3),
            of(3, 32).batch(2, 96),
            OutOfBounds,
            "number 2 of the list of rows is 3, but the weights have 3 rows",
        ),
    ] {
        let (rows, out) = (MatRef::new(&[0, 2, 3], rows_at).unwrap(), MatMut::new(&mut c, out_at).unwrap());
        assert_refused(weights.decode_rows(rows, out).run(&cpu), kind, words);
    }
    assert_eq!(c, [7.0; 256]);
}

#[test]
fn auto_takes_the_cpus_weights_and_threads_share_them() {
    fn is_shared<T: Send + Sync + std::panic::RefUnwindSafe + 'static>(_: &T) {}
    let weights: Weights = Cpu::new().pack(WeightsRef::mxfp4(&[0x22; 16], &[127], 1, 32).unwrap()).unwrap();
    is_shared(&weights);
    let (x, mut c) = (MatRef::new(&[2.0f32; 32], Layout::row_major(1, 32)).unwrap(), [0.0f32]);
    Gemm::linear(x, &weights, MatMut::new(&mut c, Layout::row_major(1, 1)).unwrap()).run(&Auto::new()).unwrap();
    assert!(c == [64.0] && (17..4096).contains(&weights.bytes()));
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn a_gpu_refuses_the_weights_of_any_other_device() {
    let (gpu, other, one) = (oxgemm_cases::gpu(), oxgemm_cases::gpu(), Layout::row_major(1, 1));
    let source = WeightsRef::dense(MatRef::new(&[2.0f32], one).unwrap());
    let (on_host, on_other, mut c) = (Cpu::new().pack(source).unwrap(), other.pack(source).unwrap(), [7.0f32]);
    let call = Gemm::linear(MatRef::new(&[1.0f32], one).unwrap(), &on_host, MatMut::new(&mut c, one).unwrap());
    assert_refused(call.run(&gpu), ErrorKind::InvalidArgument, "`Gpu::pack`");
    let (x, mut c) = (gpu.upload(&[1.0f32]).unwrap(), gpu.upload(&c).unwrap());
    let call = Gemm::linear(MatRef::new(&x, one).unwrap(), &on_other, MatMut::new(&mut c, one).unwrap());
    assert_refused(call.run(&gpu), ErrorKind::InvalidArgument, "use the `Gpu` that packed them");
    assert_eq!(c.to_vec().unwrap(), [7.0]);
}

#[cfg(feature = "gpu")]
#[test]
#[ignore = "needs a GPU"]
fn a_gpu_reads_no_row_that_does_not_exist() {
    let sample = Linear::of(Format::Q4K).sample([5, 256], Data::Random, 1);
    let found = looked_up::<f32>(sample.as_ref().unwrap(), &[u32::MAX, 5, 4], &Target::Resident(oxgemm_cases::gpu()));
    assert_rounded(&found[512..], &decoded(&Cpu::new().pack(sample.as_ref().unwrap()).unwrap())[1024..], "row 4");
}
