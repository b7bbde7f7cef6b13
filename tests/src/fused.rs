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

#[cfg(test)]
mod tests {
    use oxgemm_core::ElementType::Bf16;

    use super::*;
    use crate::fails_without;

    #[test]
    fn a_case_shows_a_post_op_only_if_that_changes_its_result() {
        let (addend, bias) = (Some(Placement::DENSE), Some((Bias::Row, Placement::DENSE)));
        let rounding = Rounding::Stochastic { seed: 1 };
        let fused = Fused { addend, bias, activation: Some(Activation::Relu), rounding };
        let shown = |alpha: f64, beta: f64| {
            let case = Case { alpha: alpha.into(), beta: beta.into(), fused, ..Case::gemm(Bf16, [20, 20, 2]) };
            PostOp::ALL.map(|post_op| fails_without(&case, post_op))
        };
        assert_eq!(shown(513.0 / 512.0, 1.0), [true; 4]);
        // Small integers need no rounding, and a zero beta drops the addend.
        assert_eq!(shown(1.0, 0.0), [false, true, true, false]);
    }
}
