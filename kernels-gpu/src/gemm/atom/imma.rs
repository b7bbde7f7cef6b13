//! 8-bit inputs on the tensor cores of Ampere and later: `i8` as it is, and FP8 widened to `f16` in registers.
//! The bytes may also be those of `f16`.
//!
//! A pair of bytes lies as one 16-bit element does, so the fragments are read as [`Hmma`](super::Hmma) reads them.

use core::array::from_fn;
use core::marker::PhantomData;
use core::mem::zeroed;

use oxgemm_core::kernel::{Coord, InputScales, MMA_ROWS, Multistage, Params, ScaleAxis, WARP, WorkTile, holds_pieces};
use oxgemm_core::types::INTEGER_SHIFT;

use super::{Atom, Mode, Variant, store_fragments, warp_place};
use crate::arch::arithmetic::InnerLoop;
use crate::arch::memory::global;
use crate::arch::mma::{multiply_add, multiply_add_integers};
use crate::arch::outlined::input_config;
use crate::arch::quantized::{from_integer, widen_pair};
use crate::arch::thread::{from_lane, lane};
use crate::epilogue::residues::ResidueStore;
use crate::tile::fragments::FragmentLoader;
use crate::tile::routing::input_line;
use crate::tile::{entry_address, first_scale};

/// The most strips of a warp.
const STRIPS: usize = 4;
/// The most groups of eight columns, which leaves each lane the scale of one column to load.
const GROUPS: usize = 4;

/// A warp's scales. Each lane loads those of two rows and a column, a step ahead, and passes them to the others.
struct WarpScales {
    /// Those of this lane's rows and column at the first value of k.
    addresses: [u64; 3],
    loaded: [f32; 3],
    /// Of A, and of B.
    along_k: [ScaleAxis; 2],
    /// The value of k to load for next, and the last.
    k: [u64; 2],
    /// Those of this lane's accumulators.
    rows: [[f32; 2]; STRIPS],
    cols: [[f32; 2]; GROUPS],
}

impl WarpScales {
    /// # Safety
    /// The previous kernel must have ended.
    unsafe fn load(&mut self, depth: u32) {
        let [k, last] = self.k;
        self.loaded = from_fn(|i| global::load_if(true, self.addresses[i].wrapping_add(self.along_k[i / 2].offset(k))));
        self.k[0] = last.min(k + u64::from(depth));
    }

    /// # Safety
    /// The whole warp must call this together.
    unsafe fn share(&mut self, geometry: &Multistage) {
        let of = |own: f32, lane: u32| f32::from_bits(from_lane(own.to_bits(), lane));
        for strip in 0..geometry.strips as usize {
            let first = strip as u32 % 2 * MMA_ROWS + lane() / 4;
            self.rows[strip] = [0, 8].map(|below| of(self.loaded[strip / 2], first + below));
        }
        for j in 0..geometry.cols / 8 {
            self.cols[j as usize] = [0, 1].map(|next| of(self.loaded[2], 8 * j + lane() % 4 * 2 + next));
        }
    }
}

/// For a tile of `M` by `N`, whose step has so many `PAIRS` of values of k.
pub struct Imma<V, const M: u32, const N: u32, const PAIRS: u32> {
    /// As [`store_fragments`] takes them. Until they are scaled, those of integers hold the bits of `i32`.
    acc: [[[f32; 4]; GROUPS]; STRIPS],
    a: FragmentLoader<M, PAIRS>,
    b: FragmentLoader<N, PAIRS>,
    scales: WarpScales,
    variant: PhantomData<V>,
}

type Squares = [[u32; 4]; STRIPS];

impl<V: Variant, const M: u32, const N: u32, const PAIRS: u32> Imma<V, M, N, PAIRS> {
    /// Starts to load the scales of the tile that is this `work`.
    ///
    /// # Safety
    /// The whole warp must call this together, once the previous kernel has ended.
    pub unsafe fn load_scales(&mut self, InputScales { matrices, .. }: &InputScales, params: &Params, work: &WorkTile) {
        let (Multistage { block_config, cols, tile: [.., depth], .. }, corner) = (V::GEOMETRY, work.corner);
        let [down, across, _] = warp_place::<V>();
        let row = |strip: u32| (down + strip * block_config.warps[0]) * MMA_ROWS + lane() % MMA_ROWS;
        let entries = [0, 1].map(|input| first_scale(&matrices[input], work.input_entry));
        let address = |input: usize, within: u32| {
            let tile = [[corner.row, M.into()], [corner.col, N.into()]][input];
            entries[input].wrapping_add(matrices[input].axes[1].offset(input_line(params, input, tile, within)))
        };
        let strip = lane() / MMA_ROWS;
        self.scales.addresses =
            [address(0, row(strip)), address(0, row(strip + 2)), address(1, across * cols + lane())];
        self.scales.along_k = [matrices[0].axes[0], matrices[1].axes[0]];
        self.scales.k = [work.k_steps.start * u64::from(depth), params.k - 1];
        self.scales.load(depth);
    }

