//! Encodes bands of a GPU's [tiles](oxgemm_core::weights::Tiles).

use std::array::from_fn;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxgemm_core::weights::{
    Format, Fragment, GROUP_COLS, GROUPS, HostInstructions, LANE_PAIRS, ROW_LANES, Scales, Scaling, Source, SourceRow,
    TILE_COLS, TILE_ROWS, TileFormat,
};
use oxgemm_core::with_format;

use super::Order;
use crate::runtime::threads::Threads;

/// The bands of a task. AWQ and GPTQ keep neighbouring rows together, so this many fill their cache lines.
const TASK_BANDS: usize = 16;
const LANES: usize = (TILE_ROWS * ROW_LANES) as usize;

/// The codes of one row of a tile.
type RowCodes = [u8; TILE_COLS as usize];

/// Encodes the tiles of a source whose format has the number `FORMAT`.
///
/// Each pass is a function of its own, with a short loop that the compiler turns into vector code.
struct Encoder<const FORMAT: usize, const SHARES_SCALE: bool>;

impl<const FORMAT: usize, const SHARES_SCALE: bool> Encoder<FORMAT, SHARES_SCALE> {
    const SOURCE: Format = Format::ALL[FORMAT];
    const TILES: TileFormat = match TileFormat::of(Self::SOURCE, GROUP_COLS as u64) {
        Some(format) => TileFormat { shares_scale: SHARES_SCALE, ..format },
        None => TileFormat::ANY,
    };

    /// Reads the `codes` of some `rows` from place `first` on, with their columns in any `order`.
    ///
    /// # Safety
    /// Those must exist, and be readable.
    #[inline(never)]
    unsafe fn read_codes(rows: &[SourceRow], first: u64, order: Order<'_>, codes: &mut [RowCodes; TILE_ROWS as usize]) {
        let mut words = [0u32; TILE_COLS as usize];
        for (number, (row, codes)) in rows.iter().zip(codes).enumerate() {
            let (mut row, mut first) = (SourceRow { format: Self::SOURCE, ..*row }, first);
            // AWQ's columns lie far apart, so the words that eight rows share are gathered once.
            if Self::SOURCE == Format::Awq {
                if number == 0 || row.row % 8 == 0 {
                    words = from_fn(|i| row.word_across::<HostInstructions>(row.values, first + i as u64));
                }
                let values = words.as_ptr().expose_provenance() as u64;
                (row, first) = (SourceRow { values, rows: 8, row: row.row % 8, ..row }, 0);
            }
            for (run, start) in codes.as_chunks_mut::<16>().0.iter_mut().zip((first..).step_by(16)) {
                if Self::SOURCE == Format::Gptq && order.0.is_some() {
                    (0..16).for_each(|i| run[i] = row.code::<HostInstructions>(order.col_at(start + i as u64)) as u8);
                } else {
                    (0..16).for_each(|i| run[i] = row.code_in_run::<HostInstructions>(start & !15, i as u64) as u8);
                }
            }
        }
    }

    /// Writes the `codes` of each row to a `tile`.
    #[inline(never)]
    fn write_codes(codes: &[RowCodes; TILE_ROWS as usize], tile: &mut [u8]) {
        // The same pair of every lane, side by side.
        let mut pairs = [[[0; 2 * LANES]; LANE_PAIRS]; GROUPS];
        for (number, to) in pairs.as_flattened_mut().iter_mut().enumerate() {
            for (to, row) in to.as_chunks_mut::<{ 2 * ROW_LANES as usize }>().0.iter_mut().zip(codes) {
                *to = row.as_chunks().0[number];
            }
        }
        let shape = Self::TILES.shape();
        let tile = &mut tile[..shape.bytes() as usize];
        for lane in 0..LANES {
            let own = from_fn(|group| from_fn(|i| u16::from_le_bytes(pairs[group][i].as_chunks().0[lane])));
            Self::write_vectors(Fragment::encode_codes(Self::TILES.codes, own), 0, lane as u32, tile);
        }
    }

    /// Writes two `vectors` of a `lane` to a `tile`, from number `first` on.
    #[inline(always)]
    fn write_vectors(vectors: [[u32; 4]; 2], first: usize, lane: u32, tile: &mut [u8]) {
        let (words, offsets) = (Self::TILES.shape().vector_words(), Self::TILES.shape().offsets(lane));
        for i in 0..2 {
            for word in 0..words[first + i] as usize {
                tile[offsets[first + i] as usize + 4 * word..][..4].copy_from_slice(&vectors[i][word].to_le_bytes());
            }
        }
    }

