//! Lists of views, arrays of pointers and stored scalars: what is refused, and what must not be waited for.

use oxgemm::*;

use crate::refusals::assert_refused;

const PAIR: Layout = Layout::row_major(1, 2);

#[test]
fn views_in_separate_buffers_make_a_batch_that_can_be_cut_and_transposed() {
    let (x, y, square) = ([1.0f64, 2.0, 3.0, 4.0], vec![5.0, 6.0, 7.0, 8.0], Layout::row_major(2, 2));
    let views = [MatRef::new(&y, square).unwrap(), MatRef::new(&x, square).unwrap()];
    let second_columns = MatRef::from_views(&views).unwrap().submatrix(.., 1..).unwrap().t();
    let mut c = [0.0; 4];
    Geam::copy(second_columns, MatMut::new(&mut c, PAIR.batch(2, 2)).unwrap()).run(&Cpu::new()).unwrap();
    assert_eq!(c, [6.0, 8.0, 2.0, 4.0]);
}

#[test]
fn complex_views_may_lie_half_an_element_apart() {
    let (parts, mut c) = ([1.0f32, 2.0, 3.0], [c32::ZERO; 2]);
    // SAFETY: each view is two parts of the array.
    let views =
        [0, 1].map(|i| unsafe { MatRef::<c32>::from_raw_parts(parts[i..].as_ptr().cast(), Layout::row_major(1, 1)) });
    let views = views.map(Result::unwrap);
    let out = MatMut::new(&mut c, Layout::row_major(1, 1).batch(2, 1)).unwrap();
    Geam::copy(MatRef::from_views(&views).unwrap(), out).run(&Cpu::new()).unwrap();
    assert_eq!(c, [c32::new(1.0, 2.0), c32::new(2.0, 3.0)]);
}

#[test]
fn views_that_differ_are_refused_by_their_entry() {
    let data = [c32::ONE; 8];
    let view = |layout| MatRef::new(&data, layout).unwrap();
    let joined = |third| MatRef::from_views(&[view(PAIR), view(PAIR.with_offset(2)), third]).map(drop);
    assert_refused(joined(view(Layout::row_major(1, 3))), ErrorKind::Mismatch, "entry 2 of the views is a 1×3");
    assert_refused(joined(view(Layout::strided(1, 2, 0, 2))), ErrorKind::Mismatch, "strides (0, 2)");
    assert_refused(joined(view(PAIR).conj()), ErrorKind::Mismatch, "entries 0 and 2");
    assert_refused(joined(MatRef::at_offsets(&data, PAIR, &[0]).unwrap()), ErrorKind::InvalidArgument, "entry 2");
    // The stride of a single row has no effect.
    joined(view(Layout::strided(1, 2, 77, 1))).unwrap();
}

#[test]
fn raw_outputs_that_overlap_are_refused_by_their_entries() {
    let mut data = [0.0f32; 8];
    let first = data.as_mut_ptr();
    // SAFETY: the views are inside the array, and are never used.
    let mut views = [4, 0, 5].map(|i| unsafe { MatMut::from_raw_parts(first.add(i), PAIR) }.unwrap());
    assert_refused(MatMut::from_views(&mut views), ErrorKind::Overlap, "entries 0 and 2");
}

#[test]
fn counts_that_disagree_leave_c_alone() {
    let (data, mut c) = ([1.0f32; 6], [7.0f32; 6]);
    let views = [MatRef::new(&data, PAIR).unwrap(); 2];
    let (two, three) = (MatRef::from_views(&views).unwrap(), MatRef::new(&data, PAIR.batch(3, 2)).unwrap());
    let mut out = MatMut::new(&mut c, PAIR.batch(3, 2)).unwrap();
    let cpu = Cpu::new();
    assert_refused(Geam::copy(two, out.reborrow()).run(&cpu), ErrorKind::Mismatch, "A has 2 batch entries but C has 3");
    assert_refused(
        Geam::copy(three, out.reborrow()).alphas(&[1.0; 2]).run(&cpu),
        ErrorKind::Mismatch,
        "`alphas` has 2",
    );
    assert_refused(Geam::scale(out.reborrow()).betas(&[0.0; 0]).run(&cpu), ErrorKind::Mismatch, "`betas` has 0");
    assert_refused(Geam::scale(out.reborrow()).alphas(&[1.0]).run(&cpu), ErrorKind::InvalidArgument, "no A");
    assert_refused(Geam::copy(MatRef::<f32>::from_views(&[]).unwrap(), out).run(&cpu), ErrorKind::Mismatch, "A has 0");
    assert_eq!(c, [7.0; 6]);
}

#[test]
fn the_later_of_alpha_and_alphas_counts() {
    let (mut c, cpu) = ([0.0f32; 2], Cpu::new());
    let a = MatRef::new(&[1.0f32, 2.0], PAIR).unwrap();
    Geam::copy(a, MatMut::new(&mut c, PAIR).unwrap()).alpha(5.0).alphas(&[3.0]).run(&cpu).unwrap();
    assert_eq!(c, [3.0, 6.0]);
    Geam::copy(a, MatMut::new(&mut c, PAIR).unwrap()).alphas(&[3.0; 9]).alpha(5.0).run(&cpu).unwrap();
    assert_eq!(c, [5.0, 10.0]);
}

