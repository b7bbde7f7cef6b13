//! Which steps a kernel's epilogue has.

use super::params::Access;
use crate::ElementType;
use crate::epilogue::{ACTIVATIONS, Activation, Gate};
use crate::problem::{Operand, Problem, ScalarArg};

/// The steps of a kernel's epilogue, as a word that the host writes into its module before the driver compiles it.
///
/// The kernels branch on it like on any value, and the driver drops the arms that are not taken. So a call pays for
/// no step that it lacks: not in time, in registers, or while its kernel is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpilogueConfig(pub u32);

impl EpilogueConfig {
    const FUSED: u32 = 1;
    const USES_BETA: u32 = 1 << 1;
    const COLUMN_BIAS: u32 = 1 << 2;
    const OTHER_BIAS: u32 = 1 << 3;
    const STOCHASTIC: u32 = 1 << 4;
    const ASYNC_STORE: u32 = 1 << 5;
    const PEELED_STORE: u32 = 1 << 6;
    const GATE_HALVES: u32 = 1 << 7;
    const ACTIVATION_SHIFT: u32 = 8;
    const GATE_INTERLEAVED: u32 = 1 << 11;
    const TRIANGLE: u32 = 1 << 12;
    const GUARDED: u32 = 1 << 13;
    const OUTPUT_SHIFT: u32 = 14;

    /// `C = alpha·accumulators`, for a C of type `output`.
    #[inline]
    pub const fn plain(output: ElementType) -> Self {
        Self((output as u32) << Self::OUTPUT_SHIFT)
    }

    /// The one for `problem`, whose C is written by that `access`.
    pub fn of(problem: &Problem<'_>, access: Access) -> Self {
        let (post_ops, uses_beta) = (problem.post_ops, problem.epilogue_scalars().beta != ScalarArg::ZERO);
        let bias = |bias: Operand<'_>| if bias.rows.stride == 0 { Self::COLUMN_BIAS } else { Self::OTHER_BIAS };
        let flags = [
            (Self::FUSED, problem.is_fused() || access >= Access::Peeled && uses_beta),
            (Self::USES_BETA, uses_beta),
            (Self::TRIANGLE, problem.triangle.is_some()),
            (Self::STOCHASTIC, post_ops.rng.is_some()),
        ];
        let plain = Self::plain(problem.c.element).stored_by(access).with_gate(post_ops.gate);
        Self(
            flags.into_iter().fold(plain.0, |word, (flag, is_set)| word | if is_set { flag } else { 0 })
                | problem.bias.map_or(0, bias)
                | post_ops.activation.map_or(0, |activation| activation as u32 + 1) << Self::ACTIVATION_SHIFT,
        )
    }

    /// The same, where C is written by that `access`.
    pub fn stored_by(self, access: Access) -> Self {
        match access {
            Access::Chunks | Access::Tma => Self(self.0 | Self::ASYNC_STORE),
            Access::Peeled => Self(self.0 | Self::ASYNC_STORE | Self::PEELED_STORE),
            _ => self,
        }
    }

    /// The same, with any `gate`.
    pub fn with_gate(self, gate: Option<Gate>) -> Self {
        match gate {
            None => self,
            Some(Gate::Halves) => Self(self.0 | Self::FUSED | Self::GATE_HALVES),
            Some(Gate::Interleaved) => Self(self.0 | Self::FUSED | Self::GATE_INTERLEAVED),
        }
    }

    /// The same, for a triangle of C.
    pub fn with_triangle(self) -> Self {
        Self(self.0 | Self::FUSED | Self::TRIANGLE)
    }

    /// Whether it keeps to a triangle of C.
    #[inline]
    pub fn has_triangle(self) -> bool {
        self.0 & Self::TRIANGLE != 0
    }

    /// The same, for a kernel that runs only if its [`Guard`](super::Guard) says so.
    pub fn guarded(self) -> Self {
        Self(self.0 | Self::GUARDED)
    }

    /// Whether it is such a one.
    #[inline]
    pub fn is_guarded(self) -> bool {
        self.0 & Self::GUARDED != 0
    }

    /// The same, with a beta in a fused epilogue.
    pub fn with_beta(self) -> Self {
        Self(self.0 | Self::FUSED | Self::USES_BETA)
    }

    /// The same, with a bias for each column and the costliest activation. C's type must be `output`.
    pub fn activated(self, output: ElementType) -> Self {
        let activation = if output.is_complex() { 0 } else { Activation::Gelu as u32 + 1 };
        Self(self.0 | Self::FUSED | Self::COLUMN_BIAS | activation << Self::ACTIVATION_SHIFT)
    }

    /// The same, with all the further steps that need the most registers.
    pub fn richest(self, output: ElementType) -> Self {
        let rounding = if output.is_half() && !self.stores_async() { Self::STOCHASTIC } else { 0 };
        Self(self.with_beta().activated(output).0 | rounding)
    }

    /// Whether it does more than `C = alpha·accumulators + beta·C`, or has the async store read that C.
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

    /// Whether its warps then write peeled rows, in place of TMA.
    #[inline]
    pub fn peels_rows(self) -> bool {
        self.0 & Self::PEELED_STORE != 0
    }

    /// The activation.
    #[inline]
    pub fn activation(self) -> Option<Activation> {
        const { assert!(ACTIVATIONS.len() <= 7, "an activation's number has three bits") };
        let number = self.0 >> Self::ACTIVATION_SHIFT & 7;
        ACTIVATIONS.into_iter().find(|&activation| activation as u32 + 1 == number)
    }

    /// Whether there is a gate.
    #[inline]
    pub fn is_gated(self) -> bool {
        self.0 & (Self::GATE_HALVES | Self::GATE_INTERLEAVED) != 0
    }

    /// Whether that is [`Gate::Halves`]. A tile's first half of the columns are then gates, and the rest their up
    /// projections.
    #[inline]
    pub fn has_halves(self) -> bool {
        self.0 & Self::GATE_HALVES != 0
    }

    /// Whether C has that `output` type.
    #[inline]
    pub fn writes(self, output: ElementType) -> bool {
        self.0 >> Self::OUTPUT_SHIFT == output as u32
    }
}
