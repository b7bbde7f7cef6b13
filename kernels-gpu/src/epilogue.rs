//! The way from finished sums to any C, which every kernel shares.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::epilogue::Weights;
use oxgemm_core::params::Epilogue;
use oxgemm_core::{Element, ElementType, Scalar, bf16, f16};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared};
use crate::device::thread::opaque;
use crate::tile::{IN_FLIGHT, Round, SharedTile, Window};

/// Finished sums that any thread of a team can read.
pub trait Sums: Copy {
    /// Reads a round's runs of `LEN`.
    ///
    /// # Safety
    /// The round must be over these sums, and `S` their type.
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT];
}

impl<const COLS: u32> Sums for SharedTile<COLS> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT] {
        let mut runs: [[S; LEN]; IN_FLIGHT] = zeroed();
        for i in 0..IN_FLIGHT {
            let [row, col] = round.place(i);
            runs[i] = self.load(row, col);
        }
        runs
    }
}

/// Sums at a shared address, in plain rows of `COLS`, and no more of them than the team has threads.
#[derive(Clone, Copy)]
pub struct Total<const COLS: u32>(pub u32);

impl<const COLS: u32> Sums for Total<COLS> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT] {
        let ([row, col], mut runs): (_, [[S; LEN]; IN_FLIGHT]) = (round.place(0), zeroed());
        runs[0] = shared::load(self.0 + (row * COLS + col) * size_of::<S>() as u32);
        runs
    }
}

/// `weights.combine` on whole rounds, with its branches taken once.
pub fn combine<S: Scalar, const LEN: usize>(
    weights: Weights<S>,
    first: impl FnOnce() -> [[S; LEN]; IN_FLIGHT],
    second: impl FnOnce() -> [[S; LEN]; IN_FLIGHT],
) -> [[S; LEN]; IN_FLIGHT] {
    // SAFETY: zero is a valid scalar.
    let mut sums: [[S; LEN]; IN_FLIGHT] = if weights.uses_first() { first() } else { unsafe { zeroed() } };
    if weights.uses_second() {
        let second = second();
        for i in 0..IN_FLIGHT {
            sums[i] = from_fn(|j| weights.combine(sums[i][j], second[i][j]));
        }
    } else if weights.uses_first() {
        for i in 0..IN_FLIGHT {
            sums[i] = from_fn(|j| sums[i][j].weighted_by(weights.alpha));
        }
    }
    sums
}

/// A slab of sums on its way to C, as one thread of a team sees it. All sizes must be constants, and powers of two.
#[derive(Clone, Copy)]
pub struct Slab<X> {
    pub sums: X,
    pub rows: u32,
    pub cols: u32,
    /// Where the slab goes. What falls outside is dropped.
    pub c: Window,
    pub thread: u32,
    pub threads: u32,
}

impl<X: Sums> Slab<X> {
    /// Writes `alpha·sums + beta·C` in C's type, for inputs of type `T` with runs of `RUN`.
    ///
    /// # Safety
    /// The whole team must call this, with all of the sums visible to it. The window must be on `epilogue.c`.
    pub unsafe fn write<T: DeviceElement, const RUN: usize>(self, epilogue: &Epilogue) {
        // Only the types that `T` may be written as are compiled in.
        let input = T::ELEMENT_TYPE;
        let is = |output: ElementType| output != input && input.may_output(output) && epilogue.output == output;
        if is(f16::ELEMENT_TYPE) {
            self.write_as::<f16, RUN>(epilogue);
        } else if is(bf16::ELEMENT_TYPE) {
            self.write_as::<bf16, RUN>(epilogue);
        } else if is(f32::ELEMENT_TYPE) {
            self.write_as::<f32, RUN>(epilogue);
        } else {
            self.write_as::<T, RUN>(epilogue);
        }
    }

    /// # Safety
    /// As for [`Slab::write`], and `O` must be C's type.
    unsafe fn write_as<O: DeviceElement, const RUN: usize>(self, epilogue: &Epilogue) {
        let [_, cols] = self.c.clip(self.rows, self.cols);
        if self.c.vectorised && cols.is_multiple_of(RUN as u32) {
            self.write_runs::<O, RUN, true>(epilogue);
        } else {
            self.write_runs::<O, 1, false>(epilogue);
        }
    }

    /// # Safety
    /// As for [`Slab::write_as`]. Each run of `LEN` must be wholly inside C or outside it, and aligned if `VECTOR`.
    unsafe fn write_runs<O: DeviceElement, const LEN: usize, const VECTOR: bool>(self, epilogue: &Epilogue) {
        let weights = epilogue.weights.typed::<O::Scalar>();
        let [rows, cols] = self.c.clip(self.rows, self.cols);
        let end = if self.rows == 1 { rows * cols } else { rows * self.cols };
        let (mut first, round_len) = (self.thread * LEN as u32, (IN_FLIGHT * LEN) as u32 * self.threads);
        while first < opaque(end) {
            let round = Round::new(first, self.threads * LEN as u32, [self.rows, self.cols], [rows, cols]);
            let results = combine(weights, || self.sums.read(&round), || self.c.read::<O, LEN>(&round, VECTOR));
            for i in 0..IN_FLIGHT {
                let (wanted, at) = (round.is_inside(i), self.c.address_in::<O>(&round, i));
                if VECTOR {
                    global::store_if::<[O; LEN]>(wanted, at, from_fn(|j| O::round(results[i][j])));
                } else {
                    global::store_element_if(wanted, at, O::round(results[i][0]));
                }
            }
            if round_len >= self.rows * self.cols {
                break;
            }
            first += round_len;
        }
    }
}
