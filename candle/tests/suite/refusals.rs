//! Wrong arguments get errors that name them.

use candle_core::{Module, Var};
use oxgemm_candle::{Activation, Experts, Gate, GatedLinear, Linear, matmul};

use super::formats::{Format, Sample, Scales};
use super::*;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(shape, DType::F32, &Device::Cpu).unwrap()
}

#[test]
fn of_a_product() -> Result<()> {
    assert_refused(matmul(&zeros(&[2, 3]), &zeros(&[4, 5])), &["shape", "[2, 3]", "[4, 5]"]);
    assert_refused(matmul(&zeros(&[2, 2, 3]), &zeros(&[3, 3, 5])), &["shape", "[2, 2, 3]", "[3, 3, 5]"]);
    assert_refused(matmul(&zeros(&[3]), &zeros(&[3, 5])), &["shape", "[3]"]);
    let square = zeros(&[2, 2]);
    assert_refused(matmul(&square, &square.to_dtype(DType::F16)?), &["dtype", "F32", "F16"]);
    assert_refused(matmul(&square.to_dtype(DType::U32)?, &square.to_dtype(DType::U32)?), &["dtype", "U32"]);
    for (side, words) in [(1 << 28, "elements"), (1 << 40, "too large")] {
        let column = zeros(&[1, 1]).broadcast_as((side, 1))?;
        assert_refused(matmul(&column, &column.t()?), &[words]);
    }
    Ok(())
}

#[test]
fn of_a_linear_layer() -> Result<()> {
    let weight = zeros(&[4, 32]);
    assert_refused(Linear::new(&zeros(&[2, 4, 32]), None), &["shape", "[2, 4, 32]", "2 axes"]);
    assert_refused(Linear::new(&weight.to_dtype(DType::U8)?, None), &["dtype", "U8"]);
    assert_refused(Linear::new(&weight, Some(zeros(&[32]))), &["bias", "[32]", "4 outputs"]);
    assert_refused(Linear::new(&weight, Some(zeros(&[4]).to_dtype(DType::F16)?)), &["bias", "F16", "F32"]);
    let layer = Linear::new(&weight, None)?;
    assert_refused(layer.forward(&zeros(&[32, 4])), &["shape", "[32, 4]", "[4, 32]"]);
    assert_refused(layer.forward(&zeros(&[])), &["shape"]);
    assert_refused(layer.forward(&weight.to_dtype(DType::BF16)?), &["dtype", "BF16", "F32"]);
    Ok(())
}

#[test]
fn of_quantised_weights() -> Result<()> {
    let tensors = |format: Format| Sample::new(format, &[40, 256], 1, DType::F32, &Device::Cpu).unwrap().tensors;
    let [awq, gptq, fp8] = [Format::Awq, Format::Gptq(true), Format::Fp8(Scales::ForBlocks)].map(tensors);
    assert_refused(Linear::from_awq(&gptq[0], &awq[1], &awq[2], None), &["qweight", "[32, 40]"]);
    assert_refused(Linear::from_gptq(&awq[0], &gptq[1], &gptq[2], None, None), &["qweight", "[256, 5]"]);
    assert_refused(Linear::from_awq(&awq[0].to_dtype(DType::F32)?, &awq[1], &awq[2], None), &["qweight", "F32"]);
    assert_refused(Linear::from_awq(&awq[0], &awq[1], Var::from_tensor(&awq[2])?.as_tensor(), None), &["no gradient"]);
    let past_the_groups = Tensor::full(4i32, 256, &Device::Cpu)?;
    assert_refused(
        Linear::from_gptq(&gptq[0], &gptq[1], &gptq[2], Some(&past_the_groups), None),
        &["g_idx", "4 groups"],
    );
    assert_refused(Linear::from_fp8(&fp8[0], &fp8[1], None, None), &["[2, 2]", "`block`"]);
    assert_refused(Linear::from_fp8(&fp8[0], &fp8[1], Some([128, 128]), None), &["scales", "[2, 2]", "[1, 2]"]);
    assert_refused(Linear::from_fp8(&fp8[0], &fp8[1], Some([0, 128]), None), &["zero"]);
    let layer = Linear::from_awq(&awq[0], &awq[1], &awq[2], None)?;
    assert_refused(layer.forward(&zeros(&[1, 256]).to_dtype(DType::F64)?), &["dtype", "F64"]);
    Ok(())
}

#[test]
fn of_gated_and_expert_layers() -> Result<()> {
    let silu = Activation::Silu;
    assert_refused(GatedLinear::new(&zeros(&[4, 8]), &zeros(&[5, 8]), silu), &["[4, 8]", "[5, 8]"]);
    assert_refused(GatedLinear::from_linear(Linear::new(&zeros(&[5, 8]), None)?, Gate::Halves, silu), &["[5, 8]"]);

    let (up, down) = (zeros(&[3, 4, 8]), zeros(&[3, 8, 4]));
    assert_refused(Experts::new(&up, &up, &up, silu), &["down projection", "[3, 4, 8]"]);
    assert_refused(Experts::new(&up.get(0)?, &up.get(0)?, &down, silu), &["[4, 8]", "experts"]);
    let (layer, x, shares) = (Experts::new(&up, &up, &down, silu)?, zeros(&[2, 8]), zeros(&[2, 1]));
    let chosen = Tensor::new(&[[0u32], [3]], &Device::Cpu)?;
    assert_refused(layer.forward(&x, &chosen, &shares), &["token 1", "expert 3"]);
    assert_refused(layer.forward(&x, &chosen.t()?, &shares), &["[1, 2]", "[2, 1]"]);
    assert_refused(layer.forward(&x, &shares, &chosen), &["F32", "U32"]);
    Ok(())
}
