//! The variant table: the one list of kernels.
//!
//! It yields the kernels' entry points, the descriptors that the planner chooses from, and the embedded PTX.

use super::atom::{BlockConfig, decoding, fma, hmma, imma, wide};
use super::block::{
    BLOCK_THREADS, MOST_CLUSTER_K, PACKED_BYTES, REDUCE_BYTES, WARP, transpose_tile_bytes, unpack_pitch,
};
use super::emulation::Planes;
use super::multistage::Multistage;
use super::quantize::QuantizeTile;
use super::sm90::Sm90;
use super::triangle::TriangularSmem;
use crate::types::{Byte, Half};
use crate::{ElementType, Storable, Types, c32, c64};

/// Calls the macro `$then` with every row of the table, as `name: Family<input type, m, n, k>;`.
///
/// A row for [`Half`] serves both 16-bit types, and one for [`Byte`] all the 8-bit ones. One that ends with
/// `Weight` multiplies by weights in any format.
///
/// A multistage kernel's row goes on with its [`BlockConfig`]: the warps down, across and along k, the stages, and the
/// blocks on a multiprocessor. Then `wide` takes its instruction's values of k, and `fma` its vector width and register
/// tile.
#[macro_export]
macro_rules! variant_table {
    ($then:ident) => {
        $then! {
            hopper_half_192x192: Sm90<Half, 192, 192, 64>;
            hopper_half_192x160: Sm90<Half, 192, 160, 64>;
            hopper_half_192x128: Sm90<Half, 192, 128, 64>;
            hopper_half_192x96: Sm90<Half, 192, 96, 64>;
            hopper_half_192x64: Sm90<Half, 192, 64, 64>;
            hopper_half_128x256: Sm90<Half, 128, 256, 64>;
            hopper_half_128x224: Sm90<Half, 128, 224, 64>;
            hopper_half_128x192: Sm90<Half, 128, 192, 64>;
            hopper_half_128x160: Sm90<Half, 128, 160, 64>;
            hopper_half_128x128: Sm90<Half, 128, 128, 64>;
            hopper_half_128x96: Sm90<Half, 128, 96, 64>;
            hopper_half_128x64: Sm90<Half, 128, 64, 64>;
            hopper_half_128x32: Sm90<Half, 128, 32, 64>;
            hopper_half_64x256: Sm90<Half, 64, 256, 64>;
            hopper_half_64x128: Sm90<Half, 64, 128, 64>;
            hopper_half_64x64: Sm90<Half, 64, 64, 64>;
            hopper_half_64x32: Sm90<Half, 64, 32, 64>;
            hopper_f32_128x256: Sm90<f32, 128, 256, 32>;
            hopper_f32_128x192: Sm90<f32, 128, 192, 32>;
            hopper_f32_128x128: Sm90<f32, 128, 128, 32>;
            hopper_f32_128x64: Sm90<f32, 128, 64, 32>;
            hopper_f32_64x128: Sm90<f32, 64, 128, 32>;
            hopper_f32_64x64: Sm90<f32, 64, 64, 32>;
            hopper_f32_64x32: Sm90<f32, 64, 32, 32>;
            hopper_byte_128x256: Sm90<Byte, 128, 256, 128>;
            hopper_byte_128x192: Sm90<Byte, 128, 192, 128>;
            hopper_byte_128x128: Sm90<Byte, 128, 128, 128>;
            hopper_byte_128x96: Sm90<Byte, 128, 96, 128>;
            hopper_byte_128x64: Sm90<Byte, 128, 64, 128>;
            hopper_byte_128x32: Sm90<Byte, 128, 32, 128>;
            hopper_byte_64x128: Sm90<Byte, 64, 128, 128>;
            hopper_byte_64x64: Sm90<Byte, 64, 64, 128>;
            hopper_byte_64x32: Sm90<Byte, 64, 32, 128>;
            hopper_weights_192x128: Sm90<Half, 192, 128, 128, Weight>;
            hopper_weights_128x192: Sm90<Half, 128, 192, 128, Weight>;
            hopper_weights_128x160: Sm90<Half, 128, 160, 128, Weight>;
            hopper_weights_128x128: Sm90<Half, 128, 128, 128, Weight>;
            hopper_weights_128x96: Sm90<Half, 128, 96, 128, Weight>;
            hopper_weights_128x64: Sm90<Half, 128, 64, 128, Weight>;
            hopper_weights_128x32: Sm90<Half, 128, 32, 128, Weight>;
            hopper_weights_64x32: Sm90<Half, 64, 32, 128, Weight>;
            hopper_weights_64x32x256: Sm90<Half, 64, 32, 256, Weight>;
            hopper_weights_64x32x512: Sm90<Half, 64, 32, 512, Weight>;

            mma_half_64x64x64: Unaligned<Half, 64, 64, 64> = hmma([4, 2, 1], 2, 3);
            mma_half_64x64x32: Unaligned<Half, 64, 64, 32> = hmma([4, 2, 1], 2, 3);
            mma_half_64x64x16: Unaligned<Half, 64, 64, 16> = hmma([4, 1, 1], 2, 6);
            mma_half_32x32x32: Unaligned<Half, 32, 32, 32> = hmma([2, 1, 1], 2, 10);

            dot_half_1x8: Gemv<Half, 1, 8, 512>;
            dot_half_1x64: Gemv<Half, 1, 64, 64>;
            dot_f32_1x8: Gemv<f32, 1, 8, 512>;
            dot_f32_1x64: Gemv<f32, 1, 64, 64>;
            dot_f64_1x8: Gemv<f64, 1, 8, 256>;
            dot_f64_1x32: Gemv<f64, 1, 32, 64>;
            dot_c32_1x8: Gemv<c32, 1, 8, 256>;
            dot_c32_1x32: Gemv<c32, 1, 32, 64>;
            dot_c64_1x8: Gemv<c64, 1, 8, 128>;
            dot_c64_1x32: Gemv<c64, 1, 32, 32>;
            dot_weights_half_1x16: Gemv<Half, 1, 16, 1024, Weight>;
            dot_weights_half_4x16: Gemv<Half, 4, 16, 1024, Weight>;
            dot_weights_f32_1x16: Gemv<f32, 1, 16, 1024, Weight>;
            dot_weights_f32_2x16: Gemv<f32, 2, 16, 1024, Weight>;

            hmma_half_256x128: Hmma<Half, 256, 128, 64> = hmma([4, 2, 1], 4, 1);
            hmma_half_128x256: Hmma<Half, 128, 256, 64> = hmma([2, 4, 1], 3, 1);
            hmma_half_128x128x64: Hmma<Half, 128, 128, 64> = hmma([2, 2, 1], 3, 2);
            hmma_half_128x128x32: Hmma<Half, 128, 128, 32> = hmma([2, 2, 1], 3, 2);
            hmma_half_64x128: Hmma<Half, 64, 128, 32> = hmma([2, 2, 1], 4, 3);
            hmma_half_64x64: Hmma<Half, 64, 64, 64> = hmma([2, 2, 1], 3, 4);
            hmma_half_64x64x32: Hmma<Half, 64, 64, 32> = hmma([2, 2, 1], 4, 5);
            hmma_half_64x16: Hmma<Half, 64, 16, 32> = hmma([2, 1, 1], 3, 12);
            hmma_half_32x32: Hmma<Half, 32, 32, 32> = hmma([2, 1, 1], 3, 12);
            hmma_half_16x64: Hmma<Half, 16, 64, 32> = hmma([1, 2, 1], 3, 12);
            hmma_half_16x32: Hmma<Half, 16, 32, 128> = hmma([1, 1, 4], 4, 4);
            hmma_half_16x16: Hmma<Half, 16, 16, 256> = hmma([1, 1, 4], 4, 3);
            hmma_weights_64x128: Hmma<Half, 64, 128, 128, Weight> = decoding([1, 4, 1], 3, 2);
            hmma_weights_32x128: Hmma<Half, 32, 128, 128, Weight> = decoding([1, 4, 1], 4, 2);
            hmma_weights_32x64: Hmma<Half, 32, 64, 256, Weight> = decoding([1, 4, 2], 3, 2);
            hmma_weights_16x64: Hmma<Half, 16, 64, 256, Weight> = decoding([1, 4, 2], 3, 2);
            hmma_weights_16x32: Hmma<Half, 16, 32, 512, Weight> = decoding([1, 2, 4], 3, 2);
            hmma_weights_16x16: Hmma<Half, 16, 16, 1024, Weight> = decoding([1, 1, 8], 2, 2);

            imma_byte_128x128: Imma<Byte, 128, 128, 64> = imma([2, 4, 1], 4, 1);
            imma_byte_64x64: Imma<Byte, 64, 64, 64> = imma([2, 2, 1], 4, 3);
            imma_byte_16x32: Imma<Byte, 16, 32, 128> = imma([1, 1, 4], 6, 4);

            decode_byte_64x64: Decode<Byte, 64, 64, 16> = fma([2, 2, 1], 2, 3, 4, [8, 4]);

            tmma_f32_128x128: Tmma<f32, 128, 128, 16> = wide([2, 2, 1], 3, 2, 8);
            tmma_f32_64x64: Tmma<f32, 64, 64, 32> = wide([2, 2, 1], 3, 4, 8);
            tmma_f32_64x64x16: Tmma<f32, 64, 64, 16> = wide([2, 2, 1], 3, 5, 8);
            tmma_f32_32x64: Tmma<f32, 32, 64, 32> = wide([1, 2, 2], 3, 6, 8);
            tmma_f32_32x32: Tmma<f32, 32, 32, 64> = wide([1, 1, 4], 3, 4, 8);

            dmma_f32_64x64: Dmma<f32, 64, 64, 32> = wide([2, 2, 1], 3, 3, 8);
            dmma_f32_32x32x32: Dmma<f32, 32, 32, 32> = wide([1, 1, 1], 3, 12, 4);
            dmma_f32_32x32x64: Dmma<f32, 32, 32, 64> = wide([1, 1, 4], 3, 3, 4);
            dmma_f32_16x32: Dmma<f32, 16, 32, 64> = wide([1, 1, 4], 5, 4, 4);
            dmma_f32_16x16: Dmma<f32, 16, 16, 128> = wide([1, 1, 4], 4, 4, 4);
            dmma_f32_32x8: Dmma<f32, 32, 8, 64> = wide([1, 1, 4], 5, 4, 4);
            dmma_f64_128x64: Dmma<f64, 128, 64, 16> = wide([2, 2, 1], 4, 2, 8);
            dmma_f64_64x64: Dmma<f64, 64, 64, 16> = wide([2, 2, 1], 4, 3, 8);
            dmma_f64_64x64x32: Dmma<f64, 64, 64, 32> = wide([2, 2, 2], 3, 2, 8);
            dmma_f64_64x64x8: Dmma<f64, 64, 64, 8> = wide([2, 2, 1], 4, 4, 4);
            dmma_f64_64x32: Dmma<f64, 64, 32, 32> = wide([2, 1, 2], 3, 3, 4);
            dmma_f64_32x32: Dmma<f64, 32, 32, 32> = wide([2, 1, 1], 3, 8, 4);
            dmma_f64_32x32x32: Dmma<f64, 32, 32, 32> = wide([2, 1, 2], 3, 4, 4);
            dmma_f64_16x64: Dmma<f64, 16, 64, 16> = wide([1, 2, 1], 3, 10, 4);
            dmma_f64_16x32: Dmma<f64, 16, 32, 32> = wide([1, 1, 4], 5, 4, 4);
            dmma_f64_16x16: Dmma<f64, 16, 16, 64> = wide([1, 1, 4], 4, 4, 4);
            dmma_f64_32x8: Dmma<f64, 32, 8, 32> = wide([1, 1, 4], 5, 4, 4);
            dmma_c32_32x64: Dmma<c32, 32, 64, 8> = wide([2, 2, 1], 4, 4, 4);
            dmma_c32_32x32: Dmma<c32, 32, 32, 16> = wide([2, 1, 1], 4, 6, 4);
            dmma_c32_32x16: Dmma<c32, 32, 16, 32> = wide([2, 1, 2], 4, 4, 4);
            dmma_c32_16x16: Dmma<c32, 16, 16, 32> = wide([1, 1, 4], 5, 4, 4);
            dmma_c32_32x8: Dmma<c32, 32, 8, 32> = wide([1, 1, 4], 5, 4, 4);
            dmma_c64_64x64: Dmma<c64, 64, 64, 8> = wide([2, 2, 1], 4, 2, 4);
            dmma_c64_32x32: Dmma<c64, 32, 32, 16> = wide([2, 2, 1], 3, 4, 4);
            dmma_c64_32x16: Dmma<c64, 32, 16, 16> = wide([2, 1, 2], 4, 4, 4);
            dmma_c64_16x16: Dmma<c64, 16, 16, 32> = wide([1, 1, 4], 3, 4, 4);
            dmma_c64_32x8: Dmma<c64, 32, 8, 16> = wide([1, 1, 4], 5, 4, 4);

            fma_half_128x128: Fma<Half, 128, 128, 8> = fma([2, 2, 1], 4, 2, 4, [16, 8]);
            fma_half_32x32: Fma<Half, 32, 32, 32> = fma([1, 1, 4], 3, 4, 4, [8, 4]);
            fma_f32_128x128: Fma<f32, 128, 128, 8> = fma([2, 2, 1], 4, 2, 4, [16, 8]);
            fma_f32_64x64: Fma<f32, 64, 64, 16> = fma([1, 2, 2], 3, 3, 4, [8, 8]);
            fma_f32_64x64x8: Fma<f32, 64, 64, 8> = fma([2, 2, 1], 4, 5, 4, [8, 4]);
            fma_f32_32x32: Fma<f32, 32, 32, 32> = fma([1, 1, 4], 3, 4, 4, [8, 4]);
            fma_f32_16x16: Fma<f32, 16, 16, 64> = fma([1, 1, 4], 4, 4, 2, [4, 2]);
            fma_f64_64x64: Fma<f64, 64, 64, 8> = fma([2, 2, 1], 3, 3, 2, [8, 4]);
            fma_f64_16x16: Fma<f64, 16, 16, 32> = fma([1, 1, 4], 4, 4, 2, [4, 2]);
            fma_c32_128x64: Fma<c32, 128, 64, 4> = fma([2, 2, 1], 4, 2, 2, [8, 8]);
            fma_c32_16x128: Fma<c32, 16, 128, 8> = fma([1, 4, 1], 3, 5, 2, [4, 4]);
            fma_c32_16x16: Fma<c32, 16, 16, 32> = fma([1, 1, 4], 4, 4, 2, [4, 2]);
            fma_c64_32x32: Fma<c64, 32, 32, 8> = fma([2, 2, 1], 3, 4, 1, [4, 2]);
            fma_c64_16x16: Fma<c64, 16, 16, 16> = fma([1, 1, 4], 4, 4, 1, [4, 2]);

            tiny_half_4x4: Tiny<Half, 4, 4, 1>;
            tiny_f32_4x4: Tiny<f32, 4, 4, 1>;
            tiny_f64_2x4: Tiny<f64, 2, 4, 1>;
            tiny_c32_2x4: Tiny<c32, 2, 4, 1>;
            tiny_c64_2x2: Tiny<c64, 2, 2, 1>;

            realign_half_32x256: Realign<Half, 32, 256, 1>;

            stream_half_1x4096: Stream<Half, 1, 4096, 1>;
            stream_half_16x256: Stream<Half, 16, 256, 1>;
            stream_byte_1x4096: Stream<Byte, 1, 4096, 1>;
            stream_byte_16x256: Stream<Byte, 16, 256, 1>;
            stream_f32_1x4096: Stream<f32, 1, 4096, 1>;
            stream_f64_1x2048: Stream<f64, 1, 2048, 1>;
            stream_c32_1x2048: Stream<c32, 1, 2048, 1>;
            stream_c64_1x1024: Stream<c64, 1, 1024, 1>;

            transpose_half_64x128: Transpose<Half, 64, 128, 1>;
            transpose_byte_64x128: Transpose<Byte, 64, 128, 1>;
            transpose_f32_64x64: Transpose<f32, 64, 64, 1>;
            transpose_f64_32x64: Transpose<f64, 32, 64, 1>;
            transpose_c32_32x64: Transpose<c32, 32, 64, 1>;
            transpose_c64_32x32: Transpose<c64, 32, 32, 1>;

            packed_half_1x1: Packed<Half, 1, 1, 1>;
            packed_f32_1x1: Packed<f32, 1, 1, 1>;
            packed_f64_1x1: Packed<f64, 1, 1, 1>;
            packed_c32_1x1: Packed<c32, 1, 1, 1>;
            packed_c64_1x1: Packed<c64, 1, 1, 1>;

            reduce_f32_4x32: Reduce<f32, 4, 32, 1>;
            reduce_f32_8x64: Reduce<f32, 8, 64, 1>;
            reduce_f64_4x16: Reduce<f64, 4, 16, 1>;
            reduce_f64_8x64: Reduce<f64, 8, 64, 1>;
            reduce_c32_4x16: Reduce<c32, 4, 16, 1>;
            reduce_c32_8x64: Reduce<c32, 8, 64, 1>;
            reduce_c64_4x8: Reduce<c64, 4, 8, 1>;
            reduce_c64_8x32: Reduce<c64, 8, 32, 1>;

            quantize_half: Quantize<Half, 1, 1, 1>;
            quantize_f32: Quantize<f32, 1, 1, 1>;

            unpack_weights: Unpack<f32, 8, 1024, 1, Weight>;
            reorder_half: Reorder<Half, 8, 256, 1>;
            reorder_f32: Reorder<f32, 8, 256, 1>;

            gather_half: Gather<Half, 8, 1024, 1>;
            gather_byte: Gather<Byte, 8, 2048, 1>;

            triangular_f32_128x32: Triangular<f32, 128, 32, 1>;
            triangular_f64_128x32: Triangular<f64, 128, 32, 1>;
            triangular_c32_128x32: Triangular<c32, 128, 32, 1>;
            triangular_c64_64x32: Triangular<c64, 64, 32, 1>;

            measure_f32: Measure<f32, 16, 1, 1>;
            measure_f64: Measure<f64, 16, 1, 1>;
            measure_c32: Measure<c32, 16, 1, 1>;
            measure_c64: Measure<c64, 16, 1, 1>;
            split_f32: Split<f32, 32, 128, 1>;
            split_f64: Split<f64, 32, 128, 1>;
            split_c32: Split<c32, 32, 64, 1>;
            split_c64: Split<c64, 32, 64, 1>;
            join_f64: Join<f64, 8, 256, 1>;
            join_c32: Join<c32, 8, 128, 1>;
            join_c64: Join<c64, 8, 128, 1>;
        }
    };
}

