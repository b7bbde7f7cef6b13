//! The first half of a gated feed-forward block.

use candle_core::{D, Error, Module, Result, Tensor, bail};
use oxgemm::{Activation, Gate, Precision};

use crate::arrays::Arrays;
use crate::backend::check_device;
use crate::call::Settings;
use crate::gradient::Output;
use crate::linear::Linear;
use crate::weight::Weight;

const OP: &str = "gated linear";

/// `activation(gate(x))·up(x)` in one call, with nothing stored in between. It takes what [`Linear`] does.
///
/// Where a gradient is wanted, or the two projections differ in format, candle's own operations apply the gate.
///
/// ```
/// use candle_core::{Device, Module, Tensor};
/// use oxgemm_candle::{Activation, GatedLinear};
///
/// let (gate, up) = (Tensor::new(&[[2f32], [-2.0]], &Device::Cpu)?, Tensor::new(&[[3f32], [5.0]], &Device::Cpu)?);
/// let layer = GatedLinear::new(&gate, &up, Activation::Relu)?;
/// assert_eq!(layer.forward(&Tensor::new(&[[1f32]], &Device::Cpu)?)?.to_vec2::<f32>()?, [[6.0, 0.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GatedLinear {
    projections: Projections,
    activation: Activation,
}

#[derive(Clone, Debug)]
enum Projections {
    Joined(Linear, Gate),
    Apart([Linear; 2]),
}

/// The arrays of a gate and an up projection, which must agree in device, shape and any plain type.
pub fn gate_and_up(both @ [gate, up]: [Weight<'_>; 2], is_stacked: bool) -> Result<[Arrays; 2]> {
    check_device(OP, &gate.device(), &up.device())?;
    let (of_gate, of_up) = (Arrays::new(gate, is_stacked)?, Arrays::new(up, is_stacked)?);
    if of_gate.extent != of_up.extent {
        let [lhs, rhs] = [&of_gate, &of_up].map(|arrays| arrays.extent[usize::from(!is_stacked)..].into());
        return Err(Error::ShapeMismatchBinaryOp { lhs, rhs, op: OP }.bt());
    }
    if let [Weight::Dense(gate), Weight::Dense(up)] = both
        && gate.dtype() != up.dtype()
    {
        return Err(Error::DTypeMismatchBinaryOp { lhs: gate.dtype(), rhs: up.dtype(), op: OP }.bt());
    }
    Ok([of_gate, of_up])
}

impl GatedLinear {
    /// The layer of two n×k weights, each a `&Tensor`, a `&QTensor` or a [`Weight`].
    pub fn new<'a>(gate: impl Into<Weight<'a>>, up: impl Into<Weight<'a>>, activation: Activation) -> Result<Self> {
        let (gate, up) = (gate.into(), up.into());
        let [of_gate, of_up] = gate_and_up([gate, up], false)?;
        // A copy would not follow a variable's changes.
        let has_variable = of_gate.arrays.iter().chain(&of_up.arrays).any(Tensor::track_op);
        let joined = if has_variable { None } else { of_gate.followed_by(&of_up)? };
        let projections = match joined {
            Some(joined) => Projections::Joined(Linear::from_arrays(gate, &joined, None)?, Gate::Halves),
            None => {
                Projections::Apart([Linear::from_arrays(gate, &of_gate, None)?, Linear::from_arrays(up, &of_up, None)?])
            }
        };
        Ok(Self { projections, activation })
    }

    /// That of one layer with 2n outputs in this `order`, whose bias comes before the gate.
    pub fn from_linear(gate_and_up: Linear, order: Gate, activation: Activation) -> Result<Self> {
        match gate_and_up.projection.extent {
            [_, outputs, k] if outputs % 2 == 1 => {
                bail!("weights of shape [{outputs}, {k}] do not halve into a gate and an up projection")
            }
            _ => Ok(Self { projections: Projections::Joined(gate_and_up, order), activation }),
        }
    }

    /// As [`Linear::with_precision`].
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        let projections = match self.projections {
            Projections::Joined(both, order) => Projections::Joined(both.with_precision(precision), order),
            Projections::Apart(each) => Projections::Apart(each.map(|layer| layer.with_precision(precision))),
        };
        Self { projections, ..self }
    }
}

impl Module for GatedLinear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let [gate, up] = match &self.projections {
            Projections::Joined(both, order) if both.fuses(x) => {
                let Linear { projection, precision } = both;
                projection.check(OP, x)?;
                let settings =
                    Settings { precision: *precision, gate: Some((*order, self.activation)), ..Settings::default() };
                return projection.apply(x, projection.bias(x.dtype()), settings).map(Output::constant);
            }
            Projections::Joined(both, order) => separate(&both.forward(x)?, *order)?,
            Projections::Apart([gate, up]) => [gate.forward(x)?, up.forward(x)?],
        };
        match self.activation {
            // candle's CUDA kernels refuse empty tensors.
            _ if gate.elem_count() == 0 => Ok(gate),
            Activation::Relu => gate.relu()? * up,
            Activation::Gelu => gate.gelu_erf()? * up,
            Activation::GeluTanh => gate.gelu()? * up,
            Activation::Silu => gate.silu()? * up,
            Activation::SwigluClamped => {
                let (limit, slope) = (7.0, 1.702);
                (gate.minimum(limit)? * slope)?.silu()? * ((up.clamp(-limit, limit)? + 1.0)? / slope)?
            }
            other => bail!("candle has no activation {other:?}"),
        }
    }
}

/// The gate's and the up projection's parts of the last axis of `both`.
fn separate(both: &Tensor, order: Gate) -> Result<[Tensor; 2]> {
    let (outer, n) = (&both.dims()[..both.rank() - 1], both.dim(D::Minus1)? / 2);
    let (split, axis) = match order {
        Gate::Halves => ([2, n], outer.len()),
        Gate::Interleaved => ([n, 2], outer.len() + 1),
        other => bail!("candle has no gate {other:?}"),
    };
    let both = both.reshape([outer, &split].concat())?;
    Ok([both.get_on_dim(axis, 0)?, both.get_on_dim(axis, 1)?])
}
