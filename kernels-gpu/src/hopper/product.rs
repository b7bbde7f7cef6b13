//! A warpgroup's product over one step of k.

use oxgemm_core::Element;
use oxgemm_core::geometry::Hopper;
use oxgemm_core::params::Params;

use crate::device::wgmma::{self, Accumulator, Wgmma};
use crate::layout::StageLayout;

/// Where a warpgroup finds its inputs in shared memory.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub a: u32,
    pub b: u32,
    /// The columns in the tile of B, of which the warpgroup may take fewer. It must be a constant.
    pub b_cols: u32,
}

/// Starts `sums = keep·sums + A·B`, and waits for the step before.
///
/// The orientations are immediates of the instruction. Branching on them here, and not in the variant table, costs
/// nothing that can be measured and saves three kernels in four.
///
/// # Safety
/// The whole warpgroup must call this together. The tiles must be filled, and stay so until this step is waited for.
pub unsafe fn multiply<T: Element, const N: u32>(sums: &mut Accumulator<N>, params: &Params, tiles: Tiles, keep: bool)
where
    Accumulator<N>: Wgmma,
{
    match (params.a.column_major, params.b.column_major) {
        (false, true) => oriented::<T, N, 0, 0>(sums, tiles, keep),
        (false, false) => oriented::<T, N, 0, 1>(sums, tiles, keep),
        (true, true) => oriented::<T, N, 1, 0>(sums, tiles, keep),
        (true, false) => oriented::<T, N, 1, 1>(sums, tiles, keep),
    }
}

/// # Safety
/// As for [`multiply`].
unsafe fn oriented<T: Element, const N: u32, const A_TRANSPOSED: u32, const B_TRANSPOSED: u32>(
    sums: &mut Accumulator<N>,
    tiles: Tiles,
    keep: bool,
) where
    Accumulator<N>: Wgmma,
{
    let a_layout = StageLayout::new(Hopper::GROUP_ROWS, A_TRANSPOSED == 0);
    let b_layout = StageLayout::new(tiles.b_cols, B_TRANSPOSED == 0);
    wgmma::begin();
    for slice in 0..Hopper::DEPTH / 16 {
        let (a, b) = (a_layout.descriptor(tiles.a, slice), b_layout.descriptor(tiles.b, slice));
        sums.multiply::<T, A_TRANSPOSED, B_TRANSPOSED>(a, b, keep || slice > 0);
    }
    wgmma::commit();
}
