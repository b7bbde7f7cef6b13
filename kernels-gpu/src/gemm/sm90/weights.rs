//! Weights as the swapped product's A. For each group of warps, a stage holds one tile of each band as it is stored, and
//! two lines of each row of X. Each warp decodes its own two bands into the registers that the tensor cores take.

use core::array::from_fn;

use oxgemm_core::kernel::{MMA_COLS, MMA_ROWS, Sm90, WARP, WgmmaLayout, half_line_offset};
use oxgemm_core::weights::{Fragment, GROUP_COLS, GROUPS, TILE_ROWS};

use super::Block;
use super::pipeline::PipelineState;
use super::tf32::SLICES;
use crate::arch::arithmetic::DeviceElement;
use crate::arch::memory::shared;
use crate::arch::mma::{load_matrix, multiply_add};
use crate::arch::outlined::input_config;
use crate::arch::thread::{from_lane, lane, sync_first_warps};
use crate::arch::weights::decode_pairs;
use crate::arch::wgmma::{self, Accumulator};
use crate::epilogue::warp::StagingArea;
use crate::tile::weights::read_fragment;

/// The bytes that a tile of so many `rows` of weights takes in a stage.
pub fn stage_bytes(rows: u32) -> u32 {
    rows / TILE_ROWS * input_config().tile_shape().bytes()
}

/// A lane's fragments of its warp's bands.
struct Fragments([Fragment; 2]);

impl Fragments {
    /// A constant `slice`, as the tensor cores take it.
    fn decode(&self, slice: usize) -> [u32; 4] {
        let [upper, lower] = from_fn(|band| decode_pairs(&self.0[band], slice));
        [upper[0], lower[0], upper[1], lower[1]]
    }
}

/// Where a lane finds its operands in the first stage.
#[derive(Clone, Copy, Default)]
pub struct WeightReader {
    /// The addresses of its vectors in the warp's upper band.
    places: [u32; 4],
    /// Those of the two lines of X's first row, and of what it gives `ldmatrix` for the first two groups of columns.
    lines: [u32; 2],
    squares: [u32; 2],
}

impl WeightReader {
    /// That of a `warp`, given the `first` stage.
    ///
    /// # Safety
    /// The whole warp must call this together.
    pub unsafe fn new(block: &Block<'_>, first: PipelineState<'_>, warp: u32) -> Self {
        // Without a shuffle, `ptxas` would work these out again in every step.
        let (kept, offsets) = (|address: u32| from_lane(address, lane()), input_config().tile_shape().offsets(lane()));
        let (group, pitch) = (warp / block.group_warps(), first.b_bytes() / (2 * block.k_groups()));
        let lines = from_fn(|line| first.b() + (2 * group + line as u32) * pitch);
        let square = |group: usize| {
            half_line_offset(lane() % 8, group as u32 * GROUP_COLS + lane() / 8 * 8, Sm90::LINE_BYTES / 2)
        };
        Self {
            places: from_fn(|i| kept(first.a() + warp * stage_bytes(MMA_ROWS) + offsets[i])),
            lines,
            squares: from_fn(|group| kept(lines[0] + square(group))),
        }
    }

    /// Whether a tile of `cols` is so narrow that [`WeightReader::multiply`] uses `mma`, and leaves no product under
    /// way. `wgmma` holds up the decoding for longer, however narrow it is.
    pub fn is_narrow(cols: u32) -> bool {
        cols <= MMA_COLS
    }

    /// # Safety
    /// The stage with that `offset` must be full.
    unsafe fn read(&self, offset: u32) -> Fragments {
        Fragments(from_fn(|band| {
            read_fragment(self.places, |place, words| {
                let (at, mut vector) = (place + offset + band as u32 * stage_bytes(TILE_ROWS), [0; 4]);
                match words {
                    4 => vector = shared::load(at),
                    2 => [vector[0], vector[1]] = shared::load(at),
                    _ => vector[0] = shared::load(at),
                }
                vector
            })
        }))
    }

    /// Adds the products of the stage with that `offset` to all but the last `TRIM` columns of `acc`, or unless it has
    /// `started` sets them. It calls `release` once the products of the stage before have finished.
    ///
    /// # Safety
    /// The whole warpgroup must call this together, with the stage full. A narrow tile must start from zeros.
    #[inline(always)]
    pub unsafe fn multiply<T: DeviceElement, const N: u32, const TRIM: u32>(
        &self,
        acc: &mut Accumulator<N>,
        offset: u32,
        started: bool,
        release: impl Fn(),
    ) {
        let (weights, is_narrow) = (self.read(offset), Self::is_narrow(N - TRIM));
        for group in 0..GROUPS {
            // This goes on while the group before is multiplied.
            let a: [_; 2] = from_fn(|half| weights.decode(2 * group + half));
            if is_narrow {
                let line = self.lines[group / 2] - self.lines[0];
                let x = load_matrix(self.squares[group % 2] + line + offset, false);
                let sums = multiply_add(from_fn(|i| acc.0[i]), a[0], [x[0], x[1]]);
                acc.0[..4].copy_from_slice(&multiply_add(sums, a[1], [x[2], x[3]]));
            } else {
                wgmma::begin();
                for slice in 2 * group..2 * group + 2 {
                    let b = WgmmaLayout::new(N, true).descriptor(
                        self.lines[slice / SLICES],
                        offset,
                        (slice % SLICES) as u32,
                    );
                    acc.multiply_registers::<T, TRIM>(a[slice % 2], b, started || slice > 0);
                }
                wgmma::commit();
                wgmma::wait::<1>();
            }
            if group == 0 {
                release();
            }
        }
    }
}

/// Adds the accumulators of the later groups of warps to those of the first, through their staging areas.
///
/// # Safety
/// Every multiplying warp must call this together, with its number and its products finished.
pub unsafe fn add_groups<const N: u32>(block: &Block<'_>, warp: u32, acc: &mut Accumulator<N>, is_last: bool) {
    let (warps, is_first) = (block.group_warps() * block.k_groups(), block.stores(warp));
    let place =
        |warp: u32, j: usize| StagingArea::of(&block.params.smem, warp).address + (j as u32 * WARP + lane()) * 16;
    let used = || (0..(N / MMA_COLS) as usize).filter(|&j| (j as u32) * MMA_COLS < block.cols());
    if !is_first {
        used().for_each(|j| shared::store(place(warp, j), from_fn::<f32, 4, _>(|i| acc.0[4 * j + i])));
    }
    sync_first_warps(warps);
    for group in (1..block.k_groups()).filter(|_| is_first) {
        used().for_each(|j| {
            let sums: [f32; 4] = shared::load(place(warp + group * block.group_warps(), j));
            (0..4).for_each(|i| acc.0[4 * j + i] += sums[i]);
        });
    }
    if !is_last {
        sync_first_warps(warps);
    }
}
