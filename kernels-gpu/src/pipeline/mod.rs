//! GEMM as a pipeline of asynchronous copies, on any GPU and for any arithmetic.
//!
//! A block's warps all copy steps of A and B into a ring of stages, and all multiply. What multiplies is a [`Unit`].

mod feed;
pub mod fma;
pub mod hmma;
mod main_loop;
mod output;
pub mod wide;

use oxgemm_core::kernel::{self, CopyParams, InputCopies, Multistage, Params, SmemTile};
use oxgemm_core::{Element, Storable};

use crate::device::arithmetic::DeviceElement;
use crate::device::stream::launch_dependents;
use crate::device::thread::{block_idx_x, block_idx_y, grid_dim_x, opaque_each_time, warp_idx};

/// A row of the variant table.
pub trait Row {
    type Input: DeviceElement;
    const GEOMETRY: Multistage;
}

/// The type of a row's sums.
type Sum<R> = <<R as Row>::Input as Element>::Scalar;

/// What a call chooses that would cost too much within the main loop. So that is compiled for each choice.
#[derive(Clone, Copy)]
pub struct Mode {
    /// Those of A and of B.
    layouts: [SmemTile; 2],
    /// Whether just one input is conjugated.
    conjugates_one: bool,
}

impl Mode {
    fn of(supplies: &[CopyParams; 2], params: &Params) -> Self {
        Self {
            layouts: [supplies[0].layout, supplies[1].layout],
            conjugates_one: params.a.conjugate != params.b.conjugate,
        }
    }

    /// Calls `then` with this mode, in which what `R`'s unit asks of it is constant.
    fn with_constants<R: Row>(self, mut then: impl FnMut(&Self)) {
        let Multistage { block_config, layouts: [a, b], .. } = R::GEOMETRY;
        let oriented = |a_along_k: usize, b_along_k: usize| Self { layouts: [a[a_along_k], b[b_along_k]], ..self };
        match (block_config.unit, self.layouts[0].along_k, self.layouts[1].along_k) {
            (pipeline::Unit::Fma { .. }, ..) if self.conjugates_one && R::Input::ELEMENT_TYPE.is_complex() => {
                then(&Self { conjugates_one: true, ..self });
            }
            (pipeline::Unit::Fma { .. }, ..) => then(&Self { conjugates_one: false, ..self }),
            (_, false, false) => then(&oriented(0, 0)),
            (_, false, true) => then(&oriented(0, 1)),
            (_, true, false) => then(&oriented(1, 0)),
            (_, true, true) => then(&oriented(1, 1)),
        }
    }
}

/// A warp's arithmetic, and the sums that it keeps.
pub trait Unit<R: Row> {
    /// A thread's part of one slice of A and B.
    type Slice: Copy;

    /// Sums of zero, for the warp whose first row, column and value of k in a step are `corner`.
    fn new(supplies: &[CopyParams; 2], params: &Params, corner: [u32; 3]) -> Self;

    /// Reads the warp's slice number `slice`, in the stage at shared address `stage`.
    ///
    /// # Safety
    /// The whole warp must call this together, with the stage filled.
    unsafe fn read(&self, stage: u32, slice: u32, mode: &Mode) -> Self::Slice;

    /// Adds a slice's products to the sums.
    ///
    /// # Safety
    /// The whole warp must call this together.
    unsafe fn multiply(&mut self, slice: &Self::Slice, mode: &Mode);

    /// Stores one strip of the sums, with its first at shared address `corner`.
    ///
    /// # Safety
    /// That must be in a slab that nobody is reading.
    unsafe fn store(&self, strip: usize, corner: u32);
}

/// The warp's place in its block: down, across and along k.
///
/// # Safety
/// The whole warp must call this together.
unsafe fn place<R: Row>() -> [u32; 3] {
    let ([down, across, deep], warp) = (R::GEOMETRY.block_config.warps, warp_idx());
    [warp / across % down, warp % across, warp / (across * down) % deep]
}

/// # Safety
/// The launch and the parameters must be the planner's for this variant.
pub unsafe fn run<R: Row, U: Unit<R>, const RUN: usize>(InputCopies(supplies): &InputCopies, params: &Params) {
    if params.smem.launches_dependents_early {
        launch_dependents();
    }
    // Registers are too few to keep it until the end.
    let index = || u64::from(opaque_each_time(block_idx_y())) * u64::from(grid_dim_x()) + u64::from(block_idx_x());
    if index() < params.schedule.tiles() {
        let unit = main_loop::multiply::<R, U>(supplies, params, params.schedule.locate(index()));
        output::write::<R, RUN>(&unit, params, params.schedule.locate(index()));
    }
}
