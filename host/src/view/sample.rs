//! Random weights in any format, for the tuner, the tests and the benchmarks.

use oxgemm_core::epilogue::RngCounter;
use oxgemm_core::weights::{Format, GgufType};
use oxgemm_core::{OutputOf, Quantized, bf16, f8e4m3, f8e5m2, f16};

use super::layout::Layout;
use super::mat::MatRef;
use super::scaled::Scaled;
use super::weights_ref::WeightsRef;
use crate::error::{Error, try_filled};

/// The arrays of n×k weights. Those that its format lacks are empty.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct SampleArrays {
    pub bytes: Vec<u8>,
    pub exponents: Vec<u8>,
    pub qweight: Vec<i32>,
    pub qzeros: Vec<i32>,
    pub halves: Vec<f16>,
    pub brains: Vec<bf16>,
    pub singles: Vec<f32>,
    pub integers: Vec<i8>,
    pub e4m3: Vec<f8e4m3>,
    pub e5m2: Vec<f8e5m2>,
    /// GPTQ's, which its user may set.
    pub g_idx: Option<Vec<i32>>,
}

impl SampleArrays {
    /// The bytes of them all.
    pub fn bytes(&self) -> usize {
        let words =
            self.qweight.len() + self.qzeros.len() + self.singles.len() + self.g_idx.as_ref().map_or(0, Vec::len);
        let bytes = self.bytes.len() + self.exponents.len() + self.integers.len() + self.e4m3.len() + self.e5m2.len();
        4 * words + 2 * (self.halves.len() + self.brains.len()) + bytes
    }
}

/// Random weights, with their arrays.
#[derive(Clone, Debug)]
pub struct SampleWeights {
    format: Format,
    shape: [usize; 2],
    block: [usize; 2],
    /// The arrays.
    pub arrays: SampleArrays,
}

/// Where the numbers come from.
struct Draws {
    counter: u64,
    are_exact: bool,
}

impl Draws {
    fn bits(&mut self) -> u32 {
        self.counter = self.counter.wrapping_add(1);
        (RngCounter::new(self.counter).first >> 32) as u32
    }

    /// A scale of about that `size`, or else a power of two near 1, of either sign.
    fn scale(&mut self, size: f32) -> f32 {
        let bits = self.bits();
        let size = if self.are_exact {
            [1.0, 0.5][bits as usize / 2 % 2]
        } else {
            size * (1.0 + (bits >> 9) as f32 / 8388608.0)
        };
        if bits.is_multiple_of(2) { size } else { -size }
    }

    /// A value of up to that `size`, or else a small integer.
    fn value(&mut self, size: f32) -> f32 {
        if self.are_exact { (self.bits() % 7) as f32 - 3.0 } else { size * (self.bits() as i32 as f32 / 2147483648.0) }
    }

    fn fill<T: Clone + Default>(&mut self, len: usize, draw: impl Fn(&mut Self) -> T) -> Result<Vec<T>, Error> {
        let mut values = try_filled(len, "for random weights")?;
        values.iter_mut().for_each(|value| *value = draw(self));
        Ok(values)
    }

    fn bytes(&mut self, len: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = try_filled(len, "for random weights")?;
        bytes.chunks_mut(4).for_each(|word| word.copy_from_slice(&self.bits().to_le_bytes()[..word.len()]));
        Ok(bytes)
    }

    /// Gives a GGUF `block` of random bytes its scales.
    fn scale_block(&mut self, format: Format, block: &mut [u8]) {
        // Where each `f16` is and its size, and the bytes of sub-scales with the bits that keep them small.
        let (halves, subs, mask): (&[_], _, _) = match format {
            Format::Q4_1 | Format::Q5_1 => (&[(0, 0.03), (2, 0.25)], 0..0, 0),
            Format::Q4K | Format::Q5K => (&[(0, 0.0005), (2, 0.004)], 4..16, 0x03),
            Format::Q6K => (&[(208, 0.0002)], 192..208, 0x03),
            Format::Q8_0 => (&[(0, 0.004)], 0..0, 0),
            _ => (&[(0, 0.03)], 0..0, 0),
        };
        halves
            .iter()
            .for_each(|&(at, size)| block[at..at + 2].copy_from_slice(&f16::from_f32(self.scale(size)).to_le_bytes()));
        block[subs].iter_mut().for_each(|byte| *byte &= if self.are_exact { mask } else { 0xFF });
    }
}

