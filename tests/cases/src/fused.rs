//! The settings that are fused with a case's product or sum.

use oxgemm::{Activation, Rounding, c64};

use crate::{Case, Given, Placement};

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

/// One of the steps that are fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum PostOp {
    Addend,
    Bias,
    Activation,
    StochasticRounding,
}

impl PostOp {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Addend, Self::Bias, Self::Activation, Self::StochasticRounding];

    /// Whether `case` has it. Only a 16-bit C is rounded stochastically.
    pub fn is_in(self, case: &Case) -> bool {
        match self {
            Self::Addend => case.fused.addend.is_some(),
            Self::Bias => case.fused.bias.is_some(),
            Self::Activation => case.fused.activation.is_some(),
            Self::StochasticRounding => case.fused.rounding != Rounding::Nearest && case.types[1].is_half(),
        }
    }

    pub(crate) fn dropped_from(self, case: &Case) -> Case {
        let mut case = case.clone();
        match self {
            // With a beta, C's old value would take the addend's place.
            Self::Addend => (case.fused.addend, case.beta, case.given[1]) = (None, c64::ZERO, Given::Plain),
            Self::Bias => case.fused.bias = None,
            Self::Activation => case.fused.activation = None,
            Self::StochasticRounding => case.fused.rounding = Rounding::Nearest,
        }
        case
    }
}
