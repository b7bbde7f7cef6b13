//! The widest way to reach an operand that its real address and strides allow.

use oxgemm_core::batch::Offsets;
use oxgemm_core::geometry::run_len;
use oxgemm_core::packing::CHUNK;
use oxgemm_core::params::{Access, EntryAxes};
use oxgemm_core::problem::{Operand, Problem, Weight};
use oxgemm_core::variants::Family;

/// How a kernel reaches one operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The problem has no such operand.
    Unused,
    Scalar,
    Vector,
    /// Contiguous 16-bit lines, which may all start on 16 bytes.
    Lines {
        aligned: bool,
    },
    /// Aligned chunks of 16 bytes, along the rows or else down the columns.
    Chunks {
        column_major: bool,
    },
    Peeled,
    Tma(Tensor),
}

/// An operand as Hopper's copy engine sees it: lines of contiguous elements, in planes, along the [`EntryAxes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// What the distances of entries count from.
    pub address: u64,
    /// Whether the lines are the operand's columns.
    pub column_major: bool,
    /// The elements in a line, the lines in a plane, and the steps along each of the entry axes.
    pub lens: [u64; 4],
    /// The bytes in a step along each axis but the first.
    pub strides: [u64; 3],
}

impl Tensor {
    /// The copy engine wants addresses and strides that are multiples of this many bytes.
    const ALIGNMENT: u64 = 16;
    const STRIDE_LIMIT: u64 = 1 << 40;
    /// Coordinates are signed 32-bit, and a cluster's last tile may overhang.
    const LEN_LIMIT: u64 = (1 << 31) - 1024;

    fn new(operand: &Operand<'_>, column_major: bool) -> Option<Self> {
        let (line, lines) = if column_major { (operand.rows, operand.cols) } else { (operand.cols, operand.rows) };
        if !line.is_contiguous() || operand.entry_zeros() < Self::ALIGNMENT.ilog2() {
            return None;
        }
        let size = operand.element.size();
        let line_stride = if lines.len == 1 {
            line.len.checked_mul(size.into())?.checked_next_multiple_of(Self::ALIGNMENT)?
        } else {
            u64::try_from(lines.stride).ok()?.checked_mul(size.into())?
        };
        let (reach, [near, far]) = (operand.batch.reach(size), EntryAxes::STRIDES);
        let (address, distance) = match operand.batch.list.map(|list| list.offsets) {
            // Padding an edge touches the map's own address, so that must be mapped. Only the array is known to be, and
            // entries below it are reached by wrapping round.
            Some(Offsets::OnGpu { address, .. }) => (address - address % Self::ALIGNMENT, u64::MAX),
            _ => (operand.address.wrapping_add(reach.low as u64), u64::try_from(reach.high - reach.low).ok()?),
        };
        // The driver's manual wants each stride to span the axis before it, as these do for one matrix. Those of a batch
        // cannot, and nor can overlapping lines. Drivers take them, and a call that one refuses is planned without TMA.
        let plane = line_stride.checked_mul(lines.len).filter(|&plane| distance == 0 && plane < Self::STRIDE_LIMIT);
        let tensor = Self {
            address,
            column_major,
            lens: [line.len, lines.len, distance.min(far - 1) / near + 1, distance / far + 1],
            strides: [line_stride, plane.unwrap_or(near), plane.unwrap_or(far)],
        };
        let valid = (1..Self::STRIDE_LIMIT).contains(&line_stride)
            && line_stride.is_multiple_of(Self::ALIGNMENT)
            && tensor.lens.iter().all(|&len| len <= Self::LEN_LIMIT);
        valid.then_some(tensor)
    }

    /// Whether a kernel can take the lines of input number `input` as its columns: the better answer, and another.
    ///
    /// Unless the lines must run `along_k` both can work, but only for a single row or column.
    pub fn orientations(operand: &Operand<'_>, input: usize, along_k: bool) -> [bool; 2] {
        if along_k { [input == 1; 2] } else { [operand.is_column_major(), !operand.is_column_major()] }
    }

    /// Input number `input` of a product, in whichever orientation works.
    pub fn of_input(operand: &Operand<'_>, input: usize, along_k: bool) -> Option<Self> {
        Self::orientations(operand, input, along_k)
            .into_iter()
            .find_map(|column_major| Self::new(operand, column_major))
    }
}

/// Whether every row of every entry starts at a multiple of `elements`, a power of two.
fn rows_are_aligned(operand: &Operand<'_>, elements: u32) -> bool {
    operand.entry_zeros() >= (elements * operand.element.size()).ilog2()
        && operand.rows.stride % i64::from(elements) == 0
}

/// Whether every run along the operand's rows is contiguous and aligned.
fn has_runs(operand: &Operand<'_>) -> bool {
    operand.cols.is_contiguous() && rows_are_aligned(operand, run_len(operand.element))
}

