//! Stores a tile's results while the next tile is multiplied.
//!
//! Results of 16 bits take half the registers, so a warp can keep one tile's while it starts on the next. They then leave
//! a panel at a time, through the warp's own staging area, while the tensor cores work. TMA takes them from there if C
//! is aligned, and otherwise the warp does.
//!
//! An activation takes as long as several steps, and needs the accumulators unrounded. So only the first half of them
//! is activated between two tiles. The same registers keep the second half, which is activated and leaves a square at a
//! time.
//!
//! Rows of groups, scattered rows and gated results leave in the warp's own stores too, a chunk at a time.

use core::array::from_fn;
use core::mem::zeroed;
use core::ops::Range;

use oxgemm_core::kernel::{MMA_ROWS, Params, Sm90, WARP, half_line_offset, panel};

use super::Block;
use super::pipeline::Corner;
use super::staging::{HALF, meet, square_address, store_box};
use super::wide::{self, PANEL_WORDS, is_wide};
use crate::arch::cluster::elect_one;
use crate::arch::memory::{global, shared};
use crate::arch::outlined::{activate_quickly, apply_gate_quickly, epilogue_config, input_config};
use crate::arch::thread::{lane, opaque, opaque_each_time, sync_warp};
use crate::arch::tma::{commit_stores, fence_shared_writes, wait_for_stores};
use crate::arch::wgmma::{Accumulator, round_pair, store_matrix, store_transposed_matrix};
use crate::epilogue::warp::transposing_rank;
use crate::tile::routing::row_of_c;
use crate::tile::span::{SPAN, Span};

/// A warp's 16×`N` results.
pub struct AsyncStore<'a, const N: u32> {
    block: &'a Block<'a>,
    /// Pairs of results, those of `f32`, or half of the accumulators that await an activation.
    words: [u32; 64],
    /// The squares of 16 columns that have been staged.
    sent: u32,
    corner: Corner,
    /// The [end](Block::row_end) of its rows.
    row_end: u32,
    staging: u32,
    /// The offset of the half of the staging area to use next.
    half: u32,
}

impl<'a, const N: u32> AsyncStore<'a, N> {
    const PANEL: u32 = panel(N);
    const SQUARES: u32 = N / 16;
    const PANEL_SQUARES: u32 = Self::PANEL / 16;
    /// The squares that are activated between two tiles: the first half, in whole panels.
    const EARLY: u32 = (N / Self::PANEL).div_ceil(2) * Self::PANEL_SQUARES;

    /// One with nothing to store.
    pub fn new(block: &'a Block<'a>, staging: u32) -> Self {
        // SAFETY: zero is a valid `u32`.
        let words = unsafe { zeroed() };
        Self { block, words, sent: Self::SQUARES, corner: Corner::default(), row_end: 0, staging, half: 0 }
    }

    /// One with nothing to store, that goes on where this one stopped.
    pub fn emptied(self) -> Self {
        Self { half: self.half, ..Self::new(self.block, self.staging) }
    }

    pub fn is_empty(&self) -> bool {
        self.sent == Self::SQUARES
    }

    /// Takes `acc`, whose first is at `corner` of the product, and which lack only their activation or gate, and
    /// rounding.
    ///
    /// # Safety
    /// The whole warp must call this together, with nothing left to store. C must be planned for the async store.
    pub unsafe fn fill(&mut self, acc: &Accumulator<N>, corner: Corner, row_end: u32) {
        (self.corner, self.row_end, self.sent) = (corner, row_end, 0);
        // Every branch sets the same word last. Otherwise LLVM would put those words in local memory.
        if is_wide(self.block) {
            let quarter = N as usize / 4;
            (quarter..(2 * quarter).min(64)).for_each(|i| self.words[i] = acc.0[i].to_bits());
            return (0..quarter).for_each(|i| self.words[i] = acc.0[i].to_bits());
        }
        if self.is_gated() {
            return (0..N as usize / 4).for_each(|i| self.words[i] = Self::gated_pair(acc, i));
        }
        if epilogue_config().activation().is_none() {
            for i in 0..N as usize / 4 {
                self.words[i] = round_pair(acc.0[2 * i], acc.0[2 * i + 1]);
            }
            return;
        }
        let early = 8 * Self::EARLY as usize;
        for i in 0..early / 2 {
            self.words[i] = round_pair(activate_quickly(acc.0[2 * i]), activate_quickly(acc.0[2 * i + 1]));
        }
        while opaque(self.sent) < Self::EARLY {
            self.stage_panel(Self::EARLY);
            self.dispatch();
        }
        for i in 0..N as usize / 4 {
            self.words[i] = if early + i < N as usize / 2 { acc.0[early + i].to_bits() } else { 0 };
        }
    }

