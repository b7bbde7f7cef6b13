//! The widest way to reach an operand that its real address and strides allow.

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{Access, CHUNK, Entries, Family, Matrix, QuantizeTile, RoutingConfig, Sm90, vector_len};
use oxgemm_core::problem::{Batch, Operand, Problem, Role, ScalarArg};

use super::candidate::Candidate;
use super::quantize::QuantizeTiling;
use super::routing::needs_k_major;
use super::tensor::Tensor;

/// `operand` as a kernel takes it, to be reached by `access`. Any list of offsets is at address `list` on the GPU.
pub fn matrix(operand: &Operand<'_>, access: Access, tensor: Option<&Tensor>, list: u64) -> Matrix {
    let size = operand.element.size();
    Matrix {
        extent: (Operand { batch: Batch::SINGLE, ..*operand }.reach().high as u64 + 1) * u64::from(size),
        address: operand.address,
        row_stride: operand.rows.stride,
        col_stride: operand.cols.stride,
        entries: Entries::new(&operand.batch, size, list),
        mapped: tensor.map_or(0, |tensor| tensor.address),
        access,
        column_major: tensor.map_or(access != Access::Peeled && operand.is_column_major(), |it| it.column_major),
        conjugate: operand.conjugate,
    }
}

/// Whether every row of every entry starts at a multiple of `elements`, a power of two.
fn rows_are_aligned(operand: &Operand<'_>, elements: u32) -> bool {
    operand.entry_zeros() >= (elements * operand.element.size()).ilog2()
        && operand.rows.stride % i64::from(elements) == 0
}

/// Whether every vector along the operand's rows is contiguous and aligned.
fn has_vectors(operand: &Operand<'_>) -> bool {
    operand.cols.is_contiguous() && rows_are_aligned(operand, vector_len(operand.element))
}

/// Whether the rows of `lines` are contiguous chunks of 16 bytes, all aligned.
fn has_chunks(lines: &Operand<'_>) -> bool {
    let chunk = CHUNK / lines.element.size();
    // The kernel spares what follows a ragged line only in the last, which must then be the highest.
    let ends_well = lines.cols.len.is_multiple_of(chunk.into()) || lines.rows.len == 1 || lines.rows.stride > 0;
    lines.cols.is_contiguous() && rows_are_aligned(lines, chunk) && ends_well
}

/// Whether the rows of `lines` are whole pairs of contiguous elements, all aligned.
pub fn has_pairs(lines: &Operand<'_>) -> bool {
    lines.cols.stride == 1 && lines.cols.len.is_multiple_of(2) && rows_are_aligned(lines, 2)
}

/// How the kernel that quantises reaches an operand, in this `tiling`.
pub fn of_quantizing(operand: &Operand<'_>, tiling: &QuantizeTiling) -> Access {
    let len = QuantizeTile::VECTOR_LEN;
    let are_whole = operand.cols.len.is_multiple_of(len.into()) && tiling.tile[1].is_multiple_of(len);
    let are_aligned =
        operand.cols.is_contiguous() && rows_are_aligned(operand, len.min(CHUNK / operand.element.size()));
    if are_whole && are_aligned { Access::Vector } else { Access::Scalar }
}

/// Whether a kernel of that `family` can read both inputs of a product where they lie.
pub fn reads_in_place(family: Family, problem: &Problem<'_>) -> bool {
    let mut inputs = [Role::A, Role::B].into_iter().zip(needs_k_major(problem));
    inputs.all(|(role, along_k)| {
        problem.get(role).is_some_and(|input| of_input(family, role, input, along_k, Access::Tma).is_some())
    })
}

/// Whether a GEAM is a plain copy of contiguous rows into ones that start on 16 bytes.
pub fn is_realignment(problem: &Problem<'_>) -> bool {
    let (Some(a), c) = (&problem.a, &problem.c) else { return false };
    *problem == Problem::copy(*a, *c)
        && a.element == c.element
        && a.cols.is_contiguous()
        && c.cols.is_contiguous()
        && rows_are_aligned(c, CHUNK / c.element.size())
}

/// Whether the sm90 kernel's async store can take the addend and the bias: it loads aligned pairs of columns, and a
/// bias for each row only if its inputs are not swapped, nor its rows scattered.
pub fn adds_in_pairs(problem: &Problem<'_>, is_swapped: bool) -> bool {
    let suits_bias = |bias: Operand<'_>| {
        if bias.rows.stride == 0 {
            has_pairs(&bias)
        } else {
            bias.cols.stride == 0 && !is_swapped && problem.routing.scatter.is_none()
        }
    };
    (problem.beta == ScalarArg::ZERO || has_pairs(problem.addend())) && problem.bias.is_none_or(suits_bias)
}

