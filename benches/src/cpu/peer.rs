//! What the CPU's peers have in common.

use std::hint::black_box;

use oxgemm::Element;
use oxgemm_core::ElementType;
use rayon::prelude::*;

use crate::shapes::{BenchShape, Operation, Routine};
use crate::workload::Workload;

/// Another library.
pub trait Peer: Sync {
    fn name(&self) -> &'static str;

    fn supports(&self, operation: Operation, element: ElementType) -> bool;

    /// Whether it also has each [`Routine`].
    fn has_routines(&self) -> bool;

    /// Whether a call says how many threads to use. If not, the library decides.
    fn takes_threads(&self) -> bool;

    /// Computes one entry.
    ///
    /// # Safety
    /// The call must be one that it supports, on valid memory.
    unsafe fn run(&self, call: &Call);
}

/// The rows and columns of A, B and C, and their strides.
pub fn lines(shape: &BenchShape) -> [([usize; 2], [isize; 2]); 3] {
    [0, 1, 2].map(|operand| {
        let [rows, cols] = shape.dimensions()[operand];
        ([rows, cols], if shape.is_transposed(operand) { [1, rows as isize] } else { [cols as isize, 1] })
    })
}

/// One entry of an operand.
#[derive(Clone, Copy)]
pub struct Raw {
    pub address: *mut u8,
    pub shape: [usize; 2],
    #[cfg_attr(not(feature = "cpu-peers-without-avx512"), expect(dead_code))]
    pub strides: [isize; 2],
    pub is_transposed: bool,
}

/// A workload, with its type as a value.
#[derive(Clone, Copy)]
pub struct Call {
    pub operation: Operation,
    pub routine: Option<Routine>,
    pub element: ElementType,
    /// A, B and C.
    pub operands: [Raw; 3],
    pub beta: f64,
    pub threads: usize,
    entries: usize,
}

// SAFETY: threads only write entries of their own.
unsafe impl Sync for Call {}

impl Call {
    pub fn new<T: Element, O>(workload: &Workload<'_, T, O>, c: &mut [O], threads: usize) -> Self {
        assert_eq!(size_of::<O>(), size_of::<T>(), "peers have one type for all operands");
        let (shape, [a, b]) = (workload.shape, workload.inputs.each_ref().map(|input| input.as_ptr().cast_mut()));
        let addresses = [a, b, c.as_mut_ptr().cast()];
        let operands = [0, 1, 2].map(|i| {
            let (lens, strides) = lines(shape)[i];
            Raw { address: addresses[i].cast(), shape: lens, strides, is_transposed: shape.is_transposed(i) }
        });
        Self {
            operation: shape.op(),
            routine: shape.routine,
            element: T::ELEMENT_TYPE,
            operands,
            beta: workload.beta,
            threads,
            entries: shape.batch(),
        }
    }

    /// Has `peer` make the call that many `times`. No peer has batches, so threads share out the entries of one.
    ///
    /// # Safety
    /// As for [`Peer::run`].
    pub unsafe fn repeat(&self, peer: &dyn Peer, times: usize) {
        let run_entry = |entry: usize| {
            let bytes = |raw: &Raw| entry * raw.shape[0] * raw.shape[1] * self.element.size() as usize;
            let operands = self.operands.map(|raw| Raw { address: raw.address.wrapping_add(bytes(&raw)), ..raw });
            // SAFETY: the caller's.
            unsafe { peer.run(&Self { operands, threads: 1, ..*self }) };
        };
        for _ in 0..times {
            match (self.entries, self.threads) {
                // SAFETY: the caller's.
                (1, _) => unsafe { peer.run(black_box(self)) },
                (_, 1) => (0..self.entries).for_each(run_entry),
                _ => (0..self.entries).into_par_iter().for_each(run_entry),
            }
        }
    }
}
