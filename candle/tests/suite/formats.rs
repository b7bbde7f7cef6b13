//! Random weights in each format, with the numbers that they stand for.

use candle_core::quantized::{GgmlDType, QTensor};
use oxgemm_candle::Weight;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Dense,
    Gguf(GgmlDType),
    Awq,
    /// With or without `g_idx`.
    Gptq(bool),
    Fp8(Scales),
    Mxfp4,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scales {
    One,
    ForRows,
    ForBlocks,
}

const GROUP: usize = 64;
const BLOCK: [usize; 2] = [32, 128];

/// One of each family.
pub const FAMILIES: [Format; 7] = [
    Format::Dense,
    Format::Gguf(GgmlDType::Q4_0),
    Format::Gguf(GgmlDType::Q3K),
    Format::Awq,
    Format::Gptq(true),
    Format::Fp8(Scales::ForBlocks),
    Format::Mxfp4,
];

pub fn all() -> impl Iterator<Item = Format> {
    use GgmlDType::*;
    let gguf = [F32, F16, BF16, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2K, Q4K, Q5K, Q6K, Q8K].map(Format::Gguf);
    FAMILIES.into_iter().chain(gguf).chain([
        Format::Gptq(false),
        Format::Fp8(Scales::One),
        Format::Fp8(Scales::ForRows),
    ])
}

pub struct Sample {
    format: Format,
    pub tensors: Vec<Tensor>,
    quantized: Option<QTensor>,
    /// In `f64`, on the CPU.
    pub values: Tensor,
}

/// Words of eight codes each, where nibble `i` holds the code at `order[i]`.
fn words(shape: [usize; 2], order: [usize; 8], code: impl Fn(usize, usize, usize) -> u32) -> Result<Tensor> {
    let word = |i: usize| {
        (0..8).fold(0, |word, nibble| word | code(i / shape[1], i % shape[1], order[nibble]) << (4 * nibble))
    };
    Tensor::from_iter((0..shape[0] * shape[1]).map(|i| word(i) as i32), &Device::Cpu)?.reshape(&shape)
}

/// The tensors and the values of one n×k matrix.
fn one(format: Format, [n, k]: [usize; 2], seed: u64) -> Result<(Vec<Tensor>, Tensor)> {
    let (mut rng, cpu) = (SmallRng::seed_from_u64(seed), &Device::Cpu);
    let [codes, zeros] = [16, 15].map(|limit| Vec::from_iter((0..n * k).map(|_| rng.random_range(0..limit))));
    let (code, zero) =
        (|row: usize, col: usize| codes[row * k + col], |row: usize, group: usize| zeros[row * k + group]);
    let scale = |row: usize, group: usize| f64::from(1 + zero(row, k - 1 - group)) / 1024.0;
    let matrix = |[rows, cols]: [usize; 2], value: &dyn Fn(usize, usize) -> f64| {
        Tensor::from_iter((0..rows * cols).map(|i| value(i / cols, i % cols)), cpu)?.reshape((rows, cols))
    };
    let (groups, in_order) = (k / GROUP, [0, 1, 2, 3, 4, 5, 6, 7]);
    let group_scales = || matrix([groups, n], &|group, row| scale(row, group))?.to_dtype(DType::F16);
    Ok(match format {
        Format::Dense | Format::Gguf(_) => (vec![], (numbers(&[n, k], seed, DType::F64, cpu)? / 8.0)?),
        Format::Awq => {
            let order = [0, 2, 4, 6, 1, 3, 5, 7];
            let qweight = words([k, n / 8], order, |col, word, i| code(8 * word + i, col))?;
            let qzeros = words([groups, n / 8], order, |group, word, i| zero(8 * word + i, group))?;
            let value =
                |row, col| (f64::from(code(row, col)) - f64::from(zero(row, col / GROUP))) * scale(row, col / GROUP);
            (vec![qweight, qzeros, group_scales()?], matrix([n, k], &value)?)
        }
        Format::Gptq(is_listed) => {
            let group = |col: usize| if is_listed { col % groups } else { col / GROUP };
            let qweight = words([k / 8, n], in_order, |word, row, i| code(row, 8 * word + i))?;
            let qzeros = words([groups, n / 8], in_order, |group, word, i| zero(8 * word + i, group))?;
            let value =
                |row, col| (f64::from(code(row, col)) - f64::from(zero(row, group(col)) + 1)) * scale(row, group(col));
            let g_idx = Tensor::from_iter((0..k).map(|col| group(col) as i32), cpu)?;
            (vec![qweight, qzeros, group_scales()?, g_idx], matrix([n, k], &value)?)
        }
        Format::Fp8(scales) => {
            let ([height, width], grid) = match scales {
                Scales::One => ([n, k], vec![]),
                Scales::ForRows => ([1, k], vec![n, 1]),
                Scales::ForBlocks => (BLOCK, vec![n.div_ceil(BLOCK[0]), k.div_ceil(BLOCK[1])]),
            };
            let stored = |row, col| f64::from(code(row, col)) - 8.0;
            let scales = matrix([n.div_ceil(height), k.div_ceil(width)], &scale)?.reshape(grid)?;
            let tensors = vec![matrix([n, k], &stored)?.to_dtype(DType::F8E4M3)?, scales.to_dtype(DType::F32)?];
            (tensors, matrix([n, k], &|row, col| stored(row, col) * scale(row / height, col / width))?)
        }
        Format::Mxfp4 => {
            let exponent = |row: usize, block: usize| f64::from(120 + zero(row, block) % 3);
            let bytes = matrix([n, k / 2], &|row, i| f64::from(code(row, 2 * i) | code(row, 2 * i + 1) << 4))?;
            let value = |row, col| {
                let size = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code(row, col) as usize % 8];
                (if code(row, col) < 8 { size } else { -size }) * (exponent(row, col / 32) - 127.0).exp2()
            };
            let tensors = [bytes.reshape((n, k / 32, 16))?, matrix([n, k / 32], &exponent)?];
            (tensors.map(|it| it.to_dtype(DType::U8).unwrap()).to_vec(), matrix([n, k], &value)?)
        }
    })
}

