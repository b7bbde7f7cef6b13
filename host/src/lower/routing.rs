//! The checks of a product with lists of rows or a gate, in the words of its builder.

use oxgemm_core::epilogue::{Activation, PostOps};
use oxgemm_core::problem::{Operand, Problem, Role, Routing, RowList, ScalarArg};
use oxgemm_cpu::listed_rows;

use crate::error::{Error, error, require, try_filled};
use crate::view::erased::View;
use crate::view::storage::StreamId;

/// What a builder keeps of a list's view, whose memory its lifetime keeps borrowed.
#[derive(Clone, Copy, Debug)]
pub struct ListView {
    list: RowList,
    rows: u64,
    is_single: bool,
    stream: Option<StreamId>,
}

impl ListView {
    pub fn of(view: &View<'_>) -> Self {
        Self {
            list: RowList::of(&view.operand),
            rows: view.operand.rows.len,
            is_single: view.is_single(),
            stream: view.stream,
        }
    }
}

/// A builder's lists.
#[derive(Clone, Copy, Debug)]
pub struct ListViews {
    pub ends: Option<ListView>,
    pub gather: Option<ListView>,
    pub scatter: Option<ListView>,
    /// Whether they are known to be in host memory, so that their numbers are checked too.
    pub is_on_host: bool,
}

impl ListViews {
    pub const NONE: Self = Self { ends: None, gather: None, scatter: None, is_on_host: false };

    #[inline(always)]
    pub fn are_none(&self) -> bool {
        matches!(self, Self { ends: None, gather: None, scatter: None, .. })
    }

    /// Those that there are, each with the setting that it was given to.
    fn named(&self) -> impl Iterator<Item = (&'static str, &ListView)> {
        let all = [("`.groups()`", &self.ends), ("`.gather()`", &self.gather), ("`.scatter()`", &self.scatter)];
        all.into_iter().filter_map(|(name, view)| Some((name, view.as_ref()?)))
    }

    /// The stream that owns each, with a name for it.
    pub fn streams(&self) -> impl Iterator<Item = (&'static str, Option<StreamId>)> {
        self.named().map(|(name, view)| (name, view.stream))
    }

    /// The lists, if each is one row.
    pub fn routing(&self) -> Result<Routing, Error> {
        for (name, &ListView { list, rows, is_single, .. }) in self.named() {
            require!(
                is_single && rows == 1,
                Mismatch,
                "the list for {name} is {}{rows}×{}; give one row, with `Layout::row_major(1, len)`",
                if is_single { "" } else { "a batch of " },
                list.axis.len
            );
        }
        let [ends, gather, scatter] = [self.ends, self.gather, self.scatter].map(|view| view.map(|view| view.list));
        Ok(Routing { ends, gather, scatter })
    }
}

/// Refuses the settings that have no meaning with a gate, or without one.
pub fn check_gate(problem: &Problem<'_>) -> Result<(), Error> {
    let PostOps { activation, gate, .. } = problem.post_ops;
    if gate.is_none() {
        require!(
            activation != Some(Activation::SwigluClamped),
            InvalidArgument,
            "`Activation::SwigluClamped` has no meaning without `.gated()`; add that, or take another activation"
        );
        return Ok(());
    }
    let element = problem.c.element;
    require!(!element.is_complex(), InvalidArgument, "a gate has no meaning for {element}; use a real type");
    require!(
        problem.addend.is_none(),
        InvalidArgument,
        "an addend has no meaning with a gate; leave out `.addend()` or `.gated()`"
    );
    require!(
        problem.beta == ScalarArg::ZERO,
        InvalidArgument,
        "a beta has no meaning with a gate, since it makes C an addend; leave out beta or `.gated()`"
    );
    Ok(())
}

