//! The linear, gated and expert layers.

use candle_core::quantized::GgmlDType;
use candle_core::{Module, Var};
use oxgemm_candle::{Activation, Experts, Gate, GatedLinear, Linear, Precision};

use super::formats::{FAMILIES, Format, Sample};
use super::*;

on_each_device!(
    a_linear_layer_takes_each_format,
    a_linear_layer_takes_any_rank_and_strides,
    four_bit_weights_may_come_in_any_integer_type,
    full_precision_does_not_round_x,
    many_rows_of_f32_are_rounded_a_little,
    a_linear_layer_has_gradients,
    a_layer_follows_its_variables,
    a_gated_layer_takes_each_format,
    a_gated_layer_has_each_activation_and_gradients,
    experts_take_each_format,
    experts_take_joined_weights_and_any_number_of_tokens,
    experts_refuse_a_gradient,
);

const N: usize = 40;
const K: usize = 256;

fn project(x: &Tensor, values: &Tensor) -> Result<Tensor> {
    exact(x)?.broadcast_matmul(&values.t()?)
}

fn a_linear_layer_takes_each_format(device: &Device) -> Result<()> {
    for (format, dtype) in formats::all().flat_map(|format| TYPES.map(|dtype| (format, dtype))) {
        let sample = Sample::new(format, &[N, K], 1, dtype, device)?;
        let bias = numbers(&[N], 2, if format == Format::Dense { dtype } else { DType::F32 }, device)?;
        let layer = Linear::from_weight(sample.weight(), Some(bias.clone()))?;
        for rows in [1, 19] {
            let x = numbers(&[rows, K], 3, dtype, device)?;
            println!("{layer:?} on {x:?}");
            let (y, expected) = (layer.forward(&x)?, project(&x, &sample.values)?.broadcast_add(&exact(&bias)?)?);
            assert_eq!(y.dtype(), dtype);
            assert_close(&y, &expected, sample.tolerance(dtype));
        }
    }
    Ok(())
}

fn a_linear_layer_takes_any_rank_and_strides(device: &Device) -> Result<()> {
    for (format, dtype) in [(Format::Dense, DType::F64), (Format::Dense, DType::BF16), (FAMILIES[1], DType::F32)] {
        let (mut sample, all) =
            (Sample::new(format, &[N, K], 1, dtype, device)?, numbers(&[2, 3, 5, K + 1], 2, dtype, device)?);
        sample.tensors.iter_mut().for_each(|dense| *dense = dense.t().unwrap().contiguous().unwrap().t().unwrap());
        let (bias, all) = (numbers(&[N, 2], 3, dtype, device)?.get_on_dim(1, 1)?, all.narrow(3, 1, K)?);
        let layer = Linear::from_weight(sample.weight(), Some(bias.clone()))?;
        let by_columns = all.get(0)?.t()?.contiguous()?.t()?;
        for x in [all.contiguous()?, all.transpose(0, 2)?, all.narrow(2, 4, 1)?, by_columns, all.clone()] {
            let expected = project(&x, &sample.values)?.broadcast_add(&exact(&bias)?)?;
            assert_close(&layer.forward(&x)?, &expected, sample.tolerance(dtype));
        }
        let row = all.get(1)?.get(2)?.t()?.contiguous()?.t()?.narrow(0, 3, 1)?.squeeze(0)?;
        assert_close(&layer.forward(&row)?, &layer.forward(&row.unsqueeze(0)?)?.squeeze(0)?, 0.0);
        assert_eq!(layer.forward(&Tensor::zeros((2, 0, K), dtype, device)?)?.dims(), [2, 0, N]);
    }
    Ok(())
}

