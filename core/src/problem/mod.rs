//! A call with its types and lifetimes of data erased, as every device receives it.

mod axis;
mod batch;
mod operand;
mod routing;
mod scales;
mod triangle;
mod triangular;

use core::fmt;

pub use self::axis::*;
pub use self::batch::*;
pub use self::operand::*;
pub use self::routing::*;
pub use self::scales::*;
pub use self::triangle::*;
pub use self::triangular::*;
use crate::emulation::Scheme;
use crate::epilogue::{Axpby, PostOps};
use crate::weights::StoredWeights;
use crate::{ElementType, Types, c64};

/// Alpha or beta.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ScalarArg {
    /// A value that the host knows.
    Fixed(c64),
    /// Values of the accumulators' type in the device's memory: one for each entry of C, or else one for all.
    #[allow(missing_docs)]
    Stored { address: u64, per_entry: bool },
}

impl ScalarArg {
    /// Drops its term.
    pub const ZERO: Self = Self::Fixed(c64::ZERO);
    /// Keeps its term as it is.
    pub const ONE: Self = Self::Fixed(c64::ONE);

    /// Whether entries have values of their own.
    pub fn is_per_entry(&self) -> bool {
        matches!(self, Self::Stored { per_entry: true, .. })
    }
}

/// What an operand is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Role {
    A,
    B,
    AScales,
    BScales,
    /// What beta multiplies, in place of C's old value.
    Addend,
    Bias,
    C,
}

impl Role {
    /// Every role, in the order of their numbers.
    pub const ALL: [Self; 7] = [Self::A, Self::B, Self::AScales, Self::BScales, Self::Addend, Self::Bias, Self::C];
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            ["A", "B", "the view of A's scales", "the view of B's scales", "the addend", "the bias", "C"]
                [*self as usize],
        )
    }
}

/// The dimensions of a problem, as indices: its batch, C's rows and columns, and the depth of a product.
#[allow(missing_docs)]
pub mod dim {
    pub const BATCH: usize = 0;
    pub const M: usize = 1;
    pub const N: usize = 2;
    pub const K: usize = 3;
}

/// What a product may round its inputs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputRounding {
    /// Nothing.
    None,
    /// TF32, if they are `f32`.
    Tf32,
    /// An A that multiplies weights to 8 bits, block by block.
    Int8,
    /// Pieces that narrower tensor cores multiply, where that keeps each element's error within a bound.
    Pieces,
}

/// What is done with A and B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `alpha·A·B + beta·C`, with the rounding that it `permits`.
    #[allow(missing_docs)]
    Gemm { permits: InputRounding },
    /// `alpha·A + beta·B`, where C stands in for a B that is absent, and zero for an A.
    Geam,
    /// Sets the scales of A's blocks, and the 8-bit C that stands for A with those.
    Quantize,
    /// Sets C to the weights A, or to those of their rows that the list B names.
    Decode,
    /// Solves with a triangular A, or multiplies by it, in place on C.
    Triangular(Triangular),
}

/// `C = post_ops(operation + bias)`, which covers every form of GEMM and GEAM.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Problem<'a> {
    pub operation: Operation,
    pub a: Option<Operand<'a>>,
    pub b: Option<Operand<'a>>,
    /// Those of A and of B, in a product of 8-bit inputs.
    pub scales: [Option<Scales<'a>>; 2],
    /// What an operand of [`ElementType::Weight`] stands for. It lies as if they were a row-major matrix at address zero.
    pub weights: Option<&'a StoredWeights>,
    /// This and the bias have C's type and shape, but with a gate the bias has B's columns. A zero stride repeats it.
    pub addend: Option<Operand<'a>>,
    pub bias: Option<Operand<'a>>,
    pub c: Operand<'a>,
    pub alpha: ScalarArg,
    pub beta: ScalarArg,
    pub post_ops: PostOps,
    pub routing: Routing,
    /// The only elements of C that are read or written.
    pub triangle: Option<Trapezoid>,
}

impl<'a> Problem<'a> {
    /// `C = A`.
    pub fn copy(a: Operand<'a>, c: Operand<'a>) -> Self {
        let (alpha, beta, post_ops) = (ScalarArg::ONE, ScalarArg::ZERO, PostOps::default());
        let (operation, scales) = (Operation::Geam, [None; 2]);
        Self {
            operation,
            a: Some(a),
            b: None,
            scales,
            weights: None,
            addend: None,
            bias: None,
            c,
            alpha,
            beta,
            post_ops,
            routing: Routing::NONE,
            triangle: None,
        }
    }

