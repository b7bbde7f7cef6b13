//! The way from finished sums to any C, which every kernel shares.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::epilogue::Weights;
use oxgemm_core::params::Epilogue;
use oxgemm_core::{ElementType, Scalar, bf16, f16};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::shared;
use crate::device::thread::opaque;
use crate::tile::{IN_FLIGHT, Round, SharedTile, Window};

/// Calls `$runs.$method` for C's type, `$output`. Only the types that `$input` may be written as are compiled in.
macro_rules! in_output_type {
    ($input:ty, $output:expr, $runs:ident.$method:ident $arguments:tt) => {{
        let input = <$input>::ELEMENT_TYPE;
        let is = |output: ElementType| output != input && input.may_output(output) && $output == output;
        if is(ElementType::F16) {
            $runs.$method::<f16, _, _> $arguments
        } else if is(ElementType::Bf16) {
            $runs.$method::<bf16, _, _> $arguments
        } else if is(ElementType::F32) {
            $runs.$method::<f32, _, _> $arguments
        } else {
            $runs.$method::<$input, _, _> $arguments
        }
    }};
}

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
        round.map(|[row, col]| self.load(row, col))
    }
}

/// Sums at a shared address, in plain rows of `COLS`.
#[derive(Clone, Copy)]
pub struct Total<const COLS: u32>(pub u32);

impl<const COLS: u32> Sums for Total<COLS> {
    unsafe fn read<S: Scalar, const LEN: usize>(self, round: &Round) -> [[S; LEN]; IN_FLIGHT] {
        round.map(|[row, col]| shared::load(self.0 + (row * COLS + col) * size_of::<S>() as u32))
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
        let [_, cols] = self.c.clip(self.rows, self.cols);
        if self.c.vectorised && cols.is_multiple_of(RUN as u32) {
            self.write_runs::<T, RUN, true>(epilogue);
        } else {
            self.write_runs::<T, 1, false>(epilogue);
        }
    }

    /// # Safety
    /// As for [`Slab::write`]. Each run of `LEN` must be wholly inside C or outside it, and aligned if `VECTOR`.
    unsafe fn write_runs<T: DeviceElement, const LEN: usize, const VECTOR: bool>(self, epilogue: &Epilogue) {
        let (weights, output) = (epilogue.weights.typed::<T::Scalar>(), epilogue.output);
        let size = if T::ELEMENT_TYPE.scalar() == ElementType::F32 {
            2 << u32::from(output == ElementType::F32)
        } else {
            size_of::<T>() as u32
        };
        let (inside, team) = (self.c.clip(self.rows, self.cols), self.threads * LEN as u32);
        // The team lies side by side over as many columns as it can. Where C has few, it takes more rows at once.
        let wanted = if VECTOR || self.rows == 1 { self.cols } else { inside[1].max(1) };
        let log_width = (u32::BITS - (wanted - 1).leading_zeros()).min(team.ilog2());
        let width = 1 << log_width;
        let step = if self.rows == 1 { [0, width] } else { [team / width, 0] };
        let [down, across] = [(IN_FLIGHT as u32 * step[0]).max(1), (IN_FLIGHT as u32 * step[1]).max(width)];

        let mut row = self.thread * LEN as u32 / width;
        while row < opaque(inside[0]) {
            let mut col = self.thread * LEN as u32 % width;
            loop {
                let round = Round::new([row, col], step, [self.rows, self.cols], inside);
                let c = self.c.runs(&round, size);
                let old = || in_output_type!(T, output, c.read(VECTOR));
                let results = combine::<_, LEN>(weights, || self.sums.read(&round), old);
                in_output_type!(T, output, c.write(&results, VECTOR));
                col += across;
                if team * if self.rows == 1 { IN_FLIGHT as u32 } else { 1 } >= self.cols || col >= opaque(inside[1]) {
                    break;
                }
            }
            if down >= self.rows {
                break;
            }
            row += down;
        }
    }
}
