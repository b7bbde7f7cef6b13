//! A whole model.

use candle_core::quantized::GgmlDType;

use super::model::{Config, Llama, Setup};
use super::random::Random;
use super::*;

on_each_device!(has_the_logits_of_candles_own_layers);

fn has_the_logits_of_candles_own_layers(device: &Device) -> anyhow::Result<()> {
    let config = Config {
        hidden_size: 256,
        intermediate_size: 256,
        num_hidden_layers: 2,
        num_attention_heads: 4,
        num_key_value_heads: 2,
        vocab_size: 100,
        rms_norm_eps: 1e-5,
        rope_theta: 1e4,
        tie_word_embeddings: false,
    };
    let (random, tokens) = (Random::new(256)?, [5, 99, 0, 17, 17, 42]);
    for (dtype, quantization, share) in
        [(DType::F32, None, 1e-4), (DType::BF16, None, 4e-2), (DType::F32, Some(GgmlDType::Q4_0), 4e-2)]
    {
        let [ours, theirs] = [true, false].map(|uses_oxgemm| {
            Llama::load(config, &random, Setup { device: device.clone(), dtype, quantization, uses_oxgemm }, 8, || ())
        });
        let (mut ours, expected) = (ours?, theirs?.forward(&tokens, 6)?);
        assert_close(
            &Tensor::cat(&[ours.forward(&tokens[..5], 5)?, ours.forward(&tokens[5..], 1)?], 0)?,
            &expected,
            share,
        );
        ours.reset();
        assert_eq!(ours.next_token(&tokens)?, expected.get(5)?.argmax(0)?.to_scalar::<u32>()?);
    }
    Ok(())
}
