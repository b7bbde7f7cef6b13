//! A small neural network that corrects the formulas' estimates, from the timings of thousands of random shapes.
//!
//! The formulas rank candidates on any GPU, to some 15%. That leaves several that might be the fastest, and on the kind
//! of GPU that was timed the network chooses among those.

use std::sync::LazyLock;

use super::features::{FEATURES, Features};

/// The values in each layer. All but the first and the last are rectified.
pub const LAYERS: [usize; 4] = [FEATURES, 96, 48, 1];
/// It sees no candidate whose estimate is more than this many times the lowest.
pub const REACH: f64 = 2.0;
/// Nor more than these, since each takes it a microsecond.
const SHORTLIST: usize = 24;

/// The lowest value that each feature had in training, the highest, and then for each layer a row of weights for each
/// input and one of biases.
#[derive(Clone, Debug, PartialEq)]
pub struct Network(pub Vec<f32>);

/// The one that the planner uses. `cargo xtask fit` writes it.
pub static TRAINED: LazyLock<Network> = LazyLock::new(|| {
    Network(include_bytes!("network.f32le").as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
});

impl Network {
    /// The first layer's values, from −1 to 1. Beyond what it was trained on, a feature counts as the nearest value.
    pub fn inputs(&self, features: &Features) -> Features {
        let (lows, highs) = (&self.0[..FEATURES], &self.0[FEATURES..2 * FEATURES]);
        std::array::from_fn(|i| (2.0 * (features[i] - lows[i]) / (highs[i] - lows[i]) - 1.0).clamp(-1.0, 1.0))
    }

    /// What it multiplies an estimate by.
    pub fn factor(&self, features: &Features) -> f64 {
        let mut weights = &self.0[2 * FEATURES..];
        let first = layer::<{ LAYERS[1] }>(&self.inputs(features), &mut weights).map(|value| value.max(0.0));
        let second = layer::<{ LAYERS[2] }>(&first, &mut weights).map(|value| value.max(0.0));
        let [logarithm] = layer(&second, &mut weights);
        logarithm.exp().into()
    }
}

/// Takes a layer's weights and biases off the front of `weights`, and applies them.
fn layer<const OUTPUTS: usize>(inputs: &[f32], weights: &mut &[f32]) -> [f32; OUTPUTS] {
    let own;
    (own, *weights) = weights.split_at((inputs.len() + 1) * OUTPUTS);
    let (rows, _) = own.as_chunks::<OUTPUTS>();
    let mut outputs = rows[inputs.len()];
    for (input, row) in inputs.iter().zip(rows).filter(|(input, _)| **input != 0.0) {
        outputs.iter_mut().zip(row).for_each(|(output, weight)| *output += input * weight);
    }
    outputs
}

/// The best of some `choices` with their estimates, when those on the shortlist are multiplied by a `factor`. The first
/// wins a tie.
pub fn pick<T>(mut choices: Vec<(T, f64)>, factor: impl Fn(&T, f64) -> f64) -> Option<T> {
    choices.sort_by(|one, other| one.1.total_cmp(&other.1));
    let limit = REACH * choices.first()?.1;
    let shortlist = choices.into_iter().take(SHORTLIST).take_while(|(_, estimate)| *estimate <= limit);
    let corrected = shortlist.map(|(choice, estimate)| (estimate * factor(&choice, estimate), choice));
    corrected.min_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, choice)| choice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trained_network_has_these_layers() {
        let weights: usize = LAYERS.windows(2).map(|pair| (pair[0] + 1) * pair[1]).sum();
        assert_eq!(TRAINED.0.len(), 2 * FEATURES + weights, "run `cargo xtask fit --force`");
    }

    #[test]
    fn only_the_shortlist_is_corrected() {
        let dislikes_a = |&choice: &char, _| if choice == 'a' { 1.0 } else { 0.1 };
        assert_eq!(pick(vec![('b', 1.9), ('a', 1.0)], dislikes_a), Some('b'));
        assert_eq!(pick(vec![('b', 2.1), ('a', 1.0)], dislikes_a), Some('a'));
        assert_eq!(pick(vec![('c', 1.0), ('b', 1.0)], dislikes_a), Some('c'));
    }
}