/// Vectors, if the operand's lines have runs, and `widest` allows them.
fn by_threads(operand: &Operand<'_>, widest: Access) -> Route {
    if widest >= Access::Vector && has_runs(&operand.in_memory_order()) { Route::Vector } else { Route::Scalar }
}

/// Chunks, if the operand's lines are contiguous and aligned, and `widest` allows them.
fn by_chunks(operand: &Operand<'_>, widest: Access) -> Route {
    let (lines, column_major) = (operand.in_memory_order(), operand.is_column_major());
    let chunk = CHUNK / operand.element.size();
    // The kernel spares what follows a ragged line only in the last, which must then be the highest.
    let ends_well = lines.cols.len.is_multiple_of(chunk.into()) || lines.rows.len == 1 || lines.rows.stride > 0;
    let has_chunks = lines.cols.is_contiguous() && rows_are_aligned(&lines, chunk) && ends_well;
    if widest >= Access::Vector && has_chunks { Route::Chunks { column_major } } else { Route::Scalar }
}

/// Whether a sum is a plain copy of contiguous rows into ones that start on 16 bytes.
pub fn is_realignment(problem: &Problem<'_>) -> bool {
    let ([Some(a), None], c) = (problem.inputs(), &problem.c) else { return false };
    *problem == Problem::copy(*a, *c)
        && a.element == c.element
        && a.cols.is_contiguous()
        && c.cols.is_contiguous()
        && rows_are_aligned(c, 16 / c.element.size())
}

/// Whether the Hopper kernel's outbox can take what is added to the sums: it loads aligned pairs of columns.
fn adds_in_pairs(problem: &Problem<'_>) -> bool {
    let has_pairs =
        |term: &Operand<'_>| term.cols.stride == 1 && term.cols.len.is_multiple_of(2) && rows_are_aligned(term, 2);
    let suits_bias = |bias: Operand<'_>| if bias.rows.stride == 0 { has_pairs(&bias) } else { bias.cols.stride == 0 };
    (problem.beta == Weight::ZERO || has_pairs(problem.addend())) && problem.fusion.bias.is_none_or(suits_bias)
}

/// The outbox takes 16-bit results that are rounded to the nearest, in contiguous rows, from blocks that have all of k.
fn by_outbox(problem: &Problem<'_>, cluster: [u32; 3], widest: Access) -> Option<Route> {
    let c = &problem.c;
    let is_half = c.element == problem.input_type() && c.element.size() == 2;
    let is_plain = is_half && cluster[2] == 1 && problem.fusion.dither.is_none() && adds_in_pairs(problem);
    // A TMA store can write on to the next multiple of 16 bytes, so rows must end on one.
    let whole_rows = (c.cols.len * u64::from(c.element.size())).is_multiple_of(Tensor::ALIGNMENT);
    let tensor = || (widest == Access::Tma && whole_rows).then(|| Tensor::new(c, false)).flatten();
    (is_plain && c.cols.is_contiguous() && widest >= Access::Peeled).then(|| tensor().map_or(Route::Peeled, Route::Tma))
}

/// The routes of A, B and C in a kernel of `family`, unless it cannot read the inputs.
pub fn for_family(family: Family, problem: &Problem<'_>, cluster: [u32; 3], widest: Access) -> Option<[Route; 3]> {
    let of_input = |i: usize| {
        Some(match (problem.inputs()[i], family) {
            (None, _) => Route::Unused,
            (Some(input), Family::Hopper) => Route::Tma(Tensor::of_input(input, i, input.element.size() == 4)?),
            (Some(input), Family::Hmma) => {
                Route::Chunks { column_major: Tensor::of_input(input, i, false)?.column_major }
            }
            (Some(input), Family::Tmma | Family::Dmma) => by_chunks(input, widest),
            (Some(input), Family::Mma) if input.in_memory_order().cols.is_contiguous() && widest > Access::Scalar => {
                Route::Lines { aligned: rows_are_aligned(&input.in_memory_order(), 8) }
            }
            (Some(_), Family::Realign) => Route::Lines { aligned: false },
            (Some(_), Family::Dot | Family::Mma | Family::Fma) => Route::Scalar,
            (Some(_), Family::Reduce) => Route::Vector,
            (Some(input), _) => by_threads(input, widest),
        })
    };
    let outbox = (family == Family::Hopper).then(|| by_outbox(problem, cluster, widest)).flatten();
    // The addend is read in the runs that C is written in.
    let widest = if problem.fusion.addend.as_ref().is_none_or(has_runs) { widest } else { Access::Scalar };
    Some([of_input(0)?, of_input(1)?, outbox.unwrap_or_else(|| by_threads(&problem.c, widest))])
}
