//! Times expert layers of Qwen3-30B-A3B's shape beside candle's own kernels for them, which need CUDA.

use anyhow::Result;
use candle_core::quantized::{QStorage, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};
use oxgemm_candle::{Activation, Experts};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::model::{Checkpoint, Setup};
use crate::random::Random;
use crate::timing::{difference, report};

const EXPERTS: usize = 128;
const CHOICES: usize = 8;
const WIDTH: usize = 2048;
const HIDDEN: usize = 768;
/// They share one layer's weights, which are many times the cache, and each has a routing of its own.
const LAYERS: usize = 48;

/// The weights as candle's kernels take them.
enum Theirs {
    Dense { gate_and_up: Tensor, down: Tensor },
    Gguf(Box<[QTensor; 3]>),
}

impl Theirs {
    fn forward(&self, x: &Tensor, chosen: &Tensor, shares: &Tensor) -> Result<Tensor> {
        let ((experts, slots), tokens) = (chosen.flatten_all()?.sort_last_dim(true)?, x.dim(0)?);
        let (shares, is_prefill) = (Some(shares.clone()), tokens > 1);
        let results = match self {
            Self::Dense { gate_and_up, down } => {
                let project = |x, weights, shares| moe_gemm(x, weights, shares, &slots, &experts, CHOICES, is_prefill);
                let halves = project(x, gate_and_up, &None)?.chunk(2, 1)?;
                let hidden = (halves[0].silu()? * &halves[1])?;
                project(&hidden, down, &shares)?
            }
            Self::Gguf(projections) => {
                let [gate, up, down] = &**projections;
                let project = |x: &Tensor, weights, shares| {
                    moe_gemm_gguf(x, weights, shares, &slots, &experts, CHOICES, is_prefill, DType::BF16)
                };
                let x = x.to_dtype(DType::F32)?;
                project(&(project(&x, gate, &None)?.silu()? * project(&x, up, &None)?)?, down, &shares)?
            }
        };
        Ok(results.reshape((tokens, CHOICES, WIDTH))?.sum(1)?.to_dtype(x.dtype())?)
    }
}

fn load(random: &Random, Setup { device, dtype, quantization, .. }: &Setup) -> Result<(Experts, Theirs)> {
    let projections = [("gate", [HIDDEN, WIDTH]), ("up", [HIDDEN, WIDTH]), ("down", [WIDTH, HIDDEN])];
    let Some(format) = *quantization else {
        let [gate, up, down] = projections.map(|(name, [n, k])| random.tensor(name, &[EXPERTS, n, k], *dtype, device));
        let (gate, up, down) = (gate?, up?, down?);
        let ours = Experts::new(&gate, &up, &down, Activation::Silu)?;
        return Ok((ours, Theirs::Dense { gate_and_up: Tensor::cat(&[gate, up], 1)?, down }));
    };
    let [gate, up, down] = projections.map(|(name, [n, k])| -> Result<QTensor> {
        let rows = random.quantized(name, [EXPERTS * n, k], format, &Device::Cpu)?;
        Ok(QTensor::new(QStorage::from_data(rows.data()?, device, format)?, (EXPERTS, n, k))?)
    });
    let (gate, up, down) = (gate?, up?, down?);
    Ok((Experts::new(&gate, &up, &down, Activation::Silu)?, Theirs::Gguf(Box::new([gate, up, down]))))
}

/// Each of so many `tokens` chooses among the experts evenly.
fn route(tokens: usize, rng: &mut SmallRng, device: &Device) -> Result<Tensor> {
    let mut experts = Vec::from_iter(0..EXPERTS as u32);
    let chosen = (0..tokens).flat_map(|_| experts.partial_shuffle(rng, CHOICES).0.to_vec());
    Ok(Tensor::from_iter(chosen, device)?.reshape((tokens, CHOICES))?)
}

/// Prints the time of all the layers, from the router's choices on, for each number of tokens.
pub fn time(name: &str, setup: &Setup, token_counts: &[usize], rounds: u16) -> Result<()> {
    let (random, mut rng, device) = (Random::new(WIDTH)?, SmallRng::seed_from_u64(2), &setup.device);
    let (ours, theirs) = load(&random, setup)?;
    for &tokens in token_counts {
        let x = (random.tensor("x", &[tokens, WIDTH], setup.dtype, device)? * (WIDTH as f64).sqrt())?;
        let shares = Tensor::from_vec(vec![1.0 / CHOICES as f32; tokens * CHOICES], (tokens, CHOICES), device)?;
        let routings = (0..LAYERS).map(|_| route(tokens, &mut rng, device)).collect::<Result<Vec<_>>>()?;
        let forward = |side, chosen| match side {
            0 => Ok(ours.forward(&x, chosen, &shares)?),
            _ => theirs.forward(&x, chosen, &shares),
        };
        difference([forward(0, &routings[0])?, forward(1, &routings[0])?])?;
        report(&format!("{name}: expert layers, {tokens} tokens"), device, rounds, |side| {
            routings.iter().try_for_each(|chosen| forward(side, chosen).map(drop))
        })?;
    }
    Ok(())
}
