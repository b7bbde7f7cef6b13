//! The way from finished sums to any C, which every kernel shares.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::epilogue::Axpby;
use oxgemm_core::kernel::{EpilogueParams, ScalarParam};
use oxgemm_core::{Element, ElementType, Scalar, bf16, f16};

use crate::device::arithmetic::DeviceElement;
use crate::device::memory::{global, shared};
use crate::device::thread::opaque;
use crate::fusion::{Fusion, Places};
use crate::tile::{IN_FLIGHT, Round, Runs, SharedTile, Window};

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

/// The values that `scalars` have for an entry of C, which is asked for only if they are stored.
///
/// # Safety
/// The previous kernel must have ended, the entry must exist, and `S` be the type of the sums.
pub unsafe fn load_scalars<S: Scalar>(scalars: &Axpby<ScalarParam>, entry: impl FnOnce() -> u64) -> Axpby<S> {
    let fixed = scalars.map(|weight| S::from_c64(weight.value));
    if scalars.alpha.address | scalars.beta.address == 0 {
        return fixed;
    }
    let bytes = entry() * size_of::<S>() as u64;
    let value = |weight: ScalarParam, fixed: S| {
        let stored =
            global::load_element_if(weight.address != 0, weight.address + if weight.per_entry { bytes } else { 0 });
        if weight.address != 0 { stored } else { fixed }
    };
    Axpby { alpha: value(scalars.alpha, fixed.alpha), beta: value(scalars.beta, fixed.beta) }
}

/// `weights.combine` on several runs, with its branches taken once.
pub fn combine<S: Scalar, const LEN: usize, const COUNT: usize>(
    scalars: Axpby<S>,
    first: impl FnOnce() -> [[S; LEN]; COUNT],
    second: impl FnOnce() -> [[S; LEN]; COUNT],
) -> [[S; LEN]; COUNT] {
    // SAFETY: zero is a valid scalar.
    let mut sums: [[S; LEN]; COUNT] = if scalars.uses_x() { first() } else { unsafe { zeroed() } };
    if scalars.uses_y() {
        let second = second();
        for i in 0..COUNT {
            sums[i] = from_fn(|j| scalars.combine(sums[i][j], second[i][j]));
        }
    } else if scalars.uses_x() {
        for i in 0..COUNT {
            sums[i] = from_fn(|j| sums[i][j].scaled_by(scalars.alpha));
        }
    }
    sums
}

/// The bytes in an element of C, for inputs of type `T`.
pub fn output_size<T: Element>(epilogue: &EpilogueParams) -> u32 {
    match T::ELEMENT_TYPE.scalar() {
        ElementType::F32 if epilogue.output != ElementType::F32 => 2,
        scalar => scalar.size(),
    }
}

/// The epilogue of one entry, for inputs of type `T`.
#[derive(Clone, Copy)]
pub struct Ending<T: Element> {
    pub scalars: Axpby<T::Scalar>,
    pub fusion: Fusion,
    output: ElementType,
    size: u32,
}

impl<T: DeviceElement> Ending<T> {
    /// # Safety
    /// As for [`load_scalars`].
    pub unsafe fn new(epilogue: &EpilogueParams, entry: impl Fn() -> u64) -> Self {
        let (scalars, size) = (load_scalars(&epilogue.scalars, &entry), output_size::<T>(epilogue));
        Self { scalars, fusion: Fusion::new(epilogue, entry, size), output: epilogue.output, size }
    }

    /// The same ending, for code that a fused recipe never reaches.
    pub fn without_fusion(self) -> Self {
        Self { fusion: Fusion::PLAIN, ..self }
    }

    /// Sets the runs `c`, which lie at `places`, to `alpha·sums + beta·C` and what is fused with that, in C's type.
    ///
    /// # Safety
    /// Each run must be wholly inside the entry or outside it. It must be aligned if `vector`, and one element if not.
    pub unsafe fn write<const LEN: usize, const COUNT: usize>(
        self,
        sums: impl FnOnce() -> [[T::Scalar; LEN]; COUNT],
        c: &Runs<COUNT>,
        places: Places,
        vector: bool,
    ) {
        let old = || self.fusion.old(c, places, |runs| in_output_type!(T, self.output, runs.read(vector)));
        let mut results = combine(self.scalars, sums, old);
        self.fusion.finish(&mut results, c, places);
        in_output_type!(T, self.output, c.write(&results, vector));
    }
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
    /// Writes the `ending` of the sums to C, for inputs of type `T` with runs of `RUN`.
    ///
    /// # Safety
    /// The whole team must call this, with all of the sums visible to it. The window must be on the ending's entry of C.
    pub unsafe fn write<T: DeviceElement, const RUN: usize>(self, ending: Ending<T>) {
        let [_, cols] = self.c.clip(self.rows, self.cols);
        if self.c.vectorised && cols.is_multiple_of(RUN as u32) {
            self.write_runs::<T, RUN, true>(ending);
        } else {
            self.write_runs::<T, 1, false>(ending);
        }
    }

