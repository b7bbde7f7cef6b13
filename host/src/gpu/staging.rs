//! Runs a problem in host memory on the GPU, by way of scratch.
//!
//! An operand with no gaps is copied as it is. Any other is packed by the CPU's GEAM first, and C unpacked afterwards,
//! because the gaps may be another thread's.

use std::ptr;

use oxgemm_core::problem::{Axis, Batch, Operand, Problem, Weight};

use super::stream::Queue;
use crate::error::{Error, error, try_filled};
use crate::normalise::normalise;
use crate::packing::{ALIGNMENT, packed};
use crate::{Cpu, ErrorKind};

/// Where the operands of a problem go in one block of scratch.
pub struct Staging<'a> {
    problem: Problem<'a>,
    /// The stored weights, the inputs, and then C.
    transfers: Vec<Transfer<'a>>,
    bytes: u64,
}

/// One operand's way between the host and scratch.
struct Transfer<'a> {
    host: OnHost<'a>,
    /// The operand within a block of `bytes` at address zero.
    block: Operand<'a>,
    bytes: u64,
    /// The block's offset in scratch.
    at: u64,
}

#[expect(clippy::large_enum_variant, reason = "there are only a few, and the large one is the slow path's")]
enum OnHost<'a> {
    /// The operand is one block already, from this address.
    Block(u64),
    /// Its distinct `elements` must be gathered into a `copy`.
    Scattered { elements: Operand<'a>, copy: Operand<'a> },
}

impl<'a> Transfer<'a> {
    /// `None` if the block would be larger than any memory.
    fn new(host: Operand<'a>, at: u64) -> Option<Self> {
        if is_dense(&host) {
            let reach = host.reach();
            let (start, bytes) = (
                host.address_at(reach.low as i64),
                (reach.high - reach.low + 1) as u64 * u64::from(host.element.size()),
            );
            let block = Operand { address: host.address.wrapping_sub(start), ..host };
            return Some(Self { host: OnHost::Block(start), block, bytes, at });
        }
        // What is repeated by a zero stride is copied once.
        let distinct = |axis: Axis| if axis.stride == 0 { Axis::UNIT } else { axis };
        let once = Operand { rows: distinct(host.rows), cols: distinct(host.cols), conjugate: false, ..host };
        let (copy, bytes) = packed(&once)?;
        let (rows, cols) = (Axis { len: host.rows.len, ..copy.rows }, Axis { len: host.cols.len, ..copy.cols });
        let block = Operand { rows, cols, conjugate: host.conjugate, ..copy };
        Some(Self { block, bytes, at, host: OnHost::Scattered { elements: once, copy } })
    }

    /// The block's address in host memory, and the room that it is packed in, which is empty if it needs none.
    fn host_block(&self) -> Result<(u64, Vec<u128>), Error> {
        if let OnHost::Block(start) = self.host {
            return Ok((start, Vec::new()));
        }
        let mut room: Vec<u128> = try_filled(self.bytes.div_ceil(16) as usize, "to pack a strided operand")?;
        Ok((room.as_mut_ptr().expose_provenance() as u64, room))
    }

    /// # Safety
    /// The host's operand must be readable, and `scratch` the staging's own.
    unsafe fn upload(&self, queue: &Queue<'_>, scratch: u64) -> Result<(), Error> {
        let (start, _room) = self.host_block()?;
        // SAFETY: the caller's, and the block is `bytes` long wherever it lies.
        unsafe {
            if let OnHost::Scattered { elements, copy } = self.host {
                copy_on_cpu(elements, Operand { address: start, ..copy });
            }
            queue.upload(scratch + self.at, ptr::with_exposed_provenance(start as usize), self.bytes as usize)
        }
    }

    /// # Safety
    /// The host's operand must be writable, and `scratch` the staging's own.
    unsafe fn download(&self, queue: &Queue<'_>, scratch: u64) -> Result<(), Error> {
        let (start, _room) = self.host_block()?;
        // SAFETY: as above.
        unsafe {
            // From here on C may have changed, so a failure must not pass for one that left it alone.
            queue
                .download(ptr::with_exposed_provenance_mut(start as usize), scratch + self.at, self.bytes as usize)
                .map_err(|why| Error::new(ErrorKind::Driver, format_args!("{why}")))?;
            if let OnHost::Scattered { elements, copy } = self.host {
                copy_on_cpu(Operand { address: start, ..copy }, elements);
            }
        }
        Ok(())
    }
}

