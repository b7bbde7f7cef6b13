//! The second peer: PyTorch.

use std::fs;

use anyhow::Result;

use crate::python::Python;
use crate::shapes::BenchShape;

pub struct Torch(pub Python);

impl Torch {
    /// `python3` must have PyTorch for CUDA.
    pub fn start() -> Result<Self> {
        Python::start(include_str!("../../torch_peer.py")).map(Self)
    }

    /// The seconds for a call, over `sets` copies of the operands.
    pub fn measure(&mut self, shape: &BenchShape, sets: usize, rounds: usize) -> Result<f64> {
        Ok(self.0.ask(format_args!("{},{sets},{rounds}", shape.columns().join(",")))?.parse()?)
    }

    /// The same for a grouped product, whose calls take each list of `ends` in turn.
    pub fn measure_grouped(&mut self, shape: &BenchShape, ends: &[Vec<u32>], rounds: usize) -> Result<f64> {
        Ok(self.0.ask(format_args!("grouped,{},{rounds},{ends:?}", shape.columns().join(",")))?.parse()?)
    }

    /// The C of an 8-bit product, in `f32`. The `numbers` are the values and the scales of A, and then those of Bᵀ.
    pub fn multiply(&mut self, shape: &BenchShape, numbers: impl Iterator<Item = f32>) -> Result<Vec<f32>> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, Vec::from_iter(numbers.flat_map(f32::to_ne_bytes)))?;
        self.0.ask(format_args!("multiply,{},{}", shape.columns().join(","), file.path().display()))?;
        Ok(fs::read(&file)?.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect())
    }
}
