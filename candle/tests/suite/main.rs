//! Holds each layer to plain arithmetic in `f64`, on the CPU and, with feature `cuda`, on a GPU.

mod formats;
mod layers;
mod llama;
mod matmul;
mod refusals;
#[cfg(feature = "cuda")]
mod streams;

#[path = "../../examples/generate/model.rs"]
mod model;
#[path = "../../benches/llama/random.rs"]
mod random;

use candle_core::{DType, Device, Result, Tensor};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const TYPES: [DType; 3] = [DType::F32, DType::BF16, DType::F16];

/// Makes a test for each device from each function.
macro_rules! on_each_device {
    ($($name:ident),* $(,)?) => {
        mod cpu {
            $(#[test]
            fn $name() {
                super::$name(&candle_core::Device::Cpu).unwrap();
            })*
        }

        #[cfg(feature = "cuda")]
        mod cuda {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                super::$name(&candle_core::Device::new_cuda(0).unwrap()).unwrap();
            })*
        }
    };
}
use on_each_device;

/// Seeded numbers within ±1, which every type holds exactly.
fn numbers(shape: &[usize], seed: u64, dtype: DType, device: &Device) -> Result<Tensor> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let values = (0..shape.iter().product()).map(|_| rng.random_range(-128..=128) as f32 / 128.0);
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)?.to_dtype(dtype)?.to_device(device)
}

/// A contiguous constant in `f64`, on the CPU.
fn exact(tensor: &Tensor) -> Result<Tensor> {
    tensor.detach().to_device(&Device::Cpu)?.to_dtype(DType::F64)?.contiguous()
}

/// The error that rounding to a type leaves, with some room.
fn rounding(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 1.5e-3,
        DType::F32 => 1e-5,
        _ => 1e-13,
    }
}

/// No element may be off by more than that `share` of the largest.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, share: f64) {
    assert_eq!(found.dims(), expected.dims());
    let [found, expected] = [found, expected].map(|it| exact(it)?.flatten_all()?.to_vec1::<f64>()).map(Result::unwrap);
    let bound = share * expected.iter().fold(0.0, |largest: f64, it| largest.max(it.abs()));
    for (i, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert!((found - expected).abs() <= bound, "element {i} is {found}, not within {bound} of {expected}");
    }
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &[&str]) {
    let said = outcome.err().expect("it was accepted").to_string();
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
}
