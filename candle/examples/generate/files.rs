//! Reads a model's files, from a folder or from the Hugging Face hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use serde::Deserialize;
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::model::{Checkpoint, Config};

pub struct Files {
    pub config: Config,
    /// The most tokens that the model was trained on at once.
    pub longest_context: usize,
    /// The tokens that end an answer.
    pub end_tokens: Vec<u32>,
    pub tokenizer: Tokenizer,
    weights: MmapedSafetensors,
}

/// The rest of `config.json`.
#[derive(Deserialize)]
struct Details {
    model_type: String,
    max_position_embeddings: usize,
    #[serde(default)]
    eos_token_id: Value,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

/// The text of a file, as if it had been saved with no byte order mark and with Unix's line ends.
pub fn read_text(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {} as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

impl Files {
    /// Those of a `model`, which is a folder or else a name on the hub.
    pub fn open(model: &str) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Self::read(|name| {
                let path = Path::new(model).join(name);
                ensure!(path.is_file(), "folder {model} has no {name}");
                Ok(path)
            });
        }
        let is_plain = |part: &str| part.starts_with(|first: char| first.is_alphanumeric()) && !part.contains('/');
        match model
            .split_once('/')
            .filter(|&(owner, name)| is_plain(owner) && is_plain(name) && !Path::new(model).exists())
        {
            #[cfg(feature = "hub")]
            Some((owner, name)) => Self::read(crate::hub::downloader(owner, name)?),
            #[cfg(not(feature = "hub"))]
            Some(_) => bail!("{model} is no folder; to download it, add `--features hub`"),
            None => bail!("{model} is neither a folder nor a name like OWNER/MODEL"),
        }
    }

    fn read(find: impl Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        let json = read_text(&find("config.json")?)?;
        let details: Details = serde_json::from_str(&json).context("cannot read config.json")?;
        ensure!(
            details.model_type == "llama",
            "the model's type is `{}`, but this example runs `llama`",
            details.model_type
        );
        for setting in ["rope_scaling", "attention_bias", "mlp_bias", "quantization_config"] {
            let is_off = matches!(details.others.get(setting), None | Some(Value::Null | Value::Bool(false)));
            ensure!(is_off, "config.json sets `{setting}`, which this example lacks");
        }
        let config = serde_json::from_str(&json).context("cannot read config.json")?;
        let ends = details.eos_token_id.as_array().cloned().unwrap_or_else(|| vec![details.eos_token_id.clone()]);
        let tokenizer =
            read_text(&find("tokenizer.json")?)?.parse().map_err(|why| anyhow!("cannot read tokenizer.json: {why}"))?;

        let paths = find("model.safetensors").map(|path| vec![path]).or_else(|why| {
            let index: ShardIndex =
                serde_json::from_str(&read_text(&find("model.safetensors.index.json").map_err(|_| why)?)?)?;
            BTreeSet::from_iter(index.weight_map.values()).into_iter().map(|name| find(name)).collect()
        })?;
        Ok(Self {
            config,
            longest_context: details.max_position_embeddings,
            end_tokens: ends.iter().filter_map(Value::as_u64).map(|token| token as u32).collect(),
            tokenizer,
            // SAFETY: nothing is expected to change a model's files while it is loaded.
            weights: unsafe { MmapedSafetensors::multi(&paths) }.context("cannot read the model's weights")?,
        })
    }
}

impl Checkpoint for Files {
    fn tensor(&self, name: &str, shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        let tensor = self.weights.load(name, &Device::Cpu)?;
        ensure!(tensor.dims() == shape, "{name} has shape {:?}, but config.json gives it {shape:?}", tensor.dims());
        Ok(tensor.to_dtype(dtype)?.to_device(device)?)
    }
}
