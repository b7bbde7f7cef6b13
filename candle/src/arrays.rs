//! Checks a checkpoint's tensors, and brings them to one form in which they can be joined and packed.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, Tensor, WithDType, bail};
use oxgemm::{Cpu, GgufType, Layout, MatRef, OutputOf, Scaled, Weights, WeightsRef, bf16, f8e4m3, f16};

use crate::backend::{Backend, Input, Number, check_device};
use crate::weight::Weight;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Dense(DType),
    Gguf(GgufType),
    Awq,
    Gptq,
    /// With a scale for so many of each row's weights.
    Fp8(usize),
    Mxfp4,
}

/// A stack of weights. Each array has three axes, of which the first is the stack's.
pub struct Arrays {
    pub format: Format,
    /// The entries, outputs and inputs.
    pub extent: [usize; 3],
    /// Dense ones stay on their device. Others are on the CPU.
    pub arrays: Vec<Tensor>,
    g_idx: Option<Vec<Vec<i32>>>,
}

/// Checks the shapes of the tensors of one layer, or with `experts` of so many.
struct Reader {
    experts: Option<usize>,
}

impl Reader {
    /// The lengths of the `AXES` that a tensor of that `name` has for one layer.
    fn dims<const AXES: usize>(&self, name: &str, dims: &[usize]) -> Result<[usize; AXES]> {
        let own = dims.strip_prefix(self.experts.as_slice()).and_then(|own| own.try_into().ok());
        let before = self.experts.map_or(String::new(), |experts| format!(" after one for the {experts} experts"));
        own.ok_or_else(|| Error::msg(format!("`{name}` has shape {dims:?}, but needs {AXES} axes{before}")).bt())
    }

    /// A `tensor` on the CPU with three axes, if each layer has that `shape` and it has one of these `types`.
    fn array(&self, name: &str, tensor: &Tensor, shape: &[usize], types: &[DType]) -> Result<Tensor> {
        let wanted = [self.experts.as_slice(), shape].concat();
        if tensor.dims() != wanted {
            bail!("`{name}` has shape {:?}, but the other tensors need {wanted:?}", tensor.dims());
        }
        if !types.contains(&tensor.dtype()) {
            bail!("`{name}` has dtype {:?}, but needs one of {types:?}", tensor.dtype());
        }
        let rest: usize = shape[1..].iter().product();
        tensor.to_device(&Device::Cpu)?.reshape((self.experts.unwrap_or(1), shape[0], rest))
    }

    fn dense(&self, tensor: &Tensor) -> Result<Arrays> {
        let [n, k] = self.dims("weight", tensor.dims())?;
        if !FLOATS.contains(&tensor.dtype()) {
            bail!("`weight` has dtype {:?}, but dense weights need one of {FLOATS:?}", tensor.dtype());
        }
        let stack = if self.experts.is_some() { tensor.clone() } else { tensor.unsqueeze(0)? };
        Ok(self.of(Format::Dense(tensor.dtype()), [n, k], vec![stack]))
    }

    fn gguf(&self, tensor: &QTensor) -> Result<Arrays> {
        let ([n, k], own) = (self.dims("weight", tensor.shape().dims())?, tensor.dtype());
        let decoded = |dtype: DType| {
            let on_cpu = candle_core::quantized::QStorage::from_data(tensor.data()?, &Device::Cpu, own)?;
            let values = QTensor::new(on_cpu, tensor.shape())?.dequantize(&Device::Cpu)?;
            self.dense(&values.to_dtype(dtype)?.to_device(&tensor.device())?)
        };
        let block_type = match own {
            GgmlDType::Q4_0 => GgufType::Q4_0,
            GgmlDType::Q4_1 => GgufType::Q4_1,
            GgmlDType::Q5_0 => GgufType::Q5_0,
            GgmlDType::Q5_1 => GgufType::Q5_1,
            GgmlDType::Q8_0 => GgufType::Q8_0,
            GgmlDType::Q4K => GgufType::Q4K,
            GgmlDType::Q5K => GgufType::Q5K,
            GgmlDType::Q6K => GgufType::Q6K,
            GgmlDType::F32 => return decoded(DType::F32),
            GgmlDType::F16 => return decoded(DType::F16),
            // A GPU's tensor cores need weights of X's type, which is mostly this.
            _ if own == GgmlDType::BF16 || !tensor.device().is_cpu() => return decoded(DType::BF16),
            _ => return decoded(DType::F16),
        };
        let shape = (self.experts.unwrap_or(1), n, k / own.block_size() * own.type_size());
        let bytes = Tensor::from_vec(tensor.data()?.into_owned(), shape, &Device::Cpu)?;
        Ok(self.of(Format::Gguf(block_type), [n, k], vec![bytes]))
    }

