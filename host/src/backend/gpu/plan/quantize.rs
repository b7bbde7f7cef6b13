//! Sizes the tiles of the kernel that quantises.

use oxgemm_core::kernel::{QuantizePass, QuantizeTile, ScaleMatrix, WARP};
use oxgemm_core::problem::{Blocks, Operation, Problem, Scales};

use super::candidate;

const VECTOR: u64 = QuantizeTile::VECTOR_LEN as u64;
const MOST_VECTORS: u64 = QuantizeTile::MOST_VECTORS as u64;
const MOST_BLOCKS: u64 = QuantizeTile::MOST_BLOCKS as u64;
const THREADS: u32 = QuantizeTile::THREADS;
/// A narrower tile would write parts of sectors.
const LEAST_COLS: u64 = 32;

/// The most rows in a tile of so many `cols`, and the reverse.
fn most_rows(cols: u64) -> u64 {
    MOST_VECTORS / cols.div_ceil(VECTOR).next_power_of_two()
}

fn most_cols(rows: u64) -> u64 {
    MOST_VECTORS / rows.next_power_of_two() * VECTOR
}

/// How a matrix is cut into tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuantizeTiling {
    /// The rows and columns of each.
    pub tile: [u32; 2],
    /// Whether they are whole blocks.
    pub is_one_pass: bool,
}

impl QuantizeTiling {
    /// That of `problem`, with the scales that it writes, if it quantises.
    pub fn of<'p, 'a>(problem: &'p Problem<'a>) -> Option<(Self, &'p Scales<'a>)> {
        let scales = problem.scales[0].as_ref().filter(|_| problem.operation == Operation::Quantize)?;
        Some((Self::new(problem.c.shape(), scales.blocks), scales))
    }

    /// For a matrix of that `shape`, with these `blocks`.
    fn new(shape: [u64; 2], blocks: [Blocks; 2]) -> Self {
        let whole = Self::of_whole_blocks(shape, [0, 1].map(|axis| blocks[axis].len.min(shape[axis])));
        // A squarer tile has fewer scales to raise.
        let any = || {
            let cols = shape[1].min(most_cols(shape[0].min(64)).min(MOST_BLOCKS / 2));
            let rows = most_rows(cols).min((MOST_BLOCKS / blocks[1].most_in(cols) - 1).saturating_mul(blocks[0].len));
            [rows.min(shape[0]), cols]
        };
        Self { tile: whole.unwrap_or_else(any).map(|len| len as u32), is_one_pass: whole.is_some() }
    }

    /// A large tile of whole blocks, unless a block is too large.
    fn of_whole_blocks([m, n]: [u64; 2], [height, width]: [u64; 2]) -> Option<[u64; 2]> {
        let widest = most_cols(height).min(width.saturating_mul(MOST_BLOCKS));
        // Tiles that start on a vector can load whole ones.
        let in_vectors = width.saturating_mul(VECTOR >> width.trailing_zeros().min(VECTOR.ilog2()));
        let unit = [in_vectors, width].into_iter().find(|&unit| unit <= widest && widest >= LEAST_COLS.min(n))?;
        // Longer rows would leave more threads idle in the last tile.
        let cols = n.min((widest.min(most_cols(m.min(32))) / unit).max(1) * unit);
        let blocks_down = (most_rows(cols) / height).min(MOST_BLOCKS / cols.div_ceil(width));
        Some([(blocks_down * height).min(m), cols])
    }

    /// The tiles in a matrix of that `extent`, unless one grid cannot hold them.
    pub fn count(&self, [entries, rows, cols]: [u64; 3]) -> Option<u64> {
        let count = entries * rows.div_ceil(self.tile[0].into()) * cols.div_ceil(self.tile[1].into());
        (count <= candidate::MOST_BLOCKS.into()).then_some(count)
    }

