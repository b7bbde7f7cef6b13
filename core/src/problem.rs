//! The raw problem: a call with its types and lifetimes of data erased, as every device receives it.

use crate::epilogue::Weights;
use crate::{ElementType, c64};

/// The most strided batch axes that an operand has.
pub const BATCH_AXES: usize = 3;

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
    pub fn spacing(self) -> u64 {
        if self.len == 1 { u64::MAX } else { self.stride.unsigned_abs().checked_sub(1).unwrap_or(u64::MAX - 1) }
    }

    /// One axis that walks `self` within `outer`, if the two are evenly spaced together.
    pub fn merged_with(self, outer: Self) -> Option<Self> {
        let len = self.len.checked_mul(outer.len)?;
        if self.len == 1 {
            return Some(outer);
        }
        let continues = i128::from(self.stride) * i128::from(self.len) == outer.stride.into();
        (outer.len == 1 || continues).then_some(Self { len, stride: self.stride })
    }
}

/// The lowest and the highest of a set of offsets, in elements.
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

/// Where the entries of a batch lie, relative to the operand's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    /// The strided axes, innermost first. Unused ones are [`Axis::UNIT`].
    pub axes: [Axis; BATCH_AXES],
    /// A further, outermost axis with an offset for each position.
    pub list: Option<&'a [usize]>,
}

impl Batch<'_> {
    /// One matrix, which serves every entry of the other operands.
    pub const SINGLE: Self = Self { axes: [Axis::UNIT; BATCH_AXES], list: None };

    /// A batch along one axis.
    pub fn strided(axis: Axis) -> Self {
        Self { axes: [axis, Axis::UNIT, Axis::UNIT], list: None }
    }

    /// The number of entries. Saturates.
    pub fn entries(&self) -> u64 {
        let listed = self.list.map_or(1, |list| list.len() as u64);
        self.axes.iter().fold(listed, |entries, axis| entries.saturating_mul(axis.len))
    }

    /// The offset of an entry.
    #[inline]
    pub fn offset(&self, entry: u64) -> i64 {
        let (mut outer, mut offset) = (entry, 0);
        for axis in self.axes.iter().filter(|axis| axis.len > 1) {
            offset += (outer % axis.len) as i64 * axis.stride;
            outer /= axis.len;
        }
        offset + self.list.map_or(0, |list| list[outer as usize] as i64)
    }

    /// The range of the entries' offsets. The batch must not be empty.
    pub fn reach(&self) -> Reach {
        let list = self.list.unwrap_or(&[0]).iter().map(|&offset| offset as i128);
        let listed = Reach { low: list.clone().min().unwrap_or(0), high: list.max().unwrap_or(0) };
        self.axes.into_iter().fold(listed, Reach::along)
    }

    /// The largest `n` such that 2ⁿ divides the distance between any two entries: 64 if all are in one place.
    pub fn distance_zeros(&self) -> u32 {
        let list = self.list.unwrap_or(&[]);
        let strides = self.axes.iter().filter(|axis| axis.len > 1).map(|axis| axis.stride as u64);
        let gaps = list.iter().map(|offset| offset.abs_diff(list[0]) as u64);
        strides.chain(gaps).fold(0, |bits, distance| bits | distance).trailing_zeros()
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
    pub fn transposed(self) -> Self {
        Self { rows: self.cols, cols: self.rows, ..self }
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [u64; 2] {
        [self.rows.len, self.cols.len]
    }

    /// The number of elements in all entries. Saturates.
    pub fn elements(&self) -> u64 {
        self.batch.entries().saturating_mul(self.rows.len).saturating_mul(self.cols.len)
    }

    /// Whether memory is best walked down a column rather than along a row.
    pub fn is_column_major(&self) -> bool {
        self.rows.spacing() < self.cols.spacing()
    }

    /// The operand, transposed if that makes it row-major.
    pub fn in_memory_order(self) -> Self {
        if self.is_column_major() { self.transposed() } else { self }
    }

    /// The range of the elements' offsets. The operand must not be empty.
    pub fn reach(&self) -> Reach {
        self.batch.reach().along(self.rows).along(self.cols)
    }

    /// The address at an offset in elements.
    #[inline]
    pub fn address_at(&self, offset: i64) -> u64 {
        self.address.wrapping_add_signed(offset.wrapping_mul(self.element.size().into()))
    }
}

/// An input and the coefficient that multiplies it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Term<'a> {
    pub weight: c64,
    pub input: Operand<'a>,
}

