//! The Rust libraries: `faer`, `gemm`, `matrixmultiply`, and for sums `ndarray`.

#![allow(unsafe_op_in_unsafe_fn)]
#![expect(clippy::missing_safety_doc, reason = "each function is one call, under the conditions of `Peer::run`")]

use faer::linalg::matmul;
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::traits::ComplexField;
use matrixmultiply::CGemmOption::Standard;
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder, Zip};
use oxgemm::{Element, c32, c64, f16};
use oxgemm_core::{ElementType, Scalar};

use super::peer::{Call, Peer, Raw};
use crate::shapes::{Operation, Routine};

pub fn all() -> [Box<dyn Peer>; 4] {
    [Box::new(Faer), Box::new(Gemm), Box::new(MatrixMultiply), Box::new(Ndarray)]
}

/// Calls `function::<T>(call)` for the call's type, which is none of the 16-bit ones.
macro_rules! in_wide_type {
    ($function:ident($call:ident)) => {
        match $call.element {
            ElementType::F64 => $function::<f64>($call),
            ElementType::C32 => $function::<c32>($call),
            ElementType::C64 => $function::<c64>($call),
            _ => $function::<f32>($call),
        }
    };
}

macro_rules! peer {
    ($type:ident, $name:literal, takes_threads: $takes:literal, has_routines: $routines:literal, $supports:expr, $run:expr) => {
        struct $type;

        impl Peer for $type {
            fn name(&self) -> &'static str {
                $name
            }

            fn supports(&self, operation: Operation, element: ElementType) -> bool {
                $supports(operation == Operation::Gemm, !element.is_half())
            }

            fn has_routines(&self) -> bool {
                $routines
            }

            fn takes_threads(&self) -> bool {
                $takes
            }

            unsafe fn run(&self, call: &Call) {
                $run(call)
            }
        }
    };
}
peer!(Faer, "faer", takes_threads: true, has_routines: true, |_, is_wide| is_wide, |call: &Call| in_wide_type!(with_faer(call)));
peer!(Gemm, "gemm", takes_threads: true, has_routines: false, |is_product, _| is_product, |call: &Call| match call.element {
    ElementType::F16 => with_gemm::<f16>(call),
    _ => in_wide_type!(with_gemm(call)),
});
peer!(MatrixMultiply, "matrixmultiply", takes_threads: false, has_routines: false, |is_product, is_wide| is_product && is_wide, with_matrixmultiply);
peer!(Ndarray, "ndarray", takes_threads: true, has_routines: false, |is_product: bool, is_wide| !is_product && is_wide, |call: &Call| {
    in_wide_type!(with_ndarray(call))
});

#[inline(always)]
unsafe fn with_faer<T: Scalar + ComplexField>(call: &Call) {
    let view = |&Raw { address, shape: [rows, cols], strides: [down, along], .. }: &Raw| {
        faer::MatMut::<T>::from_raw_parts_mut(address.cast(), rows, cols, down, along)
    };
    let [a, b, c] = &call.operands;
    let (a, b, mut c) = (view(a), view(b), view(c));
    match call.operation {
        Operation::Gemm => {
            let threads = if call.threads == 1 { faer::Par::Seq } else { faer::Par::rayon(call.threads) };
            if call.beta != 0.0 && call.beta != 1.0 {
                c *= call.beta;
            }
            let old = if call.beta == 0.0 { faer::Accum::Replace } else { faer::Accum::Add };
            let (a, one) = (a.as_ref(), T::scalar(1.0));
            match call.routine {
                None => matmul::matmul(c, old, a, b.as_ref(), one, threads),
                Some(Routine::Syrk) => {
                    matmul::triangular::matmul(
                        c,
                        TriangularLower,
                        old,
                        a,
                        Rectangular,
                        a.transpose(),
                        Rectangular,
                        one,
                        threads,
                    );
                }
                Some(Routine::Trsm) => faer::linalg::triangular_solve::solve_lower_triangular_in_place(a, c, threads),
            }
        }
        Operation::Geam => faer::zip!(c, a.as_ref(), b.as_ref()).for_each(|faer::unzip!(c, a, b)| *c = *a + *b),
        Operation::Copy => c.copy_from(a.as_ref()),
    }
}

#[inline(always)]
unsafe fn with_gemm<T: Element>(call: &Call) {
    let [a, b, c] = &call.operands;
    let threads = if call.threads == 1 { gemm::Parallelism::None } else { gemm::Parallelism::Rayon(call.threads) };
    let [beta, alpha] = [call.beta, 1.0].map(|scalar| T::round_from_scalar(T::scalar(scalar)));
    #[rustfmt::skip]
    gemm::gemm::<T>(
        c.shape[0], c.shape[1], a.shape[1],
        c.address.cast(), c.strides[1], c.strides[0], call.beta != 0.0,
        a.address.cast(), a.strides[1], a.strides[0],
        b.address.cast(), b.strides[1], b.strides[0],
        beta, alpha, false, false, false, threads,
    );
}

#[inline(always)]
unsafe fn with_matrixmultiply(call: &Call) {
    let ([a, b, c], beta) = (&call.operands, call.beta);
    macro_rules! multiply {
        ($function:ident($($option:expr),*), $alpha:expr, $beta:expr) => {
            matrixmultiply::$function(
                $($option,)* a.shape[0], a.shape[1], b.shape[1],
                $alpha, a.address.cast(), a.strides[0], a.strides[1], b.address.cast(), b.strides[0], b.strides[1],
                $beta, c.address.cast(), c.strides[0], c.strides[1],
            )
        };
    }
    match call.element {
        ElementType::F64 => multiply!(dgemm(), 1.0, beta),
        ElementType::C32 => multiply!(cgemm(Standard, Standard), [1.0, 0.0], [beta as f32, 0.0]),
        ElementType::C64 => multiply!(zgemm(Standard, Standard), [1.0, 0.0], [beta, 0.0]),
        _ => multiply!(sgemm(), 1.0, beta as f32),
    }
}

unsafe fn with_ndarray<T: Scalar>(call: &Call) {
    let [a, b, c] = &call.operands;
    let view = |raw: &Raw| ArrayView2::<T>::from_shape_ptr(raw.shape.set_f(raw.is_transposed), raw.address.cast());
    let both = Zip::from(ArrayViewMut2::<T>::from_shape_ptr(c.shape, c.address.cast())).and(view(a));
    match (call.operation, call.threads) {
        (Operation::Copy, 1) => both.for_each(|c, a| *c = *a),
        (Operation::Copy, _) => both.par_for_each(|c, a| *c = *a),
        (_, 1) => both.and(view(b)).for_each(|c, a, b| *c = *a + *b),
        _ => both.and(view(b)).par_for_each(|c, a, b| *c = *a + *b),
    }
}
