//! What the benchmarks share: shapes, data, timing and tables.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise.

pub mod accuracy;
pub mod cpu;
pub mod data;
pub mod draw;
#[cfg(feature = "gpu")]
pub mod gpu;
pub mod plot;
mod python;
pub mod shapes;
pub mod table;
mod weights;
pub mod workload;

/// The middle one of `samples`, which must not be empty.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
