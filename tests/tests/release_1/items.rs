//! Every public item of release 1, with its signature. That this compiles is the test.
#![allow(dead_code, clippy::type_complexity, reason = "the types are what is checked")]

use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use oxgemm::*;

type Outcome<T = ()> = Result<T, Error>;
type Span = Range<usize>;

/// Coerces each function or variant to that type.
macro_rules! signatures {
    ($($($item:expr),+ => $type:ty;)*) => { $($(let _: $type = $item;)+)* };
}

macro_rules! implements {
    ($($($type:ty),+ => [$($bounds:tt)*];)*) => {$({
        fn check<X: $($bounds)*>() {}
        $(check::<$type>();)+
    })*};
}

fn calls<'a, T: Element, O: OutputOf<T>, S: 'a, V: Storage<T::Scalar, S> + ?Sized + 'a, D: Device<S> + ?Sized>() {
    // The settings that `Gemm` and `Geam` share.
    macro_rules! builder {
        ($builder:ident) => {
            signatures! {
                $builder::new => fn(MatRef<'a, T, S>, MatRef<'a, T, S>, MatMut<'a, O, S>) -> $builder<'a, T, O, S>;
                $builder::alpha, $builder::beta => fn($builder<'a, T, O, S>, T::Scalar) -> $builder<'a, T, O, S>;
                $builder::alphas, $builder::betas => fn($builder<'a, T, O, S>, &'a V) -> $builder<'a, T, O, S>;
                $builder::rounding => fn($builder<'a, T, O, S>, Rounding) -> $builder<'a, T, O, S>;
                $builder::run => fn($builder<'a, T, O, S>, &D) -> Outcome;
                $builder::plan => fn(&$builder<'a, T, O, S>, &D) -> Outcome<Plan>;
            }
        };
    }
    builder!(Gemm);
    builder!(Geam);
    signatures! {
        gemm => fn(T::Scalar, MatRef<'a, T>, MatRef<'a, T>, T::Scalar, MatMut<'a, O>) -> Outcome;
        geam => fn(T::Scalar, MatRef<'a, T>, T::Scalar, MatRef<'a, T>, MatMut<'a, O>) -> Outcome;
        Gemm::addend, Gemm::bias => fn(Gemm<'a, T, O, S>, MatRef<'a, O, S>) -> Gemm<'a, T, O, S>;
        Gemm::activation => fn(Gemm<'a, T, O, S>, Activation) -> Gemm<'a, T, O, S>;
        Gemm::precision => fn(Gemm<'a, T, O, S>, Precision) -> Gemm<'a, T, O, S>;
        Geam::update, Geam::copy => fn(MatRef<'a, T, S>, MatMut<'a, O, S>) -> Geam<'a, T, O, S>;
        Geam::scale => fn(MatMut<'a, T, S>) -> Geam<'a, T, T, S>;
        T::scalar => fn(f64) -> T::Scalar;
    }
}

fn views<'a, T: Element, S: 'a, D: Storage<T, S> + ?Sized + 'a, M: StorageMut<T, S> + ?Sized + 'a>() {
    signatures! {
        Layout::row_major, Layout::col_major => fn(usize, usize) -> Layout;
        Layout::strided => fn(usize, usize, isize, isize) -> Layout;
        Layout::with_offset => fn(Layout, usize) -> Layout;
        Layout::batch => fn(Layout, usize, isize) -> Layout;

        MatRef::new => fn(&'a D, Layout) -> Outcome<MatRef<'a, T, S>>;
        MatRef::at_offsets => fn(&'a D, Layout, &'a [usize]) -> Outcome<MatRef<'a, T, S>>;
        MatRef::from_views => fn(&'a [MatRef<'a, T, S>]) -> Outcome<MatRef<'a, T, S>>;
        MatRef::from_raw_parts => unsafe fn(*const T, Layout) -> Outcome<MatRef<'a, T, Host>>;
        MatRef::from_device_ptr => unsafe fn(u64, Layout) -> Outcome<MatRef<'a, T, OnGpu>>;
        MatRef::from_device_ptrs => unsafe fn(u64, usize, usize, Layout) -> Outcome<MatRef<'a, T, OnGpu>>;
        MatRef::rows, MatRef::cols => fn(&MatRef<'a, T, S>) -> usize;
        MatRef::t, MatRef::conj, MatRef::h => fn(MatRef<'a, T, S>) -> MatRef<'a, T, S>;
        MatRef::submatrix => fn(MatRef<'a, T, S>, Span, Span) -> Outcome<MatRef<'a, T, S>>;

        MatMut::new => fn(&'a mut M, Layout) -> Outcome<MatMut<'a, T, S>>;
        MatMut::at_offsets => fn(&'a mut M, Layout, &'a [usize]) -> Outcome<MatMut<'a, T, S>>;
        MatMut::from_views => fn(&'a mut [MatMut<'a, T, S>]) -> Outcome<MatMut<'a, T, S>>;
        MatMut::from_raw_parts => unsafe fn(*mut T, Layout) -> Outcome<MatMut<'a, T, Host>>;
        MatMut::from_device_ptr => unsafe fn(u64, Layout) -> Outcome<MatMut<'a, T, OnGpu>>;
        MatMut::from_device_ptrs => unsafe fn(u64, usize, usize, Layout) -> Outcome<MatMut<'a, T, OnGpu>>;
        MatMut::rows, MatMut::cols => fn(&MatMut<'a, T, S>) -> usize;
        MatMut::reborrow => for<'b> fn(&'b mut MatMut<'a, T, S>) -> MatMut<'b, T, S>;
        MatMut::as_ref => for<'b> fn(&'b MatMut<'a, T, S>) -> MatRef<'b, T, S>;
        MatMut::t => fn(MatMut<'a, T, S>) -> MatMut<'a, T, S>;
        MatMut::submatrix => fn(MatMut<'a, T, S>, Span, Span) -> Outcome<MatMut<'a, T, S>>;
        MatMut::split_at_row, MatMut::split_at_col =>
            fn(MatMut<'a, T, S>, usize) -> Outcome<(MatMut<'a, T, S>, MatMut<'a, T, S>)>;
    }
}

fn devices<T: Element>() {
    signatures! {
        Auto::new => fn() -> Auto;
        Cpu::new => fn() -> Cpu;
        Cpu::with_threads => fn(usize) -> Cpu;

        Gpu::new => fn(usize) -> Outcome<Gpu>;
        Gpu::from_raw_stream => unsafe fn(usize, *mut c_void) -> Outcome<Gpu>;
        Gpu::raw_stream => fn(&Gpu) -> *mut c_void;
        Gpu::upload => fn(&Gpu, &[T]) -> Outcome<GpuBuffer<T>>;
        Gpu::zeros => fn(&Gpu, usize) -> Outcome<GpuBuffer<T>>;
        Gpu::synchronize => fn(&Gpu) -> Outcome;
        Gpu::with_scratch_limit, Gpu::with_staging_limit => fn(Gpu, usize) -> Gpu;
        Gpu::scratch_limit, Gpu::staging_limit => fn(&Gpu) -> usize;
        Gpu::with_tuning => fn(Gpu, &Tuning) -> Gpu;

        GpuBuffer::write => fn(&mut GpuBuffer<T>, usize, &[T]) -> Outcome;
        GpuBuffer::read => fn(&GpuBuffer<T>, usize, &mut [T]) -> Outcome;
        GpuBuffer::to_vec => fn(&GpuBuffer<T>) -> Outcome<Vec<T>>;
        GpuBuffer::len => fn(&GpuBuffer<T>) -> usize;
        GpuBuffer::is_empty => fn(&GpuBuffer<T>) -> bool;
        GpuBuffer::raw_ptr => fn(&GpuBuffer<T>) -> u64;

        Tuning::new => fn() -> Tuning;
        Tuning::load => fn(PathBuf) -> Outcome<Tuning>;
        Tuning::save => fn(&Tuning, PathBuf) -> Outcome;
        Tuning::tune => fn(&mut Tuning, &Gpu, &Shape) -> Outcome<TuningReport>;
        Shape::load_list => fn(PathBuf) -> Outcome<Vec<Shape>>;
        |report| (report.plans, report.untuned, report.tuned) => fn(TuningReport) -> (usize, Duration, Duration);
    }
}

fn values() {
    signatures! {
        Error::kind => fn(&Error) -> ErrorKind;
        ErrorKind::OutOfBounds, ErrorKind::Overlap, ErrorKind::Mismatch, ErrorKind::TooLarge => ErrorKind;
        ErrorKind::InvalidArgument, ErrorKind::NoGpu, ErrorKind::OutOfMemory, ErrorKind::Driver => ErrorKind;
        ErrorKind::File => ErrorKind;
        Activation::Relu, Activation::Gelu, Activation::GeluTanh, Activation::Silu => Activation;
        Precision::Full, Precision::Tf32 => Precision;
        Rounding::Nearest, Rounding::Stochastic { seed: 0u64 } => Rounding;
    }
}

fn traits() {
    implements! {
        f16, bf16, f32 => [Element<Scalar = f32>];
        f64, c32, c64 => [Element];
        f32 => [OutputOf<f16> + OutputOf<bf16>];
        f16, bf16 => [OutputOf<f32>];
        Vec<f32>, [f32; 4], Box<[f32]> => [StorageMut<f32>];
        GpuBuffer<f32> => [StorageMut<f32, OnGpu> + Debug + Send + Sync];
        Cpu, Auto => [Device + Clone + Default];
        Gpu => [Device + Device<OnGpu> + Clone];
        &Cpu, Box<dyn Device>, std::sync::Arc<dyn Device> => [Device];
        MatRef<f32>, MatRef<f32, OnGpu> => [Copy + Debug + Send + Sync];
        MatMut<f32>, MatMut<f32, OnGpu> => [Debug + Send + Sync];
        Layout, ErrorKind, Activation, TuningReport => [Copy + Debug + Eq + Send + Sync];
        Precision, Rounding => [Copy + Debug + Default + Eq + Send + Sync];
        Error => [std::error::Error + Clone + Eq + Send + Sync];
        Plan => [Clone + Debug + Default + Display + Eq + Send + Sync];
        Shape => [Copy + Debug + Display + Eq + Hash + FromStr<Err = Error> + Send + Sync];
        Tuning => [Clone + Debug + Default + Eq + Send + Sync];
    }
}