/// Refuses a routed product of `a` and `b` whose rows or columns disagree, or are too many.
pub fn check_shapes(problem: &Problem<'_>, [a, b]: [&Operand<'_>; 2]) -> Result<(), Error> {
    let (Routing { ends, gather, scatter }, [rows, cols]) = (problem.routing, problem.c.shape());
    let (m, source) = gather.map_or((a.rows.len, "A has"), |list| (list.axis.len, "`.gather()` lists"));
    match scatter.map(|list| list.axis.len) {
        Some(len) => require!(len == m, Mismatch, "{source} {m} rows but `.scatter()` lists {len}; give both as many"),
        None => require!(rows == m, Mismatch, "{source} {m} rows but C has {rows}; give both as many"),
    }
    let width = b.cols.len;
    if problem.post_ops.gate.is_some() {
        require!(
            width == problem.extent()[2],
            Mismatch,
            "the product has {width} columns and C has {cols}, but a gate takes two for each of C's; make that twice as many"
        );
        let [bias_rows, bias_cols] = problem.bias.map_or([1, width], |bias| bias.shape());
        require!(
            [bias_rows, bias_cols] == [1, width],
            Mismatch,
            "the bias is {bias_rows}×{bias_cols}, but it is added before the gate; make it 1×{width}"
        );
    } else {
        require!(
            width == cols,
            Mismatch,
            "the product has {width} columns but C has {cols}; is a `.t()` or `.gated()` missing?"
        );
    }
    require!(a.rows.len > 0 || m == 0, OutOfBounds, "A has no rows to gather");
    let longest = m.max(width).max(ends.map_or(0, |list| list.axis.len));
    require!(
        longest <= Routing::MOST_LEN,
        TooLarge,
        "a product with lists or a gate may have 2³⁰ rows, columns or groups, not {longest}; work in smaller parts"
    );
    Ok(())
}

/// Refuses the operands whose entries do not go with so many `groups`. B may be a layer's weights.
pub fn check_entries(problem: &Problem<'_>, groups: u64, is_linear: bool) -> Result<(), Error> {
    for (role, own) in problem.operands().map(|(role, operand)| (role, operand.batch.entries())) {
        if matches!(role, Role::B | Role::BScales | Role::Bias) {
            let name: &dyn std::fmt::Display =
                if role == Role::B && is_linear { &"the batch of weights" } else { &role };
            require!(
                own == groups || own == 1,
                Mismatch,
                "{name} has {own} batch entries but `.groups()` lists {groups} ends; give it one for each, or just one"
            );
        } else {
            require!(
                own == 1,
                Mismatch,
                "{role} has {own} batch entries, but with `.groups()` it is one matrix for all"
            );
        }
    }
    Ok(())
}

/// Refuses an end that falls, a row that does not exist, and a row of C that is listed twice.
///
/// # Safety
/// The lists must be in host memory, and have the lengths that [`check_shapes`] asks for.
pub unsafe fn check_lists(problem: &Problem<'_>, a: &Operand<'_>) -> Result<(), Error> {
    // SAFETY: the caller's.
    let numbers = |list: RowList, len: u64| unsafe { listed_rows(list, 0..len) }.map(u64::from).enumerate();
    let (Routing { ends, gather, scatter }, [_, m, _]) = (problem.routing, problem.extent());
    let mut used = if ends.is_some() { 0 } else { m };
    for (group, end) in ends.into_iter().flat_map(|list| numbers(list, list.axis.len)) {
        require!(
            end >= used,
            InvalidArgument,
            "end {group} of `.groups()` falls from {used} to {end}; list each group's end, not its length"
        );
        require!(
            end <= m,
            OutOfBounds,
            "end {group} of `.groups()` is {end}, but there are {m} rows; keep it in 0..={m}"
        );
        used = end;
    }
    let missing = |name: &str, place: usize, row: u64, role: Role, rows: u64| {
        error!(OutOfBounds, "number {place} of {name} is {row}, but {role} has {rows} rows; keep it in 0..{rows}")
    };
    if let Some((place, row)) = gather.and_then(|list| numbers(list, used).find(|&(_, row)| row >= a.rows.len)) {
        return Err(missing("`.gather()`", place, row, Role::A, a.rows.len));
    }
    let (Some(scatter), rows) = (scatter, problem.c.rows.len) else { return Ok(()) };
    let mut is_taken: Vec<u64> = try_filled(rows.min(1 << 32).div_ceil(64) as usize, "to check a list of rows")?;
    for (place, row) in numbers(scatter, used) {
        if row >= rows {
            return Err(missing("`.scatter()`", place, row, Role::C, rows));
        }
        let (word, bit) = (&mut is_taken[row as usize / 64], 1 << (row % 64));
        require!(
            *word & bit == 0,
            InvalidArgument,
            "number {place} of `.scatter()` repeats row {row}; give each result a row of its own, and add them up after"
        );
        *word |= bit;
    }
    Ok(())
}
