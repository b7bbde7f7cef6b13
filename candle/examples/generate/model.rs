//! A Llama, whose products are either oxgemm's or candle's own. All else is the same code.

use anyhow::{Result, ensure};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::kv_cache::KvCache;
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope;
use oxgemm_candle::{Activation, GatedLinear, Linear};
use serde::Deserialize;

/// What it needs of a `config.json`.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub vocab_size: usize,
    pub rms_norm_eps: f32,
    pub rope_theta: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
}

impl Config {
    fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }

    /// The name, outputs and inputs of each projection of a block.
    pub fn projections(&self, block: usize) -> [(String, [usize; 2]); 7] {
        let (width, hidden, shared) =
            (self.hidden_size, self.intermediate_size, self.num_key_value_heads * self.head_size());
        let all = [
            ("self_attn.q", [width, width]),
            ("self_attn.k", [shared, width]),
            ("self_attn.v", [shared, width]),
            ("self_attn.o", [width, width]),
            ("mlp.gate", [hidden, width]),
            ("mlp.up", [hidden, width]),
            ("mlp.down", [width, hidden]),
        ];
        all.map(|(name, shape)| (format!("model.layers.{block}.{name}_proj.weight"), shape))
    }
}

/// Where the weights come from.
pub trait Checkpoint {
    fn tensor(&self, name: &str, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor>;

    fn quantized(&self, name: &str, shape: [usize; 2], dtype: GgmlDType, device: &Device) -> Result<QTensor> {
        Ok(QTensor::quantize_onto(&self.tensor(name, &shape, DType::F32, &Device::Cpu)?, dtype, device)?)
    }
}

/// How a model is run.
#[derive(Clone, Debug)]
pub struct Setup {
    pub device: Device,
    /// That of the activations, and of weights that are not quantised.
    pub dtype: DType,
    pub quantization: Option<GgmlDType>,
    pub uses_oxgemm: bool,
}

pub type Layer = Box<dyn Module>;

impl Setup {
    /// A projection's GGUF type. Where its blocks do not divide the rows it is `Q8_0`, as in llama.cpp.
    fn quantization_of(&self, [_, k]: [usize; 2]) -> Option<GgmlDType> {
        self.quantization.map(|dtype| if k.is_multiple_of(dtype.block_size()) { dtype } else { GgmlDType::Q8_0 })
    }

    pub fn linear(&self, checkpoint: &dyn Checkpoint, (name, shape): &(String, [usize; 2])) -> Result<Layer> {
        let dense = || checkpoint.tensor(name, shape, self.dtype, &self.device);
        let quantized = |dtype: GgmlDType| checkpoint.quantized(name, *shape, dtype, &self.device);
        Ok(match (self.uses_oxgemm, self.quantization_of(*shape)) {
            (true, None) => Box::new(Linear::new(&dense()?, None)?),
            (true, Some(dtype)) => Box::new(Linear::from_qtensor(&quantized(dtype)?, None)?),
            (false, None) => Box::new(candle_nn::Linear::new(dense()?, None)),
            (false, Some(dtype)) => Box::new(QMatMul::from_qtensor(quantized(dtype)?)?),
        })
    }

    fn gated(&self, checkpoint: &dyn Checkpoint, both: [&(String, [usize; 2]); 2]) -> Result<Layer> {
        Ok(match (self.uses_oxgemm, self.quantization_of(both[0].1)) {
            (true, None) => {
                let [gate, up] = both.map(|(name, shape)| checkpoint.tensor(name, shape, self.dtype, &self.device));
                Box::new(GatedLinear::new(&gate?, &up?, Activation::Silu)?)
            }
            (true, Some(dtype)) => {
                let [gate, up] = both.map(|(name, shape)| checkpoint.quantized(name, *shape, dtype, &self.device));
                Box::new(GatedLinear::new(&gate?, &up?, Activation::Silu)?)
            }
            (false, _) => {
                let (gate, up) = (self.linear(checkpoint, both[0])?, self.linear(checkpoint, both[1])?);
                Box::new(move |x: &Tensor| gate.forward(x)?.silu()? * up.forward(x)?)
            }
        })
    }

    fn matmul(&self, a: &Tensor, b: &Tensor) -> candle_core::Result<Tensor> {
        if self.uses_oxgemm { oxgemm_candle::matmul(a, b) } else { a.matmul(b) }
    }
}

struct Block {
    norms: [Tensor; 2],
    /// The projections to queries, keys and values.
    inputs: [Layer; 3],
    output: Layer,
    gated: Layer,
    down: Layer,
    cache: KvCache,
}

/// What attention needs to know of the tokens' places.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// What hides later tokens, if there are any.
    mask: Option<Tensor>,
}

