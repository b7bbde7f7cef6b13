//! Every kernel, compiled for each instruction set and element type, and registered with its sizes.
//!
//! # Safety
//! Each kernel's job states its conditions. The functions that make up a kernel have those, and [`Vector`]'s.

#![expect(clippy::missing_safety_doc, reason = "stated above")]
#![expect(clippy::needless_range_loop, reason = "constant ranges unroll, so that the arrays stay in registers")]

mod blend;
mod copy;
mod factor;
mod gather;
mod inner;
mod outer;
mod polish;

use once_cell::race::OnceBox;
use oxgemm_core::{Element, ElementType, bf16, c32, c64, f16};

pub use self::blend::Mixture;
pub use self::copy::Transfer;
use self::factor::parts;
pub use self::inner::Dots;
pub use self::outer::{Errands, Tile};
pub use self::polish::Results;
use crate::matrix::Matrix;
use crate::simd::{InstructionSet, Vector};

/// The most rows, and the most vectors across, of any tile.
const MOST_ROWS: usize = 8;
const MOST_VECTORS: usize = 4;

/// The kernels for one element type. Each needs its instruction set, and the conditions of its job.
pub struct Kernels {
    /// The elements in a vector.
    pub lanes: usize,
    /// The vectors across the widest tile.
    pub vectors: usize,
    /// The most rows of a tile, by its vectors. None means part of one.
    pub rows: [usize; MOST_VECTORS + 1],
    /// By the tile's vectors, and by its rows less one.
    pub outer: [[unsafe fn(&Tile); MOST_ROWS]; MOST_VECTORS + 1],
    /// The most rows of dot products.
    pub dot_rows: usize,
    /// By their rows less one.
    pub inner: [DotKernel; MOST_ROWS],
    pub copy_rows: unsafe fn(&Transfer),
    pub gather: unsafe fn(&Transfer),
    pub blend: unsafe fn(&Mixture),
    pub polish: unsafe fn(&Results),
}

/// A kernel for some rows of dot products.
pub struct DotKernel {
    pub run: unsafe fn(&Dots),
    pub most_cols: usize,
}

/// The most rows of sums that `V`'s registers hold, `vectors` across, beside a row of B and an element of A.
const fn most_rows<V: Vector, T: Element>(vectors: usize) -> usize {
    let vectors = if vectors == 0 { 1 } else { vectors };
    let rows = (V::REGISTERS - vectors - 1) / vectors;
    (if rows < MOST_ROWS { rows } else { MOST_ROWS }) / parts::<T>()
}

/// Stands for the kernels whose tiles do not fit, so that they are not compiled.
fn absent<Job>(_: &Job) {
    unreachable!("tiles are cut to the sizes that are registered")
}

impl Kernels {
    /// The kernels for `T` on `V`, with tiles up to `vectors` across. `Bits` has lanes of the size of `T`'s sums.
    const fn new<V: Vector, Bits: Vector, T: Element>(vectors: usize) -> Self {
        let dot_rows = most_rows::<V, T>(3);
        macro_rules! by_rows {
            ($each:ident($($argument:tt)*)) => { by_rows!($each($($argument)*), 1 2 3 4 5 6 7 8) };
            ($each:ident $arguments:tt, $($rows:literal)*) => { [$($each!($rows, $arguments)),*] };
        }
        macro_rules! outer {
            ($rows:literal, ($vectors:literal, $ragged:literal)) => {
                if $vectors <= vectors && $rows <= most_rows::<V, T>($vectors) {
                    V::run::<outer::Outer<T, $rows, $vectors, $ragged>>
                } else {
                    absent
                }
            };
        }
        macro_rules! inner {
            ($rows:literal, ()) => {
                DotKernel {
                    run: if $rows <= dot_rows { V::run::<inner::Inner<T, $rows>> } else { absent },
                    most_cols: inner::cols::<V>($rows * parts::<T>()),
                }
            };
        }
        Self {
            lanes: V::LANES / parts::<T>(),
            vectors,
            rows: [
                most_rows::<V, T>(0),
                most_rows::<V, T>(1),
                most_rows::<V, T>(2),
                most_rows::<V, T>(3),
                most_rows::<V, T>(4),
            ],
            outer: [
                by_rows!(outer(1, true)),
                by_rows!(outer(1, false)),
                by_rows!(outer(2, false)),
                by_rows!(outer(3, false)),
                by_rows!(outer(4, false)),
            ],
            dot_rows,
            inner: by_rows!(inner()),
            copy_rows: V::run::<copy::CopyRows<T>>,
            gather: Bits::run::<gather::Gather<T>>,
            blend: V::run::<blend::Blend<T>>,
            polish: V::run::<polish::Polish<T>>,
        }
    }

