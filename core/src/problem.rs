//! The raw problem: a call with its types and lifetimes of data erased, as every device receives it.

pub use crate::batch::{BATCH_AXES, Batch};
use crate::epilogue::Weights;
use crate::fusion::Fusion;
use crate::{ElementType, c64};

/// A number of positions, and the distance between two neighbours in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Axis {
    pub len: u64,
    pub stride: i64,
}

impl Axis {
    /// An axis with one position, in normal form.
    pub const UNIT: Self = Self { len: 1, stride: 0 };

    /// Whether neighbours are next to each other in memory, which is trivially so where there are none.
    pub fn is_contiguous(self) -> bool {
        self.len == 1 || self.stride == 1
    }

    /// A sort key that puts the axis to walk first, the one with the nearest distinct neighbours, first.
    #[inline]
    pub fn spacing(self) -> u64 {
        if self.len == 1 { u64::MAX } else { self.stride.unsigned_abs().checked_sub(1).unwrap_or(u64::MAX - 1) }
    }

    /// One axis that walks `self` within `outer`, if the two are evenly spaced together.
    #[inline]
    pub fn merged_with(self, outer: Self) -> Option<Self> {
        let len = self.len.checked_mul(outer.len)?;
        if self.len == 1 {
            return Some(outer);
        }
        let continues = i128::from(self.stride) * i128::from(self.len) == outer.stride.into();
        (outer.len == 1 || continues).then_some(Self { len, stride: self.stride })
    }
}

/// The lowest and the highest of a set of offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Reach {
    pub low: i128,
    pub high: i128,
}

impl Reach {
    /// Widens the set by walking `axis`, which must not be empty, from each of its members. Saturates.
    pub fn along(self, axis: Axis) -> Self {
        let last = i128::from(axis.len - 1) * i128::from(axis.stride);
        Self { low: self.low.saturating_add(last.min(0)), high: self.high.saturating_add(last.max(0)) }
    }
}

/// One matrix or a batch of them, in the memory of whichever device runs the problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand<'a> {
    /// The address, in bytes, that offsets count from.
    pub address: u64,
    /// What the matrices hold.
    pub element: ElementType,
    /// The axis that the row index walks.
    pub rows: Axis,
    /// The axis that the column index walks.
    pub cols: Axis,
    /// The entries.
    pub batch: Batch<'a>,
    /// Whether elements are conjugated when read.
    pub conjugate: bool,
}

impl Operand<'_> {
    /// The same elements with rows and columns swapped.
    #[inline]
    pub fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, ..self }
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub fn shape(&self) -> [u64; 2] {
        [self.rows.len, self.cols.len]
    }

    /// The number of elements in all entries. Saturates.
    #[inline]
    pub fn elements(&self) -> u64 {
        self.batch.entries().saturating_mul(self.rows.len).saturating_mul(self.cols.len)
    }

    /// Whether memory is best walked down a column rather than along a row.
    #[inline]
    pub fn is_column_major(&self) -> bool {
        self.rows.spacing() < self.cols.spacing()
    }

    /// The operand, transposed if that makes it row-major.
    pub fn in_memory_order(self) -> Self {
        if self.is_column_major() { self.transposed() } else { self }
    }

    /// The range of the elements' offsets along the strided axes, in elements. The operand must not be empty.
    pub fn reach(&self) -> Reach {
        [self.rows, self.cols].into_iter().chain(self.batch.axes).fold(Reach { low: 0, high: 0 }, Reach::along)
    }

    /// The address of an entry. Any list must be on the host.
    #[inline]
    pub fn entry_address(&self, entry: u64) -> u64 {
        self.address.wrapping_add_signed(self.batch.offset(entry, self.element.size()))
    }

    /// An `n` such that every entry starts at a multiple of 2ⁿ bytes.
    pub fn entry_zeros(&self) -> u32 {
        let lowest = self.address.wrapping_add(self.batch.reach(self.element.size()).low as u64);
        lowest.trailing_zeros().min(self.batch.distance_zeros(self.element.size()))
    }

    /// The address at an offset in elements.
    #[inline]
    pub fn address_at(&self, offset: i64) -> u64 {
        self.address.wrapping_add_signed(offset.wrapping_mul(self.element.size().into()))
    }
}

/// Alpha or beta.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// A value that the host knows.
    Fixed(c64),
    /// Values of the sums' type in the device's memory: one for each entry of C, or else one for all.
    #[allow(missing_docs)]
    Stored { address: u64, per_entry: bool },
}

impl Weight {
    /// Drops its term.
    pub const ZERO: Self = Self::Fixed(c64::ZERO);
    /// Keeps its term as it is.
    pub const ONE: Self = Self::Fixed(c64::ONE);

    /// Whether entries have values of their own.
    pub fn is_per_entry(&self) -> bool {
        matches!(self, Self::Stored { per_entry: true, .. })
    }
}

/// An input and the coefficient that multiplies it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Term<'a> {
    pub weight: Weight,
    pub input: Operand<'a>,
}

