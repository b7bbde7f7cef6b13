//! The variant table: the one list of kernels.
//!
//! It yields the kernels' entry points, the descriptors that the planner chooses from, and the embedded PTX.

use crate::geometry::{Direct, Hopper, PORTABLE_THREADS, RegisterTiled, WARP, reduce_bytes, term_bytes};
use crate::{Element, ElementType, bf16, c32, c64, f16};

/// Calls the macro `$then` with every row of the table, as `name: Family<input type, m, n, k>;`.
#[macro_export]
macro_rules! variant_table {
    ($then:ident) => {
        $then! {
            hopper_f16_192x128: Hopper<f16, 192, 128, 64>;
            hopper_f16_192x64: Hopper<f16, 192, 64, 64>;
            hopper_f16_128x256: Hopper<f16, 128, 256, 64>;
            hopper_f16_128x192: Hopper<f16, 128, 192, 64>;
            hopper_f16_128x160: Hopper<f16, 128, 160, 64>;
            hopper_f16_128x128: Hopper<f16, 128, 128, 64>;
            hopper_f16_128x96: Hopper<f16, 128, 96, 64>;
            hopper_f16_128x64: Hopper<f16, 128, 64, 64>;
            hopper_f16_128x32: Hopper<f16, 128, 32, 64>;
            hopper_f16_64x256: Hopper<f16, 64, 256, 64>;
            hopper_f16_64x128: Hopper<f16, 64, 128, 64>;
            hopper_f16_64x64: Hopper<f16, 64, 64, 64>;
            hopper_f16_64x32: Hopper<f16, 64, 32, 64>;
            direct_f16_64x64: Direct<f16, 64, 64, 64>;

            hopper_bf16_192x128: Hopper<bf16, 192, 128, 64>;
            hopper_bf16_192x64: Hopper<bf16, 192, 64, 64>;
            hopper_bf16_128x256: Hopper<bf16, 128, 256, 64>;
            hopper_bf16_128x192: Hopper<bf16, 128, 192, 64>;
            hopper_bf16_128x160: Hopper<bf16, 128, 160, 64>;
            hopper_bf16_128x128: Hopper<bf16, 128, 128, 64>;
            hopper_bf16_128x96: Hopper<bf16, 128, 96, 64>;
            hopper_bf16_128x64: Hopper<bf16, 128, 64, 64>;
            hopper_bf16_128x32: Hopper<bf16, 128, 32, 64>;
            hopper_bf16_64x256: Hopper<bf16, 64, 256, 64>;
            hopper_bf16_64x128: Hopper<bf16, 64, 128, 64>;
            hopper_bf16_64x64: Hopper<bf16, 64, 64, 64>;
            hopper_bf16_64x32: Hopper<bf16, 64, 32, 64>;
            direct_bf16_64x64: Direct<bf16, 64, 64, 64>;

            dot_f16_1x8: Dot<f16, 1, 8, 512>;
            dot_f16_1x64: Dot<f16, 1, 64, 64>;
            dot_bf16_1x8: Dot<bf16, 1, 8, 512>;
            dot_bf16_1x64: Dot<bf16, 1, 64, 64>;

            gemm_f16_128x128: Gemm<f16, 128, 128, 16>;
            gemm_f16_64x64: Gemm<f16, 64, 64, 16>;
            gemm_f16_128x32: Gemm<f16, 128, 32, 16>;
            gemm_bf16_128x128: Gemm<bf16, 128, 128, 16>;
            gemm_bf16_64x64: Gemm<bf16, 64, 64, 16>;
            gemm_bf16_128x32: Gemm<bf16, 128, 32, 16>;
            gemm_f32_128x128: Gemm<f32, 128, 128, 16>;
            gemm_f32_64x64: Gemm<f32, 64, 64, 16>;
            gemm_f32_128x32: Gemm<f32, 128, 32, 16>;
            gemm_f64_128x64: Gemm<f64, 128, 64, 16>;
            gemm_f64_32x32: Gemm<f64, 32, 32, 16>;
            gemm_c32_128x64: Gemm<c32, 128, 64, 16>;
            gemm_c32_32x32: Gemm<c32, 32, 32, 16>;
            gemm_c64_64x64: Gemm<c64, 64, 64, 8>;
            gemm_c64_32x32: Gemm<c64, 32, 32, 8>;

            realign_f16_32x256: Realign<f16, 32, 256, 1>;
            realign_bf16_32x256: Realign<bf16, 32, 256, 1>;

            stream_f16_1x4096: Stream<f16, 1, 4096, 1>;
            stream_f16_16x256: Stream<f16, 16, 256, 1>;
            stream_bf16_1x4096: Stream<bf16, 1, 4096, 1>;
            stream_bf16_16x256: Stream<bf16, 16, 256, 1>;
            stream_f32_1x4096: Stream<f32, 1, 4096, 1>;
            stream_f64_1x2048: Stream<f64, 1, 2048, 1>;
            stream_c32_1x2048: Stream<c32, 1, 2048, 1>;
            stream_c64_1x1024: Stream<c64, 1, 1024, 1>;

            transpose_f16_64x64: Transpose<f16, 64, 64, 1>;
            transpose_bf16_64x64: Transpose<bf16, 64, 64, 1>;
            transpose_f32_64x64: Transpose<f32, 64, 64, 1>;
            transpose_f64_32x64: Transpose<f64, 32, 64, 1>;
            transpose_c32_32x64: Transpose<c32, 32, 64, 1>;
            transpose_c64_32x32: Transpose<c64, 32, 32, 1>;

            reduce_f32_4x32: Reduce<f32, 4, 32, 1>;
            reduce_f64_4x16: Reduce<f64, 4, 16, 1>;
            reduce_c32_4x16: Reduce<c32, 4, 16, 1>;
            reduce_c64_4x8: Reduce<c64, 4, 8, 1>;
        }
    };
}

