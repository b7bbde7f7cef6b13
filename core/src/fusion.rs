//! What a call adds to `C = source + beta·C`.

use crate::ElementType;
use crate::activation::{ACTIVATIONS, Activation};
use crate::dither::Dither;
use crate::problem::{Operand, Problem, Weight};

/// The rest of `C = activation(source + beta·addend + bias)`, and its rounding. Both operands have C's type and shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fusion<'a> {
    /// Read in place of C's old value.
    pub addend: Option<Operand<'a>>,
    /// A zero stride repeats it.
    pub bias: Option<Operand<'a>>,
    /// For real types alone.
    pub activation: Option<Activation>,
    /// For a 16-bit C that is rounded stochastically.
    pub dither: Option<Dither>,
}

impl Fusion<'_> {
    /// Nothing more.
    pub const NONE: Self = Self { addend: None, bias: None, activation: None, dither: None };

    /// Whether it is [`Fusion::NONE`].
    #[inline]
    pub fn is_none(&self) -> bool {
        self.addend.is_none() && self.bias.is_none() && self.activation.is_none() && self.dither.is_none()
    }
}

/// The steps of a kernel's epilogue, as a word that the host writes into its module before the driver compiles it.
///
/// The kernels branch on it like on any value, and the driver drops the arms that are not taken. So a plain call pays
/// for no fused step, not even in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Recipe(pub u32);

impl Recipe {
    /// `C = alpha·sums + beta·C`, with C's type left to run time.
    pub const PLAIN: Self = Self(0);

    const FUSED: u32 = 1;
    const USES_BETA: u32 = 1 << 1;
    const COLUMN_BIAS: u32 = 1 << 2;
    const OTHER_BIAS: u32 = 1 << 3;
    const DITHERS: u32 = 1 << 4;
    const OUTBOX: u32 = 1 << 5;
    const ACTIVATION_SHIFT: u32 = 8;
    const OUTPUT_SHIFT: u32 = 12;

    /// The recipe for `problem`, whose results may leave `by_outbox` from the Hopper kernel.
    pub fn of(problem: &Problem<'_>, by_outbox: bool) -> Self {
        let (fusion, uses_beta) = (&problem.fusion, problem.beta != Weight::ZERO);
        if fusion.is_none() && !(by_outbox && uses_beta) {
            return Self::PLAIN;
        }
        let bias = |bias: Operand<'_>| if bias.rows.stride == 0 { Self::COLUMN_BIAS } else { Self::OTHER_BIAS };
        let flags = [(Self::USES_BETA, uses_beta), (Self::DITHERS, fusion.dither.is_some()), (Self::OUTBOX, by_outbox)];
        Self(
            flags.into_iter().fold(Self::FUSED, |word, (flag, is_set)| word | if is_set { flag } else { 0 })
                | fusion.bias.map_or(0, bias)
                | fusion.activation.map_or(0, |activation| activation as u32 + 1) << Self::ACTIVATION_SHIFT
                | (problem.c.element as u32) << Self::OUTPUT_SHIFT,
        )
    }

    /// A recipe that needs the most registers, for a C of type `output`.
    pub fn richest(output: ElementType, by_outbox: bool) -> Self {
        let activation = if output.is_complex() { 0 } else { Activation::Gelu as u32 + 1 };
        let route = if by_outbox { Self::OUTBOX } else { u32::from(output.size() == 2) * Self::DITHERS };
        let flags = Self::FUSED | Self::USES_BETA | Self::COLUMN_BIAS | route;
        Self(flags | activation << Self::ACTIVATION_SHIFT | (output as u32) << Self::OUTPUT_SHIFT)
    }

    /// Whether it is any but [`Recipe::PLAIN`], which answers no to every question.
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
    pub fn dithers(self) -> bool {
        self.0 & Self::DITHERS != 0
    }

    /// Whether results leave through the Hopper kernel's outbox.
    #[inline]
    pub fn uses_outbox(self) -> bool {
        self.0 & Self::OUTBOX != 0
    }

    /// The activation.
    #[inline]
    pub fn activation(self) -> Option<Activation> {
        const { assert!(ACTIVATIONS.len() <= 7, "an activation's number has three bits") };
        let number = self.0 >> Self::ACTIVATION_SHIFT & 7;
        ACTIVATIONS.into_iter().find(|&activation| activation as u32 + 1 == number)
    }

    /// Whether C has that `output` type, in a fused recipe.
    #[inline]
    pub fn writes(self, output: ElementType) -> bool {
        self.0 >> Self::OUTPUT_SHIFT == output as u32
    }
}
