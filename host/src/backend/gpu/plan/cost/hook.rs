//! Lets `cargo xtask fit` evaluate the model with other constants.

pub use super::constants::Constants;
use super::{DeviceProps, Family, Model, Packed, Planner};
use crate::backend::gpu::{driver::stream::DEFAULT_SCRATCH_BYTES, plan::KernelConfig};

/// Every plan for a product of that `shape`, in the planner's order, with its clocks as a function of the constants.
pub fn estimators(shape: &crate::Shape, props: DeviceProps) -> Vec<(KernelConfig, impl Fn(&Constants) -> f64 + use<>)> {
    let (planner, problem, mut plans) = (Planner::new(props, DEFAULT_SCRATCH_BYTES), shape.problem([0; 3]), Vec::new());
    planner.each_product(&problem, |candidate, &repack, _| {
        let (model, variant) = (Model::new(&problem, &props), candidate.variant);
        let packed = (variant.family == Family::Tiny).then(|| Packed::new(&problem, variant, &planner)).flatten();
        plans.push((KernelConfig::new(candidate, &repack), move |constants: &Constants| {
            let model = Model { constants, ..model };
            let tiled = || model.copying(&repack) + model.multiplying(&candidate, &repack);
            packed.as_ref().map_or_else(tiled, |packed| model.packing(variant, packed))
        }));
    });
    plans
}
