//! Layouts, and the views that join them to memory.

pub mod describe;
pub mod erased;
#[cfg(any(feature = "faer-0_24", feature = "nalgebra-0_35", feature = "ndarray-0_17"))]
mod interop;
pub mod layout;
pub mod mat;
pub mod members;
mod overlap;
pub mod sample;
pub mod scaled;
pub mod storage;
pub mod weights;
pub mod weights_ref;
