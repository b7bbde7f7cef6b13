//! oxgemm's GPU kernels. `cargo xtask ptx` compiles them to the PTX that `oxgemm` embeds.
//!
//! This crate is internal: it is exempt from oxgemm's compatibility promise. On the host it is empty.
//!
//! Imports run down this list: `entries`, the kernels in `gemm`, `geam`, `emulation`, `quantize`, `triangular` and `unpack`, the `epilogue` that they share,
//! handles on a `tile` of a matrix, and the instructions in `arch`.
//!
//! # Writing kernel code
//!
//! Every call is inlined and every loop with a constant bound is unrolled, so arrays live in registers as long as their
//! indices end up constant. Start them with `mem::zeroed()`, since `[0.0; 128]` can become a loop with a run-time
//! index, and index them from a range, since an iterator's pointers can keep them in memory. A loop that should stay
//! one takes its bound through `thread::opaque`.

#![cfg(target_arch = "nvptx64")]
#![no_std]
#![feature(abi_ptx, asm_experimental_arch, core_float_math, link_llvm_intrinsics, stdarch_nvptx)]
// Nearly every line of a kernel is unsafe, so the conditions stand on the functions and not on blocks.
#![allow(internal_features, unsafe_op_in_unsafe_fn, clippy::manual_memcpy, clippy::needless_range_loop)]

/// Repeats `$body` with `$index` as a constant.
///
/// Where a loop compares its index with a run-time value, LLVM may put one for the other before it unrolls the loop.
macro_rules! unroll {
    ($index:ident in [$($value:literal)*] $body:block) => { $({ const $index: u32 = $value; $body })* };
}

mod arch;
mod emulation;
mod entries;
mod epilogue;
mod geam;
mod gemm;
mod quantize;
mod tile;
mod triangular;
mod unpack;
