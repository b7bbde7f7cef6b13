//! The fast way out for 16-bit results.
//!
//! Rounded sums take half the registers, so a warp can keep one tile's while it starts on the next. They then leave a
//! panel at a time, through the warp's own staging area and the copy engine, while the tensor cores work.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::Element;
use oxgemm_core::geometry::Hopper;
use oxgemm_core::params::Epilogue;
use oxgemm_core::schedule::Tile;

use crate::device::cluster::elect_one;
use crate::device::thread::{lane, sync_warp};
use crate::device::tma::{Map, fence_shared_writes, wait_for_stores};
use crate::device::wgmma::{Accumulator, round_pair, store_matrix};
use crate::layout::panel_offset;
use crate::tile::entry_offset;

/// A warp's 16×`N` rounded results.
pub struct Outbox<const N: u32> {
    pairs: [u32; 64],
    /// The panels that have left.
    sent: u32,
    /// The map's coordinates of the first element.
    corner: [u32; 3],
    map: Map,
    staging: u32,
    /// The offset of the half of the staging area to use next.
    half: u32,
}

impl<const N: u32> Outbox<N> {
    const PANEL: u32 = Hopper::panel(N);
    const PANELS: u32 = N / Self::PANEL;

    /// An empty outbox.
    pub fn new(map: Map, staging: u32) -> Self {
        // SAFETY: zero is a valid `u32`.
        Self { pairs: unsafe { zeroed() }, sent: Self::PANELS, corner: [0; 3], map, staging, half: 0 }
    }

    /// Scales and rounds `sums`, whose first belongs at `corner`.
    ///
    /// # Safety
    /// The outbox must be empty. C must hold `T` and be planned for the copy engine, so beta is zero.
    pub unsafe fn fill<T: Element>(&mut self, sums: &mut Accumulator<N>, epilogue: &Epilogue, corner: Tile) {
        let alpha = epilogue.weights.typed::<f32>().alpha;
        if alpha != 1.0 {
            for i in 0..N as usize / 2 {
                sums.0[i] *= alpha;
            }
        }
        for i in 0..N as usize / 4 {
            self.pairs[i] = round_pair::<T>(sums.0[2 * i], sums.0[2 * i + 1]);
        }
        let entry = epilogue.c.entry_axis.coordinate(entry_offset(&epilogue.c, corner.entry));
        (self.corner, self.sent) = ([corner.col as u32, corner.row as u32, entry], 0);
    }

    /// Sends the next panel, if one is left.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn send_panel(&mut self) {
        if self.sent == Self::PANELS {
            return;
        }
        let slot = self.staging + self.half;
        let lane = lane();
        wait_for_stores::<1>();
        sync_warp();
        unroll!(P in [0 1 2 3 4 5 6] {
            if self.sent == P && P < Self::PANELS {
                for square in 0..Self::PANEL / 16 {
                    let to = slot + panel_offset(lane % 16, square * 16 + lane / 16 * 8, Self::PANEL);
                    store_matrix(to, from_fn(|i| self.pairs[(P * Self::PANEL / 4 + square * 4) as usize + i]));
                }
            }
        });
        fence_shared_writes();
        sync_warp();
        if elect_one() {
            let [col, row, entry] = self.corner;
            self.map.store(slot, [col + self.sent * Self::PANEL, row, entry]);
        }
        self.half ^= Hopper::STAGING_BYTES / 2;
        self.sent += 1;
    }

    /// Sends all that is left.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn send_rest(&mut self) {
        while self.sent != Self::PANELS {
            self.send_panel();
        }
    }

    /// Sends all that is left, and waits until the staging area may go.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn close(mut self) {
        self.send_rest();
        wait_for_stores::<0>();
    }
}
