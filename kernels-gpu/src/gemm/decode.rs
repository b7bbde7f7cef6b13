//! 8-bit GEMM for any strides and any blocks of scales, on any GPU.
//!
//! Threads load single elements and decode them to `f32`, and [`Fma`] multiplies. The sums of each *run* of k, over
//! which no scale changes, are scaled and added to the tile's.

use core::array::from_fn;
use core::marker::PhantomData;

use oxgemm_core::ElementType;
use oxgemm_core::kernel::{Coord, InputScales, Matrix, Multistage, Params, WorkTile};
use oxgemm_core::types::Byte;

use super::atom::{Atom, Fma, Mode, Variant, warp_place};
use super::multistage;
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::quantized::decode;
use crate::arch::thread::{block_idx_x, opaque, sync_threads, thread_idx_x};
use crate::tile::routing::{BlockWork, input_line, is_mapped};
use crate::tile::{Window, first_scale};

/// The most values of k in a run. `f32` holds the sums of so many products of `i8` exactly.
const LONGEST_RUN: u64 = 1024;
/// The elements of each input that a thread loads in a step.
const PASSES: usize = 8;
const VECTOR_LEN: usize = 4;

/// A row of the variant table, with the type that its stages hold.
struct Decoded<V>(PhantomData<V>);

impl<V: Variant> Variant for Decoded<V> {
    type Input = f32;
    const GEOMETRY: Multistage = Multistage::new(ElementType::F32, V::GEOMETRY.tile, V::GEOMETRY.block_config);
}

/// One thread's share of the tiles of A or B: `INPUT` 0 or 1.
struct TileLoader<V, const INPUT: usize> {
    /// What is left of the input, with k down its rows.
    window: Window,
    along_k: bool,
    /// If they are mapped, the rows of A or columns of B from the window's first to that of each pass.
    lines: [i64; PASSES],
    elements: [Byte; PASSES],
    variant: PhantomData<V>,
}

impl<V: Variant, const INPUT: usize> TileLoader<V, INPUT> {
    const LEN: u32 = V::GEOMETRY.tile[INPUT];
    const DEPTH: u32 = V::GEOMETRY.tile[2];

    /// # Safety
    /// The `corner` must exist in `matrix`, which has k down its rows, and that `shape`. If it gathers, the previous
    /// kernel must have ended.
    unsafe fn new(params: &Params, matrix: &Matrix, shape: [u64; 2], corner: Coord) -> Self {
        const { assert!(Self::LEN * Self::DEPTH == PASSES as u32 * V::GEOMETRY.threads, "passes must cover a step") };
        let (window, elements) = (Window::new(matrix, shape, corner), [Byte(0); PASSES]);
        let loader = Self { window, along_k: matrix.column_major, lines: [0; PASSES], elements, variant: PhantomData };
        let line = |pass: usize| input_line(params, INPUT, [corner.col, Self::LEN.into()], loader.place(pass)[1]);
        if !is_mapped(INPUT) {
            return loader;
        }
        Self { lines: from_fn(|pass| line(pass) as i64 - corner.col as i64), ..loader }
    }

    /// The value of k of its element in a `pass`, and the row or column. Threads lie along the nearer axis.
    fn place(&self, pass: usize) -> [u32; 2] {
        let number = thread_idx_x() + pass as u32 * V::GEOMETRY.threads;
        if self.along_k {
            [number % Self::DEPTH, number / Self::DEPTH]
        } else {
            [number / Self::LEN, number % Self::LEN]
        }
    }

    /// Starts to load the next step, of which so many values of k are `left`.
    ///
    /// # Safety
    /// The previous kernel must have ended.
    unsafe fn load(&mut self, left: u64) {
        let ([_, len], depth) = (self.window.clip(0, Self::LEN), left.min(Self::DEPTH.into()) as u32);
        for pass in 0..PASSES {
            let [k, across] = self.place(pass);
            let mapped =
                self.window.address::<Byte>(k, 0).wrapping_add_signed(self.lines[pass] * self.window.col_stride);
            let (address, exists) =
                if is_mapped(INPUT) { (mapped, true) } else { (self.window.address::<Byte>(k, across), across < len) };
            self.elements[pass] = global::load_if(k < depth && exists, address);
        }
        self.window = self.window.skip(Self::DEPTH, 0);
    }

    /// # Safety
    /// Nobody may be reading the stage.
    unsafe fn store(&self) {
        let Multistage { layouts, offsets, .. } = V::GEOMETRY;
        for pass in 0..PASSES {
            let to = shared_base() + offsets[INPUT] + layouts[INPUT][0].plain(self.place(pass));
            shared::store(to, decode(INPUT, self.elements[pass]));
        }
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<Row: Variant>(params: &Params, InputScales { matrices, .. }: &InputScales) {
    type Sums<Row> = Fma<Decoded<Row>, VECTOR_LEN>;
    let Multistage { tile: tile @ [.., depth], strip_rows, cols, layouts, .. } = Decoded::<Row>::GEOMETRY;
    let Some(work) = BlockWork::find(params, block_idx_x().into()) else { return };
    let WorkTile { corner, input_entry: entry, k_steps } = work.tile;
    let (mut k, end) = (k_steps.start * u64::from(depth), params.k.min(k_steps.end * u64::from(depth)));
    let at = |col| Coord { entry, row: k, col };
    let mut a = TileLoader::<Decoded<Row>, 0>::new(params, &params.a.transposed(), [end, work.end], at(corner.row));
    let mut b = TileLoader::<Decoded<Row>, 1>::new(params, &params.b, [end, params.n], at(corner.col));
    let (mode, [down, across, _]) = (Mode::real([layouts[0][0], layouts[1][0]]), warp_place::<Row>());
    let warp_corner = [down * strip_rows, across * cols, 0];
    let zeros = || Sums::<Row>::new(&mode, params, warp_corner);
    let entries: [u64; 2] = from_fn(|input| first_scale(&matrices[input], entry));
    let scale = |k: u64, input: usize, within: u32| {
        let ([along_k, across], span) = (matrices[input].axes, [[corner.row, corner.col][input], tile[input].into()]);
        let line = input_line(params, input, span, warp_corner[input] + within);
        global::load_if(true, entries[input].wrapping_add(along_k.offset(k)).wrapping_add(across.offset(line)))
    };
    let run_len = |k: u64| {
        let [of_a, of_b] = [0, 1].map(|input| matrices[input].axes[0].locate(k).1);
        of_a.min(of_b).min(end - k).min(LONGEST_RUN) as u32
    };

    wait_for_previous_kernel();
    launch_dependents();
    a.load(end - k);
    b.load(end - k);
    let (mut total, mut sums, mut run_left) = (zeros(), zeros(), run_len(k));
    while k < end {
        let slice = k as u32 % depth;
        if slice == 0 {
            sync_threads();
            a.store();
            b.store();
            sync_threads();
            let left = (end - k).saturating_sub(depth.into());
            a.load(left);
            b.load(left);
        }
        let slices = run_left.min(depth - slice);
        let mut multiply = |slice: u32| sums.multiply(&sums.read(shared_base(), slice, &mode), &mode);
        if slices == depth {
            (0..depth).for_each(multiply)
        } else {
            (slice..opaque(slice + slices)).for_each(&mut multiply)
        }
        (k, run_left) = (k + u64::from(slices), run_left - slices);
        if run_left == 0 {
            total.add_scaled(&sums, |input, within| scale(k - 1, input, within));
            (sums, run_left) = (zeros(), run_len(k));
        }
    }
    multistage::store::<Decoded<Row>, VECTOR_LEN>(&total, params, corner, work.end);
}
