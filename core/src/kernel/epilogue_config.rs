//! Which steps a kernel's epilogue has.

use crate::ElementType;
use crate::epilogue::{ACTIVATIONS, Activation};
use crate::problem::{Operand, Problem, ScalarArg};

/// The steps of a kernel's epilogue, as a word that the host writes into its module before the driver compiles it.
///
/// The kernels branch on it like on any value, and the driver drops the arms that are not taken. So a plain call pays
/// for no fused step, not even in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpilogueConfig(pub u32);

impl EpilogueConfig {
    /// `C = alpha·accumulators + beta·C`, with C's type left to run time.
    pub const PLAIN: Self = Self(0);

    const FUSED: u32 = 1;
    const USES_BETA: u32 = 1 << 1;
    const COLUMN_BIAS: u32 = 1 << 2;
    const OTHER_BIAS: u32 = 1 << 3;
    const STOCHASTIC: u32 = 1 << 4;
    const ASYNC_STORE: u32 = 1 << 5;
    const ACTIVATION_SHIFT: u32 = 8;
    const OUTPUT_SHIFT: u32 = 12;

    /// The one for `problem`, on a kernel that `stores_async` or not.
    pub fn of(problem: &Problem<'_>, stores_async: bool) -> Self {
        let (post_ops, uses_beta) = (problem.post_ops, problem.epilogue_scalars().beta != ScalarArg::ZERO);
        if !(problem.is_fused() || stores_async && uses_beta) {
            return Self::PLAIN;
        }
        let bias = |bias: Operand<'_>| if bias.rows.stride == 0 { Self::COLUMN_BIAS } else { Self::OTHER_BIAS };
        let flags = [
            (Self::USES_BETA, uses_beta),
            (Self::STOCHASTIC, post_ops.rng.is_some()),
            (Self::ASYNC_STORE, stores_async),
        ];
        Self(
            flags.into_iter().fold(Self::FUSED, |word, (flag, is_set)| word | if is_set { flag } else { 0 })
                | problem.bias.map_or(0, bias)
                | post_ops.activation.map_or(0, |activation| activation as u32 + 1) << Self::ACTIVATION_SHIFT
                | (problem.c.element as u32) << Self::OUTPUT_SHIFT,
        )
    }

    /// One that needs the most registers, for a C of type `output`.
    pub fn richest(output: ElementType, stores_async: bool) -> Self {
        let activation = if output.is_complex() { 0 } else { Activation::Gelu as u32 + 1 };
        let store = if stores_async { Self::ASYNC_STORE } else { u32::from(output.is_half()) * Self::STOCHASTIC };
        let flags = Self::FUSED | Self::USES_BETA | Self::COLUMN_BIAS | store;
        Self(flags | activation << Self::ACTIVATION_SHIFT | (output as u32) << Self::OUTPUT_SHIFT)
    }

    /// Whether it is any but [`EpilogueConfig::PLAIN`], which answers no to every question.
    #[inline]
    pub fn is_fused(self) -> bool {
        self.0 & Self::FUSED != 0
    }

    /// Whether beta may be other than zero.
    #[inline]
    pub fn uses_beta(self) -> bool {
        self.0 & Self::USES_BETA != 0
    }

    /// Whether there is a bias.
    #[inline]
    pub fn has_bias(self) -> bool {
        self.0 & (Self::COLUMN_BIAS | Self::OTHER_BIAS) != 0
    }

    /// Whether there is a bias with one value for each column.
    #[inline]
    pub fn has_column_bias(self) -> bool {
        self.0 & Self::COLUMN_BIAS != 0
    }

    /// Whether rounding is stochastic.
    #[inline]
    pub fn is_stochastic(self) -> bool {
        self.0 & Self::STOCHASTIC != 0
    }

    /// Whether the sm90 kernel stores its results asynchronously.
    #[inline]
    pub fn stores_async(self) -> bool {
        self.0 & Self::ASYNC_STORE != 0
    }

    /// The activation.
    #[inline]
    pub fn activation(self) -> Option<Activation> {
        const { assert!(ACTIVATIONS.len() <= 7, "an activation's number has three bits") };
        let number = self.0 >> Self::ACTIVATION_SHIFT & 7;
        ACTIVATIONS.into_iter().find(|&activation| activation as u32 + 1 == number)
    }

    /// Whether C has that `output` type, in a fused epilogue.
    #[inline]
    pub fn writes(self, output: ElementType) -> bool {
        self.0 >> Self::OUTPUT_SHIFT == output as u32
    }
}
