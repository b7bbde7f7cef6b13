//! Rewrites a checked problem into the simplest one with the same result, so that devices see fewer cases.
//!
//! Afterwards nothing is empty, no input has a zero weight, a length-1 axis has stride zero, and C is row-major.

use oxgemm_core::batch::Offsets;
use oxgemm_core::problem::{Axis, Batch, Operand, Problem, Source, Weight};

/// The normal form of `problem`, or `None` if it changes nothing.
pub fn normalise(mut problem: Problem<'_>) -> Option<Problem<'_>> {
    if problem.c.elements() == 0 {
        return None;
    }
    problem.source = match problem.source {
        Source::Product { alpha, a, .. } if alpha == Weight::ZERO || a.cols.len == 0 => Source::Sum([None, None]),
        Source::Sum(terms) => match terms.map(|term| term.filter(|term| term.weight != Weight::ZERO)) {
            [None, only] => Source::Sum([only, None]),
            terms => Source::Sum(terms),
        },
        product => product,
    };
    if problem.beta == Weight::ZERO {
        problem.fusion.addend = None;
    }
    if matches!(problem.source, Source::Sum([None, None])) && problem.beta == Weight::ONE && problem.fusion.is_none() {
        return None;
    }

    problem.operands_mut().for_each(simplify_axes);
    problem = with_row_major_c(problem);
    // Each element's random bits go with its entry, row and column.
    if problem.fusion.dither.is_some() {
        return Some(problem);
    }
    problem = batch_as_rows(problem).map_or(problem, with_row_major_c);
    Some(as_one_line(problem).unwrap_or(problem))
}

fn with_row_major_c(problem: Problem<'_>) -> Problem<'_> {
    if problem.c.is_column_major() { problem.transposed() } else { problem }
}

/// Forgets the strides of length-1 axes, and merges batch axes that continue one another.
fn simplify_axes(operand: &mut Operand<'_>) {
    for axis in [&mut operand.rows, &mut operand.cols].into_iter().filter(|axis| axis.len == 1) {
        *axis = Axis::UNIT;
    }
    let Batch { axes, list } = std::mem::replace(&mut operand.batch, Batch::SINGLE);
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
fn batch_as_rows(mut problem: Problem<'_>) -> Option<Problem<'_>> {
    let entries = problem.c.batch.entries();
    if entries == 1 || problem.weighs_entries() {
        return None;
    }
    let shared = problem.depth().map(|_| 1);
    for (position, operand) in problem.operands_mut().enumerate() {
        let axis = Axis { len: entries, stride: operand.batch.axes[0].stride };
        if Some(position) == shared {
            (operand.batch == Batch::SINGLE).then_some(())?;
        } else {
            (operand.batch == Batch::SINGLE || operand.batch == Batch::strided(axis)).then_some(())?;
            (operand.rows, operand.batch) = (operand.rows.merged_with(axis)?, Batch::SINGLE);
        }
    }
    Some(problem)
}

/// Joins the rows of a sum into one, if they follow on evenly in every operand.
fn as_one_line(mut problem: Problem<'_>) -> Option<Problem<'_>> {
    if problem.depth().is_some() {
        return None;
    }
    for operand in problem.operands_mut() {
        (operand.rows, operand.cols) = (Axis::UNIT, operand.cols.merged_with(operand.rows)?);
    }
    Some(problem)
}
