//! Seeded random weights, which are quick to make at any size.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Result;
use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{DType, Device, Tensor};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::model::Checkpoint;

/// The longest block of a GGUF type.
const BLOCK: usize = 256;
/// A prime, so that a matrix has as many different rows.
const BLOCKS: usize = 1021;

/// Each matrix repeats the same numbers, from a start that its name gives.
pub struct Random {
    numbers: Tensor,
    /// Their bytes in each GGUF type so far.
    quantized: RefCell<HashMap<GgmlDType, Vec<u8>>>,
}

impl Random {
    /// Weights that halve the size of `width` inputs, so that a deep model does not magnify rounding errors.
    pub fn new(width: usize) -> Result<Self> {
        let (mut rng, limit) = (SmallRng::seed_from_u64(1), (0.75 / width as f32).sqrt());
        let numbers = Tensor::from_iter((0..BLOCK * BLOCKS).map(|_| rng.random_range(-limit..limit)), &Device::Cpu)?;
        Ok(Self { numbers, quantized: RefCell::default() })
    }
}

fn first_block(name: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish() as usize % BLOCKS
}

impl Checkpoint for Random {
    fn tensor(&self, name: &str, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        if shape.len() == 1 {
            return Ok(Tensor::ones(shape, dtype, device)?);
        }
        let (len, first) = (shape.iter().product::<usize>(), first_block(name));
        let order =
            Tensor::from_iter((first..first + len.div_ceil(BLOCK)).map(|block| (block % BLOCKS) as u32), device)?;
        let blocks = self.numbers.to_dtype(dtype)?.to_device(device)?.reshape((BLOCKS, BLOCK))?;
        Ok(blocks.index_select(&order, 0)?.flatten_all()?.narrow(0, 0, len)?.reshape(shape)?)
    }

    fn quantized(&self, name: &str, [n, k]: [usize; 2], dtype: GgmlDType, device: &Device) -> Result<QTensor> {
        let (mut known, len) = (self.quantized.borrow_mut(), n * k / dtype.block_size() * dtype.type_size());
        let all = match known.entry(dtype) {
            Entry::Occupied(bytes) => bytes.into_mut(),
            Entry::Vacant(place) => place.insert(QTensor::quantize(&self.numbers, dtype)?.data()?.into_owned()),
        };
        let (before, after) = all.split_at(all.len() / BLOCKS * first_block(name));
        let bytes = [after, before].concat().repeat(len.div_ceil(all.len()));
        Ok(QTensor::new(QStorage::from_data(bytes[..len].into(), device, dtype)?, (n, k))?)
    }
}
