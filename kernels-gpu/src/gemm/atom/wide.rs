//! The tensor cores for inputs of 32 bits or more: those for `f64`, and those for TF32, whose operands lie alike.
//!
//! Widening to `f64` is exact, so `f32` inputs keep all their bits and gain wide accumulators. A complex product is
//! four real ones, and a conjugate only flips a sign bit as it is read.

use core::array::from_fn;
use core::mem::{transmute_copy, zeroed};

use oxgemm_core::kernel::{MMA_ROWS, Multistage, Params, SmemTile};
use oxgemm_core::{ElementType, Scalar, Storable, c64};

use super::{Acc, Atom, Mode, Variant, store_fragments};
use crate::arch::memory::shared;
use crate::arch::mma::WideMma;
use crate::arch::thread::{lane, opaque};

/// The most strips of a warp, and the most groups of eight columns.
const MOST: [usize; 2] = [4, 8];

/// The accumulators are kept in `X`. Each instruction takes `QUADS` times 4 values of k.
pub struct Wide<X, const QUADS: usize> {
    /// The real parts and the imaginary ones. For each strip and each eight columns, as [`store_fragments`] takes them.
    acc: [[[[X; 4]; MOST[1]]; MOST[0]]; 2],
    /// The places of this lane's first elements in the tiles of A and of B.
    first: [u32; 2],
    /// For A and for B: the sign bit of a word, if it is conjugated.
    signs: [u32; 2],
}

/// The real part of an element, or else the imaginary one with `sign` flipped, as an operand.
fn operand<X: WideMma>(element: impl Scalar, part: usize, sign: u32) -> X {
    let c64 { re, im } = element.to_c64();
    X::operand(if part == 0 { re } else { f64::from_bits(im.to_bits() ^ u64::from(sign) << 32) })
}

impl<V: Variant, X: WideMma, const QUADS: usize> Atom<V> for Wide<X, QUADS> {
    /// For each eight rows of A, and each eight columns of B.
    type Slice = [[[Acc<V>; QUADS]; 8]; 2];

    fn new(mode: &Mode, params: &Params, [row, col, k]: [u32; 3]) -> Self {
        const { assert!(V::GEOMETRY.cols as usize <= 8 * MOST[1], "a warp has too many columns") };
        let first = |layout: &SmemTile, across: u32| {
            opaque(layout.swizzle(layout.plain([k + lane() % 4, across + lane() / 4])))
        };
        Self {
            // SAFETY: zero is a valid number.
            acc: unsafe { zeroed() },
            first: [first(&mode.layouts[0], row), first(&mode.layouts[1], col)],
            signs: [params.a.conjugate, params.b.conjugate].map(|conjugate| opaque(u32::from(conjugate) << 31)),
        }
    }

    unsafe fn read(&self, stage: u32, slice: u32, mode: &Mode) -> Self::Slice {
        let Multistage { block_config, strips, cols, depth, offsets, .. } = V::GEOMETRY;
        let load = |input: usize, quad: usize, across: u32| {
            let (layout, k) = (&mode.layouts[input], slice * depth + 4 * quad as u32);
            let at = offsets[input] + layout.beyond(stage + self.first[input], layout.plain([k, across]));
            // An instruction wants like parts of A in neighbouring registers. Reading both at once would cost moves.
            if V::Input::ELEMENT_TYPE == ElementType::C64 && input == 0 {
                transmute_copy(&[at, at + 8].map(|at| shared::load::<f64>(at)))
            } else {
                shared::load(at)
            }
        };
        let mut elements: <Self as Atom<V>>::Slice = zeroed();
        for j in 0..cols / 8 {
            elements[1][j as usize] = from_fn(|quad| load(1, quad, 8 * j));
        }
        for i in 0..2 * strips {
            elements[0][i as usize] =
                from_fn(|quad| load(0, quad, i / 2 * block_config.warps[0] * MMA_ROWS + i % 2 * 8));
        }
        elements
    }

    unsafe fn multiply(&mut self, [from_a, from_b]: &Self::Slice, _: &Mode) {
        let (Multistage { strips, cols, .. }, [a_sign, b_sign]) = (V::GEOMETRY, self.signs);
        let parts = if V::Input::ELEMENT_TYPE.is_complex() { 2 } else { 1 };
        for a_part in 0..parts {
            for i in 0..strips as usize {
                let a: [_; QUADS] = from_fn(|quad| from_fn(|half| operand(from_a[2 * i + half][quad], a_part, a_sign)));
                for j in 0..cols as usize / 8 {
                    for b_part in 0..parts {
                        let b = from_b[j].map(|element| operand::<X>(element, b_part, b_sign));
                        let acc = &mut self.acc[a_part ^ b_part][i][j];
                        *acc = X::multiply_add(*acc, a, if a_part & b_part == 1 { b.map(X::negated) } else { b });
                    }
                }
            }
        }
    }

    unsafe fn store(&self, strip: usize, corner: u32) {
        store_fragments::<V, Acc<V>>(corner, |j, i| {
            Scalar::from_c64(c64::new(self.acc[0][strip][j][i].into(), self.acc[1][strip][j][i].into()))
        });
    }
}
