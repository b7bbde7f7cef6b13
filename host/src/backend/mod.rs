//! The devices, which plan a problem and execute it.

pub mod auto;
pub mod cpu;
pub mod device;
#[cfg(feature = "gpu")]
pub mod gpu;
mod pack;
pub mod plan;
