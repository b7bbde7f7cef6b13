//! The check: the last place where a user's mistake is handled.

use oxgemm_core::ElementType;
use oxgemm_core::epilogue::PostOps;
use oxgemm_core::problem::{Axis, Blocks, Operand, Operation, Problem, Role, Routing, Scales, Triangle, dim};
use oxgemm_core::weights::StoredWeights;

use super::normalise::normalise;
use super::routing::{self, ListViews};
use super::scalar::ScalarSetting;
use super::{triangle, weights};
use crate::error::{Error, require};
use crate::view::erased::View;
use crate::view::members;
use crate::view::scaled::BlockScales;
use crate::view::storage::StreamId;

/// The most multiply-adds in a call.
pub const MOST_WORK: u64 = 1 << 56;

/// What a builder holds, with its types erased. The fields are those of a [`Problem`].
pub struct Request<'b, 'a> {
    pub operation: Operation,
    pub a: Option<&'b View<'a>>,
    pub b: Option<&'b View<'a>>,
    pub scales: [Option<&'b BlockScales<'a>>; 2],
    /// Dense ones of X's type are an operand like any other.
    pub weights: Option<&'a StoredWeights>,
    pub addend: Option<&'b View<'a>>,
    pub bias: Option<&'b View<'a>>,
    pub c: &'b View<'a>,
    pub alpha: ScalarSetting,
    pub beta: ScalarSetting,
    pub post_ops: PostOps,
    /// The view that `post_ops` has a stored seed in.
    pub seed: Option<&'b View<'a>>,
    pub lists: Option<&'b ListViews>,
    pub triangle: Option<Triangle>,
}

/// A checked and normalised call. Making one is the only way to a device, so a device can trust its addresses.
pub struct Call<'a> {
    /// What to compute, unless there is nothing.
    pub(crate) problem: Option<Problem<'a>>,
    request: &'a Request<'a, 'a>,
}

