//! The 8-bit types, and `Quantize`.

use oxgemm::{Cpu, ErrorKind, Layout, MatMut, MatRef, Quantize, f8e4m3, f8e5m2};
use oxgemm_cases::strategies::quantize_cases;
use oxgemm_cases::{Placement, QuantizeCase, check_quantizing, on_every_device};
use oxgemm_core::ElementType::{Bf16, F8E4M3};

on_every_device! {
    fn any_blocks_and_strides(target) {
        check_quantizing(quantize_cases([200, 300]), 300, target);
        check_quantizing(quantize_cases([700, 40]), 40, target);
        check_quantizing(quantize_cases([9, 20_000]), 40, target);
    }

    fn the_usual_blocks_of_a_large_matrix(target) {
        for block in [[1, 128], [128, 128], [1, 4096], [520, 1], [520, 4096]] {
            let placements = [Placement::DENSE; 3];
            QuantizeCase { types: [Bf16, F8E4M3], shape: [520, 4096], block, batch: [1; 3], placements, seed: 2 }.verify(target).unwrap();
        }
    }
}

/// `make_fp8.py` wrote it with `ml_dtypes`.
const CONVERSIONS: &str = include_str!("../fixtures/fp8.csv");

fn agrees_with_ml_dtypes(name: &str, to_f32: impl Fn(u8) -> f32, from_f32: impl Fn(f32) -> u8) {
    let rows = CONVERSIONS.lines().filter_map(|row| row.strip_prefix(name)?.strip_prefix(','));
    let rows = Vec::from_iter(
        rows.map(|row| Vec::from_iter(row.split(',').map(|word| u32::from_str_radix(word, 16).unwrap()))),
    );
    assert_eq!(rows.len(), 256);
    for row in rows {
        let [byte, value, tie, below, at, above] = row[..] else { panic!("{row:?}") };
        let (found, value) = (to_f32(byte as u8), f32::from_bits(value));
        assert!(
            found.to_bits() == value.to_bits() || (found.is_nan() && value.is_nan()),
            "{name} {byte:#x} is {found}"
        );
        assert!(
            from_f32(value) == byte as u8 || (value.is_nan() && to_f32(from_f32(value)).is_nan()),
            "{name} of {value}"
        );
        let rounded = [tie - 1, tie, tie + 1].map(|bits| u32::from(from_f32(f32::from_bits(bits))));
        assert_eq!(rounded, [below, at, above], "{name} around {}", f32::from_bits(tie));
    }
}

#[test]
fn all_256_values_and_the_ties_between_them_convert_as_in_ml_dtypes() {
    agrees_with_ml_dtypes("e4m3", |bits| f8e4m3::from_bits(bits).to_f32(), |value| f8e4m3::from_f32(value).to_bits());
    agrees_with_ml_dtypes("e5m2", |bits| f8e5m2::from_bits(bits).to_f32(), |value| f8e5m2::from_f32(value).to_bits());
    assert!(f8e4m3::from_f32(f32::INFINITY).is_nan() && f8e5m2::from_f32(f32::MIN).to_f32() == f32::NEG_INFINITY);
    assert!(f8e4m3::NAN != f8e4m3::NAN && f8e4m3::from_f32(-0.0) == f8e4m3::ZERO && f8e5m2::MIN < f8e5m2::ONE);
    assert_eq!(format!("{} {:?}", f8e4m3::MAX, f8e5m2::MAX), "448 57344.0");
}

#[test]
fn a_refusal_names_its_cause_and_writes_nothing() {
    let (x, mut values, mut scales) = ([1.0f32; 48], [7i8; 48], [7.0; 48]);
    let of = Layout::row_major;
    for (values_at, scales_at, block, kind, words) in [
        (of(4, 6), of(4, 1), [1, 0], ErrorKind::InvalidArgument, "block size is 1×0"),
        (of(4, 6), of(4, 1), [1, 4], ErrorKind::Mismatch, "scales are 4×1, but 4×6 values in blocks of 1×4 need 4×2"),
        (of(6, 4), of(6, 1), [1, 6], ErrorKind::Mismatch, "x is 4×6 but the values are 6×4"),
        (of(4, 6).batch(2, 24), of(4, 1), [1, 6], ErrorKind::Mismatch, "the values 2 and the scales 1"),
    ] {
        let outputs = (MatMut::new(&mut values, values_at).unwrap(), MatMut::new(&mut scales, scales_at).unwrap());
        let why = Quantize::new(MatRef::new(&x, of(4, 6)).unwrap(), outputs.0, outputs.1, block)
            .run(&Cpu::new())
            .unwrap_err();
        assert!(why.kind() == kind && why.to_string().contains(words), "{why}");
    }
    assert_eq!((values, scales), ([7; 48], [7.0; 48]));
}
