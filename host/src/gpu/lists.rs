//! Brings a call's listed offsets to the GPU without waiting for it.

use std::ptr;

use oxgemm_core::batch::{List, Offsets};
use oxgemm_core::problem::{Batch, Problem};

use super::driver::pinned;
use super::driver::stream::{Queue, Scratch};
use crate::Error;

/// The lists of a problem's operands, in bytes, one after another in scratch.
pub struct Lists<'a> {
    /// The offsets of each role that the host holds, each with its unit.
    lists: [(&'a [usize], u32); 5],
    pub scratch: Scratch<'a>,
}

impl<'a> Lists<'a> {
    /// Queues the copy, which does not need the caller's slices afterwards.
    pub fn upload(queue: &'a Queue<'a>, problem: &Problem<'a>) -> Result<Self, Error> {
        let lists = problem.roles().map(|operand| match operand.and_then(|operand| operand.batch.list) {
            Some(List { offsets: Offsets::OnHost(offsets, unit), .. }) => (offsets, unit),
            _ => (&[][..], 0),
        });
        let len: usize = lists.iter().map(|(list, _)| list.len()).sum();
        let scratch = queue.scratch(len * size_of::<u64>())?;
        if len > 0 {
            let in_bytes =
                |(list, unit): (&'a [usize], u32)| list.iter().map(move |&it| (it as u64).wrapping_mul(unit.into()));
            // SAFETY: the scratch is that long.
            unsafe { pinned::upload(queue, scratch.address, lists.into_iter().flat_map(in_bytes), len) }?;
        }
        Ok(Self { lists, scratch })
    }

    /// The address on the GPU of the list of `batch`, one of the problem's, or zero if it has none.
    pub fn address_of(&self, batch: &Batch<'_>) -> u64 {
        match batch.list.map(|list| list.offsets) {
            Some(Offsets::OnGpu { address, .. }) => address,
            Some(Offsets::OnHost(list, unit)) => {
                let earlier = self.lists.iter().take_while(|other| !(ptr::eq(other.0, list) && other.1 == unit));
                self.scratch.address + earlier.map(|other| 8 * other.0.len() as u64).sum::<u64>()
            }
            None => 0,
        }
    }
}