#[test]
fn an_array_of_pointers_needs_an_address_and_an_alignment() {
    // SAFETY: no call uses the views.
    let view =
        |address, alignment, layout| unsafe { MatMut::<f64, OnGpu>::from_device_ptrs(address, 3, alignment, layout) };
    view(4096, 8, PAIR).unwrap();
    for alignment in [0, 4, 24] {
        assert_refused(view(4096, alignment, PAIR), ErrorKind::InvalidArgument, "power of two, 8 or more");
    }
    assert_refused(view(0, 16, PAIR), ErrorKind::InvalidArgument, "array of pointers");
    assert_refused(view(4100, 16, PAIR), ErrorKind::InvalidArgument, "0x1004");
    assert_refused(view(4096, 16, Layout::strided(2, 2, 1, 1)), ErrorKind::Overlap, "coincide");
    assert_refused(view(4096, 16, Layout::strided(2, 2, isize::MAX, 1)), ErrorKind::TooLarge, "each pointer");
}

#[test]
fn a_million_listed_entries_are_checked_exactly() {
    const COUNT: usize = 1_000_003;
    let mut data = vec![0.0f32; 2 * COUNT];
    let mut offsets: Vec<usize> = (0..COUNT).map(|i| i * 7919 % COUNT * 2).collect();
    MatMut::at_offsets(&mut data, PAIR, &offsets).unwrap();
    offsets[999_999] = offsets[17];
    assert_refused(MatMut::at_offsets(&mut data, PAIR, &offsets), ErrorKind::Overlap, "entries 17 and 999999");
}

#[cfg(feature = "gpu")]
mod on_gpu {
    use oxgemm_cases::gpu;

    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn scalars_are_those_that_earlier_work_wrote() {
        let (gpu, one) = (gpu(), Layout::row_major(1, 1));
        let (a, mut alphas) = (gpu.upload(&[3.0f32, 0.0]).unwrap(), gpu.zeros::<f32>(2).unwrap());
        let (mut c, a) = (gpu.upload(&[1.0f32, f32::NAN]).unwrap(), MatRef::new(&a, one.batch(2, 1)).unwrap());
        for _ in 0..3 {
            Geam::update(a, MatMut::new(&mut alphas, one.batch(2, 1)).unwrap()).run(&gpu).unwrap();
            Geam::scale(MatMut::new(&mut c, one.batch(2, 1)).unwrap()).betas(&alphas).run(&gpu).unwrap();
        }
        assert_eq!(c.to_vec().unwrap(), [3.0 * 6.0 * 9.0, 0.0]);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn buffers_of_another_stream_are_refused() {
        let (gpu, other) = (gpu(), gpu());
        let (own, foreign, mut c) =
            (gpu.zeros::<f32>(2).unwrap(), other.zeros::<f32>(2).unwrap(), gpu.zeros(2).unwrap());
        let views = [&own, &foreign].map(|buffer| MatRef::new(buffer, PAIR).unwrap());
        assert_refused(MatRef::from_views(&views), ErrorKind::InvalidArgument, "entry 1 of the views is a buffer of");
        let call =
            Geam::<f32, _, _>::scale(MatMut::new(&mut c, Layout::row_major(1, 1).batch(2, 1)).unwrap()).betas(&foreign);
        assert_refused(call.run(&gpu), ErrorKind::InvalidArgument, "`betas` is a buffer of");
    }

    #[test]
    #[ignore = "needs a Hopper GPU"]
    fn large_matrices_in_separate_buffers_take_one_launch_of_the_fast_kernel() {
        let (gpu, square) = (gpu(), Layout::row_major(520, 520));
        let inputs = [1.0, 2.0, -3.0].map(|value| gpu.upload(&vec![f16::from_f32(value); 520 * 520]).unwrap());
        let mut outputs = [(); 3].map(|()| gpu.zeros::<f16>(520 * 520).unwrap());
        let pointers = gpu.upload(&inputs.each_ref().map(|input| f64::from_bits(input.raw_ptr()))).unwrap();
        let views = inputs.each_ref().map(|input| MatRef::new(input, square).unwrap());
        let mut results = outputs.each_mut().map(|output| MatMut::new(output, square).unwrap());
        // SAFETY: the pointers are those of whole buffers, which outlive the work.
        let b = unsafe { MatRef::from_device_ptrs(pointers.raw_ptr(), 3, 256, square) }.unwrap();
        let call = Gemm::new(MatRef::from_views(&views).unwrap(), b, MatMut::from_views(&mut results).unwrap());
        let plan = call.plan(&gpu).unwrap().to_string();
        assert!(plan.lines().count() == 1 && plan.contains("A by TMA, B by TMA, C by TMA"), "{plan}");
        call.run(&gpu).unwrap();
        for (output, expected) in outputs.iter().zip([520.0, 2080.0, 4680.0]) {
            assert!(output.to_vec().unwrap().iter().all(|value| value.to_f32() == expected));
        }
    }
}