fn four_bit_weights_may_come_in_any_integer_type(device: &Device) -> Result<()> {
    let sample = Sample::new(Format::Awq, &[N, K], 1, DType::F32, &Device::Cpu)?;
    let x = numbers(&[3, K], 2, DType::F32, device)?;
    for integer in [DType::U32, DType::I64] {
        let [qweight, qzeros, scales] = [(0, integer), (1, integer), (2, DType::F32)]
            .map(|(i, dtype)| sample.tensors[i].to_dtype(dtype)?.to_device(device));
        let layer = Linear::from_awq(&qweight?, &qzeros?, &scales?, None)?;
        assert_close(&layer.forward(&x)?, &project(&x, &sample.values)?, rounding(DType::F32));
    }
    Ok(())
}

fn full_precision_does_not_round_x(device: &Device) -> Result<()> {
    let sample = Sample::new(Format::Gguf(GgmlDType::Q8_0), &[N, K], 1, DType::F32, device)?;
    let (layer, x) = (Linear::from_weight(sample.weight(), None)?, (numbers(&[5, K], 2, DType::F32, device)? / 3.0)?);
    assert_close(
        &layer.with_precision(Precision::Full).forward(&x)?,
        &project(&x, &sample.values)?,
        rounding(DType::F32),
    );
    Ok(())
}

fn many_rows_of_f32_are_rounded_a_little(device: &Device) -> Result<()> {
    let (sample, bias) =
        (Sample::new(FAMILIES[1], &[K, K], 1, DType::F32, device)?, numbers(&[K], 2, DType::F32, device)?);
    let (layer, x) =
        (Linear::from_weight(sample.weight(), Some(bias.clone()))?, (numbers(&[1, K], 3, DType::F32, device)? / 3.0)?);
    let (y, expected) =
        (layer.forward(&x.broadcast_as((2, 512, K))?)?, project(&x, &sample.values)?.broadcast_add(&exact(&bias)?)?);
    assert_eq!(y.dtype(), DType::F32);
    assert_close(&y, &expected.broadcast_as((2, 512, K))?, sample.tolerance(DType::F32));
    Ok(())
}

/// The gradients of the sum of the squares of `y`.
fn gradients<const N: usize>(y: Result<Tensor>, variables: [&Var; N]) -> Result<[Tensor; N]> {
    let all = y?.sqr()?.sum_all()?.backward()?;
    Ok(variables.map(|variable| all.get(variable).expect("a gradient is missing").clone()))
}

fn variable(shape: &[usize], seed: u64, device: &Device) -> Result<Var> {
    Var::from_tensor(&numbers(shape, seed, DType::F32, device)?)
}

fn a_linear_layer_has_gradients(device: &Device) -> Result<()> {
    let (x, bias, weight) =
        (variable(&[2, 3, K], 1, device)?, variable(&[N], 2, device)?, variable(&[N, K], 3, device)?);
    let both = |weight: &Tensor, ours: Linear| {
        [ours.forward(&x), candle_nn::Linear::new(weight.clone(), Some(bias.as_tensor().clone())).forward(&x)]
    };
    for format in FAMILIES {
        let sample = Sample::new(format, &[N, K], 4, DType::F32, device)?;
        let ours = Linear::from_weight(sample.weight(), Some(bias.as_tensor().clone()))?;
        let [found, expected] =
            both(&sample.values.to_dtype(DType::F32)?.to_device(device)?, ours).map(|y| gradients(y, [&x, &bias]));
        found?
            .iter()
            .zip(&expected?)
            .for_each(|(found, expected)| assert_close(found, expected, sample.tolerance(DType::F32)));
    }
    let ours = Linear::new(&weight, Some(bias.as_tensor().clone()))?;
    let [found, expected] = both(&weight, ours).map(|y| gradients(y, [&x, &bias, &weight]));
    found?.iter().zip(&expected?).for_each(|(found, expected)| assert_close(found, expected, 1e-5));
    Ok(())
}

