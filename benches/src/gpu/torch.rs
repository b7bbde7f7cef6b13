//! The second peer, in a Python process that is idle while the others are timed.

use std::fs;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

use crate::shapes::BenchShape;

const SCRIPT: &str = include_str!("../../torch_peer.py");

pub struct Torch {
    pub version: String,
    // Closing its input ends the process.
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Torch {
    /// Starts `python3`, which must have PyTorch for CUDA.
    pub fn start() -> Result<Self> {
        let mut python = Command::new("python3");
        python.args(["-c", SCRIPT]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = python.spawn().context("cannot start python3, which `--torch` needs")?;
        let (questions, answers) = process.stdin.take().zip(process.stdout.take()).context("python3 has no pipes")?;
        let mut answers = BufReader::new(answers).lines();
        let version = answers.next().context("python3 could not load PyTorch; install it, or drop `--torch`")??;
        Ok(Self { version, questions, answers, _process: process })
    }

    /// The seconds for a call, over `sets` copies of the operands.
    pub fn measure(&mut self, shape: &BenchShape, sets: usize, rounds: usize) -> Result<f64> {
        writeln!(self.questions, "{},{sets},{rounds}", shape.columns().join(","))?;
        Ok(self.answers.next().context("PyTorch failed")??.parse()?)
    }

    /// The same for a grouped product, whose calls take each list of `ends` in turn.
    pub fn measure_grouped(&mut self, shape: &BenchShape, ends: &[Vec<u32>], rounds: usize) -> Result<f64> {
        writeln!(self.questions, "grouped,{},{rounds},{ends:?}", shape.columns().join(","))?;
        Ok(self.answers.next().context("PyTorch failed")??.parse()?)
    }

    /// The C of an 8-bit product, in `f32`. The `numbers` are the values and the scales of A, and then those of Bᵀ.
    pub fn multiply(&mut self, shape: &BenchShape, numbers: impl Iterator<Item = f32>) -> Result<Vec<f32>> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, Vec::from_iter(numbers.flat_map(f32::to_ne_bytes)))?;
        writeln!(self.questions, "multiply,{},{}", shape.columns().join(","), file.path().display())?;
        self.answers.next().context("PyTorch failed")??;
        Ok(fs::read(&file)?.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect())
    }
}
