//! Weights in global memory, which each lane reads straight into its registers.

use core::array::from_fn;
use core::mem::zeroed;

use oxgemm_core::kernel::{Matrix, WeightParams};
use oxgemm_core::weights::{Fragment, ROW_LANES, SLICES, TILE_COLS, TILE_ROWS, fragment_col};

use crate::arch::memory::global;
use crate::arch::outlined::input_config;
use crate::arch::thread::{keep_rolled, lane, opaque, opaque_address};
use crate::arch::weights::{decode_slice, source_weight};

/// The bytes that the L2 cache fetches for a prefetch.
const PREFETCH_BYTES: u32 = 64;

/// The number in all the `weights` of the first row of an `entry` of their `operand`, which has no list.
pub fn first_row(weights: &WeightParams, operand: &Matrix, entry: u64) -> u64 {
    weights.cols.divide(operand.address.wrapping_add_signed(operand.entries.offset(entry, |_| 0))).0
}

/// A fragment, from a function that will `load` a constant number of words for each of its vectors' `places`.
#[inline(always)]
pub fn read_fragment(places: [u32; 4], load: impl Fn(u32, u32) -> [u32; 4]) -> Fragment {
    let words = input_config().tile_shape().vector_words();
    Fragment(from_fn(|i| match words[i] {
        4 if i < 3 => load(places[i], 4),
        2 if i == 1 || i == 2 => load(places[i], 2),
        1 if i > 0 => load(places[i], 1),
        _ => [0; 4],
    }))
}

/// A lane's place in a band of tiles.
#[derive(Clone, Copy)]
pub struct BandReader {
    /// The address of the current tile, and the lane whose fragment it reads.
    tile: u64,
    lane: u32,
}

impl BandReader {
    /// One for this lane's quarter of a `row`, at a number of a `tile`.
    pub fn of_row(weights: &WeightParams, row: u64, tile: u64) -> Self {
        let lane = row as u32 % TILE_ROWS * ROW_LANES + lane() % ROW_LANES;
        Self { lane, ..Self::new(weights, row, tile) }
    }

    /// One for a whole warp, on the band that a `row` is in.
    pub fn new(weights: &WeightParams, row: u64, tile: u64) -> Self {
        Self { tile: weights.tiles.band(row) + tile * u64::from(input_config().tile_shape().bytes()), lane: lane() }
    }

    /// Moves on by so many `tiles`.
    pub fn skip(&mut self, tiles: u32) {
        self.tile = opaque_address(self.tile + u64::from(tiles * input_config().tile_shape().bytes()));
    }

    /// This lane's fragment of the current tile if it is `wanted`, and otherwise one that decodes to zeros.
    ///
    /// # Safety
    /// If it is wanted, the tile must exist.
    pub unsafe fn load_if(&self, wanted: bool) -> Fragment {
        read_fragment(input_config().tile_shape().offsets(self.lane), |offset, words| {
            let (at, mut vector) = (self.tile + u64::from(offset), [0; 4]);
            match words {
                4 => vector = global::load_if(wanted, at),
                2 => [vector[0], vector[1]] = global::load_if(wanted, at),
                _ => vector[0] = global::load_if(wanted, at),
            }
            vector
        })
    }

    /// Has the whole warp ask the L2 cache for the tile that is so many `ahead`, if it is `wanted`.
    ///
    /// # Safety
    /// If it is wanted, that tile must exist.
    pub unsafe fn prefetch_if(&self, wanted: bool, ahead: u32) {
        let (bytes, own) = (input_config().tile_shape().bytes(), self.lane * PREFETCH_BYTES);
        global::prefetch_if(wanted && own < bytes, self.tile + u64::from(ahead * bytes + own));
    }
}

/// A lane's place in some rows of weights, which may have either form.
pub struct RowReader<const ROWS: usize> {
    rows: [u64; ROWS],
    tile: u64,
    /// These mean nothing unless the weights are in tiles.
    bands: [BandReader; ROWS],
}

impl<const ROWS: usize> RowReader<ROWS> {
    /// One for this lane's quarter of these `rows`, at a number of a `tile`.
    pub fn new(weights: &WeightParams, rows: [u64; ROWS], tile: u64) -> Self {
        Self { rows, tile, bands: from_fn(|i| BandReader::of_row(weights, rows[i], tile)) }
    }

    /// Moves on by so many `tiles`.
    pub fn skip(&mut self, tiles: u32) {
        self.tile += u64::from(tiles);
        (0..ROWS).for_each(|i| self.bands[i].skip(tiles));
    }

    /// As [`BandReader::prefetch_if`], for weights in tiles.
    ///
    /// # Safety
    /// As for that, and the rows must exist.
    pub unsafe fn prefetch_if(&self, wanted: bool, ahead: u32) {
        if input_config().has_tiles() {
            (0..ROWS).for_each(|i| self.bands[i].prefetch_if(wanted, ahead));
        }
    }

    /// Calls `visit` with the number of each slice of the current tile, and this lane's weights there for each row.
    ///
    /// Their padding is finite unless the rest of its row is not.
    ///
    /// # Safety
    /// The rows and the tile must exist.
    #[inline(always)]
    pub unsafe fn for_each_slice(&self, weights: &WeightParams, mut visit: impl FnMut(u32, [[f32; 4]; ROWS])) {
        if input_config().has_tiles() {
            let mut fragments = zeroed::<[Fragment; ROWS]>();
            (0..ROWS).for_each(|i| fragments[i] = self.bands[i].load_if(true));
            for slice in 0..SLICES {
                visit(slice as u32, from_fn(|i| decode_slice(&fragments[i], slice)));
            }
            return;
        }
        for slice in 0..opaque(SLICES as u32) {
            keep_rolled();
            let weight = |row: u64, index: usize| {
                let col = self.tile * u64::from(TILE_COLS) + u64::from(16 * slice + fragment_col(lane(), index));
                source_weight(&weights.source, row, col.min(weights.cols.value() - 1))
            };
            visit(slice, from_fn(|i| from_fn(|index| weight(self.rows[i], index))));
        }
    }
}

/// The column that the tiles hold at a `place`, in the entry that a `row` is in, if that place `exists`.
///
/// # Safety
/// The row must exist.
pub unsafe fn col_at(weights: &WeightParams, row: u64, place: u64, exists: bool) -> u64 {
    match input_config().has_order() {
        true => global::load_if::<u32>(exists, weights.tiles.order_of(row, weights.cols.value()) + 4 * place).into(),
        false => place,
    }
}
