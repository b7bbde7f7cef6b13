//! How kernels find a product's weights.

use crate::types::Divisor;
use crate::weights::{Format, Source, StoredWeights, TileFormat, Tiles};

/// The last parameter of a kernel that reads weights. Its [`InputConfig`](super::InputConfig) says which of the two
/// forms they have, and the other means nothing.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WeightParams {
    /// Their columns, by which an operand's offset gives a row.
    pub cols: Divisor<u64>,
    #[allow(missing_docs)]
    pub tiles: Tiles,
    #[allow(missing_docs)]
    pub source: Source,
}

impl WeightParams {
    /// Describes `weights` of so many `cols`.
    pub fn new(weights: &StoredWeights, cols: u64) -> Self {
        let (one, format) = (1.into(), Format::Q4_0);
        let tiles = Tiles::new(format, TileFormat::ANY, [1; 2]);
        let source = Source {
            arrays: [0; 4],
            part_bytes: 0,
            rows: one,
            cols,
            pitch: 0,
            block: [one; 2],
            blocks_across: 0,
            format,
        };
        match *weights {
            StoredWeights::Tiles(tiles) => Self { cols: cols.into(), tiles, source },
            StoredWeights::Source(source) => Self { cols: cols.into(), tiles, source },
            StoredWeights::Interleaved(_) => unreachable!("a GPU refuses the CPU's weights"),
        }
    }
}
