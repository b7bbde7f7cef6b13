//! The formats that a layer's weights come in.

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

/// The tensors that a checkpoint has for the weights of a layer with n outputs and k inputs, all on one device.
///
/// For [`Experts`](crate::Experts), each has one more axis in front, with an entry for each expert.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Weight<'a> {
    /// n×k of `f16`, `bf16`, `f32` or `f64`.
    Dense(&'a Tensor),
    /// n×k of any GGUF type. `Q2K`, `Q3K`, `Q8_1` and `Q8K` are decoded once, and then take 16 bits a weight.
    Gguf(&'a QTensor),
    /// AWQ's 4 bits, in its usual "GEMM" layout.
    Awq {
        /// k×(n/8) of `i32` or `u32`.
        qweight: &'a Tensor,
        /// groups×(n/8) of the same.
        qzeros: &'a Tensor,
        /// groups×n, which are rounded to `f16`.
        scales: &'a Tensor,
    },
    /// GPTQ's 4 bits.
    Gptq {
        /// (k/8)×n of `i32` or `u32`.
        qweight: &'a Tensor,
        /// groups×(n/8) of the same. Each zero is stored less one, as in format `gptq`, not `gptq_v2`.
        qzeros: &'a Tensor,
        /// groups×n, which are rounded to `f16`.
        scales: &'a Tensor,
        /// The group of each of the k inputs, unless they are in order.
        g_idx: Option<&'a Tensor>,
    },
    /// FP8, with scales that its values are multiplied by.
    Fp8 {
        /// n×k of `F8E4M3`.
        weight: &'a Tensor,
        /// One for each block, such as DeepSeek's `weight_scale_inv`. With no `block`, one in all or one for each output.
        scales: &'a Tensor,
        /// The outputs and inputs that share a scale: the configuration's `weight_block_size`.
        block: Option<[usize; 2]>,
    },
    /// MXFP4, as gpt-oss has it.
    Mxfp4 {
        /// n×(k/32)×16 of `u8`.
        blocks: &'a Tensor,
        /// n×(k/32) of `u8`.
        scales: &'a Tensor,
    },
}

impl<'a> Weight<'a> {
    pub(crate) fn device(self) -> Device {
        match self {
            Self::Gguf(tensor) => tensor.device(),
            _ => self.tensors()[0].device().clone(),
        }
    }

    /// Its plain tensors.
    pub(crate) fn tensors(self) -> Vec<&'a Tensor> {
        match self {
            Self::Dense(tensor) => vec![tensor],
            Self::Gguf(_) => vec![],
            Self::Awq { qweight, qzeros, scales } => vec![qweight, qzeros, scales],
            Self::Gptq { qweight, qzeros, scales, g_idx } => {
                [qweight, qzeros, scales].into_iter().chain(g_idx).collect()
            }
            Self::Fp8 { weight: values, scales, .. } | Self::Mxfp4 { blocks: values, scales } => vec![values, scales],
        }
    }
}

impl<'a> From<&'a Tensor> for Weight<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl<'a> From<&'a QTensor> for Weight<'a> {
    fn from(tensor: &'a QTensor) -> Self {
        Self::Gguf(tensor)
    }
}