impl Block {
    fn attend(&mut self, x: &Tensor, positions: &Positions, config: &Config, setup: &Setup) -> Result<Tensor> {
        let (tokens, size, heads) = (x.dim(0)?, config.head_size(), config.num_attention_heads);
        let [q, k, v] = self
            .inputs
            .each_ref()
            .map(|layer| layer.forward(x)?.reshape((1, tokens, (), size))?.transpose(1, 2)?.contiguous());
        let [q, k] = [q?, k?].map(|it| rope(&it, &positions.cos, &positions.sin));
        let (k, v) = self.cache.append(&k?.squeeze(0)?, &v?.squeeze(0)?)?;

        // The heads that share keys are one matrix, so the keys need no copies.
        let q = (q? / (size as f64).sqrt())?.reshape((config.num_key_value_heads, (), size))?;
        let scores = setup.matmul(&q, &k.t()?)?;
        let masked = match &positions.mask {
            Some(mask) => scores.reshape((heads, tokens, ()))?.broadcast_add(mask)?.reshape(scores.shape())?,
            None => scores,
        };
        let mixed = setup.matmul(&softmax_last_dim(&masked)?, &v)?.reshape((heads, tokens, size))?;
        Ok(self.output.forward(&mixed.transpose(0, 1)?.reshape((tokens, heads * size))?)?)
    }
}

pub struct Llama {
    config: Config,
    setup: Setup,
    embedding: Tensor,
    blocks: Vec<Block>,
    norm: Tensor,
    head: Layer,
    /// The cosines and sines of each position's angles.
    rotations: [Tensor; 2],
}

impl Llama {
    /// Loads it for so long a `context`, and tells of its `progress` after each block.
    pub fn load(
        config: Config,
        checkpoint: &dyn Checkpoint,
        setup: Setup,
        context: usize,
        progress: impl Fn(),
    ) -> Result<Self> {
        let Config { hidden_size: width, num_attention_heads: heads, num_key_value_heads: shared, .. } = config;
        ensure!(
            config.num_hidden_layers > 0
                && heads > 0
                && width.is_multiple_of(2 * heads)
                && heads.is_multiple_of(shared),
            "the configuration's layers, heads and width do not fit one another: {config:?}"
        );
        let tensor = |name: &str, shape: &[usize]| checkpoint.tensor(name, shape, setup.dtype, &setup.device);
        let block = |index: usize| -> Result<Block> {
            let [q, k, v, output, gate, up, down] = &config.projections(index);
            let [q, k, v, output, down] = [q, k, v, output, down].map(|it| setup.linear(checkpoint, it));
            let norm = |name: &str| tensor(&format!("model.layers.{index}.{name}_layernorm.weight"), &[width]);
            let (norms, gated) = ([norm("input")?, norm("post_attention")?], setup.gated(checkpoint, [gate, up])?);
            progress();
            Ok(Block {
                norms,
                inputs: [q?, k?, v?],
                output: output?,
                gated,
                down: down?,
                cache: KvCache::new(1, context),
            })
        };
        let (words, embedding) = ([config.vocab_size, width], "model.embed_tokens.weight");
        let head = if config.tie_word_embeddings { embedding } else { "lm_head.weight" };

        let pairs = config.head_size() / 2;
        let angle = |i: usize| (i / pairs) as f64 / config.rope_theta.powf((i % pairs) as f64 / pairs as f64);
        let angles = Tensor::from_iter((0..context * pairs).map(angle), &Device::Cpu)?.reshape((context, pairs))?;
        let [cos, sin] = [angles.cos()?, angles.sin()?].map(|it| it.to_dtype(setup.dtype)?.to_device(&setup.device));
        Ok(Self {
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            embedding: tensor(embedding, &words)?,
            norm: tensor("model.norm.weight", &[width])?,
            head: setup.linear(checkpoint, &(head.into(), words))?,
            rotations: [cos?, sin?],
            config,
            setup,
        })
    }

    /// Forgets the tokens so far.
    pub fn reset(&mut self) {
        self.blocks.iter_mut().for_each(|block| block.cache.reset());
    }

    /// Reads some more `tokens`, and gives the `f32` logits that follow each of the `last` so many.
    pub fn forward(&mut self, tokens: &[u32], last: usize) -> Result<Tensor> {
        let (Setup { device, dtype, .. }, eps) = (&self.setup, self.config.rms_norm_eps);
        let (before, count) = (self.blocks[0].cache.current_seq_len(), tokens.len());
        let [cos, sin] = self.rotations.each_ref().map(|all| all.narrow(0, before, count));
        let hidden =
            |row: usize| (0..before + count).map(move |col| if col > before + row { f32::NEG_INFINITY } else { 0.0 });
        let mask = || Tensor::from_iter((0..count).flat_map(hidden), device)?.reshape((count, ()))?.to_dtype(*dtype);
        let positions = Positions { cos: cos?, sin: sin?, mask: (count > 1).then(mask).transpose()? };

        let mut x = self.embedding.embedding(&Tensor::new(tokens, device)?)?;
        for block in &mut self.blocks {
            x = (block.attend(&rms_norm(&x, &block.norms[0], eps)?, &positions, &self.config, &self.setup)? + x)?;
            x = (block.down.forward(&block.gated.forward(&rms_norm(&x, &block.norms[1], eps)?)?)? + x)?;
        }
        Ok(self.head.forward(&rms_norm(&x.narrow(0, count - last, last)?, &self.norm, eps)?)?.to_dtype(DType::F32)?)
    }

    /// The likeliest token after some more `tokens`.
    pub fn next_token(&mut self, tokens: &[u32]) -> Result<u32> {
        Ok(self.forward(tokens, 1)?.squeeze(0)?.argmax(0)?.to_scalar()?)
    }
}
