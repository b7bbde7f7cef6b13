//! The widest way to reach an operand that its real address and strides allow.

use oxgemm_core::c64;
use oxgemm_core::geometry::run_len;
use oxgemm_core::params::{Access, EntryAxis};
use oxgemm_core::problem::{Operand, Problem, Source};

/// How a kernel reaches one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The problem has no such operand.
    Unused,
    Scalar,
    Vector,
    Tma(Tensor),
}

/// An operand as Hopper's copy engine sees it: lines of contiguous elements, in planes, along the [`EntryAxis`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub address: u64,
    /// Whether the lines are the operand's columns.
    pub column_major: bool,
    /// The elements in a line, the lines in a plane, and the planes.
    pub lens: [u64; 3],
    /// The bytes from one line to the next, and from one plane to the next.
    pub strides: [u64; 2],
    pub entry_axis: EntryAxis,
}

impl Tensor {
    /// The copy engine wants addresses and strides that are multiples of this many bytes.
    const ALIGNMENT: u64 = 16;
    const STRIDE_LIMIT: u64 = 1 << 40;
    /// Coordinates are signed 32-bit, and a cluster's last tile may overhang.
    const LEN_LIMIT: u64 = (1 << 31) - 1024;

    fn new(operand: &Operand<'_>, column_major: bool) -> Option<Self> {
        let (line, lines) = if column_major { (operand.rows, operand.cols) } else { (operand.cols, operand.rows) };
        if !line.is_contiguous() {
            return None;
        }
        let size = u64::from(operand.element.size());
        let line_stride = if lines.len == 1 { Self::ALIGNMENT } else { u64::try_from(lines.stride).ok()? * size };

        let reach = operand.batch.reach();
        let shift =
            if reach.low == reach.high { (Self::ALIGNMENT / size).ilog2() } else { operand.batch.distance_zeros() };
        let entry_axis =
            EntryAxis { lowest: reach.low as i64, shift: shift.min((Self::STRIDE_LIMIT / 2 / size).ilog2()) };
        let tensor = Self {
            address: operand.address_at(entry_axis.lowest),
            column_major,
            lens: [line.len, lines.len, ((reach.high - reach.low) >> entry_axis.shift) as u64 + 1],
            strides: [line_stride, size << entry_axis.shift],
            entry_axis,
        };
        let valid_stride = |stride: &u64| (1..Self::STRIDE_LIMIT).contains(stride) && stride.is_multiple_of(Self::ALIGNMENT);
        let valid = tensor.address.is_multiple_of(Self::ALIGNMENT)
            && tensor.strides.iter().all(valid_stride)
            && tensor.lens.iter().all(|&len| len <= Self::LEN_LIMIT);
        valid.then_some(tensor)
    }

    /// The operand in whichever orientation works. Both can only where it is a single row or column.
    fn in_any_orientation(operand: &Operand<'_>) -> Option<Self> {
        Self::new(operand, operand.is_column_major()).or_else(|| Self::new(operand, !operand.is_column_major()))
    }
}

/// Vectors, if every run of the operand's lines is contiguous and aligned, and `widest` allows them.
fn by_threads(operand: &Operand<'_>, widest: Access) -> Route {
    let (lines, run) = (operand.in_memory_order(), run_len(operand.element));
    let aligned = lines.address_at(lines.batch.offset(0)) % u64::from(run * lines.element.size()) == 0
        && lines.rows.stride % i64::from(run) == 0
        && lines.batch.distance_zeros() >= run.ilog2();
    if widest >= Access::Vector && lines.cols.is_contiguous() && aligned { Route::Vector } else { Route::Scalar }
}

/// The routes of A, B and C in a portable kernel.
pub fn for_threads(problem: &Problem<'_>, widest: Access) -> [Route; 3] {
    let [a, b] = problem.inputs();
    [a, b, Some(&problem.c)].map(|operand| operand.map_or(Route::Unused, |operand| by_threads(operand, widest)))
}

/// The routes of A, B and C in the Hopper kernel, if the problem is a product whose inputs the copy engine can read.
pub fn for_hopper(problem: &Problem<'_>, widest: Access) -> Option<[Route; 3]> {
    let (Source::Product { a, b, .. }, c) = (&problem.source, &problem.c) else { return None };
    let (a_tensor, b_tensor) = (Tensor::in_any_orientation(a)?, Tensor::in_any_orientation(b)?);
    // A TMA store can write on to the next multiple of 16 bytes, so rows must end on one.
    let whole_rows = c.cols.len * u64::from(c.element.size()) % Tensor::ALIGNMENT == 0;
    let by_engine = widest == Access::Tma && problem.beta == c64::ZERO && c.element == a.element && whole_rows;
    let c_tensor = by_engine.then(|| Tensor::new(c, false)).flatten();
    Some([Route::Tma(a_tensor), Route::Tma(b_tensor), c_tensor.map_or_else(|| by_threads(c, widest), Route::Tma)])
}