    /// Whether it has a gate, as it may only if the inputs are not swapped.
    fn is_gated(&self) -> bool {
        !self.block.has_weights() && self.block.is_gated()
    }

    /// Pair number `i` of the gated results, which fill half of the words.
    ///
    /// An interleaved gate leaves a lane columns that are four apart. [`AsyncStore::write_chunks`] sorts them.
    ///
    /// # Safety
    /// The epilogue must be gated.
    unsafe fn gated_pair(acc: &Accumulator<N>, i: usize) -> u32 {
        if i >= N as usize / 8 {
            return 0;
        }
        let result = |second: usize| {
            let (half, interleaved) = (2 * i + second, 8 * (i / 2) + 4 * second + 2 * (i % 2));
            let [gate, up] = match epilogue_config().has_halves() {
                true => [acc.0[half], acc.0[N as usize / 4 + half]],
                false => [acc.0[interleaved], acc.0[interleaved + 1]],
            };
            apply_gate_quickly(gate, up)
        };
        round_pair(result(0), result(1))
    }

    /// Sends as much as a step has time for, if anything is left.
    ///
    /// # Safety
    /// The whole warp must call this together.
    #[inline(always)]
    pub unsafe fn send_piece(&mut self) {
        if self.is_empty() {
            return;
        }
        if is_wide(self.block) {
            return self.send_wide_panel();
        }
        let activates = epilogue_config().activation().is_some() && !self.is_gated();
        let ends_panel = if activates { self.stage_square() } else { self.stage_panel(Self::SQUARES) };
        if ends_panel {
            self.dispatch();
        }
    }

    /// # Safety
    /// The whole warp must call this together, with a panel of `f32` left.
    unsafe fn send_wide_panel(&mut self) {
        let (mut words, before) = (zeroed::<[u32; PANEL_WORDS]>(), 16 * self.sent);
        unroll!(P in [0 1 2 3] {
            if before == P * Sm90::WIDE_PANEL && P * Sm90::WIDE_PANEL < N {
                words = from_fn(|i| opaque_each_time(self.words[PANEL_WORDS * P as usize + i]));
            }
        });
        wide::send_panel(self.block, self.corner, before, self.staging + self.half, words);
        (self.sent, self.half) = (self.sent + Sm90::WIDE_PANEL / 16, self.half ^ HALF);
    }

    /// Writes the `pairs` of a square of the panel that is being staged.
    ///
    /// # Safety
    /// The whole warp must call this together, with the current half free.
    unsafe fn stage(&self, square: u32, lane: u32, pairs: [u32; 4]) {
        let to = square_address(self.staging + self.half, Self::PANEL, square, lane);
        if input_config().is_swapped() { store_transposed_matrix(to, pairs) } else { store_matrix(to, pairs) }
    }

    /// Stages the next panel, of the first so many `squares`, which must be rounded, and returns `true`.
    ///
    /// # Safety
    /// The whole warp must call this together, with a panel left.
    unsafe fn stage_panel(&mut self, squares: u32) -> bool {
        let lane = lane();
        wait_for_stores::<1>();
        meet(Self::PANEL);
        unroll!(P in [0 1 2 3 4 5 6] {
            if self.sent == P * Self::PANEL_SQUARES && P * Self::PANEL_SQUARES < squares {
                for square in 0..Self::PANEL_SQUARES {
                    let first = 4 * (P * Self::PANEL_SQUARES + square) as usize;
                    self.stage(square, lane, from_fn(|i| self.words[first + i]));
                }
            }
        });
        self.sent += Self::PANEL_SQUARES;
        true
    }

    /// Activates and stages the next square of accumulators, and returns whether that ends a panel.
    ///
    /// # Safety
    /// The whole warp must call this together, with a square left.
    unsafe fn stage_square(&mut self) -> bool {
        let mut acc = zeroed::<[u32; 8]>();
        unroll!(SQUARE in [0 1 2 3 4 5 6 7] {
            if self.sent == Self::EARLY + SQUARE && Self::EARLY + SQUARE < Self::SQUARES {
                acc = from_fn(|i| opaque_each_time(self.words[8 * SQUARE as usize + i]));
            }
        });
        let results = acc.map(|bits| activate_quickly(f32::from_bits(bits)));
        let square = self.sent % Self::PANEL_SQUARES;
        if square == 0 {
            wait_for_stores::<1>();
            meet(Self::PANEL);
        }
        self.stage(square, lane(), from_fn(|i| round_pair(results[2 * i], results[2 * i + 1])));
        self.sent += 1;
        square + 1 == Self::PANEL_SQUARES
    }