macro_rules! descriptors {
    ($($name:ident: $family:ident<$input:ty, $m:literal, $n:literal, $k:literal $(, $b:ident)?> $(= $block_config:expr)?;)*) => {
        /// Every kernel, in the table's order.
        pub static VARIANTS: [Variant; [$($m),*].len()] =
            [$(Variant::new(stringify!($name), Family::$family, <$input>::ELEMENT_TYPE, [$m, $n, $k])$(.with_block($block_config))?$(.with_b(ElementType::$b))?),*];
    };
}
variant_table!(descriptors);

/// A generic kernel, of which variants are instances.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// 8-bit, 16-bit or TF32 GEMM on Hopper's tensor cores, for inputs that TMA can read.
    Sm90,
    /// 16-bit GEMM on the tensor cores of Ampere and later, for any strides.
    Unaligned,
    /// GEMM as plain dot products, for any strides on any GPU.
    Gemv,
    /// Multistage 16-bit GEMM on the tensor cores of Ampere and later, for inputs whose lines start on 4 bytes.
    Hmma,
    /// Multistage 8-bit GEMM on the tensor cores of Ampere and later, for inputs with aligned lines along k.
    Imma,
    /// 8-bit GEMM in plain multiply-adds, for any strides and any blocks of scales on any GPU.
    Decode,
    /// Multistage TF32 GEMM on the tensor cores of Ampere and later, for any strides.
    Tmma,
    /// Multistage GEMM on the `f64` tensor cores of Ampere and later, for any strides.
    Dmma,
    /// Multistage GEMM in plain multiply-adds, for any strides on any GPU.
    Fma,
    /// GEMM for tiny matrices, many to a block, for any strides on any GPU. Its tile is a thread's.
    Tiny,
    /// The GEAM that only copies contiguous 16-bit rows, from any address to aligned ones, on any GPU.
    Realign,
    /// GEAM for any strides on any GPU, with every operand walked along the rows of C.
    Stream,
    /// GEAM for any strides on any GPU, with every operand walked in its own order.
    Transpose,
    /// GEAM for small or thin matrices, for any strides on any GPU. Its tile is chosen for each launch.
    Packed,
    /// Adds up the partial sums of a product that was split along k, on any GPU.
    Reduce,
    /// Rounds a matrix to 8 bits and finds its scales, on any GPU. Its tile is chosen for each launch.
    Quantize,
    /// Decodes weights to a matrix, on any GPU.
    Unpack,
    /// Copies X with its columns in the order of the tiles of its weights, on any GPU.
    Reorder,
    /// Copies the rows of A that a list names, with any scales, on any GPU.
    Gather,
    /// Solves with a triangular A that has no more rows than its tile, or multiplies by one, for any strides on any GPU.
    Triangular,
    /// Finds the units of an input's lines, and the guard's bounds, for an emulated product.
    Measure,
    /// Writes the pieces of such an input.
    Split,
    /// Takes the sums of such pieces through the epilogue.
    Join,
}

