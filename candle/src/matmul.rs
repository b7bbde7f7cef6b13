//! The product of two tensors.

use candle_core::{DType, Error, Result, Shape, Tensor};
use oxgemm::{Element, Gemm, Precision, bf16, f16};

use crate::backend::{Backend, Input, Number, check_device, with_backend};
use crate::batch::new_output;
use crate::gradient::Output;

const OP: &str = "matmul";

/// The matrix product of the last two axes of `a` and `b`, whose other axes are broadcast.
///
/// Both hold one of `f16`, `bf16`, `f32` and `f64`, with any strides, and neither is made contiguous. 16-bit products
/// are summed in `f32`. On CUDA, `f32` inputs keep all their bits unless candle's `set_gemm_reduced_precision_f32`
/// permits TF32. It has a gradient.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let a = Tensor::arange(0f32, 12.0, &Device::Cpu)?.reshape((2, 2, 3))?;
/// let every_other = Tensor::new(&[[1f32, 9.0], [1.0, 9.0], [1.0, 9.0]], &Device::Cpu)?.narrow(1, 0, 1)?;
/// let sums = oxgemm_candle::matmul(&a, &every_other)?;
/// assert_eq!(sums.to_vec3::<f32>()?, [[[3.0], [12.0]], [[21.0], [30.0]]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    matmul_with(a, b, None)
}

/// The same with a `precision` in place of candle's setting.
pub fn matmul_with(a: &Tensor, b: &Tensor, precision: Option<Precision>) -> Result<Tensor> {
    check_device(OP, a.device(), b.device())?;
    if a.dtype() != b.dtype() {
        return Err(Error::DTypeMismatchBinaryOp { lhs: a.dtype(), rhs: b.dtype(), op: OP }.bt());
    }
    let mismatch = || Error::ShapeMismatchBinaryOp { lhs: a.shape().clone(), rhs: b.shape().clone(), op: OP }.bt();
    let (Some((a_batch, &[m, k])), Some((b_batch, &[depth, n]))) =
        (a.dims().split_last_chunk(), b.dims().split_last_chunk())
    else {
        return Err(mismatch());
    };
    let batch = Shape::from(a_batch).broadcast_shape_binary_op(&b_batch.into(), OP).ok().filter(|_| k == depth);
    let batch = batch.ok_or_else(mismatch)?;

    // candle's own backward pass sums a gradient over the axes that these repeat.
    let (a, b) = (a.broadcast_as(batch.clone().extend(&[m, k]))?, b.broadcast_as(batch.clone().extend(&[k, n]))?);
    let (factors, shape) = ([&a, &b], batch.extend(&[m, n]));
    let output = with_backend!(a.device(), |backend| match a.dtype() {
        DType::F16 => multiply::<_, f16>(&backend, factors, shape, precision),
        DType::BF16 => multiply::<_, bf16>(&backend, factors, shape, precision),
        DType::F32 => multiply::<_, f32>(&backend, factors, shape, precision),
        DType::F64 => multiply::<_, f64>(&backend, factors, shape, precision),
        other => Err(Error::UnsupportedDTypeForOp(other, OP).bt()),
    })?;
    output.function_of(OP, factors, move |input, [a, b], gradient| match input {
        0 => matmul_with(gradient, &b.t()?, precision),
        _ => matmul_with(&a.t()?, gradient, precision),
    })
}

fn multiply<B: Backend, T: Number + Element>(
    backend: &B,
    factors: [&Tensor; 2],
    shape: Shape,
    precision: Option<Precision>,
) -> Result<Output> {
    let [a, b] = factors.map(|factor| Input::<B, T>::new(backend, factor));
    let precision = precision.unwrap_or_else(|| backend.dense_precision());
    // SAFETY: a product with no beta overwrites C.
    unsafe {
        new_output::<B, T, 2>(backend, [a.layout, b.layout], shape, |[of_a, of_b], c| {
            Gemm::new(a.view(of_a)?, b.view(of_b)?, c).precision(precision).run(backend.device()).map_err(Error::wrap)
        })
    }
}