/// What is added to `beta·C`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source<'a> {
    /// GEMM's `alpha·A·B`, where `f32` inputs may be rounded to TF32 if it `permits_tf32`.
    #[allow(missing_docs)]
    Product { alpha: Weight, a: Operand<'a>, b: Operand<'a>, permits_tf32: bool },
    /// GEAM's terms.
    Sum([Option<Term<'a>>; 2]),
}

/// `C = source + beta·C`, and whatever is fused with that, which covers every form of GEMM and GEAM.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Problem<'a> {
    pub source: Source<'a>,
    pub beta: Weight,
    pub c: Operand<'a>,
    pub fusion: Fusion<'a>,
}

impl<'a> Problem<'a> {
    /// A problem with nothing fused.
    #[inline]
    pub fn plain(source: Source<'a>, beta: Weight, c: Operand<'a>) -> Self {
        Self { source, beta, c, fusion: Fusion::NONE }
    }

    /// Copies `from` into `to`.
    pub fn copy(from: Operand<'a>, to: Operand<'a>) -> Self {
        Self::plain(Source::Sum([Some(Term { weight: Weight::ONE, input: from }), None]), Weight::ZERO, to)
    }

    /// A and B, where the problem has them.
    #[inline]
    pub fn inputs(&self) -> [Option<&Operand<'a>>; 2] {
        match &self.source {
            Source::Product { a, b, .. } => [Some(a), Some(b)],
            Source::Sum(terms) => terms.each_ref().map(|term| term.as_ref().map(|term| &term.input)),
        }
    }

    /// A, B, the addend, the bias and C, where the problem has them.
    #[inline]
    pub fn roles(&self) -> [Option<&Operand<'a>>; 5] {
        let [a, b] = self.inputs();
        [a, b, self.fusion.addend.as_ref(), self.fusion.bias.as_ref(), Some(&self.c)]
    }

    /// Those of the [roles](Problem::roles) that it has.
    pub fn operands(&self) -> impl Iterator<Item = &Operand<'a>> {
        self.roles().into_iter().flatten()
    }

    /// As [`Problem::operands`].
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand<'a>> {
        let [a, b] = match &mut self.source {
            Source::Product { a, b, .. } => [Some(a), Some(b)],
            Source::Sum(terms) => terms.each_mut().map(|term| term.as_mut().map(|term| &mut term.input)),
        };
        [a, b, self.fusion.addend.as_mut(), self.fusion.bias.as_mut(), Some(&mut self.c)].into_iter().flatten()
    }

    /// What beta multiplies.
    #[inline]
    pub fn addend(&self) -> &Operand<'a> {
        self.fusion.addend.as_ref().unwrap_or(&self.c)
    }

    /// Alpha or the weights of the terms, and then beta.
    pub fn weights_mut(&mut self) -> impl Iterator<Item = &mut Weight> {
        let first = match &mut self.source {
            Source::Product { alpha, .. } => [Some(alpha), None],
            Source::Sum(terms) => terms.each_mut().map(|term| term.as_mut().map(|term| &mut term.weight)),
        };
        first.into_iter().flatten().chain([&mut self.beta])
    }

    /// Whether some weight differs from entry to entry.
    pub fn weighs_entries(&self) -> bool {
        [self.term_weights(), self.epilogue_weights()]
            .iter()
            .any(|pair| pair.alpha.is_per_entry() || pair.beta.is_per_entry())
    }

    /// The inputs' element type, or C's where there are none.
    pub fn input_type(&self) -> ElementType {
        self.operands().next().unwrap_or(&self.c).element
    }

    /// The `k` of a product.
    #[inline]
    pub fn depth(&self) -> Option<u64> {
        match &self.source {
            Source::Product { a, .. } => Some(a.cols.len),
            Source::Sum(_) => None,
        }
    }

    /// Whether it is a product of `f32` inputs that may be rounded to TF32.
    pub fn permits_tf32(&self) -> bool {
        matches!(self.source, Source::Product { permits_tf32: true, .. }) && self.input_type() == ElementType::F32
    }

    /// The number of multiply-adds, counting one for each element of a sum. Saturates.
    #[inline]
    pub fn work(&self) -> u64 {
        self.c.elements().saturating_mul(self.depth().unwrap_or(1))
    }

    /// The weights of a sum's two terms, with zero for one that is absent.
    pub fn term_weights(&self) -> Weights<Weight> {
        let [alpha, beta] = match &self.source {
            Source::Sum(terms) => terms.each_ref().map(|term| term.as_ref().map_or(Weight::ZERO, |term| term.weight)),
            Source::Product { .. } => [Weight::ZERO; 2],
        };
        Weights { alpha, beta }
    }

    /// The weights of the finished product or sum, and of C's old value.
    #[inline]
    pub fn epilogue_weights(&self) -> Weights<Weight> {
        let alpha = match self.source {
            Source::Product { alpha, .. } => alpha,
            Source::Sum([None, None]) => Weight::ZERO,
            Source::Sum(_) => Weight::ONE,
        };
        Weights { alpha, beta: self.beta }
    }

    /// The problem that computes `Cᵀ` in the same memory.
    pub fn transposed(mut self) -> Self {
        if let Source::Product { a, b, .. } = &mut self.source {
            core::mem::swap(a, b);
        }
        self.operands_mut().for_each(|operand| *operand = operand.transposed());
        self.fusion.dither = self.fusion.dither.map(|dither| dither.transposed());
        self
    }
}
