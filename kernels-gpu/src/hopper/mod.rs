//! 16-bit GEMM on Hopper's tensor cores.
//!
//! [`pipelined`] is the fast kernel, for inputs that the copy engine can read. [`direct`] reads them at any address,
//! and is for problems too small or too thin to repay a copy. Both may share k among the blocks of a cluster.

pub mod direct;
pub mod pipelined;
mod product;
mod writeback;