    /// [`Slab::write`], with lean copies of its loops for the commonest call: no beta, nothing fused, a C of type `O`,
    /// and most columns inside.
    ///
    /// # Safety
    /// As for [`Slab::write`].
    pub unsafe fn write_in_haste<T: DeviceElement, O: Element, const RUN: usize>(self, ending: Ending<T>) {
        let (Axpby { alpha, .. }, output, [_, cols]) = (ending.scalars, O::ELEMENT_TYPE, self.c.clip(0, self.cols));
        // The size tells, and `O` is `Half` for both 16-bit types.
        let is_plain = ending.scalars.uses_x() && !ending.scalars.uses_y() && ending.size == output.size();
        let scalars = Axpby { alpha, beta: Default::default() };
        let plain = Ending::<T> { scalars, fusion: Fusion::PLAIN, output, size: output.size() };
        if !is_plain || ending.fusion.recipe.is_fused() || 4 * cols <= self.cols {
            self.write::<T, RUN>(ending);
        } else if self.c.vectorised && cols.is_multiple_of(RUN as u32) {
            self.write_columns::<T, RUN>(plain, true);
        } else if RUN > 2 && self.c.has_pairs::<O>() && cols.is_multiple_of(2) {
            // Each store leaves two sectors part written, and those cost the most. So make half as many.
            self.write_columns::<T, 2>(plain, true);
        } else {
            self.write_columns::<T, 1>(plain, false);
        }
    }

    /// Takes each thread straight down its columns, so that nothing but addresses changes on the way.
    ///
    /// # Safety
    /// As for [`Slab::write_runs`].
    unsafe fn write_columns<T: DeviceElement, const LEN: usize>(self, ending: Ending<T>, vector: bool) {
        let (slab, inside, block_config) =
            ([self.rows, self.cols], self.c.clip(self.rows, self.cols), self.threads * LEN as u32);
        let (width, first) = (self.cols.min(block_config), self.thread % self.threads * LEN as u32);
        let (down, mut col) = (block_config / width, first % width);
        while col < inside[1] {
            let round = |row: u32| Round::new([row, col], [down, 0], slab, [inside[0], u32::MAX]);
            let mut row = first / width;
            let mut runs = self.c.runs(&round(row), ending.size);
            let lap = (IN_FLIGHT as i64 * i64::from(down * ending.size)).wrapping_mul(self.c.row_stride);
            while row < opaque(inside[0]) {
                runs.inside = from_fn(|i| round(row).is_inside(i));
                ending.write::<LEN, IN_FLIGHT>(
                    || self.sums.read(&round(row)),
                    &runs,
                    self.c.places(&round(row)),
                    vector,
                );
                runs.addresses = runs.addresses.map(|address| address.wrapping_add_signed(lap));
                row += IN_FLIGHT as u32 * down;
                if IN_FLIGHT as u32 * down >= self.rows {
                    break;
                }
            }
            col += width;
            if width == self.cols {
                break;
            }
        }
    }

    /// # Safety
    /// As for [`Slab::write`]. Each run of `LEN` must be wholly inside C or outside it, and aligned if `VECTOR`.
    unsafe fn write_runs<T: DeviceElement, const LEN: usize, const VECTOR: bool>(self, ending: Ending<T>) {
        let (inside, block_config) = (self.c.clip(self.rows, self.cols), self.threads * LEN as u32);
        // The team lies side by side over as many columns as it can. Where C has few, it takes more rows at once.
        let wanted = if VECTOR || self.rows == 1 { self.cols } else { inside[1].max(1) };
        let log_width = (u32::BITS - (wanted - 1).leading_zeros()).min(block_config.ilog2());
        let width = 1 << log_width;
        let step = if self.rows == 1 { [0, width] } else { [block_config / width, 0] };
        let [down, across] = [(IN_FLIGHT as u32 * step[0]).max(1), (IN_FLIGHT as u32 * step[1]).max(width)];

        let mut row = self.thread * LEN as u32 / width;
        while row < opaque(inside[0]) {
            let mut col = self.thread * LEN as u32 % width;
            loop {
                let round = Round::new([row, col], step, [self.rows, self.cols], inside);
                let (runs, places) = (self.c.runs(&round, ending.size), self.c.places(&round));
                ending.write::<LEN, IN_FLIGHT>(|| self.sums.read(&round), &runs, places, VECTOR);
                col += across;
                if block_config * if self.rows == 1 { IN_FLIGHT as u32 } else { 1 } >= self.cols
                    || col >= opaque(inside[1])
                {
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
