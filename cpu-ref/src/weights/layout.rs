//! Where the codes and scales of [`Interleaved`] weights lie.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use oxgemm_core::ElementType;
use oxgemm_core::weights::{Format, Interleaved};

use super::Order;
use crate::kernels::interleaved::{Codes, PANEL_COLS, Panel, Runs, ScaleRecord, TILE_LEN};
use crate::matrix::Matrix;
use crate::simd::CACHE_LINE;

/// The columns whose codes are packed together, and the most that share a scale in a panel.
pub const BLOCK_LEN: usize = 32;
pub const MAX_RUN_LEN: usize = 128;
/// With more columns than this, a tile's rows of X might not fit in their workspace.
pub const MAX_COLS: u64 = 1 << 16;

/// The bytes ahead at which codes that are read in order are prefetched.
const STREAM_DISTANCE: isize = 8192;

/// The rows of W are the columns of B. An entry is panels of 64 of them, and a narrower last one, each with its codes and then
/// its scales. So a task reads two streams from end to end.
#[derive(Clone, Copy, Debug)]
pub struct PanelLayout {
    /// What it is the layout of.
    pub weights: Interleaved,
    pub(crate) codes: Codes,
    pub(crate) zero: u8,
    /// The columns, with those that fill the last block and run.
    pub(crate) depth: usize,
    /// The bytes of a row's codes and scales.
    pub(crate) row_bytes: usize,
}

impl PanelLayout {
    /// The most columns that count as sharing a scale.
    pub const MAX_RUN_LEN: u64 = MAX_RUN_LEN as u64;

    /// That for entries of this shape at address zero, unless no kernel takes such. Their scales change only at multiples of
    /// `run_len`, a power of two.
    pub fn of(format: Format, [rows, cols]: [u64; 2], run_len: u64) -> Option<Self> {
        let run_len = if Codes::of(format).0.are_dense() { BLOCK_LEN as u64 } else { run_len };
        let entry_rows = rows.next_multiple_of(TILE_LEN as u64);
        (run_len >= 16 && rows > 0 && (1..=MAX_COLS).contains(&cols)).then(|| {
            Self::new(&Interleaved { format, address: 0, entry_rows, cols, run_len, order: 0, least_exponent: u8::MAX })
        })
    }

    pub(crate) fn new(&weights: &Interleaved) -> Self {
        let ((codes, zero), run_len) = (Codes::of(weights.format), weights.run_len as usize);
        let depth = (weights.cols as usize).next_multiple_of(run_len.max(BLOCK_LEN));
        let record = ScaleRecord::of(weights.format);
        let row_bytes = depth * codes.bits() / 8 + depth / (run_len * record.runs) * record.bytes();
        Self { weights, codes, zero, depth, row_bytes }
    }

    /// The bytes of an entry.
    pub fn entry_bytes(&self) -> u64 {
        self.weights.entry_rows.saturating_mul(self.row_bytes as u64).saturating_add(CACHE_LINE as u64 - 1)
            & !(CACHE_LINE as u64 - 1)
    }

    /// The bytes of a row's codes for so many `cols`.
    pub(crate) fn code_bytes(&self, cols: usize) -> usize {
        cols * self.codes.bits() / 8
    }

    /// Its entry with that `row` of them all.
    ///
    /// # Safety
    /// The weights must have that row, and outlive the result.
    pub(crate) unsafe fn entry(&self, row: u64) -> EntryWeights<'_> {
        let (Interleaved { address, order, entry_rows, cols, .. }, entry) =
            (self.weights, row / self.weights.entry_rows);
        let list = with_exposed_provenance::<u32>(order as usize).wrapping_add((entry * cols) as usize);
        EntryWeights {
            layout: self,
            first: Matrix::rows_at(
                with_exposed_provenance_mut((address + entry * self.entry_bytes()) as usize),
                ElementType::Weight,
                self.row_bytes,
            ),
            rows: entry_rows as usize,
            order: Order((order != 0).then(|| std::slice::from_raw_parts(list, cols as usize))),
        }
    }

    /// The words of codes in so many `cols`.
    pub(crate) fn words(&self, cols: usize) -> usize {
        if self.codes.are_dense() { cols } else { cols / 4 }
    }
}

/// One entry of some weights.
#[derive(Clone, Copy)]
pub struct EntryWeights<'w> {
    pub layout: &'w PanelLayout,
    /// A panel starts where its first row of this would.
    first: Matrix,
    rows: usize,
    pub order: Order<'w>,
}

impl EntryWeights<'_> {
    /// For the panel that a `row` is in: its rows, and the addresses of its codes and of its scales from a `col` on.
    #[inline]
    fn locate(&self, [row, col]: [usize; 2]) -> (usize, [*mut u8; 2]) {
        let (layout, first) = (self.layout, row / PANEL_COLS * PANEL_COLS);
        let (width, record) = (self.rows.saturating_sub(first).min(PANEL_COLS), ScaleRecord::of(layout.weights.format));
        let records = (col * record.bytes()) >> (layout.weights.run_len as usize * record.runs).ilog2();
        let offsets = [layout.code_bytes(col), layout.code_bytes(layout.depth) + records];
        (width, offsets.map(|offset| self.first.at(first, 0).wrapping_add(offset * width)))
    }

    /// So many `rows` of a panel, from a `place` on: a row and a column. While they are read, those at the `next` are prefetched.
    pub fn part(&self, [place @ [row, col], next]: [[usize; 2]; 2], rows: usize) -> (Panel, Runs) {
        let PanelLayout { weights: Interleaved { format, run_len, .. }, codes, zero, .. } = *self.layout;
        let ((width, [first, scales]), (_, later), (_, [_, records])) =
            (self.locate(place), self.locate(next), self.locate([row, 0]));
        let [lane, next_lane] = [row, next[0]].map(|row| row % PANEL_COLS);
        let distance = |to: *mut u8, from: *mut u8| to.addr().wrapping_sub(from.addr()) as isize;
        let first = first.wrapping_add(lane * codes.lane_bytes());
        let to_next =
            [distance(later[0].wrapping_add(next_lane * codes.lane_bytes()), first), distance(later[1], scales)];
        // What simply follows on is better fetched from less far ahead.
        let follows = rows == PANEL_COLS && next_lane == 0 && ((next[0] == row) || (next[1] == 0 && next[0] > row));
        let prefetch_offset = if follows { STREAM_DISTANCE } else { to_next[0] };
        let runs = Runs {
            words: run_len as usize / 4,
            record: ScaleRecord::of(format),
            records,
            width,
            first_col: lane,
            first_run: col >> run_len.ilog2(),
            prefetch_offset: to_next[1],
        };
        (Panel { first, pitch: width * codes.lane_bytes(), cols: rows, codes, zero, prefetch_offset }, runs)
    }
}