/// The values of one of `problem`'s weights as a row, if they are stored.
fn stored<'a>(weight: &Weight, problem: &Problem<'a>) -> Option<Operand<'a>> {
    let Weight::Stored { address, per_entry } = *weight else { return None };
    let cols = if per_entry { Axis { len: problem.c.batch.entries(), stride: 1 } } else { Axis::UNIT };
    let element = problem.c.element.scalar();
    Some(Operand { address, element, rows: Axis::UNIT, cols, batch: Batch::SINGLE, conjugate: false })
}

/// Whether every element between the operand's first and last is its own.
fn is_dense(operand: &Operand<'_>) -> bool {
    let [first, second, third] = operand.batch.axes;
    let mut axes = [operand.rows, operand.cols, first, second, third];
    axes.sort_unstable_by_key(|axis| axis.stride.unsigned_abs());
    let covers = |span: u64, axis: &Axis| {
        (axis.stride.unsigned_abs() <= span).then(|| span + (axis.len - 1) * axis.stride.unsigned_abs())
    };
    operand.batch.list.is_none() && axes.iter().try_fold(1, covers).is_some()
}

/// # Safety
/// The operands must have the same shape and entries, and be valid in host memory. `to` must not overlap anything.
unsafe fn copy_on_cpu(from: Operand<'_>, to: Operand<'_>) {
    if let Some(problem) = normalise(Problem::copy(from, to)) {
        // SAFETY: the caller's.
        unsafe { Cpu::new().run(&problem) };
    }
}

impl<'a> Staging<'a> {
    pub fn new(problem: &Problem<'a>) -> Result<Self, Error> {
        let mut staging = Self { problem: *problem, transfers: Vec::with_capacity(3), bytes: 0 };
        let mut weighted = *problem;
        let weights = weighted.weights_mut().filter_map(|weight| stored(weight, problem));
        for operand in weights.chain(problem.operands().copied()) {
            let transfer = Transfer::new(operand, staging.bytes).filter(|transfer| transfer.bytes < 1 << 60);
            let transfer = transfer.ok_or_else(|| {
                error!(OutOfMemory, "{} elements are too many to copy to a GPU; use `Cpu`", operand.elements())
            })?;
            staging.bytes += transfer.bytes.next_multiple_of(ALIGNMENT);
            staging.transfers.push(transfer);
        }
        Ok(staging)
    }

    /// The problem as the GPU sees it, with scratch at `scratch`.
    pub fn problem_at(&self, scratch: u64) -> Problem<'a> {
        let mut staged = self.problem;
        let mut transfers = self.transfers.iter();
        for weight in staged.weights_mut() {
            if let Weight::Stored { address, .. } = weight {
                *address = scratch + transfers.next().map_or(0, |transfer| transfer.at);
            }
        }
        for (operand, transfer) in staged.operands_mut().zip(transfers) {
            *operand =
                Operand { address: (scratch + transfer.at).wrapping_add(transfer.block.address), ..transfer.block };
        }
        staged
    }

    /// The weights, the inputs, and C if its old value counts.
    fn uploads(&self) -> &[Transfer<'a>] {
        &self.transfers[..self.transfers.len() - usize::from(self.problem.beta == Weight::ZERO)]
    }

    fn result(&self) -> &Transfer<'a> {
        &self.transfers[self.transfers.len() - 1]
    }

    /// The bytes that go to the GPU, and those that come back.
    pub fn traffic(&self) -> (u64, u64) {
        (self.uploads().iter().map(|transfer| transfer.bytes).sum(), self.result().bytes)
    }

    /// Copies the operands there, has `compute` queue the staged problem, and copies C back.
    ///
    /// # Safety
    /// The problem's operands must be valid in host memory, and the stream must not be capturing.
    pub unsafe fn run(
        &self,
        queue: &Queue<'_>,
        compute: impl FnOnce(&Problem<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let scratch = queue.scratch(self.bytes as usize)?;
        // SAFETY: the caller's.
        unsafe {
            self.uploads().iter().try_for_each(|transfer| transfer.upload(queue, scratch.address))?;
            compute(&self.problem_at(scratch.address))?;
            self.result().download(queue, scratch.address)
        }
    }
}
