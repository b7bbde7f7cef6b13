//! A warp's arithmetic on a step of A and B in shared memory: plain multiply-adds, or a tensor-core instruction.

mod decoding;
mod fma;
mod hmma;
mod imma;
mod wide;

use core::array::from_fn;

use oxgemm_core::kernel::{Multistage, Params, SmemTile};
use oxgemm_core::{Element, Scalar, Storable};

pub use self::decoding::{Decoding, WarpTiles};
pub use self::fma::Fma;
pub use self::hmma::Hmma;
pub use self::imma::Imma;
pub use self::wide::Wide;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::shared;
use crate::arch::thread::{lane, warp_idx};

/// A row of the variant table, as a type.
pub trait Variant {
    type Input: DeviceElement;
    const GEOMETRY: Multistage;
}

/// The type of a variant's accumulators.
pub type Acc<V> = <<V as Variant>::Input as Element>::Scalar;

/// The type whose epilogue it has.
pub type EpilogueInput<V> = <<V as Variant>::Input as DeviceElement>::EpilogueInput;

/// What a call chooses that would cost too much within the main loop. So that is compiled for each choice.
#[derive(Clone, Copy)]
pub struct Mode {
    /// Those of A and of B.
    pub layouts: [SmemTile; 2],
    /// Whether just one input is conjugated.
    conjugates_one: bool,
}

impl Mode {
    pub fn new(layouts: [SmemTile; 2], params: &Params) -> Self {
        Self { layouts, conjugates_one: params.a.conjugate != params.b.conjugate }
    }

    /// One for inputs that have no conjugates.
    pub fn real(layouts: [SmemTile; 2]) -> Self {
        Self { layouts, conjugates_one: false }
    }

    /// Calls `then` with this mode, in which what `V`'s atom asks of it is constant.
    pub fn with_constants<V: Variant>(self, mut then: impl FnMut(&Self)) {
        let Multistage { block_config, layouts: [a, b], .. } = V::GEOMETRY;
        let oriented = |a_along_k: usize, b_along_k: usize| Self { layouts: [a[a_along_k], b[b_along_k]], ..self };
        match (block_config.atom.is_fma(), self.layouts[0].along_k, self.layouts[1].along_k) {
            (true, ..) if self.conjugates_one && V::Input::ELEMENT_TYPE.is_complex() => {
                then(&Self { conjugates_one: true, ..self });
            }
            (true, ..) => then(&Self { conjugates_one: false, ..self }),
            _ if block_config.atom.needs_k_major() => then(&oriented(1, 1)),
            (_, false, false) => then(&oriented(0, 0)),
            (_, false, true) => then(&oriented(0, 1)),
            (_, true, false) => then(&oriented(1, 0)),
            (_, true, true) => then(&oriented(1, 1)),
        }
    }
}

/// A warp's arithmetic, and the accumulators that it keeps.
pub trait Atom<V: Variant> {
    /// A thread's part of one slice of A and B.
    type Slice: Copy;

    /// Accumulators of zero, for the warp whose first row, column and value of k in a step are `corner`.
    fn new(mode: &Mode, params: &Params, corner: [u32; 3]) -> Self;

    /// Comes before the slices of each step are multiplied.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn start_step(&mut self) {}

    /// Reads the warp's slice number `slice`, in the stage at shared address `stage`.
    ///
    /// # Safety
    /// The whole warp must call this together, with the stage filled.
    unsafe fn read(&self, stage: u32, slice: u32, mode: &Mode) -> Self::Slice;

    /// Adds a slice's products to the accumulators.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn multiply(&mut self, slice: &Self::Slice, mode: &Mode);

    /// Stores one strip of the accumulators, with its first at shared address `corner`.
    ///
    /// # Safety
    /// That must be in a slab that nobody is reading.
    unsafe fn store(&self, strip: usize, corner: u32);
}

/// The warp's place in its block: down, across and along k.
///
/// # Safety
/// The whole warp must call this together.
pub unsafe fn warp_place<V: Variant>() -> [u32; 3] {
    let ([down, across, deep], warp) = (V::GEOMETRY.block_config.warps, warp_idx());
    [warp / across % down, warp % across, warp / (across * down) % deep]
}

/// Stores a strip that lies as the tensor cores leave it. For each eight columns `j`, a lane's `acc(j, 0..4)` are two
/// neighbours of row `lane / 4`, and two of the row 8 below.
///
/// # Safety
/// As for [`Atom::store`].
unsafe fn store_fragments<V: Variant, S: Scalar>(corner: u32, acc: impl Fn(usize, usize) -> S) {
    let (Multistage { cols, slab_pitch, .. }, size, lane) = (V::GEOMETRY, size_of::<S>() as u32, lane());
    for j in 0..cols / 8 {
        for half in 0..2 {
            let pair: [S; 2] = from_fn(|i| acc(j as usize, 2 * half as usize + i));
            let at = corner + (lane / 4 + 8 * half) * slab_pitch + (8 * j + lane % 4 * 2) * size;
            if size <= 8 {
                shared::store(at, pair);
            } else {
                shared::store(at, pair[0]);
                shared::store(at + size, pair[1]);
            }
        }
    }
}
