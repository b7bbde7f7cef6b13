//! Every kernel, compiled for each instruction set and element type, and registered with its sizes.
//!
//! # Safety
//! Each kernel's arguments state its conditions. The functions that make up a kernel have those, and [`Vector`]'s.

#![expect(clippy::missing_safety_doc, reason = "stated above")]
#![expect(clippy::needless_range_loop, reason = "constant ranges unroll, so that the arrays stay in registers")]

mod axpby;
mod dot;
pub mod interleaved;
mod lanewise;
mod microkernel;
mod pack_rows;
mod pack_strided;
mod post_ops;
mod scalar;
mod substitute;

use once_cell::race::OnceBox;
use oxgemm_core::types::Divide;
use oxgemm_core::{Element, ElementType, bf16, c32, c64, f16};

pub use self::axpby::AxpbyArgs;
pub use self::dot::DotArgs;
pub use self::lanewise::LanewiseArgs;
pub use self::microkernel::{MicroTile, Prefetches};
pub use self::pack_rows::PackArgs;
pub use self::post_ops::PostOpArgs;
pub use self::substitute::SubstituteArgs;
use crate::matrix::Matrix;
use crate::simd::{InstructionSet, Vector, Vectors, lanes_of};

/// The most rows, and the most vectors across, of any tile.
const MAX_MR: usize = 8;
const MAX_VECTORS: usize = 4;

/// The kernels for one element type. Each needs its instruction set, and the conditions of its arguments.
pub struct Kernels {
    /// The elements in a vector.
    pub lanes: usize,
    /// The vectors across the widest tile.
    pub vectors: usize,
    /// The most rows of a tile, by its vectors. Zero vectors means part of one.
    pub max_rows: [usize; MAX_VECTORS + 1],
    /// The microkernels, by the tile's vectors, and by its rows less one.
    pub micro: [[unsafe fn(&MicroTile); MAX_MR]; MAX_VECTORS + 1],
    /// The most rows of a dot kernel, which has at least three columns.
    pub max_dot_rows: usize,
    /// The dot kernels, by their rows less one.
    pub dot: [DotKernel; MAX_MR],
    /// Only real types have it.
    pub lanewise: unsafe fn(&LanewiseArgs),
    pub substitute: unsafe fn(&SubstituteArgs),
    pub pack_rows: unsafe fn(&PackArgs),
    pub pack_strided: unsafe fn(&PackArgs),
    pub axpby: unsafe fn(&AxpbyArgs),
    pub post_ops: unsafe fn(&PostOpArgs),
}

/// A kernel for some rows of dot products.
pub struct DotKernel {
    pub run: unsafe fn(&DotArgs),
    pub max_cols: usize,
}

/// The most rows of accumulators that `V`'s registers hold, `vectors` across, beside a row of B and an element of A.
const fn max_mr<V: Vector, T: Element>(vectors: usize) -> usize {
    let vectors = if vectors == 0 { 1 } else { vectors };
    let rows = (V::REGISTERS - vectors - 1) / vectors;
    (if rows < MAX_MR { rows } else { MAX_MR }) / lanes_of::<T>()
}

/// Stands for the kernels whose tiles do not fit, so that they are not compiled.
fn absent<Args>(_: &Args) {
    unreachable!("tiles are cut to the sizes that are registered")
}

