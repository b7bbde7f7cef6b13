//! Packs a checkpoint's weights into [`Tiles`], on the CPU and a piece at a time.

use oxgemm_core::weights::{GROUP_COLS, Source, TILE_COLS, TILE_ROWS, TileFormat, Tiles};

use super::{AlignedBytes, Checkpoint, Part};
use crate::backend::cpu::Cpu;
use crate::error::Error;

/// About the bytes that are packed and then handed on, which stay in the caches meanwhile.
const PIECE_BYTES: u64 = 16 << 20;
/// What tiles may take beyond 1.25 times their source.
const SPARE_BYTES: u64 = 4096;

/// How a checkpoint's tiles lie: the bands of each entry in turn, and then any lists of each entry's columns.
pub struct Tiling<'c, 'a> {
    checkpoint: &'c Checkpoint<'a>,
    tiles: Tiles,
    /// The bands of an entry.
    bands: u64,
    has_lists: bool,
}

/// The columns, sorted by the groups that a `g_idx` gives them. That is `None` if they are in order as they are.
fn sorted_cols(list: &[u8]) -> Option<Vec<u32>> {
    let group = |col: &u32| u32::from_le_bytes(list.as_chunks().0[*col as usize]);
    let mut order = Vec::from_iter(0..(list.len() / 4) as u32);
    let is_sorted = order.is_sorted_by_key(group);
    order.sort_by_key(group);
    (!is_sorted).then_some(order)
}

/// A power of two such that, once the columns are sorted, each group of a `g_idx` starts at a multiple of it.
fn sorted_run_len(list: &[u8]) -> u64 {
    let mut groups = Vec::from_iter(list.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)));
    groups.sort_unstable();
    let starts = (1..groups.len()).filter(|&place| groups[place - 1] != groups[place]);
    1 << starts.fold(TILE_COLS as usize, |all, start| all | start).trailing_zeros()
}

impl<'c, 'a> Tiling<'c, 'a> {
    /// That of a `checkpoint`, unless its format has no tiles.
    pub fn new(checkpoint: &'c Checkpoint<'a>) -> Result<Option<Self>, Error> {
        let (source, [_, rows, cols]) = (checkpoint.source_at(1), checkpoint.extent());
        let unlisted = Source { arrays: [0; 4], ..source }.run_len(TILE_COLS.into());
        let (mut run_len, mut has_lists) = (if source.has_group_list() { TILE_COLS.into() } else { unlisted }, false);
        if source.has_group_list() {
            checkpoint.for_each_part(|_, part| {
                let list = part.group_list();
                run_len = run_len.min(if list.is_empty() { unlisted } else { sorted_run_len(list) });
                has_lists |= sorted_cols(list).is_some();
                Ok(())
            })?;
        }
        let fits_lists = cols <= u64::from(u32::MAX - GROUP_COLS);
        let Some(format) = TileFormat::of(source.format, run_len).filter(|_| rows * cols > 0 && fits_lists) else {
            return Ok(None);
        };
        let (tiles, bands) = (Tiles::new(source.format, format, [rows, cols]), rows.div_ceil(TILE_ROWS.into()));
        Ok(Some(Self { checkpoint, tiles, bands, has_lists }))
    }

    /// Whether padding leaves it as small as [`Weights`](crate::Weights) promise.
    pub fn is_compact(&self) -> bool {
        let source_bytes = self.checkpoint.parts * self.checkpoint.part_bytes();
        self.bytes() <= source_bytes + source_bytes / 4 + SPARE_BYTES
    }

    /// The offset of an entry's list.
    fn list_offset(&self, entry: u64) -> u64 {
        let [entries, _, cols] = self.checkpoint.extent();
        entries * self.tiles.entry_bytes() + if self.has_lists { entry * 4 * cols } else { 0 }
    }

    /// The bytes in all.
    pub fn bytes(&self) -> u64 {
        self.list_offset(self.checkpoint.extent()[0])
    }

    /// Hands `write` each piece with its offset, and gives the tiles that those make up at `address`.
    pub fn pack(
        &self,
        cpu: &Cpu,
        address: u64,
        mut write: impl FnMut(u64, &[u8]) -> Result<(), Error>,
    ) -> Result<Tiles, Error> {
        let (checkpoint, band_bytes, mut format) = (self.checkpoint, self.tiles.band_bytes, self.tiles.format);
        let [entries, rows, cols] = checkpoint.extent();
        let (splits, piece_bands) =
            (entries / checkpoint.parts.max(1), (PIECE_BYTES / band_bytes).clamp(1, self.bands));
        let (mut piece, mut copy) = (AlignedBytes::zeroed(piece_bands * band_bytes)?, None);
        checkpoint.for_each_part(|number, part| {
            let source = match part {
                Part::Arrays(arrays) => {
                    let address =
                        |array: &[u8]| if array.is_empty() { 0 } else { array.as_ptr().expose_provenance() as u64 };
                    Source { arrays: arrays.map(address), ..checkpoint.source_at(0) }
                }
                Part::Views(_) => {
                    let copy = match &mut copy {
                        Some(copy) => copy,
                        None => copy.insert(AlignedBytes::zeroed(checkpoint.part_bytes())?),
                    };
                    checkpoint.copy(part, copy.bytes(), cpu)?;
                    checkpoint.source_at(copy.address())
                }
            };
            let order = sorted_cols(part.group_list());
            let col_at = |place: u32| order.as_ref().map_or(place, |order| order[place as usize]);
            let list =
                self.has_lists.then(|| Vec::from_iter((0..cols as u32).flat_map(|place| col_at(place).to_le_bytes())));
            for (split, entry) in (0..splits).zip(number * splits..) {
                for first in (0..self.bands).step_by(piece_bands as usize) {
                    let piece = &mut piece.bytes()[..(piece_bands.min(self.bands - first) * band_bytes) as usize];
                    let rows = split * rows + first * u64::from(TILE_ROWS)..(split + 1) * rows;
                    // SAFETY: the source's arrays are borrowed or copied, and any list in them was checked.
                    format.is_folded &= unsafe {
                        oxgemm_cpu::pack_bands(cpu.threads(), &source, rows, order.as_deref(), format, piece)
                    };
                    write((entry * self.bands + first) * band_bytes, piece)?;
                }
                list.iter().try_for_each(|list| write(self.list_offset(entry), list))?;
            }
            Ok(())
        })?;
        Ok(Tiles {
            address,
            order: if self.has_lists { address + self.list_offset(0) } else { 0 },
            format,
            ..self.tiles
        })
    }
}

impl<'a> Part<'a> {
    /// The bytes of its `g_idx`, if it has one.
    fn group_list(&self) -> &'a [u8] {
        if let Self::Arrays([.., list]) = self { list } else { &[] }
    }
}