    /// The scalings of each half of each group of a `row` of a `source`, from place `first` on. Past its end they are zero.
    ///
    /// # Safety
    /// The row must be readable.
    #[inline(always)]
    unsafe fn scalings(source: &Source, row: &SourceRow, first: u64, order: Order<'_>) -> [[Scaling; 2]; GROUPS] {
        let mut scalings = [[Scaling::new(0, 0.0); 2]; GROUPS];
        for group in 0..GROUPS {
            let start = first + group as u64 * u64::from(GROUP_COLS);
            if SHARES_SCALE && group > 0 {
                scalings[group] = scalings[0];
            } else if start < source.cols {
                let col = order.col_at(start);
                scalings[group] = [row.scaling::<HostInstructions>(col, source.block_of(col)); 2];
                if Self::TILES.scales == Scales::SubScales {
                    scalings[group][1] = row.scaling::<HostInstructions>(start + 16, 0);
                }
            }
        }
        scalings
    }

    /// Whether all these `scalings` [fold](TileFormat::folds).
    #[inline(always)]
    fn all_fold(scalings: &[[Scaling; 2]; GROUPS]) -> bool {
        let groups = if SHARES_SCALE { 1 } else { GROUPS };
        let halves = if Self::TILES.scales == Scales::SubScales { 2 } else { 1 };
        scalings[..groups].iter().all(|own| own[..halves].iter().all(|it| Self::TILES.folds::<HostInstructions>(it)))
    }

    /// Writes a `tile` with some `rows` of a `source` from place `first` on, and returns whether its scalings fold.
    ///
    /// # Safety
    /// The rows must be readable, and the first place exist.
    #[inline(never)]
    unsafe fn encode(source: &Source, rows: &[SourceRow], first: u64, order: Order<'_>, tile: &mut [u8]) -> bool {
        // The mask changes nothing, but tells the compiler where in a block each run starts.
        let (first, mut codes) = (first & !u64::from(TILE_COLS - 1), [[0; _]; TILE_ROWS as usize]);
        let (len, mut folds) = ((source.cols - first) as usize, true);
        let is_whole = len >= TILE_COLS as usize;
        if is_whole {
            Self::read_codes(rows, first, order, &mut codes);
        }
        for ((number, row), codes) in (0..).zip(rows).zip(&mut codes) {
            let row = SourceRow { format: Self::SOURCE, ..*row };
            let scalings = Self::scalings(source, &row, first, order);
            folds &= Self::all_fold(&scalings);
            Self::write_vectors(Fragment::encode_scalings(Self::TILES, &scalings), 2, number * ROW_LANES, tile);
            if is_whole {
                continue;
            }
            for (i, code) in codes.iter_mut().enumerate() {
                // GPTQ's zero can be 16, which no code is. A product multiplies that padding by zeros.
                let padding = scalings[i / GROUP_COLS as usize][0].zero.min((1 << Self::TILES.codes.bits()) - 1);
                *code =
                    if i < len { row.code::<HostInstructions>(order.col_at(first + i as u64)) } else { padding } as u8;
            }
        }
        Self::write_codes(&codes, tile);
        folds
    }

    /// As [`pack_bands`], on this thread.
    ///
    /// # Safety
    /// As for that.
    unsafe fn pack(source: &Source, rows: Range<u64>, order: Order<'_>, bands: &mut [u8]) -> bool {
        let (tiles, tile_bytes) =
            (source.cols.div_ceil(TILE_COLS.into()) as usize, Self::TILES.shape().bytes() as usize);
        let rows = rows.take(bands.len() / (tiles * tile_bytes) * TILE_ROWS as usize);
        let (rows, mut folds) = (Vec::from_iter(rows.map(|row| source.row(Self::SOURCE, row))), true);
        bands.fill(0);
        for tile in 0..tiles {
            for (band, rows) in rows.chunks(TILE_ROWS as usize).enumerate() {
                let to = &mut bands[(band * tiles + tile) * tile_bytes..][..tile_bytes];
                folds &= Self::encode(source, rows, tile as u64 * u64::from(TILE_COLS), order, to);
            }
        }
        folds
    }
}

/// [`Encoder::pack`], for tiles that `share_scale` or not.
///
/// # Safety
/// As for that.
unsafe fn pack<const FORMAT: usize>(
    source: &Source,
    rows: Range<u64>,
    order: Order<'_>,
    share_scale: bool,
    bands: &mut [u8],
) -> bool {
    // Those with blocks of their own never do, and dense ones have no tiles.
    match share_scale && const { Format::ALL[FORMAT].usual_group(TILE_COLS as u64) > GROUP_COLS as u64 } {
        _ if const { FORMAT >= Format::F16 as usize } => false,
        true => Encoder::<FORMAT, true>::pack(source, rows, order, bands),
        false => Encoder::<FORMAT, false>::pack(source, rows, order, bands),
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
            let all_fold = with_format!(source.format, FORMAT => {
                pack::<{ FORMAT as usize }>(source, rows, Order(order), format.shares_scale, bands)
            });
            folds.fetch_and(all_fold, Relaxed);
        }
    });
    folds.into_inner()
}
