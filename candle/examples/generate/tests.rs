//! Runs it on a tiny model that says the word after the last one.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use serde_json::json;

use super::*;

const WORDS: [&str; 6] = ["one", "two", "three", "four", "five", "end"];

fn write_model(folder: &Path) -> Result<()> {
    let config = json!({
        "model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2,
        "num_key_value_heads": 1, "vocab_size": 6, "rms_norm_eps": 1e-5, "rope_theta": 1e4, "max_position_embeddings": 200,
        "eos_token_id": [5], "rope_scaling": null,
    });
    let vocabulary: HashMap<_, _> = WORDS.into_iter().zip(0..).collect();
    let tokenizer = json!({
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "end"},
    });
    fs::write(folder.join("config.json"), format!("\u{feff}{config:#}").replace('\n', "\r\n"))?;
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string())?;

    let (cpu, config) = (&Device::Cpu, serde_json::from_value::<model::Config>(config)?);
    let identity = Tensor::eye(32, DType::F32, cpu)?;
    let mut tensors = HashMap::from([
        ("model.embed_tokens.weight".to_owned(), identity.narrow(0, 1, 6)?),
        ("lm_head.weight".to_owned(), identity.narrow(0, 0, 6)?),
    ]);
    for norm in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"] {
        tensors.insert(format!("model.{norm}.weight"), Tensor::ones(32, DType::F32, cpu)?);
    }
    for (name, shape) in config.projections(0) {
        tensors.insert(name, Tensor::zeros(&shape, DType::F32, cpu)?);
    }
    Ok(candle_core::safetensors::save(&tensors, folder.join("model.safetensors"))?)
}

fn output(folder: &Path, arguments: &[&str]) -> Result<String> {
    let (mut out, first) = (Vec::new(), ["generate", "--model", folder.to_str().unwrap()]);
    run(&Options::try_parse_from(first.iter().chain(arguments))?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn it_answers_and_measures_perplexity() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, text) = (folder.path(), folder.path().join("text"));
    write_model(folder)?;
    for arguments in [&[][..], &["--candle"], &["--weights", "Q4_0"], &["--weights", "q4_k", "--candle"]] {
        assert_eq!(output(folder, &[arguments, &["one two"]].concat())?, "three four five\n");
    }
    assert_eq!(output(folder, &["--tokens", "2", "one"])?, "two three\n");

    // Each next word has a logit of √32, and the five others have none.
    fs::write(&text, "\u{feff}one two\r\nthree")?;
    let expected = format!("perplexity {:.4}\n", 1.0 + 5.0 / 32f64.sqrt().exp());
    assert_eq!(output(folder, &["--weights", "f32", "--perplexity", text.to_str().unwrap()])?, expected);
    Ok(())
}

#[test]
fn it_says_what_is_wrong() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let assert_refused = |folder: &Path, arguments: &[&str], words: &str| {
        let said = format!("{:#}", output(folder, arguments).unwrap_err());
        assert!(said.contains(words), "{said}");
    };
    assert_refused(folder, &[], "has no config.json");
    assert_refused(&folder.join("missing"), &[], "neither a folder nor a name");
    write_model(folder)?;
    assert_refused(folder, &[""], "empty");
    assert_refused(folder, &["--tokens", "200", "one"], "room for 200");
    fs::write(folder.join("model.safetensors"), "version 1")?;
    assert_refused(folder, &[], "weights");
    Ok(())
}
