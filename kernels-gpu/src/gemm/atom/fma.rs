//! Plain fused multiply-adds, for any type on any GPU.
//!
//! Both inputs lie k by k in a stage, so a thread reads its values of either as vectors. Its register tile is squares
//! of one vector each way, a whole grid of lanes apart.

use core::array::from_fn;
use core::marker::PhantomData;
use core::mem::zeroed;

use oxgemm_core::Scalar;
use oxgemm_core::kernel::{Multistage, Params, WARP};

use super::{Acc, Atom, Mode, Variant};
use crate::arch::arithmetic::{DeviceElement, InnerLoop};
use crate::arch::memory::shared;
use crate::arch::thread::{lane, opaque};

/// The most vectors down a register tile, and across it.
const MOST: usize = 4;

pub struct Fma<V: Variant, const VECTOR: usize> {
    squares: [[[[Acc<V>; VECTOR]; VECTOR]; MOST]; MOST],
    /// The offsets in a stage of this thread's first values of A and of B.
    first: [u32; 2],
    /// Whether the accumulators are the conjugates of what is wanted. The loop conjugates B alone, by a sign within an
    /// instruction, since `Ā·B` is the conjugate of `A·B̄`.
    conjugate: bool,
    variant: PhantomData<V>,
}

impl<V: Variant, const VECTOR: usize> Fma<V, VECTOR> {
    const LANES_ACROSS: u32 = WARP * VECTOR as u32 / V::GEOMETRY.strip_rows;
    /// From one of a thread's vectors to the next: the rows, and the columns.
    const SPACING: [u32; 2] =
        [V::GEOMETRY.block_config.warps[0] * V::GEOMETRY.strip_rows, Self::LANES_ACROSS * VECTOR as u32];
    /// A thread's vectors down and across.
    const VECTORS: [usize; 2] = [V::GEOMETRY.strips as usize, (V::GEOMETRY.cols / Self::SPACING[1]) as usize];

    /// This thread's first row and column within its warp's.
    fn place() -> [u32; 2] {
        [lane() / Self::LANES_ACROSS, lane() % Self::LANES_ACROSS].map(|lanes| lanes * VECTOR as u32)
    }

    /// Adds other `sums`, each times the `scale` of its row and of its column. That takes 0 or 1 for which it is, and
    /// its distance from the warp's first.
    pub fn add_scaled(&mut self, sums: &Self, scale: impl Fn(usize, u32) -> Acc<V>) {
        // SAFETY: zero is a valid scalar.
        let mut scales: [[[Acc<V>; VECTOR]; MOST]; 2] = unsafe { zeroed() };
        for input in 0..2 {
            for i in 0..MOST {
                if i < Self::VECTORS[input] {
                    let first = Self::place()[input] + i as u32 * Self::SPACING[input];
                    scales[input][i] = from_fn(|within| scale(input, first + within as u32));
                }
            }
        }
        for row in 0..Self::VECTORS[0] * VECTOR {
            for col in 0..Self::VECTORS[1] * VECTOR {
                let ([i, j], [line, within]) = ([row / VECTOR, col / VECTOR], [row % VECTOR, col % VECTOR]);
                let (acc, scale) = (&mut self.squares[i][j][line][within], scales[0][i][line] * scales[1][j][within]);
                *acc = acc.add_product(sums.squares[i][j][line][within], scale, false);
            }
        }
    }
}

impl<V: Variant, const VECTOR: usize> Atom<V> for Fma<V, VECTOR> {
    type Slice = [[[V::Input; VECTOR]; MOST]; 2];

    fn new(_: &Mode, params: &Params, [row, col, k]: [u32; 3]) -> Self {
        const { assert!(Self::VECTORS[1] <= MOST, "a register tile has too many columns") };
        let Multistage { size, layouts, offsets, .. } = V::GEOMETRY;
        let first =
            from_fn(|i| opaque(offsets[i] + k * layouts[i][0].strides[0] + ([row, col][i] + Self::place()[i]) * size));
        // SAFETY: zero is a valid scalar.
        Self { squares: unsafe { zeroed() }, first, conjugate: params.a.conjugate, variant: PhantomData }
    }

    unsafe fn read(&self, stage: u32, slice: u32, _: &Mode) -> Self::Slice {
        let (Multistage { size, layouts, .. }, mut vectors): (_, Self::Slice) = (V::GEOMETRY, zeroed());
        for input in 0..2 {
            for i in 0..MOST {
                if i < Self::VECTORS[input] {
                    let within = slice * layouts[input][0].strides[0] + i as u32 * Self::SPACING[input] * size;
                    vectors[input][i] = shared::load(stage + self.first[input] + within);
                }
            }
        }
        vectors
    }

    unsafe fn multiply(&mut self, [a, b]: &Self::Slice, mode: &Mode) {
        let cols = Self::VECTORS[1] * VECTOR;
        for row in 0..Self::VECTORS[0] * VECTOR {
            for step in 0..cols {
                // Back and forth, so that every product shares an operand with the one before.
                let col = if row % 2 == 0 { step } else { cols - 1 - step };
                let (a, b) = (a[row / VECTOR][row % VECTOR].widen(), b[col / VECTOR][col % VECTOR].widen());
                let acc = &mut self.squares[row / VECTOR][col / VECTOR][row % VECTOR][col % VECTOR];
                *acc = acc.add_product(a, b, mode.conjugates_one);
            }
        }
    }

    unsafe fn store(&self, strip: usize, corner: u32) {
        let [row, col] = Self::place();
        for j in 0..Self::VECTORS[1] {
            for line in 0..VECTOR {
                let (row, col) = (row + line as u32, col + j as u32 * Self::SPACING[1]);
                let at = corner + row * V::GEOMETRY.slab_pitch + col * size_of::<Acc<V>>() as u32;
                shared::store(at, self.squares[strip][j][line].map(|acc| acc.conjugate_if(self.conjugate)));
            }
        }
    }
}
