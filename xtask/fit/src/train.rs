//! Trains the network on what the formulas get wrong, by AdamW on batches of whole shapes.

use std::f32::consts::PI;

use ndarray::{Array1, Array2, ArrayView1, Axis, Zip, concatenate};
use oxgemm::oxgemm_internal::cost::{Constants, Features, LAYERS, Network, REACH};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::cases::{Case, Set};

const SHAPES_IN_BATCH: usize = 8;
const LEARNING_RATE: f32 = 3e-3;
const WEIGHT_DECAY: f32 = 0.3;
/// How much of Adam's mean gradient, and of its mean square, stays at each step.
const MOMENTA: [f32; 2] = [0.9, 0.999];
/// A plan counts e times less if its time's logarithm is higher by this much, since it is not likely to be picked.
const FOCUS: f32 = 0.6;
/// The weight of an error that all of a shape's plans share, and that so changes no pick.
const SHARED_ERROR_WEIGHT: f32 = 0.1;
/// Errors count by their square up to this size, and by their size beyond.
const HUBER_WIDTH: f32 = 0.1;
/// The share of its corrections that the network keeps. They are less sure on new shapes, and a pick is the lowest of
/// many, so it favours those that err downwards.
const SHRINKAGE: f32 = 0.8;

/// One shape's plans that the network may be asked about.
struct Example {
    inputs: Array2<f32>,
    /// The logarithm of each one's time over its estimate.
    targets: Array1<f32>,
    /// They add up to one.
    weights: Array1<f32>,
}

impl Example {
    fn new(case: &Case, constants: &Constants) -> Option<Self> {
        let lowest = case.timed().map(|(plan, _)| plan.estimator.clocks(constants)).fold(f64::INFINITY, f64::min);
        let (mut features, mut targets, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for (plan, time) in case.timed().filter(|(plan, _)| plan.estimator.clocks(constants) <= REACH * lowest) {
            features.push(plan.estimator.features(constants)?);
            targets.push((time / plan.estimator.clocks(constants)).ln() as f32);
            weights.push(((case.best() / time).ln() as f32 / FOCUS).exp());
        }
        let weights = Array1::from(weights);
        Some(Self { inputs: features.into(), targets: targets.into(), weights: &weights / weights.sum() })
    }

    /// The derivative of its loss by each of the network's `outputs`.
    fn slopes(&self, outputs: ArrayView1<'_, f32>) -> Array1<f32> {
        let (errors, huber) = (&outputs - &self.targets, |error: f32| (error / HUBER_WIDTH).clamp(-1.0, 1.0));
        let shared = errors.dot(&self.weights);
        let own = errors.mapv(|error| huber(error - shared));
        (&own - own.dot(&self.weights) + SHARED_ERROR_WEIGHT * huber(shared)) * &self.weights
    }
}

/// A row of weights for each input and one of biases, and Adam's two means for each.
struct Layer {
    weights: Array2<f32>,
    means: [Array2<f32>; 2],
}

impl Layer {
    fn new([inputs, outputs]: [usize; 2], rng: &mut impl RngExt) -> Self {
        let (shape, bound) = ((inputs + 1, outputs), (1.0 / inputs as f32).sqrt());
        let weights = Array2::from_shape_simple_fn(shape, || rng.random_range(-bound..bound));
        Self { weights, means: [Array2::zeros(shape), Array2::zeros(shape)] }
    }

    /// Takes inputs as they are, where it learnt from their distances to some `means`, times some `scales`.
    fn absorb(&mut self, means: &Array1<f32>, scales: &Array1<f32>) {
        let (mut rows, mut biases) = self.weights.view_mut().split_at(Axis(0), means.len());
        rows *= &scales.view().insert_axis(Axis(1));
        biases -= &means.dot(&rows);
    }