fn a_layer_follows_its_variables(device: &Device) -> Result<()> {
    let (weight, bias, x) = (Var::new(&[[2f32]], device)?, Var::new(&[1f32], device)?, Tensor::new(&[3f32], device)?);
    let linear = Linear::new(&weight, Some(bias.as_tensor().clone()))?;
    let gated = GatedLinear::new(weight.as_tensor(), weight.as_tensor(), Activation::Relu)?;
    weight.set(&Tensor::new(&[[5f32]], device)?)?;
    bias.set(&Tensor::new(&[2f32], device)?)?;
    assert_eq!([linear.forward(&x)?.to_vec1::<f32>()?, gated.forward(&x)?.to_vec1()?], [[17.0], [225.0]]);
    Ok(())
}

fn a_gated_layer_takes_each_format(device: &Device) -> Result<()> {
    let pairs = FAMILIES
        .map(|format| [format; 2])
        .into_iter()
        .chain([[FAMILIES[1], Format::Awq], [Format::Gptq(true), Format::Gptq(false)]]);
    for (formats, dtype) in pairs.flat_map(|formats| [DType::F32, DType::BF16].map(|dtype| (formats, dtype))) {
        let (gate, up) =
            (Sample::new(formats[0], &[N, K], 1, dtype, device)?, Sample::new(formats[1], &[N, K], 2, dtype, device)?);
        let (layer, x) =
            (GatedLinear::new(gate.weight(), up.weight(), Activation::Silu)?, numbers(&[2, 7, K], 3, dtype, device)?);
        assert_eq!(format!("{layer:?}").contains("Joined"), formats[0] == formats[1]);
        let expected = (project(&x, &gate.values)?.silu()? * project(&x, &up.values)?)?;
        assert_close(&layer.forward(&x)?, &expected, 2.0 * gate.tolerance(dtype));
        assert_eq!(layer.forward(&Tensor::zeros((0, K), dtype, device)?)?.dims(), [0, N]);
    }
    Ok(())
}

fn a_gated_layer_has_each_activation_and_gradients(device: &Device) -> Result<()> {
    use Activation::*;
    let (x, weight, bias) = (
        variable(&[3, K], 1, device)?,
        numbers(&[2 * N, K], 2, DType::F32, device)?,
        numbers(&[2 * N], 3, DType::F32, device)?,
    );
    let both = Linear::new(&weight, Some(bias.clone()))?;
    for (activation, order) in [Relu, Gelu, GeluTanh, Silu, SwigluClamped]
        .into_iter()
        .zip([Gate::Halves, Gate::Interleaved].into_iter().cycle())
    {
        // With a gradient, candle applies the gate.
        let layer = GatedLinear::from_linear(both.clone(), order, activation)?;
        assert_close(&layer.forward(&x)?, &layer.forward(&x.detach())?, 1e-5);
    }
    let halves = candle_nn::Linear::new(weight, Some(bias)).forward(&x)?.chunk(2, 1)?;
    let [found, expected] =
        [GatedLinear::from_linear(both, Gate::Halves, Silu)?.forward(&x), halves[0].silu()? * &halves[1]];
    assert_close(&gradients(found, [&x])?[0], &gradients(expected, [&x])?[0], 1e-5);
    Ok(())
}

/// For so many `tokens`, three choices among the first four experts, and their shares.
fn routing(tokens: &[usize], dtype: DType, device: &Device) -> Result<[Tensor; 2]> {
    let (mut rng, shape) = (SmallRng::seed_from_u64(7), [tokens, &[3]].concat());
    let chosen = (0..shape.iter().product()).map(|_| rng.random_range(0..4u32));
    Ok([Tensor::from_vec(chosen.collect(), &shape[..], device)?, numbers(&shape, 8, dtype, device)?])
}

/// Sends every token through every `expert`, and keeps the shares of the chosen ones.
fn mixture([chosen, shares]: &[Tensor; 2], expert: impl Fn(usize) -> Result<Tensor>) -> Result<Tensor> {
    let share_of =
        |index: usize| (exact(&exact(chosen)?.eq(index as f64)?)? * exact(shares)?)?.sum_keepdim(chosen.rank() - 1);
    (0..4).map(|index| expert(index)?.broadcast_mul(&share_of(index)?)).reduce(|sum, term| sum? + term?).unwrap()
}