macro_rules! descriptors {
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal>;)*) => {
        /// Every kernel, in the table's order.
        pub static VARIANTS: [Variant; [$($m),*].len()] =
            [$(Variant::new(stringify!($name), Family::$family, <$input>::ELEMENT_TYPE, [$m, $n, $k])),*];
    };
}
variant_table!(descriptors);

/// A generic kernel, of which variants are instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// 16-bit GEMM on Hopper's tensor cores, for inputs that its copy engine can read.
    Hopper,
    /// 16-bit GEMM on Hopper's tensor cores, for inputs with contiguous rows or columns at any address.
    Direct,
    /// GEMM as plain dot products, for any strides on any GPU.
    Dot,
    /// GEMM for any strides on any GPU.
    Gemm,
    /// The GEAM that only copies contiguous 16-bit rows, from any address to aligned ones, on any GPU.
    Realign,
    /// GEAM for any strides on any GPU, with every operand walked along the rows of C.
    Stream,
    /// GEAM for any strides on any GPU, with every operand walked in its own order.
    Transpose,
    /// Adds up the partial sums of a product that was split along k, on any GPU.
    Reduce,
}

/// The GPUs that a kernel's PTX is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The name in the PTX's `.target`.
    pub name: &'static str,
    /// The PTX's `.version`.
    pub ptx_version: &'static str,
    /// The lowest and highest compute capability, as 10·major + minor.
    pub capabilities: [u32; 2],
    /// The oldest driver that runs it, as 1000·major + 10·minor of its CUDA version.
    pub driver: u32,
}

impl Target {
    /// Turing and everything after it. Stream-ordered memory sets the driver's version, not the PTX.
    pub const PORTABLE: Self = Self { name: "sm_75", ptx_version: "7.0", capabilities: [75, u32::MAX], driver: 11040 };
    /// Hopper alone.
    pub const HOPPER: Self = Self { name: "sm_90a", ptx_version: "8.0", capabilities: [90, 90], driver: 12000 };
    /// A kernel after [`Target::EARLY_START_EDITS`], which may start before the stream's previous one ends.
    /// Older drivers cannot capture such a start in a graph.
    pub const EARLY_START: Self =
        Self { name: "sm_90", ptx_version: "8.0", capabilities: [90, u32::MAX], driver: 12030 };
    /// The replacements that raise a portable header to [`Target::EARLY_START`], and enable the instructions for it.
    pub const EARLY_START_EDITS: [(&str, &str); 2] =
        [(".version 7.0\n.target sm_75\n", ".version 8.0\n.target sm_90\n"), ("//sm_90:", "")];
}

/// One kernel, as the host sees it.
#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    /// The entry point, and the stem of its PTX file.
    pub name: &'static str,
    /// The generic kernel.
    pub family: Family,
    /// The inputs' type. C's type is a run-time choice.
    pub input: ElementType,
    /// A block's rows and columns of C, and its step along k.
    pub tile: [u32; 3],
    /// Where it runs.
    pub target: Target,
    /// Threads in a block.
    pub threads: u32,
    /// The most dynamic shared memory that a launch asks for, in bytes.
    pub shared_bytes: u32,
    /// How many blocks are meant to share a multiprocessor.
    pub resident_blocks: u32,
}

impl Variant {
    const fn new(name: &'static str, family: Family, input: ElementType, tile: [u32; 3]) -> Self {
        let (target, threads, shared_bytes, resident_blocks) = match family {
            Family::Hopper => {
                let geometry = Hopper::new(tile);
                (Target::HOPPER, geometry.threads, geometry.shared_bytes, geometry.resident_blocks)
            }
            Family::Direct => (Target::HOPPER, Direct::WARPS * WARP, Direct::SHARED_BYTES, 3),
            Family::Reduce => (Target::PORTABLE, PORTABLE_THREADS, reduce_bytes(input, [tile[0], tile[1]]), 4),
            Family::Gemm => {
                let geometry = RegisterTiled::new(input, tile);
                (Target::PORTABLE, PORTABLE_THREADS, geometry.shared_bytes, geometry.resident_blocks)
            }
            Family::Dot => (Target::PORTABLE, PORTABLE_THREADS, PORTABLE_THREADS * input.scalar().size(), 4),
            Family::Realign => (Target::PORTABLE, PORTABLE_THREADS, 0, 4),
            Family::Stream => (Target::PORTABLE, PORTABLE_THREADS, 0, if input.size() == 2 { 4 } else { 3 }),
            Family::Transpose => (Target::PORTABLE, PORTABLE_THREADS, 2 * term_bytes(input, [tile[0], tile[1]]), 3),
        };
        Self { name, family, input, tile, target, threads, shared_bytes, resident_blocks }
    }

    /// The variant's row in [`VARIANTS`].
    pub fn index(&'static self) -> usize {
        (core::ptr::from_ref(self).addr() - VARIANTS.as_ptr().addr()) / size_of::<Self>()
    }
}
