//! The checks of calls on weights, in the words of their builders.

use oxgemm_core::problem::{Operand, Problem};

use crate::error::{Error, require};

/// Refuses a `problem` whose `x` and C do not fit its k×n `weights`. A routed one's C is checked with its lists.
pub fn check_linear(problem: &Problem<'_>, [x, weights]: [&Operand<'_>; 2]) -> Result<(), Error> {
    let ([m, depth], [k, n], [rows, cols]) = (x.shape(), weights.shape(), problem.c.shape());
    require!(
        depth == k,
        Mismatch,
        "X is {m}×{depth} and the weights are {n}×{k}, but X needs a column for each of theirs; {}",
        if depth == n { "are their n and k swapped?" } else { "check X's layout" }
    );
    if problem.is_routed() {
        return Ok(());
    }
    require!(
        [rows, cols] == [m, n],
        Mismatch,
        "C is {rows}×{cols}, but X ({m}×{k}) with {n}×{k} weights gives {m}×{n}; give C that shape"
    );
    check_entries("the weights have", weights, "C", &problem.c)
}

fn check_entries(subject: &str, input: &Operand<'_>, name: &str, output: &Operand<'_>) -> Result<(), Error> {
    let [own, entries] = [input, output].map(|operand| operand.batch.entries());
    require!(
        own == entries || own == 1,
        Mismatch,
        "{subject} {own} batch entries but {name} has {entries}; an input needs as many, or just one"
    );
    Ok(())
}

/// Refuses a `list` of rows of n×k `weights` that do not fill `out`.
pub fn check_decoding([weights, list, out]: [&Operand<'_>; 3]) -> Result<(), Error> {
    let ([n, k], [lines, len], [rows, cols]) = (weights.shape(), list.shape(), out.shape());
    require!(lines == 1, Mismatch, "the list of rows is {lines}×{len}; give one row, with `Layout::row_major(1, len)`");
    require!(
        [rows, cols] == [len, k],
        Mismatch,
        "`out` is {rows}×{cols}, but {len} rows of {n}×{k} weights are {len}×{k}; give it that shape"
    );
    require!(n > 0 || out.elements() == 0, OutOfBounds, "the weights have no rows to look up");
    check_entries("the weights have", weights, "`out`", out)?;
    check_entries("the list of rows has", list, "`out`", out)
}

/// Refuses a `list` that names a row past the first `n`.
///
/// # Safety
/// It must be one row of `u32` in host memory.
pub unsafe fn check_rows(list: &Operand<'_>, n: u64) -> Result<(), Error> {
    // A zero stride may repeat a few numbers without end.
    let len = if list.cols.stride == 0 { list.cols.len.min(1) } else { list.cols.len };
    for (entry, place) in (0..list.batch.entries()).flat_map(|entry| (0..len).map(move |place| (entry, place))) {
        // SAFETY: the caller's.
        let row = unsafe { oxgemm_cpu::listed(list, entry, place) };
        require!(
            u64::from(row) < n,
            OutOfBounds,
            "number {place} of the list of rows is {row}, but the weights have {n} rows; keep it in 0..{n}"
        );
    }
    Ok(())
}