    /// `C = A·B`, with every bit of the inputs kept.
    pub fn gemm(a: Operand<'a>, b: Operand<'a>, c: Operand<'a>) -> Self {
        Self { operation: Operation::Gemm { permits: InputRounding::None }, b: Some(b), ..Self::copy(a, c) }
    }

    /// The operand in that `role`, if the problem has one.
    #[inline]
    pub fn get(&self, role: Role) -> Option<&Operand<'a>> {
        match role {
            Role::A => self.a.as_ref(),
            Role::B => self.b.as_ref(),
            Role::AScales | Role::BScales => self.scales_in(role).map(|scales| &scales.operand),
            Role::Addend => self.addend.as_ref(),
            Role::Bias => self.bias.as_ref(),
            Role::C => Some(&self.c),
        }
    }

    #[inline]
    fn scales_in(&self, role: Role) -> Option<&Scales<'a>> {
        self.scales[[Role::AScales, Role::BScales].iter().position(|&own| own == role)?].as_ref()
    }

    /// The blocks that the rows and the columns of the operand in that `role` stand for.
    pub fn blocks(&self, role: Role) -> [Blocks; 2] {
        self.scales_in(role).map_or([Blocks::SINGLES; 2], |scales| scales.blocks)
    }

    /// The operands that it has.
    #[inline]
    pub fn operands(&self) -> impl Iterator<Item = (Role, &Operand<'a>)> {
        Role::ALL.into_iter().filter_map(|role| Some((role, self.get(role)?)))
    }

    /// As [`Problem::operands`].
    #[inline]
    pub fn operands_mut(&mut self) -> impl Iterator<Item = (Role, &mut Operand<'a>)> {
        let Self { a, b, scales, addend, bias, c, .. } = self;
        let [of_a, of_b] = scales.each_mut().map(|scales| scales.as_mut().map(|scales| &mut scales.operand));
        let all = [a.as_mut(), b.as_mut(), of_a, of_b, addend.as_mut(), bias.as_mut(), Some(c)];
        Role::ALL.into_iter().zip(all).filter_map(|(role, operand)| Some((role, operand?)))
    }

    /// The [dimensions](dim) that the rows and the columns of the operand in that `role` go along.
    pub fn dims(&self, role: Role) -> [usize; 2] {
        match (self.operation, role) {
            (Operation::Gemm { .. }, Role::A | Role::AScales) => [dim::M, dim::K],
            (Operation::Gemm { .. }, Role::B | Role::BScales) => [dim::K, dim::N],
            (Operation::Triangular(_), Role::A) => [dim::M, dim::M],
            _ => [dim::M, dim::N],
        }
    }

    /// A and B, if it is a product.
    #[inline]
    pub fn factors(&self) -> Option<[&Operand<'a>; 2]> {
        matches!(self.operation, Operation::Gemm { .. }).then_some([self.a.as_ref()?, self.b.as_ref()?])
    }

    /// What beta multiplies in the epilogue.
    #[inline]
    pub fn addend(&self) -> &Operand<'a> {
        self.addend.as_ref().unwrap_or(&self.c)
    }

    /// Whether its epilogue has more than alpha and beta.
    #[inline]
    pub fn is_fused(&self) -> bool {
        self.has_fused_steps() || self.triangle.is_some()
    }

    /// The same, where a triangle does not count.
    #[inline]
    pub fn has_fused_steps(&self) -> bool {
        self.addend.is_some() || self.bias.is_some() || self.post_ops != PostOps::default()
    }

    /// The elements that count of the operand in that `role`, unless all do.
    pub fn trapezoid(&self, role: Role) -> Option<Trapezoid> {
        match role {
            Role::A => self.triangular().map(|(kind, _)| kind.stored()),
            Role::C | Role::Addend => self.triangle,
            _ => None,
        }
    }

    /// Whether a scalar differs from entry to entry.
    pub fn has_per_entry_scalars(&self) -> bool {
        self.alpha.is_per_entry() || self.beta.is_per_entry()
    }

    /// Its types. With no inputs, they are those that go with C's.
    pub fn types(&self) -> Types {
        if self.operation == Operation::Decode {
            return Types { b: ElementType::Weight, ..Types::of(ElementType::F32) };
        }
        let a = self.a.as_ref().unwrap_or(&self.c).element;
        Types { b: self.b.as_ref().map_or(a, |b| b.element), ..Types::of(a) }
    }

    /// Whether it has lists or a gate, so that the product's rows and columns are not simply C's.
    #[inline]
    pub fn is_routed(&self) -> bool {
        !matches!(self.routing, Routing { ends: None, gather: None, scatter: None }) || self.post_ops.gate.is_some()
    }

    /// The number of its groups, if it has any.
    #[inline]
    pub fn groups(&self) -> Option<u64> {
        self.routing.ends.map(|ends| ends.axis.len)
    }

    /// The number of its groups, or else of C's entries.
    #[inline]
    pub fn products(&self) -> u64 {
        self.groups().unwrap_or_else(|| self.c.batch.entries())
    }

    /// The entries, rows and columns of the result before any gate and scatter. All groups are in one entry.
    #[inline]
    pub fn extent(&self) -> [u64; 3] {
        let rows = self.routing.scatter.map_or(self.c.rows, |list| list.axis).len;
        let cols = if self.post_ops.gate.is_some() { self.c.cols.len.saturating_mul(2) } else { self.c.cols.len };
        [self.c.batch.entries(), rows, cols]
    }

    /// The `k` of a product.
    #[inline]
    pub fn depth(&self) -> Option<u64> {
        self.factors().map(|[a, _]| a.cols.len)
    }

    /// Whether it is a product of `f32` inputs that may be rounded to TF32.
    pub fn permits_tf32(&self) -> bool {
        self.operation == Operation::Gemm { permits: InputRounding::Tf32 } && self.types().a == ElementType::F32
    }

    /// How it may be emulated, if it is a plain product that permits that.
    pub fn emulation_scheme(&self) -> Option<Scheme> {
        let is_permitted = self.operation == Operation::Gemm { permits: InputRounding::Pieces };
        Scheme::of(self.types().a).filter(|_| is_permitted && !self.is_routed() && self.weights.is_none())
    }

    /// The number of multiply-adds, counting one for each element of a GEAM. Saturates.
    #[inline]
    pub fn work(&self) -> u64 {
        let depth = self.triangular().map(|_| self.c.rows.len.div_ceil(2)).or(self.depth());
        let whole = self.extent().into_iter().fold(depth.unwrap_or(1), u64::saturating_mul);
        if self.triangle.is_some() { whole.div_ceil(2) } else { whole }
    }

    /// The scalars of a GEAM's A and B, with zero for one that is absent. Their sum is its accumulators.
    pub fn input_scalars(&self) -> Axpby<ScalarArg> {
        let of = |input: &Option<_>, scalar| {
            input.filter(|_| self.operation == Operation::Geam).map_or(ScalarArg::ZERO, |_| scalar)
        };
        Axpby { alpha: of(&self.a, self.alpha), beta: of(&self.b, self.beta) }
    }

    /// The scalars of the accumulators, and of the [addend](Problem::addend).
    #[inline]
    pub fn epilogue_scalars(&self) -> Axpby<ScalarArg> {
        match (self.operation, &self.a, &self.b) {
            (Operation::Gemm { .. } | Operation::Quantize | Operation::Decode | Operation::Triangular(_), ..) => {
                Axpby { alpha: self.alpha, beta: self.beta }
            }
            (Operation::Geam, _, Some(_)) => Axpby { alpha: ScalarArg::ONE, beta: ScalarArg::ZERO },
            (Operation::Geam, Some(_), None) => Axpby { alpha: ScalarArg::ONE, beta: self.beta },
            (Operation::Geam, None, None) => Axpby { alpha: ScalarArg::ZERO, beta: self.beta },
        }
    }

    /// The problem that computes `Cᵀ` in the same memory. Of a routed one, only the inputs are then of use.
    pub fn transposed(mut self) -> Self {
        if self.depth().is_some() {
            core::mem::swap(&mut self.a, &mut self.b);
            self.scales.reverse();
        }
        self.operands_mut().for_each(|(_, operand)| *operand = operand.transposed());
        self.scales.iter_mut().flatten().for_each(|scales| scales.blocks.reverse());
        self.post_ops.rng = self.post_ops.rng.map(|rng| rng.transposed());
        self.triangle = self.triangle.map(Trapezoid::transposed);
        self
    }

    /// A product in two steps: one that sets `accumulators` to just `A·B`, and one that is its epilogue. It must not
    /// be routed.
    pub fn split_epilogue(&self, accumulators: Operand<'a>) -> [Self; 2] {
        let Self { operation, a, b, scales, weights, triangle, .. } = *self;
        let product = Self { operation, a, b, scales, weights, triangle, ..Self::copy(accumulators, accumulators) };
        let (operation, a) = (Operation::Geam, Some(accumulators));
        [product, Self { operation, a, b: None, scales: [None; 2], weights: None, ..*self }]
    }
}
