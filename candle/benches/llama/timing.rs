//! Sets oxgemm's layers, which are side 0, against candle's.

use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};

/// For each of two sides, the medians of the seconds that `measure` gives. They take turns, after one that does not count.
pub fn medians<const N: usize>(
    rounds: u16,
    mut measure: impl FnMut(usize) -> Result<[f64; N]>,
) -> Result<[[f64; N]; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for side in (0..=usize::from(rounds)).flat_map(|round| [round % 2, 1 - round % 2]) {
        samples[side].push(measure(side)?);
    }
    Ok(samples.map(|mut all| {
        std::array::from_fn(|i| {
            all[1..].select_nth_unstable_by(usize::from(rounds / 2), |a, b| a[i].total_cmp(&b[i])).1[i]
        })
    }))
}

/// The norm of the difference of two results over that of one, which must be small.
pub fn difference([ours, theirs]: [Tensor; 2]) -> Result<f32> {
    let (ours, theirs) = (ours.to_dtype(DType::F32)?, theirs.to_dtype(DType::F32)?);
    let share = ((ours - &theirs)?.norm()? / theirs.norm()?)?.to_scalar::<f32>()?;
    ensure!(share < 0.1, "the results differ by {share}");
    Ok(share)
}

/// Prints the median time that the `device` takes for each side's `work`.
pub fn report(name: &str, device: &Device, rounds: u16, mut work: impl FnMut(usize) -> Result<()>) -> Result<()> {
    let [[ours], [theirs]] = medians(rounds, |side| {
        device.synchronize()?;
        let start = Instant::now();
        work(side)?;
        device.synchronize()?;
        Ok([start.elapsed().as_secs_f64() * 1e3])
    })?;
    println!("{name}: {ours:.3} ms, candle {theirs:.3} ms, ratio {:.2}", theirs / ours);
    Ok(())
}
