//! The check: the last place where a user's mistake is handled.

use oxgemm_core::problem::{Operand, Problem, Source, Term, Weight};

use crate::error::{Error, require};
use crate::factor::Factor;
use crate::normalise::normalise;
use crate::storage::StreamId;
use crate::view::View;
use crate::{Precision, members};

const MOST_WORK: u64 = 1 << 56;

/// What a builder holds, with its types erased.
pub struct Request<'a> {
    /// The precision of a product, or `None` for a sum.
    pub product: Option<Precision>,
    /// A and B. Where a sum has no B, beta applies to C.
    pub inputs: [Option<View<'a>>; 2],
    pub c: View<'a>,
    pub alpha: Factor,
    pub beta: Factor,
}

/// A checked and normalised call. Making one is the only way to a device, so a device can trust its addresses.
pub struct Call<'a> {
    /// What to compute, unless there is nothing.
    pub(crate) problem: Option<Problem<'a>>,
    /// The streams that own A, B, C, the alphas and the betas, where they are `GpuBuffer`s.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) streams: [Option<StreamId>; 5],
}

impl Request<'_> {
    /// Checks the request, and hands the call to `then`.
    pub fn check<R>(&self, then: impl FnOnce(&Call<'_>) -> Result<R, Error>) -> Result<R, Error> {
        let views = [self.inputs[0].as_ref(), self.inputs[1].as_ref(), Some(&self.c)];
        let [a_list, b_list, c_list] = views.map(|view| members::addresses(view.and_then(|view| view.members)));
        let (lists, c_list) = ([a_list?, b_list?], c_list?);
        let [a, b] = [0, 1].map(|i| views[i].map(|view| members::operand(view, &lists[i])));
        let c = members::operand(&self.c, &c_list);

        let entries = c.batch.entries();
        let (alpha, beta) = (self.alpha.weight("alphas", entries)?, self.beta.weight("betas", entries)?);
        let term = |weight, input: Option<_>| input.map(|input| Term { weight, input });
        let problem = match (a, b) {
            (Some(a), Some(b)) if self.product.is_some() => {
                let permits_tf32 = self.product == Some(Precision::Tf32);
                Problem { source: Source::Product { alpha, a, b, permits_tf32 }, beta, c }
            }
            (_, Some(_)) => Problem { source: Source::Sum([term(alpha, a), term(beta, b)]), beta: Weight::ZERO, c },
            (_, None) => Problem { source: Source::Sum([term(alpha, a), None]), beta, c },
        };
        // A list of no views has no shape to disagree with.
        if !views.into_iter().flatten().any(|view| view.members.is_some_and(<[_]>::is_empty)) {
            check_shapes(&problem)?;
        }
        let [a, b, c] = views.map(|view| view?.stream);
        then(&Call::new(problem, [a, b, c, self.alpha.stream(), self.beta.stream()])?)
    }
}

impl<'a> Call<'a> {
    /// Checks the batches and the size of `problem`, whose shapes agree.
    fn new(problem: Problem<'a>, streams: [Option<StreamId>; 5]) -> Result<Self, Error> {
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
