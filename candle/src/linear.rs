//! The linear layer.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{DType, Module, Result, Tensor};
use oxgemm::Precision;

use crate::arrays::Arrays;
use crate::call::Settings;
use crate::matmul::matmul_with;
use crate::projection::Projection;
use crate::weight::Weight;

const OP: &str = "linear";

/// `x·Wᵀ + bias` along the last axis of `x`, which may have any strides. The result has `x`'s type.
///
/// A dense layer takes an `x` of its weights' type, and any other takes `f16`, `bf16` or `f32`. The layer holds its
/// weights in a form of its own, so drop the tensors that it was made from. Clones share that.
///
/// `x`, a dense weight and a bias get their gradients. If the last two are `Var`s, the layer follows their changes.
///
/// ```
/// use candle_core::{Device, Module, Tensor};
///
/// let weight = Tensor::new(&[[1f32, 2.0], [3.0, 4.0]], &Device::Cpu)?;
/// let layer = oxgemm_candle::Linear::new(&weight, Some(Tensor::new(&[0.5f32, 0.0], &Device::Cpu)?))?;
/// assert_eq!(layer.forward(&weight)?.to_vec2::<f32>()?, [[5.5, 11.0], [11.5, 25.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Linear {
    pub(crate) projection: Arc<Projection>,
    pub(crate) precision: Option<Precision>,
}

impl Linear {
    /// The layer of an n×k `weight`, with any `bias` of n and of the same type.
    pub fn new(weight: &Tensor, bias: Option<Tensor>) -> Result<Self> {
        Self::from_weight(Weight::Dense(weight), bias)
    }

    /// That of [a GGUF tensor](Weight::Gguf). Like candle's, it [rounds `x`](Self::with_precision).
    pub fn from_qtensor(weight: &QTensor, bias: Option<Tensor>) -> Result<Self> {
        Self::from_weight(Weight::Gguf(weight), bias)
    }

    /// That of [AWQ's tensors](Weight::Awq).
    pub fn from_awq(qweight: &Tensor, qzeros: &Tensor, scales: &Tensor, bias: Option<Tensor>) -> Result<Self> {
        Self::from_weight(Weight::Awq { qweight, qzeros, scales }, bias)
    }

    /// That of [GPTQ's tensors](Weight::Gptq).
    pub fn from_gptq(
        qweight: &Tensor,
        qzeros: &Tensor,
        scales: &Tensor,
        g_idx: Option<&Tensor>,
        bias: Option<Tensor>,
    ) -> Result<Self> {
        Self::from_weight(Weight::Gptq { qweight, qzeros, scales, g_idx }, bias)
    }

    /// That of [FP8 weights and their scales](Weight::Fp8).
    pub fn from_fp8(weight: &Tensor, scales: &Tensor, block: Option<[usize; 2]>, bias: Option<Tensor>) -> Result<Self> {
        Self::from_weight(Weight::Fp8 { weight, scales, block }, bias)
    }

    /// That of weights in any format. A quantised layer's `bias` may have any floating-point type.
    pub fn from_weight(weight: Weight<'_>, bias: Option<Tensor>) -> Result<Self> {
        Self::from_arrays(weight, &Arrays::new(weight, false)?, bias)
    }

    pub(crate) fn from_arrays(weight: Weight<'_>, arrays: &Arrays, bias: Option<Tensor>) -> Result<Self> {
        Ok(Self { projection: Arc::new(Projection::new(weight, arrays, bias)?), precision: None })
    }

    /// Sets how many bits of `x` must be kept.
    ///
    /// [`Precision::Int8`] lets the CPU round `x` to 8 bits in small blocks, and a GPU round an `f32` one to `bf16`. Either
    /// is several times faster. It is the default for quantised GGUF weights, and [`Precision::Full`] is for others.
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Whether one call can do it all, and leave no gradient out.
    pub(crate) fn fuses(&self, x: &Tensor) -> bool {
        !x.track_op() && self.projection.variable().is_none() && x.dtype() != DType::F64
    }

    /// The product, and any constant bias.
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        let (projection, bias) = (&self.projection, self.projection.bias(x.dtype()));
        if let Some(weight) = projection.tensor.as_ref().filter(|it| it.track_op() || it.dtype() == DType::F64) {
            let y = times_matrix(x, &weight.squeeze(0)?.t()?, self.precision)?;
            return bias.iter().try_fold(y, |y, bias| add_bias(y, bias));
        }
        let output = projection.apply(x, bias, Settings { precision: self.precision, ..Settings::default() })?;
        let projection = projection.clone();
        output.function_of(OP, [x, &x.detach()], move |_, _, gradient| {
            times_matrix(gradient, &projection.decoded(gradient.dtype())?, None)
        })
    }
}

fn add_bias(y: Tensor, bias: &Tensor) -> Result<Tensor> {
    // candle's CUDA kernels refuse empty tensors.
    if y.elem_count() == 0 { Ok(y) } else { y.broadcast_add(&bias.flatten_all()?.to_dtype(y.dtype())?) }
}

/// The rows of `x` times a `matrix`. They count as one matrix, so that the other's gradient is a single product.
fn times_matrix(x: &Tensor, matrix: &Tensor, precision: Option<Precision>) -> Result<Tensor> {
    let (outer, (k, n)) = (&x.dims()[..x.rank() - 1], matrix.dims2()?);
    matmul_with(&x.reshape((outer.iter().product::<usize>(), k))?, matrix, precision)?.reshape([outer, &[n]].concat())
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.projection.check(OP, x)?;
        self.projection.variable_bias.iter().try_fold(self.project(x)?, add_bias)
    }
}
