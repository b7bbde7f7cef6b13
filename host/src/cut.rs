//! Parts of a problem, for work that is done in several steps.

use oxgemm_core::problem::{Axis, Operand, Problem, Source, Term, Weight};

/// The entries, rows and columns of C.
pub fn extent(problem: &Problem<'_>) -> [u64; 3] {
    [problem.c.batch.entries(), problem.c.rows.len, problem.c.cols.len]
}

/// Moves `operand` to position `start` of one of its axes, and keeps at most `len` from there on.
pub fn narrow<'a>(
    operand: &mut Operand<'a>,
    axis: for<'o> fn(&'o mut Operand<'a>) -> &'o mut Axis,
    start: u64,
    len: u64,
) {
    let own = axis(operand);
    // An input with one entry serves every part.
    if own.len > 1 {
        own.len = len.min(own.len - start);
        let skipped = start as i64 * own.stride;
        operand.address = operand.address_at(skipped);
    }
}

/// The part of a product that computes up to `len` entries, rows and columns of C from `start` on.
///
/// To cut the entries, those of each operand must be evenly spaced.
pub fn cut<'a>(problem: &Problem<'a>, start: [u64; 3], len: [u64; 3]) -> Problem<'a> {
    let mut part = *problem;
    if len == extent(problem) {
        return part;
    }
    // A has no axis for C's columns, and B none for its rows.
    for (position, operand) in part.operands_mut().enumerate() {
        narrow(operand, |operand| &mut operand.batch.axes[0], start[0], len[0]);
        if position != 1 {
            narrow(operand, |operand| &mut operand.rows, start[1], len[1]);
        }
        if position != 0 {
            narrow(operand, |operand| &mut operand.cols, start[2], len[2]);
        }
    }
    for weight in part.weights_mut() {
        if let Weight::Stored { address, per_entry: true } = weight {
            *address += start[0] * u64::from(problem.c.element.scalar().size());
        }
    }
    part.fusion.dither = part.fusion.dither.map(|dither| dither.skip(start));
    part
}

/// A product in two steps: one that sets `sums` to just `A·B`, and one that finishes C from them. `None` for a sum.
pub fn by_way_of<'a>(problem: &Problem<'a>, sums: Operand<'a>) -> Option<[Problem<'a>; 2]> {
    let Source::Product { alpha, a, b, permits_tf32 } = problem.source else { return None };
    let summing = Problem::plain(Source::Product { alpha: Weight::ONE, a, b, permits_tf32 }, Weight::ZERO, sums);
    Some([summing, Problem { source: Source::Sum([Some(Term { weight: alpha, input: sums }), None]), ..*problem }])
}
