//! What a plan needs to know of a product's weights.

use oxgemm_core::kernel::InputConfig;
use oxgemm_core::problem::Problem;

/// All that tells one kind of weights from another: the configuration of a kernel that reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WeightKind(u32);

impl WeightKind {
    /// That of `problem`'s, if it has any.
    pub fn of(problem: &Problem<'_>) -> Option<Self> {
        problem.weights.map(|weights| Self(InputConfig::default().with_weights(weights, true).0))
    }
}