    /// Takes step number `step`, from 1.
    fn descend(&mut self, gradient: &Array2<f32>, rate: f32, step: i32) {
        let ([mean, square], [first, second]) = (&mut self.means, MOMENTA);
        let unbiased = MOMENTA.map(|momentum| 1.0 / (1.0 - momentum.powi(step)));
        Zip::from(&mut self.weights).and(mean).and(square).and(gradient).for_each(|weight, mean, square, slope| {
            // The small term keeps the means of an unused weight from becoming subnormal, and slow.
            *mean = first * *mean + (1.0 - first) * slope + 1e-20;
            *square = second * *square + (1.0 - second) * slope * slope + 1e-20;
            *weight -= rate * (*mean * unbiased[0] / ((*square * unbiased[1]).sqrt() + 1e-8) + WEIGHT_DECAY * *weight);
        });
    }
}

/// The inputs of all the `examples`' plans, a row each.
fn stacked(examples: &[Example]) -> Array2<f32> {
    concatenate(Axis(0), &Vec::from_iter(examples.iter().map(|it| it.inputs.view()))).expect("equal rows")
}

/// Backpropagates one `batch`.
fn learn(layers: &mut [Layer], batch: &[Example], rate: f32, step: i32) {
    let (mut values, mut inputs) = (stacked(batch), Vec::new());
    for (depth, layer) in layers.iter().enumerate() {
        let rectified = if depth == 0 { values } else { values.mapv(|value| value.max(0.0)) };
        inputs.push(concatenate![Axis(1), rectified, Array2::ones((rectified.nrows(), 1))]);
        values = inputs[depth].dot(&layer.weights);
    }
    let (mut slopes, mut outputs) = (Vec::new(), values.column(0));
    for example in batch {
        let own;
        (own, outputs) = outputs.split_at(Axis(0), example.targets.len());
        slopes.extend(example.slopes(own));
    }
    let mut slopes = Array1::from(slopes).insert_axis(Axis(1));
    for (layer, inputs) in layers.iter_mut().zip(inputs).rev() {
        let gradient = inputs.t().dot(&slopes);
        slopes = slopes.dot(&layer.weights.t()) * inputs.mapv(|input| f32::from(input > 0.0));
        slopes.slice_axis_inplace(Axis(1), (..inputs.ncols() - 1).into());
        layer.descend(&gradient, rate, step);
    }
}

/// A network for these `constants`, after so many `epochs` over the fitted `cases`.
pub fn train(cases: &[Case], constants: &Constants, epochs: usize) -> Network {
    let fitted = cases.iter().filter(|case| case.set == Set::Fitted);
    let mut examples: Vec<Example> = fitted.filter_map(|case| Example::new(case, constants)).collect();
    let extreme = |feature: usize, pick: fn(f32, f32) -> f32| {
        examples.iter().flat_map(|it| it.inputs.column(feature)).copied().reduce(pick).unwrap_or_default()
    };
    let lows: Features = std::array::from_fn(|feature| extreme(feature, f32::min));
    let highs: Features = std::array::from_fn(|feature| extreme(feature, f32::max).max(lows[feature] + 1e-3));
    let mut network = Network([lows, highs].concat());
    for mut row in examples.iter_mut().flat_map(|example| example.inputs.rows_mut()) {
        let inputs = network.inputs(&std::array::from_fn(|feature| row[feature]));
        row.assign(&ArrayView1::from(&inputs));
    }
    // Standardised inputs learn alike under weight decay. The small term spares those that hardly vary.
    let all = stacked(&examples);
    let (means, scales) = (all.mean_axis(Axis(0)).expect("examples"), 0.5 / (all.std_axis(Axis(0), 0.0) + 0.1));
    examples.iter_mut().for_each(|example| example.inputs = (&example.inputs - &means) * &scales);

    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut layers: Vec<Layer> = LAYERS.windows(2).map(|pair| Layer::new([pair[0], pair[1]], &mut rng)).collect();
    let (steps, mut step) = (epochs * examples.len().div_ceil(SHAPES_IN_BATCH), 0);
    for _ in 0..epochs {
        examples.shuffle(&mut rng);
        for batch in examples.chunks(SHAPES_IN_BATCH) {
            step += 1;
            learn(&mut layers, batch, LEARNING_RATE * (1.0 + (PI * step as f32 / steps as f32).cos()) / 2.0, step);
        }
    }
    layers[0].absorb(&means, &scales);
    layers[LAYERS.len() - 2].weights *= SHRINKAGE;
    network.0.extend(layers.iter().flat_map(|layer| &layer.weights));
    network
}