fn experts_take_each_format(device: &Device) -> Result<()> {
    for (format, dtype) in
        FAMILIES.into_iter().zip(TYPES.into_iter().cycle()).chain([(Format::Fp8(formats::Scales::One), DType::F32)])
    {
        let sample = |seed: u64, rows: usize| Sample::new(format, &[5, rows, K], seed, dtype, device);
        let (gate, up, down) = (sample(1, K)?, sample(2, K)?, sample(3, N)?);
        let layer = Experts::new(gate.weight(), up.weight(), down.weight(), Activation::Silu)?;
        let (x, routing) = (numbers(&[2, 5, K], 4, dtype, device)?, routing(&[2, 5], dtype, device)?);
        let expected = mixture(&routing, |index| {
            let hidden = (project(&x, &gate.values.get(index)?)?.silu()? * project(&x, &up.values.get(index)?)?)?;
            project(&hidden, &down.values.get(index)?)
        });
        assert_close(&layer.forward(&x, &routing[0], &routing[1])?, &expected?, 2.0 * gate.tolerance(dtype));
    }
    Ok(())
}

fn experts_take_joined_weights_and_any_number_of_tokens(device: &Device) -> Result<()> {
    let [first, first_bias, down, down_bias] =
        [&[4, 12, 8][..], &[4, 12], &[4, 8, 6], &[4, 8]].map(|shape| numbers(shape, 1, DType::F32, device).unwrap());
    let layer = Experts::from_joined(
        ((&first).into(), Some(first_bias.clone())),
        ((&down).into(), Some(down_bias.clone())),
        Gate::Interleaved,
        Activation::Relu,
    )?;
    // A GPU sorts all but the last.
    for tokens in [1, 700, 2730, 2731] {
        let (x, routing) = (numbers(&[tokens, 8], 2, DType::F32, device)?, routing(&[tokens], DType::F32, device)?);
        let affine = |x: &Tensor, weight: &Tensor, bias: &Tensor, index| {
            project(x, &exact(weight)?.get(index)?)?.broadcast_add(&exact(bias)?.get(index)?)
        };
        let expected = mixture(&routing, |index| {
            let pairs = affine(&x, &first, &first_bias, index)?.reshape((tokens, 6, 2))?;
            affine(&(pairs.get_on_dim(2, 0)?.relu()? * pairs.get_on_dim(2, 1)?)?, &down, &down_bias, index)
        });
        assert_close(&layer.forward(&x, &routing[0].to_dtype(DType::I64)?, &routing[1])?, &expected?, 1e-5);
    }
    let [x, chosen, shares] =
        [(8, DType::F32), (3, DType::U32), (3, DType::F32)].map(|(len, dtype)| Tensor::zeros((0, len), dtype, device));
    assert_eq!(layer.forward(&x?, &chosen?, &shares?)?.dims(), [0, 8]);
    Ok(())
}

fn experts_refuse_a_gradient(device: &Device) -> Result<()> {
    let (x, weight, [chosen, shares]) =
        (variable(&[2, 4], 1, device)?, variable(&[4, 4, 4], 2, device)?, routing(&[2], DType::F32, device)?);
    let (constant, weight) = (&weight.detach(), weight.as_tensor());
    for (x, [gate, down]) in
        [(x.as_tensor(), [constant; 2]), (&x.detach(), [weight, constant]), (&x.detach(), [constant, weight])]
    {
        let y = Experts::new(gate, constant, down, Activation::Silu)?.forward(x, &chosen, &shares)?;
        assert_refused(y.sum_all()?.backward(), &["backward", "experts"]);
    }
    Ok(())
}
