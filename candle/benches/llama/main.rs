//! Times a Llama with random weights through candle, with oxgemm's layers and with candle's. The host's costs are included.
//!
//! ```sh
//! cargo bench -p oxgemm-candle --features cuda   # Llama-3-8B's shape on GPU 0
//! cargo bench -p oxgemm-candle -- --cpu          # SmolLM2-135M's on the CPU
//! ```

mod experts;
#[path = "../../examples/generate/model.rs"]
mod model;
mod random;
mod timing;

use std::time::Instant;

use anyhow::{Result, bail};
use candle_core::Device;
use candle_core::quantized::GgmlDType;
use clap::Parser;

use crate::model::{Checkpoint, Config, Llama, Setup};
use crate::random::Random;
use crate::timing::{difference, medians, report};

const LLAMA_3_8B: Config = Config {
    hidden_size: 4096,
    intermediate_size: 14_336,
    num_hidden_layers: 32,
    num_attention_heads: 32,
    num_key_value_heads: 8,
    vocab_size: 128_256,
    rms_norm_eps: 1e-5,
    rope_theta: 5e5,
    tie_word_embeddings: false,
};

const SMOLLM2_135M: Config = Config {
    hidden_size: 576,
    intermediate_size: 1536,
    num_hidden_layers: 30,
    num_attention_heads: 9,
    num_key_value_heads: 3,
    vocab_size: 49_152,
    rms_norm_eps: 1e-5,
    rope_theta: 1e5,
    tie_word_embeddings: true,
};

/// The tokens that the whole model generates after its prompt.
const GENERATED: usize = 32;

/// Times a Llama with random weights, with oxgemm's layers and with candle's.
#[derive(Parser)]
struct Options {
    /// Takes SmolLM2-135M's shape on the CPU, in place of Llama-3-8B's on GPU 0
    #[arg(long, default_value_t = !cfg!(feature = "cuda"))]
    cpu: bool,
    /// Each is bf16, q8_0, q4_0 or q4_k, with the activations' type after any colon [default: some for the device]
    #[arg(long, value_delimiter = ',')]
    weights: Vec<String>,
    /// The tokens of a call of the linear layers
    #[arg(long, value_delimiter = ',', default_value = "1,16,272,2048")]
    tokens: Vec<usize>,
    /// The tokens of the whole model's prompt, or 0 to leave the model out
    #[arg(long, default_value_t = 272)]
    prompt: usize,
    /// Times Qwen3-30B-A3B's expert layers on the GPU in place of the Llama. candle's take up to 1,024 tokens
    #[arg(long, conflicts_with = "cpu")]
    experts: bool,
    /// Takes so many of the model's blocks
    #[arg(long)]
    blocks: Option<usize>,
    /// A figure is the median of so many
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// What `cargo bench` passes
    #[arg(long, hide = true)]
    bench: bool,
}

/// Ours and candle's.
fn setups(text: &str, device: &Device) -> Result<[Setup; 2]> {
    let (weights, activations) = text.split_once(':').unwrap_or((text, if text == "bf16" { "bf16" } else { "f32" }));
    let quantization = match weights {
        "bf16" => None,
        "q8_0" => Some(GgmlDType::Q8_0),
        "q4_0" => Some(GgmlDType::Q4_0),
        "q4_k" => Some(GgmlDType::Q4K),
        other => bail!("there are no weights `{other}`; choose from bf16, q8_0, q4_0 and q4_k"),
    };
    let dtype = activations.parse()?;
    Ok([true, false].map(|uses_oxgemm| Setup { device: device.clone(), dtype, quantization, uses_oxgemm }))
}

/// Runs each block's seven projections once, on inputs that are already there.
fn time_linear_layers(name: &str, config: Config, setups: &[Setup; 2], options: &Options) -> Result<()> {
    let (random, Setup { device, dtype, .. }) = (Random::new(config.hidden_size)?, &setups[0]);
    let projections = Vec::from_iter((0..config.num_hidden_layers).flat_map(|block| config.projections(block)));
    let load = |setup: &Setup| projections.iter().map(|it| setup.linear(&random, it)).collect::<Result<Vec<_>>>();
    let layers = [load(&setups[0])?, load(&setups[1])?];
    for &tokens in &options.tokens {
        let input = |(_, [_, k]): &(String, [usize; 2])| random.tensor("x", &[1, tokens, *k], *dtype, device);
        let inputs = projections[..7].iter().map(input).collect::<Result<Vec<_>>>()?;
        for (index, x) in inputs.iter().enumerate() {
            difference([layers[0][index].forward(x)?, layers[1][index].forward(x)?])?;
        }
        report(&format!("{name}: linear layers, {tokens} tokens"), device, options.rounds, |side| {
            Ok(layers[side].iter().zip(inputs.iter().cycle()).try_for_each(|(layer, x)| layer.forward(x).map(drop))?)
        })?;
    }
    Ok(())
}

fn time_model(name: &str, config: Config, setups: [Setup; 2], options: &Options) -> Result<()> {
    let (random, prompt) =
        (Random::new(config.hidden_size)?, Vec::from_iter((0..options.prompt as u32).map(|i| i * 7 % 1000)));
    let [ours, theirs] = setups.map(|setup| Llama::load(config, &random, setup, prompt.len() + GENERATED, || ()));
    let mut models = [ours?, theirs?];
    let apart = difference([models[0].forward(&prompt, 1)?, models[1].forward(&prompt, 1)?])?;
    let [ours, theirs] = medians(options.rounds, |side| {
        models[side].reset();
        let start = Instant::now();
        let first = models[side].next_token(&prompt)?;
        let reading = start.elapsed();
        (0..GENERATED).try_fold(first, |token, _| models[side].next_token(&[token]))?;
        Ok([reading, start.elapsed() - reading].map(|time| time.as_secs_f64()))
    })?;
    for (i, (task, tokens)) in [("prompt", prompt.len()), ("generation", GENERATED)].into_iter().enumerate() {
        let [ours, theirs] = [ours[i], theirs[i]].map(|seconds| tokens as f64 / seconds);
        println!("{name}: {task}: {ours:.1} tokens a second, candle {theirs:.1}, ratio {:.2}", ours / theirs);
    }
    println!("{name}: the logits differ by {:.2}%", 100.0 * apart);
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (device, config, usual) = match options.cpu {
        true => (Device::Cpu, SMOLLM2_135M, ["bf16", "q8_0", "q4_0"]),
        false => (Device::new_cuda(0)?, LLAMA_3_8B, ["bf16", "q4_k:bf16", "q4_k:f32"]),
    };
    let config = Config { num_hidden_layers: options.blocks.unwrap_or(config.num_hidden_layers).max(1), ..config };
    for name in if options.weights.is_empty() { usual.map(String::from).to_vec() } else { options.weights.clone() } {
        let setups = setups(&name, &device)?;
        if options.experts {
            experts::time(&name, &setups[0], &options.tokens, options.rounds)?;
            continue;
        }
        time_linear_layers(&name, config, &setups, &options)?;
        if options.prompt > 0 {
            time_model(&name, config, setups, &options)?;
        }
    }
    Ok(())
}