    /// The vectors of the widest tile that fits in so many `cols`.
    #[inline(always)]
    pub fn vectors_in(&self, cols: usize) -> usize {
        (cols >> self.lanes.trailing_zeros()).min(self.vectors)
    }

    /// The rows and columns of the widest tile.
    #[inline]
    pub fn tile(&self) -> [usize; 2] {
        [self.rows[self.vectors], self.vectors * self.lanes]
    }
}

/// The kernels of one instruction set, which the processor has.
#[derive(Clone, Copy)]
pub struct Library {
    set: InstructionSet,
    kernels: &'static [Kernels; ElementType::ALL.len()],
}

impl Library {
    /// The kernels of `set`, if the processor has it.
    pub fn new(set: InstructionSet) -> Option<Self> {
        #[cfg(target_arch = "aarch64")]
        use std::arch::aarch64::{float32x4_t, float64x2_t};
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::{__m256, __m256d, __m512, __m512d};

        macro_rules! kernels {
            ($single:ty, $double:ty, $vectors:expr) => {{
                // A static keeps the kernels in this crate, whatever is inlined into another.
                static KERNELS: [Kernels; ElementType::ALL.len()] = [
                    Kernels::new::<$single, $single, f16>($vectors),
                    Kernels::new::<$single, $single, bf16>($vectors),
                    Kernels::new::<$single, $single, f32>($vectors),
                    Kernels::new::<$double, $double, f64>($vectors),
                    Kernels::new::<$single, $double, c32>($vectors),
                    Kernels::new::<$double, $double, c64>($vectors),
                ];
                &KERNELS
            }};
        }
        let kernels = match set {
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => kernels!(__m512, __m512d, 4),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => kernels!(__m256, __m256d, 2),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => kernels!(float32x4_t, float64x2_t, 4),
            _ => kernels!([f32; 4], [f64; 2], 2),
        };
        set.is_available().then_some(Self { set, kernels })
    }

    /// The kernels of the fastest set that the processor has.
    pub fn best() -> Self {
        static BEST: OnceBox<Library> = OnceBox::new();
        *BEST.get_or_init(|| {
            Box::new(InstructionSet::ALL.into_iter().find_map(Self::new).expect("plain Rust runs anywhere"))
        })
    }

    /// The instruction set.
    pub fn set(self) -> InstructionSet {
        self.set
    }

    /// The multiply-adds of that type that a core with two vector units does in a clock.
    pub fn multiply_adds(self, element: ElementType) -> f64 {
        let is_fused = self.set != InstructionSet::Plain;
        self.of(element).lanes as f64 * if element.is_complex() { 1.0 } else { 2.0 } * if is_fused { 1.0 } else { 0.5 }
    }

    /// The kernels that read or write `element`.
    #[inline]
    pub(crate) fn of(self, element: ElementType) -> &'static Kernels {
        &self.kernels[element as usize]
    }

    /// Makes a transfer with the kernel that suits it.
    ///
    /// # Safety
    /// As for [`Transfer`]. If `from` has contiguous rows, each panel needs a cache line to spare after it.
    #[inline]
    pub(crate) unsafe fn copy(self, transfer: &Transfer) {
        let kernels = self.of(transfer.from.element);
        (if transfer.from.has_contiguous_rows() { kernels.copy_rows } else { kernels.gather })(transfer);
    }

    /// Copies `shape` from `from` to `to`, which then stands for it.
    ///
    /// # Safety
    /// As for [`Library::copy`].
    #[inline]
    pub(crate) unsafe fn stage(self, from: Matrix, to: Matrix, shape: [usize; 2]) -> Matrix {
        self.copy(&Transfer { from, to, shape, width: shape[1], panel_pitch: 0 });
        Matrix { conjugate: from.conjugate, ..to }
    }
}

impl std::fmt::Debug for Library {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.set.fmt(f)
    }
}
