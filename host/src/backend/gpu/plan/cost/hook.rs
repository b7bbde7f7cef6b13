//! Lets `cargo xtask fit` evaluate the model with other constants, and another network.

pub use super::constants::Constants;
pub use super::features::Features;
pub use super::network::{LAYERS, Network, REACH, TRAINED, pick};
use super::{Candidate, DeviceProps, Family, Model, Packed, Planner, Repack};
use crate::backend::gpu::{driver::stream::DEFAULT_SCRATCH_BYTES, plan::KernelConfig};

/// One plan for a product, whose estimate is a function of the constants.
pub struct Estimator {
    /// The plan.
    pub config: KernelConfig,
    model: Model<'static>,
    candidate: Candidate,
    repack: Repack,
    packed: Option<Box<Packed>>,
}

impl Estimator {
    /// Those of every plan for a product of that `shape`, in the planner's order.
    pub fn all(shape: &crate::Shape, props: DeviceProps) -> Vec<Self> {
        let (planner, weights) = (Planner::new(props, DEFAULT_SCRATCH_BYTES), shape.weights(0));
        let problem = shape.problem_with([0; 3], weights.as_ref());
        let (model, mut all) = (Model::new(&problem, &props), Vec::new());
        planner.each_product(&problem, |candidate @ Candidate { variant, .. }, &repack, _| {
            let packed = (variant.family == Family::Tiny).then(|| Packed::new(&problem, variant, &planner)).flatten();
            let (config, packed) = (KernelConfig::new(candidate, &repack), packed.map(Box::new));
            all.push(Self { config, model, candidate, repack, packed });
        });
        all
    }

    /// The formulas' estimate.
    pub fn clocks(&self, constants: &Constants) -> f64 {
        let model = Model { constants, ..self.model };
        let tiled = || model.copying(&self.repack) + model.multiplying(&self.candidate, &self.repack);
        self.packed.as_ref().map_or_else(tiled, |packed| model.packing(self.candidate.variant, packed))
    }

    /// What that is multiplied by, with this `network`.
    pub fn correction(&self, constants: &Constants, network: &Network) -> f64 {
        let model = Model { constants, ..self.model };
        let corrected = || model.correction(network, &self.candidate, &self.repack, self.clocks(constants));
        if model.is_corrected() { corrected() } else { 1.0 }
    }

    /// What the network is given, if it is asked on this GPU.
    pub fn features(&self, constants: &Constants) -> Option<Features> {
        let model = Model { constants, ..self.model };
        model.is_corrected().then(|| model.features(&self.candidate, &self.repack, self.clocks(constants)))
    }
}
