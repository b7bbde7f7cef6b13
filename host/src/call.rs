//! The check: the last place where a user's mistake is handled.

use oxgemm_core::problem::{Operand, Problem, Source};

use crate::error::{Error, require};
use crate::normalise::normalise;
use crate::storage::StreamId;

const MOST_WORK: u64 = 1 << 56;

/// A checked and normalised call. Making one is the only way to a device, so a device can trust its addresses.
pub struct Call<'a> {
    /// What to compute, unless there is nothing.
    pub(crate) problem: Option<Problem<'a>>,
    /// The streams that own A, B and C, where they are `GpuBuffer`s.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) streams: [Option<StreamId>; 3],
}

impl<'a> Call<'a> {
    /// Checks `problem`, whose operands come from views.
    pub(crate) fn new(problem: Problem<'a>, streams: [Option<StreamId>; 3]) -> Result<Self, Error> {
        check_shapes(&problem)?;
        let entries = problem.c.batch.entries();
        for (name, input) in named_inputs(&problem) {
            let own = input.batch.entries();
            require!(
                own == entries || own == 1,
                Mismatch,
                "{name} has {own} batch entries but C has {entries}; an input needs as many as C, or just one"
            );
        }
        let ([m, n], k) = (problem.c.shape(), problem.depth().unwrap_or(1));
        require!(
            problem.work() <= MOST_WORK,
            TooLarge,
            "{entries} × {m}×{n}×{k} is more than 2⁵⁶ multiply-adds, which would never finish; check the sizes"
        );
        Ok(Self { problem: normalise(problem), streams })
    }
}

fn named_inputs<'p, 'a>(problem: &'p Problem<'a>) -> impl Iterator<Item = (&'static str, &'p Operand<'a>)> {
    ["A", "B"].into_iter().zip(problem.inputs()).filter_map(|(name, input)| Some((name, input?)))
}

fn check_shapes(problem: &Problem<'_>) -> Result<(), Error> {
    let [m, n] = problem.c.shape();
    if let Source::Product { a, b, .. } = &problem.source {
        let ([a_rows, a_cols], [b_rows, b_cols]) = (a.shape(), b.shape());
        require!(
            a_cols == b_rows,
            Mismatch,
            "A is {a_rows}×{a_cols} and B is {b_rows}×{b_cols}, but A needs a column for each row of B; \
             is a `.t()` missing?"
        );
        require!(
            [a_rows, b_cols] == [m, n],
            Mismatch,
            "C is {m}×{n}, but A ({a_rows}×{a_cols}) times B ({b_rows}×{b_cols}) is {a_rows}×{b_cols}; \
             give C that shape"
        );
        return Ok(());
    }
    for (name, input) in named_inputs(problem) {
        let [rows, cols] = input.shape();
        require!(
            [rows, cols] == [m, n],
            Mismatch,
            "{name} is {rows}×{cols} but C is {m}×{n}; a sum needs equal shapes, so is a `.t()` missing?"
        );
    }
    Ok(())
}
