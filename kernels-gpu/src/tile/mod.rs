//! Handles on a part of a matrix, in global memory and in shared memory.

pub mod fragments;
pub mod guard;
pub mod packed;
pub mod routing;
mod shared;
pub mod span;
mod vectors;
pub mod weights;
mod window;

pub use self::shared::SharedTile;
pub use self::vectors::{IN_FLIGHT, Iteration, Positions, Vectors};
pub use self::window::{Window, entry_address, first_scale};
