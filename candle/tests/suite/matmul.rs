//! `matmul`.

use candle_core::Var;
use oxgemm_candle::matmul;

use super::*;

on_each_device!(takes_any_strides_and_broadcasts, takes_more_axes_than_one_call, takes_empty_tensors, has_gradients);

/// A tensor of that `shape`, whose axes are permuted, padded or repeated at random.
fn strided(shape: &[usize], rng: &mut SmallRng, dtype: DType, device: &Device) -> Result<Tensor> {
    let mut order = Vec::from_iter(0..shape.len());
    (0..rng.random_range(0..3))
        .for_each(|_| order.swap(rng.random_range(0..shape.len()), rng.random_range(0..shape.len())));
    let lens = Vec::from_iter(order.iter().map(|&axis| if rng.random_bool(0.1) { 1 } else { shape[axis] }));
    let padding = Vec::from_iter(lens.iter().map(|_| rng.random_range(0..4usize) / 2));
    let stored = Vec::from_iter(lens.iter().zip(&padding).map(|(len, padding)| len + 2 * padding));
    let mut tensor = numbers(&stored, rng.random(), dtype, device)?;
    for axis in 0..shape.len() {
        tensor = tensor.narrow(axis, padding[axis], lens[axis])?;
    }
    let back = Vec::from_iter((0..shape.len()).map(|axis| order.iter().position(|&it| it == axis).unwrap()));
    tensor.permute(back)?.broadcast_as(shape)
}

/// The product as a sum of products of elements, which candle's `matmul` has no part in.
fn expected(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let terms = a.unsqueeze(a.rank())?.broadcast_mul(&b.unsqueeze(b.rank() - 2)?)?;
    terms.sum(terms.rank() - 2)
}

fn takes_any_strides_and_broadcasts(device: &Device) -> Result<()> {
    let mut rng = SmallRng::seed_from_u64(1);
    for dtype in TYPES.into_iter().chain([DType::F64]).cycle().take(80) {
        let batch = Vec::from_iter((0..rng.random_range(0..4)).map(|_| rng.random_range(1..4)));
        let [m, n, k] = [(); 3].map(|()| rng.random_range(1..24));
        let [a, b] = [[m, k], [k, n]].map(|matrix| {
            let own = Vec::from_iter(
                batch[rng.random_range(0..=batch.len())..]
                    .iter()
                    .map(|&len| if rng.random_bool(0.3) { 1 } else { len }),
            );
            strided(&[&own[..], &matrix].concat(), &mut rng, dtype, device).unwrap()
        });
        let product = matmul(&a, &b)?;
        assert_eq!(product.dtype(), dtype);
        assert_close(&product, &expected(&exact(&a)?, &exact(&b)?)?, rounding(dtype));
    }
    Ok(())
}

fn takes_more_axes_than_one_call(device: &Device) -> Result<()> {
    let (a, b) =
        (numbers(&[2, 1, 3, 1, 2, 4, 5], 1, DType::F32, device)?, numbers(&[3, 1, 2, 1, 5, 3], 2, DType::F32, device)?);
    assert_close(&matmul(&a, &b)?, &expected(&exact(&a)?, &exact(&b)?)?, 0.0);
    Ok(())
}

fn takes_empty_tensors(device: &Device) -> Result<()> {
    for [batch, m, n, k] in [[0, 2, 3, 4], [2, 0, 3, 4], [2, 2, 0, 4], [2, 2, 3, 0]] {
        let [a, b] = [&[batch, m, k][..], &[k, n]].map(|shape| Tensor::zeros(shape, DType::F32, device));
        assert_close(&matmul(&a?, &b?)?, &Tensor::zeros((batch, m, n), DType::F32, &Device::Cpu)?, 0.0);
    }
    Ok(())
}

fn has_gradients(device: &Device) -> Result<()> {
    let gradients = |product: fn(&Tensor, &Tensor) -> Result<Tensor>, device: &Device| -> Result<_> {
        let [a, b] =
            [&[2, 1, 4, 5][..], &[3, 6, 5]].map(|shape| Var::from_tensor(&numbers(shape, 1, DType::F32, device)?));
        let (a, b) = (a?, b?);
        let all = product(&a, &b.t()?)?.sqr()?.sum_all()?.backward()?;
        Ok([a, b].map(|it| all.get(&it).unwrap().clone()))
    };
    for (found, expected) in gradients(matmul, device)?.iter().zip(&gradients(expected, &Device::Cpu)?) {
        assert_close(found, expected, 1e-5);
    }
    // The square of a matrix gets both parts.
    let a = Var::new(&[[1f32, 2.0], [3.0, 4.0]], device)?;
    assert_eq!(matmul(&a, &a)?.sum_all()?.backward()?.get(&a).unwrap().to_vec2::<f32>()?, [[7.0, 11.0], [9.0, 13.0]]);
    Ok(())
}
