//! Multiplies by a layer's weights in one fused call, whatever the device and the types.

use std::sync::{Mutex, PoisonError};

use candle_core::{DType, Error, Result, Shape, Tensor, bail};
use oxgemm::{Activation, Element, Gate, Gemm, Layout, MatMut, OutputOf, Precision, Weights, bf16, f16};

use crate::arrays::Arrays;
use crate::backend::{Backend, Input, Number};
use crate::batch::new_output;
use crate::gradient::Output;

/// What a call does beside the product.
#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    /// In place of the usual one.
    pub precision: Option<Precision>,
    pub gate: Option<(Gate, Activation)>,
    /// The lists of [`Gemm::groups`], [`Gemm::gather`] and [`Gemm::scatter`]. They must reach every row of the result.
    pub lists: [Option<&'a Tensor>; 3],
}

/// Its tensors are on the weights' device.
pub struct Call<'a> {
    pub x: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    pub settings: Settings<'a>,
    /// The result's.
    pub shape: Shape,
}

/// Weights on some device.
pub trait Resident: Send + Sync {
    /// The result of a `call`, in X's type or in `f32`.
    fn multiply(&self, call: Call<'_>, dtype: DType) -> Result<Output>;

    /// These `rows` of packed weights, in `f32`.
    fn decode(&self, rows: &Tensor) -> Result<Tensor>;
}

/// Packs some `arrays`, unless their dense `tensor` is to serve as it is.
pub fn make_resident<B: Backend>(backend: B, arrays: &Arrays, tensor: Option<&Tensor>) -> Result<Box<dyn Resident>> {
    let stored = match tensor {
        Some(tensor) => Stored::Dense(Mutex::new(vec![tensor.detach()])),
        None => Stored::Packed(Box::new(arrays.pack(&backend)?)),
    };
    Ok(Box::new(OnBackend { stored, backend }))
}

enum Stored<Memory> {
    /// As they were given, and in any other type that an X has had.
    Dense(Mutex<Vec<Tensor>>),
    Packed(Box<Weights<Memory>>),
}

/// Stored weights, borrowed for one call.
enum Factor<'a, B: Backend, T: Number> {
    Dense(Input<'a, B, T>),
    Packed(&'a Weights<B::Memory>),
}

struct OnBackend<B: Backend> {
    /// They come first, and so are freed before their stream is.
    stored: Stored<B::Memory>,
    backend: B,
}

impl<B: Backend> Resident for OnBackend<B> {
    fn multiply(&self, call: Call<'_>, dtype: DType) -> Result<Output> {
        match (call.x.dtype(), dtype) {
            (DType::F16, DType::F16) => self.multiply_as::<f16, f16>(call),
            (DType::BF16, DType::BF16) => self.multiply_as::<bf16, bf16>(call),
            (DType::BF16, DType::F32) => self.multiply_as::<bf16, f32>(call),
            (DType::F32, DType::F32) => self.multiply_as::<f32, f32>(call),
            (other, _) => Err(Error::UnsupportedDTypeForOp(other, "a fused layer").bt()),
        }
    }

    fn decode(&self, rows: &Tensor) -> Result<Tensor> {
        let Self { stored: Stored::Packed(weights), backend } = self else { bail!("the weights are not packed") };
        let (shape, rows) = ((rows.elem_count(), weights.cols()), Input::<B, u32>::new(backend, rows));
        let decode = |[]: [Layout; 0], out: MatMut<'_, f32, B::Memory>| {
            weights.decode_rows(rows.whole()?, out).run(backend.device()).map_err(Error::wrap)
        };
        // SAFETY: it overwrites a row for each of the list's.
        unsafe { new_output(backend, [], shape.into(), decode) }.map(Output::constant)
    }
}

impl<B: Backend> OnBackend<B> {
    fn multiply_as<T, O>(&self, Call { x, bias, settings, shape }: Call<'_>) -> Result<Output>
    where
        T: Number + Element + OutputOf<f32>,
        O: Number + OutputOf<T>,
    {
        let backend = &self.backend;
        let converted;
        let factor = match &self.stored {
            Stored::Dense(copies) => {
                converted = in_type(&mut copies.lock().unwrap_or_else(PoisonError::into_inner), T::DTYPE)?;
                Factor::Dense(Input::<B, T>::new(backend, &converted))
            }
            Stored::Packed(weights) => Factor::Packed(weights),
        };
        let x = Input::<B, T>::new(backend, x);
        let bias = bias.map(|bias| Input::<B, O>::new(backend, bias));
        let lists = settings.lists.map(|list| list.map(|list| Input::<B, u32>::new(backend, list)));

        let multiply = |[of_x]: [Layout; 1], c: MatMut<'_, O, B::Memory>| {
            let mut call = match &factor {
                Factor::Dense(dense) => {
                    Gemm::new(x.view(of_x)?, dense.whole()?.t(), c).precision(backend.dense_precision())
                }
                Factor::Packed(weights) => Gemm::linear(x.view(of_x)?, weights, c),
            };
            if let Some(precision) = settings.precision {
                call = call.precision(precision);
            }
            if let Some(bias) = &bias {
                call = call.bias(bias.whole()?);
            }
            if let Some((gate, activation)) = settings.gate {
                call = call.gated(gate).activation(activation);
            }
            for (list, set) in lists.iter().zip([Gemm::groups, Gemm::gather, Gemm::scatter]) {
                if let Some(list) = list {
                    call = set(call, list.whole()?);
                }
            }
            call.run(backend.device()).map_err(Error::wrap)
        };
        let (of_x, of_c) = with_fewest_matrices(x.layout, &shape);
        // SAFETY: a product with no beta overwrites C, and any lists reach all its rows.
        let output = unsafe { new_output(backend, [&of_x], of_c, multiply) }?;
        Ok(Output { shape, ..output })
    }
}

/// The one of some `copies` of a tensor that has this type, which is added if there is none.
fn in_type(copies: &mut Vec<Tensor>, dtype: DType) -> Result<Tensor> {
    if let Some(known) = copies.iter().find(|copy| copy.dtype() == dtype) {
        return Ok(known.clone());
    }
    let copy = copies[0].to_dtype(dtype)?;
    // Another thread may use it next, on a stream of its own.
    copy.device().synchronize()?;
    copies.push(copy.clone());
    Ok(copy)
}

/// The layout of `x` and the shape of its `result`, each as one matrix where that needs no copy.
fn with_fewest_matrices(x: &candle_core::Layout, result: &Shape) -> (candle_core::Layout, Shape) {
    let last = result.rank() - 1;
    if last > 0 && !x.is_contiguous() {
        return (x.clone(), result.clone());
    }
    let [of_x, of_result] =
        [x.dims(), result.dims()].map(|dims| Shape::from((dims[..last].iter().product(), dims[last])));
    let strides = vec![x.dims()[last], if last == 0 { x.stride()[0] } else { 1 }];
    (candle_core::Layout::new(of_x, strides, x.start_offset()), of_result)
}