/// The GPUs that a kernel's PTX is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The lowest and highest compute capability, as 10·major + minor.
    pub capabilities: [u32; 2],
    /// The oldest driver that runs it, as 1000·major + 10·minor of its CUDA version.
    pub driver: u32,
}

impl Target {
    /// Turing and everything after it. Stream-ordered memory sets the driver's version, not the PTX.
    pub const PORTABLE: Self = Self { capabilities: [75, u32::MAX], driver: 11040 };
    /// Ampere and everything after it.
    pub const AMPERE: Self = Self { capabilities: [80, u32::MAX], ..Self::PORTABLE };
    /// Hopper alone, with a driver that runs [`Arch::Sm90`](crate::ptx::Arch::Sm90).
    pub const HOPPER: Self = Self { capabilities: [90, 90], driver: 12030 };
}

/// One kernel, as the host sees it.
#[derive(Debug, PartialEq, Eq)]
pub struct Variant {
    /// The entry point, and the stem of its PTX file.
    pub name: &'static str,
    /// The generic kernel.
    pub family: Family,
    /// Its types, each a [representative](ElementType::representative).
    pub types: Types,
    /// A block's rows and columns of C, and its step along k.
    pub tile: [u32; 3],
    /// Where it runs.
    pub target: Target,
    /// Threads in a block.
    pub threads: u32,
    /// The most dynamic shared memory that a block uses, in bytes.
    pub shared_bytes: u32,
    /// How many blocks are meant to share a multiprocessor.
    pub resident_blocks: u32,
    /// The geometry, if its row has a [`BlockConfig`].
    pub geometry: Option<Multistage>,
}

