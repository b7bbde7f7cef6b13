//! The last steps of an epilogue.

use super::activation::Activation;
use super::gate::Gate;
use super::stochastic::RngCounter;

/// What happens to each result once the addend and the bias are in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PostOps {
    /// For real types alone.
    pub activation: Option<Activation>,
    /// So is this. The activation is then the gate's.
    pub gate: Option<Gate>,
    /// For a 16-bit C that is rounded stochastically.
    pub rng: Option<RngCounter>,
}
