//! One operand of a call on host views: the panels that the steps need of it, and its slots for them on the GPU.

use std::array::from_fn;

use oxgemm_core::problem::{Axis, Batch, Operand};

use super::STEPS_UNDER_WAY;
use super::grid::{Grid, Step};
use crate::packing::{ALIGNMENT, packed_tightly};

/// Some entries, rows and columns of an operand in host memory.
#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub host: Operand<'a>,
    pub start: [u64; 3],
    pub len: [u64; 3],
}

impl<'a> Panel<'a> {
    /// Its layout on the GPU, from address zero, and the bytes that it takes. `None` if no memory could hold it.
    pub fn layout(&self) -> Option<(Operand<'a>, u64)> {
        let [entries, rows, cols] = self.len.map(|len| Axis { len, stride: 0 });
        let shape = Operand { rows, cols, batch: Batch::strided(entries), ..self.host };
        packed_tightly(&shape, self.host.is_column_major())
    }
}

#[derive(Clone, Copy)]
pub struct Cargo<'a> {
    host: Operand<'a>,
    /// The grid's axis for each of its entries, rows and columns.
    axes: [usize; 3],
    /// Whether it changes along each. What a zero stride repeats is copied once.
    varies: [bool; 3],
    pub slots: u64,
    slot_bytes: u64,
    /// The first slot's offset in scratch.
    pub at: u64,
}

impl<'a> Cargo<'a> {
    /// `host`, a normalised operand whose rows and columns go along these axes of `grid`, with a short ring of slots.
    pub fn new(host: Operand<'a>, [rows, cols]: [usize; 2], grid: &Grid) -> Self {
        let varies = [host.batch.entries() > 1, host.rows.stride != 0, host.cols.stride != 0];
        let mut cargo = Self { host, axes: [0, rows, cols], varies, slots: 0, slot_bytes: 0, at: 0 };
        let bytes = cargo.panel(&grid.step(0)).layout().map(|(_, bytes)| bytes.next_multiple_of(ALIGNMENT));
        cargo.slot_bytes = bytes.unwrap_or(u64::MAX);
        // One that changes with every step needs a slot for each that is under way.
        let innermost = grid.counts().iter().rposition(|&count| count > 1);
        let wanted = if innermost.is_some_and(|axis| cargo.follows(axis)) { STEPS_UNDER_WAY } else { 2 };
        cargo.slots = wanted.min(cargo.panels_from(0, grid));
        cargo
    }

    /// The same, for what only the GPU's own stream reads and writes.
    pub fn in_one_slot(self) -> Self {
        Self { slots: 1, ..self }
    }

    /// The same, with a slot for every panel.
    pub fn kept_whole(self, grid: &Grid) -> Self {
        Self { slots: self.panels_from(0, grid), ..self }
    }

    fn follows(&self, axis: usize) -> bool {
        (0..3).any(|own| self.varies[own] && self.axes[own] == axis)
    }

    /// Its panels along the grid's axes from `outermost` on.
    fn panels_from(&self, outermost: usize, grid: &Grid) -> u64 {
        (outermost..4).filter(|&axis| self.follows(axis)).map(|axis| grid.counts()[axis]).product()
    }

    /// The axes along which the steps use the same panels again, outermost first.
    fn repeats(&self, grid: &Grid) -> impl Iterator<Item = usize> {
        (0..4).filter(move |&axis| !self.follows(axis) && grid.counts()[axis] > 1)
    }

    /// The bytes in all its slots.
    pub fn bytes(&self) -> u64 {
        self.slots.saturating_mul(self.slot_bytes)
    }

    /// Takes the slots that keep panels on the GPU until their next use, as far as `spare` bytes allow.
    pub fn stay(&mut self, grid: &Grid, spare: u64) {
        let most = self.slots + spare / self.slot_bytes;
        let slots = self.repeats(grid).map(|axis| self.panels_from(axis, grid)).find(|&slots| slots <= most);
        self.slots = self.slots.max(slots.unwrap_or(0));
    }

    /// About the bytes that cross to the GPU for it.
    pub fn traffic(&self, grid: &Grid) -> u64 {
        let lost = self.repeats(grid).filter(|&axis| self.panels_from(axis, grid) > self.slots);
        let lens = (0..3).filter(|&own| self.varies[own]).map(|own| grid.extent[self.axes[own]]);
        lens.chain(lost.map(|axis| grid.counts()[axis])).fold(self.host.element.size().into(), u64::saturating_mul)
    }

    /// The number of the panel that `step` needs. It goes in slot `number % slots`.
    pub fn number(&self, grid: &Grid, step: &Step) -> u64 {
        let followed = (0..4).filter(|&axis| self.follows(axis));
        followed.fold(0, |number, axis| number * grid.counts()[axis] + step.place[axis])
    }

    /// That slot's offset in scratch.
    pub fn offset(&self, grid: &Grid, step: &Step) -> u64 {
        self.at + self.number(grid, step) % self.slots * self.slot_bytes
    }

    /// What `step` needs of it.
    pub fn panel(&self, step: &Step) -> Panel<'a> {
        let own = |along: [u64; 4], repeated| from_fn(|i| if self.varies[i] { along[self.axes[i]] } else { repeated });
        Panel { host: Operand { conjugate: false, ..self.host }, start: own(step.start, 0), len: own(step.len, 1) }
    }

    /// The operand that stands for it in `step`, with scratch at that address.
    pub fn on_gpu(&self, grid: &Grid, step: &Step, scratch: u64) -> Operand<'a> {
        let (mut operand, _) = self.panel(step).layout().expect("no panel is larger than the first");
        (operand.rows.len, operand.cols.len) = (step.len[self.axes[1]], step.len[self.axes[2]]);
        Operand { address: scratch + self.offset(grid, step), conjugate: self.host.conjugate, ..operand }
    }
}
