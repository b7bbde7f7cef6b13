//! Runs a problem in host memory on the GPU, by way of scratch.
//!
//! An operand with no gaps is copied as it is. Any other is packed by the CPU's GEAM first, and C unpacked afterwards,
//! because the gaps may be another thread's.

use std::ptr;

use oxgemm_core::c64;
use oxgemm_core::problem::{Axis, Batch, Operand, Problem, Source, Term};

use super::stream::Queue;
use crate::error::{Error, error, try_filled};
use crate::normalise::normalise;
use crate::{Cpu, ErrorKind};

/// Each operand starts at a multiple of this many bytes, as scratch itself does.
const ALIGNMENT: u64 = 256;

/// Where the operands of a problem go in one block of scratch.
pub struct Staging<'a> {
    problem: Problem<'a>,
    /// The inputs, and then C.
    transfers: Vec<Transfer<'a>>,
    bytes: u64,
}

/// One operand's way between the host and scratch.
struct Transfer<'a> {
    host: Operand<'a>,
    /// The same values in a block of `bytes` at address zero.
    block: Operand<'a>,
    bytes: u64,
    /// The block's address in host memory, if the operand is one already.
    in_place: Option<u64>,
    /// The block's offset in scratch.
    at: u64,
}

impl<'a> Transfer<'a> {
    /// `None` if the block would be larger than any memory.
    fn new(host: Operand<'a>, at: u64) -> Option<Self> {
        let size = u64::from(host.element.size());
        if is_dense(&host) {
            let reach = host.reach();
            let start = host.address_at(reach.low as i64);
            let block = Operand { address: host.address.wrapping_sub(start), ..host };
            return Some(Self {
                host,
                block,
                bytes: (reach.high - reach.low + 1) as u64 * size,
                in_place: Some(start),
                at,
            });
        }

        // Lines are padded to 16 bytes, for the fast kernels, unless they are so short that it would cost too much.
        let mut block = Operand { address: 0, ..host.in_memory_order() };
        let mut elements = 1u64;
        let mut lay_out = |axis: Axis| {
            let stride = if axis.stride == 0 { 0 } else { elements as i64 };
            elements = elements.checked_mul(if axis.stride == 0 { 1 } else { axis.len })?;
            elements = elements.checked_next_multiple_of(if elements >= 16 { 16 / size } else { 1 })?;
            Some(Axis { stride, ..axis })
        };
        (block.cols, block.rows) = (lay_out(block.cols)?, lay_out(block.rows)?);
        if host.batch != Batch::SINGLE {
            block.batch = Batch::strided(lay_out(Axis { len: host.batch.entries(), stride: 1 })?);
        }
        let block = if host.is_column_major() { block.transposed() } else { block };
        Some(Self { host, block, bytes: elements.checked_mul(size)?, in_place: None, at })
    }

    fn block_at(&self, start: u64) -> Operand<'a> {
        Operand { address: start.wrapping_add(self.block.address), ..self.block }
    }

    /// Host memory to pack the block in, or nothing if it needs none.
    fn packing_room(&self) -> Result<Vec<u128>, Error> {
        try_filled(self.in_place.map_or(self.bytes.div_ceil(16) as usize, |_| 0), "to pack a strided operand")
    }

    /// # Safety
    /// The host's operand must be readable, and `scratch` the staging's own.
    unsafe fn upload(&self, queue: &Queue<'_>, scratch: u64) -> Result<(), Error> {
        let mut room = self.packing_room()?;
        let start = self.in_place.unwrap_or(room.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: the caller's, and the block is `bytes` long wherever it lies.
        unsafe {
            if self.in_place.is_none() {
                copy(self.host, self.block_at(start));
            }
            queue.upload(scratch + self.at, ptr::with_exposed_provenance(start as usize), self.bytes as usize)
        }
    }

    /// # Safety
    /// The host's operand must be writable, and `scratch` the staging's own.
    unsafe fn download(&self, queue: &Queue<'_>, scratch: u64) -> Result<(), Error> {
        let mut room = self.packing_room()?;
        let start = self.in_place.unwrap_or(room.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: as above.
        unsafe {
            // From here on C may have changed, so a failure must not pass for one that left it alone.
            queue
                .download(ptr::with_exposed_provenance_mut(start as usize), scratch + self.at, self.bytes as usize)
                .map_err(|why| Error::new(ErrorKind::Driver, format_args!("{why}")))?;
            if self.in_place.is_none() {
                copy(self.block_at(start), self.host);
            }
        }
        Ok(())
    }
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

/// Copies the stored values on the CPU, once for each place in `to`.
///
/// # Safety
/// The operands must have the same shape and entries, and be valid in host memory. `to` may repeat only by zero strides.
unsafe fn copy(mut from: Operand<'_>, mut to: Operand<'_>) {
    for (from, to) in [(&mut from.rows, &mut to.rows), (&mut from.cols, &mut to.cols)] {
        if to.stride == 0 {
            (*from, *to) = (Axis::UNIT, Axis::UNIT);
        }
    }
    (from.conjugate, to.conjugate) = (false, false);
    let source = Source::Sum([Some(Term { weight: c64::ONE, input: from }), None]);
    if let Some(problem) = normalise(Problem { source, beta: c64::ZERO, c: to }) {
        // SAFETY: the caller's.
        unsafe { Cpu::new().run(&problem) };
    }
}

impl<'a> Staging<'a> {
    pub fn new(problem: &Problem<'a>) -> Result<Self, Error> {
        let mut staging = Self { problem: *problem, transfers: Vec::with_capacity(3), bytes: 0 };
        for operand in problem.operands() {
            let transfer = Transfer::new(*operand, staging.bytes).filter(|transfer| transfer.bytes < 1 << 60);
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
        for (operand, transfer) in staged.operands_mut().zip(&self.transfers) {
            *operand = transfer.block_at(scratch + transfer.at);
        }
        staged
    }

    /// The inputs, and C if its old value counts.
    fn uploads(&self) -> &[Transfer<'a>] {
        &self.transfers[..self.transfers.len() - usize::from(self.problem.beta == c64::ZERO)]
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
