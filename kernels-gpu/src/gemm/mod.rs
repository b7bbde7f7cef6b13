//! The kernels that multiply. Each is a scheduler, tile loaders, a main loop and the epilogue.

pub mod atom;
pub mod decode;
pub mod gemv;
pub mod multistage;
pub mod reduce;
pub mod sm90;
pub mod tiny;
pub mod unaligned;
pub mod weight_dots;
