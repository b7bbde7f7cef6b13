//! The whole suite, as one executable so that the bundle stays small.

#[cfg(feature = "gpu")]
mod archs;
mod auto;
mod batches;
mod cpu;
mod edges;
mod extremes;
mod fusion;
#[cfg(feature = "gpu")]
mod gpu;
mod properties;
mod refusals;
mod seeds;
#[cfg(feature = "gpu")]
mod staging;
#[cfg(feature = "gpu")]
mod tuning;
#[cfg(feature = "gpu")]
mod variants;
mod views;