    /// AWQ or GPTQ.
    fn four_bits(
        &self,
        format: Format,
        [qweight, qzeros, scales]: [&Tensor; 3],
        g_idx: Option<&Tensor>,
    ) -> Result<Arrays> {
        let ([down, _], [groups, n]) = (self.dims("qweight", qweight.dims())?, self.dims("scales", scales.dims())?);
        let (k, across) = if format == Format::Awq { (down, n / 8) } else { (8 * down, n) };
        let words = |name: &str, tensor: &Tensor, shape: &[usize]| {
            self.array(name, tensor, shape, &[DType::I32, DType::U32, DType::I64])?.to_dtype(DType::I32)
        };
        let arrays = vec![
            words("qweight", qweight, &[down, across])?,
            words("qzeros", qzeros, &[groups, n / 8])?,
            self.array("scales", scales, &[groups, n], &FLOATS)?.to_dtype(DType::F16)?,
        ];
        let g_idx = g_idx.map(|list| words("g_idx", list, &[k])?.squeeze(2)?.to_vec2()).transpose()?;
        Ok(Arrays { g_idx, ..self.of(format, [n, k], arrays) })
    }

    fn fp8(&self, weight: &Tensor, scales: &Tensor, block: Option<[usize; 2]>) -> Result<Arrays> {
        let ([n, k], entries) = (self.dims("weight", weight.dims())?, self.experts.unwrap_or(1));
        let (count, whole) = (scales.elem_count(), k.max(1));
        let is_column = scales.dims().iter().skip(self.experts.iter().len() + 1).all(|&len| len == 1);
        let [height, width] = match block {
            Some([0, _] | [_, 0]) => bail!("a `block` of FP8 weights has a side of zero"),
            Some(block) => block,
            None if count == entries => [n.max(1), whole],
            None if count == entries * n && is_column => [1, whole],
            None => bail!(
                "`scales` has shape {:?}, which is not one scale or one for each of {n} outputs; give the `block` that shares one",
                scales.dims()
            ),
        };
        let grid = [n.div_ceil(height), k.div_ceil(width)];
        let scales =
            if block.is_some() { scales.clone() } else { scales.reshape([self.experts.as_slice(), &grid].concat())? };
        let scales = self.array("scales", &scales, &grid, &FLOATS)?.to_dtype(DType::F32)?.contiguous()?;
        // With scales of its own, any row may follow any other.
        let blocks = Tensor::from_iter((0..n).map(|row| (row / height) as u32), &Device::Cpu)?;
        let values = self.array("weight", weight, &[n, k], &[DType::F8E4M3])?;
        let (storage, layout) = values.storage_and_layout();
        let Storage::Cpu(CpuStorage::F8E4M3(all)) = &*storage else { bail!("`weight` is not FP8") };
        let bytes = all[layout.start_offset()..][..values.elem_count()].iter().map(|value| value.to_bits());
        let bytes = Tensor::from_vec(bytes.collect(), values.shape(), &Device::Cpu)?;
        Ok(self.of(Format::Fp8(width), [n, k], vec![bytes, scales.index_select(&blocks, 1)?]))
    }

    fn mxfp4(&self, blocks: &Tensor, scales: &Tensor) -> Result<Arrays> {
        let [n, across] = self.dims("scales", scales.dims())?;
        let blocks = self.array("blocks", blocks, &[n, across, 16], &[DType::U8])?;
        Ok(self.of(
            Format::Mxfp4,
            [n, 32 * across],
            vec![blocks, self.array("scales", scales, &[n, across], &[DType::U8])?],
        ))
    }

    fn of(&self, format: Format, [n, k]: [usize; 2], arrays: Vec<Tensor>) -> Arrays {
        Arrays { format, extent: [self.experts.unwrap_or(1), n, k], arrays, g_idx: None }
    }
}

pub const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

impl Arrays {
    /// Those of one layer, or of as many experts as the first axis says if it `is_stacked`.
    pub fn new(weight: Weight<'_>, is_stacked: bool) -> Result<Self> {
        let (tensors, device) = (weight.tensors(), weight.device());
        tensors.iter().try_for_each(|tensor| check_device("a layer's weights", tensor.device(), &device))?;
        if !matches!(weight, Weight::Dense(_)) && tensors.iter().any(|tensor| tensor.track_op()) {
            bail!("quantised weights and their scales have no gradient; `detach` them");
        }
        let first = if let Weight::Gguf(tensor) = weight { tensor.shape() } else { tensors[0].shape() };
        let reader = Reader { experts: is_stacked.then(|| first.dims().first().copied().unwrap_or(1)) };
        match weight {
            Weight::Dense(tensor) => reader.dense(tensor),
            Weight::Gguf(tensor) => reader.gguf(tensor),
            Weight::Awq { qweight, qzeros, scales } => reader.four_bits(Format::Awq, [qweight, qzeros, scales], None),
            Weight::Gptq { qweight, qzeros, scales, g_idx } => {
                reader.four_bits(Format::Gptq, [qweight, qzeros, scales], g_idx)
            }
            Weight::Fp8 { weight, scales, block } => reader.fp8(weight, scales, block),
            Weight::Mxfp4 { blocks, scales } => reader.mxfp4(blocks, scales),
        }
    }

