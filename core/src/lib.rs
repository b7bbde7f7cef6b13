//! What oxgemm's host code, CPU code and GPU kernels agree on.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise. Depend on `oxgemm` instead.

#![cfg_attr(not(test), no_std)]

pub mod activation;
pub mod batch;
pub mod dither;
pub mod divisor;
#[cfg(not(target_arch = "nvptx64"))]
extern crate alloc;

pub mod element;
pub mod epilogue;
pub mod fusion;
pub mod geometry;
pub mod packing;
pub mod params;
pub mod pipeline;
pub mod problem;
#[cfg(not(target_arch = "nvptx64"))]
pub mod ptx;
pub mod schedule;
pub mod supply;
pub mod variants;

pub use element::{Element, ElementType, OutputOf, Scalar, Storable, bf16, c32, c64, f16};