impl<'a> Request<'_, 'a> {
    /// The view in each [`Role`].
    fn views(&self) -> [Option<&View<'a>>; Role::ALL.len()] {
        let [of_a, of_b] = self.scales.map(|scales| scales.map(|scales| &scales.view));
        [self.a, self.b, of_a, of_b, self.addend, self.bias, Some(self.c)]
    }

    /// Checks the request, and hands the call to `then`.
    pub fn check<R>(&self, then: impl FnOnce(&Call<'_>) -> Result<R, Error>) -> Result<R, Error> {
        self.c.check_writable()?;
        let (views, mut lists) = (self.views(), Role::ALL.map(|_| Vec::new()));
        for (list, members) in lists.iter_mut().zip(views).filter_map(|(list, view)| Some((list, view?.members?))) {
            *list = members::addresses(members)?;
        }
        let operand = |role: Role| views[role as usize].map(|view| members::operand(view, &lists[role as usize]));
        let (c, PostOps { activation, rng, .. }) = (members::operand(self.c, &lists[Role::C as usize]), self.post_ops);
        require!(
            activation.is_none() || !c.element.is_complex(),
            InvalidArgument,
            "an activation has no meaning for {}; leave it out, or use a real type",
            c.element
        );
        let scales = |input: usize, role: Role| {
            let blocks = self.scales[input]?.block.map(|len| Blocks::of(Blocks::WHOLE.len.min(len as u64)));
            Some(Scales { operand: operand(role)?, blocks })
        };
        let routing = self.lists.filter(|lists| !lists.are_none()).map_or(Ok(Routing::NONE), ListViews::routing)?;
        let groups = routing.ends.map(|ends| ends.axis.len);
        let mut problem = Problem {
            operation: self.operation,
            a: operand(Role::A),
            b: operand(Role::B),
            scales: [scales(0, Role::AScales), scales(1, Role::BScales)],
            weights: self
                .weights
                .filter(|_| views.iter().flatten().any(|it| it.operand.element == ElementType::Weight)),
            addend: operand(Role::Addend),
            bias: operand(Role::Bias),
            c,
            alpha: self.alpha.argument("alphas", c.batch.entries(), groups)?,
            beta: self.beta.argument("betas", c.batch.entries(), groups)?,
            post_ops: PostOps { rng: rng.filter(|_| c.element.is_half()), ..self.post_ops },
            routing,
            triangle: self.triangle.map(Into::into),
        };
        check_types(&problem)?;
        routing::check_gate(&problem)?;
        let is_empty_list = views.into_iter().flatten().any(|view| view.is_empty_list());
        if let (Operation::Quantize, [Some(scales), _]) = (self.operation, self.scales) {
            self.check_quantizing(scales, &problem)?;
        } else if let (Operation::Decode, Some(a), Some(list), false) =
            (self.operation, &problem.a, &problem.b, is_empty_list)
        {
            weights::check_decoding([a, list, &c])?;
            check_sizes(&problem)?;
            if self.has_host_weights() && c.elements() > 0 {
                // SAFETY: the list is where the weights are, and has been checked to be one row.
                unsafe { weights::check_rows(list, a.rows.len) }?;
            }
        } else if let (Some((_, a)), false) = (problem.triangular(), is_empty_list) {
            triangle::check_triangular([a, &c])?;
        } else if !is_empty_list {
            self.triangle.map_or(Ok(()), |_| triangle::check_output(&problem))?;
            if let (Some(_), Some([x, b])) = (self.weights, problem.factors()) {
                weights::check_linear(&problem, [x, b])?;
            }
            check_shapes(&problem)?;
            let shape = [c.rows.len, problem.extent()[2]];
            problem.bias.iter_mut().try_for_each(|bias| repeat(bias, shape))?;
        }
        groups.map_or(Ok(()), |groups| routing::check_entries(&problem, groups, self.weights.is_some()))?;
        check_sizes(&problem)?;
        if let Some(a) = problem.a.as_ref().filter(|_| self.has_host_lists() && !is_empty_list && c.cols.len > 0) {
            // SAFETY: they are in host memory, and their lengths have been checked.
            unsafe { routing::check_lists(&problem, a) }?;
        }
        then(&Call { problem: normalise(problem), request: self })
    }

    /// The view of its weights, if it has any.
    fn weights_view(&self) -> Option<&View<'a>> {
        self.weights.and(if self.operation == Operation::Decode { self.a } else { self.b })
    }

    fn has_host_lists(&self) -> bool {
        self.lists.is_some_and(|lists| lists.is_on_host && !lists.are_none())
    }

    fn has_host_weights(&self) -> bool {
        self.weights_view().is_some_and(|view| view.stream.is_none())
    }

    /// The checks of a `problem` that writes these `scales`, in the words of its builder.
    fn check_quantizing(&self, scales: &BlockScales<'_>, problem: &Problem<'_>) -> Result<(), Error> {
        scales.view.check_writable()?;
        let of = |role| problem.get(role).map_or(([0; 2], 0), |it| (it.shape(), it.batch.entries()));
        let [([rows, cols], x_entries), (_, scale_entries), ([m, n], entries)] =
            [Role::A, Role::AScales, Role::C].map(of);
        require!(
            [rows, cols] == [m, n] || self.c.is_empty_list() || self.a.is_some_and(View::is_empty_list),
            Mismatch,
            "x is {rows}×{cols} but the values are {m}×{n}; give both one shape, so is a `.t()` missing?"
        );
        require!(
            scale_entries == entries && [1, entries].contains(&x_entries),
            Mismatch,
            "x has {x_entries} batch entries, the values {entries} and the scales {scale_entries}; give all as many"
        );
        scales.check(self.c)
    }
}

