//! Faster matrix products and linear layers for [candle](https://docs.rs/candle-core), dense or quantised.
//!
//! They take candle's CPU tensors, and with feature `cuda` its CUDA tensors, on the stream of their device.
//!
//! ```
//! use candle_core::quantized::{GgmlDType, QTensor};
//! use candle_core::{DType, Device, Module, Tensor};
//!
//! let weight = Tensor::ones((8, 64), DType::F32, &Device::Cpu)?;
//! let x = Tensor::ones((2, 5, 64), DType::F32, &Device::Cpu)?;
//! let product = oxgemm_candle::matmul(&x, &weight.t()?)?;
//!
//! let layer = oxgemm_candle::Linear::from_qtensor(&QTensor::quantize(&weight, GgmlDType::Q4_0)?, None)?;
//! assert_eq!(layer.forward(&x)?.dims(), product.dims());
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! | in place of | use |
//! |---|---|
//! | `a.matmul(&b)`, `a.broadcast_matmul(&b)` | [`matmul`] |
//! | `candle_nn::Linear`, `QMatMul` | [`Linear`], which also takes AWQ, GPTQ, FP8 and MXFP4 |
//! | `activation(gate(x)) * up(x)` | [`GatedLinear`] |
//! | a loop over experts | [`Experts`] |

// Each of these imports only those below it.
mod experts;

mod gated;

mod linear;

mod matmul;
mod projection;

mod call;

mod arrays;
mod batch;
mod routing;

mod backend;
mod gradient;
mod weight;

pub use oxgemm::{Activation, Gate, Precision};

pub use crate::experts::Experts;
pub use crate::gated::GatedLinear;
pub use crate::linear::Linear;
pub use crate::matmul::matmul;
pub use crate::weight::Weight;

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Manual;
