//! Packs a checkpoint's weights into [`Tiles`], on the CPU and a piece at a time.

use oxgemm_core::weights::{TILE_COLS, TILE_ROWS, TileFormat, Tiles};

use super::Checkpoint;
use super::destination::{Destination, PIECE_BYTES};
use crate::backend::cpu::Cpu;
use crate::error::Error;

/// How a checkpoint's tiles lie: the bands of each entry in turn, and then any lists of each entry's columns.
pub struct Tiling<'c, 'a> {
    checkpoint: &'c Checkpoint<'a>,
    tiles: Tiles,
    /// The bands of an entry.
    bands: u64,
    has_lists: bool,
}

impl<'c, 'a> Tiling<'c, 'a> {
    /// That of a `checkpoint`, unless its format has no tiles, or its rows are millions long.
    pub fn new(checkpoint: &'c Checkpoint<'a>) -> Result<Option<Self>, Error> {
        let (source, [_, rows, cols]) = (checkpoint.geometry, checkpoint.extent());
        let (run_len, has_lists) = checkpoint.runs(TILE_COLS.into())?;
        let Some(format) = TileFormat::of(source.format, run_len).filter(|_| rows * cols > 0) else {
            return Ok(None);
        };
        let (tiles, bands) = (Tiles::new(source.format, format, [rows, cols]), rows.div_ceil(TILE_ROWS.into()));
        Ok((tiles.band_bytes <= PIECE_BYTES).then_some(Self { checkpoint, tiles, bands, has_lists }))
    }

    /// Whether padding leaves it as small as [`Weights`](crate::Weights) promise.
    pub fn is_compact(&self) -> bool {
        self.checkpoint.is_compact_in(self.bytes())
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

    /// Writes the tiles, and describes them as they will lie at `address`.
    pub fn pack(&self, to: &mut impl Destination, address: u64, cpu: &Cpu) -> Result<Tiles, Error> {
        let (band_bytes, mut format) = (self.tiles.band_bytes, self.tiles.format);
        let piece_bands = PIECE_BYTES / band_bytes;
        self.checkpoint.for_each_entry(cpu, |entry| {
            for first in (0..self.bands).step_by(piece_bands as usize) {
                let rows = entry.rows.start + first * u64::from(TILE_ROWS)..entry.rows.end;
                let len = piece_bands.min(self.bands - first) * band_bytes;
                to.write((entry.number * self.bands + first) * band_bytes, len, |piece| {
                    // SAFETY: the entry has those rows, and any list in its arrays was checked.
                    format.is_folded &= unsafe {
                        oxgemm_cpu::pack_bands(cpu.threads(), entry.source, rows, entry.order, format, piece)
                    };
                    Ok(())
                })?;
            }
            if self.has_lists { to.copy(self.list_offset(entry.number), &entry.list()) } else { Ok(()) }
        })?;
        Ok(Tiles {
            address,
            order: if self.has_lists { address + self.list_offset(0) } else { 0 },
            format,
            ..self.tiles
        })
    }
}

#[cfg(test)]
mod tests {
    use oxgemm_core::ElementType::{Bf16, F16};
    use oxgemm_core::epilogue::RngCounter;
    use oxgemm_core::weights::{Format, Fragment, HostInstructions, Instructions, ROW_LANES, SLICES, fragment_col};

    use super::super::destination::AlignedBytes;
    use super::*;
    use crate::view::sample::SampleWeights;
    use crate::{Layout, MatMut, MatRef, f16};

    const SHAPE: [usize; 2] = [24, 512];

    /// Decodes every lane's part of every tile as a GPU does, and compares that with the source. Returns the format.
    fn check(sample: &SampleWeights) -> TileFormat {
        let (cpu, [n, k], source) = (Cpu::new(), SHAPE, sample.as_ref().unwrap());
        let (rows, mut exact) = (Vec::from_iter(0..n as u32), vec![0.0f32; n * k]);
        let (rows, out) =
            (MatRef::new(&rows, Layout::row_major(1, n)), MatMut::new(&mut exact, Layout::row_major(n, k)));
        cpu.pack(source).unwrap().decode_rows(rows.unwrap(), out.unwrap()).run(&cpu).unwrap();
        let checkpoint = Checkpoint::new(source).unwrap();
        let tiling = Tiling::new(&checkpoint).unwrap().filter(Tiling::is_compact).unwrap();
        let mut memory = AlignedBytes::zeroed(tiling.bytes()).unwrap();
        let (Tiles { format, .. }, bytes) = (tiling.pack(&mut memory, 0, &cpu).unwrap(), memory.bytes());
        let (shape, across) = (format.shape(), k / TILE_COLS as usize);
        for ((number, tile), lane) in
            bytes.chunks(shape.bytes() as usize).enumerate().flat_map(|it| (0..32).map(move |lane| (it, lane)))
        {
            let word = |vector: usize, i: u32| match i < shape.vector_words()[vector] {
                true => {
                    u32::from_le_bytes(*tile[(shape.offsets(lane)[vector] + 4 * i) as usize..].first_chunk().unwrap())
                }
                false => 0,
            };
            let fragment = Fragment([0, 1, 2, 3].map(|vector| [0, 1, 2, 3].map(|i| word(vector, i))));
            let row = number / across * TILE_ROWS as usize + (lane / ROW_LANES) as usize;
            for slice in 0..SLICES {
                let first = row * k + number % across * TILE_COLS as usize + 16 * slice;
                let exact = [0, 1, 2, 3].map(|i| exact[first + fragment_col(lane, i) as usize]);
                let found = fragment.decode::<HostInstructions>(format, slice);
                assert!(
                    (0..4).all(|i| found[i] == exact[i] || (found[i].is_nan() && exact[i].is_nan())),
                    "{source:?}: {found:?} {exact:?}"
                );
                for half in [F16, Bf16].into_iter().filter(|&half| format.has_pairs(half) && !exact[0].is_nan()) {
                    // Adding zero gives every zero one sign.
                    let one = HostInstructions::round_pair(half, [1.0; 2]);
                    let found = fragment.decode_pairs::<HostInstructions>(format, slice, half);
                    let rounded = [0, 2].map(|i| HostInstructions::round_pair(half, [exact[i], exact[i + 1]]));
                    let [found, rounded] =
                        [found, rounded].map(|it| it.map(|pair| HostInstructions::fma_pairs(half, pair, one, 0)));
                    assert_eq!(found, rounded, "{source:?} as {half}: {exact:?}");
                }
            }
        }
        format
    }

    #[test]
    fn tiles_decode_to_their_sources_weights_rounded_once() {
        for (format, group) in Format::ALL[..Format::F16 as usize].iter().flat_map(|&it| [(it, 32), (it, 128)]) {
            let mut sample = SampleWeights::new(format, SHAPE, [8, group], false, group as u64).unwrap();
            assert_eq!(check(&sample).is_folded, format != Format::I8, "{format}");
            let (it, mut counts) = (&mut sample.arrays, 0..);
            let mut bits = || RngCounter::new(counts.next().unwrap()).first as u16;
            // Scales of any finite size, subnormal ones too, and then any bits at all.
            it.halves.fill_with(|| f16::from_bits((bits() % 0x7C00) | (bits() & 0x8000)));
            it.exponents.fill_with(|| bits() as u8 % 129);
            assert_eq!(check(&sample).is_folded, format != Format::I8, "{format}");
            let it = &mut sample.arrays;
            it.halves.fill_with(|| f16::from_bits(bits() | 0x7000));
            it.bytes.iter_mut().chain(&mut it.exponents).for_each(|byte| *byte = bits() as u8);
            check(&sample);
        }
    }
}