    /// Weights with these outputs and then the `other`'s, if the two are alike.
    pub fn followed_by(&self, other: &Self) -> Result<Option<Self>> {
        let pairs = || self.arrays.iter().zip(&other.arrays);
        if (self.format, &self.g_idx) != (other.format, &other.g_idx) || pairs().any(|(a, b)| a.dims() != b.dims()) {
            return Ok(None);
        }
        let (outputs, [entries, n, k]) =
            (if matches!(self.format, Format::Awq | Format::Gptq) { 2 } else { 1 }, self.extent);
        let arrays = pairs().map(|(a, b)| Tensor::cat(&[a, b], outputs)).collect::<Result<_>>()?;
        Ok(Some(Self { format: self.format, extent: [entries, 2 * n, k], arrays, g_idx: self.g_idx.clone() }))
    }

    /// Packs them. Dense ones must be on the CPU, and not `f64`.
    pub fn pack<B: Backend>(&self, backend: &B) -> Result<Weights<B::Memory>> {
        fn dense<B: Backend, T: Number + OutputOf<f32>>(backend: &B, array: &Tensor) -> Result<Weights<B::Memory>> {
            backend.pack(WeightsRef::dense(Input::<_, T>::new(&Cpu::new(), array).whole()?)).map_err(Error::wrap)
        }
        match self.format {
            Format::Dense(DType::F16) => return dense::<B, f16>(backend, &self.arrays[0]),
            Format::Dense(DType::BF16) => return dense::<B, bf16>(backend, &self.arrays[0]),
            Format::Dense(_) => return dense::<B, f32>(backend, &self.arrays[0]),
            _ => {}
        }
        let arrays = self.arrays.iter().map(Tensor::contiguous).collect::<Result<Vec<_>>>()?;
        let borrowed = Vec::from_iter(arrays.iter().map(Tensor::storage_and_layout));
        let arrays = Vec::from_iter(borrowed.iter().map(|(storage, layout)| (&**storage, *layout)));
        let entries = (0..self.extent[0]).map(|entry| self.describe(&arrays, entry)).collect::<Result<Vec<_>>>()?;
        WeightsRef::stack(&entries).and_then(|stack| backend.pack(stack)).map_err(Error::wrap)
    }

    /// One `entry` of quantised weights, whose contiguous `arrays` are borrowed.
    fn describe<'a>(&'a self, arrays: &[(&'a Storage, &candle_core::Layout)], entry: usize) -> Result<WeightsRef<'a>> {
        fn slice<'a, T: WithDType>(
            (storage, layout): (&'a Storage, &candle_core::Layout),
            entry: usize,
        ) -> Result<&'a [T]> {
            let Storage::Cpu(storage) = storage else { bail!("weights are packed from the CPU") };
            let len = layout.dims()[1] * layout.dims()[2];
            Ok(&storage.as_slice()?[layout.start_offset() + entry * len..][..len])
        }
        macro_rules! array {
            ($index:literal) => {
                slice(arrays[$index], entry)?
            };
        }
        let ([_, n, k], g_idx) = (self.extent, self.g_idx.as_ref().map(|lists| &lists[entry][..]));
        let described = match self.format {
            Format::Dense(_) => bail!("dense weights are packed as they lie"),
            Format::Gguf(block_type) => WeightsRef::gguf(block_type, array!(0), n, k),
            Format::Awq => WeightsRef::awq(array!(0), array!(1), array!(2), n, k),
            Format::Gptq => WeightsRef::gptq(array!(0), array!(1), array!(2), g_idx, n, k),
            Format::Mxfp4 => WeightsRef::mxfp4(array!(0), array!(1), n, k),
            Format::Fp8(width) => scaled(array!(0), array!(1), [n, k], width),
        };
        described.map_err(Error::wrap)
    }
}

/// FP8 weights with a scale for each `width` of a row.
fn scaled<'a>(
    bytes: &'a [u8],
    scales: &'a [f32],
    [n, k]: [usize; 2],
    width: usize,
) -> std::result::Result<WeightsRef<'a>, oxgemm::Error> {
    let values = MatRef::new(f8e4m3::from_bits_slice(bytes), Layout::row_major(n, k))?;
    Scaled::new(values, MatRef::new(scales, Layout::row_major(n, k.div_ceil(width)))?, [1, width])
        .map(WeightsRef::scaled)
}