impl SampleWeights {
    /// Weights of that `shape`, below about 1 in size, whose scales each serve a `block` if the format leaves that open.
    /// If they `are_exact`, each is a multiple of a quarter that every 16-bit type holds, and below 130 in size.
    pub fn new(
        format: Format,
        shape @ [n, k]: [usize; 2],
        block: [usize; 2],
        are_exact: bool,
        seed: u64,
    ) -> Result<Self, Error> {
        let (mut draws, mut arrays) = (Draws { counter: seed << 32 ^ seed, are_exact }, SampleArrays::default());
        let (count, groups) = (n.saturating_mul(k), k.div_ceil(block[1]));
        let byte = |draws: &mut Draws| draws.bits() as u8;
        let word = |draws: &mut Draws| draws.bits() as i32;
        match format {
            Format::Awq | Format::Gptq => {
                (arrays.qweight, arrays.qzeros) = (draws.fill(count / 8, word)?, draws.fill(groups * n / 8, word)?);
                arrays.halves = draws.fill(groups * n, |draws| f16::from_f32(draws.scale(0.03)))?;
            }
            Format::Mxfp4 => {
                arrays.bytes = draws.bytes(count / 2)?;
                arrays.exponents =
                    draws.fill(count / 32, |draws| byte(draws) % 3 + if are_exact { 126 } else { 122 })?;
            }
            Format::I8 => arrays.integers = draws.fill(count, |draws| draws.value(127.0) as i8)?,
            Format::E4M3 => arrays.e4m3 = draws.fill(count, |draws| f8e4m3::from_f32(draws.value(127.0)))?,
            Format::E5M2 => arrays.e5m2 = draws.fill(count, |draws| f8e5m2::from_f32(draws.value(127.0)))?,
            Format::F16 => arrays.halves = draws.fill(count, |draws| f16::from_f32(draws.value(1.0)))?,
            Format::Bf16 => arrays.brains = draws.fill(count, |draws| bf16::from_f32(draws.value(1.0)))?,
            Format::F32 => arrays.singles = draws.fill(count, |draws| draws.value(1.0))?,
            _ => {
                let [len, bytes] = format.gguf_block().expect("the others are above").map(|it| it as usize);
                arrays.bytes = draws.bytes((count / len).saturating_mul(bytes))?;
                arrays.bytes.chunks_exact_mut(bytes).for_each(|block| draws.scale_block(format, block));
            }
        }
        if format.element().is_some_and(|element| element.is_quantized()) {
            arrays.singles = draws.fill(n.div_ceil(block[0]) * groups, |draws| draws.scale(0.004))?;
        }
        Ok(Self { format, shape, block, arrays })
    }

    /// Their view.
    pub fn as_ref(&self) -> Result<WeightsRef<'_>, Error> {
        let Self { format, shape: [n, k], arrays: ref it, .. } = *self;
        match format {
            Format::Awq => WeightsRef::awq(&it.qweight, &it.qzeros, &it.halves, n, k),
            Format::Gptq => WeightsRef::gptq(&it.qweight, &it.qzeros, &it.halves, it.g_idx.as_deref(), n, k),
            Format::Mxfp4 => WeightsRef::mxfp4(&it.bytes, &it.exponents, n, k),
            Format::I8 => self.scaled(&it.integers),
            Format::E4M3 => self.scaled(&it.e4m3),
            Format::E5M2 => self.scaled(&it.e5m2),
            Format::F16 => self.dense(&it.halves),
            Format::Bf16 => self.dense(&it.brains),
            Format::F32 => self.dense(&it.singles),
            _ => WeightsRef::gguf(GgufType::ALL[format as usize], &it.bytes, n, k),
        }
    }

    fn dense<'a, T: OutputOf<f32>>(&self, values: &'a [T]) -> Result<WeightsRef<'a>, Error> {
        MatRef::new(values, Layout::row_major(self.shape[0], self.shape[1])).map(WeightsRef::dense)
    }

    fn scaled<'a, Q: Quantized>(&'a self, values: &'a [Q]) -> Result<WeightsRef<'a>, Error> {
        let ([n, k], [height, width]) = (self.shape, self.block);
        let scales = MatRef::new(&self.arrays.singles, Layout::row_major(n.div_ceil(height), k.div_ceil(width)))?;
        Scaled::new(MatRef::new(values, Layout::row_major(n, k))?, scales, self.block).map(WeightsRef::scaled)
    }
}
