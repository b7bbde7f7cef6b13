//! Answers a prompt with a Llama-like model, and says how fast.
//!
//! ```sh
//! cargo run --release -p oxgemm-candle --features hub --example generate -- --weights q4_0 "Why is the sky blue?"
//! ```

mod files;
#[cfg(feature = "hub")]
mod hub;
mod model;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Error, Result, ensure};
use candle_core::quantized::GgmlDType;
use candle_core::{DType, Device, Tensor};
use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::files::{Files, read_text};
use crate::model::{Llama, Setup};

/// Perplexity is measured in windows of so many tokens.
const WINDOW: usize = 512;

/// Answers a prompt with the likeliest tokens of a Llama-like model.
#[derive(Parser)]
struct Options {
    /// What to ask
    #[arg(default_value = "Explain in a few sentences why the sky is blue.")]
    prompt: String,
    /// A model's name on the Hugging Face hub, which needs feature `hub`, or a folder with its config.json, tokenizer.json and safetensors
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// What the weights are converted or quantised to as they load
    #[arg(long, value_enum, ignore_case = true, default_value = "bf16")]
    weights: Weights,
    /// Uses candle's own layers in place of oxgemm's
    #[arg(long)]
    candle: bool,
    /// Runs on GPU 0, which needs feature `cuda`
    #[arg(long)]
    cuda: bool,
    /// The most tokens of the answer
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// Continues the prompt as it is, not as a message in a chat
    #[arg(long)]
    raw: bool,
    /// Prints the model's perplexity on the text in this file, in place of an answer
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompt", "tokens", "raw"])]
    perplexity: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Weights {
    Bf16,
    F16,
    F32,
    Q8_0,
    Q5_0,
    Q4_0,
    #[value(name = "q6_k")]
    Q6K,
    #[value(name = "q4_k")]
    Q4K,
}

impl Options {
    fn setup(&self) -> Result<Setup> {
        let (dtype, quantization) = match self.weights {
            Weights::Bf16 => (DType::BF16, None),
            Weights::F16 => (DType::F16, None),
            Weights::F32 => (DType::F32, None),
            Weights::Q8_0 => (DType::F32, Some(GgmlDType::Q8_0)),
            Weights::Q5_0 => (DType::F32, Some(GgmlDType::Q5_0)),
            Weights::Q4_0 => (DType::F32, Some(GgmlDType::Q4_0)),
            Weights::Q6K => (DType::F32, Some(GgmlDType::Q6K)),
            Weights::Q4K => (DType::F32, Some(GgmlDType::Q4K)),
        };
        let device = if self.cuda { Device::new_cuda(0)? } else { Device::Cpu };
        Ok(Setup { device, dtype, quantization, uses_oxgemm: !self.candle })
    }
}

fn progress_bar(task: &'static str, steps: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {bar:40} {pos}/{len}")?;
    Ok(ProgressBar::new(steps as u64).with_style(style).with_message(task).with_finish(ProgressFinish::AndClear))
}

fn load(files: &Files, setup: Setup, context: usize) -> Result<Llama> {
    let most = files.longest_context;
    ensure!(context <= most, "that takes {context} tokens, but the model has room for {most}");
    let bar = progress_bar("loading", files.config.num_hidden_layers)?;
    Llama::load(files.config, files, setup, context, || bar.inc(1))
}

fn encode(files: &Files, text: &str) -> Result<Vec<u32>> {
    Ok(files.tokenizer.encode(text, true).map_err(Error::msg)?.get_ids().to_vec())
}

fn generate(files: &Files, setup: Setup, options: &Options, out: &mut impl Write) -> Result<()> {
    let is_chat = !options.raw && files.tokenizer.token_to_id("<|im_start|>").is_some();
    let message = format!("<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n", options.prompt);
    let prompt = encode(files, if is_chat { &message } else { &options.prompt })?;
    ensure!(!prompt.is_empty(), "the prompt is empty");
    let mut model = load(files, setup, prompt.len() + options.tokens as usize)?;
    // The first calls start threads, and compile kernels.
    model.next_token(&prompt).and_then(|token| model.next_token(&[token]))?;
    model.reset();

    let (mut text, start) = (files.tokenizer.decode_stream(true), Instant::now());
    let (mut token, mut steps) = (model.next_token(&prompt)?, 0);
    let reading = start.elapsed();
    while !files.end_tokens.contains(&token) {
        write!(out, "{}", text.step(token).map_err(Error::msg)?.unwrap_or_default())?;
        out.flush()?;
        if steps + 1 == options.tokens {
            break;
        }
        (token, steps) = (model.next_token(&[token])?, steps + 1);
    }
    let writing = start.elapsed() - reading;
    writeln!(out)?;
    eprintln!("read {} tokens at {:.1} tokens a second", prompt.len(), prompt.len() as f64 / reading.as_secs_f64());
    if steps > 0 {
        eprintln!("generated {steps} more at {:.1} tokens a second", f64::from(steps) / writing.as_secs_f64());
    }
    Ok(())
}

fn perplexity(files: &Files, setup: Setup, text: &str) -> Result<f64> {
    let (tokens, window) = (encode(files, text)?, WINDOW.min(files.longest_context).max(1));
    ensure!(tokens.len() > 1, "the text needs two tokens or more");
    let (device, count) = (setup.device.clone(), tokens.len() - 1);
    let (mut model, bar) = (load(files, setup, window)?, progress_bar("reading", count)?);
    let mut total = 0.0;
    for (inputs, targets) in tokens[..count].chunks(window).zip(tokens[1..].chunks(window)) {
        model.reset();
        let loss =
            candle_nn::loss::cross_entropy(&model.forward(inputs, inputs.len())?, &Tensor::new(targets, &device)?)?;
        total += f64::from(loss.to_scalar::<f32>()?) * inputs.len() as f64;
        bar.inc(inputs.len() as u64);
    }
    Ok((total / count as f64).exp())
}

fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let (setup, text) = (options.setup()?, options.perplexity.as_deref().map(read_text).transpose()?);
    let files = Files::open(&options.model)?;
    match text {
        Some(text) => Ok(writeln!(out, "perplexity {:.4}", perplexity(&files, setup, &text)?)?),
        None => generate(&files, setup, options, out),
    }
}

fn main() -> Result<()> {
    run(&Options::parse(), &mut io::stdout())
}