impl Call<'_> {
    /// Whether it has weights that the CPU packed, which no other device takes.
    pub(crate) fn has_host_weights(&self) -> bool {
        self.request.has_host_weights()
    }

    /// Refuses the buffers of any stream but the one that it is to run on.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub(crate) fn check_stream(&self, own: StreamId) -> Result<(), Error> {
        let packer = self.request.weights_view().and_then(|view| view.stream).unwrap_or(own);
        require!(
            packer == own,
            InvalidArgument,
            "the weights were packed for {packer}, but the call runs on {own}; use the `Gpu` that packed them, or a clone"
        );
        let check = |name: &dyn std::fmt::Display, stream: Option<StreamId>| {
            let stream = stream.unwrap_or(own);
            require!(
                stream == own,
                InvalidArgument,
                "{name} is a buffer of {stream}, but the call runs on {own}; use the `Gpu` that made it, or a clone"
            );
            Ok(())
        };
        let Request { alpha, beta, seed, lists, .. } = self.request;
        for (role, view) in Role::ALL.into_iter().zip(self.request.views()) {
            check(&role, view.and_then(|view| view.stream))?;
        }
        for (name, stream) in lists.iter().flat_map(|lists| lists.streams()) {
            check(&format_args!("the list for {name}"), stream)?;
        }
        check(&"`alphas`", alpha.stream())?;
        check(&"`betas`", beta.stream())?;
        check(&"the seed", seed.and_then(|seed| seed.stream))
    }
}

fn check_types(problem: &Problem<'_>) -> Result<(), Error> {
    let Some([a, b]) = problem.factors().map(|inputs| inputs.map(|input| input.element)) else { return Ok(()) };
    require!(
        (a == ElementType::I8) == (b == ElementType::I8),
        InvalidArgument,
        "A holds {a} and B holds {b}, but FP8 and int8 do not mix; quantise both to `i8`, or both to FP8"
    );
    Ok(())
}

fn check_entries(problem: &Problem<'_>, entries: u64) -> Result<(), Error> {
    for (role, own) in problem.operands().map(|(role, operand)| (role, operand.batch.entries())) {
        require!(
            own == entries || own == 1,
            Mismatch,
            "{role} has {own} batch entries but C has {entries}; an input needs as many as C, or just one"
        );
    }
    Ok(())
}

fn check_sizes(problem: &Problem<'_>) -> Result<(), Error> {
    let ([entries, m, n], k) = (problem.extent(), problem.depth().unwrap_or(1));
    if problem.groups().is_none() {
        check_entries(problem, entries)?;
    }
    require!(
        problem.work() <= MOST_WORK,
        TooLarge,
        "{entries} × {m}×{n}×{k} is more than 2⁵⁶ multiply-adds, which would never finish; check the sizes"
    );
    Ok(())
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
    if let Some([a, b]) = problem.factors() {
        let ([a_rows, a_cols], [b_rows, b_cols]) = (a.shape(), b.shape());
        require!(
            a_cols == b_rows,
            Mismatch,
            "A is {a_rows}×{a_cols} and B is {b_rows}×{b_cols}, but A needs a column for each row of B; \
             is a `.t()` missing?"
        );
        if problem.is_routed() {
            routing::check_shapes(problem, [a, b])?;
        }
        require!(
            [a_rows, b_cols] == [m, n] || problem.is_routed(),
            Mismatch,
            "C is {m}×{n}, but A ({a_rows}×{a_cols}) times B ({b_rows}×{b_cols}) is {a_rows}×{b_cols}; \
             give C that shape"
        );
    }
    let is_like_c = |role| role != Role::Bias && problem.dims(role) == [dim::M, dim::N];
    for (role, input) in problem.operands().filter(|&(role, _)| is_like_c(role)) {
        let [rows, cols] = input.shape();
        require!(
            [rows, cols] == [m, n],
            Mismatch,
            "{role} is {rows}×{cols} but C is {m}×{n}; a sum needs equal shapes, so is a `.t()` missing?"
        );
    }
    Ok(())
}
