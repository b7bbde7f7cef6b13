//! What all layers are made of: a stack of weights on a device, with its bias.

use std::fmt;

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use oxgemm::Precision;

use crate::arrays::{Arrays, FLOATS, Format};
use crate::backend::{check_device, with_backend};
use crate::call::{Call, Resident, Settings, make_resident};
use crate::gradient::Output;
use crate::weight::Weight;

/// The types of an X that a fused call takes.
const FUSED_TYPES: [DType; 3] = [DType::F16, DType::BF16, DType::F32];

/// The multiply-adds that repay the launch which rounds an X of `f32` to 16 bits.
const LEAST_NARROWED_WORK: usize = 1 << 26;

/// Weights and a bias, checked and ready.
pub struct Projection {
    weights: Box<dyn Resident>,
    pub device: Device,
    format: Format,
    /// The entries, outputs and inputs.
    pub extent: [usize; 3],
    /// The one type that X may have, if the weights were a plain tensor.
    only_dtype: Option<DType>,
    /// What a call permits unless it is told otherwise.
    precision: Option<Precision>,
    /// The weights, unless they are packed.
    pub tensor: Option<Tensor>,
    /// A bias that may change, which no call adds.
    pub variable_bias: Option<Tensor>,
    /// Any other, as a row for each entry, in each of [`FUSED_TYPES`] and then as it was given.
    biases: Vec<Tensor>,
}

impl Projection {
    /// That of the `arrays` of a `weight`.
    pub fn new(weight: Weight<'_>, arrays: &Arrays, bias: Option<Tensor>) -> Result<Self> {
        let (device, &Arrays { format, extent, .. }) = (weight.device(), arrays);
        let tensor = match format {
            Format::Dense(dtype) if !device.is_cpu() || dtype == DType::F64 || arrays.arrays[0].track_op() => {
                Some(arrays.arrays[0].clone())
            }
            _ => None,
        };
        let weights = with_backend!(&device, |backend| make_resident(backend, arrays, tensor.as_ref()))?;
        let only_dtype = if let Weight::Dense(tensor) = weight { Some(tensor.dtype()) } else { None };
        // candle rounds X to 8 bits for these too.
        let precision = matches!(weight, Weight::Gguf(it) if it.dtype().block_size() > 1).then_some(Precision::Int8);
        let plain = Self {
            weights,
            device,
            format,
            extent,
            only_dtype,
            precision,
            tensor,
            variable_bias: None,
            biases: Vec::new(),
        };
        bias.into_iter().try_fold(plain, Self::with_bias)
    }

    fn with_bias(self, bias: Tensor) -> Result<Self> {
        let [entries, n, _] = self.extent;
        check_device("bias", bias.device(), &self.device)?;
        if ![&[n][..], &[1, n], &[entries, n]].contains(&bias.dims()) {
            bail!("the bias has shape {:?}, but the weights have {n} outputs", bias.dims());
        }
        self.check_dtype("bias", bias.dtype(), &FLOATS)?;
        if bias.track_op() {
            return Ok(Self { variable_bias: Some(bias), ..self });
        }
        let rows = bias.reshape((bias.dims().iter().rev().nth(1).copied().unwrap_or(1), 1, n))?;
        let types = FUSED_TYPES.into_iter().chain([bias.dtype()]);
        Ok(Self { biases: types.map(|dtype| rows.to_dtype(dtype)).collect::<Result<_>>()?, ..self })
    }

    fn check_dtype(&self, op: &'static str, dtype: DType, otherwise: &[DType]) -> Result<()> {
        match self.only_dtype {
            Some(own) if own != dtype => Err(Error::DTypeMismatchBinaryOp { lhs: dtype, rhs: own, op }.bt()),
            None if !otherwise.contains(&dtype) => Err(Error::UnsupportedDTypeForOp(dtype, op).bt()),
            _ => Ok(()),
        }
    }

    /// Refuses an `x` of the wrong device, type or shape.
    pub fn check(&self, op: &'static str, x: &Tensor) -> Result<()> {
        let [_, n, k] = self.extent;
        check_device(op, x.device(), &self.device)?;
        self.check_dtype(op, x.dtype(), &FUSED_TYPES)?;
        match x.dims().last() {
            Some(&len) if len == k => Ok(()),
            _ => Err(Error::ShapeMismatchBinaryOp { lhs: x.shape().clone(), rhs: (n, k).into(), op }.bt()),
        }
    }

    /// Any weights or bias that are to get a gradient.
    pub fn variable(&self) -> Option<&Tensor> {
        self.tensor.iter().chain(&self.variable_bias).find(|tensor| tensor.track_op())
    }

    /// A constant bias in that type, as a row for each entry.
    pub fn bias(&self, dtype: DType) -> Option<&Tensor> {
        self.biases.iter().find(|bias| bias.dtype() == dtype)
    }

    /// The product with a [checked](Self::check) `x`, and any `bias` as a row for each entry. With lists, `x` is a matrix.
    pub fn apply(&self, x: &Tensor, bias: Option<&Tensor>, settings: Settings<'_>) -> Result<Output> {
        let ([_, n, k], mut dims) = (self.extent, x.dims().to_vec());
        dims[x.rank() - 1] = if settings.gate.is_some() { n / 2 } else { n };
        settings.lists[1].iter().for_each(|gathered| dims[0] = gathered.elem_count());

        let precision = settings.precision.or(self.precision);
        // A GPU has no use for 8 bits, but is many times faster on 16, which keep as much.
        let may_narrow = precision == Some(Precision::Int8) && x.dtype() == DType::F32 && !self.device.is_cpu();
        let work = dims.iter().fold(k, |work, &len| work.saturating_mul(len));
        // One token only waits for the weights, whatever its type.
        let repays = work >= LEAST_NARROWED_WORK && dims[..x.rank() - 1].iter().any(|&len| len > 1);
        let narrowed = (may_narrow && repays).then(|| x.detach().to_dtype(DType::BF16)).transpose()?;
        let call = Call {
            x: narrowed.as_ref().unwrap_or(x),
            bias,
            settings: Settings { precision, ..settings },
            shape: dims.into(),
        };
        self.weights.multiply(call, x.dtype())
    }

    /// The first entry's weights in that type.
    pub fn decoded(&self, dtype: DType) -> Result<Tensor> {
        match &self.tensor {
            Some(tensor) => tensor.get(0)?.to_dtype(dtype),
            None => self.weights.decode(&Tensor::arange(0, self.extent[1] as u32, &self.device)?)?.to_dtype(dtype),
        }
    }
}

impl fmt::Debug for Projection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of {:?} on {:?}", self.extent, self.format, self.device.location())
    }
}
