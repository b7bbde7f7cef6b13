//! The steps around an emulated product: to [`measure`] its inputs, [`split`] them, and [`join`] the sums of their pieces.

pub mod join;
pub mod measure;
pub mod split;

use oxgemm_core::kernel::Planes;

/// The real numbers that a thread splits or joins.
const GROUP: usize = Planes::GROUP as usize;
