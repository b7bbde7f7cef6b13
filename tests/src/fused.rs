//! The settings that are fused with a case's product or sum.

use oxgemm::{Activation, Rounding};

use crate::Placement;

/// The shape of a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bias {
    /// 1×n.
    Row,
    /// m×1.
    Column,
}

/// What is set. A sum takes the rounding alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Fused {
    pub addend: Option<Placement>,
    pub bias: Option<(Bias, Placement)>,
    pub activation: Option<Activation>,
    pub rounding: Rounding,
}
