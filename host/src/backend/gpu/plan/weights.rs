//! What a plan needs to know of a product's weights.

use oxgemm_core::kernel::{Family, InputConfig};
use oxgemm_core::problem::Problem;

use super::candidate::Candidate;
use super::tensor::Tensor;

/// All that tells one kind of weights from another: the configuration of a kernel that reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WeightKind(u32);

impl WeightKind {
    /// That of `problem`'s, if it has any.
    pub fn of(problem: &Problem<'_>) -> Option<Self> {
        problem.weights.map(|weights| Self(InputConfig::default().with_weights(weights, true).0))
    }
}

/// The tiles of a product's weights, if it has any that TMA can read.
pub fn tensor(product: &Problem<'_>) -> Option<Tensor> {
    Tensor::of_tiles(product.weights?.tiles()?, product.b.as_ref()?, product.depth()?)
}

/// `inputs`, with how a `candidate` reads any weights of a `problem`.
pub fn config(problem: &Problem<'_>, &Candidate { variant, trim, .. }: &Candidate, inputs: InputConfig) -> InputConfig {
    let Some(weights) = problem.weights else { return inputs };
    // The others take X, or leave weights in scratch, in the tiles' order.
    let has_list = variant.family == Family::Unpack && problem.b.is_some();
    let follows_order = has_list || matches!(variant.family, Family::Gemv | Family::Reorder);
    let has_pairs = weights.tiles().is_some_and(|tiles| tiles.format.has_pairs(problem.types().a));
    let decodes_pairs = has_pairs && matches!(variant.family, Family::Sm90 | Family::Hmma);
    inputs.with_weights(weights, follows_order).with_row_list(has_list).with_pairs(decodes_pairs).with_trim(trim)
}