/// What is added to `beta·C`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source<'a> {
    /// GEMM's `alpha·A·B`.
    #[allow(missing_docs)]
    Product { alpha: c64, a: Operand<'a>, b: Operand<'a> },
    /// GEAM's terms.
    Sum([Option<Term<'a>>; 2]),
}

/// `C = source + beta·C`, which covers every form of GEMM and GEAM.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Problem<'a> {
    pub source: Source<'a>,
    pub beta: c64,
    pub c: Operand<'a>,
}

impl<'a> Problem<'a> {
    /// Copies `from` into `to`.
    pub fn copy(from: Operand<'a>, to: Operand<'a>) -> Self {
        Self { source: Source::Sum([Some(Term { weight: c64::ONE, input: from }), None]), beta: c64::ZERO, c: to }
    }

    /// A and B, where the problem has them.
    pub fn inputs(&self) -> [Option<&Operand<'a>>; 2] {
        match &self.source {
            Source::Product { a, b, .. } => [Some(a), Some(b)],
            Source::Sum(terms) => terms.each_ref().map(|term| term.as_ref().map(|term| &term.input)),
        }
    }

    /// The inputs, and then C.
    pub fn operands(&self) -> impl Iterator<Item = &Operand<'a>> {
        self.inputs().into_iter().flatten().chain([&self.c])
    }

    /// The inputs, and then C.
    pub fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand<'a>> {
        let inputs = match &mut self.source {
            Source::Product { a, b, .. } => [Some(a), Some(b)],
            Source::Sum(terms) => terms.each_mut().map(|term| term.as_mut().map(|term| &mut term.input)),
        };
        inputs.into_iter().flatten().chain([&mut self.c])
    }

    /// The inputs' element type, or C's where there are none.
    pub fn input_type(&self) -> ElementType {
        self.operands().next().unwrap_or(&self.c).element
    }

    /// The `k` of a product.
    pub fn depth(&self) -> Option<u64> {
        match &self.source {
            Source::Product { a, .. } => Some(a.cols.len),
            Source::Sum(_) => None,
        }
    }

    /// The number of multiply-adds, counting one for each element of a sum. Saturates.
    pub fn work(&self) -> u64 {
        self.c.elements().saturating_mul(self.depth().unwrap_or(1))
    }

    /// The weights of a sum's two terms, with zero for one that is absent.
    pub fn term_weights(&self) -> Weights<c64> {
        let [alpha, beta] = match &self.source {
            Source::Sum(terms) => terms.each_ref().map(|term| term.as_ref().map_or(c64::ZERO, |term| term.weight)),
            Source::Product { .. } => [c64::ZERO; 2],
        };
        Weights { alpha, beta }
    }

    /// The weights of the finished product or sum, and of C's old value.
    pub fn epilogue_weights(&self) -> Weights<c64> {
        let alpha = match self.source {
            Source::Product { alpha, .. } => alpha,
            Source::Sum([None, None]) => c64::ZERO,
            Source::Sum(_) => c64::ONE,
        };
        Weights { alpha, beta: self.beta }
    }

    /// The problem that computes `Cᵀ` in the same memory.
    pub fn transposed(mut self) -> Self {
        if let Source::Product { a, b, .. } = &mut self.source {
            core::mem::swap(a, b);
        }
        self.operands_mut().for_each(|operand| *operand = operand.transposed());
        self
    }
}
