//! One entry point for each row of the variant table.

use oxgemm_core::kernel::{
    BLOCK_THREADS, EmulationParams, InputCopies, InputScales, Multistage, PackedTile, Params, QuantizeTile, Sm90,
    Sm90Params, TriangularSmem, WARP, WeightParams, decoding, fma, hmma, imma, vector_len, wide,
};
use oxgemm_core::problem::Triangular;
use oxgemm_core::types::{Byte, Half};
use oxgemm_core::{Storable, c32, c64, variant_table};

use crate::arch::param_address;
use crate::emulation::{join, measure, split};
use crate::geam::{gather, packed, realign, tiled};
use crate::gemm::atom::{Fma, Hmma, Variant, Wide};
use crate::gemm::{decode, gemv, multistage, reduce, sm90, tiny, unaligned, weight_dots};
use crate::{quantize, triangular, unpack};

/// Defines a family's entry point. The row's `Input`, `VECTOR_LEN`, tile, and any `Row` with its geometry are in scope.
#[rustfmt::skip]
macro_rules! entry {
    (Sm90<Byte> $name:ident) => { entry!($name(own: Sm90Params; scales: InputScales), |own, it, scales| entry!(sm90 $name, own, it, Some(scales), None)); };
    (Sm90<$_:ident> $name:ident) => { entry!($name(own: Sm90Params), |own, it| entry!(sm90 $name, own, it, None, None)); };
    (Sm90<$_:ident, Weight> $name:ident) => { entry!($name(own: Sm90Params; weights: WeightParams), |own, it, weights| entry!(sm90 $name, own, it, None, Some(weights))); };
    (sm90 $name:ident, $($argument:expr),*) => { sm90::run::<Input, M, N, K, { Sm90::part_cols(N) }>(param_address!($name, 0), $($argument),*) };
    (Imma<$_:ident> $name:ident) => { entry!($name(copies: InputCopies; scales: InputScales), multistage::run_scaled::<Row, M, N, { K / 2 }>); };
    (Decode<$_:ident> $name:ident) => { entry!($name(; scales: InputScales), decode::run::<Row>); };
    (Hmma<$_:ident, Weight> $name:ident) => { entry!($name(copies: InputCopies; weights: WeightParams), multistage::run_decoding::<Row, M, K>); };
    (Gemv<$_:ident, Weight> $name:ident) => { entry!($name(; weights: WeightParams), weight_dots::run::<Input, { M as usize }, N, K>); };
    (Unpack<$_:ident, Weight> $name:ident) => { entry!($name(; weights: WeightParams), unpack::run::<M, N>); };
    (Reorder<$_:ident> $name:ident) => { entry!($name(; weights: WeightParams), unpack::reorder::<Input, M, N>); };
    (Quantize<$_:ident> $name:ident) => { entry!($name(tile: QuantizeTile), quantize::run::<Input>); };
    (Unaligned<$_:ident> $name:ident) => { entry!($name(), unaligned::run::<Row, M, N, K, { Row::GEOMETRY.cols }>); };
    (Gemv<$_:ident> $name:ident) => { entry!($name(), gemv::run::<Input, VECTOR_LEN, N, K, { (N * K / BLOCK_THREADS) as usize }>); };
    (Fma<$_:ident> $name:ident) => { entry!($name: Fma<Row, { Row::GEOMETRY.block_config.vector() as usize }>); };
    (Hmma<$_:ident> $name:ident) => { entry!($name: Hmma<M, N, K>); };
    (Dmma<$_:ident> $name:ident) => { entry!($name: Wide<f64, { Row::GEOMETRY.depth as usize / 4 }>); };
    (Tmma<$_:ident> $name:ident) => { entry!($name: Wide<f32, { Row::GEOMETRY.depth as usize / 4 }>); };
    (Reduce<$_:ident> $name:ident) => { entry!($name(), reduce::run::<Input, VECTOR_LEN, M, N>); };
    (Tiny<$_:ident> $name:ident) => { entry!($name(tile: PackedTile), tiny::run::<Input, VECTOR_LEN, { M as usize }, { N as usize }>); };
    (Realign<$_:ident> $name:ident) => { entry!($name(second: Params), realign::run::<Input, M, N>); };
    (Gather<Byte> $name:ident) => { entry!($name(; scales: InputScales), |it, scales| gather::run::<Input, M, N>(it, Some(scales))); };
    (Gather<$_:ident> $name:ident) => { entry!($name(), |it| gather::run::<Input, M, N>(it, None)); };
    (Triangular<$_:ident> $name:ident) => {
        const ROWS: usize = (M / TriangularSmem::WARPS) as usize;
        entry!($name(kind: Triangular), triangular::run::<Input, ROWS, { ROWS * ROWS / WARP as usize }, VECTOR_LEN>);
    };
    (Measure<$_:ident> $name:ident) => { entry!($name(own: EmulationParams), measure::run::<Input, M, { 16 / Input::ELEMENT_TYPE.parts() as usize }>); };
    (Split<$_:ident> $name:ident) => { entry!($name(own: EmulationParams), split::run::<Input, { (M * N / BLOCK_THREADS) as usize }>); };
    (Join<$_:ident> $name:ident) => { entry!($name(own: EmulationParams), join::run::<Input, VECTOR_LEN, M, N>); };
    (Stream<$_:ident> $name:ident) => { entry!($name(), tiled::run_streaming::<Input, VECTOR_LEN, M, N>); };
    (Transpose<$_:ident> $name:ident) => { entry!($name(), tiled::run_transposing::<Input, VECTOR_LEN, M, N>); };
    (Packed<$_:ident> $name:ident) => { entry!($name(tile: PackedTile), packed::run::<Input, VECTOR_LEN>); };
    ($name:ident: $atom:ty) => { entry!($name(copies: InputCopies), multistage::run::<Row, $atom, VECTOR_LEN>); };
    ($name:ident($($own:ident: $type:ty)? $(; $scales:ident: $last:ty)?), $run:expr) => {
        /// # Safety
        /// The launch and the parameters must be the planner's for this variant.
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name($($own: $type,)? params: Params $(, $scales: $last)?) {
            $run($(&$own,)? &params $(, &$scales)?);
        }
    };
}

macro_rules! entries {
    ($($name:ident: $family:ident<$input:ident, $m:literal, $n:literal, $k:literal $(, $b:ident)?> $(= $block_config:expr)?;)*) => {$(
        #[allow(dead_code, reason = "no family needs every constant")]
        const _: () = {
            type Input = $input;
            const M: u32 = $m;
            const N: u32 = $n;
            const K: u32 = $k;
            const VECTOR_LEN: usize = vector_len(Input::ELEMENT_TYPE) as usize;
            $(
                struct Row;
                impl Variant for Row {
                    type Input = Input;
                    const GEOMETRY: Multistage = Multistage::new(Input::ELEMENT_TYPE, [M, N, K], $block_config);
                }
            )?
            entry!($family<$input $(, $b)?> $name);
        };
    )*};
}
variant_table!(entries);
