//! Substitution with a small lower triangular A, or multiplication by one, in place on C.
//!
//! A lane has a column of C, and a warp some rows in registers. The warps take turns: each finishes its rows with the square
//! of A on the diagonal, and passes them to the later warps, which add them in with a square of their own.

use core::mem::zeroed;

use oxgemm_core::kernel::{CHUNK, Coord, Params, TriangularSmem, WARP};
use oxgemm_core::problem::Triangular;
use oxgemm_core::types::{Divide, Pivot};

use crate::arch::arithmetic::{DeviceElement, Fma, InnerLoop};
use crate::arch::memory::{global, shared, shared_base};
use crate::arch::pdl::{launch_dependents, wait_for_previous_kernel};
use crate::arch::thread::{
    block_idx_x, keep_rolled, lane, opaque, opaque_address, opaque_each_time, sync_threads, sync_warp, warp_idx,
};
use crate::tile::Window;

/// A warp's `ROWS` of A and C. A lane loads `SHARE` elements of a square, and reads it back in vectors of `LEN`.
struct Strip<'p, T, const ROWS: usize, const SHARE: usize, const LEN: usize> {
    params: &'p Params,
    kind: Triangular,
    warp: u32,
    a: Window,
    /// From the lane's column on.
    c: Window,
    acc: [T; ROWS],
}

