//! Brings a call's listed offsets to the GPU without waiting for it.

use std::ffi::c_void;
use std::ptr;

use cust::sys::{CUuserObject_flags, CUuserObjectRetain_flags};
use oxgemm_core::batch::{List, Offsets};
use oxgemm_core::problem::{Batch, Problem};

use super::driver::call;
use super::stream::{Queue, Scratch};
use crate::error::{Error, try_filled};

/// The lists of a problem's operands, in bytes, one after another in scratch.
pub struct Lists<'a> {
    /// The offsets of each role that the host holds, each with its unit.
    lists: [(&'a [usize], u32); 5],
    scratch: Option<Scratch<'a>>,
}

impl<'a> Lists<'a> {
    /// Queues the copy, which does not need the caller's slices afterwards.
    pub fn upload(queue: &'a Queue<'a>, problem: &Problem<'a>) -> Result<Self, Error> {
        let lists = problem.roles().map(|operand| match operand.and_then(|operand| operand.batch.list) {
            Some(List { offsets: Offsets::OnHost(offsets, unit), .. }) => (offsets, unit),
            _ => (&[][..], 0),
        });
        let len = lists.iter().map(|(list, _)| list.len()).sum();
        if len == 0 {
            return Ok(Self { lists, scratch: None });
        }
        let mut offsets: Vec<u64> = try_filled(len, "for a copy of the offsets")?;
        offsets.clear();
        for (list, unit) in lists {
            offsets.extend(list.iter().map(|&offset| (offset as u64).wrapping_mul(unit.into())));
        }

        let scratch = queue.scratch(size_of_val(&offsets[..]))?;
        // SAFETY: the scratch is that long.
        unsafe { copy_and_drop(queue, offsets, scratch.address) }?;
        Ok(Self { lists, scratch: Some(scratch) })
    }

    /// The address on the GPU of the list of `batch`, one of the problem's, or zero if it has none.
    pub fn address_of(&self, batch: &Batch<'_>) -> u64 {
        match (batch.list.map(|list| list.offsets), &self.scratch) {
            (Some(Offsets::OnGpu { address, .. }), _) => address,
            (Some(Offsets::OnHost(list, unit)), Some(scratch)) => {
                let earlier = self.lists.iter().take_while(|other| !(ptr::eq(other.0, list) && other.1 == unit));
                scratch.address + earlier.map(|other| 8 * other.0.len() as u64).sum::<u64>()
            }
            _ => 0,
        }
    }
}

/// Queues a copy of `offsets`, and has the driver drop them once that is done or, in a capture, once the graph is destroyed.
///
/// # Safety
/// They must fit at address `to`.
unsafe fn copy_and_drop(queue: &Queue<'_>, offsets: Vec<u64>, to: u64) -> Result<(), Error> {
    /// # Safety
    /// `offsets` must be the box below, and this the only call for it.
    unsafe extern "C" fn release(offsets: *mut c_void) {
        // SAFETY: the caller's.
        drop(unsafe { Box::from_raw(offsets.cast::<Vec<u64>>()) });
    }

    let (stream, capture) = (queue.stream.raw(), queue.capture()?);
    let (from, bytes) = (offsets.as_ptr().cast(), size_of_val(&offsets[..]));
    let offsets = Box::into_raw(Box::new(offsets)).cast();
    // SAFETY: the caller's. On every path `release` is called once, when no copy can read the offsets any more.
    unsafe {
        let copy = || call!(cuMemcpyHtoDAsync_v2(to, from, bytes, stream));
        let Some(graph) = capture else {
            return copy().and_then(|()| call!(cuLaunchHostFunc(stream, Some(release), offsets))).inspect_err(|_| {
                // If this fails too the context is lost, and no copy runs.
                drop(queue.synchronize());
                release(offsets);
            });
        };
        let (mut object, unsynchronised) = (ptr::null_mut(), CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
        call!(cuUserObjectCreate(&mut object, offsets, Some(release), 1, unsynchronised as u32))
            .inspect_err(|_| release(offsets))?;
        call!(cuGraphRetainUserObject(graph, object, 1, CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32))
            .inspect_err(|_| drop(call!(cuUserObjectRelease(object, 1))))?;
        copy()
    }
}
