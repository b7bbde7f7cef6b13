//! The simple kernels for any strides, on sm_75 and later.

pub mod dot;
mod fetch;
pub mod geam;
pub mod realign;
pub mod reduce;
