//! One operand of a call on host views: the slices of it that the panels need, and its slots for them on the GPU.

use std::array::from_fn;

use oxgemm_core::problem::{Axis, Batch, Blocks, Operand, Trapezoid, dim};

use crate::backend::gpu::scratch_layout::{ALIGNMENT, packed};
use crate::backend::gpu::tiling::{Order, Panel, Tiling};

/// The most panels in flight, if they share slots. They keep the GPU busy while the host moves a large slice.
pub const PANELS_IN_FLIGHT: u64 = 4;

/// Some entries, rows and columns of an operand in host memory.
#[derive(Clone, Copy)]
pub struct HostSlice<'a> {
    pub host: Operand<'a>,
    pub start: [u64; 3],
    pub len: [u64; 3],
    /// The only elements of the whole operand that may be touched.
    pub trapezoid: Option<Trapezoid>,
}

impl<'a> HostSlice<'a> {
    /// Its layout on the GPU, from address zero, and the bytes that it takes. `None` if no memory could hold it.
    pub fn layout(&self) -> Option<(Operand<'a>, u64)> {
        let [entries, rows, cols] = self.len.map(|len| Axis { len, stride: 0 });
        let shape = Operand { rows, cols, batch: Batch::strided(entries), ..self.host };
        // With no gaps between short lines, dense ones are copied as one.
        packed(&shape, self.host.is_column_major(), 1)
    }
}

#[derive(Clone, Copy)]
pub struct StagedOperand<'a> {
    host: Operand<'a>,
    trapezoid: Option<Trapezoid>,
    /// The tiling's dimension for each of its entries, rows and columns.
    dims: [usize; 3],
    /// What its rows and columns stand for, if it holds scales.
    blocks: [Blocks; 2],
    /// Whether it changes along each. What a zero stride repeats is copied once.
    varies: [bool; 3],
    /// Whether its one slice is all of it, whatever the panel.
    is_whole: bool,
    pub slots: u64,
    slot_bytes: u64,
    /// The first slot's offset in scratch.
    pub at: u64,
}

impl<'a> StagedOperand<'a> {
    /// `host`, a normalised operand whose rows and columns go along these dimensions of `tiling`, with a few slots.
    /// Only what any `trapezoid` has of it is moved.
    pub fn new(
        host: Operand<'a>,
        trapezoid: Option<Trapezoid>,
        [rows, cols]: [usize; 2],
        blocks: [Blocks; 2],
        tiling: &Tiling,
    ) -> Self {
        let varies_along = |axis: Axis| axis.stride != 0 || trapezoid.is_some();
        let varies = [host.batch.entries() > 1, varies_along(host.rows), varies_along(host.cols)];
        let mut operand = Self {
            host,
            trapezoid,
            dims: [dim::BATCH, rows, cols],
            blocks,
            varies,
            is_whole: false,
            slots: 0,
            slot_bytes: 0,
            at: 0,
        };
        // A later panel can reach into a block more than the first.
        let mut largest = operand.slice(&tiling.panel(0));
        for (axis, (dim, all)) in [(rows, host.rows.len), (cols, host.cols.len)].into_iter().enumerate() {
            largest.len[1 + axis] =
                blocks[axis].most_in(tiling.panel_len[dim]).min(if varies[1 + axis] { all } else { 1 });
        }
        let bytes = largest.layout().map(|(_, bytes)| bytes.next_multiple_of(ALIGNMENT));
        operand.slot_bytes = bytes.unwrap_or(u64::MAX);
        // One that changes with every panel needs a slot for each in flight.
        let innermost = tiling.counts().iter().rposition(|&count| count > 1);
        let wanted = if innermost.is_some_and(|along| operand.follows(along)) { PANELS_IN_FLIGHT } else { 2 };
        operand.slots = wanted.min(operand.slices_from(0, tiling));
        operand
    }

    /// All of `host`, for a tiling of one panel.
    pub fn whole(host: Operand<'a>, trapezoid: Option<Trapezoid>) -> Self {
        let extent = [host.batch.entries(), host.rows.len, host.cols.len, 1];
        let own = Tiling { extent, panel_len: extent, order: Order::RowMajor };
        Self { is_whole: true, ..Self::new(host, trapezoid, [dim::M, dim::N], [Blocks::SINGLES; 2], &own) }
    }

