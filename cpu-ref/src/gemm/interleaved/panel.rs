//! The panel of B that a microkernel takes next: packed from a matrix, decoded from weights, or where those lie.

use std::cell::Cell;

use super::{Entry, Inputs};
use crate::kernels::interleaved::{
    Codes, DecodeArgs, Decoded, InterleaveArgs, LeastExponentArgs, MAX_DECODING_ROWS, MAX_WORDS, PANEL_COLS, Panel,
    Runs, TILE_LEN, Upcoming,
};
use crate::matrix::chunks;
use crate::runtime::workspace::Workspace;
use crate::simd::{CACHE_LINE, Strided};

/// A thread's memory for a panel.
#[derive(Clone, Copy)]
pub struct PanelBuffer {
    pub words: *mut u8,
    scales: *mut u8,
}

impl PanelBuffer {
    /// Calls `work` with this thread's. It must hold a reservation.
    pub fn with(mut work: impl FnMut(Self)) {
        let with_memory = |scales: *mut u8| work(Self { words: scales.wrapping_add(Runs::MAX_BYTES), scales });
        Workspace::Interleaved.with_buffer(Runs::MAX_BYTES + 4 * MAX_WORDS * PANEL_COLS, with_memory);
    }
}

impl Entry<'_> {
    /// The byte that stands for zero in the panels that a unit for bytes gets.
    pub fn zero(&self) -> u8 {
        match self.inputs {
            _ if self.library.takes_signed(self.plan.unit) => 0,
            Inputs::Weights(weights) => weights.layout.zero,
            _ => 128,
        }
    }

    /// The `kb`×`nb` of B from a row and a column on, for so many `rows` of A, and what is left to prefetch of that at the `next`. If it holds pairs, this lowers
    /// the `least` exponent to theirs.
    ///
    /// # Safety
    /// It must be at most a tile of a block of k, and be valid to read.
    pub unsafe fn panel(
        &self,
        buffer: PanelBuffer,
        [[pc, col], next]: [[usize; 2]; 2],
        [rows, kb, nb]: [usize; 3],
        least: &Cell<u8>,
    ) -> (Panel, Runs, Upcoming) {
        let (&Self { plan, library, product, inputs, .. }, word_len) = (self, self.plan.unit.word_len());
        let (cols, words, zero, to) = (nb.next_multiple_of(TILE_LEN), kb / word_len, self.zero(), buffer.words);
        let (runs, upcoming) = if let Inputs::Weights(weights) = inputs {
            let ((mut from, stored), code_words) =
                (weights.part([[col, pc], [next[1], next[0]]], cols), weights.layout.words(kb));
            let has_whole_words = from.codes.bits() * word_len == 32;
            let is_in_place = plan.is_in_place && (has_whole_words || cols == library.tile_of(plan.unit)[1]);
            let runs = match is_in_place && product.lens[0] <= MAX_DECODING_ROWS {
                true => stored,
                false => library.decode_scales(stored, &from, code_words, buffer.scales),
            };
            let all = Upcoming {
                rows: Strided::new(from.first.wrapping_offset(from.prefetch_offset), from.pitch as isize),
                count: code_words / from.codes.step_words() * from.codes.step_lines(),
                lines: (cols * from.codes.lane_bytes()).div_ceil(CACHE_LINE),
            };
            if is_in_place {
                least.set(weights.layout.weights.least_exponent);
                return (from, runs, if plan.unit.has_tiles() { all } else { Upcoming::NONE });
            }
            let has_time = plan.unit.has_tiles() && all.last_for(plan.unit, rows, words).count == all.count;
            let upcoming = if has_time { all } else { Upcoming::NONE };
            from.prefetch_offset *= isize::from(upcoming.count == 0);
            let decoded =
                [Decoded::Singles, Decoded::Pairs, Decoded::Bytes(from.zero.wrapping_sub(zero))][word_len / 2];
            library.decode(&DecodeArgs { from, runs, words: code_words, to, decoded });
            (runs, upcoming)
        } else {
            let (from, len) = (product.b.skip(pc, col), kb.min(product.lens[2] - pc));
            let prefetch_offset = product.b.at(next[0], next[1]).addr().wrapping_sub(from.ptr.addr()) as isize;
            let (count, row_len, pitch) =
                if from.has_contiguous_cols() { (nb, len, from.col_stride) } else { (len, nb, from.row_stride) };
            let lines = (row_len * from.element.size() as usize).div_ceil(CACHE_LINE);
            let all = Upcoming { rows: Strided::new(from.ptr.wrapping_offset(prefetch_offset), pitch), count, lines };
            let upcoming = all.last_for(plan.unit, rows, words);
            let prefetched = count - upcoming.count;
            let adds_128 = word_len == 4 && zero == 128;
            library.interleave(&InterleaveArgs {
                from,
                shape: [len, nb],
                to,
                words,
                adds_128,
                prefetch_offset,
                prefetched,
            });
            let runs = Runs::singles(plan.run_len / 4, false, buffer.scales, cols);
            if let Inputs::Scaled([_, of_b]) = inputs {
                for (run, (first, _)) in chunks(kb, plan.run_len).enumerate() {
                    let [scales, _] = runs.decoded_at(0, run);
                    scales.add(nb).write_bytes(0, cols - nb);
                    of_b.for_each(pc + first.min(len - 1), col, nb, |col, scale| scales.add(col).write(scale));
                }
            }
            (runs, upcoming)
        };
        if word_len == 2 {
            library.find_least_exponent(&LeastExponentArgs { first: to, words: words * cols, least });
        }
        let codes = if word_len == 4 { Codes::Bytes } else { Codes::F32 };
        (Panel { first: to, pitch: 4 * cols, cols, codes, zero, prefetch_offset: 0 }, runs, upcoming)
    }
}