impl Kernels {
    /// The kernels for `T` on `V`, with tiles up to `vectors` across. `Bits` has lanes as large as `T`'s accumulator.
    const fn new<V: Vector, Bits: Vector, T: Element<Scalar: Divide>>(vectors: usize) -> Self {
        let max_rows = [max_mr::<V, T>(0), max_mr::<V, T>(1), max_mr::<V, T>(2), max_mr::<V, T>(3), max_mr::<V, T>(4)];
        let max_dot_rows = max_rows[3];
        macro_rules! by_rows {
            ($each:ident($($argument:tt)*)) => { by_rows!($each($($argument)*), 1 2 3 4 5 6 7 8) };
            ($each:ident $arguments:tt, $($rows:literal)*) => { [$($each!($rows, $arguments)),*] };
        }
        macro_rules! microkernel {
            ($rows:literal, ($vectors:literal, $partial:literal)) => {
                if $vectors <= vectors && $rows <= max_rows[$vectors] {
                    V::run::<microkernel::Microkernel<T, $rows, $vectors, $partial>>
                } else {
                    absent
                }
            };
        }
        macro_rules! dot {
            ($rows:literal, ()) => {
                DotKernel {
                    run: if $rows <= max_dot_rows { V::run::<dot::Dot<T, $rows>> } else { absent },
                    max_cols: dot::max_cols::<V>($rows * lanes_of::<T>()),
                }
            };
        }
        Self {
            lanes: V::LANES / lanes_of::<T>(),
            vectors,
            max_rows,
            micro: [
                by_rows!(microkernel(1, true)),
                by_rows!(microkernel(1, false)),
                by_rows!(microkernel(2, false)),
                by_rows!(microkernel(3, false)),
                by_rows!(microkernel(4, false)),
            ],
            max_dot_rows,
            dot: by_rows!(dot()),
            lanewise: if lanes_of::<T>() == 1 { V::run::<lanewise::Lanewise<T::Scalar>> } else { absent },
            substitute: V::run::<substitute::Substitute<T::Scalar>>,
            pack_rows: V::run::<pack_rows::PackRows<T>>,
            pack_strided: Bits::run::<pack_strided::PackStrided<T>>,
            axpby: V::run::<axpby::AxpbyKernel<T>>,
            post_ops: V::run::<post_ops::PostOpKernel<T>>,
        }
    }

    /// The vectors of the widest tile that fits in so many `cols`.
    #[inline(always)]
    pub fn vectors_in(&self, cols: usize) -> usize {
        (cols >> self.lanes.trailing_zeros()).min(self.vectors)
    }

    /// `mr` and `nr`: the rows and columns of the widest tile.
    #[inline]
    pub fn tile(&self) -> [usize; 2] {
        [self.max_rows[self.vectors], self.vectors * self.lanes]
    }
}

/// The kernels of one instruction set, which the processor has. It is what BLIS calls a context.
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
        let kernels = match set.vectors() {
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx512 => kernels!(__m512, __m512d, 4),
            #[cfg(target_arch = "x86_64")]
            Vectors::Avx2 => kernels!(__m256, __m256d, 2),
            #[cfg(target_arch = "aarch64")]
            Vectors::Neon => kernels!(float32x4_t, float64x2_t, 4),
            _ => kernels!([f32; 4], [f64; 2], 2),
        };
        set.is_available().then_some(Self { set, kernels })
    }

    /// The kernels of the fastest set that the processor has.
    pub fn best() -> Self {
        static BEST: OnceBox<Library> = OnceBox::new();
        *BEST.get_or_init(|| {
            Box::new(
                InstructionSet::ALL
                    .into_iter()
                    .filter(|set| !set.is_slow())
                    .find_map(Self::new)
                    .expect("plain Rust runs anywhere"),
            )
        })
    }

    /// The instruction set.
    pub fn set(self) -> InstructionSet {
        self.set
    }

    /// The multiply-adds of that type that a core with two vector units does in a cycle.
    pub fn multiply_adds(self, element: ElementType) -> f64 {
        let is_fused = self.set != InstructionSet::Plain;
        self.of(element).lanes as f64 * if element.is_complex() { 1.0 } else { 2.0 } * if is_fused { 1.0 } else { 0.5 }
    }

    /// The kernels that read or write `element`.
    #[inline]
    pub(crate) fn of(self, element: ElementType) -> &'static Kernels {
        &self.kernels[element as usize]
    }

    /// Packs with the kernel that suits the source.
    ///
    /// # Safety
    /// As for [`PackArgs`]. If `from` has contiguous rows, each panel needs a cache line to spare after it.
    #[inline]
    pub(crate) unsafe fn pack_panels(self, args: &PackArgs) {
        let kernels = self.of(args.from.element);
        (if args.from.has_contiguous_rows() { kernels.pack_rows } else { kernels.pack_strided })(args);
    }

    /// Packs `shape` from `from` as one panel at `to`, and returns the matrix to read in its place.
    ///
    /// # Safety
    /// As for [`Library::pack_panels`].
    #[inline]
    pub(crate) unsafe fn pack(self, from: Matrix, to: Matrix, shape: [usize; 2]) -> Matrix {
        self.pack_panels(&PackArgs { from, to, shape, width: shape[1], panel_pitch: 0 });
        Matrix { conjugate: from.conjugate, ..to }
    }
}

impl std::fmt::Debug for Library {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.set.fmt(f)
    }
}