    /// Scales the accumulators, unless each step has been.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn finish(&mut self) {
        if input_config().scales_each_step() {
            return;
        }
        if input_config().are_integers() {
            Self::for_each_group(|strip, j| self.acc[strip][j] = self.acc[strip][j].map(from_integer));
        }
        self.scales.share(&V::GEOMETRY);
        Self::for_each_group(|strip, j| {
            let (rows, cols) = (self.scales.rows[strip], self.scales.cols[j]);
            self.acc[strip][j] = from_fn(|i| self.acc[strip][j][i] * (rows[i / 2] * cols[i % 2]));
        });
    }

    /// Stores the accumulators of the `tile` at that corner, if they are sums of residues.
    ///
    /// # Safety
    /// As for [`ResidueStore::store`].
    pub unsafe fn store_residues(&self, params: &Params, tile: Coord) {
        let (Multistage { block_config, strips, cols, .. }, [down, across, _]) = (V::GEOMETRY, warp_place::<V>());
        let residues = ResidueStore::new(tile.entry, entry_address(&params.epilogue.c, tile.entry));
        for strip in 0..strips {
            let row = tile.row as u32 + (down + strip * block_config.warps[0]) * MMA_ROWS;
            residues.store(params, [row, tile.col as u32 + across * cols], |j, i| self.acc[strip as usize][j][i]);
        }
    }

    fn for_each_group(mut visit: impl FnMut(usize, usize)) {
        for strip in 0..V::GEOMETRY.strips as usize {
            (0..V::GEOMETRY.cols as usize / 8).for_each(|j| visit(strip, j));
        }
    }

    /// Adds the products of a slice, where `multiply` adds those of a strip and a group to sums that start at `shift`.
    fn accumulate(&mut self, shift: f32, multiply: impl Fn([f32; 4], usize, usize) -> [f32; 4]) {
        if !input_config().scales_each_step() {
            return Self::for_each_group(|strip, j| self.acc[strip][j] = multiply(self.acc[strip][j], strip, j));
        }
        Self::for_each_group(|strip, j| {
            let (sums, acc) = (multiply([shift; 4], strip, j), self.acc[strip][j]);
            // The products of both scales would be kept, in as many registers as the accumulators.
            let (rows, cols) = (self.scales.rows[strip], self.scales.cols[j]);
            self.acc[strip][j] = from_fn(|i| acc[i].add_product((sums[i] - shift) * cols[i % 2], rows[i / 2], false));
        });
    }
}

impl<V: Variant, const M: u32, const N: u32, const PAIRS: u32> Atom<V> for Imma<V, M, N, PAIRS> {
    type Slice = [Squares; 2];

    fn new(_: &Mode, _: &Params, [row, col, k]: [u32; 3]) -> Self {
        const { assert!(V::GEOMETRY.cols <= WARP, "a warp has too many columns") };
        const { assert!(!holds_pieces([M, N]) || (V::GEOMETRY.cols == WARP && V::GEOMETRY.block_config.warps[2] == 1)) };
        let (a, b) = (FragmentLoader::of_a([k / 2, row], true), FragmentLoader::of_b([k / 2, col], true));
        // SAFETY: both are plain numbers.
        unsafe { Self { acc: zeroed(), a, b, scales: zeroed(), variant: PhantomData } }
    }

    unsafe fn start_step(&mut self) {
        if input_config().scales_each_step() {
            self.scales.share(&V::GEOMETRY);
            self.scales.load(V::GEOMETRY.tile[2]);
        }
    }

    unsafe fn read(&self, stage: u32, slice: u32, _: &Mode) -> [Squares; 2] {
        let (Multistage { block_config, strips, cols, offsets, .. }, mut squares) =
            (V::GEOMETRY, zeroed::<[Squares; 2]>());
        for j in 0..cols / 16 {
            squares[1][j as usize] = self.b.load(stage + offsets[1], [slice, j], true);
        }
        for i in 0..strips {
            squares[0][i as usize] = self.a.load(stage + offsets[0], [slice, i * block_config.warps[0]], true);
        }
        squares
    }

    unsafe fn multiply(&mut self, [a, b]: &[Squares; 2], _: &Mode) {
        let group = |j: usize| [b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]];
        if input_config().are_integers() {
            return self.accumulate(INTEGER_SHIFT, |sums, strip, j| multiply_add_integers(sums, a[strip], group(j)));
        }
        if holds_pieces([M, N]) && input_config().are_half_bytes() {
            // The tensor cores round their sums towards zero, so those stay short.
            return Self::for_each_group(|strip, j| {
                let (sums, acc) = (multiply_add([0.0; 4], a[strip], group(j)), self.acc[strip][j]);
                self.acc[strip][j] = from_fn(|i| acc[i].add_product(sums[i], 1.0, false));
            });
        }
        // Both inputs have their values of k shuffled alike, which changes no sum.
        let widen = |input: usize, word: u32| [word as u16, (word >> 16) as u16].map(|pair| widen_pair(input, pair));
        self.accumulate(0.0, |mut sums, strip, j| {
            for half in 0..2 {
                let [upper, lower] = [0, 1].map(|row| widen(0, a[strip][2 * half + row]));
                sums = multiply_add(sums, [upper[0], lower[0], upper[1], lower[1]], widen(1, group(j)[half]));
            }
            sums
        });
    }

    unsafe fn store(&self, strip: usize, corner: u32) {
        store_fragments::<V, _>(corner, |j, i| self.acc[strip][j][i]);
    }
}