/// How a kernel of `family` reads the input in that `role`, unless it cannot. Any tensor sets the orientation.
/// Lines may have to run `along_k`, for more than an element to be read at a time.
pub fn of_input(
    family: Family,
    role: Role,
    input: &Operand<'_>,
    along_k: bool,
    widest: Access,
) -> Option<(Access, Option<Tensor>)> {
    let vector_if = |is_possible| if is_possible && widest >= Access::Vector { Access::Vector } else { Access::Scalar };
    let (lines, is_crosswise) = (input.in_memory_order(), along_k && input.is_column_major() != (role == Role::B));
    let access = match family {
        _ if input.element == ElementType::Weight => Access::Scalar,
        Family::Sm90 if along_k => return Some((Access::Tma, Some(Tensor::of_input(input, role, true)?))),
        Family::Sm90 => return Some((Access::Tma, Some(Tensor::of_sm90_input(input, role)?))),
        Family::Hmma => match Tensor::of_input(input, role, along_k) {
            None => (has_pairs(&lines) && !is_crosswise).then_some(Access::Pairs)?,
            tensor => return Some((Access::Vector, tensor)),
        },
        Family::Imma => return Some((Access::Vector, Some(Tensor::of_input(input, role, true)?))),
        // Chunks skip the L1 cache, so they fetch a sector that two share twice. Single `f64` elements are then quicker.
        Family::Dmma if input.element == ElementType::F64 && !rows_are_aligned(&lines, 4) => Access::Scalar,
        Family::Tmma | Family::Dmma => vector_if(has_chunks(&lines) && !is_crosswise),
        Family::Unaligned if !lines.cols.is_contiguous() || widest == Access::Scalar => Access::Scalar,
        Family::Unaligned if rows_are_aligned(&lines, CHUNK / input.element.size()) => Access::Vector,
        Family::Unaligned | Family::Realign => Access::Realigned,
        Family::Gemv
        | Family::Fma
        | Family::Decode
        | Family::Quantize
        | Family::Unpack
        | Family::Reorder
        | Family::Triangular
        | Family::Measure
        | Family::Split
        | Family::Join => Access::Scalar,
        Family::Reduce | Family::Gather => Access::Vector,
        Family::Tiny | Family::Packed | Family::Stream | Family::Transpose => vector_if(has_vectors(&lines)),
    };
    Some((access, None))
}

/// How the sm90 kernel's async store would write C, if it can. It takes contiguous rows: of 16-bit results that are
/// rounded to the nearest, or in [some tiles](may_store_async) of `f32` with no bias or activation. Rows that
/// are in groups, scattered or gated must be aligned chunks of the former, with no addend.
pub fn async_store(problem: &Problem<'_>, is_swapped: bool, widest: Access) -> Option<(Access, Option<Tensor>)> {
    let (c, is_half) = (&problem.c, problem.c.element.is_half());
    let is_plain = match is_half {
        true => problem.types().a != ElementType::F32 && problem.post_ops.rng.is_none(),
        false => c.element == ElementType::F32 && problem.bias.is_none() && problem.post_ops.activation.is_none(),
    };
    let is_plain = is_plain && problem.triangle.is_none();
    if widest < Access::Peeled || !is_plain || !c.cols.is_contiguous() || !adds_in_pairs(problem, is_swapped) {
        return None;
    }
    // A TMA store can write on to the next multiple of 16 bytes, so rows must end on one.
    let whole_rows = (c.cols.len * u64::from(c.element.size())).is_multiple_of(Tensor::ALIGNMENT);
    if RoutingConfig::of(&problem.routing).moves_rows_of_c() || problem.post_ops.gate.is_some() {
        let suits_tile = problem.beta == ScalarArg::ZERO && !(is_swapped && problem.post_ops.gate.is_some());
        let has_chunks = is_half && whole_rows && rows_are_aligned(c, CHUNK / c.element.size());
        return (widest >= Access::Chunks && suits_tile && has_chunks).then_some((Access::Chunks, None));
    }
    let adds_chunks = problem.beta == ScalarArg::ZERO || rows_are_aligned(problem.addend(), CHUNK / c.element.size());
    match (widest == Access::Tma && whole_rows && adds_chunks).then(|| Tensor::new(c, false)).flatten() {
        None => (is_half && !is_swapped).then_some((Access::Peeled, None)),
        tensor => Some((Access::Tma, tensor)),
    }
}

/// Whether a `candidate` has the async store for a C of that `output` type.
pub fn may_store_async(&Candidate { variant, cluster, split_k, .. }: &Candidate, output: ElementType) -> bool {
    let has_registers = output.is_half() || Sm90::stores_f32_async([variant.tile[0], variant.tile[1]]);
    variant.family == Family::Sm90 && cluster[2] * split_k == 1 && has_registers
}

/// How a `candidate` writes C.
pub fn of_output(candidate: &Candidate, problem: &Problem<'_>, widest: Access) -> (Access, Option<Tensor>) {
    let (c, stored_async) = (&problem.c, || async_store(problem, candidate.is_swapped, widest));
    if let Some(access) = may_store_async(candidate, c.element).then(stored_async).flatten() {
        return access;
    }
    // The addend is read in the vectors that C is written in.
    let is_vector = widest >= Access::Vector && has_vectors(c) && problem.addend.as_ref().is_none_or(has_vectors);
    (if is_vector { Access::Vector } else { Access::Scalar }, None)
}
