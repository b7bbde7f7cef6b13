//! The way from sums in shared memory to any C, which every kernel shares.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::params::Epilogue;
use oxgemm_core::{Element, ElementType, Scalar, bf16, f16};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, load_element, store_element};
use crate::device::thread::opaque;
use crate::tile::{SharedTile, Window};

/// The loads of C's old value that a thread has under way at once.
const IN_FLIGHT: usize = 4;

/// Finished sums that any thread of a team can read.
pub trait Sums: Copy {
    /// Reads `LEN` neighbours in a row.
    ///
    /// # Safety
    /// As for [`SharedTile::load`], and `S` must be the sums' type.
    unsafe fn read<S: Scalar, const LEN: usize>(self, row: u32, col: u32) -> [S; LEN];
}

impl<const COLS: u32> Sums for SharedTile<COLS> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, row: u32, col: u32) -> [S; LEN] {
        self.load(row, col)
    }
}

/// A slab of sums on its way to C, as one thread of a team sees it. All sizes must be constants.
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
        if self.c.vectorised && cols % RUN as u32 == 0 {
            self.write_runs::<O, RUN>(epilogue, |at| global::load(at), |at, run| global::store(at, run));
        } else {
            self.write_runs::<O, 1>(epilogue, |at| [load_element(at)], |at, [one]| store_element(at, one));
        }
    }

    /// # Safety
    /// As for [`Slab::write_as`], and each run of `LEN` must be wholly inside C or outside it.
    unsafe fn write_runs<O: DeviceElement, const LEN: usize>(
        self,
        epilogue: &Epilogue,
        load: impl Fn(u64) -> [O; LEN],
        store: impl Fn(u64, [O; LEN]),
    ) {
        let weights = epilogue.weights.typed::<O::Scalar>();
        let [rows, cols] = self.c.clip(self.rows, self.cols);
        let runs_in_row = self.cols / LEN as u32;
        let mut first = self.thread;
        while first < opaque(rows * runs_in_row) {
            let place = |i: usize| {
                let run = first + i as u32 * self.threads;
                let (row, col) = (run / runs_in_row, run % runs_in_row * LEN as u32);
                (row < rows && col < cols).then_some((row, col))
            };
            let mut old: [[O; LEN]; IN_FLIGHT] = zeroed();
            if weights.uses_second() {
                for i in 0..IN_FLIGHT {
                    if let Some((row, col)) = place(i) {
                        old[i] = load(self.c.address::<O>(row, col));
                    }
                }
            }
            for i in 0..IN_FLIGHT {
                if let Some((row, col)) = place(i) {
                    let sums = self.sums.read::<O::Scalar, LEN>(row, col);
                    let run = from_fn(|j| O::round(weights.combine(sums[j], old[i][j].widen())));
                    store(self.c.address::<O>(row, col), run);
                }
            }
            first += IN_FLIGHT as u32 * self.threads;
        }
    }
}