    /// Sends the panel that has just been staged.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn dispatch(&mut self) {
        let (Corner { entry, row, col }, before) = (self.corner, 16 * self.sent - Self::PANEL);
        if self.block.has_routed_c() {
            meet(Self::PANEL);
            self.write_chunks(before);
            if self.is_gated() && 32 * self.sent >= N {
                self.sent = Self::SQUARES;
            }
        } else if epilogue_config().peels_rows() {
            sync_warp();
            self.write_peeled(row, col + before);
        } else {
            // Not on the other branch too, where it would wait for the last panel's writes to reach the cache.
            fence_shared_writes();
            meet(Self::PANEL);
            if elect_one() {
                let slot = self.staging + self.half;
                if input_config().is_swapped() {
                    // The tile can end halfway down the panel.
                    let shift = transposing_rank(Self::PANEL) * MMA_ROWS;
                    for line in [0, Sm90::COL_STEP] {
                        if before + shift + line < self.block.cols() {
                            let place = [col + before + shift + line, row - shift];
                            store_box(self.block, slot + line * 2 * Self::PANEL, entry, place);
                        }
                    }
                } else {
                    store_box(self.block, slot, entry, [row, col + before]);
                }
                commit_stores();
            }
        }
        self.half ^= HALF;
    }

    /// Writes the newest panel, which has so many columns of the strip `before` it, to wherever its rows go.
    ///
    /// # Safety
    /// The whole warp must call this together, with the panel in the current half. C's rows must be aligned chunks.
    unsafe fn write_chunks(&self, before: u32) {
        let (params, Corner { entry, row, col }, lane) = (self.block.params, self.corner, lane());
        let (shift, [m, n]) = (transposing_rank(Self::PANEL) * MMA_ROWS, self.block.extents());
        // In C: where the panel starts, and where the tile ends.
        let ([row, col], ends) = match input_config().is_swapped() {
            true => ([col + before + shift, row - shift], [self.row_end.min(col + self.block.cols()), m]),
            false if self.is_gated() => ([row, col / 2 + before], [self.row_end, n.min(col + N) / 2]),
            false => ([row, col + before], [self.row_end, n]),
        };
        let (row_lanes, is_interleaved) = (Self::PANEL / 8, self.is_gated() && !epilogue_config().has_halves());
        let (own_col, line) = (lane % row_lanes * 8, |pass: usize| pass as u32 * (WARP / row_lanes) + lane / row_lanes);
        let (first, mut targets) = (entry + 2 * u64::from(col + own_col), [(0, false); 4]);
        for pass in 0..Self::PANEL_SQUARES as usize {
            targets[pass] = row_of_c(params, row + line(pass), row + line(pass) < ends[0] && col + own_col < ends[1]);
        }
        for pass in 0..Self::PANEL_SQUARES as usize {
            let from = self.staging + self.half + half_line_offset(line(pass), own_col, Self::PANEL);
            let (words @ [a, b, c, d], (target, exists)) = (shared::load::<[u32; 4]>(from), targets[pass]);
            let (low, high) = (|x: u32, y: u32| x & 0xFFFF | y << 16, |x: u32, y: u32| x >> 16 | y & 0xFFFF_0000);
            let words = if is_interleaved { [low(a, b), low(c, d), high(a, b), high(c, d)] } else { words };
            let address = first.wrapping_add_signed(i64::from(target) * 2 * params.epilogue.c.row_stride);
            global::store_if(exists, address, words);
        }
    }

    /// Writes the newest panel to C from `row` and `col` on, with two lanes to a row.
    ///
    /// Writing part of a 32-byte sector costs many times what a whole one does. So a row's piece starts at the sector
    /// that the last panel left unfinished, and only the ends of the tile's row go element by element.
    ///
    /// # Safety
    /// The whole warp must call this together, with the panel in the current half and the one before in the other.
    /// The inputs must not be swapped.
    unsafe fn write_peeled(&self, row: u32, col: u32) {
        const SECTOR: u32 = 16;
        let (Params { m, n, epilogue, .. }, lane) = (self.block.params, lane());
        let cols = (*n as u32).saturating_sub(col).min(Self::PANEL);
        let (line, own) = (lane / 2, lane % 2);
        if cols == 0 || row + line >= *m as u32 {
            return;
        }
        let (is_first, is_last) = (self.sent == Self::PANEL_SQUARES, self.is_empty() || col + cols == *n as u32);
        // Places count from one sector before the panel.
        let (lowest, end) = (if is_first { SECTOR } else { 0 }, SECTOR + cols);
        let offset = i64::from(row + line) * epilogue.c.row_stride + i64::from(col);
        let origin = self.corner.entry.wrapping_add_signed(2 * (offset - i64::from(SECTOR)));
        let to = |place: u32| origin + u64::from(2 * place);
        let from = |place: u32| {
            let half = if place < SECTOR { self.half ^ HALF } else { self.half };
            self.staging + half + half_line_offset(line, (place + Self::PANEL - SECTOR) % Self::PANEL, Self::PANEL)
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
            self.send_piece();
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
