//! The check: the last place where a user's mistake is handled.

use oxgemm_core::dither::Dither;
use oxgemm_core::fusion::Fusion;
use oxgemm_core::problem::{Axis, Operand, Problem, Source, Term, Weight};

use crate::error::{Error, require};
use crate::factor::Factor;
use crate::normalise::normalise;
use crate::storage::StreamId;
use crate::view::View;
use crate::{Activation, Precision, Rounding, members};

/// The most multiply-adds in a call.
pub const MOST_WORK: u64 = 1 << 56;

/// What errors call a problem's [roles](Problem::roles), and then its stored weights and seed.
pub const NAMES: [&str; 8] = ["A", "B", "the addend", "the bias", "C", "`alphas`", "`betas`", "the seed"];

/// The settings of a builder that are fused with its work.
#[derive(Clone, Copy, Debug)]
pub struct Settings<'a> {
    pub addend: Option<View<'a>>,
    pub bias: Option<View<'a>>,
    pub activation: Option<Activation>,
    pub rounding: Option<Rounding>,
    pub seed: Option<View<'a>>,
}

impl Settings<'_> {
    pub const NONE: Self = Self { addend: None, bias: None, activation: None, rounding: None, seed: None };

    #[inline(always)]
    pub fn are_none(&self) -> bool {
        matches!(
            self,
            Self { addend: None, bias: None, activation: None, rounding: None | Some(Rounding::Nearest), seed: None }
        )
    }

    /// The counters for stochastic rounding, if that is asked for.
    fn dither(&self) -> Result<Option<Dither>, Error> {
        let Some(view) = &self.seed else {
            return Ok(if let Some(Rounding::Stochastic { seed }) = self.rounding {
                Some(Dither::new(seed))
            } else {
                None
            });
        };
        require!(
            self.rounding != Some(Rounding::Nearest),
            InvalidArgument,
            "`.seed()` has no meaning with `Rounding::Nearest`; leave one of them out"
        );
        let [rows, cols] = view.operand.shape();
        require!(
            [rows, cols] == [1, 1] && view.is_single(),
            Mismatch,
            "the seed is {}{rows}×{cols}; give a view of one `u64`, with `Layout::row_major(1, 1)`",
            if view.is_single() { "" } else { "a batch of " }
        );
        Ok(Some(Dither::stored(view.operand.address)))
    }
}

/// What a builder holds, with its types erased.
pub struct Request<'b, 'a> {
    /// The precision of a product, or `None` for a sum.
    pub product: Option<Precision>,
    /// A and B. Where a sum has no B, beta applies to C.
    pub inputs: [Option<&'b View<'a>>; 2],
    pub c: &'b View<'a>,
    pub alpha: Factor,
    pub beta: Factor,
    pub settings: &'b Settings<'a>,
}

/// A checked and normalised call. Making one is the only way to a device, so a device can trust its addresses.
pub struct Call<'a> {
    /// What to compute, unless there is nothing.
    pub(crate) problem: Option<Problem<'a>>,
    /// For each of [`NAMES`], the stream that owns it if it is a `GpuBuffer`'s.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) streams: [Option<StreamId>; 8],
}

impl Request<'_, '_> {
    /// Checks the request, and hands the call to `then`.
    pub fn check<R>(&self, then: impl FnOnce(&Call<'_>) -> Result<R, Error>) -> Result<R, Error> {
        self.c.check_writable()?;
        let Settings { ref addend, ref bias, activation, ref seed, .. } = *self.settings;
        let views = [self.inputs[0], self.inputs[1], addend.as_ref(), bias.as_ref(), Some(self.c)];
        let mut lists = [const { Vec::new() }; 5];
        for (list, members) in lists.iter_mut().zip(views).filter_map(|(list, view)| Some((list, view?.members?))) {
            *list = members::addresses(members)?;
        }
        let operand = |role: usize| views[role].map(|view| members::operand(view, &lists[role]));
        let c = members::operand(self.c, &lists[4]);
        require!(
            activation.is_none() || !c.element.is_complex(),
            InvalidArgument,
            "an activation has no meaning for {}; leave it out, or use a real type",
            c.element
        );

        let entries = c.batch.entries();
        let (alpha, beta) = (self.alpha.weight("alphas", entries)?, self.beta.weight("betas", entries)?);
        let term = |weight, input: Option<_>| input.map(|input| Term { weight, input });
        let (source, beta) = match (operand(0), operand(1)) {
            (Some(a), Some(b)) if self.product.is_some() => {
                (Source::Product { alpha, a, b, permits_tf32: self.product == Some(Precision::Tf32) }, beta)
            }
            (a, b @ Some(_)) => (Source::Sum([term(alpha, a), term(beta, b)]), Weight::ZERO),
            (a, None) => (Source::Sum([term(alpha, a), None]), beta),
        };
        let dither = self.settings.dither()?.filter(|_| c.element.size() == 2);
        let fusion = Fusion { addend: operand(2), bias: operand(3), activation, dither };
        let mut problem = Problem { source, beta, c, fusion };
        // A list of no views has no shape to disagree with.
        if !views.into_iter().flatten().any(|view| view.members.is_some_and(<[_]>::is_empty)) {
            check_shapes(&problem)?;
            problem.fusion.bias.iter_mut().try_for_each(|bias| repeat(bias, c.shape()))?;
        }
        let [a, b, addend, bias, c] = views.map(|view| view?.stream);
        let seed = seed.as_ref().and_then(|seed| seed.stream);
        then(&Call::new(problem, [a, b, addend, bias, c, self.alpha.stream(), self.beta.stream(), seed])?)
    }
}

impl<'a> Call<'a> {
    /// Checks the batches and the size of `problem`, whose shapes agree.
    fn new(problem: Problem<'a>, streams: [Option<StreamId>; 8]) -> Result<Self, Error> {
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
    NAMES.into_iter().zip(problem.roles()).take(4).filter_map(|(name, input)| Some((name, input?)))
}

/// Gives a row or a column of `bias` the shape of C.
fn repeat(bias: &mut Operand<'_>, [m, n]: [u64; 2]) -> Result<(), Error> {
    let [rows, cols] = bias.shape();
    require!(
        [rows, cols] == [1, n] || [rows, cols] == [m, 1],
        Mismatch,
        "the bias is {rows}×{cols} but C is {m}×{n}; make it 1×{n} or {m}×1, or pass a whole matrix to `.addend()`"
    );
    for (axis, len) in [(&mut bias.rows, m), (&mut bias.cols, n)].into_iter().filter(|(axis, len)| axis.len != *len) {
        *axis = Axis { len, stride: 0 };
    }
    Ok(())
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
    }
    let first_term = if problem.depth().is_some() { 2 } else { 0 };
    for (name, input) in (first_term..3).filter_map(|role| Some((NAMES[role], problem.roles()[role]?))) {
        let [rows, cols] = input.shape();
        require!(
            [rows, cols] == [m, n],
            Mismatch,
            "{name} is {rows}×{cols} but C is {m}×{n}; a sum needs equal shapes, so is a `.t()` missing?"
        );
    }
    Ok(())
}
