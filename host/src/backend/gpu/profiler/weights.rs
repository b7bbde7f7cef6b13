//! The weights that a shape's plans are checked and timed on: a few bands, which the GPU repeats.

use oxgemm_core::weights::{Format, HostInstructions, TILE_ROWS};

use crate::backend::cpu::Cpu;
use crate::backend::pack::Checkpoint;
use crate::backend::pack::destination::AlignedBytes;
use crate::backend::pack::tiles::Tiling;
use crate::error::{Error, error};
use crate::view::sample::SampleWeights;

/// The bands after which they repeat: a prime, which lines up with no tile.
pub const PERIOD_BANDS: u64 = 13;
const PERIOD_ROWS: u64 = PERIOD_BANDS * TILE_ROWS as u64;

/// One period of weights.
pub struct WeightPeriod(SampleWeights);

impl WeightPeriod {
    /// One with so many `cols`. If its weights `are_exact`, so are their sums.
    pub fn new(format: Format, cols: u64, are_exact: bool) -> Result<Self, Error> {
        let (shape, block) = ([PERIOD_ROWS, cols], [1, format.usual_group(cols)]);
        SampleWeights::new(format, shape.map(|len| len as usize), block.map(|len| len as usize), are_exact, 1).map(Self)
    }

    /// The bytes of its tiles.
    pub fn tiles(&self) -> Result<Vec<u8>, Error> {
        let checkpoint = Checkpoint::new(self.0.as_ref()?)?;
        let has_none = || error!(InvalidArgument, "no tensor-core kernel takes such weights; leave them out");
        let tiling = Tiling::new(&checkpoint)?.ok_or_else(has_none)?;
        let mut memory = AlignedBytes::zeroed(tiling.bytes())?;
        tiling.pack(&mut memory, 0, &Cpu::new())?;
        Ok(memory.bytes().to_vec())
    }

    /// A `row` of the repeated weights.
    pub fn row(&self, row: u64) -> Result<Vec<f32>, Error> {
        let (_memory, source) = Checkpoint::new(self.0.as_ref()?)?.copied(&Cpu::new())?;
        let row = source.row(source.format, row % PERIOD_ROWS);
        // SAFETY: the row and its columns exist, in `_memory`.
        let weight = |col| unsafe {
            row.weight::<HostInstructions>(col, &row.scaling::<HostInstructions>(col, source.block_of(col)))
        };
        Ok((0..source.cols).map(weight).collect())
    }
}
