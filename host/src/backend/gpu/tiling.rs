//! Cuts a problem into panels, for work whose copies must fit in a given memory.

use std::array::from_fn;

use oxgemm_core::problem::{Axis, Blocks, Operand, Problem, Role, ScalarArg, dim};

/// The order in which the panels of one entry of C are taken. Entries go outside that, and k inside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
    /// A block that grows from C's corner, which needs the inputs latest.
    Shells,
}

/// A problem's length along each [`dim`], and that of every panel but the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    pub extent: [u64; 4],
    pub panel_len: [u64; 4],
    pub order: Order,
}

/// One cell of a [`Tiling`].
#[derive(Clone, Copy, Debug)]
pub struct Panel {
    /// Its position along each dimension, counted in panels.
    pub place: [u64; 4],
    pub start: [u64; 4],
    pub len: [u64; 4],
}

/// Cell `number` of so many `rows` and `cols`. A block of them grows by a line along whichever side it has less of.
fn shell_cell([rows, cols]: [u64; 2], number: u64) -> [u64; 2] {
    let [mut high, mut wide] = [1, 0];
    loop {
        let (along, widens) = (number - high * wide, wide * rows < high * cols || high == rows);
        match widens {
            true if along < high => return [along, wide],
            true => wide += 1,
            false if along < wide => return [high, along],
            false => high += 1,
        }
    }
}

impl Tiling {
    /// All of `problem` as one panel.
    pub fn whole(problem: &Problem<'_>, order: Order) -> Self {
        let [entries, rows, cols] = problem.extent();
        let extent = [entries, rows, cols, problem.depth().unwrap_or(1)];
        Self { extent, panel_len: extent, order }
    }

    /// Halves the panels along a dimension, where they must be longer than `multiple`, to a multiple of that.
    pub fn halve(&mut self, dim: usize, multiple: u64) {
        self.panel_len[dim] = self.panel_len[dim].div_ceil(2).next_multiple_of(multiple);
    }

    /// The panels along each dimension.
    pub fn counts(&self) -> [u64; 4] {
        from_fn(|dim| self.extent[dim].div_ceil(self.panel_len[dim]))
    }

    /// The panels in all.
    pub fn count(&self) -> u64 {
        self.counts().iter().product()
    }

    /// Whether `panel` has the last values of k, and so completes its part of C.
    pub fn is_last_along_k(&self, panel: &Panel) -> bool {
        panel.start[dim::K] + panel.len[dim::K] == self.extent[dim::K]
    }

    /// Panel number `number`.
    pub fn panel(&self, number: u64) -> Panel {
        let [_, down, across, deep] = self.counts();
        let cell = number / deep % (down * across);
        let [row, col] = match self.order {
            Order::RowMajor => [cell / across, cell % across],
            Order::ColumnMajor => [cell % down, cell / down],
            Order::Shells => shell_cell([down, across], cell),
        };
        self.panel_at([number / deep / (down * across), row, col, number % deep])
    }

    /// Every panel, in order.
    pub fn panels(self) -> impl Iterator<Item = Panel> {
        (0..self.count()).map(move |number| self.panel(number))
    }

    /// A panel of each kind: the first and last along every dimension, and along k the second, which accumulates.
    pub fn distinct_panels(self) -> impl Iterator<Item = Panel> {
        let last = self.counts().map(|count| count - 1);
        let corner = move |number: u64| from_fn(|dim| if number >> dim & 1 == 1 { last[dim] } else { 0 });
        let mut places: Vec<[u64; 4]> =
            (0..16).map(corner).flat_map(|at @ [e, i, j, l]| [at, [e, i, j, l.min(1)]]).collect();
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(move |place| self.panel_at(place))
    }

    fn panel_at(&self, place: [u64; 4]) -> Panel {
        let start: [u64; 4] = from_fn(|dim| place[dim] * self.panel_len[dim]);
        Panel { place, start, len: from_fn(|dim| self.panel_len[dim].min(self.extent[dim] - start[dim])) }
    }
}

impl Panel {
    /// The same panel, counted in the `blocks` that it reaches into along two of its `dims`.
    pub fn in_blocks(mut self, dims: [usize; 2], blocks: [Blocks; 2]) -> Self {
        for (dim, blocks) in dims.into_iter().zip(blocks).filter(|(_, blocks)| *blocks != Blocks::SINGLES) {
            let [first, last] = [0, self.len[dim] - 1].map(|within| blocks.block_of(self.start[dim] + within));
            (self.start[dim], self.len[dim]) = (first, last - first + 1);
        }
        self
    }

    /// The part of `operand` in this panel, where its rows and columns go along those `dims`.
    ///
    /// An axis of length one serves every panel. Entries that are not evenly spaced are all kept.
    pub fn narrow<'a>(&self, mut operand: Operand<'a>, dims: [usize; 2]) -> Operand<'a> {
        let entries = operand.batch.stride().map(|_| (&mut operand.batch.axes[0], dim::BATCH));
        let (axes, mut skipped) = ([(&mut operand.rows, dims[0]), (&mut operand.cols, dims[1])], 0);
        for (Axis { len, stride }, dim) in axes.into_iter().chain(entries).filter(|(axis, _)| axis.len > 1) {
            (*len, skipped) = (self.len[dim], skipped + self.start[dim] as i64 * *stride);
        }
        Operand { address: operand.address_at(skipped), ..operand }
    }

    /// The part of `problem` in this panel. A routed one is never cut, since only the GPU may know where its rows go.
    pub fn cut<'a>(&self, problem: &Problem<'a>) -> Problem<'a> {
        let mut part = *problem;
        if problem.is_routed() {
            return part;
        }
        for (role, operand) in part.operands_mut() {
            *operand = self.in_blocks(problem.dims(role), problem.blocks(role)).narrow(*operand, problem.dims(role));
        }
        for (scales, role) in part.scales.iter_mut().zip([Role::AScales, Role::BScales]) {
            let blocks = scales.iter_mut().flat_map(|scales| &mut scales.blocks);
            blocks.zip(problem.dims(role)).for_each(|(blocks, dim)| *blocks = blocks.starting_at(self.start[dim]));
        }
        for scalar in [&mut part.alpha, &mut part.beta] {
            if let ScalarArg::Stored { address, per_entry: true } = scalar {
                *address += self.start[dim::BATCH] * u64::from(problem.types().accumulator.size());
            }
        }
        part.triangle = part.triangle.map(|it| it.skip([self.start[dim::M], self.start[dim::N]]));
        part.post_ops.rng =
            part.post_ops.rng.map(|rng| rng.skip([dim::BATCH, dim::M, dim::N].map(|dim| self.start[dim])));
        part
    }
}