impl Sample {
    /// n×k weights, or a stack of them, for an X of that `dtype`.
    pub fn new(format: Format, shape: &[usize], seed: u64, dtype: DType, device: &Device) -> Result<Self> {
        let (stack, &matrix) = shape.split_last_chunk().unwrap();
        let entries = (0..stack.iter().product::<usize>() as u64).map(|entry| one(format, matrix, seed * 100 + entry));
        let (entries, values): (Vec<_>, Vec<_>) = entries.collect::<Result<_>>()?;
        let join = |all: Vec<Tensor>| if stack.is_empty() { Ok(all[0].clone()) } else { Tensor::stack(&all, 0) };
        let tensor = |i: usize| join(entries.iter().map(|entry| entry[i].clone()).collect())?.to_device(device);
        let (tensors, values) = ((0..entries[0].len()).map(tensor).collect::<Result<_>>()?, join(values)?);
        Ok(match format {
            Format::Dense => {
                Self { format, tensors: vec![values.to_dtype(dtype)?.to_device(device)?], quantized: None, values }
            }
            Format::Gguf(own) => {
                let [on_cpu, quantized] = [&Device::Cpu, device].map(|it| QTensor::quantize_onto(&values, own, it));
                Self {
                    format,
                    tensors,
                    quantized: Some(quantized?),
                    values: exact(&on_cpu?.dequantize(&Device::Cpu)?)?,
                }
            }
            _ => Self { format, tensors, quantized: None, values },
        })
    }

    pub fn weight(&self) -> Weight<'_> {
        match (self.format, &self.tensors[..]) {
            (Format::Dense, [tensor]) => tensor.into(),
            (Format::Awq, [qweight, qzeros, scales]) => Weight::Awq { qweight, qzeros, scales },
            (Format::Gptq(is_listed), [qweight, qzeros, scales, g_idx]) => {
                Weight::Gptq { qweight, qzeros, scales, g_idx: is_listed.then_some(g_idx) }
            }
            (Format::Fp8(kind), [weight, scales]) => {
                Weight::Fp8 { weight, scales, block: (kind == Scales::ForBlocks).then_some(BLOCK) }
            }
            (Format::Mxfp4, [blocks, scales]) => Weight::Mxfp4 { blocks, scales },
            _ => self.quantized.as_ref().unwrap().into(),
        }
    }

    /// The share of a result's largest element that an error may reach. With quantised GGUF weights, X is rounded.
    pub fn tolerance(&self, dtype: DType) -> f64 {
        rounding(dtype) + if self.quantized.as_ref().is_some_and(|it| it.dtype().block_size() > 1) { 1e-2 } else { 0.0 }
    }
}