impl<T: DeviceElement + Divide + InnerLoop, const ROWS: usize, const SHARE: usize, const LEN: usize>
    Strip<'_, T, ROWS, SHARE, LEN>
{
    const SMEM: TriangularSmem = TriangularSmem { rows: ROWS as u32, size: size_of::<T>() as u32 };

    /// The row and column in a square of the lane's first element, and those from there to each next one. Neighbouring lanes
    /// have neighbours in memory.
    fn places(&self) -> [[u32; 2]; 2] {
        let ([line, along], lines) = ([lane() / ROWS as u32, lane() % ROWS as u32], WARP / ROWS as u32);
        if self.params.a.column_major { [[along, line], [0, lines]] } else { [[line, along], [lines, 0]] }
    }

    /// Starts to load the square that multiplies the rows of an `earlier` warp, with zeros from the diagonal on.
    ///
    /// # Safety
    /// The previous kernel must have ended, as it must for every method.
    unsafe fn load_square(&self, earlier: u32) -> [T; SHARE] {
        let ([[mut row, col], [down, across]], mut square) = (self.places(), zeroed::<[T; SHARE]>());
        let mut col = earlier * ROWS as u32 + col;
        let (mut address, step) =
            (self.a.address::<T>(row, col), self.a.address::<T>(down, across) - self.a.address::<T>(0, 0));
        for i in 0..SHARE {
            let exists = (row < self.a.clip(ROWS as u32, 0)[0]) & (col < self.warp * ROWS as u32 + row);
            square[i] = global::load_element_if(exists, address);
            (row, col, address) = (row + down, col + across, opaque_address(address + step));
        }
        square
    }

    /// # Safety
    /// The whole warp must call this together.
    unsafe fn share_square(&self, square: [T; SHARE]) {
        let [first, step] = self.places();
        let mut at = shared_base() + Self::SMEM.of_a(self.warp, first);
        sync_warp();
        for i in 0..SHARE {
            let element = square[i].conjugate_if(self.params.a.conjugate);
            shared::store(at, if self.kind.solves { -element } else { element });
            at = opaque_each_time(at + Self::SMEM.of_a(0, step));
        }
        sync_warp();
    }

    /// Has a lane for each row share its element of the diagonal, as a pivot if that divides.
    ///
    /// # Safety
    /// The warp must meet before it reads them.
    unsafe fn share_diagonal(&self) {
        let row = self.warp * ROWS as u32 + lane();
        let is_read = lane() < self.a.clip(ROWS as u32, 0)[0] && !self.kind.has_unit_diagonal;
        let stored = global::load_element_if::<T>(is_read, self.a.address::<T>(lane(), row));
        let element = if is_read { stored.conjugate_if(self.params.a.conjugate) } else { T::scalar(1.0) };
        let Pivot { scale, value, reciprocal } = element.pivot();
        let parts = [scale, if self.kind.solves { value } else { element }, reciprocal];
        if lane() < ROWS as u32 {
            (0..3).for_each(|part| shared::store(shared_base() + Self::SMEM.of_pivot(row, part), parts[part as usize]));
        }
    }

    /// Calls `each` with the number of each row, whether the lane has an element of C in it, and its address.
    fn for_rows(&self, mut each: impl FnMut(usize, bool, u64)) {
        let ([rows, cols], mut address) = (self.c.clip(ROWS as u32, 1), self.c.address::<T>(0, 0));
        let rows = opaque_each_time(rows * cols);
        for row in 0..ROWS {
            address = opaque_address(address);
            each(row, (row as u32) < rows, address);
            address = address.wrapping_add_signed(self.c.row_stride * size_of::<T>() as i64);
        }
    }

    /// # Safety
    /// No thread may have written them.
    unsafe fn load_rows(&self) -> [T; ROWS] {
        let mut rows: [T; ROWS] = zeroed();
        self.for_rows(|row, exists, address| rows[row] = global::load_element_if(exists, address));
        rows
    }

    /// Adds `x` times a `col` of the shared square to the rows from the `first` on.
    ///
    /// # Safety
    /// The square must have been shared.
    unsafe fn add_column(&mut self, x: T, col: usize, first: usize) {
        let at = shared_base() + Self::SMEM.of_a(self.warp, [0, col as u32]);
        for vector in 0..ROWS / LEN {
            let column: [T; LEN] =
                if (vector + 1) * LEN > first { shared::load(at + vector as u32 * CHUNK) } else { zeroed() };
            for i in 0..LEN {
                let before = self.acc[vector * LEN + i];
                self.acc[vector * LEN + i] =
                    if vector * LEN + i >= first { before.add_product(column[i], x, false) } else { before };
            }
        }
    }

    /// Goes down the square on the diagonal, and passes on what the later rows need: the solution, or C's old value.
    ///
    /// # Safety
    /// That square and its diagonal must have been shared, and the earlier rows added.
    unsafe fn finish<const SOLVES: bool>(&mut self) {
        let old = if SOLVES { zeroed() } else { self.load_rows() };
        for row in 0..ROWS {
            let part = |part| {
                shared::load::<T>(shared_base() + Self::SMEM.of_pivot(self.warp * ROWS as u32 + row as u32, part))
            };
            self.acc[row] = match SOLVES {
                true => self.acc[row].divided_by::<Fma>(Pivot { scale: part(0), value: part(1), reciprocal: part(2) }),
                false => self.acc[row] + old[row].scaled_by(part(1)),
            };
            self.add_column(if SOLVES { self.acc[row] } else { old[row] }, row, row + 1);
        }
        for row in 0..ROWS {
            let at = shared_base() + Self::SMEM.of_c(self.warp, [row as u32, lane()]);
            shared::store(at, if SOLVES { self.acc[row] } else { old[row] });
        }
    }
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<T: DeviceElement + Divide + InnerLoop, const ROWS: usize, const SHARE: usize, const LEN: usize>(
    &kind: &Triangular,
    params: &Params,
) {
    let (corner, warp) = (params.scheduler.corner(block_idx_x().into()), warp_idx());
    launch_dependents();
    let a = Window::new(&params.a, [params.m; 2], Coord { col: 0, ..corner }).skip(warp * ROWS as u32, 0);
    let c = Window::new(&params.epilogue.c, [params.m, params.n], corner).skip(warp * ROWS as u32, lane());
    let mut strip = Strip::<T, ROWS, SHARE, LEN> { params, kind, warp, a, c, acc: zeroed() };
    let (alpha, turns) = (T::from_c64(params.epilogue.scalars.alpha.value), (params.m as u32).div_ceil(ROWS as u32));
    wait_for_previous_kernel();

    let mut square = strip.load_square(0);
    if kind.solves {
        strip.acc = strip.load_rows();
    }
    strip.share_diagonal();
    (0..ROWS)
        .for_each(|row| strip.acc[row] = strip.acc[row].scaled_by(if kind.solves { alpha } else { T::scalar(1.0) }));
    for turn in 0..opaque(turns) {
        keep_rolled();
        if warp >= turn {
            strip.share_square(square);
            square = strip.load_square(turn + 1);
        }
        if warp == turn {
            if kind.solves {
                strip.finish::<true>()
            } else {
                strip.finish::<false>()
            }
            // Its registers are then free meanwhile.
            square = zeroed();
        }
        sync_threads();
        if warp > turn && warp < turns {
            for col in 0..ROWS {
                let x =
                    shared::load(shared_base() + Strip::<T, ROWS, SHARE, LEN>::SMEM.of_c(turn, [col as u32, lane()]));
                strip.add_column(x, col, 0);
            }
        }
    }
    let scalar = if kind.solves { T::scalar(1.0) } else { alpha };
    strip.for_rows(|row, exists, address| global::store_element_if(exists, address, strip.acc[row].scaled_by(scalar)));
}
