//! Encodes bands of a GPU's [tiles](oxgemm_core::weights::Tiles).

use std::array::from_fn;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxgemm_core::weights::{
    Format, Fragment, GROUP_COLS, GROUPS, HostInstructions, ROW_LANES, Scales, Scaling, Source, TILE_COLS, TILE_ROWS,
    TileFormat, fragment_col,
};
use oxgemm_core::with_format;

use crate::runtime::threads::Threads;

/// The bands of a task. AWQ and GPTQ keep neighbouring rows together, so this many fill their cache lines.
const TASK_BANDS: usize = 16;

/// One row of a tile, from a source whose format has the number `FORMAT`.
struct TileRow<const FORMAT: usize, const SHARES_SCALE: bool> {
    codes: [[u8; GROUP_COLS as usize]; GROUPS],
    scalings: [[Scaling; 2]; GROUPS],
}

impl<const FORMAT: usize, const SHARES_SCALE: bool> TileRow<FORMAT, SHARES_SCALE> {
    const TILES: TileFormat = match TileFormat::of(Format::ALL[FORMAT], GROUP_COLS as u64) {
        Some(format) => TileFormat { shares_scale: SHARES_SCALE, ..format },
        None => TileFormat::ANY,
    };

    /// That of a `row` of a `source` in tile number `tile`. `col_at` gives the column at each place.
    ///
    /// # Safety
    /// The row must be readable, and the tile exist.
    #[inline(always)]
    unsafe fn read(source: &Source, row: u64, tile: u64, col_at: impl Fn(u64) -> u64) -> Self {
        let row = source.row(Format::ALL[FORMAT], row);
        let mut own = Self { codes: [[0; _]; _], scalings: [[Scaling::new(0, 0.0); 2]; _] };
        for group in 0..GROUPS {
            let start = tile * u64::from(TILE_COLS) + group as u64 * u64::from(GROUP_COLS);
            let len = source.cols.saturating_sub(start);
            if SHARES_SCALE && group > 0 {
                own.scalings[group] = own.scalings[0];
            } else if len > 0 {
                let col = col_at(start);
                own.scalings[group] = [row.scaling::<HostInstructions>(col, source.block_of(col)); 2];
                if Self::TILES.scales == Scales::SubScales {
                    own.scalings[group][1] = row.scaling::<HostInstructions>(start + 16, 0);
                }
            }
            if len >= GROUP_COLS.into() {
                // No format changes its shifts within half a group, so this becomes vector code.
                for (half, first) in own.codes[group].as_chunks_mut::<16>().0.iter_mut().zip([start, start + 16]) {
                    for i in 0..16 {
                        half[i] = row.code::<HostInstructions>(col_at(first & !15 | i as u64)) as u8;
                    }
                }
                continue;
            }
            // GPTQ's zero can be 16, which no code is. A product multiplies that padding by zeros.
            own.codes[group].fill(own.scalings[group][0].zero.min((1 << Self::TILES.codes.bits()) - 1) as u8);
            for (code, i) in own.codes[group].iter_mut().zip(0..len) {
                *code = row.code::<HostInstructions>(col_at(start | i)) as u8;
            }
        }
        own
    }

    /// Whether all its scalings [fold](TileFormat::folds).
    #[inline(always)]
    fn folds(&self) -> bool {
        let (groups, halves) =
            (if SHARES_SCALE { 1 } else { GROUPS }, if Self::TILES.scales == Scales::SubScales { 2 } else { 1 });
        self.scalings[..groups]
            .iter()
            .all(|own| own[..halves].iter().all(|it| Self::TILES.folds::<HostInstructions>(it)))
    }

    /// Writes it as row number `row` of a `tile`.
    #[inline(always)]
    fn write(&self, row: u32, tile: &mut [u8]) {
        let (scalings, shape) = (Fragment::encode_scalings(Self::TILES, &self.scalings), Self::TILES.shape());
        for lane in 0..ROW_LANES {
            let codes = self.codes.each_ref().map(|group| from_fn(|i| group[fragment_col(lane, i) as usize]));
            let (Fragment(vectors), offsets) =
                (Fragment::encode(Self::TILES, codes, scalings), shape.offsets(row * ROW_LANES + lane));
            for vector in 0..4 {
                for word in 0..shape.vector_words()[vector] as usize {
                    tile[offsets[vector] as usize + 4 * word..][..4]
                        .copy_from_slice(&vectors[vector][word].to_le_bytes());
                }
            }
        }
    }

    /// As [`pack_bands`], on this thread.
    ///
    /// # Safety
    /// As for that.
    unsafe fn pack(source: &Source, rows: Range<u64>, col_at: impl Fn(u64) -> u64, bands: &mut [u8]) -> bool {
        let (tiles, tile_bytes) =
            (source.cols.div_ceil(TILE_COLS.into()) as usize, Self::TILES.shape().bytes() as usize);
        let (all_rows, mut folds) = (bands.len() / (tiles * tile_bytes) * TILE_ROWS as usize, true);
        bands.fill(0);
        for tile in 0..tiles {
            for (within, row) in rows.clone().take(all_rows).enumerate() {
                let row = Self::read(source, row, tile as u64, &col_at);
                folds &= row.folds();
                let at = (within / TILE_ROWS as usize * tiles + tile) * tile_bytes;
                row.write(within as u32 % TILE_ROWS, &mut bands[at..][..tile_bytes]);
            }
        }
        folds
    }
}

/// [`TileRow::pack`], for tiles that `share_scale` or not.
///
/// # Safety
/// As for that.
unsafe fn pack<const FORMAT: usize>(
    source: &Source,
    rows: Range<u64>,
    col_at: impl Fn(u64) -> u64,
    share_scale: bool,
    bands: &mut [u8],
) -> bool {
    // Those with blocks of their own never do, and dense ones have no tiles.
    match share_scale && const { Format::ALL[FORMAT].usual_group(TILE_COLS as u64) > GROUP_COLS as u64 } {
        _ if const { FORMAT >= Format::F16 as usize } => false,
        true => TileRow::<FORMAT, true>::pack(source, rows, col_at, bands),
        false => TileRow::<FORMAT, false>::pack(source, rows, col_at, bands),
    }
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
    let (workers, folds) = (threads.count_for(8.0 * bands.len() as f64), AtomicBool::new(true));
    let tasks = Vec::from_iter(bands.chunks_mut(TASK_BANDS * band_bytes).map(Mutex::new));
    threads.parallel_for(workers, tasks.len() as u64, &|numbers| {
        for number in numbers {
            let bands = &mut **tasks[number as usize].lock().expect("no other thread takes it");
            let rows = rows.start + number * TASK_BANDS as u64 * u64::from(TILE_ROWS)..rows.end;
            let all_fold = match order {
                Some(order) => pack::<{ Format::Gptq as usize }>(source, rows, |place| order[place as usize].into(), format.shares_scale, bands),
                None => with_format!(source.format, FORMAT => pack::<{ FORMAT as usize }>(source, rows, |col| col, format.shares_scale, bands)),
            };
            folds.fetch_and(all_fold, Relaxed);
        }
    });
    folds.into_inner()
}
