//! Rewrites a checked problem into the simplest one with the same result, so that devices see fewer cases.
//!
//! Afterwards nothing is empty, no input has a zero scalar, a length-1 axis has stride zero, and C is row-major
//! unless there are weights, which keep their place, or a triangular A. A routed product keeps its shape, and may have an alpha of zero.

use std::mem;

use oxgemm_core::problem::{
    Axis, Batch, Blocks, Offsets, Operand, Operation, Problem, Role, Routing, ScalarArg, Scales,
};

/// The normal form of `problem`, or `None` if it changes nothing.
pub fn normalise(mut problem: Problem<'_>) -> Option<Problem<'_>> {
    if problem.c.elements() == 0 || problem.triangle.is_some_and(|it| it.misses(problem.c.shape())) {
        return None;
    }
    problem.triangle.take_if(|it| it.covers(problem.c.shape()));
    if problem.triangular().is_some() && problem.alpha != ScalarArg::ZERO {
        simplify_operands(&mut problem);
        return Some(problem);
    }
    if problem.is_routed() {
        return normalise_routed(problem);
    }
    let is_product = problem.depth().is_some() || problem.triangular().is_some();
    if problem.depth() == Some(0) || (is_product && problem.alpha == ScalarArg::ZERO) {
        (problem.operation, problem.a, problem.b, problem.scales) = (Operation::Geam, None, None, [None; 2]);
        problem.weights = None;
    }
    if problem.beta == ScalarArg::ZERO {
        problem.addend = None;
        problem.b.take_if(|_| problem.operation == Operation::Geam);
    }
    if problem.alpha == ScalarArg::ZERO || problem.a.is_none() {
        // Any B becomes the only input.
        problem.a = problem.b.take();
        problem.alpha =
            if problem.a.is_some() { mem::replace(&mut problem.beta, ScalarArg::ZERO) } else { ScalarArg::ZERO };
    }
    if problem.a.is_none() && problem.beta == ScalarArg::ONE && !problem.has_fused_steps() {
        return None;
    }

    simplify_operands(&mut problem);
    make_c_row_major(&mut problem);
    // Each element's random bits go with its entry, row and column, as does each row of a list, and a triangle.
    if problem.post_ops.rng.is_some() || problem.triangle.is_some() || problem.operation == Operation::Decode {
        return Some(problem);
    }
    if let Some(stacked) = batch_as_rows(&problem) {
        problem = stacked;
        make_c_row_major(&mut problem);
    }
    as_one_line(&problem).or(Some(problem))
}

fn normalise_routed(mut problem: Problem<'_>) -> Option<Problem<'_>> {
    let [_, m, n] = problem.extent();
    if m == 0 || problem.groups() == Some(0) {
        return None;
    }
    if problem.depth() == Some(0) || problem.alpha == ScalarArg::ZERO {
        // Only a product's kernel follows lists. So it takes one element that exists, and alpha drops that.
        let repeated = |rows: u64, cols: u64| {
            let [rows, cols] = [rows, cols].map(|len| Axis { len, stride: 0 });
            Some(Operand { rows, cols, ..problem.c })
        };
        (problem.a, problem.b, problem.scales, problem.weights) = (repeated(m, 1), repeated(1, n), [None; 2], None);
        (problem.alpha, problem.routing.gather) = (ScalarArg::ZERO, None);
        if !problem.is_routed() {
            return normalise(problem);
        }
    }
    problem.addend.take_if(|_| problem.beta == ScalarArg::ZERO);
    simplify_operands(&mut problem);
    if let (Some(rng), Some(_)) = (&mut problem.post_ops.rng, problem.routing.ends) {
        // All groups are in C's one entry.
        rng.steps[0] = 0;
    }
    let may_stack = problem.routing == Routing::NONE && problem.post_ops.rng.is_none() && problem.triangle.is_none();
    let stacked = may_stack.then(|| batch_as_rows(&problem)).flatten();
    Some(stacked.filter(|it| it.c.rows.len <= Routing::MOST_LEN).unwrap_or(problem))
}

#[inline]
fn simplify_operands(problem: &mut Problem<'_>) {
    problem.operands_mut().for_each(|(_, operand)| simplify_axes(operand));
    problem.scales.iter_mut().flatten().for_each(|scales| *scales = scales.simplified());
}

fn make_c_row_major(problem: &mut Problem<'_>) {
    if problem.c.is_column_major() && problem.weights.is_none() {
        *problem = problem.transposed();
    }
}

/// Forgets the strides of length-1 axes, and merges batch axes that continue one another.
fn simplify_axes(operand: &mut Operand<'_>) {
    for axis in [&mut operand.rows, &mut operand.cols].into_iter().filter(|axis| axis.len == 1) {
        *axis = Axis::UNIT;
    }
    let Batch { axes, list } = mem::replace(&mut operand.batch, Batch::SINGLE);
    let mut last = 0;
    for axis in axes.into_iter().filter(|axis| axis.len > 1) {
        let merged = operand.batch.axes[last].merged_with(axis);
        last += usize::from(merged.is_none());
        operand.batch.axes[last] = merged.unwrap_or(axis);
    }
    match list.map(|list| list.offsets) {
        Some(Offsets::OnHost(&[only], unit)) => {
            operand.address = operand.address.wrapping_add((only as u64).wrapping_mul(unit.into()));
        }
        _ => operand.batch.list = list,
    }
    if operand.batch.list.is_none() && operand.batch.axes.iter().all(|axis| axis.stride == 0) {
        operand.batch = Batch::SINGLE;
    }
}

/// Stacks the entries into one tall matrix, if they follow on evenly. A product needs a B that they all share.
fn batch_as_rows<'a>(problem: &Problem<'a>) -> Option<Problem<'a>> {
    let entries = problem.c.batch.entries();
    if entries == 1 || problem.has_per_entry_scalars() {
        return None;
    }
    let mut problem = *problem;
    // Scales follow on as rows do only if each row has its own. One for all stays as it is.
    let is_for_all =
        problem.scales[0].is_some_and(|it| it.blocks[0] == Blocks::WHOLE && it.operand.batch == Batch::SINGLE);
    if let Some(Scales { blocks: [rows, _], .. }) = problem.scales[0].as_mut().filter(|_| !is_for_all) {
        (*rows == Blocks::SINGLES || problem.c.rows.len == 1).then(|| *rows = Blocks::SINGLES)?;
    }
    let is_product = problem.depth().is_some();
    for (role, operand) in problem.operands_mut() {
        let axis = Axis { len: entries, stride: operand.batch.axes[0].stride };
        if (is_product && matches!(role, Role::B | Role::BScales)) || (is_for_all && role == Role::AScales) {
            (operand.batch == Batch::SINGLE).then_some(())?;
        } else {
            (operand.batch == Batch::SINGLE || operand.batch == Batch::strided(axis)).then_some(())?;
            (operand.rows, operand.batch) = (operand.rows.merged_with(axis)?, Batch::SINGLE);
        }
    }
    Some(problem)
}

/// Joins the rows of a GEAM into one, if they follow on evenly in every operand.
fn as_one_line<'a>(problem: &Problem<'a>) -> Option<Problem<'a>> {
    if problem.operation != Operation::Geam {
        return None;
    }
    let mut problem = *problem;
    for (_, operand) in problem.operands_mut() {
        (operand.rows, operand.cols) = (Axis::UNIT, operand.cols.merged_with(operand.rows)?);
    }
    Some(problem)
}