impl Variant {
    const fn new(name: &'static str, family: Family, input: ElementType, tile: [u32; 3]) -> Self {
        let ([m, n, _], geam_blocks) = (tile, if matches!(input, ElementType::C64) { 3 } else { 4 });
        let (target, threads, shared_bytes, resident_blocks) = match family {
            Family::Sm90 => {
                let geometry = Sm90::new(input, tile);
                (Target::HOPPER, geometry.threads, geometry.shared_bytes, geometry.resident_blocks)
            }
            Family::Reduce => (Target::PORTABLE, BLOCK_THREADS, REDUCE_BYTES, 4),
            // The rest comes from the `BlockConfig`.
            Family::Unaligned | Family::Hmma | Family::Imma | Family::Tmma | Family::Dmma => (Target::AMPERE, 0, 0, 0),
            Family::Fma | Family::Decode => (Target::PORTABLE, 0, 0, 0),
            Family::Quantize => (
                Target::PORTABLE,
                QuantizeTile::THREADS,
                QuantizeTile::SHARED_BYTES,
                if input.is_half() { 4 } else { 2 },
            ),
            Family::Unpack => (Target::PORTABLE, BLOCK_THREADS, m * unpack_pitch(n), 4),
            Family::Reorder | Family::Realign => (Target::PORTABLE, BLOCK_THREADS, 0, 4),
            Family::Gather => (Target::PORTABLE, BLOCK_THREADS, 0, 6),
            Family::Triangular => {
                let smem = TriangularSmem { rows: m / TriangularSmem::WARPS, size: input.size() };
                (Target::PORTABLE, BLOCK_THREADS, smem.bytes(), 2)
            }
            Family::Measure => (Target::AMPERE, BLOCK_THREADS, 5 * BLOCK_THREADS * input.part().size(), 3),
            Family::Split => (Target::AMPERE, BLOCK_THREADS, m * Planes::TILE_PITCH * input.part().size(), 4),
            Family::Join => (Target::AMPERE, BLOCK_THREADS, m * n * input.size(), geam_blocks - 1),
            Family::Gemv => (Target::PORTABLE, BLOCK_THREADS, BLOCK_THREADS * input.scalar().size(), 4),
            Family::Packed => (Target::PORTABLE, BLOCK_THREADS, PACKED_BYTES, geam_blocks),
            Family::Tiny => (Target::PORTABLE, BLOCK_THREADS, PACKED_BYTES, 3),
            Family::Stream => (Target::PORTABLE, BLOCK_THREADS, 0, if input.is_half() { 4 } else { 3 }),
            Family::Transpose => {
                (Target::PORTABLE, BLOCK_THREADS, 2 * transpose_tile_bytes(input, [m, n]), geam_blocks)
            }
        };
        let types = Types::of(input);
        Self { name, family, types, tile, target, threads, shared_bytes, resident_blocks, geometry: None }
    }

