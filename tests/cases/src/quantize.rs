//! A call of `Quantize`, and the check of its result.

use oxgemm::{Error, OutputOf, Quantize, Quantized, bf16, f8e4m3, f8e5m2, f16};
use oxgemm_core::ElementType;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::placement::Placed;
use crate::target::with_holder;
use crate::views::{Held, Holder};
use crate::{Placement, Target};

/// No case has such a scale.
const GUARD: f32 = -7.0;

/// A call and its data.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct QuantizeCase {
    /// That of x, and of the values.
    pub types: [ElementType; 2],
    pub shape: [usize; 2],
    pub block: [usize; 2],
    /// The batch's counts, innermost first.
    pub batch: [usize; 3],
    /// How x, the values and the scales lie in memory.
    pub placements: [Placement; 3],
    pub seed: u64,
}

impl QuantizeCase {
    /// Runs it on `target` and returns its plan, if each scale and value is exactly what the definition gives.
    pub fn verify(&self, target: &Target) -> Result<String, String> {
        match self.types[0] {
            ElementType::F16 => self.verify_from::<f16>(target),
            ElementType::Bf16 => self.verify_from::<bf16>(target),
            _ => self.verify_from::<f32>(target),
        }
    }

    fn verify_from<T: OutputOf<f32>>(&self, target: &Target) -> Result<String, String> {
        match self.types[1] {
            ElementType::F8E4M3 => self.verify_as::<T, _>(target, 448.0, f8e4m3::from_f32),
            ElementType::F8E5M2 => self.verify_as::<T, _>(target, 57344.0, f8e5m2::from_f32),
            _ => self.verify_as::<T, _>(target, 127.0, |value| value.round_ties_even() as i8),
        }
    }

    fn run<T: OutputOf<f32>, Q: Quantized, H: Holder>(
        &self,
        holder: &H,
        placed: &[Placed; 3],
        (x, values, scales): (&[T], &mut [Q], &mut [f32]),
    ) -> Result<String, Error> {
        let x = Held::new(holder, &placed[0], x)?;
        let mut held = (Held::new(holder, &placed[1], values)?, Held::new(holder, &placed[2], scales)?);
        let mut members = (Vec::new(), Vec::new(), Vec::new());
        let outputs = (held.0.view_mut(&mut members.1)?, held.1.view_mut(&mut members.2)?);
        let call = Quantize::new(x.view(&mut members.0)?, outputs.0, outputs.1, self.block);
        let plan = call.plan(holder.device())?;
        call.run(holder.device())?;
        held.0.read(values).and(held.1.read(scales)).map(|()| plan.to_string())
    }

    /// For a type whose `largest` number that is, and which `round` rounds to.
    fn verify_as<T: OutputOf<f32>, Q: Quantized>(
        &self,
        target: &Target,
        largest: f32,
        round: fn(f32) -> Q,
    ) -> Result<String, String> {
        let ([m, n], [rows, cols], entries) = (self.shape, self.block, self.batch.iter().product());
        let [down, across] = [m.div_ceil(rows), n.div_ceil(cols)];
        let placed = [0, 1, 2].map(|i| self.placements[i].resolve([[m, n], [m, n], [down, across]][i], self.batch));
        let block_of = |i: usize| (i / n / m * down + i / n % m / rows) * across + i % n / cols;

        // Blocks have magnitudes of all sizes, and some have only zeros, or an element that is not finite.
        let mut rng = SmallRng::seed_from_u64(self.seed);
        let mut magnitude = || [1.0, 1.0, 1.0, 300.0, 0.0, 1e-6, 1e-25, 1e-40, 6e4][rng.random_range(0..9)];
        let magnitudes = Vec::from_iter((0..entries * down * across).map(|_| magnitude()));
        let mut x = vec![T::round_from_scalar(f32::NAN); placed[0].len];
        for (i, index) in placed[0].indices(entries).enumerate() {
            let value = match rng.random_range(0..3 * m * n * entries) {
                special @ 0..2 => [f32::NAN, f32::NEG_INFINITY][special],
                _ => magnitudes[block_of(i)] * rng.random_range(-1.0..1.0f32),
            };
            x[index] = T::round_from_scalar(value);
        }
        let guard = round(-3.0);
        let (mut values, mut scales) = (vec![guard; placed[1].len], vec![GUARD; placed[2].len]);
        let outcome = with_holder!(target, |holder| self.run(holder, &placed, (&x, &mut values, &mut scales)));
        let plan = outcome.map_err(|why| why.to_string())?;

        let x = Vec::from_iter(placed[0].indices(entries).map(|index| x[index].widen_to_scalar()));
        let mut expected = vec![0.0f32; magnitudes.len()];
        for (i, value) in x.iter().enumerate() {
            let scale = &mut expected[block_of(i)];
            *scale = if scale.is_nan() || !value.is_finite() { f32::NAN } else { scale.max(value.abs() / largest) };
        }
        for (block, index) in placed[2].indices(entries).enumerate() {
            let (found, expected) = (std::mem::replace(&mut scales[index], GUARD), expected[block]);
            if found != expected && !(found.is_nan() && expected.is_nan()) {
                return Err(format!("block {block} has scale {found:e}, not {expected:e}, after: {plan}"));
            }
        }
        for (i, index) in placed[1].indices(entries).enumerate() {
            let (found, scale) = (std::mem::replace(&mut values[index], guard), expected[block_of(i)]);
            let expected = round(if scale == 0.0 { 0.0 } else { (x[i] / scale).clamp(-largest.max(128.0), largest) });
            if found != expected && !scale.is_nan() {
                return Err(format!("element {i}, {:e}, became {found:?} and not {expected:?}, after: {plan}", x[i]));
            }
        }
        let are_untouched = values.iter().all(|&value| value == guard) && scales.iter().all(|&scale| scale == GUARD);
        if are_untouched { Ok(plan) } else { Err(format!("it wrote outside its outputs, after: {plan}")) }
    }
}