    /// The kernel's parameter for the first pass. The GPU holds any list of the `scales` at address `list`.
    pub fn params(&self, scales: &Scales<'_>, list: u64) -> QuantizeTile {
        let (tile, blocks) = (self.tile.map(u64::from), scales.blocks);
        let block = [0, 1].map(|axis| blocks[axis].len.min(tile[axis]));
        let [table_rows, table_cols] = [0, 1].map(|axis| match blocks[axis] {
            Blocks::WHOLE => 1,
            _ if self.is_one_pass => tile[axis].div_ceil(block[axis]) as u32,
            blocks => blocks.most_in(tile[axis]) as u32,
        });
        let row_vectors = (tile[1].div_ceil(VECTOR) as u32).next_power_of_two();
        let row_threads = if row_vectors <= THREADS { row_vectors } else { row_vectors / QuantizeTile::THREAD_VECTORS };
        // Neighbours are in one block as far as both the tiles' ends and the blocks' leave them together.
        let ends = if table_cols == 1 { Blocks::WHOLE.len } else { tile[1] | blocks[1].len };
        QuantizeTile {
            scales: ScaleMatrix::new(scales, list),
            pass: if self.is_one_pass { QuantizePass::Whole } else { QuantizePass::Scales },
            shape: self.tile,
            row_shift: row_threads.ilog2(),
            step: if row_vectors <= THREADS { [THREADS / row_threads, 0] } else { [0, row_threads * VECTOR as u32] },
            block: block.map(|len| (len as u32).into()),
            table_cols: table_cols.into(),
            table_len: table_rows * table_cols,
            sharing_lanes: ((1 << ends.trailing_zeros()) / VECTOR).min(WARP.min(row_threads).into()) as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use oxgemm_core::ElementType;
    use oxgemm_core::problem::{Axis, Batch, Operand};
    use proptest::prelude::*;

    use super::*;

    fn planned(shape: [u64; 2], block: [u64; 2]) -> (QuantizeTiling, QuantizeTile) {
        let [rows, cols] = [0, 1].map(|axis| Axis { len: shape[axis].div_ceil(block[axis]), stride: 1 });
        let operand =
            Operand { address: 0, element: ElementType::F32, rows, cols, batch: Batch::SINGLE, conjugate: false };
        let scales = Scales { operand, blocks: block.map(Blocks::of) }.simplified();
        let tiling = QuantizeTiling::new(shape, scales.blocks);
        (tiling, tiling.params(&scales, 0))
    }

    #[test]
    fn the_usual_blocks_fill_a_tile_in_one_pass() {
        for (block, tile, lanes) in
            [([1, 128], [32, 512], 16), ([128, 128], [128, 128], 16), ([1, 8192], [2, 8192], 32)]
        {
            let (tiling, params) = planned([8192; 2], block);
            assert_eq!((tiling, params.sharing_lanes), (QuantizeTiling { tile, is_one_pass: true }, lanes));
        }
        for block in [[8192; 2], [8192, 1]] {
            assert_eq!(planned([8192; 2], block).0, QuantizeTiling { tile: [64, 256], is_one_pass: false });
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(20_000) })]

        #[test]
        fn a_tile_fits_the_threads_and_its_blocks_the_table(logarithms in [0.0..17f64, 0.0..17f64, 0.0..17f64, 0.0..17f64], round in any::<bool>()) {
            let [m, n, rows, cols] = logarithms.map(|it| if round { 1 << it as u32 } else { it.exp2() as u64 });
            let (tiling @ QuantizeTiling { tile, .. }, params) = planned([m, n], [rows, cols]);
            let first = [THREADS >> params.row_shift, 8 << params.row_shift];
            prop_assert!((0..2).all(|axis| (1..=first[axis] + 15 * params.step[axis]).contains(&tile[axis])), "{params:?}");
            prop_assert!(params.table_len <= QuantizeTile::MOST_BLOCKS, "{params:?}");
            let is_whole = |len: u32, all: u64, block: u64| u64::from(len) == all || u64::from(len) % block == 0;
            prop_assert!(!tiling.is_one_pass || (is_whole(tile[0], m, rows) && is_whole(tile[1], n, cols)), "{tiling:?}");
            let (together, second) = (u64::from(params.sharing_lanes.max(1)) * VECTOR, u64::from(tile[1]));
            for first in [0, second].into_iter().flat_map(|tile| (tile..tile + second).step_by(together as usize)) {
                let last = (first + together).min(first / second * second + second).min(n) - 1;
                prop_assert!(params.sharing_lanes == 0 || first >= n || first / cols == last / cols, "{params:?}");
            }
        }
    }
}
