//! Views to and from those of `ndarray`, `nalgebra` and `faer`.

use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut, Dyn, Matrix2x3};
use ndarray::{Array, Array3, ArrayView2, ArrayView3, ArrayViewMut2, ArrayViewMut3, Axis, s};
use oxgemm::*;
use oxgemm_tests::config;
use proptest::prelude::*;

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("it should be refused");
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn ndarray_batches_with_any_strides_are_multiplied_in_place() {
    let whole = Array3::from_shape_fn((4, 9, 7), |(entry, i, j)| (entry * 63 + i * 7 + j) as f64);
    let (a, b) = (whole.slice(s![..;-2, 1..;3, ..]), whole.slice(s![0, ..7;-1, ..;2]));
    let mut c = Array3::from_elem((4, 6, 2), -1.0);
    let part = c.slice_mut(s![.., ..;-2, ..]).permuted_axes([2, 1, 0]);
    gemm(1.0, a.into(), b.into(), 0.0, part.into()).unwrap();
    for (entry, a) in a.outer_iter().enumerate() {
        assert_eq!(c.slice(s![.., ..;-2, entry]).t(), a.dot(&b));
    }
    assert!(c.slice(s![.., ..;2, ..]).iter().all(|&gap| gap == -1.0));

    let (row, mut sum) = (Array::from(vec![1.0f32, 2.0]), Array::from_elem((3, 2), 1.0f32));
    Geam::update(row.broadcast((3, 2)).unwrap().into(), (&mut sum).into()).run(&Cpu::new()).unwrap();
    assert_eq!(ArrayView2::try_from(MatRef::from(&sum)).unwrap().sum_axis(Axis(0)).to_vec(), [6.0, 9.0]);
}

#[test]
fn nalgebra_matrices_and_views_are_multiplied_in_place() {
    let (fixed, whole) =
        (Matrix2x3::new(1.0, 2.0, 3.0, 4.0, 5.0, 6.0), DMatrix::from_fn(7, 9, |i, j| (9 * i + j) as f32));
    let (b, mut c) = (whole.view_with_steps((1, 0), (3, 4), (1, 1)), DMatrix::from_element(3, 4, 1.0));
    gemm(1.0, (&fixed).into(), b.into(), 1.0, c.rows_with_step_mut(0, 2, 1).into()).unwrap();
    Geam::scale((&mut c).into()).beta(2.0).run(&Cpu::new()).unwrap();
    assert_eq!(c.rows_with_step(0, 2, 1), (fixed * b).add_scalar(1.0) * 2.0);
    assert!(c.row(1).iter().all(|&gap| gap == 2.0));
}

#[test]
fn faer_views_keep_their_direction_and_conjugation() {
    let a = faer::Mat::from_fn(3, 2, |i, j| c64::new(i as f64, (1 + j) as f64));
    let mut c = faer::Mat::from_fn(2, 2, |_, _| c64::ZERO);
    gemm(c64::ONE, a.adjoint().into(), (&a).into(), c64::ZERO, c.as_mut().reverse_rows_mut().into()).unwrap();
    Geam::scale((&mut c).into()).beta(c64::I).run(&Cpu::new()).unwrap();
    for (i, j) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        assert_eq!(c[(1 - i, j)], c64::I * (0..3).map(|l| a[(l, i)].conj() * a[(l, j)]).sum::<c64>());
    }
}

#[test]
fn what_another_crate_cannot_view_is_refused() {
    let (mut data, cell) = ([c32::ONE; 24], Layout::row_major(2, 2));
    let view = |layout| MatRef::new(&data, layout).unwrap();
    assert_refused(ArrayView2::try_from(view(cell).h()), ErrorKind::InvalidArgument, "conjugated");
    assert_refused(faer::MatRef::try_from(view(cell.batch(2, 4))), ErrorKind::Mismatch, "a batch of 2");
    assert_refused(ArrayView3::try_from(view(cell.batch(2, 4).batch(2, 9))), ErrorKind::InvalidArgument, "unevenly");
    assert_eq!(ArrayView3::try_from(view(cell.batch(2, 4).batch(3, 8))).unwrap().dim(), (6, 2, 2));
    let listed = MatRef::at_offsets(&data, cell, &[0, 9]).unwrap();
    assert_refused(ArrayView3::try_from(listed), ErrorKind::InvalidArgument, "a list");
    assert_refused(ArrayView2::try_from(view(Layout::strided(1 << 40, 1 << 40, 0, 0))), ErrorKind::TooLarge, "count");
    let backward = view(Layout::strided(2, 2, -2, 1).with_offset(2));
    assert_refused(DMatrixView::<_, Dyn, Dyn>::try_from(backward), ErrorKind::InvalidArgument, "negative");
    let interleaved = MatMut::new(&mut data, Layout::strided(3, 3, 3, 4)).unwrap();
    assert_refused(ArrayViewMut2::try_from(interleaved), ErrorKind::InvalidArgument, "interleave");
}

proptest! {
    #![proptest_config(config(5000))]

    #[test]
    fn every_crate_finds_each_element_where_it_is(lens in [0..4usize, 0..4usize, 0..4usize], strides in [-12..13isize, -12..13isize, -12..13isize]) {
        let mut data: Vec<f32> = (0..200u8).map(f32::from).collect();
        let matrix = Layout::strided(lens[1], lens[2], strides[1], strides[2]).with_offset(100);
        let at = |(entry, i, j): (usize, usize, usize)| (100 + [entry, i, j].iter().zip(strides).map(|(&i, step)| i as isize * step).sum::<isize>()) as f32;
        let expected = Array3::from_shape_fn([1, lens[1], lens[2]], at).remove_axis(Axis(0));
        let holds = |get: &dyn Fn((usize, usize)) -> f32| expected.indexed_iter().all(|(place, &value)| get(place) == value);

        let batch = ArrayView3::try_from(MatRef::new(&data, matrix.batch(lens[0], strides[0])).unwrap()).unwrap();
        prop_assert_eq!(ArrayView3::try_from(MatRef::from(batch)).unwrap(), Array3::from_shape_fn(lens, at));
        let ours = MatRef::new(&data, matrix).unwrap();
        prop_assert_eq!(ArrayView2::try_from(ours).unwrap(), &expected);
        let faer = faer::MatRef::try_from(ours).unwrap();
        prop_assert!(faer.shape() == expected.dim() && holds(&|place| faer[place]));
        match DMatrixView::<_, Dyn, Dyn>::try_from(ours) {
            Ok(view) => prop_assert!(view.shape() == expected.dim() && holds(&|place| view[place])),
            Err(_) => prop_assert!(strides[1] < 0 || strides[2] < 0),
        }

        if let Ok(mut ours) = MatMut::new(&mut data, matrix) {
            let faer = faer::MatMut::try_from(ours.reborrow()).unwrap();
            prop_assert!(holds(&|place| faer[place]));
            prop_assert!(DMatrixViewMut::<_, Dyn, Dyn>::try_from(ours).ok().is_none_or(|view| holds(&|place| view[place])));
        }
        if let Ok(view) = MatMut::new(&mut data, matrix.batch(lens[0], strides[0])).and_then(ArrayViewMut3::try_from) {
            prop_assert_eq!(view, Array3::from_shape_fn(lens, at));
        }
    }
}
