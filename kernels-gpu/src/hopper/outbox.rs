//! The fast way out for 16-bit results.
//!
//! Rounded sums take half the registers, so a warp can keep one tile's while it starts on the next. They then leave a
//! panel at a time, through the warp's own staging area, while the tensor cores work. The copy engine takes them from
//! there if C is aligned, and otherwise the warp does.

use core::array::from_fn;
use core::mem::zeroed;
use core::ops::Range;

use oxgemm_core::geometry::{Hopper, panel};
use oxgemm_core::params::{Access, EntryAxes, Params};

use super::ring::Corner;
use crate::device::cluster::elect_one;
use crate::device::memory::{global, shared};
use crate::device::thread::{lane, sync_warp};
use crate::device::tma::{Map, fence_shared_writes, wait_for_stores};
use crate::device::wgmma::{Accumulator, round_pair, store_matrix};
use crate::layout::line_offset;
use crate::span::{SPAN, Span};

/// A warp's 16×`N` rounded results.
pub struct Outbox<'a, const N: u32> {
    params: &'a Params,
    pairs: [u32; 64],
    /// The panels that have left.
    sent: u32,
    corner: Corner,
    map: Map,
    staging: u32,
    /// The offset of the half of the staging area to use next.
    half: u32,
}

impl<'a, const N: u32> Outbox<'a, N> {
    const PANEL: u32 = panel(N);
    const PANELS: u32 = N / Self::PANEL;

    /// An empty outbox.
    pub fn new(params: &'a Params, map: Map, staging: u32) -> Self {
        // SAFETY: zero is a valid `u32`.
        let pairs = unsafe { zeroed() };
        Self { params, pairs, sent: Self::PANELS, corner: Corner::default(), map, staging, half: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.sent == Self::PANELS
    }

    /// Scales and rounds `sums`, whose first belongs at `corner`.
    ///
    /// # Safety
    /// The outbox must be empty. C must be planned for the outbox, so beta is zero.
    pub unsafe fn fill(&mut self, sums: &mut Accumulator<N>, alpha: f32, corner: Corner) {
        if alpha != 1.0 {
            for i in 0..N as usize / 2 {
                sums.0[i] = if alpha == 0.0 { 0.0 } else { alpha * sums.0[i] };
            }
        }
        for i in 0..N as usize / 4 {
            self.pairs[i] = round_pair(sums.0[2 * i], sums.0[2 * i + 1]);
        }
        (self.corner, self.sent) = (corner, 0);
    }

    /// Sends the next panel, if one is left.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn send_panel(&mut self) {
        if self.is_empty() {
            return;
        }
        let slot = self.staging + self.half;
        let lane = lane();
        wait_for_stores::<1>();
        sync_warp();
        unroll!(P in [0 1 2 3 4 5 6] {
            if self.sent == P && P < Self::PANELS {
                for square in 0..Self::PANEL / 16 {
                    let to = slot + line_offset(lane % 16, square * 16 + lane / 16 * 8, Self::PANEL);
                    store_matrix(to, from_fn(|i| self.pairs[(P * Self::PANEL / 4 + square * 4) as usize + i]));
                }
            }
        });
        let (c, row, col) = (&self.params.epilogue.c, self.corner.row, self.corner.col + self.sent * Self::PANEL);
        if c.access == Access::Peeled {
            sync_warp();
            self.write_peeled(row, col);
        } else {
            // Not on the other branch too, where it would wait for the last panel's writes to reach the cache.
            fence_shared_writes();
            sync_warp();
            if elect_one() {
                let [near, far] = EntryAxes::coordinates(self.corner.entry.wrapping_sub(c.mapped));
                self.map.store(slot, [col, row, near, far]);
            }
        }
        self.half ^= Hopper::STAGING_BYTES / 2;
        self.sent += 1;
    }

    /// Writes the newest panel to C from `row` and `col` on, with two lanes to a row.
    ///
    /// Writing part of a 32-byte sector costs many times what a whole one does. So a row's piece starts at the sector
    /// that the last panel left unfinished, and only the ends of the tile's row go element by element.
    ///
    /// # Safety
    /// The whole warp must call this together, with the panel in the current half and the one before in the other.
    unsafe fn write_peeled(&self, row: u32, col: u32) {
        const SECTOR: u32 = 16;
        let (Params { m, n, epilogue, .. }, lane) = (self.params, lane());
        let cols = (*n as u32).saturating_sub(col).min(Self::PANEL);
        let (line, own) = (lane / 2, lane % 2);
        if cols == 0 || row + line >= *m as u32 {
            return;
        }
        let (is_first, is_last) = (self.sent == 0, self.sent + 1 == Self::PANELS || col + cols == *n as u32);
        // Places count from one sector before the panel.
        let (lowest, end) = (if is_first { SECTOR } else { 0 }, SECTOR + cols);
        let offset = i64::from(row + line) * epilogue.c.row_stride + i64::from(col);
        let origin = self.corner.entry.wrapping_add_signed(2 * (offset - i64::from(SECTOR)));
        let to = |place: u32| origin + u64::from(2 * place);
        let from = |place: u32| {
            let half = if place < SECTOR { self.half ^ (Hopper::STAGING_BYTES / 2) } else { self.half };
            self.staging + half + line_offset(line, (place + Self::PANEL - SECTOR) % Self::PANEL, Self::PANEL)
        };

        let start = SECTOR - origin as u32 / 2 % SECTOR;
        let rest = start + ((end - start) / SPAN * SPAN).min(Self::PANEL);
        let mut place = start + own * SPAN;
        while place < rest {
            let halves = [0, SPAN].map(|ahead| shared::load(from(place / SPAN * SPAN + ahead)));
            global::store_if(place >= lowest, to(place), Span::within(halves, start % SPAN * 2).words());
            place += SECTOR;
        }
        let write_singly = |places: Range<u32>| {
            let mut place = places.start + own;
            while place < places.end {
                global::store_if(true, to(place), shared::load::<u16>(from(place)));
                place += 2;
            }
        };
        if is_first {
            write_singly(SECTOR..end.min(SECTOR + start % SPAN));
        }
        if is_last {
            write_singly(rest.max(lowest)..end);
        }
    }

    /// Sends all that is left.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn send_rest(&mut self) {
        while !self.is_empty() {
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