    const fn with_block(self, block: BlockConfig) -> Self {
        let staged = if matches!(self.family, Family::Decode) { self.types.accumulator } else { self.types.a };
        let geometry = Multistage::new(staged, self.tile, block);
        let is_unaligned = matches!(self.family, Family::Unaligned);
        let smem = if is_unaligned {
            geometry.unaligned_smem(block.stages, MOST_CLUSTER_K)
        } else {
            geometry.smem(block.stages)
        };
        let (threads, shared_bytes, resident_blocks) = (geometry.threads, smem.shared_bytes, block.resident);
        Self { threads, shared_bytes, resident_blocks, geometry: Some(geometry), ..self }
    }

    const fn with_b(self, b: ElementType) -> Self {
        let ([m, n, _], types) = (self.tile, Types { b, ..self.types });
        match self.family {
            Family::Gemv => Self {
                types,
                shared_bytes: BLOCK_THREADS / WARP * m * n * 4,
                resident_blocks: if m > 1 { 2 } else { 3 },
                ..self
            },
            _ => Self { types, ..self },
        }
    }

    /// Whether it reads weights.
    pub fn has_weights(&self) -> bool {
        self.types.b == ElementType::Weight
    }

    /// The columns that it can leave out of its tile, where the sm90 kernel swaps its inputs.
    pub fn trims(&self) -> &'static [u32] {
        if self.has_weights() { Sm90::weight_trims(self.tile[1]) } else { Sm90::trims(self.types.a) }
    }

    /// Whether it takes inputs of these `types`.
    pub fn serves(&self, types: Types) -> bool {
        self.types == Types { a: types.a.representative(), b: types.b.representative(), ..types }
    }

    /// The geometry, if it runs the multistage main loop.
    pub fn multistage(&self) -> Option<&Multistage> {
        self.geometry.as_ref().filter(|_| !matches!(self.family, Family::Unaligned | Family::Decode))
    }

    /// Whether it takes [routed](crate::problem::Problem::is_routed) products.
    pub fn takes_routed(&self) -> bool {
        match self.family {
            // Only TMA rounds to TF32, and that cannot gather.
            Family::Sm90 => !self.rounds_to_tf32(),
            Family::Gemv => self.has_weights(),
            family => family == Family::Decode || self.multistage().is_some(),
        }
    }

    /// Whether it multiplies the pieces of an emulated product. Only large ones are quicker so.
    pub fn takes_pieces(&self) -> bool {
        self.types.a.is_quantized()
            && matches!(self.family, Family::Sm90 | Family::Imma)
            && holds_pieces([self.tile[0], self.tile[1]])
    }

    /// Whether it drops bits of its inputs, which a call must permit.
    pub fn rounds_to_tf32(&self) -> bool {
        matches!((self.family, self.types.a), (Family::Sm90 | Family::Tmma, ElementType::F32))
    }

    /// The variant's row in [`VARIANTS`].
    pub fn index(&'static self) -> usize {
        (core::ptr::from_ref(self).addr() - VARIANTS.as_ptr().addr()) / size_of::<Self>()
    }
}

/// Whether a kernel for 8-bit inputs with this `tile` [takes pieces](Variant::takes_pieces).
#[inline]
pub const fn holds_pieces(tile: [u32; 2]) -> bool {
    tile[0] >= 128 && tile[1] >= 128
}
