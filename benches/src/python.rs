//! A peer in a Python process, which is idle while the others are timed.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result};

/// A script that prints its versions, and then answers each line with one.
pub struct Python {
    pub version: String,
    // Closing its input ends the process.
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Python {
    /// Starts `python3`, which must have PyTorch.
    pub fn start(script: &str) -> Result<Self> {
        let mut python = Command::new("python3");
        python.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = python.spawn().context("cannot start python3, which `--torch` needs")?;
        let (questions, answers) = process.stdin.take().zip(process.stdout.take()).context("python3 has no pipes")?;
        let mut answers = BufReader::new(answers).lines();
        let version = answers.next().context("python3 could not load PyTorch; install it, or drop `--torch`")??;
        Ok(Self { version, questions, answers, _process: process })
    }

    pub fn ask(&mut self, question: impl Display) -> Result<String> {
        self.questions.write_all(format!("{question}\n").as_bytes())?;
        Ok(self.answers.next().context("PyTorch failed")??)
    }
}
