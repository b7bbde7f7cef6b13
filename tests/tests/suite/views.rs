//! Making views, and which layouts are refused.

use std::collections::HashSet;

use oxgemm::*;
use oxgemm_cases::config;
use proptest::prelude::*;

fn contents<T: Element>(view: MatRef<'_, T>) -> Vec<T> {
    let mut copy = vec![T::default(); view.rows() * view.cols()];
    let layout = Layout::row_major(view.rows(), view.cols());
    Geam::copy(view, MatMut::new(&mut copy, layout).unwrap()).run(&Cpu::new()).unwrap();
    copy
}

#[test]
fn transposes_conjugates_and_parts() {
    let data: Vec<c32> = (0..6u8).map(|i| c32::new(i.into(), 1.0)).collect();
    let a = MatRef::new(&data, Layout::row_major(2, 3)).unwrap();
    assert_eq!((a.t().rows(), a.t().cols()), (3, 2));
    assert_eq!(contents(a.h()), [0, 3, 1, 4, 2, 5].map(|i| data[i].conj()));
    assert_eq!(contents(a.conj().conj()), data);
    assert_eq!(contents(a.submatrix(1.., 1..=2).unwrap()), [data[4], data[5]]);
    assert_eq!(contents(a.submatrix(2..2, 3..).unwrap()), []);
    let reversed = MatRef::new(&data, Layout::strided(2, 3, -3, -1).with_offset(5)).unwrap();
    assert_eq!(contents(reversed.submatrix(1..2, ..2).unwrap()), [data[2], data[1]]);
}

#[test]
fn one_buffer_splits_into_inputs_and_an_output() {
    let mut data = [1.0f64, 2.0, 0.0, 3.0, 4.0, 0.0, 5.0, 6.0, 0.0];
    let mut whole = MatMut::new(&mut data, Layout::row_major(3, 3)).unwrap();
    let (left, right) = whole.reborrow().split_at_col(2).unwrap();
    let first_row = left.as_ref().submatrix(..1, ..).unwrap();
    Gemm::new(first_row, left.as_ref().t(), right.t()).run(&Cpu::new()).unwrap();
    assert_eq!(contents(whole.split_at_row(1).unwrap().1.as_ref()), [3.0, 4.0, 11.0, 5.0, 6.0, 17.0]);
}

#[test]
fn every_kind_of_host_storage_lends_itself() {
    let layout = Layout::row_major(1, 2);
    let (mut array, mut vector, mut boxed) = ([1.0f32, 2.0], vec![1.0f32, 2.0], Box::<[f32]>::from([1.0, 2.0]));
    let (slice, shared): (&[f32], std::sync::Arc<[f32]>) = (&array, array.into());
    let views = [
        MatRef::new(slice, layout),
        MatRef::new(&slice, layout),
        MatRef::new(&shared, layout),
        MatRef::new(&boxed, layout),
    ];
    assert!(views.into_iter().all(|view| contents(view.unwrap()) == [1.0, 2.0]));
    assert!(MatMut::new(&mut array, layout).is_ok() && MatMut::new(&mut &mut vector[..], layout).is_ok());
    assert!(MatMut::new(&mut boxed, layout).is_ok());
}

#[test]
fn a_raw_view_may_reach_below_its_pointer() {
    let data = [1.0f32, 2.0, 3.0];
    // SAFETY: the three elements are the array's.
    let view = unsafe { MatRef::from_raw_parts(data.as_ptr().add(2), Layout::strided(1, 3, 0, -1)) };
    assert_eq!(contents(view.unwrap()), [3.0, 2.0, 1.0]);
}

#[test]
fn what_can_cross_threads() {
    fn crosses<T: Send + Sync>() {}
    crosses::<(Cpu, Auto, Error, Plan, Box<dyn Device>, MatRef<'_, f16>, MatMut<'_, c64, OnGpu>, Gemm<'_, bf16, f32>)>(
    );
    #[cfg(feature = "gpu")]
    crosses::<(Gpu, GpuBuffer<f32>, Box<dyn Device<OnGpu>>)>();
    assert_eq!((f16::scalar(0.5), c64::scalar(2.0)), (0.5f32, c64::new(2.0, 0.0)));
}

#[test]
fn huge_interleaved_layouts_are_settled_without_visiting_their_elements() {
    // SAFETY: the view is never used.
    let accepts = |layout| unsafe { MatMut::<f16, _>::from_device_ptr(256, layout) }.is_ok();
    let side = 1 << 28;
    assert!(accepts(Layout::strided(side, side, side as isize + 1, side as isize)));
    assert!(!accepts(Layout::strided(side + 1, side + 2, side as isize + 1, side as isize)));
    assert!(accepts(Layout::strided(side, side, 2 * side as isize + 2, 2 * side as isize).batch(2, 1)));
    assert!(!accepts(Layout::strided(side, side, 2 * side as isize + 2, 2 * side as isize).batch(3, 1)));
}

#[test]
fn many_interleaved_tiles_are_checked_and_the_culprits_named() {
    let (mut data, tile) = (vec![0.0f32; 2000 * 2000], Layout::strided(4, 4, 2000, 1));
    let mut offsets: Vec<usize> = (0..250_000).map(|i| i / 500 * 8000 + i % 500 * 4).collect();
    assert!(MatMut::at_offsets(&mut data, tile, &offsets).is_ok());
    offsets[123_456] += 2000;
    let error = MatMut::at_offsets(&mut data, tile, &offsets).unwrap_err();
    assert!(error.to_string().starts_with("entries 123456 and 123956 of the list"), "{error}");
}

pub fn layout_of(axes: &[(usize, isize)], offset: usize) -> Layout {
    let matrix = Layout::strided(axes[0].0, axes[1].0, axes[0].1, axes[1].1).with_offset(offset);
    axes[2..].iter().fold(matrix, |layout, &(count, stride)| layout.batch(count, stride))
}

proptest! {
    #![proptest_config(config(20_000))]

    #[test]
    fn layouts_are_refused_exactly_when_elements_stray_or_coincide(
        axes in prop::collection::vec((1..6usize, prop_oneof![-9..10isize, -99..100isize]), 2..=5),
        offset in 0..600usize,
        list in prop::option::of(prop::collection::vec(0..200usize, 0..5)),
    ) {
        let starts = list.clone().unwrap_or(vec![0]).into_iter().map(|start| (start + offset) as isize).collect();
        let indices = axes.iter().fold(starts, |indices: Vec<isize>, &(len, stride)| {
            indices.iter().flat_map(|index| (0..len as isize).map(move |i| index + i * stride)).collect()
        });
        let stray = indices.iter().any(|index| !(0..1200).contains(index)).then_some(ErrorKind::OutOfBounds);
        let coincide = (indices.iter().collect::<HashSet<_>>().len() < indices.len()).then_some(ErrorKind::Overlap);

        let (mut data, layout) = ([0.0f32; 1200], layout_of(&axes, offset));
        let (shared, exclusive) = match &list {
            Some(list) => (MatRef::at_offsets(&data, layout, list).err(), MatMut::at_offsets(&mut data, layout, list).err()),
            None => (MatRef::new(&data, layout).err(), MatMut::new(&mut data, layout).err()),
        };
        prop_assert_eq!(shared.map(|error| error.kind()), stray);
        prop_assert_eq!(exclusive.map(|error| error.kind()), stray.or(coincide));
    }
}
