//! Views to and from those of `ndarray`, `nalgebra` and `faer`. `.ci/asan` runs these under AddressSanitizer.

use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut, Dyn, Matrix2x3, ViewStorageMut};
use ndarray::prelude::*;
use ndarray::{AxisDescription, Slice};
use oxgemm::*;
use oxgemm_cases::config;
use proptest::collection::{SizeRange, vec};
use proptest::prelude::*;
use proptest::sample::select;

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
fn ndarray_vectors_are_rows_and_scalars_have_one_element() {
    let (a, x, mut y) = (array![[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]], array![1.0f32, 0.0, -2.0], Array1::zeros(2));
    gemm(1.0, (&a).into(), MatRef::from(&x).t(), 0.0, MatMut::<f32>::from(&mut y).t()).unwrap();
    let mut dot = arr0(0.0f32);
    gemm(1.0, y.view().into(), MatRef::from(&y).t(), 0.0, (&mut dot).into()).unwrap();
    assert_eq!((&y, &dot), (&a.dot(&x), &arr0(89.0)));

    let (row, matrix) = (MatRef::from(x.slice(s![..;-1])), MatRef::from(&a));
    assert_eq!([row, row.t()].map(|line| ArrayView1::try_from(line).unwrap().to_vec()), [[-2.0, 0.0, 1.0]; 2]);
    assert_eq!(ArrayViewMut0::try_from(MatMut::from(&mut dot)).unwrap(), arr0(89.0));
    assert_refused(ArrayView1::try_from(matrix), ErrorKind::Mismatch, "more axes than an array of 1");
    assert_refused(ArrayView0::try_from(row), ErrorKind::Mismatch, "more axes than an array of 0");
    assert_refused(ArrayView1::try_from(matrix.submatrix(..0, ..).unwrap()), ErrorKind::Mismatch, "0×3");
}

#[test]
fn every_form_of_array_converts_in_every_dimension() {
    macro_rules! check {
        ($($shape:expr),*) => {$(
            let (a, mut c) = (Array::from_elem($shape, 1.0f32), Array::from_elem($shape, 0.0f32).into_shared());
            let shared = c.clone();
            let add = |a, c: MatMut<'_, f32>| Geam::update(a, c).run(&Cpu::new()).unwrap();
            add((&a).try_into().unwrap(), (&mut c).try_into().unwrap());
            add((&*a).try_into().unwrap(), (&mut *c).try_into().unwrap());
            add(a.view().try_into().unwrap(), c.view_mut().try_into().unwrap());
            assert_eq!((c.sum(), shared.sum()), (3.0 * a.sum(), 0.0));
        )*};
    }
    check!((), 2, (2, 3), (2, 3, 4), [2; 4], [2; 5], [2; 6], vec![], vec![3], vec![2; 8]);
}