    /// The same, for what only the GPU's own stream reads and writes.
    pub fn in_one_slot(self) -> Self {
        Self { slots: 1, ..self }
    }

    /// The same, with a slot for every slice.
    pub fn all_resident(self, tiling: &Tiling) -> Self {
        Self { slots: self.slices_from(0, tiling), ..self }
    }

    fn follows(&self, along: usize) -> bool {
        (0..3).any(|own| self.varies[own] && self.dims[own] == along)
    }

    /// Its slices along the tiling's dimensions from `outermost` on.
    fn slices_from(&self, outermost: usize, tiling: &Tiling) -> u64 {
        (outermost..4).filter(|&along| self.follows(along)).map(|along| tiling.counts()[along]).product()
    }

    /// The dimensions along which the panels use the same slices again, outermost first.
    fn repeats(&self, tiling: &Tiling) -> impl Iterator<Item = usize> {
        (0..4).filter(move |&along| !self.follows(along) && tiling.counts()[along] > 1)
    }

    /// The bytes in all its slots.
    pub fn bytes(&self) -> u64 {
        self.slots.saturating_mul(self.slot_bytes)
    }

    /// Takes the slots that keep slices on the GPU until their next use, as far as `spare` bytes allow.
    pub fn keep_for_reuse(&mut self, tiling: &Tiling, spare: u64) {
        let most = self.slots + spare / self.slot_bytes;
        let slots = self.repeats(tiling).map(|along| self.slices_from(along, tiling)).find(|&slots| slots <= most);
        self.slots = self.slots.max(slots.unwrap_or(0));
    }

    /// About the bytes that cross to the GPU for it.
    pub fn traffic(&self, tiling: &Tiling) -> u64 {
        let lost = self.repeats(tiling).filter(|&along| self.slices_from(along, tiling) > self.slots);
        let lens = (0..3)
            .filter(|&own| self.varies[own])
            .map(|own| [self.host.batch.entries(), self.host.rows.len, self.host.cols.len][own]);
        lens.chain(lost.map(|along| tiling.counts()[along])).fold(self.host.element.size().into(), u64::saturating_mul)
    }

    /// The number of the slice that `panel` needs. It goes in slot `number % slots`.
    pub fn number(&self, tiling: &Tiling, panel: &Panel) -> u64 {
        let followed = (0..4).filter(|&along| self.follows(along));
        followed.fold(0, |number, along| number * tiling.counts()[along] + panel.place[along])
    }

    /// That slot's offset in scratch.
    pub fn offset(&self, tiling: &Tiling, panel: &Panel) -> u64 {
        self.at + self.number(tiling, panel) % self.slots * self.slot_bytes
    }

    fn in_blocks(&self, panel: &Panel) -> Panel {
        if self.is_whole {
            return Panel { len: [self.host.batch.entries(), self.host.rows.len, self.host.cols.len, 1], ..*panel };
        }
        panel.in_blocks([self.dims[1], self.dims[2]], self.blocks)
    }

    /// What `panel` needs of it.
    pub fn slice(&self, panel: &Panel) -> HostSlice<'a> {
        let panel = self.in_blocks(panel);
        let own = |all: [u64; 4], repeated| from_fn(|i| if self.varies[i] { all[self.dims[i]] } else { repeated });
        HostSlice {
            host: Operand { conjugate: false, ..self.host },
            start: own(panel.start, 0),
            len: own(panel.len, 1),
            trapezoid: self.trapezoid,
        }
    }

    /// The operand that stands for it in `panel`, with scratch at that address.
    pub fn on_gpu(&self, tiling: &Tiling, panel: &Panel, scratch: u64) -> Operand<'a> {
        let (mut operand, _) = self.slice(panel).layout().expect("no slice is larger than a slot");
        [operand.rows.len, operand.cols.len] = [1, 2].map(|own| self.in_blocks(panel).len[self.dims[own]]);
        Operand { address: scratch + self.offset(tiling, panel), conjugate: self.host.conjugate, ..operand }
    }
}
