//! Reads a TF32 A that is not k-major into registers, since `wgmma` transposes 16-bit inputs alone.

use core::array::from_fn;

use oxgemm_core::kernel::{CHUNK, MMA_ROWS, Sm90, Swizzle};

use crate::arch::memory::shared;
use crate::arch::thread::lane;

/// The slices in a step.
pub const SLICES: usize = (Sm90::LINE_BYTES / Sm90::SLICE_BYTES) as usize;
const SIZE: u32 = size_of::<f32>() as u32;
/// The elements in a line, and the lines in a panel: one for each value of k.
const LINE: u32 = Sm90::LINE_BYTES / SIZE;

/// Reads one lane's part of a warp's rows.
#[derive(Clone, Copy)]
pub struct FragmentReader {
    /// The offset of its first element in a stage.
    offset: u32,
}

impl FragmentReader {
    /// Odd lanes read their later value of k first, which spreads a warp over all the banks.
    pub fn new(warp: u32) -> Self {
        let (row, k) = (warp * MMA_ROWS + lane() / 4, lane() % 4 + lane() % 2 * 4);
        Self { offset: row / LINE * LINE * Sm90::LINE_BYTES + Self::in_panel(row % LINE, k) }
    }

    const fn in_panel(row: u32, k: u32) -> u32 {
        Swizzle::new(Sm90::LINE_BYTES, CHUNK).apply(k * Sm90::LINE_BYTES + row * SIZE)
    }

    /// Each slice of the tile at shared address `tile`.
    ///
    /// # Safety
    /// The tile's stage must be full.
    pub unsafe fn read(self, tile: u32) -> [[u32; 4]; SLICES] {
        let is_odd = self.offset & Sm90::LINE_BYTES != 0;
        from_fn(|slice| {
            let read = |i: usize| -> u32 {
                let within = self.offset ^ Self::in_panel(i as u32 % 2 * 8, i as u32 / 2 * 4);
                shared::load(tile + within + slice as u32 * 8 * Sm90::LINE_BYTES)
            };
            let ordered = |one: u32, other: u32| if is_odd { [other, one] } else { [one, other] };
            let ([upper, upper_later], [lower, lower_later]) = (ordered(read(0), read(2)), ordered(read(1), read(3)));
            [upper, lower, upper_later, lower_later]
        })
    }
}
