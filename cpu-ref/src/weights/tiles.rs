//! Encodes bands of a GPU's [tiles](oxgemm_core::weights::Tiles).

use std::array::from_fn;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxgemm_core::weights::{
    Format, Fragment, GROUP_COLS, GROUPS, HostInstructions, ROW_LANES, Scales, Scaling, Source, SourceRow, TILE_COLS,
    TILE_ROWS, TileFormat, fragment_col,
};
use oxgemm_core::with_format;

use crate::runtime::threads::Threads;

/// The bands of a task. AWQ and GPTQ keep neighbouring rows together, so this many fill their cache lines.
const TASK_BANDS: usize = 16;

/// One row of a tile.
struct TileRow {
    codes: [[u8; GROUP_COLS as usize]; GROUPS],
    scalings: [[Scaling; 2]; GROUPS],
}

impl TileRow {
    /// That of a `row` of a `source`, from place `first` on. `col_at` gives the column at each place.
    ///
    /// # Safety
    /// The row must be readable, and `first` exist.
    #[inline(always)]
    unsafe fn read(
        source: &Source,
        row: SourceRow,
        first: u64,
        format: TileFormat,
        col_at: impl Fn(u64) -> u64,
    ) -> Self {
        let start = |group: usize| first + group as u64 * u64::from(GROUP_COLS);
        let (cols, scaling) = (source.cols, |col: u64| row.scaling::<HostInstructions>(col, source.block_of(col)));
        let mut scalings = [[Scaling::new(0, 0.0); 2]; GROUPS];
        for group in 0..GROUPS {
            if format.shares_scale && group > 0 {
                scalings[group] = scalings[0];
            } else if format.scales == Scales::SubScales {
                scalings[group] = from_fn(|half| scaling(start(group) + 16 * half as u64));
            } else if start(group) < cols {
                scalings[group] = [scaling(col_at(start(group))); 2];
            }
        }
        let codes = from_fn(|group| {
            let code = |i: usize| row.code::<HostInstructions>(col_at(start(group) + i as u64)) as u8;
            // GPTQ's zero can be 16, which no code is. A product multiplies that padding by zeros.
            let padding = scalings[group][0].zero.min((1 << format.codes.bits()) - 1) as u8;
            match cols.saturating_sub(start(group)) {
                left if left >= GROUP_COLS.into() => from_fn(code),
                left => from_fn(|i| if (i as u64) < left { code(i) } else { padding }),
            }
        });
        Self { codes, scalings }
    }

    /// Writes it as row number `row` of a `tile`.
    #[inline(always)]
    fn write(&self, format: TileFormat, row: u32, tile: &mut [u8]) {
        let scalings = Fragment::encode_scalings(format, &self.scalings);
        for lane in row * ROW_LANES..(row + 1) * ROW_LANES {
            let codes = self.codes.each_ref().map(|group| from_fn(|i| group[fragment_col(lane, i) as usize]));
            let (Fragment(vectors), offsets) =
                (Fragment::encode(format, codes, scalings), format.shape().offsets(lane));
            for ((vector, len), offset) in vectors.into_iter().zip(format.shape().vector_words()).zip(offsets) {
                for (word, at) in vector[..len as usize].iter().zip((offset as usize..).step_by(4)) {
                    tile[at..at + 4].copy_from_slice(&word.to_le_bytes());
                }
            }
        }
    }
}

/// As [`pack_bands`], on this thread and for a `constant` format.
///
/// # Safety
/// As for that.
#[inline(always)]
unsafe fn pack(
    (source, constant): (&Source, Format),
    rows: Range<u64>,
    col_at: impl Fn(u64) -> u64 + Copy,
    format: TileFormat,
    bands: &mut [u8],
) -> bool {
    // The compiler then knows the codes and the scales.
    let Some(known) = TileFormat::of(constant, GROUP_COLS.into()) else { return false };
    let format = TileFormat { shares_scale: format.shares_scale, ..known };
    let (tiles, tile_bytes) = (source.cols.div_ceil(TILE_COLS.into()) as usize, format.shape().bytes() as usize);
    let (all_rows, mut folds) = (bands.len() / (tiles * tile_bytes) * TILE_ROWS as usize, true);
    bands.fill(0);
    for tile in 0..tiles {
        for (within, row) in rows.clone().take(all_rows).enumerate() {
            let first = tile as u64 * u64::from(TILE_COLS);
            let row = TileRow::read(source, source.row(constant, row), first, format, col_at);
            folds &= row.scalings.as_flattened().iter().all(|scaling| format.folds::<HostInstructions>(scaling));
            let at = (within / TILE_ROWS as usize * tiles + tile) * tile_bytes;
            row.write(format, within as u32 % TILE_ROWS, &mut bands[at..][..tile_bytes]);
        }
    }
    folds
}

/// Fills whole `bands` with the first of some `rows` of a `source`, with its columns in any `order`. It returns whether
/// every scaling [folds](TileFormat::folds).
///
/// # Safety
/// The rows must exist and be readable, any order list each column once, and the `format` be the source's in that order.
pub unsafe fn pack_bands(
    threads: Threads<'_>,
    source: &Source,
    rows: Range<u64>,
    order: Option<&[u32]>,
    format: TileFormat,
    bands: &mut [u8],
) -> bool {
    let band_bytes = source.cols.div_ceil(TILE_COLS.into()) as usize * format.shape().bytes() as usize;
    let (workers, folds) = (threads.count_for(4.0 * bands.len() as f64), AtomicBool::new(true));
    let tasks = Vec::from_iter(bands.chunks_mut(TASK_BANDS * band_bytes).map(Mutex::new));
    threads.parallel_for(workers, tasks.len() as u64, &|numbers| {
        for number in numbers {
            let bands = &mut **tasks[number as usize].lock().expect("no other thread takes it");
            let rows = rows.start + number * TASK_BANDS as u64 * u64::from(TILE_ROWS)..rows.end;
            let all_fold = match order {
                Some(order) => pack((source, Format::Gptq), rows, |place| order[place as usize].into(), format, bands),
                None => with_format!(source.format, FORMAT => pack((source, FORMAT), rows, |col| col, format, bands)),
            };
            folds.fetch_and(all_fold, Relaxed);
        }
    });
    folds.into_inner()
}
