//! Cases that other libraries have got wrong.

use oxgemm::{Cpu, Device, Element, Error, Geam, Gemm, Layout, MatMut, MatRef, bf16, c32, c64, f16};
use oxgemm_cases::{Batching, Case, Operation, Pitch, Placement, Target, check, from_c64, on_every_device, to_c64};
use oxgemm_core::ElementType;

/// Multiplies views of `input` into `c` on `target`. Each buffer is seen from `shift` bytes past its start.
fn gemm_shifted<T: Element>(target: &Target, input: &[T], c: &mut [T], [a_at, b_at, c_at]: [Layout; 3], shift: usize) {
    fn run<T: Element, S>([a, b]: [MatRef<'_, T, S>; 2], c: Result<MatMut<'_, T, S>, Error>, device: &dyn Device<S>) {
        Gemm::new(a, b, c.unwrap()).run(device).unwrap();
    }
    match target {
        // SAFETY: each test keeps its layouts inside its buffers.
        Target::Host(device) => unsafe {
            let view = |layout| MatRef::from_raw_parts(input.as_ptr().byte_add(shift), layout).unwrap();
            run([a_at, b_at].map(view), MatMut::from_raw_parts(c.as_mut_ptr().byte_add(shift), c_at), device);
        },
        #[cfg(feature = "gpu")]
        Target::Resident(gpu) => {
            let (input, result) = (gpu.upload(input).unwrap(), gpu.upload(c).unwrap());
            // SAFETY: as above.
            unsafe {
                let view = |layout| MatRef::<T, _>::from_device_ptr(input.raw_ptr() + shift as u64, layout).unwrap();
                run([a_at, b_at].map(view), MatMut::from_device_ptr(result.raw_ptr() + shift as u64, c_at), gpu);
            }
            result.read(0, c).unwrap();
        }
    }
}

fn product<T: Element>(target: &Target, input: &[T], layouts: [Layout; 3], len: usize) -> Vec<T> {
    let mut c = vec![T::default(); len];
    gemm_shifted(target, input, &mut c, layouts, 0);
    c
}

/// Squares a 64×64 matrix of `1 + i` that lies half an element off its natural alignment.
fn half_aligned<T: Element>(target: &Target) {
    let input = vec![from_c64::<T>(c64::new(1.0, 1.0)); 64 * 64 + 1];
    let mut c = input.clone();
    assert_eq!(input.as_ptr().addr() % size_of::<T>(), 0);
    gemm_shifted(target, &input, &mut c, [Layout::row_major(64, 64); 3], size_of::<T>() / 2);
    // Each result is 128i, and the buffer's elements straddle two of them.
    let mut expected = vec![c64::new(128.0, 0.0); 64 * 64 + 1];
    (expected[0].re, expected[64 * 64].im) = (1.0, 1.0);
    assert!(c.into_iter().map(to_c64).eq(expected));
}

fn special_values<T: Element>(target: &Target) {
    let mut input = vec![from_c64::<T>(1.0.into()); 128];
    for (index, value) in [(0, f64::NAN), (9, f64::INFINITY), (18, f64::INFINITY), (19, f64::NEG_INFINITY)] {
        input[index] = from_c64(value.into());
    }
    let square = Layout::row_major(8, 8);
    let c = product(target, &input, [square, square.with_offset(64), square], 64);
    let [nan, infinite, cancelled, finite] = [7, 15, 23, 31].map(|index| to_c64(c[index]).re);
    assert!(nan.is_nan() && infinite == f64::INFINITY && cancelled.is_nan() && finite == 8.0, "{c:?}");
}

on_every_device! {
    // `check` fills an operand whose scalar is zero with NaN.
    fn nan_under_a_zero_scalar(target) {
        for element in ElementType::ALL {
            for (alpha, beta) in [(0.0, 0.0), (0.0, 1.0), (-0.0, 2.0), (2.0, 0.0), (1.0, -0.0)] {
                for operation in [Operation::Gemm, Operation::Geam, Operation::Update, Operation::Scale] {
                    let (alpha, beta) = (alpha.into(), beta.into());
                    check(&Case { operation, alpha, beta, ..Case::gemm(element, [40, 72, 24]) }, target);
                }
            }
        }
    }

    fn nan_and_infinity_propagate_otherwise(target) {
        special_values::<f16>(target);
        special_values::<bf16>(target);
        special_values::<f32>(target);
        special_values::<f64>(target);
    }

    fn k_is_zero(target) {
        for element in ElementType::ALL {
            for beta in [0.0, 1.0, -2.0] {
                check(&Case { beta: beta.into(), ..Case::gemm(element, [33, 65, 0]) }, target);
            }
        }
    }

    fn empty_results_touch_nothing(target) {
        for case in [Case::gemm(ElementType::F16, [0, 8, 8]), Case::geam(ElementType::C64, [8, 0])] {
            assert_eq!(check(&case, target), "nothing to do");
            assert_eq!(check(&Case { m: 8, n: 8, batch: [2, 0, 1], ..case }, target), "nothing to do");
        }
    }

    fn a_batch_of_70_000(target) {
        for batching in [Batching::Flat, Batching::Listed] {
            let (batch, placements) = ([1, 70_000, 1], [Placement { batching, pitch: Pitch::Aligned, ..Placement::DENSE }; 3]);
            check(&Case { batch, placements, ..Case::gemm(ElementType::F16, [2, 8, 3]) }, target);
            check(&Case { batch, placements, ..Case::gemm(ElementType::F64, [3, 2, 3]) }, target);
            check(&Case { batch, placements, ..Case::geam(ElementType::F32, [3, 2]) }, target);
        }
    }

    fn millions_of_rows_with_two_columns(target) {
        // More tiles down than a grid's y or z could hold.
        let rows = 128 * 65_536 + 5;
        check(&Case::gemm(ElementType::F32, [rows, 2, 1]), target);
        let placements = [Placement::TRANSPOSED, Placement::DENSE, Placement::DENSE];
        check(&Case { placements, ..Case::geam(ElementType::F16, [rows / 2, 2]) }, target);
    }

    fn f16_with_k_of_3(target) {
        for pitch in [Pitch::Padded(0), Pitch::Aligned] {
            for column_major in [false, true] {
                let input = Placement { pitch, column_major, ..Placement::DENSE };
                let placements = [input, input, Placement::DENSE];
                check(&Case { placements, ..Case::gemm(ElementType::F16, [136, 264, 3]) }, target);
            }
        }
    }

    fn rows_that_end_off_16_bytes_spare_their_padding(target) {
        for n in 257..265 {
            let placements = [Placement { pitch: Pitch::Aligned, ..Placement::DENSE }; 3];
            check(&Case { placements, ..Case::gemm(ElementType::Bf16, [130, n, 64]) }, target);
        }
    }

    fn complex_numbers_aligned_only_to_their_parts(target) {
        half_aligned::<c64>(target);
        half_aligned::<c32>(target);
    }

    fn a_wild_stride_on_an_axis_of_length_one(target) {
        let input: Vec<f16> = (1..=8u8).map(f16::from).collect();
        for wild in [isize::MAX, isize::MIN, -1, 0, 3] {
            let (row, column) = (Layout::strided(1, 8, wild, 1).batch(1, wild), Layout::strided(8, 1, 1, wild));
            assert_eq!(product(target, &input, [row, column, Layout::strided(1, 1, wild, wild)], 1), [f16::from(204u8)]);
            let outer = product(target, &input, [column, row, Layout::row_major(8, 8)], 64);
            assert!(outer.iter().zip(0u8..).all(|(&value, i)| value == f16::from((i / 8 + 1) * (i % 8 + 1))));
        }
    }

    fn one_buffer_with_k_of_128_and_then_126(target) {
        fn both<S>(ones: MatRef<'_, bf16, S>, c: MatMut<'_, bf16, S>, device: &dyn Device<S>) {
            let (top, bottom) = c.split_at_row(128).unwrap();
            for (k, c) in [(128, top), (126, bottom)] {
                let a = ones.submatrix(.., ..k).unwrap();
                Gemm::new(a, a.t(), c).run(device).unwrap();
            }
        }
        let (ones, mut c) = (vec![bf16::ONE; 128 * 128], vec![bf16::NAN; 256 * 128]);
        let (square, tall) = (Layout::row_major(128, 128), Layout::row_major(256, 128));
        match target {
            Target::Host(device) => both(MatRef::new(&ones, square).unwrap(), MatMut::new(&mut c, tall).unwrap(), device),
            #[cfg(feature = "gpu")]
            Target::Resident(gpu) => {
                let (ones, mut result) = (gpu.upload(&ones).unwrap(), gpu.upload(&c).unwrap());
                both(MatRef::new(&ones, square).unwrap(), MatMut::new(&mut result, tall).unwrap(), gpu);
                c = result.to_vec().unwrap();
            }
        }
        assert!(c.iter().enumerate().all(|(i, value)| value.to_f32() == if i < 128 * 128 { 128.0 } else { 126.0 }));
    }

    fn offsets_past_32_bits(target) {
        const FAR: usize = (1 << 32) + 64;
        /// A's two rows are `FAR` apart, as are C's two entries. B is at `FAR`, and so is A's second row.
        fn far<S>(input: MatRef<'_, f16, S>, b: MatRef<'_, f16, S>, mut c: MatMut<'_, f16, S>, device: &dyn Device<S>) {
            Gemm::new(input, b, c.reborrow()).run(device).unwrap();
            // With the first column dropped, TMA cannot be used.
            let (a, b) = (input.submatrix(.., 1..).unwrap(), b.submatrix(1.., ..).unwrap());
            Gemm::new(a, b, c.reborrow()).beta(1.0).run(device).unwrap();
            Geam::update(input, c).run(device).unwrap();
        }
        let (a_at, b_at) = (Layout::strided(2, 8, FAR as isize, 1), Layout::row_major(8, 8).with_offset(FAR));
        let c_at = Layout::row_major(2, 8).batch(2, FAR as isize);
        let (ones, twos) = ([f16::ONE; 64], [f16::from(2u8); 64]);
        let found: [[f16; 16]; 2] = match target {
            Target::Host(device) => {
                // Only the pages that are touched take memory.
                let map = || memmap2::MmapOptions::new().len(2 * (FAR + 64)).no_reserve_swap().map_anon().unwrap();
                let mut maps = [map(), map()];
                let [input, c] = maps.each_mut().map(|map| bytemuck::cast_slice_mut::<u8, f16>(map));
                input[..64].copy_from_slice(&ones);
                input[FAR..].copy_from_slice(&twos);
                far(MatRef::new(input, a_at).unwrap(), MatRef::new(input, b_at).unwrap(), MatMut::new(c, c_at).unwrap(), device);
                [0, FAR].map(|at| c[at..at + 16].try_into().unwrap())
            }
            #[cfg(feature = "gpu")]
            Target::Resident(gpu) => {
                let (mut input, mut c) = (gpu.zeros(FAR + 64).unwrap(), gpu.zeros(FAR + 64).unwrap());
                input.write(0, &ones).unwrap();
                input.write(FAR, &twos).unwrap();
                far(MatRef::new(&input, a_at).unwrap(), MatRef::new(&input, b_at).unwrap(), MatMut::new(&mut c, c_at).unwrap(), gpu);
                let mut found = [[f16::ZERO; 16]; 2];
                c.read(0, &mut found[0]).unwrap();
                c.read(FAR, &mut found[1]).unwrap();
                found
            }
        };
        assert_eq!(found, [std::array::from_fn(|i| f16::from(if i < 8 { 31u8 } else { 62 })); 2]);
    }

    fn the_same_call_gives_the_same_bits(target) {
        let input: Vec<bf16> = (0..300 * 512).map(|i| bf16::from_f32((i as f32).sin())).collect();
        let layouts = [Layout::row_major(300, 512), Layout::col_major(512, 296), Layout::row_major(300, 296)];
        let first = product(target, &input, layouts, 300 * 296);
        assert!((0..5).all(|_| product(target, &input, layouts, 300 * 296) == first));
    }
}

/// `alpha` cannot take `impl Into<Scalar>`, and with it a plain `1.0` for complex types, since these would stop compiling.
#[test]
fn scalars_are_inferred_from_the_matrices() {
    let (a, mut c, one) = ([3.0f32], [1.0f32], Layout::row_major(1, 1));
    let a = MatRef::new(&a, one).unwrap();
    let call = Gemm::new(a, a, MatMut::new(&mut c, one).unwrap()).beta(Default::default()).beta(2u8.into());
    call.alpha("0.5".parse().unwrap()).run(&Cpu::new()).unwrap();
    assert_eq!(c, [6.5]);
}
