//! What oxgemm's host code, CPU code and GPU kernels agree on. Each module imports only those listed before it.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise. Depend on `oxgemm` instead.

#![cfg_attr(not(test), no_std)]

#[cfg(not(target_arch = "nvptx64"))]
extern crate alloc;

pub mod types;

pub mod epilogue;

pub mod emulation;

pub mod weights;

pub mod problem;

pub mod kernel;

#[cfg(not(target_arch = "nvptx64"))]
pub mod ptx;

pub use types::{
    Element, ElementType, OutputOf, Quantized, Scalar, Storable, Types, bf16, c32, c64, f8e4m3, f8e5m2, f16,
};