#[test]
fn ndarray_batch_axes_merge_only_where_they_must() {
    let array = Array6::<f32>::zeros((2, 3, 4, 5, 2, 2));
    let five = MatRef::from(array.index_axis(Axis(0), 0));
    assert_eq!(ArrayViewD::try_from(five).unwrap().shape(), [3, 4, 5, 2, 2]);
    assert_eq!(ArrayView6::try_from(five).unwrap().shape(), [1, 3, 4, 5, 2, 2]);
    assert_eq!(ArrayView4::try_from(five).unwrap().shape(), [1, 60, 2, 2]);
    assert_eq!(ArrayViewD::try_from(MatRef::try_from(&array).unwrap()).unwrap().shape(), [120, 2, 2]);
    let uneven = array.slice(s![.., ..2, ..3, ..4, .., ..]);
    assert_refused(MatRef::try_from(uneven), ErrorKind::TooLarge, "more than 3 batch axes");
    assert!(MatRef::try_from(uneven.slice(s![.., ..1, .., .., .., ..])).is_ok());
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

#[test]
fn nalgebra_is_given_no_repeated_row() {
    let row = vec![1.0f32, 2.0, 3.0];
    let repeated = MatRef::new(&row, Layout::strided(2, 3, 0, 1)).unwrap();
    let sum = DMatrixView::<_, Dyn, Dyn>::try_from(repeated).map(|view| view.iter().sum::<f32>());
    assert_refused(sum, ErrorKind::InvalidArgument, "row stride of zero");
    assert_eq!(DMatrixView::<_, Dyn, Dyn>::try_from(repeated.t()).unwrap().iter().sum::<f32>(), 12.0);
}

/// Asserts that no call, and no other crate, can write `c`.
#[track_caller]
fn assert_unwritable(mut c: MatMut<'_, f32>) {
    fn refused<T>(result: Result<T, Error>) {
        assert_refused(result, ErrorKind::Overlap, "a place of its own");
    }
    let ones = |rows, cols| MatRef::new(&[1.0f32], Layout::strided(rows, cols, 0, 0)).unwrap();
    let (a, b) = (ones(c.rows(), 2), ones(2, c.cols()));
    refused(gemm(1.0, a, b, 0.0, c.reborrow()));
    refused(Gemm::new(b.t(), a.t(), c.reborrow().t()).run(&Cpu::new()));
    refused(Gemm::new(a, b, c.reborrow()).plan(&Cpu::new()));
    refused(Geam::scale(c.reborrow()).beta(2.0).run(&Cpu::new()));
    refused(MatMut::from_views(&mut [c.reborrow()]));
    refused(faer::MatMut::try_from(c.reborrow()));
    refused(DMatrixViewMut::<_, Dyn, Dyn>::try_from(c.reborrow()));
    refused(ArrayViewMut2::try_from(c));
}

#[test]
fn a_faer_view_whose_elements_coincide_is_not_written() {
    let mut data = vec![0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0];
    // faer 0.24.4 checks these strides as (2, 1), and then uses (1, 2).
    let theirs = faer::MatMut::from_row_major_slice_with_stride_mut(&mut data, 3, 2, 2);
    if theirs.row_stride() == 1 {
        let mut c = MatMut::from(theirs);
        assert_eq!(read(c.as_ref(), 1), [0.0, 2.0, 1.0, 3.0, 2.0, 4.0]);
        assert_unwritable(c.reborrow());
        // Neither column overlaps itself, but each overlaps the other.
        <[_; 2]>::from(c.split_at_col(1).unwrap()).into_iter().for_each(assert_unwritable);
    }
    for stride in [1 << 62, 1 << 63] {
        let theirs = faer::MatMut::from_row_major_slice_with_stride_mut(&mut data, 1, 3, stride);
        if theirs.row_stride() == 1 {
            assert_unwritable(theirs.into());
        }
    }
    assert_eq!(data, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

/// The lengths and strides of a view, outermost first. The last two are the matrix.
#[derive(Clone, Debug)]
struct Axes(Vec<(usize, isize)>);

/// Any `count` axes. Strides that lead to no element may be extreme.
fn axes(count: impl Into<SizeRange>) -> impl Strategy<Value = Axes> {
    let len = prop_oneof![1 => Just(0), 3 => Just(1), 10 => 2..5usize];
    let stride =
        prop_oneof![4 => -6..7isize, 2 => 0..2isize, 4 => -20..60isize, 1 => select(&[isize::MIN, isize::MAX])];
    vec((len, stride), count).prop_map(|mut axes| {
        if axes.iter().all(|axis| axis.0 > 0) {
            axes.iter_mut().filter(|axis| axis.0 > 1).for_each(|axis| axis.1 %= 64);
        }
        Axes(axes)
    })
}

impl Axes {
    fn lens(&self) -> Vec<usize> {
        self.0.iter().map(|axis| axis.0).collect()
    }

    /// Where each element lies in the [buffer](Self::buffer), in row-major order.
    fn indices(&self) -> Vec<usize> {
        if self.lens().contains(&0) {
            return Vec::new();
        }
        let offsets = self.0.iter().fold(vec![0], |offsets, &(len, stride)| {
            offsets.into_iter().flat_map(|offset| (0..len as isize).map(move |i| offset + i * stride)).collect()
        });
        let lowest = *offsets.iter().min().unwrap();
        offsets.into_iter().map(|offset| offset.abs_diff(lowest)).collect()
    }

    /// Memory that ends at the outermost elements, so that the sanitizer sees any step beyond. Each holds its index.
    fn buffer(&self) -> Box<[f32]> {
        (0..self.indices().into_iter().max().map_or(0, |last| last + 1)).map(|index| index as f32).collect()
    }

    fn values(&self) -> Vec<f32> {
        self.indices().into_iter().map(|index| index as f32).collect()
    }

    /// The buffer with every element of the view set to `value`.
    fn filled(&self, value: f32) -> Box<[f32]> {
        let mut buffer = self.buffer();
        self.indices().into_iter().for_each(|index| buffer[index] = value);
        buffer
    }

    fn layout(&self) -> Layout {
        let [ref batch @ .., rows, cols] = self.0[..] else { panic!("a layout has two axes or more") };
        let matrix = Layout::strided(rows.0, cols.0, rows.1, cols.1);
        let first = self.indices().first().copied().unwrap_or(0);
        batch.iter().rfold(matrix, |layout, &(len, stride)| layout.batch(len, stride)).with_offset(first)
    }
}

/// The elements of so many `entries` of `view`, in row-major order.
fn read(view: MatRef<'_, f32>, entries: usize) -> Vec<f32> {
    let size = view.rows() * view.cols();
    let (mut copy, dense) = (vec![f32::NAN; entries * size], Layout::row_major(view.rows(), view.cols()));
    Geam::copy(view, MatMut::new(&mut copy, dense.batch(entries, size as isize)).unwrap()).run(&Cpu::new()).unwrap();
    copy
}

/// Sets every element of `c` to `value`, with a product.
fn fill(c: MatMut<'_, f32>, value: f32) {
    let ones = |rows, cols| MatRef::new(&[1.0f32], Layout::strided(rows, cols, 0, 0)).unwrap();
    gemm(value, ones(c.rows(), 1), ones(1, c.cols()), 0.0, c).unwrap();
}

fn check_nalgebra(axes: &Axes) {
    let (mut buffer, values, [rows, cols]) = (axes.buffer(), axes.values(), [axes.0[0], axes.0[1]]);
    let has_no_view = !values.is_empty() && ((rows.0 > 1 && rows.1 <= 0) || (cols.0 > 1 && cols.1 < 0));
    let Ok(view) = DMatrixView::<_, Dyn, Dyn>::try_from(MatRef::new(&buffer[..], axes.layout()).unwrap()) else {
        return assert!(has_no_view);
    };
    let expected = DMatrix::from_row_slice(rows.0, cols.0, &values);
    assert_eq!(view.clone_owned(), expected);
    assert!(view.iter().rev().eq(expected.iter().rev()));
    assert!(view.row_iter().zip(expected.row_iter()).all(|(row, expected)| row.iter().eq(expected.iter())));
    assert!(view.column_iter().zip(expected.column_iter()).all(|(column, expected)| column.sum() == expected.sum()));
    assert_eq!((view + view, view.transpose()), (&expected * 2.0, expected.transpose()));
    assert_eq!(view.tr_mul(&view), expected.tr_mul(&expected));
    assert_eq!(expected.transpose() * view, expected.transpose() * &expected);
    // With another row stride this product overruns, as it does for nalgebra's own `rows_with_step`.
    if view.strides().0 <= 1 {
        assert_eq!(view * expected.transpose(), &expected * expected.transpose());
    }
    assert_eq!([read(view.into(), 1), read((&view).into(), 1)], [&values[..]; 2]);

    let Ok(ours) = MatMut::new(&mut buffer[..], axes.layout()) else { return };
    let mut view = DMatrixViewMut::<_, Dyn, Dyn>::try_from(ours).unwrap();
    view += &expected;
    view.iter_mut().rev().for_each(|element| *element += 1.0);
    assert_eq!(view, (expected * 2.0).add_scalar(1.0));
    fill((&mut view).into(), -1.0);
    assert!(view.iter().all(|&element| element == -1.0));
    view.fill(-2.0);
    Geam::scale(view.into()).beta(2.0).run(&Cpu::new()).unwrap();
    assert_eq!(buffer, axes.filled(-4.0));
}

fn check_faer(axes: &Axes) {
    let (mut buffer, values, [rows, cols]) = (axes.buffer(), axes.values(), [axes.0[0].0, axes.0[1].0]);
    let view = faer::MatRef::try_from(MatRef::new(&buffer[..], axes.layout()).unwrap()).unwrap();
    let expected = faer::MatRef::from_row_major_slice(&values, rows, cols);
    assert_eq!(view.to_owned(), expected);
    assert_eq!(view.reverse_rows_and_cols(), expected.reverse_rows_and_cols());
    assert!(view.row_iter().rev().flat_map(|row| row.iter().rev()).eq(values.iter().rev()));
    assert!(view.diagonal().column_vector().iter().eq(expected.diagonal().column_vector().iter()));
    assert_eq!(view.sum(), values.iter().sum());
    assert_eq!(view * view.transpose(), expected * expected.transpose());
    assert_eq!([read(view.into(), 1), read((&view.to_owned()).into(), 1)], [&values[..]; 2]);

    let Ok(ours) = MatMut::new(&mut buffer[..], axes.layout()) else { return };
    let mut view = faer::MatMut::try_from(ours).unwrap();
    let identity = faer::Mat::<f32>::identity(cols, cols);
    faer::linalg::matmul::matmul(&mut view, faer::Accum::Add, expected, identity, 1.0, faer::Par::Seq);
    assert_eq!(view, expected + expected);
    fill(view.as_mut().reverse_rows_mut().transpose_mut().into(), -1.0);
    assert_eq!(view.sum(), -(values.len() as f32));
    view.fill(-2.0);
    assert_eq!(buffer, axes.filled(-2.0));
}

/// `axes` must be as many as a `D` has.
fn check_ndarray<D: Dimension>(axes: &Axes)
where
    for<'a> ArrayView<'a, f32, D>: Into<MatRef<'a, f32>>,
    for<'a> ArrayViewMut<'a, f32, D>: Into<MatMut<'a, f32>>,
{
    let (mut buffer, values, lens) = (axes.buffer(), axes.values(), axes.lens());
    let view = ArrayView::<_, D>::try_from(MatRef::new(&buffer[..], axes.layout()).unwrap()).unwrap();
    assert_eq!(view.shape(), lens);
    assert!(view.iter().eq(&values) && view.to_owned().iter().eq(&values));
    assert!(view.slice_each_axis(|_| Slice::new(0, None, -1)).iter().eq(values.iter().rev()));
    assert!(view.as_slice().is_none_or(|slice| slice == values));
    assert_eq!(view.sum(), values.iter().sum());
    if let Ok(matrix) = view.clone().into_dimensionality::<Ix2>() {
        let expected = ArrayView2::from_shape(matrix.dim(), &values).unwrap();
        assert_eq!(matrix.dot(&matrix.t()), expected.dot(&expected.t()));
    }
    assert_eq!(read(view.into(), lens.iter().rev().skip(2).product()), values);

    let Ok(ours) = MatMut::new(&mut buffer[..], axes.layout()) else { return };
    let mut view = match ArrayViewMut::<_, D>::try_from(ours) {
        Ok(view) => view,
        refusal => {
            let sizes: Vec<_> = axes.0.iter().map(|axis| if axis.0 > 1 { axis.1.unsigned_abs() } else { 0 }).collect();
            assert!(ArrayViewMut::from_shape(lens.strides(sizes), &mut axes.buffer()).is_err());
            return assert_refused(refusal, ErrorKind::InvalidArgument, "interleave");
        }
    };
    fill(view.view_mut().reversed_axes().into(), -1.0);
    assert!(view.iter_mut().all(|element| *element == -1.0));
    view.fill(-2.0);
    assert_eq!(buffer, axes.filled(-2.0));
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn nalgebra_works_on_every_view_that_it_is_given(axes in axes(2)) {
        check_nalgebra(&axes);
    }

    #[test]
    fn faer_works_on_every_view(axes in axes(2)) {
        check_faer(&axes);
    }

    #[test]
    fn ndarray_works_on_every_view_that_it_is_given(axes in axes(2..=5)) {
        [check_ndarray::<Ix2>, check_ndarray::<Ix3>, check_ndarray::<Ix4>, check_ndarray::<Ix5>][axes.0.len() - 2](&axes);
    }

    #[test]
    fn ndarray_axes_of_any_number_keep_their_order(
        axes in vec((1..4usize, prop_oneof![4 => Just(1), 1 => Just(-1), 1 => -2..3isize]), 0..8),
    ) {
        let mut array = ArrayD::from_elem(axes.iter().map(|axis| axis.0).collect::<Vec<_>>(), 0.0f32);
        array.iter_mut().zip(0u16..).for_each(|(element, index)| *element = index.into());
        let slice = |axis: AxisDescription| match axes[axis.axis.index()].1 {
            0 => Slice::from(1..),
            step => Slice::new(0, None, step),
        };
        let mut part = array.slice_each_axis_mut(slice);
        let (values, entries) = (part.iter().copied().collect::<Vec<_>>(), part.shape().iter().rev().skip(2).product());
        match MatRef::try_from(&part) {
            Ok(ours) => {
                prop_assert_eq!(&read(ours, entries), &values);
                prop_assert!(ArrayViewD::try_from(ours).unwrap().iter().eq(&values));
                prop_assert!(ArrayView6::try_from(ours).unwrap().iter().eq(&values));
                prop_assert!(ArrayView4::try_from(ours).ok().is_none_or(|view| view.iter().eq(&values)));
                fill((&mut part).try_into().unwrap(), -1.0);
                prop_assert!(part.iter().all(|&element| element == -1.0));
                prop_assert_eq!(array.iter().filter(|&&element| element == -1.0).count(), values.len());
            }
            refusal => {
                assert_refused(refusal, ErrorKind::TooLarge, "batch axes");
                prop_assert!(part.shape().iter().rev().skip(2).filter(|&&len| len > 1).count() > 3);
                prop_assert!(MatRef::try_from(&part.as_standard_layout()).is_ok());
            }
        }
    }

    #[test]
    fn a_mutable_nalgebra_view_is_written_unless_its_elements_coincide(axes in axes(2)) {
        let axes = Axes(axes.0.into_iter().map(|(len, stride)| (len, stride & 7)).collect());
        let (mut buffer, [rows, cols]) = (axes.buffer(), [axes.0[0], axes.0[1]]);
        let (shape, strides) = ((Dyn(rows.0), Dyn(cols.0)), (Dyn(rows.1 as usize), Dyn(cols.1 as usize)));
        // SAFETY: the buffer holds every element. Safe code gets a stride of zero where a step wraps, in a release build.
        let theirs = unsafe { ViewStorageMut::from_raw_parts(buffer.as_mut_ptr(), shape, strides) };
        let ours = MatMut::from(DMatrixViewMut::<_, Dyn, Dyn>::from_data(theirs));
        if MatMut::new(&mut axes.buffer()[..], axes.layout()).is_ok() {
            fill(ours, -1.0);
            prop_assert_eq!(buffer, axes.filled(-1.0));
        } else {
            assert_unwritable(ours);
            prop_assert_eq!(buffer, axes.buffer());
        }
    }
}
