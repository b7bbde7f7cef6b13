//! The vectors that every kernel is written over, and the instruction sets that have them.
//!
//! # Safety
//! Every unsafe function here needs a processor with the instruction set, and valid memory wherever it points.

#![expect(clippy::missing_safety_doc, reason = "stated above")]

#[cfg(target_arch = "x86_64")]
pub mod amx;
#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
mod hints;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod plain;
mod sets;
mod words;

use std::mem::{MaybeUninit, zeroed};

use oxgemm_core::Element;

pub use self::hints::{CACHE_LINE, opaque, prefetch, prefetch_l2, stream_fence};
pub use self::sets::{InstructionSet, Vectors};
pub use self::words::{WordKernel, Words};

/// Code that is written once, and compiled for each [`Vector`] by [`Vector::run`].
pub trait Kernel {
    /// Its arguments.
    type Args;

    /// # Safety
    /// The conditions of `args` and of [`Vector`]. All that this calls must be inlined, to get the instruction set.
    unsafe fn run<V: Vector>(args: &Self::Args);
}

/// A register of `f32` or of `f64`. Complex numbers take two neighbouring lanes.
///
/// Memory holds some element type `T` whose accumulators have such lanes, each in [`lane_bytes`]. A narrower type is
/// widened by loads and rounded by stores.
///
/// # Safety
/// An implementation's constants must be true, and no method may touch more memory than it names.
pub unsafe trait Vector: Copy {
    /// The numbers in a register.
    const LANES: usize;
    /// The processor's number of such registers.
    const REGISTERS: usize;
    /// The rows and columns that [`Vector::transpose`] moves.
    const TRANSPOSE_DIM: usize;

    /// Runs a kernel, compiled with the instruction set.
    unsafe fn run<K: Kernel>(args: &K::Args);

    /// `even` and `odd` in turn.
    unsafe fn splat_pair(even: f64, odd: f64) -> Self;

    /// One number of the lanes' own type, in every lane.
    unsafe fn broadcast(at: *const u8) -> Self;

    unsafe fn load<T: Element>(at: *const u8) -> Self;
    unsafe fn store<T: Element>(self, at: *mut u8);

    /// A non-temporal store, where the processor has one. `at` must be aligned, and [`stream_fence`] must follow.
    #[inline(always)]
    unsafe fn stream(self, at: *mut u8) {
        at.cast::<Self>().write(self);
    }

    /// Loads fewer than all lanes, and clears the rest.
    #[inline(always)]
    unsafe fn load_partial<T: Element>(at: *const u8, lanes: usize) -> Self {
        load_through_memory::<Self, T>(at, lanes)
    }

    /// Stores fewer than all lanes.
    #[inline(always)]
    unsafe fn store_partial<T: Element>(self, at: *mut u8, lanes: usize) {
        let mut all = MaybeUninit::<Self>::uninit();
        self.store::<T>(all.as_mut_ptr().cast());
        copy_short::<Self, T>(all.as_ptr().cast(), at, lanes);
    }

    unsafe fn add(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;

    /// `self + a·b`, fused where the instruction set can.
    unsafe fn plus_product(self, a: Self, b: Self) -> Self;

    /// Swaps each even lane with the next.
    unsafe fn swap_pairs(self) -> Self;

    /// Stores the sums of four vectors' lanes, in their own type.
    unsafe fn reduce_four(vectors: [Self; 4], at: *mut u8);

    /// Transposes a square of lane-sized values, bit for bit. It reads the first `counts[0]` lines, with the last
    /// standing in for any more, and writes the first `counts[1]`, in order.
    unsafe fn transpose(from: Strided, to: Strided, counts: [usize; 2]);
}

/// The lanes that an element takes.
#[inline(always)]
pub const fn lanes_of<T: Element>() -> usize {
    if T::ELEMENT_TYPE.is_complex() { 2 } else { 1 }
}

/// The bytes that one lane takes in memory that holds `T`.
#[inline(always)]
pub const fn lane_bytes<T: Element>() -> usize {
    size_of::<T>() / lanes_of::<T>()
}

/// Whether `T` is converted on its way to and from the accumulators.
#[inline(always)]
pub const fn is_widened<T: Element>() -> bool {
    T::ELEMENT_TYPE as u32 != T::ELEMENT_TYPE.scalar() as u32
}

/// Evenly spaced addresses: the starts of a matrix's rows or columns.
#[derive(Clone, Copy)]
pub struct Strided {
    first: *mut u8,
    pitch: isize,
}

impl Strided {
    #[inline(always)]
    pub const fn new(first: *mut u8, pitch: isize) -> Self {
        Self { first, pitch }
    }

    #[inline(always)]
    pub fn nth(self, number: usize) -> *mut u8 {
        self.first.wrapping_offset(self.pitch.wrapping_mul(number as isize))
    }

    /// Those from that `number` on, each so many `bytes` further.
    #[inline(always)]
    pub fn skip(self, number: usize, bytes: usize) -> Self {
        Self { first: self.nth(number).wrapping_add(bytes), ..self }
    }
}

/// Stores `vectors` as the lines from `first` on, as far as they are among the first `count`.
#[inline(always)]
unsafe fn store_lines<V: Vector, T: Element>(vectors: &[V], to: Strided, first: usize, count: usize) {
    for (line, vector) in (first..).zip(vectors) {
        if line < count {
            vector.store::<T>(to.nth(line));
        }
    }
}

#[inline(always)]
unsafe fn load_through_memory<V: Vector, T: Element>(at: *const u8, lanes: usize) -> V {
    let mut all: V = zeroed();
    copy_short::<V, T>(at, (&raw mut all).cast(), lanes);
    V::load::<T>((&raw const all).cast())
}

/// Copies fewer than all lanes, in pieces of constant size. A call of `memcpy` would spill every vector register.
#[inline(always)]
unsafe fn copy_short<V: Vector, T: Element>(from: *const u8, to: *mut u8, lanes: usize) {
    let mut done = 0;
    for shift in (0..V::LANES.ilog2()).rev() {
        if lanes >> shift & 1 == 1 {
            from.add(done).copy_to_nonoverlapping(to.add(done), lane_bytes::<T>() << shift);
            done += lane_bytes::<T>() << shift;
        }
    }
}

/// Defines methods of [`Vector`] that are one expression each.
macro_rules! methods {
    ($(fn $name:ident $(<$T:ident>)? ($($arg:ident $(: $type:ty)?),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name $(<$T: Element>)? ($($arg $(: $type)?),*) $(-> $result)? {
            $body
        }
    )*};
}
use methods;
