//! The feed-forward block of a mixture of experts.

use std::sync::Arc;

use candle_core::{DType, Error, Result, Tensor, bail};
use oxgemm::{Activation, Gate, Precision};

use crate::arrays::{Arrays, FLOATS, Format};
use crate::backend::check_device;
use crate::call::Settings;
use crate::gated::gate_and_up;
use crate::matmul::matmul;
use crate::projection::Projection;
use crate::routing::Sorter;
use crate::weight::Weight;

const OP: &str = "experts";

/// Many gated feed-forward blocks, of which each token goes to a few. All experts together take two products.
///
/// Weights have an axis for the experts in front, as GGUF files store them. `Tensor::stack` joins separate tensors. It is
/// for inference: `backward` through it is an error, but for the shares.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use oxgemm_candle::{Activation, Experts};
///
/// let ones = |shape: &[usize]| Tensor::ones(shape, DType::F32, &Device::Cpu);
/// let (gate, up, down) = (ones(&[4, 3, 2])?, ones(&[4, 3, 2])?, ones(&[4, 2, 3])?);
/// let layer = Experts::new(&gate, &up, &down, Activation::Relu)?;
///
/// // One token goes to experts 3 and 0.
/// let (chosen, shares) = (Tensor::new(&[[3u32, 0]], &Device::Cpu)?, Tensor::new(&[[0.75f32, 0.25]], &Device::Cpu)?);
/// assert_eq!(layer.forward(&ones(&[1, 2])?, &chosen, &shares)?.to_vec2::<f32>()?, [[12.0, 12.0]]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Experts {
    /// The gate and up projections in one, and the down projection.
    projections: Arc<[Projection; 2]>,
    sorter: Sorter,
    gate: (Gate, Activation),
    precision: Option<Precision>,
}

impl Experts {
    /// The layer of a `gate` and an `up` of experts×hidden×width in one format, and a `down` of experts×width×hidden.
    pub fn new<'a>(
        gate: impl Into<Weight<'a>>,
        up: impl Into<Weight<'a>>,
        down: impl Into<Weight<'a>>,
        activation: Activation,
    ) -> Result<Self> {
        let gate = gate.into();
        let [of_gate, of_up] = gate_and_up([gate, up.into()], true)?;
        let Some(joined) = of_gate.followed_by(&of_up)? else {
            bail!(
                "the experts' gate is {:?} and their up projection {:?}; they need one format, with the same groups",
                of_gate.format,
                of_up.format
            )
        };
        Self::of(Projection::new(gate, &joined, None)?, (down.into(), None), (Gate::Halves, activation))
    }

    /// That of weights with both the gate's and the up projection's outputs, in this `order`. Each of the two
    /// projections may have a bias, with a row for each expert.
    pub fn from_joined(
        (gate_and_up, bias): (Weight<'_>, Option<Tensor>),
        down: (Weight<'_>, Option<Tensor>),
        order: Gate,
        activation: Activation,
    ) -> Result<Self> {
        Self::of(Projection::new(gate_and_up, &Arrays::new(gate_and_up, true)?, bias)?, down, (order, activation))
    }

    fn of(first: Projection, (down, bias): (Weight<'_>, Option<Tensor>), gate: (Gate, Activation)) -> Result<Self> {
        let (of_down, [experts, outputs, _]) = (Arrays::new(down, true)?, first.extent);
        let [count, _, hidden] = of_down.extent;
        if (count, 2 * hidden) != (experts, outputs) || experts == 0 {
            bail!(
                "the down projection has shape {:?}, but there are {experts} experts with {outputs} outputs of gate and up",
                of_down.extent
            );
        }
        if of_down.format == Format::Dense(DType::F64) {
            return Err(Error::UnsupportedDTypeForOp(DType::F64, OP).bt());
        }
        let sorter = Sorter::new(experts, &first.device)?;
        Ok(Self {
            projections: Arc::new([first, Projection::new(down, &of_down, bias)?]),
            sorter,
            gate,
            precision: None,
        })
    }

    /// As [`Linear::with_precision`](crate::Linear::with_precision).
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// For each token of `x`, the sum of its `chosen` experts' results times their `shares`.
    ///
    /// Those two have `x`'s shape, but for a last axis with an entry for each choice. An expert that does not exist is an
    /// error on the CPU. A GPU sorts up to 8,192 choices with no wait on the host, and there the last expert takes its place.
    pub fn forward(&self, x: &Tensor, chosen: &Tensor, shares: &Tensor) -> Result<Tensor> {
        let [first, down] = &*self.projections;
        first.check(OP, x)?;
        let (outer, [.., width]) = (&x.dims()[..x.rank() - 1], first.extent);
        let (Some((&choices, _)), true) =
            (chosen.dims().split_last().filter(|(_, own)| *own == outer), shares.dims() == chosen.dims())
        else {
            bail!(
                "the chosen experts have shape {:?} and their shares {:?}, but both need {outer:?} and an axis of choices",
                chosen.dims(),
                shares.dims()
            );
        };
        [chosen, shares].into_iter().try_for_each(|tensor| check_device(OP, tensor.device(), x.device()))?;
        if !chosen.dtype().is_int() || !FLOATS.contains(&shares.dtype()) {
            bail!(
                "the chosen experts have dtype {:?} and their shares {:?}, but need an integer and a float",
                chosen.dtype(),
                shares.dtype()
            );
        }

        let tokens: usize = outer.iter().product();
        let routing = self.sorter.sort(&chosen.reshape((tokens, choices))?)?;
        let project = |projection: &Projection, x: &Tensor, settings: Settings<'_>| {
            projection.check(OP, x)?;
            let variable_bias = projection
                .variable_bias
                .as_ref()
                .map(|bias| bias.to_dtype(x.dtype())?.unsqueeze(bias.rank() - 1))
                .transpose()?;
            let output = projection.apply(x, variable_bias.as_ref().or(projection.bias(x.dtype())), settings)?;
            output.function_of(OP, [x, projection.variable().unwrap_or(x)], |_, _, _| {
                Err(Error::BackwardNotSupported { op: OP })
            })
        };
        let (precision, ends) = (self.precision, Some(&routing.ends));
        let gathering = Settings { precision, gate: Some(self.gate), lists: [ends, Some(&routing.tokens), None] };
        let hidden = project(first, &x.reshape((tokens, width))?, gathering)?;
        let slots =
            project(down, &hidden, Settings { precision, gate: None, lists: [ends, None, Some(&routing.slots)] })?;

        let (shares, outputs) = (shares.to_dtype(x.dtype())?.reshape((tokens, 1, choices))?, down.extent[1]);
        matmul(&shares, &slots.reshape((tokens, choices, outputs))?)?.reshape([outer, &[outputs]].concat())
    }
}
