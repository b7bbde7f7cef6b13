//! Bad input gets an error with its numbers, and C stays as it was.

use oxgemm::*;

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn layouts_that_leave_their_buffer() {
    let data = [0.0f32; 6];
    assert_refused(
        MatRef::new(&data, Layout::row_major(2, 4)),
        ErrorKind::OutOfBounds,
        "index 7, outside a buffer of 6",
    );
    assert_refused(MatRef::new(&data, Layout::strided(2, 3, -3, 1)), ErrorKind::OutOfBounds, "index -3");
    let listed = MatRef::at_offsets(&data, Layout::row_major(1, 2), &[0, 5, 2]);
    assert_refused(listed, ErrorKind::OutOfBounds, "entry 1 of the list (offset 5)");
    let four_axes = Layout::row_major(1, 1).batch(1, 0).batch(1, 0).batch(1, 0).batch(1, 0);
    assert_refused(MatRef::new(&data, four_axes), ErrorKind::TooLarge, "4 batch axes");
}

#[test]
fn sizes_whose_product_wraps() {
    let (data, mut c, wide) = ([1.0f32; 4], [7.0f32; 4], 1 << 32);
    for layout in [
        Layout::row_major(wide, wide),
        Layout::col_major(usize::MAX, 2),
        Layout::row_major(1, 1).batch(wide + 1, wide as isize),
    ] {
        assert_refused(MatRef::new(&data, layout), ErrorKind::OutOfBounds, "outside a buffer of 4");
    }
    assert_refused(
        MatRef::new(&data, Layout::row_major(1, 2).with_offset(usize::MAX)),
        ErrorKind::OutOfBounds,
        "18446744073709551616",
    );
    assert_refused(
        MatRef::new(&data, Layout::row_major(1, 1).batch(wide, 0).batch(wide, 0)),
        ErrorKind::TooLarge,
        "entries",
    );
    assert_refused(MatMut::new(&mut c, Layout::strided(wide, wide, 0, 0)), ErrorKind::Overlap, "coincide");

    for k in [(1 << 54) + 1, 1 << 62, usize::MAX] {
        let a = MatRef::new(&data, Layout::strided(2, k, 1, 0)).unwrap();
        let call = Gemm::new(a, a.t(), MatMut::new(&mut c, Layout::row_major(2, 2)).unwrap());
        assert_refused(call.run(&Auto::new()), ErrorKind::TooLarge, "2⁵⁶");
    }
    assert_eq!(c, [7.0; 4]);
}

#[test]
fn ranges_outside_a_view() {
    let mut data = [0.0f64; 6];
    let mut c = MatMut::new(&mut data, Layout::row_major(2, 3)).unwrap();
    assert_refused(c.as_ref().submatrix(0..3, ..), ErrorKind::OutOfBounds, "rows 0..3");
    assert_refused(c.as_ref().submatrix(.., ..=usize::MAX), ErrorKind::OutOfBounds, "3 columns");
    assert_refused(c.as_ref().submatrix(std::ops::Range { start: 2, end: 1 }, ..), ErrorKind::OutOfBounds, "rows 2..1");
    assert_refused(c.reborrow().split_at_row(3), ErrorKind::OutOfBounds, "2 rows");
    assert_refused(c.split_at_col(4), ErrorKind::OutOfBounds, "3 columns");
}

#[test]
fn raw_addresses_that_cannot_be_right() {
    let one = Layout::row_major(1, 1);
    // SAFETY: no view that these make is used.
    unsafe {
        assert_refused(MatRef::<f32>::from_raw_parts(std::ptr::null(), one), ErrorKind::InvalidArgument, "not null");
        assert!(MatRef::<f32>::from_raw_parts(std::ptr::null(), Layout::row_major(0, 5)).is_ok());
        assert_refused(MatRef::<f64, _>::from_device_ptr(0x1004, one), ErrorKind::InvalidArgument, "multiple of 8");
        let below_zero = Layout::strided(2, 1, -4096, 1);
        assert_refused(MatMut::<f16, _>::from_device_ptr(0x1000, below_zero), ErrorKind::TooLarge, "no allocation");
    }
}

#[test]
fn operands_that_disagree() {
    let (data, mut result, cpu) = ([1.0f32; 24], [7.0f32; 12], Cpu::new());
    let view = |layout| MatRef::new(&data, layout).unwrap();
    let (wide, square) = (view(Layout::row_major(2, 3)), view(Layout::row_major(2, 2)));
    let pair = view(Layout::row_major(2, 2).batch(2, 4));
    let mut c = MatMut::new(&mut result, Layout::row_major(2, 2).batch(3, 4)).unwrap();

    assert_refused(Gemm::new(wide, wide, c.reborrow()).run(&cpu), ErrorKind::Mismatch, "A is 2×3 and B is 2×3");
    assert_refused(Gemm::new(wide.t(), wide, c.reborrow()).plan(&cpu), ErrorKind::Mismatch, "C is 2×2");
    assert_refused(
        Gemm::new(square, pair, c.reborrow()).run(&cpu),
        ErrorKind::Mismatch,
        "B has 2 batch entries but C has 3",
    );
    // A zero scalar excuses the values, not the shape.
    assert_refused(Geam::new(square, wide, c.reborrow()).beta(0.0).run(&cpu), ErrorKind::Mismatch, "B is 2×3");
    assert_refused(Geam::copy(pair, c.reborrow()).run(&cpu), ErrorKind::Mismatch, "A has 2 batch entries");
    assert_refused(Geam::scale(c).alpha(1.0).beta(0.0).run(&cpu), ErrorKind::InvalidArgument, "`.beta()`");
    assert_eq!(result, [7.0; 12]);
}

#[cfg(feature = "gpu")]
#[test]
fn a_gpu_that_is_not_there() {
    assert_eq!(Gpu::new(usize::MAX).unwrap_err().kind(), ErrorKind::NoGpu);
}
