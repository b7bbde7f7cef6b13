//! What the host and the GPU kernels agree on: the variant table, parameters, the scheduler, and shared memory.
//!
//! Kernels evaluate these functions at compile time and the host reads the same results, so they cannot disagree.

mod atom;
mod block;
mod copy;
mod emulation;
mod epilogue_config;
mod input_config;
mod multistage;
mod packed;
mod params;
mod quantize;
mod routing;
mod scales;
mod scheduler;
mod sm90;
mod smem;
mod smem_tile;
mod swizzle;
mod triangle;
mod variants;
mod weights;

pub use self::atom::*;
pub use self::block::*;
pub use self::copy::*;
pub use self::emulation::*;
pub use self::epilogue_config::*;
pub use self::input_config::*;
pub use self::multistage::*;
pub use self::packed::*;
pub use self::params::*;
pub use self::quantize::*;
pub use self::routing::*;
pub use self::scales::*;
pub use self::scheduler::*;
pub use self::sm90::*;
pub use self::smem::*;
pub use self::smem_tile::*;
pub use self::swizzle::*;
pub use self::triangle::*;
pub use self::variants::*;
pub use self::weights::*;
